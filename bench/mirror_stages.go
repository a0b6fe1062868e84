//go:build linux

package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"time"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/rocecap/rocecap/filter"
	"github.com/rocecap/rocecap/internal/capfile"
	"github.com/rocecap/rocecap/internal/host/netlab"
	"github.com/rocecap/rocecap/loader"
	"github.com/rocecap/rocecap/packet"
	"github.com/rocecap/rocecap/ring"
)

// The stages of a frame's way from the hook to the file.
const (
	stageHook = iota
	stageCopy
	stageDrain
	stageEncode
	stageWrite
	stageCount
)

func mirrorStages(ctx context.Context, s *setup) error {
	fmt.Fprint(s.out, `
The stages of --mirror with xdp, from its own packages run inside this program, in ns a frame.
  hook    core, with a filter that selects nothing
  copy    what selecting every frame adds to that: the stamp, the copy into the ring and the wake-ups
  drain   the reading thread's CPU time in ring.Reader.Read, with its waking
  encode  its time in the pcapng writer, where most of a frame's bytes are first read, less the write calls
  write   its time in those calls, to tmpfs
`)
	rows := [][]string{{"Snap", "frame", "hook", "copy", "drain", "encode", "write"}}
	for _, snap := range []int{captureSnap, wholeSnap} {
		for _, size := range mirrorSizes {
			stages, err := s.measureStages(ctx, size, snap)
			if err != nil {
				return fmt.Errorf("the stages at %d bytes: %w", size, err)
			}
			row := []string{packet.Snap(snap).String(), strconv.Itoa(size)}
			for _, stage := range stages {
				row = append(row, stage.String())
			}
			rows = append(rows, row)
		}
	}
	return printTable(s.out, rows)
}

// pipeline is a capture whose stages can be timed apart.
type pipeline struct {
	probe  *loader.Probe
	reader *ring.Reader
	file   *os.File
	spent  [stageCount]time.Duration
}

func (s *setup) measureStages(ctx context.Context, size, snap int) (stages [stageCount]sample, err error) {
	control, err := newControls(size)
	if err != nil {
		return stages, err
	}
	defer control.close()
	watched, err := newWireFor(size)
	if err != nil {
		return stages, err
	}
	defer watched.close()
	p, err := attachPipeline(watched, filepath.Join(s.dir, "stages.pcapng"))
	if err != nil {
		return stages, err
	}
	defer func() { err = errors.Join(err, os.Remove(p.file.Name())) }()

	burst, bursts := mirrorBurst(size), burstsInTurn(size, snap)
	coreWith := func(expression string) (time.Duration, error) {
		f, err := filter.Parse(expression)
		if err != nil {
			return 0, err
		}
		// The programs are bound to the interface by its index in the namespace.
		selections := []loader.Selection{{Filter: f, Snap: packet.Snap(snap)}}
		if err := watched.net.Do(func() error { return p.probe.Select(selections) }); err != nil {
			return 0, err
		}
		sent, err := s.offer(ctx, watched, control[xdpDrop], burst, bursts)
		return sent.watched - sent.control, err
	}
	frames := bursts * len(burst)
	for range s.rounds {
		p.spent = [stageCount]time.Duration{}
		if p.spent[stageHook], err = coreWith("qpn 1"); err != nil {
			return stages, err
		}
		if err := s.warmPages(int64(frames * min(size, snap))); err != nil {
			return stages, err
		}
		drained := make(chan error, 1)
		go func() { drained <- netlab.OnCPU(s.machine.toolCPU, func() error { return p.drain(frames) }) }()
		core, err := coreWith("")
		if err = errors.Join(err, <-drained); err != nil {
			return stages, err
		}
		p.spent[stageCopy] = core - p.spent[stageHook]
		for i, spent := range p.spent {
			stages[i] = append(stages[i], float64(spent)/float64(frames))
		}
	}
	return stages, nil
}

// attachPipeline leaves it to the wire to close what it opens.
func attachPipeline(w *wire, path string) (*pipeline, error) {
	p := new(pipeline)
	return p, w.net.Do(func() error {
		near, err := netlink.LinkByName(netlab.Near)
		if err != nil {
			return err
		}
		target := loader.Target{Index: near.Attrs().Index, Name: netlab.Near, Mode: loader.ModeMirror}
		if p.probe, err = loader.Load(loader.Options{Targets: []loader.Target{target}}); err != nil {
			return err
		}
		w.closers = append(w.closers, p.probe)
		if p.reader, err = ring.NewReader(p.probe.Rings(), 1); err != nil {
			return err
		}
		w.closers = append(w.closers, p.reader)
		if p.file, err = os.Create(path); err != nil {
			return err
		}
		w.closers = append(w.closers, p.file)
		return p.probe.Attach()
	})
}

// drain takes that many frames to the file. The thread must be locked.
func (p *pipeline) drain(frames int) error {
	header := capfile.Header{Interfaces: []packet.Interface{{Name: netlab.Near, Link: packet.LinkEthernet}}}
	writer, err := capfile.NewWriter(p, capfile.Pcapng, header)
	p.spent[stageWrite] = 0
	var batch packet.Batch
	for deadline := time.Now().Add(stopTimeout); frames > 0 && err == nil; frames -= len(batch.Frames) {
		if time.Now().After(deadline) {
			return fmt.Errorf("%d frames never came", frames)
		}
		p.time(stageDrain, func() { err = p.reader.Read(&batch) })
		p.time(stageEncode, func() { writer.WriteFrames(batch.Frames) })
	}
	if err != nil {
		return err
	}
	p.time(stageEncode, func() { err = writer.Flush() })
	p.spent[stageEncode] -= p.spent[stageWrite]
	return err
}

func (p *pipeline) Write(b []byte) (n int, err error) {
	p.time(stageWrite, func() { n, err = p.file.Write(b) })
	return n, err
}

func (p *pipeline) time(stage int, work func()) {
	before, _ := readClock(unix.CLOCK_THREAD_CPUTIME_ID) // A thread's own clock is always there.
	work()
	after, _ := readClock(unix.CLOCK_THREAD_CPUTIME_ID)
	p.spent[stage] += after - before
}
