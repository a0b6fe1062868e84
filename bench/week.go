//go:build linux

package main

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"time"

	"github.com/rocecap/rocecap/internal/testing/week"
)

const (
	weekFiles      = 20_160
	weekWindow     = 3 * time.Minute
	weekMemoryKiB  = 64 << 10
	weekBytesAFile = 2 << 10
)

// weekTargets asks a week of small compressed files for three minutes, and then reads all of them.
func (s *setup) weekTargets(ctx context.Context) (targets []target, err error) {
	recording := week.Recording{Start: time.Now().Add(-8 * 24 * time.Hour).Truncate(time.Hour), Files: weekFiles, Exchanges: 10, QPs: 8,
		Every: 30 * time.Second, Compressed: true}
	directory := filepath.Join(s.dir, "week")
	defer func() { _ = os.RemoveAll(directory) }() // The whole folder goes at the end.
	paths, err := recording.Write(directory, "all")
	if err != nil {
		return nil, err
	}
	since := recording.Start.Add(84 * time.Hour)
	window := []string{directory, "--since", since.Format(time.RFC3339Nano), "--until", since.Add(weekWindow - 1).Format(time.RFC3339Nano)}
	peak := func(out io.Writer, args ...string) (float64, error) {
		peaks, err := s.streamedPeaks(ctx, [][]string{args}, out, func(io.Writer) error { return nil })
		if err != nil {
			return 0, err
		}
		return peaks[0], nil
	}
	for _, command := range []string{"read", "analyze"} {
		args := append([]string{command}, window...)
		var times sample
		if err := s.interleave(ctx, 1, func(int, int) error {
			took, err := timeCommand(ctx, append([]string{s.rocecap}, args...)...)
			times = append(times, took)
			return err
		}); err != nil {
			return nil, err
		}
		var out bytes.Buffer
		memory, err := peak(&out, args...)
		if err != nil {
			return nil, err
		}
		frames := 2 * recording.Exchanges * int(weekWindow/recording.Every)
		if bytes.Count(out.Bytes(), []byte(" qpn ")) != frames && !bytes.Contains(out.Bytes(), fmt.Appendf(nil, "Capture: %d frames", frames)) {
			return nil, fmt.Errorf("%s did not select %d frames: %.500s", command, frames, out.String())
		}
		name := command + ", 3 minutes of 20,160 files"
		targets = append(targets, target{name: name + " / 1 s", measured: times.median(), reference: 1000, unit: "ms", limit: 1},
			target{name: name + " / 64 MiB", measured: memory, reference: weekMemoryKiB, unit: "KiB", limit: 1})
	}
	one, err := peak(io.Discard, "read", paths[0])
	if err != nil {
		return nil, err
	}
	all, err := peak(io.Discard, "read", directory)
	return append(targets, target{name: "read memory, all 20,160 files / one, and 2 KiB for each name", measured: all,
		reference: one + weekFiles*weekBytesAFile>>10, unit: "KiB", limit: 1}), err
}
