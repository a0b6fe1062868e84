//go:build linux

package main

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"time"

	"github.com/rocecap/rocecap/internal/testing/fleetsim"
	"github.com/rocecap/rocecap/internal/testing/proc"
)

const (
	fleetHosts = 1000
	// rankingLimit is "seconds", in milliseconds.
	rankingLimit = 10_000
)

// fleetSuite times fleet suspects against a nats-server on loopback.
func fleetSuite(ctx context.Context, s *setup) error {
	fmt.Fprintf(s.out, "%d simulated hosts. Wall-clock milliseconds, the server's files on tmpfs: median (quartiles).\n", fleetHosts)
	bad := fleetsim.Fault{Kind: fleetsim.DeadPort, Host: 417}
	rows := [][]string{{"Fleet", "summaries", "suspects", "suspects --html", "incidents"}}
	var targets []target
	for _, c := range []struct {
		name  string
		times int
		fleetsim.Config
	}{
		{"all to all, one bad port", 1, fleetsim.Config{Topology: fleetsim.AllToAll}},
		{"the same, and the job ends", 1, fleetsim.Config{Topology: fleetsim.AllToAll, JobEnds: true}},
		{"one bad port, 15 times", 15, fleetsim.Config{Topology: fleetsim.AllToAll}},
	} {
		var all fleetsim.Fleet
		summaries := 0
		for i := range c.times {
			c.Seed, c.Hosts, c.Faults, c.Start = uint64(i), fleetHosts, []fleetsim.Fault{bad}, time.Now().Add(-time.Duration(i+1)*time.Hour)
			one := fleetsim.Run(c.Config)
			all.Hosts, all.Incidents = one.Hosts, append(all.Incidents, one.Incidents...)
			for _, in := range one.Incidents {
				summaries += len(in.Parts)
			}
		}
		times, err := s.timeFleet(ctx, &all, fleetsim.Name(bad.Host))
		if err != nil {
			return err
		}
		rows = append(rows, []string{c.name, fmt.Sprint(summaries), times[0].String(), times[1].String(), times[2].String()})
		targets = append(targets, target{name: "suspects: " + c.name, measured: times[0].median(), reference: rankingLimit, unit: "ms", limit: 1})
	}
	if err := printTable(s.out, rows); err != nil {
		return err
	}
	return printTargets(s.out, targets)
}

var natsAddress = regexp.MustCompile(`Listening for client connections on (\S+)`)

func (s *setup) timeFleet(ctx context.Context, f *fleetsim.Fleet, guilty string) (times [3]sample, err error) {
	folder, err := os.MkdirTemp(s.dir, "nats")
	if err != nil {
		return times, err
	}
	defer func() { _ = os.RemoveAll(folder) }() // The suite's folder is removed in any case.
	settings := filepath.Join(folder, "nats.conf")
	if err := os.WriteFile(settings, fmt.Appendf(nil, "jetstream { store_dir: %q, max_file_store: 8GB }\n", folder), 0o600); err != nil {
		return times, err
	}
	unpinned := *s
	unpinned.unpinned = true
	server, err := unpinned.startProcess(proc.Here, []string{"nats-server", "-c", settings, "-a", "127.0.0.1", "-p", "-1"})
	if err != nil {
		return times, err
	}
	defer server.Kill()
	if err := server.awaitReady(ctx, "Server is ready"); err != nil {
		return times, err
	}
	url := "nats://" + natsAddress.FindStringSubmatch(readText(server.log))[1]
	if err := f.Publish(ctx, url); err != nil {
		return times, err
	}
	out, err := exec.CommandContext(ctx, s.rocecap, "fleet", "--url", url, "suspects", "--json").Output()
	if err != nil {
		return times, fmt.Errorf("fleet suspects: %w", err)
	}
	var suspects []struct{ Host string }
	if json.Unmarshal(out, &suspects) != nil || len(suspects) == 0 || suspects[0].Host != guilty {
		return times, fmt.Errorf("the first suspect is not %s: %.500s", guilty, out)
	}
	for range s.rounds {
		for i, args := range [][]string{{"suspects"}, {"suspects", "--html", filepath.Join(folder, "page.html")}, {"incidents"}} {
			took, err := timeCommand(ctx, append([]string{s.rocecap, "fleet", "--url", url}, args...)...)
			if err != nil {
				return times, err
			}
			times[i] = append(times[i], took)
		}
	}
	return times, nil
}
