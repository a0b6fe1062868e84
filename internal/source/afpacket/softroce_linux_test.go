package afpacket

import (
	"net"
	"testing"
	"time"

	"github.com/rocecap/rocecap/internal/testing/lab"
	"github.com/rocecap/rocecap/packet"
)

// On Linux 6.12 the frames that Soft-RoCE sends arrive stamped with the uptime.
func TestTimesOfSoftRoCE(t *testing.T) {
	lab.Run(t, lab.Test{Guest: func(t *testing.T) {
		l := rig{T: t}
		fabric, err := lab.StartFabric()
		l.must(err)
		netdev, err := net.InterfaceByName(lab.A.Interface)
		l.must(err)
		s, err := Open(Options{Index: netdev.Index, Name: netdev.Name, BufferSize: 16 << 20})
		l.must(err)
		defer s.Close()
		last := now()
		l.must(fabric.Rping(t.Context(), 5))
		end := now()
		time.Sleep(time.Second) // so that the time of reading will not do
		received := 0
		for i, frame := range l.drain(s).Frames {
			if frame.Direction == packet.DirectionIn {
				received++
			}
			if frame.Time < last || received < 20 && frame.Time > end {
				t.Fatalf("frame %d has time %d, not between %d and %d", i, frame.Time, last, end)
			}
			last = frame.Time
		}
		if received < 20 {
			t.Errorf("only %d frames were received", received)
		}
	}})
}
