package nvmeof

import (
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/rocecap/rocecap/internal/analyze/finding"
	"github.com/rocecap/rocecap/internal/flow"

	"github.com/rocecap/rocecap/internal/analyze/conn"
	"github.com/rocecap/rocecap/internal/capfile"
	"github.com/rocecap/rocecap/roce"
)

const target, opRead = 1, 2

// wire plays the analysis's part for one queue.
type wire struct {
	*Decoder
	ending conn.Ending
	// hole is set if the next frame does not follow on the last.
	hole   bool
	record capfile.Record
}

func connect(port uint16, private []byte) *wire {
	w := &wire{Decoder: New()}
	request, reply := roce.CM{Kind: roce.CMReq}, roce.CM{PrivateData: make([]byte, 196)}
	request.SetAddresses(netip.MustParseAddrPort("192.0.2.1:1"), netip.AddrPortFrom(netip.MustParseAddr("192.0.2.2"), port))
	request.PrivateData = slices.Concat(request.PrivateData[:addressesSize], private, make([]byte, 56-len(private)))
	reply.PrivateData[2] = 16
	w.Connected(1, &request, &reply, func() conn.Sender { return conn.Sender{} })
	return w
}

func ioQueue() *wire { return connect(999, []byte{0, 0, 1, 0, 16, 0, 15, 0}) }

func (w *wire) put(from int, b roce.Builder, fresh bool) {
	var p roce.Packet
	p.Parse(b.Append(nil))
	w.record.Number++
	w.record.Time += int64(time.Millisecond)
	w.Frame(1, from, &p, &w.record, &flow.Step{Fresh: fresh, Breaks: w.hole})
	w.hole = false
}

func (w *wire) finish() (s *Summary, findings []*finding.Finding) {
	w.Closed(1, w.ending)
	return w.Finish(func(_ conn.Sender, f *finding.Finding) { findings = append(findings, f) }), findings
}

func (w *wire) command(psn uint32, id byte) {
	entry := append([]byte{opRead, 0x40, id}, make([]byte, 61)...)
	w.put(host, roce.Builder{Opcode: roce.OpSendOnly, PSN: psn, Payload: entry}, true)
}

func (w *wire) completion(psn uint32, id byte) {
	w.put(target, roce.Builder{Opcode: roce.OpSendOnly, PSN: psn, Payload: append(make([]byte, 12), id, 0, 0, 0)}, true)
}

func (w *wire) answer(from int, psn uint32, syndrome roce.Syndrome) {
	w.put(from, roce.Builder{Opcode: roce.OpAck, PSN: psn, AETH: roce.AETH{Syndrome: syndrome}}, false)
}

func (w *wire) wait(steps int, step time.Duration) {
	for range steps {
		w.record.Time += int64(step)
		w.answer(target, 1, roce.SyndromeACK)
	}
}

func TestWhatBecomesOfAnOpenCommand(t *testing.T) {
	never, open := Counts{Commands: 2, Completed: 1, NeverCompleted: 1}, Counts{Commands: 2, Completed: 1, Outstanding: 1}
	unknown := Counts{Commands: 2, Completed: 1, Unknown: 1}
	for name, c := range map[string]struct {
		then func(*wire)
		want Counts
	}{
		"in flight at the end":       {func(w *wire) { w.wait(3, time.Second) }, open},
		"the clock jumps":            {func(w *wire) { w.wait(1, time.Hour) }, open},
		"stuck":                      {func(w *wire) { w.wait(6, time.Second) }, never},
		"disconnected":               {func(w *wire) { w.ending.Reused = true }, never},
		"fatal NAK":                  {func(w *wire) { w.ending.Failed = true }, never},
		"black hole":                 {func(w *wire) { w.ending.Stalled[host] = true }, never},
		"the capture dropped frames": {func(w *wire) { w.record.Dropped = 1; w.wait(6, time.Second) }, unknown},
		"a hole":                     {func(w *wire) { w.hole = true; w.wait(6, time.Second) }, unknown},
		"an ACK of an unseen frame":  {func(w *wire) { w.answer(host, 51, roce.SyndromeACK); w.wait(6, time.Second) }, unknown},
		"its id is used again":       {func(w *wire) { w.command(2, 2); w.completion(52, 2) }, Counts{Commands: 3, Completed: 2, Unknown: 1}},
		"both ends go back": {func(w *wire) {
			for _, psn := range []uint32{3, 2, 3} {
				w.command(psn, byte(psn+1))
			}
			w.hole = true
			w.completion(52, 4)
			w.hole = true
			w.completion(51, 3)
			w.completion(52, 4)
			w.wait(6, time.Second)
		}, Counts{Commands: 4, Completed: 3, NeverCompleted: 1}},
	} {
		w := ioQueue()
		w.command(0, 1)
		w.completion(50, 1)
		w.command(1, 2)
		c.then(w)
		if s, findings := w.finish(); s.Counts != c.want || uint64(len(findings)) != c.want.NeverCompleted {
			t.Errorf("%s: got %+v, findings %v", name, s.Counts, findings)
		}
	}
}

func TestOneDirectionBlamesNothing(t *testing.T) {
	w := ioQueue()
	w.command(0, 1)
	w.ending.Reused = true
	if s, _ := w.finish(); s.Counts != (Counts{Commands: 1, Unknown: 1}) {
		t.Errorf("got %+v", s.Counts)
	}
}

func TestOtherProtocolsAreNotNVMe(t *testing.T) {
	onThePort, alike := connect(wellKnownPort, nil), ioQueue()
	onThePort.command(0, 1)
	alike.put(host, roce.Builder{Opcode: roce.OpSendOnly, Payload: []byte("hello")}, true)
	for i, w := range []*wire{onThePort, alike} {
		if s, _ := w.finish(); s != nil {
			t.Errorf("%d: got %+v", i, s)
		}
	}
}

func TestNamesStayText(t *testing.T) {
	capsule := make([]byte, commandSize+1024)
	copy(capsule, []byte{opFabrics, 0x40, 0, 0, typeConnect})
	copy(capsule[commandSize+subsystemNameAt:], "nqn\x1b[2J\n")
	w := ioQueue()
	w.put(host, roce.Builder{Opcode: roce.OpSendOnly, Payload: capsule}, true)
	s, _ := w.finish()
	var text strings.Builder
	if err := s.WriteText(&text); err != nil || !strings.Contains(text.String(), `nqn\x1b[2J\n`) {
		t.Errorf("%v\n%q", err, &text)
	}
}
