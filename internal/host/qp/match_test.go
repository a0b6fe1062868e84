package qp

import (
	"testing"

	"github.com/rocecap/rocecap/internal/flow"
	"github.com/rocecap/rocecap/packet"
)

func TestEqualNumbersOnTwoInfiniBandRailsKeepTheirOwners(t *testing.T) {
	var table Table
	devices := []string{"mlx5_0", "mlx5_1"}
	for i, device := range devices {
		table.Add(&packet.QP{Device: device, Port: 1, LQPN: 0x50, RQPN: 0x60, Type: "RC", State: "RTS", Owner: packet.Owner{PID: 100 + i}}, 0)
	}
	for i, device := range devices {
		e := table.Find(End{Addr: flow.LIDAddr(uint16(1 + i)), Peer: flow.LIDAddr(9), QPN: new(uint32(0x50)), Local: true, Port: device + ":1", At: 10})
		if e == nil || e.Owner().PID != 100+i {
			t.Errorf("%s: got %+v", device, e)
		}
	}
}
