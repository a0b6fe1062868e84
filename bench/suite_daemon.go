//go:build linux

package main

import (
	"context"
	"flag"
	"fmt"
	"time"

	"github.com/rocecap/rocecap/internal/host/netlab"
	"github.com/rocecap/rocecap/internal/recorder"
	"github.com/rocecap/rocecap/loader"
)

// Churn takes more than a minute to go round the ring and fill the store of rescued frames. Memory can be flat only after that.
var churnFor = flag.Duration("churn", 3*time.Minute, "how `long` the daemon suite makes and ends connections")

const (
	recorderMiB     = 256
	allowanceMiB    = 64 // beyond the configured buffers
	distinctFlows   = 1 << 20
	churnPerSecond  = 2000 // connections
	churnPerBurst   = 20
	flatnessAllowed = 1.02
)

// daemonSuite measures "rocecap run" with a recorder and no recording.
func daemonSuite(ctx context.Context, s *setup) error {
	if *churnFor < time.Second {
		return fmt.Errorf("-churn %v is too short: use at least 1s", *churnFor)
	}
	if err := printDaemonMethod(s); err != nil {
		return err
	}
	targets, err := daemonIdle(ctx, s)
	if err != nil {
		return err
	}
	d, err := s.startDaemon(ctx)
	if err != nil {
		return err
	}
	defer d.close()
	for _, measure := range []func(context.Context, *setup, *service) ([]target, error){daemonCost, daemonMemory} {
		found, err := measure(ctx, s, d)
		if err != nil {
			return d.failure(err.Error())
		}
		targets = append(targets, found...)
	}
	if err := d.stop(); err != nil {
		return err
	}
	return printTargets(s.out, targets)
}

func printDaemonMethod(s *setup) error {
	line, err := version("tcpdump")
	if err != nil {
		return err
	}
	fmt.Fprintf(s.out, `%s

The daemon: source tc on veth, snap %d, a %d MiB recorder, no recording, and the shipped triggers.
veth has no RDMA counters, so one of its ethtool counters takes their place.
  cost    the capture suite's method, with requests and ACKs on %d connections, against tcpdump -s %d -C -W on tmpfs.
          Both first get enough frames to fill the recorder. ns a frame: the median of %d rounds, and the quartiles.
  idle    all the threads of a second one, free to use every CPU, over %v without traffic;
          and of a third, with the shipped configuration on %d stand-in ports, whose counters are ordinary files
  memory  peak resident size plus BPF maps; flat compares that peak at the end of a load with the one halfway
  churn   %d connections a second for %v: a CM handshake and a flow each way; every second one is never closed
`, line, captureSnap, recorderMiB, usualConnections, captureSnap, s.rounds, idleFor, idlePorts, churnPerSecond, *churnFor)
	return nil
}

func daemonCost(ctx context.Context, s *setup, d *service) ([]target, error) {
	peer, err := s.startRotatingTcpdump(ctx)
	if err != nil {
		return nil, err
	}
	defer peer.close()
	bare, err := newWire()
	if err != nil {
		return nil, err
	}
	defer bare.close()

	services := []*service{d, peer}
	// Every second frame is a request, which keeps more than half of the snap as payload. So these go round the ring more than once.
	fill := int(2*recorder.Capacity(recorderMiB<<20, 1, captureSnap/2)) / captureBurst
	for _, v := range services {
		if err := v.play(ctx, s, fill, s.burstPeriod()/2, v.stream.burst); err != nil {
			return nil, err
		}
	}
	results := captureResults{}
	err = s.interleave(ctx, len(services), func(_, i int) error {
		o, err := services[i].cost(ctx, s, bare)
		c := captureCase{tool: services[i].tool}
		results[c] = append(results[c], o)
		return err
	})
	if err != nil {
		return nil, err
	}
	rows := [][]string{{"Tool", "added", "core", "process", "lost"}}
	for _, v := range services {
		c := captureCase{tool: v.tool}
		rows = append(rows, []string{
			v.tool.name, results.added(c).String(),
			results.sample(c, func(o outcome) float64 { return o.core }).String(),
			results.sample(c, func(o outcome) float64 { return o.process }).String(),
			fmt.Sprintf("%d of %d", results.lost(c), s.rounds*matchedBursts*captureBurst),
		})
	}
	return []target{results.compare("recorder only, against tcpdump", captureCase{tool: d.tool}, captureCase{tool: peer.tool}, 0.3)}, printTable(s.out, rows)
}

// cost is one round. It offers a burst at a time, since a repeated PSN would
// be a retransmission to the recorder.
func (v *service) cost(ctx context.Context, s *setup, bare *wire) (o outcome, err error) {
	const frames = matchedBursts * captureBurst
	keptBefore, err := v.kept(ctx)
	if err != nil {
		return o, err
	}
	before, err := v.cpuTime()
	if err != nil {
		return o, err
	}
	var added float64
	err = netlab.OnCPU(s.machine.senderCPU, func() error {
		first, second, sign := v.wire, bare, 1.0
		for range matchedBursts {
			sent, err := s.offer(ctx, first, second, v.stream.burst(), 1)
			if err != nil {
				return err
			}
			added += sign * float64(sent.watched-sent.control)
			first, second, sign = second, first, -sign
		}
		return nil
	})
	if err != nil {
		return o, err
	}
	time.Sleep(v.tool.holds)
	after, err := v.cpuTime()
	if err != nil {
		return o, err
	}
	kept, err := v.kept(ctx)
	return outcome{core: added / frames, process: float64(after-before) / frames, lost: frames - (kept - keptBefore)}, err
}

func daemonMemory(ctx context.Context, s *setup, d *service) (targets []target, err error) {
	const churnPeriod = time.Second * churnPerBurst / churnPerSecond
	peak := 0.0
	for _, load := range []struct {
		name   string
		bursts int
		period time.Duration
		next   func() [][]byte
	}{
		{"a million flows", distinctFlows / captureBurst, s.burstPeriod(), newFlows()},
		{fmt.Sprintf("%v of churn", *churnFor), int(*churnFor / churnPeriod), churnPeriod, newConnections()},
	} {
		t := target{name: "rocecap run: memory flat over " + load.name, unit: "MiB", limit: flatnessAllowed}
		keptBefore, err := d.kept(ctx)
		if err != nil {
			return nil, err
		}
		sentBefore := d.sent
		for _, figure := range []*float64{&t.reference, &t.measured} {
			if err := d.play(ctx, s, load.bursts/2, load.period, load.next); err != nil {
				return nil, err
			}
			bytes, err := d.memory.peak()
			if err != nil {
				return nil, err
			}
			*figure = float64(bytes) / (1 << 20)
		}
		kept, err := d.kept(ctx)
		if err != nil {
			return nil, err
		}
		if lost := d.sent - sentBefore - (kept - keptBefore); lost > 0 {
			t.void = fmt.Sprintf("%d frames never reached the recorder", lost)
		}
		targets, peak = append(targets, t), t.measured
	}
	return append(targets, target{
		name:     fmt.Sprintf("rocecap run: memory, against its buffers plus %d MiB", allowanceMiB),
		measured: peak, reference: recorderMiB + loader.DefaultBufferSize>>20 + allowanceMiB, unit: "MiB", limit: 1,
	}), nil
}

func (s *setup) burstPeriod() time.Duration {
	return time.Second * captureBurst / time.Duration(s.rate)
}
