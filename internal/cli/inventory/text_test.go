package inventory

import (
	"net/netip"
	"strings"
	"testing"

	"github.com/rocecap/rocecap/packet"
)

func TestQPTableKeepsNamesAsText(t *testing.T) {
	var out strings.Builder
	err := WriteQPs(&out, []QP{
		{QP: packet.QP{Device: "mlx5_0", Port: 1, LQPN: 1, Type: "GSI", State: "RTS", Owner: packet.Owner{Kernel: true, Command: "ib_core"}}},
		{QP: packet.QP{
			Device: "mlx5_0", Port: 1, LQPN: 18, RQPN: 300, Type: "RC", State: "ERR", Peer: netip.MustParseAddrPort("192.0.2.2:7174"),
			Owner: packet.Owner{PID: 4242, Command: "a\x1b[2J\nb", Job: packet.Job{Launcher: "mpi"}},
		}},
	})
	const want = `DEVICE    LQPN      RQPN      TYPE  STATE  PEER            PID   RANK   COMMAND
mlx5_0:1  0x000001  -         GSI   RTS    -               -     -      [ib_core]
mlx5_0:1  0x000012  0x00012c  RC    ERR    192.0.2.2:7174  4242  mpi:0  a\x1b[2J\nb
`
	if err != nil || out.String() != want {
		t.Errorf("got %v and\n%s", err, &out)
	}
}

func TestDeviceTextExplainsAVFWithinThePage(t *testing.T) {
	var out strings.Builder
	err := WriteDevices(&out, []Device{{Name: "mlx5_4", VF: true, Ports: []Port{
		{Number: 1, State: "DOWN", SourceReason: strings.Repeat("a long reason ", 30)},
	}}})
	for _, want := range []string{"virtual function", "its own traffic", "port 1: DOWN", "source none: a long", "no GIDs"} {
		if err != nil || !strings.Contains(out.String(), want) {
			t.Errorf("no %q in\n%s%v", want, &out, err)
		}
	}
	for line := range strings.SplitSeq(out.String(), "\n") {
		if len(line) > pageWidth {
			t.Errorf("too wide: %s", line)
		}
	}
}
