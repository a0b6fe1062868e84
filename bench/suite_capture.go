//go:build linux

package main

import (
	"context"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
)

const (
	captureFrameSize = 1084
	captureSnap      = 128
	captureBurst     = 256 // frames
	matchedBursts    = 256
	unmatchedBursts  = 128 // the cost is steadier where nothing is written
	captureFlows     = 64
	fewQPNs          = 1
	manyQPNs         = 1000
	mostQPNs         = 65536
)

// captureCase is a tool and the size of its filter. With no QPNs every frame
// matches; with any, none does.
type captureCase struct {
	tool *tool
	qpns int
}

var captureCases = []captureCase{
	{rocecapTC, 0}, {rocecapXDP, 0}, {tcpdump, 0}, {dumpcap, 0}, {netsniff, 0},
	{rocecapTC, manyQPNs}, {rocecapXDP, manyQPNs}, {tcpdump, manyQPNs}, {dumpcap, manyQPNs}, {netsniff, manyQPNs},
	{rocecapTC, fewQPNs}, {rocecapXDP, fewQPNs},
	{rocecapTC, mostQPNs}, {rocecapXDP, mostQPNs},
}

func (c captureCase) filter() string {
	if c.qpns == 0 {
		return "every frame matches"
	}
	return fmt.Sprintf("no match, QPNs: %d", c.qpns)
}

func (c captureCase) bursts() int {
	if c.qpns == 0 {
		return matchedBursts
	}
	return unmatchedBursts
}

// captureSuite compares the cost of "rocecap capture" with that of other tools.
func captureSuite(ctx context.Context, s *setup) error {
	if err := printCaptureMethod(s); err != nil {
		return err
	}
	var watched, bare, emptyXDP *wire
	for _, w := range []**wire{&watched, &bare, &emptyXDP} {
		var err error
		if *w, err = newWire(); err != nil {
			return err
		}
		defer (*w).close()
	}
	if err := emptyXDP.attachEmptyXDP(xdpPass); err != nil {
		return err
	}

	qpns := scatteredQPNs(captureFlows + mostQPNs)
	flows, others := qpns[:captureFlows], qpns[captureFlows:]
	burst := sendFrames(flows, captureBurst, captureFrameSize)
	results := captureResults{}
	var floor sample
	err := s.interleave(ctx, len(captureCases)+1, func(round, i int) error {
		if i == len(captureCases) {
			sent, err := s.offer(ctx, watched, bare, burst, unmatchedBursts)
			floor = append(floor, float64(sent.watched-sent.control)/(unmatchedBursts*captureBurst))
			return err
		}
		c := captureCases[i]
		t := trial{
			tool:    c.tool,
			job:     job{snap: captureSnap, qpns: others[:c.qpns], file: filepath.Join(s.dir, "out.pcap")},
			watched: watched, control: bare,
			burst: burst, bursts: c.bursts(), matches: c.qpns == 0,
		}
		if c.tool.xdp != noXDP {
			t.control = emptyXDP
		}
		if round == 0 && !t.matches {
			t.probes = sendFrames([]uint32{others[0], others[c.qpns-1]}, 2, captureFrameSize)
		}
		o, err := t.run(ctx, s)
		if err != nil {
			return fmt.Errorf("%s, %s: %w", c.tool.name, c.filter(), err)
		}
		results[c] = append(results[c], o)
		return nil
	})
	if err != nil {
		return err
	}
	if err := printTable(s.out, results.rows(s)); err != nil {
		return err
	}
	fmt.Fprintf(s.out, "\nWith no tool at all, core reads %v: the method's own error.\n", floor)
	return printTargets(s.out, results.targets())
}

func printCaptureMethod(s *setup) error {
	if err := s.printVersions(tcpdump, dumpcap, netsniff); err != nil {
		return err
	}
	fmt.Fprintf(s.out, `
%d-byte RoCEv2 frames of %d QPs on veth, %d a second in bursts of %d; -s %d; file on tmpfs.
rocecap has its default buffers, the others %d MiB. Frames are sent and received on CPU %d; the tool runs on CPU %d.
  core      the sending thread's %s, less the baseline
  baseline  the same, for alternate bursts on a second pair with no capture (for xdp: with an empty XDP program)
  process   all the tool's threads, from the first frame until its file stops growing
  added     core + process
  lost      matching frames that the file lacks, over all rounds
  memory    peak resident size plus BPF maps, each counted once; the largest of all rounds
Times are ns a frame: the median of %d interleaved rounds, with the quartiles in brackets.
`, captureFrameSize, captureFlows, s.rate, captureBurst, captureSnap,
		peerBufferMiB, s.machine.senderCPU, s.machine.toolCPU, s.machine.senderClockName, s.rounds)
	return nil
}

type captureResults map[captureCase][]outcome

func (r captureResults) sample(c captureCase, figure func(outcome) float64) sample {
	var s sample
	for _, o := range r[c] {
		s = append(s, figure(o))
	}
	return s
}

func (r captureResults) added(c captureCase) sample {
	return r.sample(c, func(o outcome) float64 { return o.core + o.process })
}

func (r captureResults) mebibytes(c captureCase) float64 {
	return slices.Max(r.sample(c, func(o outcome) float64 { return float64(o.memory) / (1 << 20) }))
}

func (r captureResults) lost(c captureCase) (frames int) {
	for _, o := range r[c] {
		frames += o.lost
	}
	return frames
}

func (r captureResults) filterOutside(c captureCase) bool {
	return slices.ContainsFunc(r[c], func(o outcome) bool { return o.filterOutside })
}

func (r captureResults) rows(s *setup) [][]string {
	rows := [][]string{{"Filter", "tool", "added", "core", "process", "baseline", "lost", "memory"}}
	for _, c := range captureCases {
		lost := "-"
		if c.qpns == 0 {
			lost = fmt.Sprintf("%d of %d", r.lost(c), len(r[c])*c.bursts()*captureBurst)
		}
		var notes []string
		if r.filterOutside(c) {
			notes = append(notes, "the kernel refused its filter (see net.core.optmem_max)")
		}
		if rate := r.sample(c, func(o outcome) float64 { return o.rate }).median(); rate < 0.95*float64(s.rate) {
			notes = append(notes, fmt.Sprintf("only %.0f frames a second", rate))
		}
		rows = append(rows, []string{
			c.filter(), c.tool.name, r.added(c).String(),
			r.sample(c, func(o outcome) float64 { return o.core }).String(),
			r.sample(c, func(o outcome) float64 { return o.process }).String(),
			fmt.Sprintf("%.0f", r.sample(c, func(o outcome) float64 { return o.baseline }).median()),
			lost, strings.TrimSpace(fmt.Sprintf("%.0f MiB  %s", r.mebibytes(c), strings.Join(notes, "; "))),
		})
	}
	return rows
}

func (r captureResults) targets() []target {
	var targets []target
	for _, rocecap := range []*tool{rocecapTC, rocecapXDP} {
		memory := 0.0
		for c := range r {
			if c.tool == rocecap {
				memory = max(memory, r.mebibytes(c))
			}
		}
		targets = append(targets,
			r.compare("every frame matches, against tcpdump", captureCase{rocecap, 0}, captureCase{tcpdump, 0}, 0.45),
			r.compare("no match in 1000 QPNs, against tcpdump", captureCase{rocecap, manyQPNs}, captureCase{tcpdump, manyQPNs}, 0.15),
			// The aim is the same cost; the margin is for noise in so small a figure.
			r.compare("the same cost at 65536 QPNs as at 1", captureCase{rocecap, mostQPNs}, captureCase{rocecap, fewQPNs}, 1.2),
			target{name: rocecap.name + ": memory with default buffers", measured: memory, reference: 128, unit: "MiB", limit: 1},
		)
	}
	return targets
}

func (r captureResults) compare(name string, ours, reference captureCase, limit float64) target {
	t := target{
		name:     ours.tool.name + ": " + name,
		measured: r.added(ours).median(), reference: r.added(reference).median(), unit: "ns", limit: limit,
	}
	switch {
	case r.lost(ours) > 0:
		t.void = framesLost
	case r.filterOutside(reference):
		t.void = reference.tool.name + " did not filter in the kernel"
	}
	return t
}
