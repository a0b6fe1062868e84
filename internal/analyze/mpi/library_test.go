package mpi

import (
	"testing"

	"github.com/rocecap/rocecap/internal/analyze/conn"
)

func TestOnlyOpenMPIsEnvelopesAreRead(t *testing.T) {
	openMPI := func(tag int32, rank uint64) uint64 { return uint64(tag)<<40 | rank<<20 }
	mpich := func(tag, rank, context uint64) uint64 { return context<<48 | rank<<32 | tag }
	for name, c := range map[string]struct {
		// Each connection has what one end sends.
		connections [][]uint64
		messages    uint64
		assumed     bool
	}{
		"a collective shows it":        {[][]uint64{{openMPI(7, 1), openMPI(-16, 1)}}, 2, false},
		"nothing shows it":             {[][]uint64{{openMPI(7, 1)}}, 1, true},
		"rank 0 alone, with tag 0":     {[][]uint64{{openMPI(0, 0)}}, 1, true},
		"rank 4096, with a collective": {[][]uint64{{openMPI(7, 4096), openMPI(-16, 4096)}}, 2, false},
		"MPICH":                        {[][]uint64{{mpich(7, 3, 0), mpich(1, 3, 1)}}, 0, false},
		"MPICH's rank 0 beside rank 1": {[][]uint64{{mpich(7, 0, 0)}, {mpich(7, 1, 0)}}, 0, false},
		"a job of each":                {[][]uint64{{mpich(7, 0, 0)}, {mpich(7, 1, 0)}, {openMPI(7, 0)}}, 1, true},
		"ucx_perftest":                 {[][]uint64{{0x1337a880}}, 0, false},
	} {
		w := newWire()
		for _, envelopes := range c.connections {
			w.post(0, append([]byte{idWireup, wireupAck, 0, 0, 0, 1}, make([]byte, 15)...))
			for _, envelope := range envelopes {
				w.post(0, le.AppendUint64([]byte{idEagerOnly}, envelope))
			}
			w.Closed(1, conn.Ending{})
		}
		if s := w.finish(); s.Messages != c.messages || s.Assumed != c.assumed || len(s.Notes) == 0 {
			t.Errorf("%s: %+v", name, s)
		}
	}
}

func TestACommunicatorThatIsMadeAgainKeepsItsConnectionDecoded(t *testing.T) {
	w := newWire()
	w.post(0, short(1<<24-16, 0, 0))
	w.post(1, short(1<<24-16, 1, 0))
	for rank := range uint64(12) {
		send := short(7, rank%3, 8)
		send[1] = 3 // the communicator
		w.post(0, send)
	}
	if s := w.finish(); s.Messages != 14 || len(s.Pairs) != 5 || len(s.Undecoded) > 0 {
		t.Errorf("%+v", s)
	}
}
