package rdma

import (
	"errors"

	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"
)

// request sends one command on a socket of its own, and hands each reply to visit.
func request(cmd command, dump bool, visit func(attributes), fields ...field) error {
	flags := unix.NLM_F_ACK
	if dump {
		flags |= unix.NLM_F_DUMP
	}
	req := nl.NewNetlinkRequest(nl.RDMA_NL_NLDEV<<nl.RDMA_NL_GET_CLIENT_SHIFT|int(cmd), flags)
	for _, f := range fields {
		req.AddData(nl.NewRtAttr(int(f.kind), nl.Uint32Attr(f.value)))
	}
	err := req.ExecuteIter(unix.NETLINK_RDMA, 0, func(reply []byte) bool {
		visit(reply)
		return true
	})
	if errors.Is(err, unix.EPROTONOSUPPORT) || errors.Is(err, unix.EAFNOSUPPORT) {
		return errNoNetlink
	}
	return err
}
