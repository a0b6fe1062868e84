package mpi

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/rocecap/rocecap/internal/flow"

	"github.com/rocecap/rocecap/internal/analyze/conn"
	"github.com/rocecap/rocecap/internal/capfile"
	"github.com/rocecap/rocecap/roce"
)

// wire plays the analysis's part for one connection.
type wire struct {
	*Decoder
	psn    [2]uint32
	frames uint64
	// again is set while frames are sent a second time.
	again bool
}

func newWire() *wire { return &wire{Decoder: New(), psn: [2]uint32{0xfffffd, 7}} }

func (w *wire) post(from int, payload []byte) {
	const mtu = 1024
	for at := 0; at == 0 || at < len(payload); at += mtu {
		op := roce.OpSendMiddle
		switch last := at+mtu >= len(payload); {
		case at == 0 && last:
			op = roce.OpSendOnly
		case at == 0:
			op = roce.OpSendFirst
		case last:
			op = roce.OpSendLast
		}
		b := roce.Builder{Opcode: op, PSN: w.psn[from], Payload: payload[at:min(at+mtu, len(payload))]}
		var p roce.Packet
		p.Parse(b.Append(nil))
		w.psn[from]++
		w.frames++
		w.Frame(1, from, &p, &capfile.Record{Number: w.frames}, &flow.Step{Fresh: !w.again})
	}
}

func (w *wire) finish() *Summary {
	w.Closed(1, conn.Ending{})
	return w.Finish(nil)
}

func short(tag, rank uint64, size int) []byte {
	return append(le.AppendUint64([]byte{idEagerOnly}, tag<<40|rank<<20), make([]byte, size)...)
}

// applicationMessages leaves out those of collectives.
func applicationMessages(s *Summary) (lines []string) {
	for _, m := range s.First {
		if m.Tag >= 0 {
			lines = append(lines, fmt.Sprintf("comm %d %s->%s tag %d %d %s %t", m.Communicator, m.From, m.To, m.Tag, m.Bytes, m.Protocol, m.Synchronous))
		}
	}
	return lines
}

func TestRecordedProtocols(t *testing.T) {
	text, err := os.ReadFile("testdata/protocols.txt")
	if err != nil {
		t.Fatal(err)
	}
	want := []string{
		"comm 0 0->1 tag 71 8 eager true",
		"comm 0 0->1 tag 72 12000 fragmented true",
		"comm 0 0->1 tag 73 30000 rendezvous false",
		"comm 3 1->? tag 74 4 eager false",
	}
	for transport, prefix := range map[string][]byte{"rc_verbs": nil, "rc_mlx5": {0}} {
		w := newWire()
		for line := range strings.Lines(string(text)) {
			if line[0] == '#' {
				continue
			}
			var from, length int
			var start []byte
			if _, err := fmt.Sscanf(line, "%d %d %x", &from, &length, &start); err != nil {
				t.Fatal(err)
			}
			w.post(from, slices.Concat(prefix, start, make([]byte, length-len(start))))
		}
		s := w.finish()
		if got := applicationMessages(s); !slices.Equal(got, want) || len(s.Undecoded) > 0 {
			t.Errorf("%s: got %q, undecoded %v", transport, got, s.Undecoded)
		}
	}
}

func TestGoingBackCountsEachMessageOnce(t *testing.T) {
	w := newWire()
	w.post(1, short(1, 5, 0))
	w.post(0, short(2, 4, 3000))
	lost := w.psn[0]
	w.psn[0]++
	w.post(0, short(4, 4, 2000))
	w.psn[0] = lost
	w.post(0, short(3, 4, 10))
	w.again = true
	w.post(0, short(4, 4, 2000))
	w.again = false
	w.post(0, []byte{31, 1, 2, 3})
	s := w.finish()
	if p := s.Pairs[0]; p.From != 4 || p.To != 5 || p.Messages != 3 || p.Bytes != 5010 || len(s.Notes) != 1 || !s.Assumed {
		t.Errorf("got %+v, notes %q", p, s.Notes)
	}
	if want := []Undecoded{{reasons[unknownHeader], 1, w.frames}}; !slices.Equal(s.Undecoded, want) {
		t.Errorf("undecoded: %v", s.Undecoded)
	}
}

func TestOtherPayloadsAreNotMPI(t *testing.T) {
	random := rand.NewChaCha8([32]byte{})
	noise := func() []byte {
		b := make([]byte, 64)
		_, _ = random.Read(b)
		return b
	}
	for first := range 256 {
		buffers := [2][]byte{noise(), noise()}
		buffers[0][0], buffers[1][0] = byte(first), byte(first)
		for name, payload := range map[string]func(i int) []byte{
			"noise":           func(int) []byte { return noise() },
			"a buffer an end": func(i int) []byte { return buffers[i%2] },
			"one byte":        func(int) []byte { return bytes.Repeat([]byte{byte(first)}, 64) },
			"a counter":       func(i int) []byte { return append(le.AppendUint64(nil, uint64(first+i)), make([]byte, 56)...) },
		} {
			w := newWire()
			for i := range 12 {
				w.post(i%2, payload(i))
			}
			if s := w.finish(); s.Messages > 0 || s.Undecoded[0].Count != 12 {
				t.Fatalf("%s from %d: %+v", name, first, s)
			}
		}
	}
}
