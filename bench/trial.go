//go:build linux

package main

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"time"

	"github.com/google/gopacket"
	"github.com/google/gopacket/pcapgo"
)

// trial is one run of one tool under live traffic.
type trial struct {
	tool             *tool
	job              job
	watched, control *wire
	burst            [][]byte
	bursts           int
	matches          bool // whether the job's filter selects the burst
	// probes match the filter and are sent once the measuring is over, to show
	// that a tool which wrote nothing was capturing all the same.
	probes [][]byte
}

// outcome is what a trial found. Times are in nanoseconds a frame.
type outcome struct {
	baseline      float64 // the sending and receiving core, with no capture
	core          float64 // what the capture added to that
	process       float64
	rate          float64 // frames a second
	lost          int
	memory        int64
	filterOutside bool // the kernel did not take the filter
}

func (t *trial) frames() int { return len(t.burst) * t.bursts }

func (t *trial) run(ctx context.Context, s *setup) (outcome, error) {
	argv, err := t.tool.command(s, t.job)
	if err != nil {
		return outcome{}, err
	}
	p, err := s.startProcess(t.watched.net.Start, argv)
	if err != nil {
		return outcome{}, err
	}
	defer p.Kill()
	if err := p.awaitReady(ctx, t.tool.ready); err != nil {
		return outcome{}, err
	}
	o, err := t.measure(ctx, s, p)
	if err != nil {
		return o, p.failure(err.Error())
	}
	if len(t.probes) > 0 {
		if err := t.watched.sender.Send(t.probes...); err != nil {
			return o, err
		}
		time.Sleep(t.tool.holds)
	}
	if err := p.stop(); err != nil {
		return o, err
	}
	if o.lost, err = t.countLost(); err != nil {
		return o, p.failure(err.Error())
	}
	return o, os.Remove(t.job.file)
}

func (t *trial) measure(ctx context.Context, s *setup, p *process) (o outcome, err error) {
	if t.tool.socket {
		length, err := socketFilterLength(p.PID())
		if err != nil {
			return o, err
		}
		o.filterOutside = length <= 1 // one instruction passes all or nothing
	}
	before, err := p.cpuTime()
	if err != nil {
		return o, err
	}
	sent, err := s.offer(ctx, t.watched, t.control, t.burst, t.bursts)
	if err != nil {
		return o, err
	}
	after, err := p.cpuTime()
	if err == nil && (t.matches || o.filterOutside) {
		after, err = t.cpuTimeWhenDrained(p)
	}
	if err != nil {
		return o, err
	}
	frames := float64(t.frames())
	o.baseline = float64(sent.control) / frames
	o.core = float64(sent.watched-sent.control) / frames
	o.process = float64(after-before) / frames
	o.rate = frames / sent.elapsed.Seconds()
	o.memory, err = p.memory.peak()
	return o, err
}

// cpuTimeWhenDrained waits for the tool to write what it holds, and returns its
// CPU time as of the file's last growth: the idle wait after that is not charged.
func (t *trial) cpuTimeWhenDrained(p *process) (used time.Duration, err error) {
	size := int64(-1)
	for start, grewAt := time.Now(), time.Now(); time.Since(start) < t.tool.holds || time.Since(grewAt) < 10*pollInterval; {
		time.Sleep(pollInterval)
		info, err := os.Stat(t.job.file)
		if err != nil {
			return 0, err
		}
		if info.Size() == size {
			continue
		}
		size, grewAt = info.Size(), time.Now()
		if used, err = p.cpuTime(); err != nil {
			return 0, err
		}
	}
	return used, nil
}

// countLost compares the file with what was sent, and ignores the tool's own counts.
func (t *trial) countLost() (int, error) {
	written, err := countFrames(t.job.file, min(t.job.snap, len(t.burst[0])))
	if err != nil {
		return 0, fmt.Errorf("read its file: %w", err)
	}
	due := len(t.probes)
	if t.matches {
		due += t.frames()
	}
	if written > due || !t.matches && written < due {
		return 0, fmt.Errorf("it wrote %d frames where its filter selects %d", written, due)
	}
	return due - written, nil
}

// countFrames counts the frames of a pcap or pcapng file, which must all have
// been cut to the same length.
func countFrames(path string, length int) (count int, err error) {
	err = eachFrame(path, func(frame []byte) error {
		if count++; len(frame) != length {
			return fmt.Errorf("frame %d has %d bytes and not %d", count, len(frame), length)
		}
		return nil
	})
	return count, err
}

func eachFrame(path string, visit func([]byte) error) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer func() { _ = file.Close() }()
	input := bufio.NewReaderSize(file, 1<<20)
	var frames gopacket.ZeroCopyPacketDataSource
	if magic, _ := input.Peek(4); string(magic) == "\n\r\r\n" {
		frames, err = pcapgo.NewNgReader(input, pcapgo.DefaultNgReaderOptions)
	} else {
		frames, err = pcapgo.NewReader(input)
	}
	if err != nil {
		return err
	}
	for err == nil {
		var frame []byte
		if frame, _, err = frames.ZeroCopyReadPacketData(); err == nil {
			err = visit(frame)
		}
	}
	if errors.Is(err, io.EOF) {
		return nil
	}
	return err
}
