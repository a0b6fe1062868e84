//go:build linux

package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/vishvananda/netlink"

	"github.com/rocecap/rocecap/internal/host/counters"
	"github.com/rocecap/rocecap/internal/source/verbs"
	"github.com/rocecap/rocecap/offload"
	"github.com/rocecap/rocecap/packet"
)

const (
	// longMessage makes rping's frames longer than the part that crosses PCIe.
	longMessage = 2048
	// retryMargin is how early a sniffer that stands by comes back for a retry.
	retryMargin = 15 * time.Millisecond
)

func (r *rig) headers(ctx context.Context) (finding, error) {
	if !r.sniffs {
		return finding{}, errNoSniffer
	}
	command, err := r.rpingCommand(r.Port, trips)
	if err != nil {
		return finding{}, err
	}
	c, err := r.startCapture(ctx, "verbs", "-s", "headers", "gid "+r.peer.String())
	if err != nil {
		return finding{}, err
	}
	err = r.run(ctx, append(command, "-S", strconv.Itoa(longMessage))...)
	h, finishErr := c.finish(r.Port)
	if err = errors.Join(err, finishErr); err != nil {
		return finding{}, fmt.Errorf("%w; the peer's rping needs -S %d", err, longMessage)
	}
	if _, why, fellBack := strings.Cut(c.text(), "not headers only: "); fellBack {
		why, _, _ = strings.Cut(why, "\n")
		return found(!r.isMlx5(), "it copies whole frames: %s", why)
	}
	return found(h.whole() && h.long >= trips && h.wrongLengths == 0, "%v; %d frames were long, and %d had a wrong length", h, h.long, h.wrongLengths)
}

func (r *rig) isMlx5() bool { return strings.HasPrefix(r.Device.Driver, "mlx5") }

func (r *rig) openSniffer(budgeted bool) (packet.Source, error) {
	if !r.sniffs {
		return nil, errNoSniffer
	}
	return offload.OpenSniffer(offload.SnifferOptions{Device: r.Device, Port: r.Port, Netdevs: r.Netdevs, Snap: packet.SnapHeaders, Budgeted: budgeted})
}

func (r *rig) pcie(context.Context) (finding, error) {
	sniffer, err := r.openSniffer(true)
	if err != nil {
		return finding{}, err
	}
	notes := sniffer.Interfaces()[0].Notes
	if err := sniffer.Close(); err != nil {
		return finding{}, err
	}
	budget := notes[len(notes)-1]
	return found(!strings.Contains(budget, "unknown"), "%s", budget)
}

func (r *rig) wakes(ctx context.Context) (finding, error) {
	command, err := r.rpingCommand(r.Port, 1)
	if err != nil {
		return finding{}, err
	}
	sniffer, err := r.openSniffer(false)
	if err != nil {
		return finding{}, err
	}
	defer func() { _ = sniffer.Close() }()
	var batch packet.Batch
	for quiet := false; !quiet; quiet = len(batch.Frames) == 0 {
		if err := errors.Join(sniffer.Read(&batch), ctx.Err()); err != nil {
			return finding{}, err
		}
	}
	rping, err := r.start(ctx, command...)
	if err != nil {
		return finding{}, err
	}
	defer rping.end()
	const patience = 10 * time.Second
	limited, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	began := time.Now()
	if sleeper, ok := sniffer.(packet.Awaiter); ok {
		sleeper.Await(limited)
	}
	slept := time.Since(began)
	if err := errors.Join(rping.wait(), sniffer.Read(&batch)); err != nil {
		return finding{}, err
	}
	return found(slept < patience && len(batch.Frames) > 0, "it woke after %v, to %d frames", slept, len(batch.Frames))
}

// reflow drives the queue itself, as a budgeted sniffer takes its flow away only on a port that is busy.
func (r *rig) reflow(ctx context.Context) (finding, error) {
	if !r.sniffs {
		return finding{}, errNoSniffer
	}
	connection, err := r.holdConnection(ctx)
	if err != nil {
		return finding{}, err
	}
	defer connection.end()
	sleeper, err := verbs.NewSleeper()
	if err != nil {
		return finding{}, err
	}
	defer sleeper.Close()
	queue, err := verbs.Open(verbs.Config{
		Device: r.Port.Device, Port: r.Port.Number, Datagram: r.Port.InfiniBand, SlotSize: verbs.LongestFrame, Slots: 1024, Sleeper: sleeper,
	})
	if err != nil {
		return finding{}, err
	}
	defer func() { _ = queue.Close() }()
	if err := queue.Start(); err != nil {
		return finding{}, err
	}
	const rounds = 20
	var slowest time.Duration
	for round := range rounds {
		delay, stray, err := toggleFlow(queue)
		if err != nil || stray > 0 {
			return found(false, "in round %d, %d frames came without a flow; error: %v", round+1, stray, err)
		}
		slowest = max(slowest, delay)
	}
	return found(slowest <= retryMargin && !connection.Exited(), "the first frame took at most %v in %d rounds; rping ended: %t", slowest, rounds, connection.Exited())
}

// toggleFlow returns how long a new flow takes to bring a frame, and how many come well after it is gone.
func toggleFlow(queue *verbs.Queue) (delay time.Duration, stray int, err error) {
	receive := func(limit time.Duration, untilFirst bool) (frames int) {
		for began := time.Now(); err == nil && time.Since(began) < limit && (!untilFirst || frames == 0); {
			var completions []verbs.Completion
			completions, err = queue.Receive(true)
			frames += len(completions)
		}
		return frames
	}
	began := time.Now()
	err = queue.Sniff()
	receive(time.Second, true)
	delay = time.Since(began)
	err = errors.Join(err, queue.StopSniffing())
	receive(pollInterval, false)
	stray = receive(pollInterval, false)
	return delay, stray, err
}

func (r *rig) traffic(ctx context.Context) (finding, error) {
	if !r.peer.IsValid() {
		return finding{}, errNoPeer
	}
	if r.Device.Software || r.Port.InfiniBand || r.Port.Uplink {
		return finding{}, errors.New("rocecap does not add the netdev's traffic to this port's")
	}
	sampler := counters.NewSampler(r.Target)
	defer sampler.Close()
	port, netdev := sampler.PortTraffic(time.Now()), sampler.NetdevTraffic(time.Now())
	if err := r.run(ctx, "ping", "-q", "-c", strconv.Itoa(trips), "-i", "0.01", "-s", "1400", "-I", r.Netdev, r.peer.String()); err != nil {
		return finding{}, err
	}
	byPort, byNetdev := sampler.PortTraffic(time.Now()).RateSince(port), sampler.NetdevTraffic(time.Now()).RateSince(netdev)
	if !byPort.Known || !byNetdev.Known {
		return finding{}, errors.New("the counters cannot be read")
	}
	return found(byPort.Out < byNetdev.Out/2, "during the pings the netdev counted %.0f bits a second out, and the port %.0f", byNetdev.Out, byPort.Out)
}

func (r *rig) timeouts(ctx context.Context) (f finding, err error) {
	link, err := r.link(ctx)
	if err != nil {
		return finding{}, err
	}
	const timeout = 18 // 1.07 s
	writer, err := r.startWriting(ctx, "-u", strconv.Itoa(timeout))
	if err != nil {
		return finding{}, err
	}
	defer writer.end()
	sampler := counters.NewSampler(r.Target)
	defer sampler.Close()
	time.Sleep(1500 * time.Millisecond)
	if err := netlink.LinkSetDown(link); err != nil {
		return finding{}, err
	}
	defer func() { err = errors.Join(err, netlink.LinkSetUp(link), r.awaitPort(ctx)) }()
	var intervals []time.Duration
	for began, last := time.Now(), time.Now(); ctx.Err() == nil && time.Since(began) < 30*time.Second; time.Sleep(5 * time.Millisecond) {
		if now := time.Now(); sampler.TimedOut(now) {
			intervals, last = append(intervals, now.Sub(last).Round(time.Millisecond)), now
		}
	}
	// Adaptive retransmission starts with shorter intervals. The kernel's cache blurs each end of one.
	const even = 3
	if len(intervals) <= even {
		return found(false, "the counter rose after %v", intervals)
	}
	last := intervals[len(intervals)-even:]
	return found(slices.Max(last)-slices.Min(last) <= 3*retryMargin, "with a time-out of %v, the counter rose after %v", 4096*time.Nanosecond<<timeout, intervals)
}
