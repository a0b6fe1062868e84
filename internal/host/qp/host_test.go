package qp

import (
	"reflect"
	"testing"
	"time"

	"github.com/rocecap/rocecap/packet"
)

var start = time.Unix(1_700_000_000, 0).UTC()

// live is an inventory and a Host that shows all of it.
type live struct {
	*Inventory
	Host
	journaled bool
	listing   *Listing
}

func newLive() *live {
	l := &live{Inventory: NewInventory()}
	l.Attach(&l.Host, []string{AllDevices})
	return l
}

func (l *live) list(at time.Time, qps ...packet.QP) (unsure bool) {
	if l.listing == nil {
		l.begin()
	}
	listing := l.listing
	l.listing, listing.QPs, listing.Began, listing.Ended, listing.Journaled = nil, qps, at, at, l.journaled
	return l.Take(listing)
}

func (l *live) begin() {
	l.listing = &Listing{Device: rc(1, 0, 0, 0).Device, Hidden: func(*packet.QP) bool { return true }}
	l.Begin(l.listing)
}

func (l *live) record(q packet.QP) {
	l.Edit(&q, start, func(old *packet.QP, _ bool) bool { *old = q; return true })
}

// journaled is a QP as the journal has it.
func journaled(lqpn, rqpn uint32, pid int, created time.Duration) packet.QP {
	q := *rc(1, lqpn, rqpn, pid)
	q.Created, q.GID, q.PeerGID = start.Add(created), q.PortGIDs[0], rc(2, 0, 0, 0).PortGIDs[0]
	q.SQPSN, q.Path = packet.SetTo[uint32](0), packet.Path{MTU: 4096, Retries: packet.SetTo[uint8](0)}
	for i, state := range []string{"INIT", "RTR", "RTS"} {
		q.States = append(q.States, packet.StateChange{State: state, Time: q.Created.Add(time.Duration(i+1) * time.Millisecond)})
	}
	q.State = "RTS"
	return q
}

func TestListingsDateAQPsLife(t *testing.T) {
	host := newLive()
	connected, failed := *withPeer(rc(1, 17, 18, 7), 2), *rc(1, 17, 18, 7)
	failed.State = "ERR"
	for _, step := range []struct {
		name           string
		at             time.Duration
		listing        []packet.QP
		changed, alive int
		unsure         bool
	}{
		{"new", 0, []packet.QP{connected}, 1, 1, false},
		{"unchanged", time.Second, []packet.QP{connected}, 0, 1, false},
		{"failed, and its cm_id gone", 2 * time.Second, []packet.QP{failed}, 1, 1, false},
		{"left out of a late listing", 9 * time.Second, nil, 0, 1, true},
		{"back", 12 * time.Second, []packet.QP{failed}, 0, 1, false},
		{"just gone", time.Hour, nil, 0, 1, true},
		{"long gone", 2 * time.Hour, nil, 1, 0, false},
	} {
		unsure := host.list(start.Add(step.at), step.listing...)
		changed, alive := host.Changes(), host.Alive()
		if unsure != step.unsure || len(changed) != step.changed || len(alive) != step.alive || len(alive) > 0 && alive[0].Peer != connected.Peer {
			t.Errorf("%s: unsure %v, changed %v, alive %v", step.name, unsure, changed, alive)
		}
	}
	before, _ := host.Since(start.Add(time.Hour - time.Minute))
	after, _ := host.Since(start.Add(time.Hour + time.Minute))
	if len(before) != 1 || len(after) != 0 || !before[0].Destroyed.Equal(start.Add(time.Hour)) {
		t.Errorf("it must end at the first listing that lacks it: %+v before, and %d after", before, len(after))
	}
}

func TestAnEntryKeepsAllOfAQP(t *testing.T) {
	q := journaled(17, 18, 7, 0)
	q.Cgroup, q.DEVX, q.Destroyed, q.RQPSN = "/job", true, start.Add(time.Hour), packet.SetTo[uint32](1<<24-1)
	Enter(&q, packet.StateChange{State: "ERR", Time: start.Add(time.Minute), Cause: packet.CauseAccess})
	if got := NewEntry(&q).QP(); !reflect.DeepEqual(got, q) {
		t.Errorf("got  %+v\nwant %+v", got, q)
	}
	for i := range 100 {
		Enter(&q, packet.StateChange{State: []string{"RTS", "SQD"}[i%2], Time: start.Add(time.Duration(i) * time.Hour)})
	}
	if got := NewEntry(&q).QP().States; len(got) != maxStates || got[0] != q.States[0] || got[maxStates-1] != q.States[len(q.States)-1] {
		t.Errorf("of many changes it keeps %+v", got)
	}
}

func TestTheJournalOutranksASlowListing(t *testing.T) {
	host := newLive()
	gone, replaced, devx := journaled(17, 18, 7, 0), journaled(19, 20, 8, time.Second), journaled(21, 22, 9, 0)
	devx.DEVX = true
	host.record(gone)
	host.record(devx)
	host.begin()
	gone.Destroyed = start.Add(time.Second)
	host.record(gone)
	host.record(replaced)
	host.record(journaled(23, 24, 9, time.Second))
	if host.list(start.Add(time.Minute), *rc(1, 17, 18, 7), *rc(1, 19, 30, 6), *rc(1, 25, 26, 5)) {
		t.Error("it doubts a QP that the listing could not have shown")
	}
	var pids []int
	for _, q := range host.Alive() {
		pids = append(pids, q.PID)
	}
	if !reflect.DeepEqual(pids, []int{8, 9, 9, 5}) {
		t.Errorf("the owners are %v", pids)
	}
}

func TestOnlyAWholeJournalBlamesTheDeviceForAListedError(t *testing.T) {
	for _, whole := range []bool{true, false} {
		host, listed := newLive(), *rc(1, 17, 18, 7)
		host.journaled, listed.State = whole, "ERR"
		host.record(journaled(17, 18, 7, 0))
		host.list(start.Add(time.Minute), listed)
		q := host.Alive()[0]
		if _, failed := q.Failure(); failed != whole || q.State != "ERR" || !q.PeerGID.IsValid() {
			t.Errorf("whole is %v: %+v", whole, q)
		}
	}
}

func TestQPsWithoutANumberAreNoChurn(t *testing.T) {
	host, listing := newLive(), []packet.QP{*rc(1, 0, 0, 7), *rc(1, 0, 0, 8)}
	host.list(start, listing...)
	host.Changes()
	host.list(start.Add(time.Second), listing...)
	if changed := host.Changes(); len(changed) != 0 {
		t.Errorf("changed: %v", changed)
	}
}

func TestAHostRemembersGoneQPsWithinABound(t *testing.T) {
	host, now := newLive(), start
	for i := range uint32(3 * spareEntries) {
		now = now.Add(time.Second)
		host.list(now, *rc(1, 2, 3, 7), *rc(1, 100+i, 0, 8))
	}
	if qps, complete := host.Since(start); len(qps) > spareEntries+16 || complete {
		t.Errorf("%d QPs since the start, and complete is %v", len(qps), complete)
	}
	qps, complete := host.Since(now.Add(-time.Minute))
	if len(qps) != 73 || qps[0].PID != 7 || qps[1].LQPN != 100+3*spareEntries-72 || !complete {
		t.Errorf("%d QPs in the last minute, and complete is %v: %+v", len(qps), complete, qps[:2])
	}
}

func TestAHostKeepsALargeJobThatHasEnded(t *testing.T) {
	const size = 100_000
	host := newLive()
	for job := range 2 {
		for _, destroyed := range []time.Time{{}, start.Add(time.Minute)}[:2-job] {
			for i := range uint32(size) {
				q := journaled(2+i, 17, 1+job, time.Duration(job)*time.Hour)
				q.Destroyed = destroyed
				host.record(q)
			}
		}
	}
	if qps, complete := host.Since(start); len(qps) != 2*size || !complete || len(host.Alive()) != size {
		t.Errorf("%d QPs, and complete is %v", len(qps), complete)
	}
}

func TestAFileThatListsAQPTwiceHasItOnce(t *testing.T) {
	var table Table
	first, second := journaled(17, 18, 7, 0), journaled(17, 18, 8, time.Minute)
	for range 2 {
		table.Add(&first, 0)
		table.Add(&second, 0)
		first.Destroyed = start.Add(time.Second)
	}
	if table.Len() != 2 {
		t.Fatalf("%+v", table.Drain())
	}
	end := End{Addr: first.GID.As16(), Peer: first.PeerGID.As16(), QPN: new(uint32(17)), At: 1}
	for at, want := range map[time.Duration]int{time.Second / 2: 7, time.Hour: 8} {
		if end.Time = start.Add(at).UnixNano(); table.Find(end).Owner().PID != want {
			t.Errorf("a frame after %s belongs to %+v", at, table.Find(end).Owner())
		}
	}
	if end.Peer = rc(3, 0, 0, 0).PortGIDs[0].As16(); table.Find(end) != nil {
		t.Error("a frame of another peer belongs to it")
	}
}

func TestPastHasEachQPOnce(t *testing.T) {
	old, gone, survivor, lost := journaled(17, 18, 6, -time.Hour), journaled(17, 18, 7, 0), journaled(19, 20, 8, 0), journaled(21, 22, 9, 0)
	old.Destroyed = start.Add(-time.Minute)
	ended, next := gone, journaled(17, 18, 5, time.Minute)
	ended.Destroyed = start.Add(time.Second)
	past := Past{Since: start}
	for _, q := range []packet.QP{old, gone, survivor, lost, ended, next} {
		past.Add(&q)
	}
	past.Restart(start.Add(time.Hour))
	for _, q := range []packet.QP{*rc(1, 19, 20, 8), *rc(1, 21, 30, 4), ended, next} {
		past.Add(&q)
	}
	open, closed := past.QPs()
	got := map[int]string{}
	for what, qps := range map[string][]*packet.QP{"open ": open, "ended ": closed} {
		for _, q := range qps {
			got[q.PID] += what + q.PeerGID.String()
		}
	}
	peer := gone.PeerGID.String()
	if want := (map[int]string{7: "ended " + peer, 9: "ended " + peer, 8: "open " + peer, 5: "open " + peer, 4: "open invalid IP"}); !reflect.DeepEqual(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}
