//go:build linux

package main

import (
	"context"
	"errors"
	"fmt"

	"github.com/rocecap/rocecap/internal/testing/standin"
	"github.com/rocecap/rocecap/internal/text"
)

const fewConnections, manyConnections = 100, 100_000

// recorderSuite measures the recorder: behind the verbs source, by itself with workers, and what its frames take.
func recorderSuite(ctx context.Context, s *setup) error {
	var targets []target
	for _, measure := range []func(context.Context, *setup) ([]target, error){recorderBehindVerbs, recorderWorkers, recorderDensity} {
		found, err := measure(ctx, s)
		if err != nil {
			return err
		}
		targets = append(targets, found...)
	}
	return printTargets(s.out, targets)
}

func recorderBehindVerbs(ctx context.Context, s *setup) (_ []target, err error) {
	hosts := map[int]*standin.Machine{}
	for _, connections := range []int{fewConnections, usualConnections, manyConnections} {
		host, err := bootLap(newConnectionLap(connections, verbsFrameSize))
		if err != nil {
			return nil, err
		}
		hosts[connections] = host
		defer func() { _ = host.Close() }() // Its programs have ended.
	}
	one, two := verbsReader{Name: daemonReader, Workers: 1, Dir: s.dir}, verbsReader{Name: daemonReader, Workers: 2, Dir: s.dir}
	// A first run tells how deep the daemon's queue is, so that the plain loop has the same.
	_, err = runVerbsReader(ctx, hosts[usualConnections], one)
	first, reportErr := hosts[usualConnections].Report()
	if err = errors.Join(err, reportErr); err != nil {
		return nil, err
	}
	fmt.Fprintf(s.out, `A software ceiling: there is no NIC. A stand-in libibverbs fills the queue's %d buffers on the reader's own thread, and that is
counted. Its frames are sends of %d bytes and their ACKs, on connections to %d hosts in a shuffled order. The daemon has the shipped
triggers, snap headers and a full recorder of the default size. ns a frame: the median of %d rounds, and the quartiles.
`, first.Depth, verbsFrameSize, peerHosts, s.rounds)

	type run struct {
		reader      verbsReader
		connections int
		cpu, wall   sample
		allocations float64 // in a million frames
	}
	plain, few := &run{reader: verbsReader{Name: plainCReader, Slots: first.Depth}, connections: usualConnections}, &run{reader: one, connections: fewConnections}
	usual, many := &run{reader: one, connections: usualConnections}, &run{reader: one, connections: manyConnections}
	runs := []*run{plain, few, usual, many, {reader: two, connections: usualConnections}, {reader: two, connections: manyConnections}}
	err = s.interleave(ctx, len(runs), func(_, i int) error {
		r := runs[i]
		reading, err := runVerbsReader(ctx, hosts[r.connections], r.reader)
		frames := float64(reading.Frames)
		r.cpu, r.wall = append(r.cpu, float64(reading.CPU)/frames), append(r.wall, float64(reading.Elapsed)/frames)
		r.allocations += 1e6 * float64(reading.Allocations) / frames / float64(s.rounds)
		return err
	})
	if err != nil {
		return nil, err
	}
	rows := [][]string{{"Reader", "connections", "CPU", "wall clock", "allocations in a million frames"}}
	for _, r := range runs {
		name := r.reader.Name
		if r.reader.Workers != 0 {
			name += ", " + text.Count(r.reader.Workers, "worker")
		}
		rows = append(rows, []string{name, fmt.Sprint(r.connections), r.cpu.String(), r.wall.String(), fmt.Sprintf("%.0f", r.allocations)})
	}
	return []target{
		{name: "verbs into the recorder, against the plain C loop", measured: usual.cpu.median(), reference: plain.cpu.median(), unit: "ns", limit: 2.5},
		// The counters are polled, and the peers' traffic is summed up, by the clock.
		{name: "no allocation for a frame: fewer than one in a thousand", measured: usual.allocations, reference: 1e3, unit: "in a million", limit: 1},
		{name: "100,000 connections against 100", measured: many.cpu.median(), reference: few.cpu.median(), unit: "ns", limit: 2},
	}, printTable(s.out, rows)
}
