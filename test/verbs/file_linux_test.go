package verbs

import (
	"bytes"
	"net/netip"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/rocecap/rocecap/internal/testing/testenv"
	"github.com/rocecap/rocecap/roce"
)

// The two ends of the made-up traffic. The first is mlx5_0's.
const here, there = 1, 9

// send makes a frame from 192.0.2.from to 192.0.2.to, with MACs to match.
func send(from, to byte, qpn uint32, psn, payload int) []byte {
	b := roce.Builder{
		SrcMAC: [6]byte{2, 5: from}, Src: roce.GIDFrom(netip.AddrFrom4([4]byte{192, 0, 2, from})),
		DstMAC: [6]byte{2, 5: to}, Dst: roce.GIDFrom(netip.AddrFrom4([4]byte{192, 0, 2, to})),
		Opcode: roce.OpSendOnly, PKey: 0xffff, QPN: qpn, PSN: uint32(psn), Payload: bytes.Repeat([]byte{byte(psn)}, payload),
	}
	return b.Append(nil)
}

// sends makes n different frames for QP 0x11.
func sends(n int) [][]byte {
	frames := make([][]byte, n)
	for i := range frames {
		frames[i] = send(there, here, 0x11, i, i%64*4)
	}
	return frames
}

func (r *run) file() string { return r.Path("out.pcapng") }

func (r *run) wantFrames(want [][]byte) {
	r.t.Helper()
	got := testenv.Frames(r.t, r.file())
	if len(got) != len(want) {
		r.t.Fatalf("the file has %d frames, want %d", len(got), len(want))
	}
	for i := range got {
		if !bytes.Equal(got[i], want[i]) {
			r.t.Fatalf("frame %d is %x, want %x", i+1, got[i], want[i])
		}
	}
}

// dissect returns tshark's fields for each frame, joined by spaces.
func (r *run) dissect(fields ...string) []string {
	r.t.Helper()
	args := []string{"-r", r.file(), "-T", "fields", "-E", "separator=/s"}
	for _, field := range fields {
		args = append(args, "-e", field)
	}
	return strings.Split(strings.TrimSuffix(testenv.Tshark(r.t, args...), "\n"), "\n")
}

func (r *run) wantDissection(want []string, fields ...string) {
	r.t.Helper()
	if got := r.dissect(fields...); !slices.Equal(got, want) {
		r.t.Errorf("%v are %q, want %q", fields, got, want)
	}
}

// times are in Unix nanoseconds.
func (r *run) times() []int64 {
	r.t.Helper()
	var times []int64
	for _, text := range r.dissect("frame.time_epoch") {
		ns, err := strconv.ParseInt(strings.Replace(text, ".", "", 1), 10, 64)
		must(r.t, err)
		times = append(times, ns)
	}
	return times
}

// comments returns the submatches of a pattern in the file, wherever it keeps them.
func (r *run) comments(pattern string) [][]string {
	data, err := os.ReadFile(r.file())
	must(r.t, err)
	return regexp.MustCompile(pattern).FindAllStringSubmatch(string(data), -1)
}

const gapPattern = `gap rocecap=1 from=(\S+) to=(\S+) frames=(\w+) reason="([^"]*)"`
