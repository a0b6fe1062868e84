package output

import (
	"bytes"
	"encoding/json"
	"errors"
	"io"
	"net/netip"
	"strings"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/rocecap/rocecap/internal/capfile"
	"github.com/rocecap/rocecap/internal/text/describe"
	"github.com/rocecap/rocecap/packet"
	"github.com/rocecap/rocecap/roce"
)

var ports = []packet.Interface{
	{Name: "eth2", Source: "tc", Link: packet.LinkEthernet},
	{Name: "bond10", Source: "xdp", Link: packet.LinkEthernet},
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func builder() roce.Builder {
	gid := roce.GIDFrom(netip.MustParseAddr("192.0.2.1"))
	return roce.Builder{Src: gid, Dst: gid, Opcode: roce.OpSendOnly, QPN: 0x12, Payload: make([]byte, 68)}
}

func sends(count int) *packet.Batch {
	b, batch := builder(), &packet.Batch{}
	for range count {
		data := b.Append(nil)
		batch.Frames = append(batch.Frames, packet.Frame{Data: data, Length: uint32(len(data)), Filters: 1, Direction: packet.DirectionIn})
	}
	return batch
}

func fileSink(t testing.TB, out io.Writer, format capfile.Format, o Options) Sink {
	t.Helper()
	w, err := capfile.NewWriter(out, format, capfile.Header{Interfaces: ports})
	must(t, err)
	return NewFile(w, o)
}

// pipe counts writes, and fails once closed.
type pipe struct {
	writes int
	closed bool
}

func (p *pipe) Write(b []byte) (int, error) {
	if p.closed {
		return 0, syscall.EPIPE
	}
	p.writes++
	return len(b), nil
}

func eachSink(t *testing.T, o Options, check func(*testing.T, Sink, *pipe)) {
	for name, open := range map[string]func(*testing.T, io.Writer) Sink{
		"pcapng": func(t *testing.T, w io.Writer) Sink { return fileSink(t, w, capfile.Pcapng, o) },
		"pcap":   func(t *testing.T, w io.Writer) Sink { return fileSink(t, w, capfile.Pcap, o) },
		"text":   func(_ *testing.T, w io.Writer) Sink { return NewText(w, ports, o) },
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				out := &pipe{}
				check(t, open(t, out), out)
			})
		})
	}
}

func TestAccounts(t *testing.T) {
	// Four frames match. Two are dropped before the second, 3 before the third and 4 after the last.
	batch := sends(5)
	batch.Frames[1].Filters, batch.Frames[1].Dropped = 0, 2
	batch.Frames[3].Interface, batch.Frames[3].Dropped = 1, 3
	stats := []packet.Stats{{Seen: 30, RoCE: 20, Missed: packet.Exactly(1)}, {Seen: 5, RoCE: 4}}
	stats[0].Matched[0], stats[0].Dropped[0], stats[1].Matched[0], stats[1].Dropped[0] = 9, 6, 4, 3
	for limit, want := range map[uint64]string{
		0: `"matched":13,"written":4,"dropped":9`,
		5: `"matched":13,"written":4,"dropped":9`,
		4: `"matched":9,"written":4,"dropped":5`,
		2: `"matched":4,"written":2,"dropped":2`,
		1: `"matched":1,"written":1,"dropped":0`,
	} {
		eachSink(t, Options{Limit: limit}, func(t *testing.T, s Sink, _ *pipe) {
			must(t, s.Write(batch))
			if s.Full() {
				must(t, s.Write(batch))
			}
			totals, err := s.Close(stats)
			must(t, err)
			got, err := json.Marshal(totals)
			must(t, err)
			if string(got) != `{"source":"tc,xdp","seen":35,"roce":24,`+want+`,"missed":null,"context":0,"context_dropped":0,"gaps":0,"context_evicted":0}` {
				t.Errorf("limit %d: %s, want %s", limit, got, want)
			}
		})
	}
}

func TestFlushesByTimeAndNotByBatch(t *testing.T) {
	eachSink(t, Options{}, func(t *testing.T, s Sink, out *pipe) {
		must(t, s.Write(&packet.Batch{}))
		before := out.writes
		for range 40 {
			must(t, s.Write(sends(1)))
			time.Sleep(time.Millisecond)
		}
		if out.writes != before {
			t.Errorf("%d writes in 40 ms", out.writes-before)
		}
		for range 10 {
			time.Sleep(packet.MaxWait)
			must(t, s.Write(&packet.Batch{}))
			if out.writes != before+1 {
				t.Fatalf("%d writes, want 1", out.writes-before)
			}
		}
	})
}

func TestAClosedPipeDropsTheRest(t *testing.T) {
	eachSink(t, Options{}, func(t *testing.T, s Sink, out *pipe) {
		must(t, s.Write(sends(3)))
		out.closed = true
		if err := s.Write(sends(5000)); !errors.Is(err, syscall.EPIPE) {
			t.Errorf("Write: error %v", err)
		}
		stats := make([]packet.Stats, 2)
		stats[0].Matched[0] = 5010 // seven were never read
		totals, err := s.Close(stats)
		if !errors.Is(err, syscall.EPIPE) || totals.Matched != 5010 || totals.Written != 3 || totals.Dropped != 5007 {
			t.Errorf("Close: %+v, %v", totals, err)
		}
	})
}

func TestNoAllocationPerFrame(t *testing.T) {
	batch := sends(3000)
	eachSink(t, Options{}, func(t *testing.T, s Sink, _ *pipe) {
		if n := testing.AllocsPerRun(3, func() { _ = s.Write(batch) }); n != 0 || s.Progress().Written != 12000 {
			t.Errorf("%v allocations for %+v", n, s.Progress())
		}
	})
}

func TestText(t *testing.T) {
	noon := time.Date(2030, 1, 2, 12, 0, 0, 5, time.Local).UnixNano()
	batch := sends(3)
	for i := range batch.Frames {
		batch.Frames[i].Time = noon
	}
	batch.Frames[1].Filters, batch.Frames[1].Dropped = 0, 1
	cut := &batch.Frames[2]
	cut.Data, cut.Dropped, cut.Direction = cut.Data[:20], 2, packet.DirectionOut
	batch.Gaps = []packet.Gap{{From: noon - 5, To: noon, Reason: "queue full", Interface: 1}}
	var out bytes.Buffer
	s := NewText(&out, ports, Options{})
	must(t, s.Write(batch))
	stats := make([]packet.Stats, 2)
	stats[0].Matched[0] = 6
	_, err := s.Close(stats)
	must(t, err)

	var p roce.Packet
	p.Parse(batch.Frames[0].Data)
	want := `12:00:00.000000000 bond10 gap: until 12:00:00.000000005, queue full (frames lost: unknown)
12:00:00.000000005 eth2   in  ` + string(describe.AppendLine(nil, &p)) + `
12:00:00.000000005 eth2   gap: the capture dropped 3 frames
12:00:00.000000005 eth2   out not decoded: 20 of 126 bytes captured
`
	if last, ok := strings.CutPrefix(out.String(), want); !ok || last[len(clockLayout):] != " eth2   gap: the capture dropped 1 frame\n" {
		t.Errorf("printed\n%s", &out)
	}
}

func BenchmarkFileSink(b *testing.B) {
	unrelated := &packet.Batch{}
	for _, cm := range []roce.CM{{Kind: roce.CMReq, LocalID: 1, QPN: 7}, {Kind: roce.CMRep, RemoteID: 1, QPN: 8}} {
		message := builder()
		message.SetCM(cm)
		unrelated.Frames = append(unrelated.Frames, packet.Frame{Data: message.Append(nil)})
	}
	for name, first := range map[string]*packet.Batch{"plain": {}, "handshake-pending": unrelated} {
		b.Run(name, func(b *testing.B) {
			s, batch := fileSink(b, io.Discard, capfile.Pcapng, Options{}), sends(256)
			must(b, s.Write(first))
			for b.Loop() {
				_ = s.Write(batch) // io.Discard never fails
			}
			b.ReportMetric(float64(b.Elapsed().Nanoseconds())/float64(b.N*len(batch.Frames)), "ns/frame")
		})
	}
}
