//go:build linux

package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"time"
)

// markOffset is the last byte of the source MAC, which tells a frame's turn.
const markOffset = 11

// runningTool is a tool that keeps running on a wire of its own, and is sent
// traffic in turns. That spares each round the tool's start and its last wait.
type runningTool struct {
	tool    *tool
	job     job
	wire    *wire
	process *process

	turns  []time.Duration // the process's CPU time for each
	inTurn bool
	// used and size are its CPU time and its file's length at the last look.
	used time.Duration
	size int64

	// written counts the file's frames by their mark, once the tool has finished.
	written [256]int
}

// comparison is the tools of one comparison, and the frames that they are sent.
type comparison struct {
	tools []*runningTool
	burst [][]byte
}

func mirrorBurst(size int) [][]byte {
	return sendFrames(scatteredQPNs(captureFlows), captureBurst, size)
}

// startComparison starts the tools, with their files in dir. The caller must call close.
func (s *setup) startComparison(ctx context.Context, tools []*tool, size int, j job, dir string) (*comparison, error) {
	l := &comparison{burst: mirrorBurst(size)}
	for i, t := range tools {
		j.file = filepath.Join(dir, fmt.Sprintf("tool%d.pcap", i))
		st := &runningTool{tool: t, job: j}
		err := st.start(ctx, s, size)
		if err == nil {
			l.tools = append(l.tools, st)
			continue
		}
		st.close()
		if t != xdpdump || ctx.Err() != nil {
			l.close()
			return nil, fmt.Errorf("%s: %w", t.name, err)
		}
		// It needs much of the kernel, and takes no frames larger than a page.
		fmt.Fprintf(s.out, "xdpdump cannot run here at %d bytes, and is left out: %s\n", size, strings.Join(strings.Fields(err.Error()), " "))
	}
	return l, nil
}

func (st *runningTool) start(ctx context.Context, s *setup, size int) error {
	argv, err := st.tool.command(s, st.job)
	if err != nil {
		return err
	}
	if st.wire, err = newWireFor(size); err != nil {
		return err
	}
	if st.process, err = s.startProcess(st.wire.net.Start, argv); err != nil {
		return err
	}
	return st.process.awaitReady(ctx, st.tool.ready)
}

func (st *runningTool) close() {
	if st.process != nil {
		st.process.Kill()
	}
	if st.wire != nil {
		st.wire.close()
	}
	_ = os.Remove(st.job.file) // its folder is removed in any case
}

func (l *comparison) close() {
	for _, st := range l.tools {
		st.close()
	}
}

// marked returns the burst, with a mark that its frames are counted under.
func (l *comparison) marked(mark int) [][]byte {
	for _, frame := range l.burst {
		frame[markOffset] = byte(mark)
	}
	return l.burst
}

func (st *runningTool) beginTurn() (err error) {
	st.turns, st.inTurn = append(st.turns, 0), true
	st.used, err = st.process.cpuTime()
	return err
}

// charge adds each tool's CPU time since the last call to its latest turn,
// unless the tool was only waiting for the others.
func (l *comparison) charge() error {
	for _, st := range l.tools {
		if len(st.turns) == 0 {
			continue
		}
		info, err := os.Stat(st.job.file)
		if err != nil {
			return err
		}
		used, err := st.process.cpuTime()
		if err != nil {
			return st.process.failure(err.Error())
		}
		if st.inTurn || info.Size() != st.size {
			st.turns[len(st.turns)-1] += used - st.used
		}
		st.used, st.size, st.inTurn = used, info.Size(), false
	}
	return nil
}

// awaitWrites gives the tools time to write what they hold.
func (l *comparison) awaitWrites() error {
	start := time.Now()
	for _, st := range l.tools {
		for time.Since(start) < st.tool.holds {
			time.Sleep(10 * pollInterval)
			if err := l.charge(); err != nil {
				return err
			}
		}
	}
	return nil
}

// finish stops the tools, and counts what their files hold.
func (l *comparison) finish() error {
	if err := l.awaitWrites(); err != nil {
		return err
	}
	for _, st := range l.tools {
		if err := errors.Join(st.process.stop(), st.count(min(st.job.snap, len(l.burst[0])))); err != nil {
			return fmt.Errorf("%s: %w", st.tool.name, err)
		}
	}
	return nil
}

func (st *runningTool) count(length int) error {
	return eachFrame(st.job.file, func(frame []byte) error {
		if len(frame) != length {
			return fmt.Errorf("a frame in its file has %d bytes and not %d", len(frame), length)
		}
		st.written[frame[markOffset]]++
		return nil
	})
}

// controls is a wire with no capture for each kind of tool.
type controls map[xdpVerdict]*wire

func newControls(size int) (controls, error) {
	c := controls{}
	for _, verdict := range []xdpVerdict{noXDP, xdpDrop, xdpPass} {
		w, err := newWireFor(size)
		if err == nil {
			c[verdict] = w
			if verdict != noXDP {
				err = w.attachEmptyXDP(verdict)
			}
		}
		if err != nil {
			c.close()
			return nil, err
		}
	}
	return c, nil
}

func (c controls) close() {
	for _, w := range c {
		w.close()
	}
}
