package fleet

import (
	"net/netip"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/rocecap/rocecap/internal/daemon/store"
	"github.com/rocecap/rocecap/packet"
	"github.com/rocecap/rocecap/roce"
)

// sends returns a request from one address to another for each PSN, 50 ms apart.
func sends(at time.Time, from, to int, psns ...uint32) (frames []packet.Frame) {
	for i, psn := range psns {
		b := roce.Builder{
			Src: roce.GIDFrom(address(from)), Dst: roce.GIDFrom(address(to)), SourcePort: 50000, PKey: 0xffff,
			Opcode: roce.OpSendOnly, Flags: roce.Flags{AckRequest: true}, QPN: 9, PSN: psn, Payload: make([]byte, 64),
		}
		data := b.Append(nil)
		frames = append(frames, packet.Frame{Data: data, Length: uint32(len(data)), Time: at.UnixNano() + int64(i)*50e6})
	}
	return frames
}

func going(direction packet.Direction, frames []packet.Frame) []packet.Frame {
	frames = slices.Clone(frames)
	for i := range frames {
		frames[i].Direction = direction
	}
	return frames
}

func TestASilentPeerIsBlamedOnlyOnItsWord(t *testing.T) {
	fault := time.Now()
	stall := func(after time.Duration, from, to int) []packet.Frame {
		return sends(fault.Add(after), from, to, 5, 5, 5, 5, 5, 5, 5)
	}
	healthy := sends(fault.Add(-9*time.Second), 0, 11, 1)
	const blame = "lost on the way from 198.18.0.0 to 198.18.0.1."
	for name, c := range map[string]struct {
		role           string
		outcome        Outcome
		sent, received []packet.Frame
		want           string
	}{
		"a black hole":             {RoleOrigin, Obeyed, stall(-3*time.Second, 0, 1), nil, blame},
		"before a snapshot":        {RolePeer, Obeyed, stall(-3*time.Second, 0, 1), nil, blame},
		"after a snapshot":         {RolePeer, Obeyed, stall(5*time.Second, 0, 1), nil, "do not show"},
		"the answer never came":    {RoleOrigin, Unanswered, stall(-3*time.Second, 0, 1), nil, "do not show"},
		"a peer with other faults": {RoleOrigin, Obeyed, slices.Concat(healthy, stall(-3*time.Second, 0, 1)), stall(-8*time.Second, 1, 7), blame},
		"its other address works": {
			RoleOrigin, Obeyed, going(packet.DirectionOut, slices.Concat(healthy, stall(-3*time.Second, 0, 1))), going(packet.DirectionIn, healthy), blame,
		},
	} {
		t.Run(name, func(t *testing.T) {
			in := &Incident{ID: store.NewID(fault)}
			var files []File
			for n, frames := range [][]packet.Frame{c.sent, c.received} {
				f := File{Path: filepath.Join(t.TempDir(), "end.pcapng"), Part: Part{
					ID: in.ID, LocalID: in.ID, Role: RolePeer, Host: "ab"[n:][:1], Node: "ab"[n:][:1], Time: fault,
					Watched: time.Minute, GIDs: []netip.Addr{address(n), address(10 + n)}, Capture: &Capture{},
				}}
				if n == 0 {
					f.Role, f.Asked = c.role, []Answer{{GID: address(1), Outcome: c.outcome, Node: "b"}}
				}
				writeCapture(f.Path, frames)
				in.Parts, files = append(in.Parts, f.Part), append(files, f)
			}
			f := must(Judge(in, files))
			if !strings.Contains(f.Verdict, c.want) || !strings.HasPrefix(f.Verdict, "error: 198.18.0.0 ->") ||
				strings.Contains(f.Comparisons[0].Verdict, "lost every frame") != (c.want == blame) {
				t.Errorf("%s\n%s", f.Verdict, f.Comparisons[0].Verdict)
			}
		})
	}
}
