package doctor

import (
	"errors"
	"strings"
	"testing"

	"github.com/rocecap/rocecap/packet"
	"github.com/rocecap/rocecap/rdma"
)

// Neither the stand-in nor Soft-RoCE has a hardware port with QPs, so the table is made up.
func TestXDPIsRiskyUnlessTheDeviceIsKnownToBeIdle(t *testing.T) {
	e := examiner{Options: Options{Targets: []string{"mlx5_0"}}}
	port := subject{Target: rdma.Target{Device: &rdma.Device{Name: "mlx5_0"}}}
	management := packet.QP{LQPN: 1, Type: "GSI", State: "RTS"}
	for _, c := range []struct {
		qps  []packet.QP
		err  error
		want string
	}{
		{[]packet.QP{management}, nil, ""},
		{[]packet.QP{management, {LQPN: 17, RQPN: 18, Type: "RC", State: "RTS"}}, nil, "connected QPs"},
		{nil, errors.ErrUnsupported, "cannot be listed"},
	} {
		got := e.xdpRisk(port, func(string) ([]packet.QP, error) { return c.qps, c.err })
		if (got == "") != (c.want == "") || !strings.Contains(got, c.want) {
			t.Errorf("with %v, %v: risk %q, want %q", c.qps, c.err, got, c.want)
		}
	}
}
