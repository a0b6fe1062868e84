package analyze

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/rocecap/rocecap/internal/analyze/conn"
	"github.com/rocecap/rocecap/internal/analyze/finding"
	"github.com/rocecap/rocecap/internal/capfile"
	"github.com/rocecap/rocecap/packet"
	"github.com/rocecap/rocecap/roce"
)

// weighed is a failure, and the first finding that each of its views must give.
type weighed struct {
	name, views string
	// want is the severity, the kind and any cause. Each of says must be in the verdict, or after a "!" must not.
	want    string
	says    []string
	arrange func(*stage)
}

func checkAll(t *testing.T, all []weighed) {
	t.Helper()
	for _, one := range all {
		for view := range strings.FieldsSeq(one.views) {
			t.Run(one.name+"/"+view, func(t *testing.T) {
				s := newStage()
				one.arrange(s)
				one.check(t, s.analyze(t, view))
				// What the fleet shares by default must show as much, if the evidence is about the frames that it holds.
				if s.shared = true; len(s.a.frames) > 0 && len(s.b.frames) > 0 {
					weighed{want: one.want}.check(t, s.analyze(t, view))
				}
			})
		}
	}
}

func (w weighed) check(t *testing.T, r *Report) {
	t.Helper()
	got := ""
	if len(r.Findings) > 0 {
		f := r.Findings[0]
		got = strings.TrimSpace(fmt.Sprint(f.Severity, " ", f.Kind, " ", f.Cause))
		if f.Cause != "" && f.Kind != finding.Link && (f.Grounds == "" || len(f.Open)+len(f.RuledOut) > 0) {
			t.Errorf("a cause needs evidence, and leaves nothing open: %+v", f)
		}
	}
	if got != w.want {
		t.Errorf("found %q, not %q: %s", got, w.want, r.Verdict)
	}
	for _, words := range w.says {
		if words, absent := strings.CutPrefix(words, "!"); strings.Contains(r.Verdict, words) == absent {
			t.Errorf("fails on %q: %s", words, r.Verdict)
		}
	}
}

func TestTheReceiversStateCountsAsItWasThen(t *testing.T) {
	stalls := func(edit func(*stage) func(*packet.QP)) func(*stage) {
		return func(s *stage) {
			s.b.ahead = -time.Hour
			s.worked()
			s.stall()
			s.neighbour(nil)
			s.qp(&s.b, edit(s))
		}
	}
	checkAll(t, []weighed{
		{"destroyed", "b ab ba", "error stall peer-gone", []string{"was destroyed at 02:04:04.990 UTC", "!capture at"},
			stalls(func(s *stage) func(*packet.QP) { return s.b.destroyed(-10 * time.Millisecond) })},
		{"failed", "b ab ba", "error stall peer-gone", []string{"put in the error state"},
			stalls(func(s *stage) func(*packet.QP) { return s.b.failed(-time.Millisecond) })},
		{"destroyed after the sender gave up", "b ab ba", "error stall", []string{"arrive at 192.0.2.2 and get no answer", "!capture at", "!MTU", "!gone", "!rocecap qps"},
			stalls(func(s *stage) func(*packet.QP) { return s.b.destroyed(gaveUp) })},
		{"failed amid the retries", "b ab", "error stall", nil,
			stalls(func(s *stage) func(*packet.QP) { return s.b.failed(3 * retryTime) })},
		{"listed without a state", "b ab", "error stall", nil,
			stalls(func(*stage) func(*packet.QP) {
				return func(q *packet.QP) { q.State, q.States, q.Created = "", nil, time.Time{} }
			})},
		{"its number went to a new QP", "b ab", "error stall peer-gone", []string{"was destroyed"}, func(s *stage) {
			s.worked()
			s.stall()
			s.qp(&s.b, s.b.destroyed(-100*time.Millisecond))
			s.qp(&s.b, func(q *packet.QP) { leftInInit(q); q.Created = began.Add(-50 * time.Millisecond) })
		}},
		{"an earlier QP had its number", "b ab", "error stall", nil, func(s *stage) {
			s.worked()
			s.stall()
			s.qp(&s.b, func(q *packet.QP) { q.Created, q.Destroyed = began.Add(-time.Hour), began.Add(-30*time.Minute) })
			s.qp(&s.b, nil)
		}},
		{"a later QP has its number", "b ab", "error stall", nil, func(s *stage) {
			s.stall()
			s.qp(&s.b, func(q *packet.QP) { leftInInit(q); q.Created = began.Add(time.Second) })
		}},
		{"in INIT beside a working QP", "b ab ba", "error stall peer-not-ready", []string{"was in INIT"}, func(s *stage) {
			s.stall()
			s.neighbour(nil)
			s.qp(&s.b, leftInInit)
		}},
		{"ready too late", "b ab", "error stall peer-not-ready", []string{"reached RTR only 2.0 s after"}, func(s *stage) {
			s.stall()
			s.qp(&s.b, func(q *packet.QP) {
				q.States[1].Time, q.States[2].Time = began.Add(2*time.Second), began.Add(2*time.Second)
			})
		}},
		{"ready for the last retry", "b ab", "warning loss peer-not-ready", nil, func(s *stage) {
			s.retry(&s.a, request(0x12, 100, 64), 4, false)
			s.work(0x11, 100, 4*retryTime, time.Millisecond, 5, nil)
			s.qp(&s.b, func(q *packet.QP) {
				q.States[1].Time, q.States[2].Time = began.Add(7*retryTime/2), began.Add(7*retryTime/2)
			})
		}},
		{"a snapshot without frames, by another clock", "ab", "error stall peer-gone", nil, func(s *stage) {
			s.b.ahead = time.Hour
			s.worked()
			s.stall()
			s.b.frames = nil
			s.qp(&s.b, s.b.destroyed(-time.Millisecond))
			s.a.triggered(3*retryTime, false)
			s.b.triggered(3*retryTime, true)
		}},
		{"no frames at either end", "ab", "error qp-error peer-gone", nil, func(s *stage) {
			s.qp(&s.a, s.a.failed(gaveUp))
			s.qp(&s.b, s.b.destroyed(-time.Second))
			s.a.triggered(gaveUp, false)
			s.b.triggered(gaveUp, true)
		}},
		{"no frames, and the peer quit afterwards", "ab ba", "error qp-error", []string{"!may have an incident"}, func(s *stage) {
			s.qp(&s.a, s.a.failed(gaveUp))
			s.qp(&s.b, s.b.destroyed(gaveUp+time.Millisecond))
			s.a.triggered(gaveUp, false)
			s.b.triggered(gaveUp, true)
		}},
	})
}

func TestSettingsThatDisagreeAreNamed(t *testing.T) {
	withKey := func(b roce.Builder, pkey uint16) roce.Builder { b.PKey = pkey; return b }
	bothSend := func(keyA, keyB uint16) func(*stage) {
		return func(s *stage) {
			s.a.infiniBand, s.b.infiniBand = true, true
			s.retry(&s.a, withKey(request(0x12, 100, 64), keyA), 8, false)
			s.retry(&s.b, withKey(request(0x11, 500, 64), keyB), 8, false)
		}
	}
	large := func(size int) func(*stage) {
		return func(s *stage) {
			s.worked()
			s.send(0, &s.a, request(0x12, 100, size), false)
			s.send(time.Millisecond, &s.b, roce.Builder{Opcode: roce.OpAck, QPN: 0x11, PSN: 100, AETH: roce.AETH{Syndrome: roce.NAKInvalidRequest, MSN: 10}}, false)
			s.qp(&s.a, func(q *packet.QP) { q.MTU = 4096 })
			s.qp(&s.b, nil)
		}
	}
	notOnInfiniBand := []string{"!GID", "!RoCE", "!UDP", "!VLAN", "!PFC", "!ECN", "!ACL"}
	checkAll(t, []weighed{
		{"two partitions", "a b ab", "error stall pkey", append(notOnInfiniBand, "0x8001", "0x8002"), bothSend(0x8001, 0x8002)},
		{"two limited members", "a", "error stall pkey", []string{"limited members"}, bothSend(0x0001, 0x0001)},
		{"a full and a limited member", "a b ab", "error stall", append(notOnInfiniBand, "!P_Key"), bothSend(0x8001, 0x0001)},
		{"each end has only its own frames", "ab ba", "error stall roce-version", nil, func(s *stage) {
			v1 := request(0x12, 100, 64)
			v1.Version = roce.V1
			s.retry(&s.a, v1, 8, true)
			s.retry(&s.b, request(0x11, 500, 64), 8, true)
		}},
		{"a working neighbour has other headers", "a", "error stall", []string{"RoCE version", "!MTU"}, func(s *stage) {
			s.stall()
			s.neighbour(func(b *roce.Builder) { b.Version, b.PKey = roce.V1, 0x8002 })
		}},
		{"another peer's address", "b ab", "error stall gid-mismatch", []string{"takes only those from 192.0.2.9"}, func(s *stage) {
			s.stall()
			s.qp(&s.b, func(q *packet.QP) { q.PeerGID = netip.MustParseAddr("192.0.2.9") })
		}},
		{"first PSNs", "ab ba", "error stall psn-mismatch", []string{"start at 100", "expect 50"}, func(s *stage) {
			s.stall()
			s.qp(&s.a, func(q *packet.QP) { q.SQPSN = packet.SetTo[uint32](100) })
			s.qp(&s.b, func(q *packet.QP) { q.RQPSN = packet.SetTo[uint32](50) })
		}},
		{"a capture that began after the first PSN", "b", "error stall", nil, func(s *stage) {
			s.stall()
			s.qp(&s.b, func(q *packet.QP) { q.RQPSN = packet.SetTo[uint32](50) })
		}},
		{"a frame above the receiver's MTU", "b ab", "error invalid-request path-mtu", []string{"1024 for the receiver"}, large(2000)},
		{"a frame that fits both MTUs", "a b ab", "error invalid-request", []string{"receive buffer", "!MTU"}, large(64)},
	})
}

func TestTheNetworkIsBlamedOnlyWhereItFits(t *testing.T) {
	lost := func(more func(*stage)) func(*stage) {
		return func(s *stage) {
			s.b.ahead = time.Minute
			s.worked()
			s.retry(&s.a, request(0x12, 100, 64), 8, true)
			more(s)
		}
	}
	checkAll(t, []weighed{
		{"one path", "a ab ba", "error stall one-path", []string{"UDP source port 50018"}, lost(func(s *stage) { s.neighbour(nil) })},
		{"the sender's link", "a ab ba", "error stall link-down", []string{"mlx5_0:1 at 192.0.2.1"}, lost(func(s *stage) { s.a.linkDown("mlx5_0:1", -time.Millisecond) })},
		{"the receiver's link, which failed its QP too", "ab ba", "error stall link-down", []string{"mlx5_0:1 at 192.0.2.2"}, lost(func(s *stage) {
			s.b.linkDown("mlx5_0:1", -time.Millisecond)
			s.qp(&s.b, s.b.failed(0))
		})},
		{"the receiver's timeline", "ab", "error stall link-down", []string{"the timeline"}, lost(func(s *stage) {
			s.b.timeline().LinkDown = capfile.PerSecond{From: 9, Values: slices.Repeat([]packet.Count{packet.Exactly(1)}, 5)}
		})},
		{"a link that fell afterwards", "a", "error stall", nil, lost(func(s *stage) { s.a.linkDown("mlx5_0:1", gaveUp+100*time.Millisecond) })},
		{"another port's link", "a", "error stall", nil, lost(func(s *stage) { s.a.linkDown("mlx5_1:1", -time.Millisecond) })},
		{"both links stayed up", "ab", "error stall", []string{"!link down"}, lost(func(s *stage) { s.a.timeline(); s.b.timeline() })},
		{"corrupt at the receiver", "b ab ba", "error stall icrc", []string{"8 of 8"}, func(s *stage) {
			s.worked()
			s.stall()
			for i := len(s.b.frames) - 8; i < len(s.b.frames); i++ {
				s.b.frames[i].Data = slices.Clone(s.b.frames[i].Data)
				s.b.frames[i].Data[60]++
			}
		}},
		{"a file that was changed afterwards", "b", "error stall", nil, func(s *stage) {
			s.worked()
			s.stall()
			for _, f := range s.b.frames {
				f.Data[len(f.Data)-1]++
			}
		}},
		{"a large frame that arrives", "b ab", "error stall", []string{"!network's MTU", "!network carries"}, func(s *stage) {
			s.worked()
			s.retry(&s.a, request(0x12, 100, 4096), 8, false)
		}},
		{"a failure with a cause comes first", "b", "error stall peer-not-ready", nil, func(s *stage) {
			s.work(0x31, 9000, -2*time.Second, time.Millisecond, 5, nil)
			for i := range 8 {
				s.send(-time.Second+time.Duration(i)*retryTime, &s.a, request(0x32, 9005, 64), false)
			}
			s.stall()
			s.qp(&s.b, leftInInit)
		}},
	})
}

func TestARequestThatIsNeverResentIsAnErrorOnlyWithProof(t *testing.T) {
	once := func(more func(*stage)) func(*stage) {
		return func(s *stage) {
			s.worked()
			s.send(0, &s.a, request(0x12, 100, 64), false)
			s.send(time.Microsecond, &s.a, request(0x12, 101, 64), false)
			more(s)
		}
	}
	rose := func(name string, second int) func(*stage) {
		return once(func(s *stage) {
			s.a.timeline().Series = []capfile.TimelineSeries{{Of: "mlx5_0:1", Name: name, PerSecond: capfile.PerSecond{From: second, Values: []packet.Count{packet.Exactly(1)}}}}
		})
	}
	hole := func(s *stage) {
		s.work(0x21, 7000, -time.Second, time.Millisecond, 10, nil)
		s.work(0x21, 7020, -time.Second/2, time.Millisecond, 10, func(b *roce.Builder) { b.AETH.MSN += 20 })
	}
	checkAll(t, []weighed{
		{"nothing else", "a b ab", "warning stall", []string{"PSN 100 to 101"}, once(func(*stage) {})},
		{"the QP failed", "a ba", "error stall", []string{"error state"}, once(func(s *stage) { s.qp(&s.a, s.a.failed(retryTime)) })},
		{"it has no retries", "a", "error stall", []string{"its retry count is 0"}, once(func(s *stage) {
			s.qp(&s.a, func(q *packet.QP) { q.Retries = packet.SetTo[uint8](0) })
		})},
		{"CM gave it no retries", "a b", "error stall", []string{"its retry count is 0"}, once(func(s *stage) {
			for i, cm := range []roce.CM{{Kind: roce.CMReq, LocalID: 1, QPN: 0x11, MTU: roce.MTU1024, AckTimeout: 14}, {Kind: roce.CMRep, LocalID: 2, RemoteID: 1, QPN: 0x12, PSN: 90}} {
				var b roce.Builder
				b.SetCM(cm)
				s.send(-2*time.Second+time.Duration(i)*time.Millisecond, []*host{&s.a, &s.b}[i], b, false)
			}
		})},
		{"a counter rose", "a", "error stall", []string{"req_transport_retries_exceeded"}, rose("req_transport_retries_exceeded", 10)},
		{"a counter rose before", "a", "warning stall", nil, rose("req_transport_retries_exceeded", 5)},
		{"the responder's counter rose", "a", "warning stall", nil, rose("resp_remote_access_errors", 10)},
		{"the peer had gone", "b ab", "error stall peer-gone", nil, once(func(s *stage) { s.qp(&s.b, s.b.destroyed(-time.Millisecond)) })},
		{"the QP lives on, with retries to spare", "a", "info stall", []string{"ok: "}, once(func(s *stage) { s.qp(&s.a, nil) })},
		{"the capture lacks other frames", "a", "info capture-gap", []string{"ok: "}, once(hole)},
		{"it lacks them, but the QP failed", "a", "error stall", nil, once(func(s *stage) { hole(s); s.qp(&s.a, s.a.failed(retryTime)) })},
		{"the capture lost frames then", "a", "info capture-gap", []string{"ok: "}, once(func(s *stage) {
			s.a.gaps = []packet.Gap{{From: began.UnixNano(), To: began.Add(time.Millisecond).UnixNano(), Reason: "overwritten"}}
		})},
	})
}

func TestAnIncidentLeadsWithWhatCanHaveFiredIt(t *testing.T) {
	afterAStall := func(counter string) func(*stage) {
		return func(s *stage) {
			s.worked()
			s.stall()
			s.qp(&s.a, s.a.failed(gaveUp))
			s.work(0x21, 7000, 2*time.Second, time.Millisecond, 5, nil)
			s.send(2400*time.Millisecond, &s.a, request(0x22, 7005, 64), true)
			s.work(0x21, 7005, 2400*time.Millisecond+retryTime, time.Millisecond, 5, func(b *roce.Builder) { b.AETH.MSN += 5 })
			s.a.triggered(2500*time.Millisecond, false)
			s.a.incident.Triggers[0].Text = "counter " + counter + ": mlx5_0:1 rose by 1"
		}
	}
	checkAll(t, []weighed{
		{"a counter of loss", "a ab", "warning loss", []string{"PSN 7005"}, afterAStall("local_ack_timeout_err")},
		{"a counter of failures", "a ab", "error stall", []string{"PSN 100"}, afterAStall("req_transport_retries_exceeded")},
		{"a QP that failed since, with no frames", "a", "error qp-error", []string{"QP 0x31"}, func(s *stage) {
			afterAStall("req_transport_retries_exceeded")(s)
			s.qp(&s.a, func(q *packet.QP) { q.LQPN, q.RQPN = 0x31, 0x32; s.a.failed(2450 * time.Millisecond)(q) })
		}},
		{"a long timer that ran out just then", "a", "error stall", []string{"PSN 100"}, func(s *stage) {
			s.work(0x21, 7000, -time.Second, time.Millisecond, 5, nil)
			s.send(time.Second, &s.a, request(0x22, 7005, 64), false)
			s.send(time.Second+time.Millisecond, &s.b, roce.Builder{Opcode: roce.OpAck, QPN: 0x21, PSN: 7005, AETH: roce.AETH{Syndrome: roce.NAKRemoteAccess, MSN: 5}}, false)
			s.worked()
			s.send(0, &s.a, request(0x12, 100, 64), true)
			s.qp(&s.a, s.a.failed(2400*time.Millisecond))
			s.a.triggered(2500*time.Millisecond, false)
		}},
		{"a QP that failed before its late answers", "a", "error qp-error short-timeout", nil, func(s *stage) {
			s.worked()
			s.retry(&s.a, request(0x12, 100, 64), 4, false)
			for i := range 4 {
				s.send(600*time.Millisecond+time.Duration(i)*retryTime, &s.b, roce.Builder{Opcode: roce.OpAck, QPN: 0x11, PSN: 100, AETH: roce.AETH{Syndrome: roce.SyndromeACK, MSN: 11}}, false)
			}
			s.qp(&s.a, func(q *packet.QP) { q.Retries = packet.SetTo[uint8](3); s.a.failed(4 * retryTime)(q) })
			s.a.triggered(4*retryTime, false)
		}},
	})
}

func TestAnUnansweredCMRequestIsWeighedToo(t *testing.T) {
	connect := func(s *stage, from *host, version roce.Version) {
		b := roce.Builder{Version: version}
		b.SetCM(roce.CM{Kind: roce.CMReq, LocalID: uint32(version), QPN: 0x11, MTU: roce.MTU1024})
		s.retry(from, b, 4, false)
	}
	checkAll(t, []weighed{
		{"both ask, in different versions", "a b", "error cm-timeout roce-version", nil, func(s *stage) {
			connect(s, &s.a, roce.V1)
			connect(s, &s.b, roce.V2)
		}},
		{"an older connection works in another version", "a b", "error cm-timeout", nil, func(s *stage) {
			connect(s, &s.a, roce.V1)
			s.neighbour(nil)
		}},
		{"the peer's link is down", "ab", "error cm-timeout link-down", nil, func(s *stage) {
			connect(s, &s.a, roce.V2)
			s.b.frames = nil
			s.b.linkDown("mlx5_0:1", -time.Second)
		}},
	})
}

func TestRNRNAKsAreExplainedByTheOperation(t *testing.T) {
	var all []weighed
	for op, cause := range map[roce.Opcode]finding.Cause{
		roce.OpSendOnly: finding.NoReceive, roce.OpWriteOnlyImmediate: finding.NoReceive,
		roce.OpWriteOnly: finding.Paging, roce.OpReadRequest: finding.Paging, roce.OpFetchAdd: finding.Paging,
	} {
		all = append(all, weighed{op.String(), "a", "error rnr " + string(cause), nil, func(s *stage) {
			s.worked()
			for i := range 4 {
				s.send(time.Duration(i)*time.Millisecond, &s.a, roce.Builder{Opcode: op, QPN: 0x12, PSN: 100}, false)
				s.send(time.Duration(i)*time.Millisecond+20*time.Microsecond, &s.b, roce.Builder{Opcode: roce.OpAck, QPN: 0x11, PSN: 100, AETH: roce.AETH{Syndrome: 0x20 | 12, MSN: 10}}, false)
			}
		}})
	}
	checkAll(t, all)
}

func TestEveryCauseOfAStallIsRuledOutOrOpen(t *testing.T) {
	s := newStage()
	s.worked()
	s.stall()
	f := s.analyze(t, "b").Findings[0]
	open := []finding.Cause{finding.PeerGone, finding.Paused}
	out := []finding.Cause{finding.LinkDown, finding.ICRC, finding.RoCEVersion, finding.PKey, finding.PeerNotReady, finding.GIDMismatch, finding.PSNMismatch, finding.PathMTU, finding.OnePath}
	if !slices.Equal(f.Open, open) || !slices.Equal(f.RuledOut, out) || !f.Until.After(f.Time) {
		t.Errorf("%v are open and %v ruled out, until %v", f.Open, f.RuledOut, f.Until)
	}
}

func TestAJobWhosePeerHasGoneIsExplainedWhateverItsSize(t *testing.T) {
	const qps = 5000
	s := newStage()
	for i := range uint32(qps) {
		for try := range 5 {
			s.send(time.Duration(try)*retryTime+time.Duration(i)*time.Microsecond, &s.a, request(0x100+i, 100*i, 0), false)
		}
		s.qp(&s.b, func(q *packet.QP) { q.LQPN, q.RQPN, q.Destroyed = 0x100+i, 0x10000+i, began.Add(-time.Second) })
	}
	r := s.analyze(t, "b")
	if other := slices.IndexFunc(r.Findings, func(f finding.Finding) bool { return f.Cause != finding.PeerGone }); other >= 0 || r.Count(conn.Error) != qps {
		t.Errorf("%d errors, and finding %d has another cause: %s", r.Count(conn.Error), other, r.Verdict)
	}
}
