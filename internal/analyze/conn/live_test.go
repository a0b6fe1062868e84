package conn_test

import (
	"errors"
	"fmt"
	"io"
	"maps"
	"net/netip"
	"path/filepath"
	"runtime"
	"testing"
	"time"

	"github.com/rocecap/rocecap/internal/analyze"
	"github.com/rocecap/rocecap/internal/analyze/conn"
	"github.com/rocecap/rocecap/internal/capfile"
	"github.com/rocecap/rocecap/internal/testing/rcsim"
	"github.com/rocecap/rocecap/internal/testing/testenv"
	"github.com/rocecap/rocecap/packet"
	"github.com/rocecap/rocecap/roce"
)

// byFlow sums what was sent from an address to a QP.
type byFlow map[string]conn.Counts

func (b byFlow) add(ends [2]conn.End, sent [2]conn.Counts) {
	for i, counts := range sent {
		if counts.Frames != 0 {
			key := fmt.Sprintf("%s -> %s %#x", ends[i].Address, ends[1-i].Address, *ends[1-i].QPN)
			b[key] = b[key].Plus(counts)
		}
	}
}

func newLive(t *testing.T) *conn.Live {
	live, err := conn.NewLive()
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(live.Release)
	return live
}

// countLive ends an interval, said to last a second, after every so many frames.
func countLive(t *testing.T, path string, every uint64) (flows byFlow, lately conn.Counts, last conn.Interval) {
	t.Helper()
	reader, err := capfile.Open([]string{path})
	if err != nil {
		t.Fatal(err)
	}
	defer reader.Close()
	live, now, flows := newLive(t), rcsim.Start, byFlow{}
	take := func(end bool) {
		last = live.Take(now, end)
		now, lately = now.Add(time.Second), lately.Plus(last.Lately)
		for _, tally := range last.Tallies {
			if tally.Ended || end {
				flows.add(tally.Ends, tally.Total)
			}
		}
	}
	for {
		r, err := reader.Next()
		if errors.Is(err, io.EOF) {
			take(true)
			return flows, lately, last
		} else if err != nil {
			t.Fatal(err)
		}
		frame := r.Frame
		frame.Filters = 1
		if p := new(roce.Packet); p.ParseWrapped(r.Link, r.Data) {
			live.Add(&frame, r.Link, p)
		} else {
			live.Add(&frame, r.Link, nil)
		}
		if r.Number%every == 0 {
			take(false)
		}
	}
}

func wantAgreement(t *testing.T, path string) (total conn.Counts) {
	t.Helper()
	report, err := analyze.Run(analyze.Options{Paths: []string{path}})
	if err != nil {
		t.Fatal(err)
	}
	want := byFlow{}
	for _, c := range report.Connections {
		var sent [2]conn.Counts
		for i, d := range c.Directions {
			sent[i] = conn.Counts{Frames: d.Frames, WireBytes: d.WireBytes, Operations: d.Operations,
				Retransmissions: d.Retransmissions, NAKs: d.NAKs, RNRs: d.RNRs, CNPs: d.CNPs}
			total = total.Plus(sent[i])
		}
		want.add(c.Ends, sent)
	}
	// No interval is so short that a connection would expire.
	for _, every := range []uint64{report.Frames/250 + 1, report.Frames/7 + 1, report.Frames + 1} {
		got, lately, last := countLive(t, path, every)
		if !maps.Equal(got, want) {
			t.Errorf("%s, %d frames an interval:\n got %v\nwant %v", filepath.Base(path), every, got, want)
		}
		if last.Total != total || lately != total {
			t.Errorf("%s: the total is %v and the intervals add up to %v, want %v", filepath.Base(path), last.Total, lately, total)
		}
	}
	return total
}

func TestLiveCountsAsAnalyzeDoesOnSoftRoCE(t *testing.T) {
	var total conn.Counts
	for _, path := range testenv.SoftRoCE(t) {
		total = total.Plus(wantAgreement(t, path))
	}
	if total.Retransmissions == 0 || total.NAKs == 0 || total.RNRs == 0 {
		t.Errorf("the captures show too little trouble to compare: %+v", total)
	}
}

func simulated(t *testing.T, config rcsim.Config, side rcsim.Side) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "view.pcapng")
	if _, err := rcsim.WriteView(path, config, side); err != nil {
		t.Fatal(err)
	}
	return path
}

func TestLiveCountsAsAnalyzeDoesInSimulation(t *testing.T) {
	for seed := range uint64(32) {
		config := rcsim.Config{Seed: seed, Connections: 6, Hosts: 2, Messages: 30, Loss: [2]float64{0.02, 0.02}, NotReady: 0.05, Headers: true,
			CM: seed&1 != 0, BothWays: seed&2 != 0, EqualQPNs: seed&4 != 0, Wrap: seed&4 != 0, Talkative: seed&8 != 0}
		if seed&16 != 0 {
			config.CaptureLoss, config.Marked = [2]float64{0.02, 0.02}, true
		}
		for _, side := range []rcsim.Side{rcsim.A, rcsim.B} {
			if wantAgreement(t, simulated(t, config, side)).Retransmissions == 0 {
				t.Errorf("seed %d has no retransmission to compare", seed)
			}
		}
	}
}

func TestLiveBlamesNoCaptureLossOnTheNetwork(t *testing.T) {
	for seed := range uint64(16) {
		config := rcsim.Config{Seed: seed, Connections: 4, CaptureLoss: [2]float64{0.05}, CaptureBurst: 20, Marked: seed&1 != 0, CM: seed&2 != 0}
		_, _, last := countLive(t, simulated(t, config, rcsim.A), 50)
		if c := last.Total; c.Frames == 0 || c.Retransmissions+c.NAKs+c.RNRs != 0 {
			t.Errorf("seed %d: a healthy network has the counts %+v", seed, c)
		}
	}
}

var liveHere, liveThere = netip.MustParseAddr("192.0.2.1"), netip.MustParseAddr("192.0.2.2")

func addLive(live *conn.Live, src, dst netip.Addr, op roce.Opcode, qpn, psn uint32) {
	b := roce.Builder{Src: roce.GIDFrom(src), Dst: roce.GIDFrom(dst), Opcode: op, QPN: qpn, PSN: psn}
	frame := packet.Frame{Data: b.Append(nil), Filters: 1}
	frame.Length = uint32(len(frame.Data))
	var p roce.Packet
	p.Parse(frame.Data)
	live.Add(&frame, packet.LinkEthernet, &p)
}

func liveQP(lqpn, rqpn uint32, pid int) packet.QP {
	return packet.QP{Device: "rxe0", LQPN: lqpn, RQPN: rqpn, PortGIDs: []netip.Addr{liveHere}, Owner: packet.Owner{PID: pid, Command: "job"}}
}

func TestLiveMemoryIsBoundedAndEvictionIsCounted(t *testing.T) {
	live, flows := newLive(t), uint32(0)
	heapAfter := func(rounds int) (uint64, conn.Interval) {
		var last conn.Interval
		for range rounds {
			for range conn.MaxLive {
				flows++
				addLive(live, liveHere, liveThere, roce.OpWriteOnly, 1+flows, flows)
			}
			last = live.Take(rcsim.Start, false)
		}
		var stats runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&stats)
		return stats.HeapAlloc, last
	}
	full, _ := heapAfter(2)
	later, last := heapAfter(3)
	t.Logf("%d MiB after two tables' worth, and %d MiB after five", full>>20, later>>20)
	if later > full+full/10 {
		t.Errorf("the heap grew from %d to %d bytes", full, later)
	}
	if len(last.Tallies) > conn.MaxLive || uint64(len(last.Tallies))+last.Evicted != uint64(flows) || last.Total.Frames != uint64(flows) {
		t.Errorf("of %d flows, %d are listed, %d evicted and %d counted", flows, len(last.Tallies), last.Evicted, last.Total.Frames)
	}
	runtime.KeepAlive(live)
}

func TestLiveKeepsASilentConnectionWhileItsQPLives(t *testing.T) {
	live := newLive(t)
	addLive(live, liveHere, liveThere, roce.OpWriteOnly, 0x21, 1)
	addLive(live, liveHere, liveThere, roce.OpWriteOnly, 0x22, 1)
	live.SetQPs([]packet.QP{liveQP(0x11, 0x21, 7)})
	live.Take(rcsim.Start, false)
	if got := live.Take(rcsim.Start.Add(conn.Expiry-1), false); len(got.Tallies) != 2 || got.Expired != 0 {
		t.Errorf("before the expiry: %+v", got)
	}
	got := live.Take(rcsim.Start.Add(conn.Expiry), false)
	if len(got.Tallies) != 1 || got.Expired != 1 || got.Total.Frames != 2 || got.Tallies[0].Ends[0].Owner.PID != 7 {
		t.Errorf("at the expiry: %+v", got)
	}
}

// A file's table of QPs fills up, and a live one must not.
func TestLiveNamesOwnersAfterManyQPsHaveComeAndGone(t *testing.T) {
	live, qps := newLive(t), make([]packet.QP, 10000)
	for round := range 14 {
		for i := range qps {
			qps[i] = liveQP(uint32(0x100+round*len(qps)+i), 0x99, 1)
		}
		live.SetQPs(qps)
	}
	addLive(live, liveHere, liveThere, roce.UC|roce.OpWriteOnly, 0x21, 5)
	addLive(live, liveThere, liveHere, roce.UC|roce.OpWriteOnly, 0x11, 900)
	live.SetQPs([]packet.QP{liveQP(0x11, 0x21, 7)})
	got := live.Take(rcsim.Start, false).Tallies
	if len(got) != 1 || got[0].Paired != "qp-table" || got[0].Ends[0].Owner == nil || got[0].Ends[0].Owner.PID != 7 {
		t.Errorf("got %+v, want one connection of pid 7", got)
	}
}

func TestLivePairsALoneAnswerOnceNoMoreCome(t *testing.T) {
	live := newLive(t)
	addLive(live, liveHere, liveThere, roce.OpWriteOnly, 0x21, 5)
	addLive(live, liveThere, liveHere, roce.OpAck, 0x11, 5)
	live.Take(rcsim.Start, false)
	got := live.Take(rcsim.Start.Add(time.Second), false)
	if len(got.Tallies) != 1 || got.Tallies[0].Paired != "psn" || got.Lately.Frames != 0 || got.Total.Frames != 2 {
		t.Errorf("got %+v, want one connection with two old frames", got)
	}
}

func TestLiveLatencyIsThatOfTheInterval(t *testing.T) {
	live, now, psn := newLive(t), rcsim.Start, uint32(0)
	hosts := [2]roce.GID{roce.GIDFrom(netip.MustParseAddr("192.0.2.1")), roce.GIDFrom(netip.MustParseAddr("192.0.2.2"))}
	put := func(from int, op roce.Opcode) {
		data := (&roce.Builder{Src: hosts[from], Dst: hosts[1-from], QPN: uint32(0x11 + from), Opcode: op, PSN: psn,
			Flags: roce.Flags{AckRequest: from == 0}, AETH: roce.AETH{MSN: psn + 1}}).Append(nil)
		var p roce.Packet
		p.Parse(data)
		live.Add(&packet.Frame{Time: now.UnixNano(), Data: data, Length: uint32(len(data)), Filters: 1}, packet.LinkEthernet, &p)
	}
	for _, delay := range []time.Duration{200 * time.Microsecond, 44 * time.Millisecond, 0, 3 * time.Microsecond} {
		for i := 0; i < 20 && delay > 0; i++ {
			put(0, roce.OpSendOnly)
			now = now.Add(delay)
			put(1, roce.OpAck)
			psn++
		}
		got := live.Take(now, false).Tallies[0].Latency
		if got[1] != nil || (got[0] == nil) != (delay == 0) || delay > 0 && (got[0].P50 != delay || got[0].Max != delay) {
			t.Errorf("answers took %v, and the latencies are %+v and %+v", delay, got[0], got[1])
		}
	}
}
