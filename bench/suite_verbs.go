//go:build linux

package main

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"os"
	"os/exec"

	"github.com/rocecap/rocecap/internal/testing/standin"
	"github.com/rocecap/rocecap/packet"
)

const verbsFrameSize, verbsLongFrame = 128, 4096

// verbsSuite measures the verbs source against loops that take one completion at a time, and what it copies.
func verbsSuite(ctx context.Context, s *setup) error {
	if err := verbsReaders(ctx, s); err != nil {
		return err
	}
	return verbsCopies(ctx, s)
}

func bootFlood(frameSize int) (*standin.Machine, error) {
	return bootLap(&lap{frames: sendFrames(scatteredQPNs(16), 256, frameSize)})
}

func bootLap(l *lap) (*standin.Machine, error) {
	device := standin.ConnectX5(0)
	device.Ports[0].MTU = 4200
	device.Ports[0].Feed = standin.Feed{Frames: l.frames, PSNStep: l.psnStep, Total: math.MaxInt, Flood: true}
	return standin.Boot(standin.Host{Devices: []standin.Device{device}})
}

// verbsCopies has the stand-in count the bytes that would cross PCIe for the receives that rocecap posts.
func verbsCopies(ctx context.Context, s *setup) (err error) {
	host, err := bootFlood(verbsLongFrame)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, host.Close()) }()
	snaps := []packet.Snap{packet.SnapFull, packet.SnapHeaders}
	copied, rates := make([]sample, len(snaps)), make([]sample, len(snaps))
	err = s.interleave(ctx, len(snaps), func(_, i int) error {
		reading, err := runVerbsReader(ctx, host, verbsReader{Name: batchedReader, Snap: snaps[i]})
		if err != nil {
			return err
		}
		progress, err := host.Progress("mlx5_0", 1)
		copied[i] = append(copied[i], float64(progress.Bytes)/float64(progress.Delivered))
		rates[i] = append(rates[i], float64(reading.Frames)/reading.Elapsed.Seconds()/1e3)
		return err
	})
	if err != nil {
		return err
	}
	fmt.Fprintf(s.out, `
Modelled, not measured on a NIC: the stand-in counts what it writes of each %d-byte frame, a completion of 64 bytes, and 16
for each scatter entry. It takes data for a null memory region to stay on the card, and leaves out PCIe's own framing.
`, verbsLongFrame)
	rows := [][]string{{"Snap", "PCIe bytes a frame (modelled)", "thousand frames a second"}}
	for i, snap := range snaps {
		rows = append(rows, []string{snap.String(), fmt.Sprintf("%.0f", copied[i].median()), rates[i].String()})
	}
	if err := printTable(s.out, rows); err != nil {
		return err
	}
	return printTargets(s.out, []target{{
		name:     "An eighth of the PCIe bytes with headers only (modelled)",
		measured: copied[1].median(), reference: copied[0].median(), unit: "bytes a frame", limit: 1.0 / 8,
	}})
}

func verbsReaders(ctx context.Context, s *setup) (err error) {
	host, err := bootFlood(verbsFrameSize)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, host.Close()) }()

	// A first run tells how deep rocecap's queue is, so that all have the same.
	if _, err := runVerbsReader(ctx, host, verbsReader{Name: batchedReader}); err != nil {
		return err
	}
	first, err := host.Report()
	if err != nil {
		return err
	}
	fmt.Fprintf(s.out, `A software ceiling: there is no NIC. A stand-in libibverbs fills the queue's %d buffers with %d-byte frames
on the reader's own thread, and that is counted. The Go readers stamp, decode and filter (%s)
each frame, and write nothing. Median (quartiles) of %d rounds of %v.
`, first.Depth, verbsFrameSize, verbsFilter, s.rounds, verbsWindow)

	names := []string{batchedReader, plainGoReader, plainCReader}
	readings := make([][]verbsReading, len(names))
	err = s.interleave(ctx, len(names), func(_, i int) error {
		reading, err := runVerbsReader(ctx, host, verbsReader{Name: names[i], Slots: first.Depth})
		readings[i] = append(readings[i], reading)
		return err
	})
	if err != nil {
		return err
	}
	if report, err := host.Report(); err != nil || len(report.Violations) > 0 {
		return errors.Join(err, fmt.Errorf("libibverbs was misused: %q", report.Violations))
	}
	return printVerbs(s, names, readings)
}

func runVerbsReader(ctx context.Context, host *standin.Machine, reader verbsReader) (reading verbsReading, err error) {
	request, err := json.Marshal(reader)
	if err != nil {
		return reading, err
	}
	var out bytes.Buffer
	cmd := exec.CommandContext(ctx, "/proc/self/exe")
	cmd.Env, cmd.Stdout, cmd.Stderr = append(os.Environ(), readerVariable+"="+string(request)), &out, os.Stderr
	if err = host.Run(cmd); err == nil {
		err = json.Unmarshal(out.Bytes(), &reading)
	}
	if err == nil && reading.Frames == 0 {
		err = errors.New("no frame came")
	}
	if err != nil {
		return reading, fmt.Errorf("%s: %w", reader.Name, err)
	}
	return reading, nil
}

func printVerbs(s *setup, names []string, readings [][]verbsReading) error {
	rows := [][]string{{"Reader", "thousand frames a second", "rocecap is", "allocations a frame"}}
	rates := make([]sample, len(names))
	for i, name := range names {
		var frames, allocations uint64
		for _, r := range readings[i] {
			rates[i] = append(rates[i], float64(r.Frames)/r.Elapsed.Seconds()/1e3)
			frames, allocations = frames+r.Frames, allocations+r.Allocations
		}
		rows = append(rows, []string{
			name, rates[i].String(), fmt.Sprintf("%.2f times", rates[0].median()/rates[i].median()),
			fmt.Sprintf("%.6f", float64(allocations)/float64(frames)),
		})
	}
	if err := printTable(s.out, rows); err != nil {
		return err
	}
	return printTargets(s.out, []target{{
		name:     "3 times the rate of one at a time in Go",
		measured: 1e6 / rates[0].median(), reference: 1e6 / rates[1].median(), unit: "ns a frame", limit: 1.0 / 3,
	}})
}
