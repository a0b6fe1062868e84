package loader

import (
	"cmp"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"strings"

	"github.com/cilium/ebpf"
	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"
)

const (
	filterPrefix = "rocecap-"
	// ownsQdisc ends the name of a filter whose qdisc rocecap added, so that
	// whichever capture leaves last knows to remove it.
	ownsQdisc = "-q"
)

// clsactFilter is a tc attachment on kernels before 6.6. Such a filter outlives
// its process, so the process holds an abstract socket of the filter's name:
// unlike a pid, that is never reused and means the same in every container
// that can see the interface.
type clsactFilter struct {
	netlink *netlink.Handle
	socket  *nl.NetlinkSocket
	link    netlink.Link
	filter  netlink.BpfFilter
	claim   *os.File
}

func attachClsact(target Target, program *ebpf.Program, egress bool) (attachment, error) {
	handle, err := netlink.NewHandle(unix.NETLINK_ROUTE)
	if err != nil {
		return nil, fmt.Errorf("open netlink: %w", err)
	}
	socket, err := nl.Subscribe(unix.NETLINK_ROUTE)
	if err != nil {
		handle.Close()
		return nil, fmt.Errorf("open netlink: %w", err)
	}
	c := &clsactFilter{
		netlink: handle,
		socket:  socket,
		link:    &netlink.Device{LinkAttrs: netlink.LinkAttrs{Index: target.Index}},
		filter: netlink.BpfFilter{
			FilterAttrs: netlink.FilterAttrs{
				LinkIndex: target.Index,
				Parent:    netlink.HANDLE_MIN_INGRESS,
				Handle:    rand.Uint32() | 1<<30,
				Priority:  1,
				Protocol:  unix.ETH_P_ALL,
			},
			Fd:           program.FD(),
			DirectAction: true,
		},
	}
	if egress {
		c.filter.Parent = netlink.HANDLE_MIN_EGRESS
	}
	if err := c.add(target.Name); err != nil {
		_ = c.release()
		return nil, err
	}
	return c, nil
}

func (c *clsactFilter) add(device string) error {
	owned, err := c.ensureQdisc(device)
	if err != nil {
		return err
	}
	c.filter.Name = fmt.Sprintf("%s%d-%08x", filterPrefix, os.Getpid(), c.filter.Handle)
	if c.removeStale() || owned {
		c.filter.Name += ownsQdisc
	}
	if c.claim, err = claimName(c.filter.Name); err != nil {
		return fmt.Errorf("claim a tc filter name: %w", err)
	}
	err = c.netlink.FilterAdd(&c.filter)
	switch {
	case errors.Is(err, unix.EINVAL):
		return unsupported(err, "another kind of tc filter has priority 1 on "+device+" and could hide frames: move it to a later priority")
	case errors.Is(err, unix.ENOENT):
		return unsupported(err, "this kernel has no tc BPF classifier: run 'modprobe cls_bpf'")
	default:
		return explain("add a tc filter to "+device, err)
	}
}

// ensureQdisc reports whether it had to add the qdisc.
func (c *clsactFilter) ensureQdisc(device string) (bool, error) {
	err := c.netlink.QdiscAdd(c.qdisc())
	switch {
	case err == nil:
		return true, nil
	case errors.Is(err, unix.ENOENT):
		return false, unsupported(err, "this kernel has no clsact qdisc: run 'modprobe sch_ingress'")
	case !errors.Is(err, unix.EEXIST):
		return false, explain("add a clsact qdisc to "+device, err)
	}
	qdiscs, err := c.netlink.QdiscList(c.link)
	if err != nil {
		return false, fmt.Errorf("list the qdiscs of %s: %w", device, err)
	}
	for _, qdisc := range qdiscs {
		// An egress filter would land on its ingress side without complaint.
		if qdisc.Type() == "ingress" {
			return false, unsupported(unix.EEXIST, device+" has an ingress qdisc, which cannot see outgoing frames: replace it with clsact")
		}
	}
	return false, nil
}

func (c *clsactFilter) qdisc() netlink.Qdisc {
	return &netlink.Clsact{QdiscAttrs: netlink.QdiscAttrs{
		LinkIndex: c.filter.LinkIndex,
		Handle:    netlink.MakeHandle(0xffff, 0),
		Parent:    netlink.HANDLE_CLSACT,
	}}
}

func (c *clsactFilter) filters() ([]netlink.Filter, error) {
	in, inErr := c.netlink.FilterList(c.link, netlink.HANDLE_MIN_INGRESS)
	out, outErr := c.netlink.FilterList(c.link, netlink.HANDLE_MIN_EGRESS)
	return append(in, out...), cmp.Or(inErr, outErr)
}

// removeStale removes the filters of dead captures. It reports whether any filter's name, dead or alive, marks the
// qdisc as rocecap's.
func (c *clsactFilter) removeStale() (owned bool) {
	filters, _ := c.filters() // A filter left behind costs time, but does no harm.
	for _, f := range filters {
		ours, ok := f.(*netlink.BpfFilter)
		if !ok || !strings.HasPrefix(ours.Name, filterPrefix) {
			continue
		}
		owned = owned || strings.HasSuffix(ours.Name, ownsQdisc)
		if claim, err := claimName(ours.Name); err == nil {
			_ = c.remove(ours.FilterAttrs)
			_ = claim.Close()
		}
	}
	return owned
}

func (c *clsactFilter) remove(attrs netlink.FilterAttrs) error {
	return c.netlink.FilterDel(&netlink.BpfFilter{FilterAttrs: attrs, Fd: -1})
}

func claimName(name string) (*os.File, error) {
	fd, err := unix.Socket(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	if err := unix.Bind(fd, &unix.SockaddrUnix{Name: "@" + name}); err != nil {
		_ = unix.Close(fd)
		return nil, err
	}
	return os.NewFile(uintptr(fd), name), nil
}

func (c *clsactFilter) hook() string { return "clsact" }

func (c *clsactFilter) Update(program *ebpf.Program) error {
	c.filter.Fd = program.FD()
	return c.netlink.FilterReplace(&c.filter)
}

func (c *clsactFilter) Close() error {
	err := c.remove(c.filter.FilterAttrs)
	// The filter went with its interface or its qdisc.
	if errors.Is(err, unix.ENODEV) || errors.Is(err, unix.ENOENT) || errors.Is(err, unix.EINVAL) {
		err = nil
	}
	return cmp.Or(err, c.release())
}

// release removes the qdisc too, if it is rocecap's and nobody else uses it.
func (c *clsactFilter) release() error {
	defer c.netlink.Close()
	defer c.socket.Close()
	if strings.HasSuffix(c.filter.Name, ownsQdisc) && c.qdiscIsEmpty() {
		_ = c.netlink.QdiscDel(c.qdisc()) // Another capture may have got there first.
	}
	if c.claim == nil {
		return nil
	}
	return c.claim.Close()
}

// qdiscIsEmpty asks the kernel directly, as FilterList leaves out the kinds of
// filter that it cannot decode.
func (c *clsactFilter) qdiscIsEmpty() bool {
	for _, parent := range []uint32{netlink.HANDLE_MIN_INGRESS, netlink.HANDLE_MIN_EGRESS} {
		request := nl.NewNetlinkRequest(unix.RTM_GETTFILTER, unix.NLM_F_DUMP)
		request.Sockets = map[int]*nl.SocketHandle{unix.NETLINK_ROUTE: {Socket: c.socket}}
		request.AddData(&nl.TcMsg{Family: nl.FAMILY_ALL, Ifindex: int32(c.filter.LinkIndex), Parent: parent})
		if filters, err := request.Execute(unix.NETLINK_ROUTE, unix.RTM_NEWTFILTER); err != nil || len(filters) > 0 {
			return false
		}
	}
	return true
}
