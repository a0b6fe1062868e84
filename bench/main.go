//go:build linux

// Command bench measures rocecap beside other tools and says which of its
// targets are met. Run it with "make bench", or "make bench SUITE=capture".
//
// A missed target is reported and is no error. The exit status is 1 only when
// something could not be measured.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"os/signal"
	"slices"

	"golang.org/x/sys/unix"
)

// A suite measures one part of rocecap. Each has a file of its own.
type suite struct {
	name string
	run  func(context.Context, *setup) error
}

var suites = []suite{
	{"capture", captureSuite},
	{"mirror", mirrorSuite},
	{"verbs", verbsSuite},
	{"files", filesSuite},
	{"peer", peerSuite},
	{"daemon", daemonSuite},
	{"recorder", recorderSuite},
	{"fleet", fleetSuite},
}

// setup is what every suite is given.
type setup struct {
	rocecap  string // the binary
	baseline string // an earlier binary to compare with, or empty
	config   string // the shipped one
	rounds   int
	rate     int    // frames a second, for live traffic
	dir      string // on tmpfs, removed afterwards
	disk     string // a folder on a real disk
	machine  machine
	out      io.Writer
	// unpinned lets a tool run on any CPU.
	unpinned bool
}

func main() {
	beVerbsReader()
	s := &setup{out: os.Stdout}
	flag.StringVar(&s.rocecap, "rocecap", "./rocecap", "the `binary` to measure")
	flag.StringVar(&s.baseline, "baseline", "", "an earlier `binary`, for the targets that compare with one")
	flag.StringVar(&s.config, "config", "examples/config.yaml", "the shipped configuration `file`")
	flag.IntVar(&s.rounds, "rounds", 7, "how many times to measure each tool")
	flag.IntVar(&s.rate, "rate", 125_000, "`frames` a second offered to a live capture")
	tmpfs := flag.String("tmpfs", "/dev/shm", "a `folder` on tmpfs for the capture files")
	flag.StringVar(&s.disk, "disk", "/var/tmp", "a `folder` on the disk whose write rate is measured")
	flag.Parse()

	chosen, err := chooseSuites(flag.Args())
	if s.rounds < 1 || s.rate < 1 {
		err = errors.New("-rounds and -rate must be at least 1")
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(2)
	}
	if err := s.run(chosen, *tmpfs); err != nil {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(1)
	}
}

func chooseSuites(names []string) ([]suite, error) {
	if len(names) == 0 {
		return suites, nil
	}
	var known []string
	for _, s := range suites {
		known = append(known, s.name)
	}
	var chosen []suite
	for _, name := range names {
		i := slices.Index(known, name)
		if i < 0 {
			return nil, fmt.Errorf("no suite %q: choose from %v", name, known)
		}
		chosen = append(chosen, suites[i])
	}
	return chosen, nil
}

func (s *setup) run(chosen []suite, tmpfs string) (err error) {
	if os.Geteuid() != 0 {
		return errors.New("needs root: run make bench")
	}
	var fs unix.Statfs_t
	if err := unix.Statfs(tmpfs, &fs); err != nil || fs.Type != unix.TMPFS_MAGIC {
		return fmt.Errorf("%s is not on tmpfs: name a folder that is with -tmpfs", tmpfs)
	}
	if s.machine, err = inspectMachine(); err != nil {
		return err
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, unix.SIGTERM, unix.SIGHUP)
	defer stop()
	if s.dir, err = os.MkdirTemp(tmpfs, "rocecap-bench-"); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, os.RemoveAll(s.dir)) }()

	fmt.Fprintln(s.out, "Machine:", s.machine.description)
	for _, suite := range chosen {
		fmt.Fprintf(s.out, "\n== %s ==\n", suite.name)
		if err := suite.run(ctx, s); err != nil {
			return fmt.Errorf("%s: %w", suite.name, err)
		}
	}
	return nil
}
