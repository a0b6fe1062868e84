package capfile

import (
	"errors"
	"net/netip"
	"strconv"

	"github.com/rocecap/rocecap/packet"
)

const (
	// qpsPerComment keeps comments few, as Wireshark's time grows with the
	// square of their number. With maxName, it also makes each fit in one option.
	qpsPerComment = 32
	maxName       = 64
	// maxGIDs is the size of the largest GID table, Soft-RoCE's.
	maxGIDs = 1024
)

// portName identifies a port of an RDMA device.
type portName struct {
	device string
	number int
}

func portOf(qp *packet.QP) portName { return portName{qp.Device, qp.Port} }

func (p portName) comment(kind string) annotation {
	return annotation{kind, []attribute{{"device", clip(p.device, maxName)}, {"port", strconv.Itoa(p.number)}}}
}

func portComment(port portName, gids []netip.Addr) annotation {
	c := port.comment(kindPort)
	for _, gid := range gids[:min(len(gids), maxGIDs)] {
		c.Fields = append(c.Fields, attribute{"gid", gid.WithZone("").String()})
	}
	return c
}

func appendQPFields(fields []attribute, qp *packet.QP) []attribute {
	add := func(present bool, key, value string) {
		if present {
			fields = append(fields, attribute{key, clip(value, maxName)})
		}
	}
	add(true, "lqpn", strconv.FormatUint(uint64(qp.LQPN), 10))
	add(qp.RQPN != 0, "rqpn", strconv.FormatUint(uint64(qp.RQPN), 10))
	add(qp.Type != "", "type", qp.Type)
	add(qp.State != "", "state", qp.State)
	add(qp.Local.IsValid(), "local", formatEnd(qp.Local))
	add(qp.Peer.IsValid(), "peer", formatEnd(qp.Peer))
	add(qp.PID != 0, "pid", strconv.Itoa(qp.PID))
	add(qp.Command != "", "comm", qp.Command)
	add(qp.Kernel, "kernel", "true")
	add(qp.Job != packet.Job{}, "launcher", qp.Job.Launcher)
	add(qp.Job != packet.Job{}, "rank", strconv.Itoa(qp.Job.Rank))
	return fields
}

// formatEnd leaves out the zone, which means nothing on another host.
func formatEnd(end netip.AddrPort) string {
	return netip.AddrPortFrom(end.Addr().WithZone(""), end.Port()).String()
}

// qpReader recovers QPs from a file's comments. Its zero value is ready.
type qpReader struct {
	gids map[portName][]netip.Addr
}

// Read takes each of a file's comments, in order, and returns the QPs that it
// tells of. Kinds other than kindPort and kindQPs are skipped.
func (r *qpReader) Read(c annotation) ([]packet.QP, error) {
	if c.Kind != kindPort && c.Kind != kindQPs {
		return nil, nil
	}
	number, err := strconv.Atoi(c.Value("port"))
	if err != nil {
		return nil, invalidField(c, "port")
	}
	port := portName{c.Value("device"), number}
	if c.Kind == kindPort {
		return nil, r.readPort(port, c)
	}
	var qps []packet.QP
	for _, field := range c.Fields {
		if field.Key == "lqpn" {
			qps = append(qps, packet.QP{Device: port.device, Port: port.number, PortGIDs: r.gids[port]})
		}
		if len(qps) > 0 && setQPField(&qps[len(qps)-1], field) != nil {
			return nil, invalidField(c, field.Key)
		}
	}
	return qps, nil
}

func (r *qpReader) readPort(port portName, c annotation) error {
	var gids []netip.Addr
	for _, field := range c.Fields {
		if field.Key != "gid" {
			continue
		}
		gid, err := netip.ParseAddr(field.Value)
		if err != nil {
			return invalidField(c, field.Key)
		}
		gids = append(gids, gid)
	}
	if r.gids == nil {
		r.gids = map[portName][]netip.Addr{}
	}
	r.gids[port] = gids
	return nil
}

func setQPField(qp *packet.QP, field attribute) (err error) {
	switch field.Key {
	case "lqpn":
		qp.LQPN, err = parseQPN(field.Value)
	case "rqpn":
		qp.RQPN, err = parseQPN(field.Value)
	case "type":
		qp.Type = field.Value
	case "state":
		qp.State = field.Value
	case "local":
		qp.Local, err = netip.ParseAddrPort(field.Value)
	case "peer":
		qp.Peer, err = netip.ParseAddrPort(field.Value)
	case "pid":
		qp.PID, err = strconv.Atoi(field.Value)
	case "comm":
		qp.Command = field.Value
	case "kernel":
		qp.Kernel, err = strconv.ParseBool(field.Value)
	case "launcher":
		qp.Job.Launcher = field.Value
	case "rank":
		qp.Job.Rank, err = strconv.Atoi(field.Value)
	}
	return err
}

func parseQPN(text string) (uint32, error) {
	n, err := strconv.ParseUint(text, 10, 32)
	return uint32(n), err
}

func invalidField(c annotation, key string) error {
	return errors.New("a " + c.Kind + " comment lacks a valid " + key)
}
