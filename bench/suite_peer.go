//go:build linux

package main

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"time"

	"github.com/rocecap/rocecap/internal/capfile"
	"github.com/rocecap/rocecap/internal/testing/rcsim"
	"github.com/rocecap/rocecap/packet"
	"github.com/rocecap/rocecap/roce"
)

const (
	peerFrames      = 10_000_000
	peerConnections = 10_000
	peerMemoryKiB   = 256 << 10
)

// peerRuns is what one binary took in each round, and what it printed.
type peerRuns struct {
	name, binary    string
	wall, cpu, peak sample
	output          []byte
}

// peerSuite measures analyze --peer on the two ends of simulated traffic.
func peerSuite(ctx context.Context, s *setup) (err error) {
	fmt.Fprintf(s.out, "%d frames at each end, headers only, of %d connections with their ACKs, with 1 frame in 10,000 lost.\n", peerFrames, peerConnections)
	fmt.Fprintf(s.out, "The captures are on tmpfs, and the temporary file is in %s: median (quartiles).\n", s.disk)
	ends := [2]string{filepath.Join(s.dir, "a.pcapng"), filepath.Join(s.dir, "b.pcapng")}
	defer func() { err = errors.Join(err, os.RemoveAll(ends[0]), os.RemoveAll(ends[1])) }()
	for side, path := range ends {
		if err := saveEnd(path, rcsim.Side(side)); err != nil {
			return err
		}
	}
	runs := []*peerRuns{{name: "rocecap", binary: s.rocecap}}
	if s.baseline != "" {
		runs = append(runs, &peerRuns{name: "baseline", binary: s.baseline})
	}
	if err := s.interleave(ctx, len(runs), func(_, i int) error { return runs[i].measure(ctx, ends, s.disk) }); err != nil {
		return err
	}
	rows := [][]string{{"Binary", "wall-clock ms", "CPU ms", "peak KiB"}}
	for _, r := range runs {
		rows = append(rows, []string{r.name, r.wall.String(), r.cpu.String(), r.peak.String()})
		if err := r.check(); err != nil {
			return err
		}
	}
	ours := runs[0]
	targets := []target{
		{name: "--peer memory / 256 MiB", measured: slices.Max(ours.peak), reference: peerMemoryKiB, unit: "KiB", limit: 1},
		{name: "--peer CPU / the baseline's", measured: ours.cpu.median(), unit: "ms", limit: 1},
		{name: "--peer wall-clock time / the baseline's", measured: ours.wall.median(), unit: "ms", limit: 1},
	}
	if s.baseline == "" {
		targets[1].void, targets[2].void = noBaseline, noBaseline
	} else {
		targets[1].reference, targets[2].reference = runs[1].cpu.median(), runs[1].wall.median()
	}
	return errors.Join(printTable(s.out, rows), printTargets(s.out, targets))
}

// saveEnd writes exactly peerFrames frames of one side's view. The two sides' clocks are an hour apart.
func saveEnd(path string, side rcsim.Side) error {
	w, err := capfile.Create(path, capfile.Pcapng, capfile.Header{Interfaces: []packet.Interface{{Name: "sim0", Link: packet.LinkEthernet}}})
	if err != nil {
		return err
	}
	const leastFramesAMessage = 3
	config := rcsim.Config{
		Seed: 1, Connections: peerConnections, Hosts: 4, Messages: peerFrames/peerConnections/leastFramesAMessage + 1,
		CM: true, Loss: [2]float64{1e-4, 1e-4}, Headers: true, MTU: roce.MTU256, MaxSize: 1024, ClockOffset: time.Hour,
	}
	written, last := 0, int64(0)
	rcsim.Stream(config, func(at rcsim.Side, f *packet.Frame) {
		if at == side && written < peerFrames {
			w.WriteFrames([]packet.Frame{*f})
			written, last = written+1, f.Time
		}
	})
	if written < peerFrames {
		err = fmt.Errorf("the simulation gave %d frames of %d", written, peerFrames)
	}
	return errors.Join(err, w.Close(time.Unix(0, last), []capfile.Counts{{Missed: packet.Exactly(0)}}))
}

func (r *peerRuns) measure(ctx context.Context, ends [2]string, temporary string) error {
	var out bytes.Buffer
	cmd := exec.CommandContext(ctx, r.binary, "analyze", "--json", ends[0], "--peer", ends[1])
	cmd.Stdout, cmd.Stderr, cmd.Env = &out, os.Stderr, append(os.Environ(), "TMPDIR="+temporary)
	start := time.Now()
	if err := cmd.Start(); err != nil {
		return err
	}
	peak := peakUntilExit(cmd.Process.Pid)
	if err := cmd.Wait(); err != nil {
		return fmt.Errorf("%s: %w", r.binary, err)
	}
	r.wall = append(r.wall, time.Since(start).Seconds()*1000)
	r.cpu = append(r.cpu, (cmd.ProcessState.UserTime()+cmd.ProcessState.SystemTime()).Seconds()*1000)
	r.peak, r.output = append(r.peak, peak), out.Bytes()
	return nil
}

// check makes sure that the time was spent on a real comparison.
func (r *peerRuns) check() error {
	var report struct {
		Peer struct {
			Verdict string
			Matched int
			Lost    []struct{}
		}
	}
	if err := json.Unmarshal(r.output, &report); err != nil {
		return err
	}
	if report.Peer.Matched < peerFrames*99/100 || len(report.Peer.Lost) == 0 {
		return fmt.Errorf("%s matched %d frames: %s", r.binary, report.Peer.Matched, report.Peer.Verdict)
	}
	return nil
}
