//go:build linux

package main

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/rocecap/rocecap/internal/capfile"
	"github.com/rocecap/rocecap/internal/testing/rcsim"
	"github.com/rocecap/rocecap/packet"
	"github.com/rocecap/rocecap/roce"
)

const (
	fileFrames      = 1_000_000
	fileConnections = 64
	// tsharkShare is the part of the file that tshark is timed on, as 1 in so many.
	tsharkShare = 10
)

// filesSuite measures read and analyze on simulated traffic.
func filesSuite(ctx context.Context, s *setup) error {
	fmt.Fprintf(s.out, "%d frames of %d connections: sends, writes, reads and atomics of up to 4 frames, with 1 frame in 10,000 lost.\n", fileFrames, fileConnections)
	fmt.Fprintln(s.out, "Wall-clock milliseconds, files on tmpfs: median (quartiles).")
	var targets []target
	rows := [][]string{{"Input", "read -f -w", "tcpdump -r -w", "analyze"}}
	for _, input := range []fileInput{
		{"headers, pcapng", capfile.Pcapng, true}, {"headers, pcap", capfile.Pcap, true}, {"whole frames, pcap", capfile.Pcap, false},
	} {
		path := filepath.Join(s.dir, "input")
		qpns, err := input.save(path)
		if err != nil {
			return err
		}
		times, err := s.timeFileCommands(ctx, path, qpns)
		if err != nil {
			return err
		}
		rows = append(rows, []string{input.name, times[0].String(), times[1].String(), times[2].String()})
		targets = append(targets, target{name: "read / tcpdump: " + input.name, measured: times[0].median(), reference: times[1].median(), unit: "ms", limit: 1})
		if input.format == capfile.Pcapng {
			tshark, err := timeTshark(ctx, path)
			if err != nil {
				return err
			}
			fmt.Fprintf(s.out, "tshark is timed on the first 1/%d of the file, and all but its start-up is scaled: analyze is %.0f times as fast.\n",
				tsharkShare, tshark/times[2].median())
			targets = append(targets, target{name: "analyze / tshark: " + input.name, measured: times[2].median(), reference: tshark, unit: "ms", limit: 0.01})
		}
	}
	memory, err := s.fileMemoryTargets(ctx)
	if err != nil {
		return err
	}
	crowds, err := s.crowdTargets(ctx)
	if err != nil {
		return err
	}
	weeks, err := s.weekTargets(ctx)
	if err != nil {
		return err
	}
	return errors.Join(printTable(s.out, rows), printTargets(s.out, slices.Concat(targets, memory, crowds, weeks)))
}

type fileInput struct {
	name    string
	format  capfile.Format
	headers bool
}

func (in fileInput) save(path string) ([]uint32, error) {
	file, err := os.Create(path)
	if err != nil {
		return nil, err
	}
	qpns, err := in.write(file, fileFrames)
	return qpns, errors.Join(err, file.Close())
}

// write writes exactly so many frames, and returns the first eight QPNs that they are sent to.
func (in fileInput) write(out io.Writer, frames int) (qpns []uint32, err error) {
	w, err := capfile.NewWriter(out, in.format, capfile.Header{Interfaces: []packet.Interface{{Name: "sim0", Link: packet.LinkEthernet}}})
	if err != nil {
		return nil, err
	}
	const leastFramesAMessage = 3
	config := rcsim.Config{
		Seed: 1, Connections: fileConnections, Hosts: 4, Messages: frames/fileConnections/leastFramesAMessage + 1,
		CM: true, Loss: [2]float64{1e-4, 1e-4}, Headers: in.headers,
	}
	if in.headers { // the same frames, with less payload to make and throw away
		config.MTU, config.MaxSize = roce.MTU256, 1024
	}
	var p roce.Packet
	written, seen := 0, map[uint32]bool{1: true}
	rcsim.Stream(config, func(side rcsim.Side, f *packet.Frame) {
		if side != rcsim.A || written == frames {
			return
		}
		if len(qpns) < 8 && p.Parse(f.Data) && !seen[p.QPN] {
			seen[p.QPN], qpns = true, append(qpns, p.QPN)
		}
		w.WriteFrames([]packet.Frame{*f})
		written++
	})
	if written < frames {
		return nil, fmt.Errorf("the simulation gave %d frames of %d", written, frames)
	}
	return qpns, w.Close(time.Now(), []capfile.Counts{{Missed: packet.Exactly(0)}})
}

// timeFileCommands times read, tcpdump and analyze, and checks that the first two select alike.
func (s *setup) timeFileCommands(ctx context.Context, path string, qpns []uint32) (times [3]sample, err error) {
	list := make([]string, len(qpns))
	for i, qpn := range qpns {
		list[i] = strconv.Itoa(int(qpn))
	}
	ours, theirs := filepath.Join(s.dir, "ours.pcapng"), filepath.Join(s.dir, "theirs.pcap")
	commands := [][]string{
		{s.rocecap, "read", path, "-f", "qpn " + strings.Join(list, ","), "-w", ours},
		{"tcpdump", "-r", path, "-n", "-Z", "root", "-w", theirs, pcapFilter(qpns)},
		{s.rocecap, "analyze", path},
	}
	err = s.interleave(ctx, len(commands), func(_, i int) error {
		if outputs := []string{ours, theirs}; i < len(outputs) {
			_ = os.Remove(outputs[i]) // or emptying the last round's would be timed too
		}
		took, err := timeCommand(ctx, commands[i]...)
		times[i] = append(times[i], took)
		return err
	})
	if err != nil {
		return times, err
	}
	var selected [2]int
	for i, file := range []string{ours, theirs} {
		lines, err := exec.CommandContext(ctx, s.rocecap, "read", file, "-f", "not cm").Output()
		if err != nil {
			return times, fmt.Errorf("read %s: %w", file, err)
		}
		selected[i] = bytes.Count(lines, []byte("\n"))
	}
	if selected[0] != selected[1] || selected[0] == 0 {
		return times, fmt.Errorf("read selected %d frames, and tcpdump %d", selected[0], selected[1])
	}
	return times, nil
}

// timeTshark estimates the milliseconds for the whole file.
func timeTshark(ctx context.Context, path string) (float64, error) {
	fields := func(frames int) (float64, error) {
		return timeCommand(ctx, "tshark", "-n", "-r", path, "-c", strconv.Itoa(frames), "-T", "fields",
			"-e", "ip.src", "-e", "ip.dst", "-e", "infiniband.bth.opcode", "-e", "infiniband.bth.destqp", "-e", "infiniband.bth.psn")
	}
	_, coldErr := fields(1)
	start, startErr := fields(1)
	part, partErr := fields(fileFrames / tsharkShare)
	return start + (part-start)*tsharkShare, cmp.Or(coldErr, startErr, partErr)
}

func timeCommand(ctx context.Context, argv ...string) (milliseconds float64, err error) {
	var messages strings.Builder
	cmd := exec.CommandContext(ctx, argv[0], argv[1:]...)
	cmd.Stderr = &messages
	start := time.Now()
	if err := cmd.Run(); err != nil {
		return 0, fmt.Errorf("%s: %w: %.2000s", argv[0], err, messages.String())
	}
	return time.Since(start).Seconds() * 1000, nil
}

// memoryNoise is what the garbage collector's timing alone may add.
const memoryNoise = 1.1

func (s *setup) fileMemoryTargets(ctx context.Context) (targets []target, err error) {
	commands := [][]string{{"read", "-", "-w", os.DevNull}, {"analyze", "-"}}
	var peaks [2][]float64
	for i, frames := range []int{fileFrames, 10 * fileFrames} {
		write := func(out io.Writer) error {
			_, err := fileInput{format: capfile.Pcapng, headers: true}.write(out, frames)
			return err
		}
		if peaks[i], err = s.streamedPeaks(ctx, commands, nil, write); err != nil {
			return nil, err
		}
	}
	for i, command := range commands {
		targets = append(targets, target{
			name: command[0] + " memory: ten times the frames / once", measured: peaks[1][i], reference: peaks[0][i], unit: "KiB", limit: memoryNoise,
		})
	}
	return targets, nil
}

// streamedPeaks pipes one stream to all the commands, and returns their peak resident KiB.
func (s *setup) streamedPeaks(ctx context.Context, commands [][]string, stdout io.Writer, write func(io.Writer) error) ([]float64, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	var pipes []io.WriteCloser
	var writers []io.Writer
	var running []*exec.Cmd
	for _, args := range commands {
		cmd := exec.CommandContext(ctx, s.rocecap, args...)
		cmd.Stdout, cmd.Stderr = stdout, os.Stderr
		pipe, err := cmd.StdinPipe()
		if err = cmp.Or(err, cmd.Start()); err != nil {
			return nil, err
		}
		pipes, writers, running = append(pipes, pipe), append(writers, pipe), append(running, cmd)
	}
	err := write(io.MultiWriter(writers...))
	var peaks []float64
	for i, cmd := range running {
		peak := peakKiB(cmd.Process.Pid)
		closeErr := pipes[i].Close()
		peaks = append(peaks, max(peak, peakUntilExit(cmd.Process.Pid)))
		err = errors.Join(err, closeErr, cmd.Wait())
	}
	return peaks, err
}

// peakKiB returns a child's peak resident size so far, or 0 once it has ended.
// The peak that wait4 gives includes this process's own, from before the exec.
func peakKiB(pid int) float64 {
	return float64(kibibytes(procField(fmt.Sprintf("/proc/%d/status", pid), "VmHWM")) >> 10)
}

// peakUntilExit returns the last peakKiB of a child.
func peakUntilExit(pid int) (peak float64) {
	for now := peakKiB(pid); now > 0; now = peakKiB(pid) {
		peak = now
		time.Sleep(time.Millisecond)
	}
	return peak
}
