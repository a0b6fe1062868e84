package fleet

import (
	"context"
	"math"
	"testing"
	"time"

	"github.com/rocecap/rocecap/internal/testing/lab"
	"github.com/rocecap/rocecap/internal/testing/proc"
)

// pair is a requester and a responder.
type pair struct{ from, to lab.End }

// pairs has each two ports of different hosts once. Every host both asks and answers.
var pairs = []pair{
	{lab.A, lab.B}, {lab.B, lab.C}, {lab.C, lab.A},
	{lab.A, lab.D}, {lab.D, lab.B}, {lab.C, lab.D},
	{lab.D2, lab.A}, {lab.B, lab.D2}, {lab.C, lab.D2},
}

// mesh keeps slow traffic going between all the pairs.
type mesh struct {
	t       *testing.T
	fabric  lab.Fabric
	streams map[pair]*stream
	made    int
}

// stream is one pair's connection. Its processes exit when it fails.
type stream struct {
	failure failure
	ended   chan struct{}
	outcome lab.Outcome
	err     error
}

func (s *stream) hasEnded() bool {
	select {
	case <-s.ended:
		return true
	default:
		return false
	}
}

// connect returns when the workload has completed its first messages.
func (m *mesh) connect(ctx context.Context, p pair, w lab.Workload) (*lab.Traffic, failure) {
	m.made++
	w.From, w.To, w.Verb, w.FirstPSN, w.Timeout = p.from, p.to, lab.Write, m.made*100_000, 17
	traffic, err := m.fabric.Connect(ctx, w)
	must(m.t, err)
	const first = 3
	if outcome, err := traffic.RunTo(first); err != nil || outcome.Completed != first {
		m.t.Fatalf("%+v did not work: %+v, %v", p, outcome, err)
	}
	c := traffic.Connections[0]
	return traffic, failure{From: p.from, To: p.to, QPN: c.RequesterQPN, PeerQPN: c.ResponderQPN, PID: traffic.PID}
}

// fill connects the pairs that have no traffic.
func (m *mesh) fill(ctx context.Context) {
	for _, p := range pairs {
		if m.streams[p] != nil {
			continue
		}
		traffic, f := m.connect(ctx, p, lab.Workload{Rest: 200 * time.Millisecond, Name: "train", ResponderName: "train"})
		s := &stream{failure: f, ended: make(chan struct{})}
		m.streams[p] = s
		go func() {
			defer close(s.ended)
			s.outcome, s.err = traffic.RunTo(math.MaxInt32)
			_ = traffic.Close() // it fails only once ctx has killed the process
		}()
	}
}

// awaitFailures waits for the pairs that the fault cuts. No other may have failed.
func (m *mesh) awaitFailures(cut func(from, to lab.End) bool) (failures []failure) {
	for _, p := range pairs {
		if s := m.streams[p]; cut(p.from, p.to) || cut(p.to, p.from) {
			proc.Eventually(m.t, "a connection to fail", s.hasEnded)
			if s.err != nil || len(s.outcome.Failures) != 1 || s.outcome.Failures[0].Status != lab.RetriesExceeded {
				m.t.Fatalf("%+v ended with %+v, %v", p, s.outcome, s.err)
			}
			failures = append(failures, s.failure)
			delete(m.streams, p)
		}
	}
	for p, s := range m.streams {
		if s.hasEnded() {
			m.t.Fatalf("%+v should be healthy, and ended with %+v, %v", p, s.outcome, s.err)
		}
	}
	return failures
}

// useBadKeys has each pair's requester make a mistake of its own, which is no fault of the network.
func (m *mesh) useBadKeys(ctx context.Context, chosen ...pair) (failures []failure) {
	for _, p := range chosen {
		traffic, f := m.connect(ctx, p, lab.Workload{BadKey: true, Name: "buggy"})
		if outcome, err := traffic.Run(); err != nil || len(outcome.Failures) != 1 {
			m.t.Fatalf("a bad R_Key gave %+v, %v", outcome, err)
		}
		must(m.t, traffic.Close())
		failures = append(failures, f)
	}
	return failures
}
