package standin

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"os"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"
)

// The numbers are those of rdma_netlink.h.
const (
	nldevGet, nldevPortGet, nldevResGet, nldevQPGet = 1, 5, 9, 10
	nldevCMIDGet, nldevPDGet, nldevContextGet       = 11, 14, 22
	nldevStatSet, nldevStatGet, nldevStatDel        = 16, 17, 18

	attrDeviceIndex, attrDeviceName, attrPort, attrNetdevName      = 1, 2, 3, 51
	attrSummary, attrSummaryEntry, attrSummaryName, attrSummaryNow = 15, 16, 17, 18
	attrQPs, attrQP, attrLQPN, attrRQPN                            = 19, 20, 21, 22
	attrType, attrState, attrPID                                   = 26, 27, 28
	attrSets, attrSet, attrSetID                                   = 77, 78, 79
	attrCounters, attrCounter, attrCounterName, attrCounterValue   = 80, 81, 82, 83

	// FirstQPN is the number of a device's first QP. Each is connected to the same number on its peer.
	FirstQPN = 0x100
	// qpsPerReply is about how many of the kernel's entries fit in its 32 KiB.
	qpsPerReply = 300
)

// rdmaSocket stands in for a socket of NETLINK_RDMA. The program holds a netlink socket of another protocol, on which
// nothing is ever sent.
type rdmaSocket struct {
	portID uint32

	mu sync.Mutex
	// replies make the datagrams that are still to be read. As in the kernel, a dump costs as it is read.
	replies []func() []byte
}

func (d *Driver) openRDMASocket(c *call) answer {
	fd, err := unix.Socket(unix.AF_NETLINK, int(c.args[1])|unix.SOCK_CLOEXEC, unix.NETLINK_USERSOCK)
	if err != nil {
		return returning(0, err)
	}
	defer func() { _ = unix.Close(fd) }() // The program has its own copy.
	name, err := os.Readlink(fmt.Sprint("/proc/self/fd/", fd))
	if err != nil {
		return returning(0, err)
	}
	d.mu.Lock()
	d.sockets[name] = &rdmaSocket{}
	d.mu.Unlock()
	return returning(d.listener.give(c, fd))
}

func (d *Driver) rdmaSocketOf(c *call) *rdmaSocket {
	name := c.file()
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.sockets[name]
}

// request is a command of nldev, and its numeric attributes.
type request struct {
	header unix.NlMsghdr
	fields map[uint16]uint32
	socket *rdmaSocket
}

// take stands in for sendto.
func (s *rdmaSocket) take(d *Driver, c *call) answer {
	message := c.read(c.args[1], int(min(c.args[2], 4096)))
	r := request{fields: map[uint16]uint32{}, socket: s}
	if _, err := binary.Decode(message, binary.NativeEndian, &r.header); err != nil {
		return returning(0, unix.EINVAL)
	}
	attributes, err := nl.ParseRouteAttr(message[unix.SizeofNlMsghdr:])
	if err != nil {
		return returning(0, unix.EINVAL)
	}
	for _, a := range attributes {
		if len(a.Value) == 4 {
			r.fields[a.Attr.Type] = binary.NativeEndian.Uint32(a.Value)
		}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.portID, err = portIDOf(c); err != nil {
		return returning(0, err)
	}
	errno, end := d.serve(&r), uint16(unix.NLMSG_ERROR)
	if errno == 0 && r.isDump() {
		end = unix.NLMSG_DONE
	}
	if end == unix.NLMSG_DONE || errno != 0 || r.header.Flags&unix.NLM_F_ACK != 0 {
		body := append(nl.Uint32Attr(uint32(-int32(errno))), message[:unix.SizeofNlMsghdr]...)
		s.replies = append(s.replies, func() []byte { return r.message(end, body) })
	}
	return returning(len(message), nil)
}

// portIDOf returns the address that the kernel gave the caller's socket, which replies must bear.
func portIDOf(c *call) (uint32, error) {
	status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", c.thread)) // Without it, there is no process 0 to open.
	_, group, _ := strings.Cut(string(status), "\nTgid:")
	var pid int
	_, _ = fmt.Sscan(group, &pid)
	process, err := unix.PidfdOpen(pid, 0)
	if err != nil {
		return 0, err
	}
	defer func() { _ = unix.Close(process) }()
	fd, err := unix.PidfdGetfd(process, int(c.args[0]), 0)
	if err != nil {
		return 0, err
	}
	defer func() { _ = unix.Close(fd) }()
	address, err := unix.Getsockname(fd)
	if own, ok := address.(*unix.SockaddrNetlink); ok {
		return own.Pid, nil
	}
	return 0, err
}

// give stands in for recvfrom.
func (s *rdmaSocket) give(c *call) answer {
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.replies) == 0 {
		return returning(0, unix.EAGAIN)
	}
	reply := s.replies[0]()
	s.replies = s.replies[1:]
	reply = reply[:min(uint64(len(reply)), c.args[2])]
	err := c.write(c.args[1], reply)
	if err == nil && c.args[4] != 0 {
		kernel, _ := binary.Append(nil, binary.NativeEndian, unix.RawSockaddrNetlink{Family: unix.AF_NETLINK})
		err = c.write(c.args[4], kernel)
	}
	return returning(len(reply), err)
}

func (r *request) isDump() bool { return r.header.Flags&unix.NLM_F_DUMP != 0 }

func (r *request) message(kind uint16, body []byte) []byte {
	header := unix.NlMsghdr{Len: uint32(unix.SizeofNlMsghdr + len(body)), Type: kind, Seq: r.header.Seq, Pid: r.socket.portID}
	if r.isDump() {
		header.Flags = unix.NLM_F_MULTI
	}
	message, _ := binary.Append(nil, binary.NativeEndian, header)
	return append(message, body...)
}

// reply queues a message about a device, whose further attributes are made when it is read.
func (r *request) reply(device *driverDevice, attributes func() []byte) {
	r.socket.replies = append(r.socket.replies, func() []byte {
		return r.message(r.header.Type, slices.Concat(number(attrDeviceIndex, device.index), word(attrDeviceName, device.Name), attributes()))
	})
}

func attribute(kind int, parts ...[]byte) []byte {
	return nl.NewRtAttr(kind, bytes.Join(parts, nil)).Serialize()
}
func number(kind int, n uint32) []byte  { return attribute(kind, nl.Uint32Attr(n)) }
func word(kind int, text string) []byte { return attribute(kind, nl.ZeroTerminated(text)) }

// serve follows drivers/infiniband/core/nldev.c.
func (d *Driver) serve(r *request) unix.Errno {
	command := r.header.Type & (1<<nl.RDMA_NL_GET_CLIENT_SHIFT - 1)
	if command == nldevGet && r.isDump() {
		for _, device := range d.devices {
			r.reply(device, func() []byte { return nil })
		}
		return 0
	}
	index, named := r.fields[attrDeviceIndex]
	if !named || int(index) >= len(d.devices) {
		return unix.EINVAL
	}
	switch device := d.devices[index]; command {
	case nldevPortGet:
		d.listPorts(r, device)
	case nldevResGet:
		r.reply(device, func() []byte {
			return attribute(attrSummary, attribute(attrSummaryEntry, word(attrSummaryName, "qp"), attribute(attrSummaryNow, nl.Uint64Attr(uint64(d.QPs)))))
		})
	case nldevQPGet:
		return d.listQPs(r, device)
	case nldevCMIDGet, nldevPDGet, nldevContextGet: // The QPs were made without CM.
	case nldevStatSet, nldevStatGet, nldevStatDel:
		if port := int(r.fields[attrPort]); port >= 1 && port <= len(device.ports) {
			return d.serveCounterSets(r, command, device.ports[port-1])
		}
		return unix.EINVAL
	default:
		return unix.EINVAL
	}
	return 0
}

func (d *Driver) listPorts(r *request, device *driverDevice) {
	for _, port := range device.ports {
		if !r.isDump() && int(r.fields[attrPort]) != port.number {
			continue
		}
		r.reply(device, func() []byte {
			d.mu.Lock()
			defer d.mu.Unlock()
			port.countQuery()
			if port.Netdev == "" || port.InfiniBand {
				return number(attrPort, uint32(port.number))
			}
			return slices.Concat(number(attrPort, uint32(port.number)), word(attrNetdevName, port.Netdev))
		})
	}
}

// FailQP puts a QP in the error state without an event, as mlx5 does when its retries run out.
func (d *Driver) FailQP(device string, qpn uint32) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.device(device).failed[qpn] = true
}

// listQPs costs a query for each QP, as fill_res_qp_entry does.
func (d *Driver) listQPs(r *request, device *driverDevice) unix.Errno {
	query := func(first, count int) (entries [][]byte) {
		const rc, rts, failed = 2, 3, 6
		time.Sleep(time.Duration(count) * CommandTime)
		d.mu.Lock()
		defer d.mu.Unlock()
		device.commands[ForQPs] += count
		for qpn := uint32(FirstQPN + first); len(entries) < count; qpn++ {
			state := byte(rts)
			if device.failed[qpn] {
				state = failed
			}
			entries = append(entries, slices.Concat(number(attrPort, 1), number(attrLQPN, qpn), number(attrRQPN, qpn),
				attribute(attrType, []byte{rc}), attribute(attrState, []byte{state}), number(attrPID, uint32(os.Getpid()))))
		}
		return entries
	}
	if !r.isDump() {
		i := int(r.fields[attrLQPN]) - FirstQPN
		switch port := int(r.fields[attrPort]); { // as in res_get_common_doit
		case port < 1 || port > len(device.ports):
			return unix.EINVAL
		case i < 0 || i >= d.QPs:
			return unix.ENOENT
		case port != 1:
			return unix.EAGAIN
		}
		r.reply(device, func() []byte { return query(i, 1)[0] })
		return 0
	}
	for first := 0; first < d.QPs; first += qpsPerReply {
		r.reply(device, func() []byte {
			entries := query(first, min(qpsPerReply, d.QPs-first))
			for i := range entries {
				entries[i] = attribute(attrQP, entries[i])
			}
			return attribute(attrQPs, entries...)
		})
	}
	return 0
}

// serveCounterSets gives a set the number of its QP. Its out_of_buffer counts what the port's feed has lost.
func (d *Driver) serveCounterSets(r *request, command uint16, port *driverPort) unix.Errno {
	d.mu.Lock()
	defer d.mu.Unlock()
	switch lqpn := r.fields[attrLQPN]; command {
	case nldevStatSet:
		port.counterSets[lqpn] = true
		r.reply(port.device, func() []byte { return number(attrSetID, lqpn) })
	case nldevStatDel:
		delete(port.counterSets, lqpn)
	default:
		progress, err := d.machine.Progress(port.device.Name, port.number)
		if err != nil {
			return unix.EIO
		}
		lost := attribute(attrCounter, word(attrCounterName, "out_of_buffer"), attribute(attrCounterValue, nl.Uint64Attr(uint64(progress.Lost))))
		for id := range port.counterSets {
			port.device.commands[ForCounterSets]++
			r.reply(port.device, func() []byte {
				return attribute(attrSets, attribute(attrSet, number(attrSetID, id), attribute(attrCounters, lost)))
			})
		}
	}
	return 0
}
