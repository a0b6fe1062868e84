//go:build linux

package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"runtime"
	"time"

	"golang.org/x/sys/unix"

	"github.com/rocecap/rocecap/bench/plainloop"
	"github.com/rocecap/rocecap/filter"
	"github.com/rocecap/rocecap/internal/source"
	"github.com/rocecap/rocecap/packet"
	"github.com/rocecap/rocecap/roce"
)

// readerVariable holds a verbsReader when the suite starts this program again on the made-up host.
const readerVariable = "ROCECAP_BENCH_VERBS_READER"

const (
	verbsBuffer = 48 << 20
	verbsFilter = "gid 192.0.2.0/24 and op send"
	verbsWarmUp = 150 * time.Millisecond
	verbsWindow = 600 * time.Millisecond
)

// A verbsReader is one reader of the verbs suite.
type verbsReader struct {
	Name string
	// Slots is the depth of a plain loop's queue.
	Slots int
	// Snap is that of rocecap.
	Snap packet.Snap
	// Workers and Dir are those of the daemon.
	Workers int
	Dir     string
}

const (
	batchedReader = "rocecap"
	daemonReader  = "rocecap run"
	plainGoReader = "one at a time, Go and cgo"
	plainCReader  = "one at a time, C, frames not looked at"
)

type verbsReading struct {
	Frames, Allocations uint64
	Elapsed, CPU        time.Duration
}

// beVerbsReader does not return if the suite started this process as a reader.
func beVerbsReader() {
	text, ok := os.LookupEnv(readerVariable)
	if !ok {
		return
	}
	var reader verbsReader
	var reading verbsReading
	err := json.Unmarshal([]byte(text), &reader)
	if err == nil {
		reading, err = reader.measure()
	}
	if err = errors.Join(err, json.NewEncoder(os.Stdout).Encode(reading)); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	os.Exit(0)
}

func (r verbsReader) measure() (verbsReading, error) {
	if r.Name == daemonReader {
		return r.measureDaemon()
	}
	selection, err := filter.Parse(verbsFilter)
	if err != nil {
		return verbsReading{}, err
	}
	open := r.openPlain
	if r.Name == batchedReader {
		open = r.openBatched
	}
	var frames uint64
	read, err := open(selection, &frames)
	if err != nil {
		return verbsReading{}, err
	}
	var reading verbsReading
	for _, window := range []time.Duration{verbsWarmUp, verbsWindow} {
		frames = 0
		reading, err = meter(func() (err error) {
			for start := time.Now(); err == nil && time.Since(start) < window; {
				err = read()
			}
			return err
		})
		if reading.Frames = frames; err != nil {
			break
		}
	}
	return reading, err
}

// meter returns what the whole process spends while work runs.
func meter(work func() error) (verbsReading, error) {
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	usedBefore, errBefore := readClock(unix.CLOCK_PROCESS_CPUTIME_ID)
	start := time.Now()
	err := work()
	elapsed := time.Since(start)
	used, errAfter := readClock(unix.CLOCK_PROCESS_CPUTIME_ID)
	runtime.ReadMemStats(&after)
	return verbsReading{Allocations: after.Mallocs - before.Mallocs, Elapsed: elapsed, CPU: used - usedBefore}, errors.Join(err, errBefore, errAfter)
}

// openBatched returns a function that reads a little, and adds the frames that matched.
func (r verbsReader) openBatched(selection *filter.Filter, frames *uint64) (func() error, error) {
	live, err := source.Open(source.Request{
		Targets: []string{"mlx5_0"}, Kind: source.Verbs, BufferSize: verbsBuffer,
		Selections: []source.Selection{{Filter: selection, Snap: r.Snap}},
	})
	var batch packet.Batch
	return func() error {
		err := live.Read(&batch)
		*frames += uint64(len(batch.Frames))
		return err
	}, err
}

func (r verbsReader) openPlain(selection *filter.Filter, frames *uint64) (func() error, error) {
	const stride = 1024 // frames between looks at the stopwatch
	var p roce.Packet
	handle := func(f packet.Frame) {
		if p.Parse(f.Data) && selection.Match(&p) {
			*frames++
		}
	}
	if r.Name == plainCReader {
		handle = nil
	}
	read, err := plainloop.Open(r.Slots, verbsBuffer/r.Slots&^63, handle)
	return func() error {
		if handle == nil {
			*frames += stride
		}
		return read(stride)
	}, err
}
