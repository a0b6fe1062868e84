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

	"github.com/rocecap/rocecap/internal/host/netlab"
)

const (
	// A flood is several times the default buffer, or this many bursts.
	floodBytes  = 256 << 20
	floodBursts = 2048
	diskShare   = 0.8

	// The buffers are small, so that a short run cannot hide in them.
	oneCoreBufferMiB = 8
	oneCoreBursts    = 256
)

var oneCoreRates = []int{125_000, 250_000, 500_000}

// sendPaced sends bursts at up to rate frames a second, or flat out if that is
// 0, and returns the rate reached. It sleeps between bursts, to leave the core free.
func (s *setup) sendPaced(ctx context.Context, w *wire, burst [][]byte, bursts, rate int) (reached float64, err error) {
	err = netlab.OnCPU(s.machine.senderCPU, func() error {
		start := time.Now()
		for i := 1; i <= bursts && ctx.Err() == nil; i++ {
			if err := w.sender.Send(burst...); err != nil {
				return err
			}
			if rate > 0 {
				time.Sleep(time.Second*time.Duration(i*len(burst))/time.Duration(rate) - time.Since(start))
			}
		}
		reached = float64(bursts*len(burst)) / time.Since(start).Seconds()
		return context.Cause(ctx)
	})
	return reached, err
}

func metIf(met bool) string {
	if met {
		return "met"
	}
	return "MISSED"
}

func mirrorDiskRates(ctx context.Context, s *setup) (err error) {
	dir, err := os.MkdirTemp(s.disk, "rocecap-bench-")
	if err != nil {
		return fmt.Errorf("%w: name a folder on a disk with -disk", err)
	}
	defer func() { err = errors.Join(err, os.RemoveAll(dir)) }()
	fmt.Fprintf(s.out, `
Whole frames to a file in %s, sent flat out, once. Rates are MB a second. The file's is timed until the tool has
ended and fsync has returned; plain is as many bytes in 1 MiB writes, and fsync.
The target is %.1f of plain, or no frame lost of all that the sender can offer.
`, s.disk, diskShare)
	rows := [][]string{{"Frame", "tool", "offered", "file", "plain", "ratio", "lost", "result"}}
	for _, size := range mirrorSizes {
		for _, t := range mirrorOurs {
			row, err := s.flood(ctx, t, size, dir)
			if err != nil {
				return fmt.Errorf("%d bytes to disk: %w", size, err)
			}
			rows = append(rows, append([]string{strconv.Itoa(size), t.name}, row...))
		}
	}
	return printTable(s.out, rows)
}

func (s *setup) flood(ctx context.Context, t *tool, size int, dir string) ([]string, error) {
	l, err := s.startComparison(ctx, []*tool{t}, size, job{snap: wholeSnap}, dir)
	if err != nil {
		return nil, err
	}
	defer l.close()
	st, bursts := l.tools[0], min(floodBursts, floodBytes/(captureBurst*size))
	start := time.Now()
	offered, err := s.sendPaced(ctx, st.wire, l.marked(0), bursts, 0)
	if err = errors.Join(err, st.process.stop()); err != nil {
		return nil, err
	}
	length, err := syncFile(st.job.file)
	rate := float64(length) / time.Since(start).Seconds()
	if err = errors.Join(err, st.count(size)); err != nil {
		return nil, err
	}
	plain, err := plainWriteRate(filepath.Join(dir, "plain"), length)
	lost := bursts*captureBurst - st.written[0]
	return []string{
		fmt.Sprintf("%.0f", offered*float64(size)/1e6), fmt.Sprintf("%.0f", rate/1e6), fmt.Sprintf("%.0f", plain/1e6),
		fmt.Sprintf("%.2f", rate/plain), fmt.Sprintf("%d of %d", lost, bursts*captureBurst), metIf(lost == 0 || rate >= diskShare*plain),
	}, err
}

func syncFile(path string) (length int64, err error) {
	file, err := os.Open(path)
	if err != nil {
		return 0, err
	}
	defer func() { _ = file.Close() }()
	info, err := file.Stat()
	if err != nil {
		return 0, err
	}
	return info.Size(), file.Sync()
}

// plainWriteRate is in bytes a second.
func plainWriteRate(path string, length int64) (float64, error) {
	file, err := os.Create(path)
	if err != nil {
		return 0, err
	}
	block := make([]byte, 1<<20)
	start := time.Now()
	for left := length; left > 0 && err == nil; left -= int64(len(block)) {
		_, err = file.Write(block[:min(left, int64(len(block)))])
	}
	err = errors.Join(err, file.Sync())
	return float64(length) / time.Since(start).Seconds(), errors.Join(err, file.Close(), os.Remove(path))
}

// step is what became of the frames that a tool was sent at one of oneCoreRates.
type step struct {
	reached float64
	lost    int
}

func mirrorOnOneCore(ctx context.Context, s *setup) error {
	fmt.Fprintf(s.out, `
Sender and tool on CPU %d: %d frames at each rate, once; -s %d; buffers of %d MiB. A cell is the frames lost and,
in brackets, the thousands a second that the sender reached. The target is no loss at any rate where a peer has none.
`, s.machine.senderCPU, oneCoreBursts*captureBurst, captureSnap, oneCoreBufferMiB)
	shared := *s
	shared.machine.toolCPU = s.machine.senderCPU
	heading := []string{"Frame", "tool"}
	for _, rate := range oneCoreRates {
		heading = append(heading, fmt.Sprintf("%d a second", rate))
	}
	rows := [][]string{append(heading, "result")}
	for _, size := range mirrorSizes {
		tools, steps, err := shared.rampRates(ctx, size)
		if err != nil {
			return fmt.Errorf("%d bytes on one core: %w", size, err)
		}
		for i, t := range tools {
			row := []string{strconv.Itoa(size), t.name}
			for _, step := range steps[i] {
				row = append(row, fmt.Sprintf("%d (%.0f)", step.lost, step.reached/1e3))
			}
			verdict := "-"
			if i < len(mirrorOurs) {
				verdict = oneCoreVerdict(steps[i], steps[len(mirrorOurs):])
			}
			rows = append(rows, append(row, verdict))
		}
	}
	return printTable(s.out, rows)
}

func oneCoreVerdict(ours []step, peers [][]step) string {
	const nearly = 0.95
	verdict, bestPeer, bestOurs := "met", 0.0, 0.0
	for i, own := range ours {
		if own.lost == 0 {
			bestOurs = max(bestOurs, own.reached)
		}
		for _, peer := range peers {
			if peer[i].lost > 0 {
				continue
			}
			if bestPeer = max(bestPeer, peer[i].reached); own.lost > 0 {
				return "MISSED"
			}
		}
	}
	if bestOurs < nearly*bestPeer {
		verdict = "NOT SHOWN: the sender did not reach the best peer's rate"
	}
	return verdict
}

func (s *setup) rampRates(ctx context.Context, size int) (tools []*tool, steps [][]step, err error) {
	l, err := s.startComparison(ctx, mirrorTools, size, job{snap: captureSnap, bufferMiB: oneCoreBufferMiB}, s.dir)
	if err != nil {
		return nil, nil, err
	}
	defer l.close()
	steps = make([][]step, len(l.tools))
	for mark, rate := range oneCoreRates {
		for i, st := range l.tools {
			reached, err := s.sendPaced(ctx, st.wire, l.marked(mark), oneCoreBursts, rate)
			if err != nil {
				return nil, nil, err
			}
			steps[i] = append(steps[i], step{reached: reached})
		}
	}
	if err := l.finish(); err != nil {
		return nil, nil, err
	}
	for i, st := range l.tools {
		tools = append(tools, st.tool)
		for mark := range steps[i] {
			steps[i][mark].lost = oneCoreBursts*captureBurst - st.written[mark]
		}
	}
	return tools, steps, nil
}
