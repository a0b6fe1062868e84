package qp

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/rocecap/rocecap/packet"
)

var start = time.Unix(1_700_000_000, 0)

func TestListingsDateAQPsLife(t *testing.T) {
	var host Host
	connected, failed := *withPeer(rc(1, 17, 18, 7), 2), *rc(1, 17, 18, 7)
	failed.State = "ERR"
	for _, step := range []struct {
		name             string
		at               time.Duration
		listing          []packet.QP
		changed, current int
		gone             bool
	}{
		{"new", 0, []packet.QP{connected}, 1, 1, false},
		{"unchanged", time.Second, []packet.QP{connected}, 0, 1, false},
		{"failed, and its cm_id gone", 2 * time.Second, []packet.QP{failed}, 1, 1, false},
		{"left out of a late listing", 9 * time.Second, nil, 0, 1, false},
		{"back", 12 * time.Second, []packet.QP{failed}, 0, 1, false},
		{"just gone", time.Hour, nil, 0, 1, false},
		{"long gone", 2 * time.Hour, nil, 0, 0, true},
	} {
		changed, gone := host.Update(step.listing, start.Add(step.at))
		current := host.Current()
		if gone != step.gone || len(changed) != step.changed || len(current) != step.current || len(current) > 0 && current[0].Peer != connected.Peer {
			t.Errorf("%s: gone %v, changed %v, current %v", step.name, gone, changed, current)
		}
	}
	before, _ := host.Since(start.Add(time.Hour - time.Minute))
	after, _ := host.Since(start.Add(time.Hour + time.Minute))
	if len(before) != 1 || len(after) != 0 {
		t.Errorf("it must end at the first listing that lacks it: %d QPs before, and %d after", len(before), len(after))
	}
}

func TestQPsWithoutANumberAreNoChurn(t *testing.T) {
	var host Host
	listing := []packet.QP{*rc(1, 0, 0, 7), *rc(1, 0, 0, 8)}
	host.Update(listing, start)
	if changed, _ := host.Update(listing, start.Add(time.Second)); len(changed) != 0 {
		t.Errorf("changed: %v", changed)
	}
}

func TestAHostRemembersGoneQPsWithinABound(t *testing.T) {
	var host Host
	now := start
	for i := range uint32(3 * spareEntries) {
		now = now.Add(time.Second)
		host.Update([]packet.QP{*rc(1, 2, 3, 7), *rc(1, 100+i, 0, 8)}, now)
	}
	if qps, complete := host.Since(start); len(qps) > spareEntries+16 || complete {
		t.Errorf("%d QPs since the start, and complete is %v", len(qps), complete)
	}
	qps, complete := host.Since(now.Add(-time.Minute))
	if len(qps) != 73 || qps[0].PID != 7 || qps[1].LQPN != 100+3*spareEntries-72 || !complete {
		t.Errorf("%d QPs in the last minute, and complete is %v: %+v", len(qps), complete, qps[:2])
	}
}

func TestAHostKeepsALargeJobThatAnotherReplaces(t *testing.T) {
	const size = 100_000
	var host Host
	for job := range 2 {
		listing := make([]packet.QP, size)
		q := rc(1, 0, 17, 1+job)
		for i := range listing {
			q.LQPN = uint32(2 + i)
			listing[i] = *q
		}
		host.Update(listing, start.Add(time.Duration(job)*time.Second))
	}
	if qps, complete := host.Since(start); len(qps) != 2*size || !complete || len(host.Current()) != size {
		t.Errorf("%d QPs, and complete is %v", len(qps), complete)
	}
}

func TestASlowListingIsFollowedByALongRest(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		for each, want := range map[time.Duration]time.Duration{10 * time.Millisecond: 400 * time.Millisecond, time.Second: 2 * time.Second} {
			w := Watcher{Devices: []string{"a", "b"}, RestFactor: 20, MaxRest: 2 * time.Second, List: func(string) ([]packet.QP, error) {
				time.Sleep(each)
				return nil, nil
			}}
			if w.Poll(func(string, []packet.QP, error) {}); w.Rest() != want {
				t.Errorf("a rest of %s after two listings of %s", w.Rest(), each)
			}
		}
	})
}
