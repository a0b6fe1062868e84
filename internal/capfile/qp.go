package capfile

import (
	"errors"
	"net/netip"
	"strconv"
	"strings"
	"time"

	"github.com/rocecap/rocecap/packet"
)

const (
	// qpsPerComment keeps comments few, as Wireshark's time grows with the
	// square of their number. A comment ends earlier at fullComment bytes, which leaves one option room for the largest QP.
	qpsPerComment = 96
	fullComment   = 48 << 10
	maxCgroup     = 512
	maxWord       = 16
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
	if qp.Cgroup != "" {
		fields = append(fields, attribute{"cgroup", clip(qp.Cgroup, maxCgroup)})
	}
	add(qp.GID.IsValid(), "gid", qp.GID.WithZone("").String())
	add(qp.PeerGID.IsValid(), "peer_gid", qp.PeerGID.WithZone("").String())
	add(qp.MTU != 0, "mtu", strconv.Itoa(qp.MTU))
	fields = appendSetting(appendSetting(fields, "sq_psn", qp.SQPSN), "rq_psn", qp.RQPSN)
	fields = appendSetting(appendSetting(fields, "timeout", qp.Timeout), "retries", qp.Retries)
	fields = appendSetting(appendSetting(fields, "rnr_retries", qp.RNRRetries), "traffic_class", qp.TrafficClass)
	add(qp.DEVX, "devx", "true")
	if !qp.Created.IsZero() {
		add(true, "created", formatTime(qp.Created.UnixNano()))
	}
	for _, change := range qp.States {
		entered := clip(change.State, maxWord) + "," + formatTime(change.Time.UnixNano())
		if change.Cause != "" {
			entered += "," + clip(change.Cause, maxWord)
		}
		fields = append(fields, attribute{"entered", entered})
	}
	if !qp.Destroyed.IsZero() {
		add(true, "destroyed", formatTime(qp.Destroyed.UnixNano()))
	}
	return fields
}

func appendSetting[T uint8 | uint32](fields []attribute, key string, s packet.Setting[T]) []attribute {
	if !s.Known {
		return fields
	}
	return append(fields, attribute{key, strconv.FormatUint(uint64(s.Value), 10)})
}

func parseSetting[T uint8 | uint32](text string) (packet.Setting[T], error) {
	n, err := strconv.ParseUint(text, 10, 32)
	if uint64(T(n)) != n {
		err = strconv.ErrRange
	}
	return packet.SetTo(T(n)), err
}

func parseStateChange(text string) (change packet.StateChange, err error) {
	change.State, text, _ = strings.Cut(text, ",")
	text, change.Cause, _ = strings.Cut(text, ",")
	change.Time, err = time.Parse(timeLayout, text)
	return change, err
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
	case "cgroup":
		qp.Cgroup = field.Value
	default:
		err = setJournalField(qp, field)
	}
	return err
}

func setJournalField(qp *packet.QP, field attribute) (err error) {
	switch field.Key {
	case "gid":
		qp.GID, err = netip.ParseAddr(field.Value)
	case "peer_gid":
		qp.PeerGID, err = netip.ParseAddr(field.Value)
	case "mtu":
		qp.MTU, err = strconv.Atoi(field.Value)
	case "sq_psn":
		qp.SQPSN, err = parseSetting[uint32](field.Value)
	case "rq_psn":
		qp.RQPSN, err = parseSetting[uint32](field.Value)
	case "timeout":
		qp.Timeout, err = parseSetting[uint8](field.Value)
	case "retries":
		qp.Retries, err = parseSetting[uint8](field.Value)
	case "rnr_retries":
		qp.RNRRetries, err = parseSetting[uint8](field.Value)
	case "traffic_class":
		qp.TrafficClass, err = parseSetting[uint8](field.Value)
	case "devx":
		qp.DEVX, err = strconv.ParseBool(field.Value)
	case "created":
		qp.Created, err = time.Parse(timeLayout, field.Value)
	case "destroyed":
		qp.Destroyed, err = time.Parse(timeLayout, field.Value)
	case "entered":
		var change packet.StateChange
		change, err = parseStateChange(field.Value)
		qp.States = append(qp.States, change)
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

// QPBytes is no less than what QPs take in a file.
func QPBytes(qps []packet.QP) (n int64) {
	for i := range qps {
		n += int64(qpBytes(&qps[i]))
	}
	return n
}

func qpBytes(qp *packet.QP) int {
	const listed, journaled, perChange = 256, 320, 64
	n := listed + escapedBytes(qp.Command, maxName) + escapedBytes(qp.Cgroup, maxCgroup) + escapedBytes(qp.Type+qp.State+qp.Job.Launcher, 3*maxName)
	if !qp.Created.IsZero() || !qp.Destroyed.IsZero() || len(qp.States) > 0 {
		n += journaled
	}
	for _, change := range qp.States {
		n += perChange + escapedBytes(change.State+change.Cause, 2*maxWord)
	}
	return n
}

func escapedBytes(s string, limit int) int { return len(strconv.QuoteToASCII(s[:min(len(s), limit)])) }
