//go:build linux

// Record provokes faults on Soft-RoCE in one of the lab's guests, and captures them with tcpdump:
//
//	go run ./internal/testing/lab/record FOLDER [NAME...]
//
// It makes the captures of testdata/softroce from number 15 on, or only those named.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"slices"
	"syscall"
	"time"

	"github.com/rocecap/rocecap/internal/testing/lab"
)

func main() {
	if len(os.Args) < 2 {
		fmt.Fprintln(os.Stderr, "usage: record FOLDER [NAME...]")
		os.Exit(2)
	}
	if err := run(os.Args[1], os.Args[2:]); err != nil {
		fmt.Fprintln(os.Stderr, "record:", err)
		os.Exit(1)
	}
}

func run(folder string, names []string) error {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	ctx, cancel := context.WithTimeout(ctx, 10*time.Minute)
	defer cancel()
	if !lab.InGuest() {
		return boot(ctx, folder)
	}
	fabric, err := lab.StartFabric()
	if err != nil {
		return err
	}
	for _, s := range scenarios {
		if len(names) > 0 && !slices.Contains(names, s.name) {
			continue
		}
		if failed := s.record(ctx, fabric); failed != nil {
			err = errors.Join(err, fmt.Errorf("%s: %w", s.name, failed))
		}
	}
	return err
}

// boot runs record again, with the same arguments, in a guest.
func boot(ctx context.Context, folder string) error {
	if err := errors.Join(lab.Check(), os.MkdirAll(folder, 0o755)); err != nil {
		return err
	}
	image, err := lab.Linux612.Fetch()
	if err != nil {
		return err
	}
	self, err := os.Executable()
	if err != nil {
		return err
	}
	dir, err := os.MkdirTemp("", "record-")
	if err != nil {
		return err
	}
	defer func() { _ = os.RemoveAll(dir) }()
	traffic, err := lab.BuildTraffic(dir)
	if err != nil {
		return err
	}
	fmt.Fprintln(os.Stderr, "record: booting", image)
	status, err := image.Boot(ctx, lab.Job{
		Command: append([]string{self}, os.Args[1:]...), Dir: dir, Env: []string{traffic}, Output: os.Stdout, Exchange: folder,
	})
	if err == nil && status != 0 {
		return fmt.Errorf("the guest ended with status %d", status)
	}
	return err
}

func (s scenario) record(ctx context.Context, fabric lab.Fabric) (err error) {
	finally := func(step func() error) { err = errors.Join(err, step()) }
	views := map[lab.End]string{lab.A: s.name + ".pcap"}
	if s.bothViews {
		views[lab.B] = s.name + ".responder-view.pcap"
	}
	for end, name := range views {
		stop, err := startTcpdump(ctx, end, name)
		if err != nil {
			return err
		}
		defer finally(stop)
	}
	traffic, err := fabric.Connect(ctx, s.workload)
	if err != nil {
		return err
	}
	defer finally(traffic.Close)
	if s.workload.PauseAt > 0 {
		if _, err := traffic.Run(); err != nil {
			return err
		}
	}
	if s.fault != nil {
		defer finally(fabric.Heal)
		if err := s.fault(fabric); err != nil {
			return err
		}
	}
	if s.reorder > 0 {
		restore, err := fabric.Reorder(lab.B, reorderDelay, s.reorder)
		if err != nil {
			return err
		}
		defer finally(restore)
	}
	outcome, err := traffic.Run()
	if err != nil {
		return err
	}
	time.Sleep(500 * time.Millisecond) // for duplicates that are still on their way
	fmt.Printf("%s: %+v\n", s.name, outcome)
	failure := ""
	if len(outcome.Failures) > 0 {
		failure = outcome.Failures[0].Status
	}
	if failure != s.failure {
		return fmt.Errorf("the requester's failure is %q, not %q", failure, s.failure)
	}
	return nil
}
