package analyze

import (
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	"github.com/rocecap/rocecap/internal/analyze/finding"
	"github.com/rocecap/rocecap/internal/capfile"
	"github.com/rocecap/rocecap/packet"
	"github.com/rocecap/rocecap/roce"
)

const dscp26 = 26<<2 | 2

var switchPort = roce.MAC{0, 0, 0x5e, 0, 0x53, 3}

func (s *script) pause(p roce.Pause) {
	r := &s.record
	r.Data = p.Append(r.Data[:0])
	r.Length, r.Interface = uint32(len(r.Data)), s.interfaces[0]
	r.Number++
	s.analyzer.Add(r, nil)
}

// storm renews a pause as a link of 25 Gb/s needs it.
func (s *script) storm(p roce.Pause, lasts time.Duration) {
	const renewal = 670 * time.Microsecond
	for range lasts / renewal {
		s.pause(p)
		s.wait(renewal)
	}
}

// stallIn has the connection stall, and calls between in place of each wait for an answer.
func (s *script) stallIn(between func(time.Duration)) {
	s.exchange(0, 5)
	for range 8 {
		s.send(5, 64)
		between(130 * time.Millisecond)
	}
}

// count adds a series to a timeline of a minute, whose second 10 begins when the script does.
func (s *script) count(name string, from int, rises ...int) {
	if s.info.Timelines == nil {
		s.info.Timelines = []capfile.Timeline{{Port: "mlx5_0:1", Start: time.Unix(1_700_000_000-10, 0), Seconds: 60}}
	}
	series := capfile.TimelineSeries{Of: "eth0", Name: name, PerSecond: capfile.PerSecond{From: from}}
	if strings.HasSuffix(name, "_bytes") {
		series.Class = "traffic"
	}
	for _, n := range rises {
		series.Values = append(series.Values, packet.Count{N: uint64(max(n, 0)), Known: n >= 0})
	}
	s.info.Timelines[0].Series = append(s.info.Timelines[0].Series, series)
}

type judged struct {
	// want lists the findings as "error stall pfc", and says has parts of their sentences.
	name, want, says string
	play             func(*script)
}

func checkJudged(t *testing.T, cases []judged) {
	for _, c := range cases {
		t.Run(c.name, func(t *testing.T) {
			s := newScript(t)
			s.classes = [2]uint8{dscp26, dscp26}
			c.play(s)
			var got []string
			all := ""
			for _, f := range s.finish().Findings {
				if f.Kind != finding.CaptureGap {
					got, all = append(got, strings.TrimSpace(string(f.Severity)+" "+string(f.Kind)+" "+string(f.Cause))), all+f.String()+"\n"
				}
			}
			if strings.Join(got, ", ") != c.want {
				t.Errorf("found %q, not %q:\n%s", got, c.want, all)
			}
			for part := range strings.SplitSeq(c.says, "|") {
				if !strings.Contains(all, part) {
					t.Errorf("nothing says %q:\n%s", part, all)
				}
			}
		})
	}
}

func TestPauseFrames(t *testing.T) {
	three, resume := roce.PauseOf(switchPort, 3, 0xffff), roce.PauseOf(switchPort, 3, 0)
	storm := func(s *script, p roce.Pause) func(time.Duration) { return func(d time.Duration) { s.storm(p, d) } }
	toggle := func(s *script, paused, free time.Duration) {
		for i := range uint32(2000) {
			s.pause(three)
			s.wait(paused)
			s.pause(resume)
			s.send(i, 64)
			s.answer(i, i+1, roce.SyndromeACK)
			s.wait(free)
		}
	}
	// sparse pauses every 3 ms, and completes a request so long after every sixteenth pause.
	sparse := func(s *script, after time.Duration) {
		for i := range uint32(1000) {
			s.pause(three)
			if s.wait(after); i%16 == 0 {
				s.exchange(i/16, 1)
			}
			s.wait(3*time.Millisecond - after)
		}
	}
	checkJudged(t, []judged{
		{"sparse pauses on a quiet link", "", "", func(s *script) { sparse(s, 2*time.Millisecond) }},
		{"sparse pauses before any request", "", "", func(s *script) {
			for range 300 {
				s.pause(three)
				s.wait(3 * time.Millisecond)
			}
			sparse(s, 2*time.Millisecond)
		}},
		{"a storm on a link that is proven only as fast as it needs", "warning pfc pfc", "storm stopped|for 100% of 1.0 s", func(s *script) {
			sparse(s, 2*time.Millisecond)
			s.storm(three, time.Second)
		}},
		{"requests complete throughout", "warning pfc pfc", "PFC held back priority 3", func(s *script) { sparse(s, 10*time.Microsecond) }},
		{"requests complete throughout a counter's storm", "warning pfc pfc", "PFC held back priority 3", func(s *script) {
			s.count("rx_prio3_pause_duration", 10, 950_000)
			(&stream{script: s}).run(100, 10*time.Millisecond, false)
		}},
		{"a stall in a storm", "error stall pfc, warning pfc pfc", "storm stopped priority 3|00:00:5e:00:53:03|DSCP 26 maps|22:13:20.000 to", func(s *script) {
			s.stallIn(storm(s, three))
		}},
		{"802.3x", "error stall pfc, warning pfc pfc", "the whole link", func(s *script) {
			s.stallIn(storm(s, roce.Pause{Src: switchPort, WholeLink: true, Quanta: [8]uint16{0xffff}}))
		}},
		{"another priority", "error stall, warning pfc pfc", "no connection in the capture uses it", func(s *script) {
			s.stallIn(storm(s, roce.PauseOf(switchPort, 5, 0xffff)))
		}},
		{"the tag outweighs the DSCP", "error stall pfc, warning pfc pfc", "VLAN tag has that priority", func(s *script) {
			for range 8 {
				s.put(false, roce.Builder{Opcode: roce.OpSendOnly, Flags: roce.Flags{AckRequest: true}, VLANs: []uint16{5<<13 | 100}})
				s.storm(roce.PauseOf(switchPort, 5, 0xffff), 130*time.Millisecond)
			}
		}},
		{"another port", "error stall, warning pfc pfc", "on eth1", func(s *script) {
			s.info.Interfaces = []capfile.Interface{{Interface: packet.Interface{Name: "eth0"}}, {Interface: packet.Interface{Name: "eth1"}}}
			s.stallIn(func(d time.Duration) {
				s.interfaces[0] = 1
				s.storm(three, d)
				s.interfaces[0] = 0
			})
		}},
		{"a storm that began later", "error stall, warning pfc pfc", "", func(s *script) {
			s.stallIn(func(d time.Duration) {
				if s.record.Number < 14 {
					s.wait(d)
				} else {
					s.storm(three, d)
				}
			})
		}},
		{"an answer after the storm", "warning pfc pfc", "a SEND of|hung as long, 0.5 s", func(s *script) {
			s.exchange(0, 5)
			s.send(5, 64)
			s.storm(three, 500*time.Millisecond)
			s.answer(5, 6, roce.SyndromeACK)
		}},
		{"this host sends them", "warning pfc pfc", "this host drains slowly|PCIe", func(s *script) {
			s.record.Direction = packet.DirectionOut
			s.storm(three, time.Second)
		}},
		{"a host on a mirror sends them", "warning pfc pfc", "(192.0.2.2, or its router)|drains slowly", func(s *script) {
			s.put(true, roce.Builder{Opcode: roce.UD | roce.OpSendOnly, SrcMAC: switchPort})
			s.storm(three, time.Second)
		}},
		{"half the time", "warning pfc pfc", "held back priority 3|for 49% of", func(s *script) { toggle(s, 100*time.Microsecond, 100*time.Microsecond) }},
		{"half the time without ECN", "warning pfc pfc", "ECN is off|ECN-capable", func(s *script) {
			s.classes = [2]uint8{26 << 2, 26 << 2}
			toggle(s, 100*time.Microsecond, 100*time.Microsecond)
		}},
		{"short pauses", "", "", func(s *script) { toggle(s, 100*time.Microsecond, time.Millisecond) }},
		{"one long pause of 50 ms", "", "", func(s *script) { s.storm(three, 50*time.Millisecond) }},
		{"pauses that run out while frames pass", "", "", func(s *script) {
			for i := range uint32(2000) {
				s.pause(three)
				s.wait(time.Millisecond)
				s.send(i, 64)
				s.answer(i, i+1, roce.SyndromeACK)
				s.wait(time.Millisecond)
			}
		}},
		{"a storm among short pauses", "warning pfc pfc", "for 100% of 1.0 s", func(s *script) {
			for i := range 4000 {
				s.pause(three)
				if i == 2000 {
					s.storm(three, time.Second)
				}
				s.wait(20 * time.Microsecond)
				s.pause(resume)
				s.wait(time.Millisecond)
			}
		}},
		{"a storm of which the recorder kept runs", "warning pfc pfc", "of 4.2 s", func(s *script) {
			s.count("pause_frames_not_kept", 10, 900, 900, 900, 900, 900)
			for range 5 {
				s.storm(three, 170*time.Millisecond)
				s.wait(830 * time.Millisecond)
			}
		}},
		{"loss on a priority that is never paused", "warning loss, info pfc", "Priority 0 may be lossy", func(s *script) {
			s.classes = [2]uint8{}
			s.storm(three, 3*time.Millisecond)
			s.exchange(0, 5)
			s.send(6, 64)
			s.answer(5, 5, roce.NAKSequence)
			s.wait(time.Millisecond)
			s.exchange(5, 2)
		}},
	})
}

func TestShortPausesAreHealthy(t *testing.T) {
	random := rand.New(rand.NewPCG(8, 1))
	for run := range 20 {
		s := newScript(t)
		longest, priority := 1+random.Int64N(int64(time.Millisecond)), random.IntN(roce.Priorities)
		for range 5000 {
			s.pause(roce.PauseOf(switchPort, priority, 0xffff))
			s.wait(time.Duration(random.Int64N(longest)))
			s.pause(roce.PauseOf(switchPort, priority, 0))
			s.wait(time.Duration(random.ExpFloat64() * 5 * float64(longest)))
		}
		if r := s.finish(); len(r.Findings) > 0 || r.Pauses.Frames != 10000 {
			t.Fatalf("run %d: %d frames, %v", run, r.Pauses.Frames, r.Findings)
		}
	}
}

func TestPauseSourcesAreBounded(t *testing.T) {
	s := newScript(t)
	for range 300 {
		s.storm(roce.PauseOf(switchPort, 3, 0xffff), 3*time.Millisecond)
		s.wait(time.Second)
	}
	for i := range 300 {
		s.pause(roce.PauseOf(roce.MAC{2, byte(i), byte(i >> 8)}, 0, 1))
	}
	p := s.finish().Pauses
	if first := p.Sources[0]; len(p.Sources) != 256 || p.Unfollowed != 45 || len(first.Stretches) > 256 || len(first.Stretches)+int(first.Omitted) != 300 {
		t.Errorf("%d sources, %d frames not followed, %d stretches and %d more", len(p.Sources), p.Unfollowed, len(first.Stretches), first.Omitted)
	}
}

func TestEachPauseHasItsOwnConnections(t *testing.T) {
	s := newScript(t)
	s.classes = [2]uint8{dscp26, dscp26}
	for i, lasts := range []time.Duration{4 * time.Second, 200 * time.Millisecond, 150 * time.Millisecond} {
		psn := uint32(i) << 16
		s.qpA, s.qpB = s.qpA+2, s.qpB+2
		s.exchange(psn, 5)
		s.send(psn+5, 64)
		if s.storm(roce.PauseOf(switchPort, 3, 0xffff), lasts); i < 2 {
			s.answer(psn+5, 6, roce.SyndromeACK)
		}
		s.wait(time.Second)
	}
	var got []string
	for _, f := range s.finish().Findings {
		if _, effect, ok := strings.Cut(f.Summary, "; a SEND of "); ok && f.Kind == finding.PFC && !strings.Contains(effect, "more QP") {
			got = append(got, effect[:7])
		}
	}
	if want := "QP 0x13, QP 0x15, QP 0x17"; strings.Join(got, ", ") != want {
		t.Errorf("the pauses hung %q, not %s", got, want)
	}
}

func TestPauseCounters(t *testing.T) {
	const second, unknown = 1_000_000, -1
	cases := []judged{
		{"another priority", "error stall, warning pfc pfc", "", func(s *script) {
			s.count("rx_prio5_pause_duration", 10, second, second)
			s.stallIn(s.wait)
		}},
		{"another time", "error stall, warning pfc pfc", "", func(s *script) {
			s.count("rx_prio3_pause_duration", 2, second, second)
			s.stallIn(s.wait)
		}},
		{"another port", "error stall, warning pfc pfc", "", func(s *script) {
			s.count("rx_prio3_pause_duration", 10, second, second)
			s.info.Timelines = append(s.info.Timelines, capfile.Timeline{Port: "mlx5_1:1", Start: s.info.Timelines[0].Start, Seconds: 60})
			s.info.Interfaces = []capfile.Interface{{Interface: packet.Interface{Name: "mlx5_1:1"}}}
			s.stallIn(s.wait)
		}},
		{"a steady third of the time", "error stall, warning pfc pfc", "held back", func(s *script) {
			s.count("rx_prio3_pause_duration", 8, second/3, second/3, second/3, second/3, second/3, second/3)
			s.stallIn(s.wait)
		}},
		{"one retry in the first second of a storm", "warning loss pfc, warning pfc pfc", "", func(s *script) {
			s.count("rx_prio3_pause_duration", 10, second/10, second)
			s.wait(900 * time.Millisecond)
			s.exchange(0, 5)
			s.send(5, 64)
			s.wait(1100 * time.Millisecond)
			s.exchange(5, 5)
		}},
		{"short pauses", "error stall", "", func(s *script) {
			s.count("rx_prio3_pause", 9, 90000, 90000, 90000)
			s.count("rx_prio3_pause_duration", 9, second/50, second/50, second/50)
			s.stallIn(s.wait)
		}},
		{"a rise of many seconds", "", "", func(s *script) {
			s.count("rx_prio3_pause_duration", 1, unknown, unknown, unknown, unknown, unknown, unknown, unknown, second)
		}},
		{"frames and a counter", "warning pfc pfc", "00:00:5e:00:53:03", func(s *script) {
			s.count("rx_prio3_pause_duration", 10, second)
			s.storm(roce.PauseOf(switchPort, 3, 0xffff), time.Second)
		}},
		{"a trigger's samples", "warning pfc pfc", "storm|of 2.0 s", func(s *script) {
			s.info.Counters = []capfile.Counter{{Port: "eth0", Name: "rx_prio3_pause_duration", Samples: []capfile.Sample{{Time: 1e18, Value: 7}, {Time: 1e18 + 2e9, Value: 2 * second}}}}
		}},
		{"XOFF frames while traffic stops", "warning pfc pfc", "storm|of 2.0 s", func(s *script) {
			s.count("rx_priority_3_xoff.nic", 3, 6000, 6000, 6000, 6000)
			s.count("tx_bytes", 3, 1e9, 1e9, 10, 10)
		}},
		{"sent pauses", "warning pfc pfc", "this host drains slowly|tx_prio3_pause_duration", func(s *script) {
			s.count("tx_prio3_pause_duration", 3, second/2, second)
			s.count("tx_pause_storm_error_events", 4, 1)
		}},
		{"the NIC's watchdog", "warning pfc", "gave up", func(s *script) { s.count("tx_pause_storm_error_events", 4, 1) }},
		{"pauses without marks", "warning pfc pfc", "ECN is off|no CE mark and no CNP", func(s *script) {
			s.count("rx_prio3_pause_duration", 3, second/2, second/2, second/2)
			s.count("np_ecn_marked_roce_packets", 0)
			s.count("rp_cnp_handled", 0)
		}},
		{"a lossy priority", "warning pfc", "lossy priority|priority 0|rx_prio0_discards rose by 70", func(s *script) {
			s.count("rx_discards_phy", 3, 30, 40)
			s.count("rx_prio0_discards", 3, 30, 40)
			s.count("rx_prio0_buf_discard", 3, 30, 40)
			s.count("tx_prio3_pause", 3, 5)
			s.count("out_of_sequence", 4, 9)
		}},
		{"too little headroom", "warning pfc", "in spite of PFC", func(s *script) {
			s.count("rx_prio3_discards", 3, 30)
			s.count("tx_prio3_pause", 3, 50)
			s.count("out_of_sequence", 3, 9)
		}},
		{"discards that cost RDMA nothing", "", "", func(s *script) { s.count("rx_prio0_discards", 3, 30) }},
		{"discards on TCP's priority", "", "", func(s *script) {
			s.count("rx_prio0_discards", 10, 30)
			s.count("out_of_sequence", 10, 9)
			s.exchange(0, 5)
		}},
		{"marks without CNPs", "warning congestion", "DCQCN is off|np_cnp_sent did not rise", func(s *script) {
			s.count("np_ecn_marked_roce_packets", 3, 5000)
			s.count("np_cnp_sent", 0)
		}},
		{"CNPs ignored", "warning congestion", "DCQCN is off|ignores CNPs", func(s *script) {
			s.count("rp_cnp_ignored", 3, 5000)
			s.count("rp_cnp_handled", 0)
		}},
		{"DCQCN at work", "", "", func(s *script) {
			s.count("np_ecn_marked_roce_packets", 3, 5000)
			s.count("np_cnp_sent", 4, 70)
		}},
	}
	for _, name := range []string{"rx_prio3_pause_duration", "rx_pause_duration_prio_3", "pfc_pri3_rx_duration_us", "rx_global_pause_duration"} {
		cases = append(cases, judged{name, "error stall pfc, warning pfc pfc", name + "|on mlx5_0:1", func(s *script) {
			s.count(name, 10, second/2, second*6/10)
			s.wait(500 * time.Millisecond)
			s.stallIn(s.wait)
		}})
	}
	checkJudged(t, cases)
}
