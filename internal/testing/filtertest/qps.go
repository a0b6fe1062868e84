package filtertest

import (
	"math/rand/v2"
	"net/netip"
	"slices"
	"strconv"

	"github.com/rocecap/rocecap/packet"
)

var (
	pids  = []uint32{0, 1, 2, 3, 7}
	names = []string{"rping", "ib_write_bw", "nvme_rdma", "my job"}
)

// OwnerTest returns one lqpn, pid or comm test.
func OwnerTest(r *rand.Rand) string {
	switch r.IntN(3) {
	case 0:
		return "lqpn " + list(r, func() string { return numbers(r, qpns) })
	case 1:
		return "pid " + list(r, func() string { return numbers(r, pids) })
	default:
		return "comm " + list(r, func() string { return strconv.Quote(pick(r, names...)) })
	}
}

// QPs returns a host's queue pairs, on ports that have some GIDs in common.
func QPs(r *rand.Rand) []packet.QP {
	all := slices.Concat(ipv4s, gids)
	ports := make([][]netip.Addr, 1+r.IntN(4))
	for i := range ports {
		for range pick(r, 0, 1, 2, 5, 9, 9) {
			ports[i] = append(ports[i], pick(r, all...).Unmap())
		}
	}
	qps := make([]packet.QP, pick(r, 3, 20, 60, 60))
	for i := range qps {
		port := r.IntN(len(ports))
		qp := packet.QP{
			Device: "rxe" + strconv.Itoa(port), Port: 1, PortGIDs: ports[port], State: "RTS",
			LQPN: near(r, qpns), RQPN: near(r, qpns), Type: pick(r, "RC", "RC", "RC", "UC", "UD", "UD", "GSI"),
		}
		qp.PID, qp.Command = int(near(r, pids)), pick(r, names...)
		qp.Kernel = qp.PID == 0
		if oneIn(r, 2) {
			qp.Local = netip.AddrPortFrom(pick(r, all...), 4420)
			if !oneIn(r, 4) {
				qp.Peer = netip.AddrPortFrom(pick(r, all...), 50000)
			}
		}
		qps[i] = qp
	}
	return qps
}
