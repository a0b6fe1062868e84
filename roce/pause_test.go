package roce_test

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/rocecap/rocecap/internal/testing/filtertest"
	"github.com/rocecap/rocecap/internal/testing/testenv"
	"github.com/rocecap/rocecap/packet"
	"github.com/rocecap/rocecap/roce"
)

func randomPause(r *rand.Rand) roce.Pause {
	p := roce.Pause{Src: roce.MAC(randomBytes(r, 6)), WholeLink: r.IntN(4) == 0, Enabled: uint8(r.Uint32()), VLANCount: uint8(r.IntN(3))}
	for i := range p.VLANCount {
		p.VLANs[i] = uint16(r.Uint32())
	}
	for i := range p.Quanta {
		p.Quanta[i] = uint16(r.Uint32() * r.Uint32N(2))
	}
	return p
}

func TestPauseFieldsEqualTsharks(t *testing.T) {
	r := seeded()
	var frames [][]byte
	for range 200 {
		p := randomPause(r)
		frames = append(frames, p.Append(nil))
	}
	args := []string{"-r", writePcap(t, frames), "-T", "fields", "-e", "eth.src", "-e", "macc.pause_time", "-e", "macc.cbfc.enbv"}
	for i := range roce.Priorities {
		args = append(args, "-e", fmt.Sprint("macc.cbfc.pause_time.c", i))
	}
	rows := strings.Split(testenv.Tshark(t, args...), "\n")
	for i, frame := range frames {
		p, ok := roce.ParsePause(packet.LinkEthernet, frame)
		theirs := strings.Fields(rows[i])
		ours := []string{p.Src.String(), fmt.Sprint(p.Quanta[roce.Priorities-1])}
		if !p.WholeLink {
			ours[1] = fmt.Sprintf("0x%04x", p.Enabled)
			for priority, quanta := range p.Quanta {
				if ours = append(ours, fmt.Sprint(quanta)); !p.Names(priority) && quanta == 0 {
					theirs[2+priority] = "0" // The time of a priority that is not enabled means nothing.
				}
			}
		}
		if !ok || !slices.Equal(ours, theirs) {
			t.Fatalf("%x: %v, tshark %v", frame, ours, theirs)
		}
	}
}

func TestPauseBehindOtherLinks(t *testing.T) {
	mac := roce.MAC{2, 3, 4, 5, 6, 7}
	built := roce.PauseOf(mac, 3, 77)
	ethernet := built.Append(nil)
	for link, frame := range map[packet.LinkType][]byte{
		packet.LinkEthernet: ethernet,
		113:                 slices.Concat([]byte{0, 2, 0, 1, 0, 6}, mac[:], []byte{0, 0}, ethernet[12:]),
		276:                 slices.Concat(ethernet[12:14], []byte{0, 0, 0, 0, 0, 1, 0, 1, 2, 6}, mac[:], []byte{0, 0}, ethernet[14:]),
		packet.LinkERF:      slices.Concat(make([]byte, 8), []byte{2}, make([]byte, 9), ethernet),
	} {
		built.End = len(frame) - 26
		for kept := range len(frame) + 1 {
			if p, ok := roce.ParsePause(link, frame[:kept]); ok != (kept >= built.End) || ok && p != built {
				t.Errorf("link %d, %d bytes: %+v, %v", link, kept, p, ok)
			}
		}
		if n := testing.AllocsPerRun(2, func() { roce.ParsePause(link, frame) }); n != 0 {
			t.Errorf("link %d: %v allocations", link, n)
		}
	}
}

func TestWrappedPausesSurviveRedaction(t *testing.T) {
	r, found, secret := seeded(), 0, []byte("secret in padding")
	var redactor roce.Redactor
	for range 2000 {
		built := randomPause(r)
		inner := built.Append(nil)
		copy(inner[len(inner)-len(secret):], secret)
		frame := filtertest.Wrap(r, inner)
		p, ok := roce.ParsePause(packet.LinkEthernet, frame)
		if !ok {
			continue
		}
		if want, _ := roce.ParsePause(packet.LinkEthernet, inner); p.Src == want.Src && p.Quanta == want.Quanta && p.Wrapper.Kind != 0 {
			found++
		}
		redacted := redactor.RedactPause(packet.LinkEthernet, frame)
		if again, _ := roce.ParsePause(packet.LinkEthernet, redacted); again != p || bytes.Contains(redacted, secret[:4]) {
			t.Fatalf("%x became %x", frame, redacted)
		}
	}
	if found < 700 {
		t.Errorf("only %d were found whole", found)
	}
}
