package source

import (
	"errors"
	"os"
	"strings"
	"testing"

	"github.com/rocecap/rocecap/packet"
	"github.com/rocecap/rocecap/rdma"
)

// Neither the stand-in nor Soft-RoCE has a hardware port with users, so the tables are made up.
func TestXDPIsRiskyUnlessThePortIsKnownToBeIdle(t *testing.T) {
	management := packet.QP{Port: 1, LQPN: 1, Type: "GSI", State: "RTS"}
	connected := func(port int) packet.QP { return packet.QP{Port: port, LQPN: 17, RQPN: 18, Type: "RC", State: "RTS"} }
	for name, c := range map[string]struct {
		users            []packet.Owner
		qps              []packet.QP
		usersErr, qpsErr error
		step             uint64
		want             string
	}{
		"idle":              {users: []packet.Owner{{PID: os.Getpid()}}, qps: []packet.QP{management, connected(2)}},
		"DEVX":              {users: []packet.Owner{{PID: 4242, Command: "osu_bw"}}, qps: []packet.QP{management}, want: "osu_bw"},
		"another container": {users: []packet.Owner{{}}, want: "cannot be named"},
		"the kernel":        {qps: []packet.QP{management, connected(1)}, want: "1 connected QP"},
		"traffic alone":     {step: 1, want: "carries RDMA traffic"},
		"users unknown":     {usersErr: errors.ErrUnsupported, want: "may be in use"},
		"QPs unknown":       {qpsErr: errors.ErrUnsupported, want: "may have connected QPs"},
	} {
		frames := uint64(100)
		got := portUse{
			func(string) ([]packet.Owner, error) { return c.users, c.usersErr },
			func(string) ([]packet.QP, error) { return c.qps, c.qpsErr },
			func() packet.Count { frames += c.step; return packet.Exactly(frames) },
		}.sign(rdma.Port{Device: "mlx5_0", Number: 1})
		if (got == "") != (c.want == "") || !strings.Contains(got, c.want) {
			t.Errorf("%s: the risk is %q, want %q", name, got, c.want)
		}
	}
}
