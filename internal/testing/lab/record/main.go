//go:build linux

// Record provokes faults on Soft-RoCE in one of the lab's guests, and captures them with tcpdump or with the daemon:
//
//	go run ./internal/testing/lab/record FOLDER [NAME...]
//
// It makes the captures of testdata/softroce from number 15 on and those in its folder causes, or only those whose
// paths there start with a NAME.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"slices"
	"strings"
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
	ctx, cancel := context.WithTimeout(ctx, 20*time.Minute)
	defer cancel()
	if !lab.InGuest() {
		return boot(ctx, folder)
	}
	fabric, err := lab.StartFabric()
	if err != nil {
		return err
	}
	for _, r := range recordings() {
		if len(names) > 0 && !slices.ContainsFunc(names, func(name string) bool { return strings.HasPrefix(r.path, name) }) {
			continue
		}
		if failed := record(ctx, fabric, r); failed != nil {
			err = errors.Join(err, fmt.Errorf("%s: %w", r.path, failed))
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
	// The guest runs in dir, and finds the daemon there.
	if out, err := exec.CommandContext(ctx, "go", "build", "-o", dir, "github.com/rocecap/rocecap/cmd/rocecap").CombinedOutput(); err != nil {
		return fmt.Errorf("build rocecap: %w: %s", err, out)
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

func record(ctx context.Context, fabric lab.Fabric, r recording) (err error) {
	finally := func(step func() error) { err = errors.Join(err, step()) }
	if err := os.MkdirAll(filepath.Dir(filepath.Join(lab.Exchange, r.path)), 0o755); err != nil {
		return err
	}
	views := map[lab.End]string{lab.A: r.path}
	if r.bothViews {
		views[lab.B] = r.path + ".responder-view"
	}
	start := startTcpdump
	if r.NeedsJournal {
		start = startDaemon
	}
	var stops []func() error
	stopAll := func() (err error) {
		for _, stop := range stops {
			err = errors.Join(err, stop())
		}
		stops = nil
		return err
	}
	defer finally(stopAll)
	for end, name := range views {
		stop, err := start(ctx, end, filepath.Join(lab.Exchange, name))
		if err != nil {
			return err
		}
		stops = append(stops, stop)
	}
	fmt.Println(r.path)
	return r.Play(ctx, fabric, func(traffic *lab.Traffic) error {
		fmt.Printf("  %+v\n", traffic.Connections)
		time.Sleep(500 * time.Millisecond) // for duplicates that are still on their way
		return stopAll()
	})
}
