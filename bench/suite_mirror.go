//go:build linux

package main

import (
	"cmp"
	"context"
	"fmt"
	"path/filepath"
	"slices"
	"strconv"

	"github.com/rocecap/rocecap/internal/host/netlab"
)

const (
	wholeSnap = 9216
	// A turn has this many bursts, or fewer if they would add more than turnBytes to the file.
	turnBursts = 64
	turnBytes  = 24 << 20
)

var (
	mirrorSizes = []int{90, 1084, 4170}
	mirrorOurs  = []*tool{rocecapTC, mirrorXDP, mirrorAFXDP}
	mirrorPeers = []*tool{tcpdump, netsniff, dumpcap, xdpdump}
	mirrorTools = slices.Concat(mirrorOurs, mirrorPeers)
)

// mirrorSuite compares the tools as the collector on a mirror port.
func mirrorSuite(ctx context.Context, s *setup) error {
	if err := s.printVersions(mirrorPeers...); err != nil {
		return err
	}
	for _, part := range []func(context.Context, *setup) error{mirrorCosts, mirrorDiskRates, mirrorOnOneCore, mirrorStages} {
		if err := part(ctx, s); err != nil {
			return err
		}
	}
	return nil
}

func burstsInTurn(size, snap int) int {
	return min(turnBursts, turnBytes/(captureBurst*min(size, snap)))
}

// cost is what a tool added for each frame, in nanoseconds, in each round.
type cost struct {
	tool                           *tool
	added, core, process, baseline sample
	sent, lost                     int
}

func mirrorCosts(ctx context.Context, s *setup) error {
	fmt.Fprintf(s.out, `
RoCEv2 frames of %d QPs on veth, %d a second in bursts of %d; headers are -s %d; files on tmpfs.
rocecap has its default buffers, xdpdump its fixed ones, the others %d MiB. Frames are sent and received on CPU %d.
The tools run on CPU %d, each with a pair of its own, and are sent frames in turns.
  core      the sending thread's %s, less the baseline
  baseline  the same, for alternate bursts on a pair with no capture. On veth any XDP program makes the kernel copy
            the frame, so for XDP tools that pair has an empty one. It passes frames for xdpdump. For --mirror it drops
            them, as --mirror does: neither that copy nor the work spared the stack is counted
  process   all the tool's threads, during its turn and whenever its file grows before the next
  added     core + process
Times are ns a frame: the median of %d interleaved rounds, with the quartiles in brackets.
`, captureFlows, s.rate, captureBurst, captureSnap, peerBufferMiB, s.machine.senderCPU, s.machine.toolCPU, s.machine.senderClockName, s.rounds)

	rows := [][]string{{"Kept", "frame", "tool", "added", "core", "process", "baseline", "lost"}}
	var targets []target
	for _, c := range []struct {
		name  string
		snap  int
		limit float64
	}{{"headers", captureSnap, 0.5}, {"whole", wholeSnap, 0.7}} {
		for _, size := range mirrorSizes {
			costs, err := s.measureCosts(ctx, size, c.snap)
			if err != nil {
				return fmt.Errorf("%s, %d bytes: %w", c.name, size, err)
			}
			for _, k := range costs {
				rows = append(rows, []string{
					c.name, strconv.Itoa(size), k.tool.name, k.added.String(), k.core.String(), k.process.String(),
					fmt.Sprintf("%.0f", k.baseline.median()), fmt.Sprintf("%d of %d", k.lost, k.sent),
				})
			}
			targets = append(targets, costTargets(fmt.Sprintf("%s, %d bytes", c.name, size), costs, c.limit)...)
		}
	}
	return cmp.Or(printTable(s.out, rows), printTargets(s.out, targets))
}

// costTargets compares each source of rocecap with the cheapest other tool. A peer that lost
// frames still counts, since losing them only made it cheaper.
func costTargets(name string, costs []cost, limit float64) (targets []target) {
	ours, peers := costs[:len(mirrorOurs)], costs[len(mirrorOurs):]
	best := slices.MinFunc(peers, func(a, b cost) int { return cmp.Compare(a.added.median(), b.added.median()) })
	for _, k := range ours {
		t := target{
			name:     fmt.Sprintf("%s: %s, against %s", k.tool.name, name, best.tool.name),
			measured: k.added.median(), reference: best.added.median(), unit: "ns", limit: limit,
		}
		if k.lost > 0 {
			t.void = framesLost
		}
		targets = append(targets, t)
	}
	return targets
}

func (s *setup) measureCosts(ctx context.Context, size, snap int) ([]cost, error) {
	control, err := newControls(size)
	if err != nil {
		return nil, err
	}
	defer control.close()
	l, err := s.startComparison(ctx, mirrorTools, size, job{snap: snap}, s.dir)
	if err != nil {
		return nil, err
	}
	defer l.close()

	bursts := burstsInTurn(size, snap)
	frames := float64(bursts * captureBurst)
	costs := make([]cost, len(l.tools))
	err = s.interleave(ctx, len(l.tools), func(_, i int) error {
		st, k := l.tools[i], &costs[i]
		if err := cmp.Or(s.warmPages(int64(frames)*int64(min(size, snap))), st.beginTurn()); err != nil {
			return err
		}
		sent, err := s.offer(ctx, st.wire, control[st.tool.xdp], l.marked(0), bursts)
		k.core = append(k.core, float64(sent.watched-sent.control)/frames)
		k.baseline = append(k.baseline, float64(sent.control)/frames)
		k.sent += int(frames)
		return cmp.Or(err, l.charge())
	})
	if err != nil {
		return nil, err
	}
	if err := l.finish(); err != nil {
		return nil, err
	}
	for i, st := range l.tools {
		k := &costs[i]
		k.tool, k.lost = st.tool, k.sent-st.written[0]
		for round, core := range k.core {
			process := float64(st.turns[round]) / frames
			k.process, k.added = append(k.process, process), append(k.added, core+process)
		}
	}
	return costs, nil
}

// warmPages leaves free memory that has just been used, for a file that is about
// to grow. A virtual machine's first touch of a page costs more than writing it.
func (s *setup) warmPages(frameBytes int64) error {
	return netlab.OnCPU(s.machine.toolCPU, func() error {
		_, err := plainWriteRate(filepath.Join(s.dir, "warm"), frameBytes*3/2)
		return err
	})
}
