package flow

import (
	"math/rand/v2"
	"testing"
	"time"
	"unsafe"

	"github.com/rocecap/rocecap/packet"
	"github.com/rocecap/rocecap/roce"
)

// A million connections must fit in 512 MiB with the analysis's counts beside them.
func TestFlowStaysSmall(t *testing.T) {
	if size := unsafe.Sizeof(Flow{}); size > 152 {
		t.Errorf("a flow takes %d bytes", size)
	}
}

func TestPSNArithmeticWraps(t *testing.T) {
	if Distance(PSNMask, 2) != 3 || Distance(2, PSNMask) != -3 || Extend(int64(5<<24+PSNMask), 1) != 6<<24+1 || Wire(int32(-1)) != PSNMask {
		t.Error("the arithmetic is wrong across the wrap")
	}
}

// randomFrame draws on so few addresses, QPNs and PSNs that frames often belong together.
func randomFrame(random *rand.Rand, qpns uint32) roce.Builder {
	hosts := [...]roce.GID{{0: 0xfd, 15: 1}, {0: 0xfd, 15: 2}, {0: 0xfd, 15: 3}}
	ops := [...]roce.Opcode{roce.OpSendOnly, roce.OpSendOnly, roce.OpSendOnly, roce.OpAck, roce.OpAck, roce.OpAck, roce.OpReadRequest,
		roce.OpReadResponseFirst, roce.OpReadResponseLast, roce.OpCNP, roce.UC | roce.OpSendOnly, roce.UD | roce.OpSendOnly}
	syndromes := [...]roce.Syndrome{roce.NAKSequence, roce.SyndromeRNR, roce.NAKRemoteAccess}
	b := roce.Builder{Src: hosts[random.IntN(3)], Dst: hosts[random.IntN(2)], Opcode: ops[random.IntN(len(ops))],
		QPN: 2 + random.Uint32N(qpns), PSN: (random.Uint32N(12) - 4) & PSNMask, Payload: make([]byte, 256*random.IntN(2))}
	b.RETH.Length, b.DETH.SourceQPN = random.Uint32()>>random.IntN(32), 2+random.Uint32N(qpns)
	switch n := random.IntN(100); {
	case n < 10:
		b.AETH.Syndrome = syndromes[random.IntN(len(syndromes))]
	case n < 12:
		b.PSN = random.Uint32() & PSNMask
	case n < 18:
		kinds := [...]roce.CMKind{roce.CMReq, roce.CMRep, roce.CMRTU, roce.CMRej, roce.CMDReq}
		b.SetCM(roce.CM{Kind: kinds[random.IntN(len(kinds))], LocalID: random.Uint32N(3), RemoteID: random.Uint32N(3), QPN: b.QPN, Retries: 1})
	}
	return b
}

func checkTables(t *testing.T, tracker *Tracker) {
	t.Helper()
	flows, queued, detailed := 0, 0, 0
	for f := range tracker.All() {
		flows++
		if tracker.Find(tracker.Key(f)) != f {
			t.Fatalf("%+v is not found by its key", *f)
		}
		if peer := tracker.Peer(f); peer != nil && (tracker.Peer(peer) != f || peer.End() == f.End() || tracker.Key(peer).Route != tracker.Key(f).Reverse()) {
			t.Fatalf("%+v is paired with %+v", *f, *peer)
		}
		if f.queue != 0 {
			if queued++; f.paired != Unpaired || tracker.Flow(f.after).before != tracker.ID(f) {
				t.Fatalf("%+v is queued wrongly", *f)
			}
		}
		if d := tracker.detailOf(f); d != nil {
			if detailed++; d.owner != tracker.ID(f) {
				t.Fatalf("%+v has another's detail", *f)
			}
		}
	}
	for _, n := range tracker.queues.length {
		queued -= n
	}
	p, limits := &tracker.details, tracker.limits
	if flows != tracker.Len() || flows > limits.Flows || queued != 0 || len(tracker.queues.naks) > detailed ||
		detailed != len(p.all)-1-len(p.free) || detailed != p.irregular+2*limits.Timed-p.early-p.busy || p.irregular > limits.Troubled {
		t.Fatalf("%d flows and %d details, but %+v", flows, detailed, *p)
	}
}

func TestTablesStaySoundUnderAnyTraffic(t *testing.T) {
	for seed := range uint64(60) {
		random := rand.New(rand.NewPCG(seed, 3))
		limits := Limits{Flows: 4 << random.IntN(6), Troubled: 1 << random.IntN(6), Timed: random.IntN(3), Handshakes: 1 + random.IntN(4)}
		qpns := 1 + random.Uint32N(8)
		tracker, err := NewTracker(limits, Hooks{PeerQPN: func(*Flow) (uint32, bool) { return 2 + random.Uint32N(qpns), random.IntN(20) == 0 }})
		if err != nil {
			t.Fatal(err)
		}
		var frame packet.Frame
		var p roce.Packet
		for i := range 3000 {
			b := randomFrame(random, qpns)
			frame.Data, frame.Interface = b.Append(frame.Data[:0]), uint16(random.IntN(20)/19)
			frame.Time += random.Int64N(1<<random.IntN(36)) - int64(time.Microsecond)
			p.Parse(frame.Data)
			if step := tracker.Add(Input{Frame: &frame, Link: packet.LinkEthernet}, &p); step.Flow != nil && tracker.Key(step.Flow) != KeyOf(&p) {
				t.Fatalf("seed %d: the frame of %v went to %v", seed, KeyOf(&p), tracker.Key(step.Flow))
			}
			switch i % 500 {
			case 100:
				tracker.Wait(frame.Time + int64(time.Second))
			case 499:
				tracker.PairTheRest()
			}
			checkTables(t, tracker)
		}
		tracker.Finish(0)
		if checkTables(t, tracker); tracker.Len() != 0 {
			t.Errorf("seed %d: %d flows are left", seed, tracker.Len())
		}
		tracker.Release()
	}
}
