package inventory

import (
	"fmt"
	"io"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	"github.com/rocecap/rocecap/internal/source"
	"github.com/rocecap/rocecap/internal/text"
	"github.com/rocecap/rocecap/packet"
	"github.com/rocecap/rocecap/rdma"
)

// QPQuery chooses QPs. Its zero value chooses all.
type QPQuery struct {
	// Target is a device, or else a port or netdev, which leaves out the device's other ports.
	Target string
	PID    int
}

// Find returns the chosen QPs, and lines for the user: which devices were skipped, or why there is nothing.
// It fails only if no device could be read.
func (q QPQuery) Find() (qps []packet.QP, notes []string, err error) {
	devices, port, err := q.scope()
	if err != nil {
		return nil, nil, err
	}
	if len(devices) == 0 {
		return nil, []string{source.NoDevices}, nil
	}
	for _, device := range devices {
		found, err := rdma.QPs(device.Name)
		if err != nil {
			if notes = append(notes, err.Error()); len(notes) == len(devices) {
				return nil, nil, err
			}
		}
		qps = append(qps, found...)
	}
	qps = slices.DeleteFunc(qps, func(qp packet.QP) bool { return port != 0 && qp.Port != port })
	total := len(qps)
	qps = slices.DeleteFunc(qps, func(qp packet.QP) bool { return q.PID != 0 && qp.PID != q.PID })
	switch {
	case total == 0:
		notes = append(notes, "no QPs: start the application, and run rocecap on the host if this is a container")
	case len(qps) == 0:
		notes = append(notes, fmt.Sprintf("process %d owns none of the %d QPs: "+
			"a launcher's workers have pids of their own, which you see without --pid", q.PID, total))
	}
	return qps, notes, nil
}

// scope gives port 0 for all ports.
func (q QPQuery) scope() (devices []rdma.Device, port int, err error) {
	if q.Target == "" {
		devices, err = rdma.Devices()
		return devices, 0, err
	}
	target, err := rdma.Resolve(q.Target)
	switch {
	case err != nil:
		return nil, 0, err
	case target.Device == nil:
		return nil, 0, fmt.Errorf("%s has no RDMA device, and so no QPs: see 'rocecap devices'", text.Line(target.Netdev))
	case target.Device.Name != strings.TrimSpace(q.Target):
		port = target.Port.Number
	}
	return []rdma.Device{*target.Device}, port, nil
}

// WriteQPs writes a table, or nothing if there are no QPs.
func WriteQPs(w io.Writer, qps []packet.QP) error {
	if len(qps) == 0 {
		return nil
	}
	// The command comes last, since it can hold spaces.
	rows := [][]string{{"DEVICE", "LQPN", "RQPN", "TYPE", "STATE", "PEER", "PID", "RANK", "COMMAND"}}
	for _, qp := range qps {
		device, rqpn, pid, rank, command := qp.Device, "", "", "", qp.Command
		if qp.Port != 0 {
			device += ":" + strconv.Itoa(qp.Port)
		}
		if qp.RQPN != 0 {
			rqpn = qpn(qp.RQPN)
		}
		if qp.PID != 0 {
			pid = strconv.Itoa(qp.PID)
		}
		if qp.Job.Launcher != "" {
			rank = qp.Job.Launcher + ":" + strconv.Itoa(qp.Job.Rank)
		}
		if qp.Kernel {
			command = "[" + command + "]"
		}
		rows = append(rows, []string{device, qpn(qp.LQPN), rqpn, qp.Type, qp.State, address(qp.Peer), pid, rank, command})
	}
	var out text.Page
	writeTable(&out, "", rows)
	return out.Print(w)
}

// qpn writes a number as Wireshark shows it, and as filters take it.
func qpn(n uint32) string { return fmt.Sprintf("0x%06x", n) }

func address(a netip.AddrPort) string {
	if !a.IsValid() {
		return ""
	}
	return a.String()
}
