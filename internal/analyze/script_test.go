package analyze

import (
	"fmt"
	"net/netip"
	"strings"
	"testing"
	"time"

	"github.com/rocecap/rocecap/internal/analyze/conn"
	"github.com/rocecap/rocecap/internal/flow"

	"github.com/rocecap/rocecap/internal/capfile"
	"github.com/rocecap/rocecap/packet"
	"github.com/rocecap/rocecap/roce"
)

var (
	hostA = roce.GIDFrom(netip.MustParseAddr("192.0.2.1"))
	hostB = roce.GIDFrom(netip.MustParseAddr("192.0.2.2"))
)

// script feeds the analysis a conversation between QP qpA of hostA and QP qpB of hostB.
type script struct {
	analyzer *analysis
	info     capfile.Info
	record   capfile.Record
	qpA, qpB uint32
	// interfaces are those that capture each frame.
	interfaces []uint16
	classes    [2]uint8
	corrupt    bool
}

func newScript(t testing.TB) *script { return newScriptWithin(t, conn.FileLimits) }

func newScriptWithin(t testing.TB, limits flow.Limits) *script {
	s := &script{qpA: 0x11, qpB: 0x12, interfaces: []uint16{0}}
	var err error
	if s.analyzer, err = start(Options{}, limits, &s.info); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(s.analyzer.Release)
	s.record.Time, s.record.Link = 1_700_000_000e9, packet.LinkEthernet
	return s
}

func (s *script) wait(d time.Duration) { s.record.Time += int64(d) }

func (s *script) put(fromB bool, b roce.Builder) {
	b.Src, b.Dst, b.TrafficClass = hostA, hostB, s.classes[0]
	qpn := s.qpB
	if fromB {
		b.Src, b.Dst, b.TrafficClass, qpn = hostB, hostA, s.classes[1], s.qpA
	}
	if b.QPN == 0 {
		b.QPN = qpn
	}
	r := &s.record
	r.Data = b.Append(r.Data[:0])
	r.Length = uint32(len(r.Data))
	if s.corrupt {
		r.Data[len(r.Data)-1]++
	}
	var p roce.Packet
	p.Parse(r.Data)
	for _, r.Interface = range s.interfaces {
		r.Number++
		s.wait(2 * time.Microsecond)
		s.analyzer.Add(r, &p)
		r.Dropped, r.QPs, r.Gaps = 0, nil, nil
	}
}

func (s *script) send(psn uint32, size int) {
	s.put(false, roce.Builder{Opcode: roce.OpSendOnly, PSN: psn, Flags: roce.Flags{AckRequest: true}, Payload: make([]byte, size)})
}

func (s *script) answer(psn, msn uint32, syndrome roce.Syndrome) {
	s.put(true, roce.Builder{Opcode: roce.OpAck, PSN: psn, AETH: roce.AETH{Syndrome: syndrome, MSN: msn}})
}

// exchange makes the first n messages of a connection.
func (s *script) exchange(psn, n uint32) {
	for i := range n {
		s.send(psn+i, 64)
		s.answer(psn+i, i+1, roce.SyndromeACK)
	}
}

func (s *script) tries(psn uint32, size, n int) {
	for range n {
		s.wait(67 * time.Millisecond)
		s.send(psn, size)
	}
}

func (s *script) cm(fromB bool, cm roce.CM) {
	var b roce.Builder
	b.SetCM(cm)
	s.put(fromB, b)
}

func (s *script) filter(text string) {
	s.info.Interfaces = []capfile.Interface{{Filter: text, Rocecap: true}}
}

func (s *script) finish() *Report {
	r := s.analyzer.finish()
	r.Word(r.Result)
	return r
}

// expect checks the findings, given as "error stall 5, info congestion".
func expect(t *testing.T, r *Report, want string) {
	t.Helper()
	var got []string
	for _, f := range r.Findings {
		text := fmt.Sprintf("%s %s", f.Severity, f.Kind)
		if f.PSN != nil {
			text += fmt.Sprint(" ", *f.PSN)
		}
		got = append(got, text)
	}
	if strings.Join(got, ", ") != want {
		t.Errorf("found %q, not %q: %v", got, want, r.Findings)
	}
}
