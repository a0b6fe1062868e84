//go:build linux

package main

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"strconv"
	"syscall"
	"time"

	"github.com/vishvananda/netlink"

	"github.com/rocecap/rocecap/rdma"
)

func (r *rig) overflow(ctx context.Context) (finding, error) {
	const load = 2000
	if _, err := r.rpingCommand(r.Port, load); err != nil {
		return finding{}, err
	}
	c, err := r.startCapture(ctx, "auto", "-B", "1MiB", "-s", "headers")
	if err != nil {
		return finding{}, err
	}
	defer func() { _ = c.stop() }()
	before := r.Port.Traffic()
	emptyBefore, counterErr := r.Port.Counter("out_of_buffer")

	_ = c.Cmd.Process.Signal(syscall.SIGSTOP)
	err = r.rping(ctx, r.Port, load)
	_ = c.Cmd.Process.Signal(syscall.SIGCONT)
	if err != nil {
		return finding{}, err
	}
	// The counts of a closed set may leave the port's totals.
	emptyAfter, _ := r.Port.Counter("out_of_buffer")
	h, err := c.finish(r.Port)
	moved, movedErr := r.moved(before)
	if err = errors.Join(err, movedErr); err != nil {
		return finding{}, err
	}
	port := fmt.Sprintf("out_of_buffer rose by %d", emptyAfter-emptyBefore)
	if counterErr != nil {
		port = "the port has no out_of_buffer"
	}
	return found(h.Missed.Known && near(h.RoCE+h.Missed.N, moved) && (counterErr != nil || emptyAfter > emptyBefore),
		"of %d frames, source %s saw %d, missed %v and dropped %d; %s", moved, h.Source, h.RoCE, h.Missed, h.Dropped, port)
}

// bandwidthRow is perftest's result: bytes, iterations, peak, average, message rate.
var bandwidthRow = regexp.MustCompile(`(?m)^\s*\d+\s+\d+\s+[\d.]+\s+([\d.]+)\s+[\d.]+`)

// startWriting fills the link for 4 s.
func (r *rig) startWriting(ctx context.Context, args ...string) (*process, error) {
	if !r.peer.IsValid() {
		return nil, errNoPeer
	}
	time.Sleep(2 * time.Second) // for the peer's loop to start the next server
	command := []string{"ib_write_bw", "-d", r.Device.Name, "-i", strconv.Itoa(r.Port.Number), "-F", "-D", "4", "--report_gbits"}
	return r.start(ctx, append(append(command, args...), r.peer.String())...)
}

func (r *rig) bandwidth(ctx context.Context) (gbits float64, err error) {
	writer, err := r.startWriting(ctx)
	if err == nil {
		err = writer.wait()
	}
	if err != nil {
		return 0, err
	}
	row := bandwidthRow.FindStringSubmatch(writer.text())
	if row == nil {
		return 0, errors.New("ib_write_bw printed no result")
	}
	return strconv.ParseFloat(row[1], 64)
}

func (r *rig) cost(ctx context.Context) (finding, error) {
	alone, err := r.bandwidth(ctx)
	if err != nil {
		return finding{}, err
	}
	if alone == 0 {
		return finding{}, errors.New("ib_write_bw moved too little to measure")
	}
	headers, h, err := r.sniffedBandwidth(ctx, "headers")
	if err != nil {
		return finding{}, err
	}
	whole, _, err := r.sniffedBandwidth(ctx, "full")
	if err != nil {
		return finding{}, err
	}
	const noise = 0.98
	return found(headers > 0.9*alone && headers > noise*whole, "%.2f Gb/s alone, %.2f with whole frames and %.2f with headers; source %s saw %d frames of those and missed %v",
		alone, whole, headers, h.Source, h.Seen, h.Missed)
}

func (r *rig) sniffedBandwidth(ctx context.Context, snap string) (gbits float64, h captured, err error) {
	// The sniffer copies every frame even so, and the file stays small.
	c, err := r.startCapture(ctx, "auto", "-s", snap, "nak")
	if err != nil {
		return 0, h, err
	}
	gbits, err = r.bandwidth(ctx)
	h, finishErr := c.finish(r.Port)
	return gbits, h, errors.Join(err, finishErr)
}

// link returns the netdev for a point that changes it, if the point can then be settled.
func (r *rig) link(ctx context.Context) (netlink.Link, error) {
	if err := r.rping(ctx, r.Port, 1); err != nil {
		return nil, err
	}
	return netlink.LinkByName(r.Port.Netdev)
}

// awaitPort waits until the peer answers again.
func (r *rig) awaitPort(ctx context.Context) error {
	if !await(ctx, time.Minute, func() bool {
		time.Sleep(time.Second)
		attempt, cancel := context.WithTimeout(ctx, 10*time.Second)
		defer cancel()
		now, err := rdma.Resolve(r.Port.String())
		return err == nil && now.Port.Up && r.rping(attempt, r.Port, 1) == nil
	}) {
		return errors.New("the peer did not answer again within a minute")
	}
	return nil
}

// survives captures an rping run that follows a disturbance.
func (r *rig) survives(ctx context.Context, disturb func() error) (finding, error) {
	disturbed := false
	h, err := r.captureRping(ctx, "auto", r.Port, func() error {
		if err := disturb(); err != nil {
			return err
		}
		err := r.awaitPort(ctx)
		disturbed = err == nil
		return err
	})
	switch {
	case !disturbed:
		return finding{}, err
	case err != nil:
		return found(false, "afterwards: %v", err)
	}
	return found(h.whole(), "afterwards, %v", h)
}

func (r *rig) oversize(ctx context.Context) (f finding, err error) {
	link, err := r.link(ctx)
	if err != nil {
		return finding{}, err
	}
	usual := link.Attrs().MTU
	defer func() { err = errors.Join(err, netlink.LinkSetMTU(link, usual)) }()
	if err := netlink.LinkSetMTU(link, 1500); err != nil {
		return finding{}, err
	}
	return r.survives(ctx, func() error {
		if err := errors.Join(netlink.LinkSetMTU(link, 9000), r.awaitPort(ctx)); err != nil {
			return err
		}
		// It is enough that the frames leave: the network may well drop them.
		ping, err := r.start(ctx, "ping", "-c", "2", "-W", "1", "-M", "do", "-s", "8900", "-I", r.Netdev, r.peer.String())
		if err != nil {
			return err
		}
		_ = ping.wait()
		return netlink.LinkSetMTU(link, usual)
	})
}

func (r *rig) flap(ctx context.Context) (finding, error) {
	link, err := r.link(ctx)
	if err != nil {
		return finding{}, err
	}
	return r.survives(ctx, func() error {
		err := netlink.LinkSetDown(link)
		time.Sleep(time.Second)
		return errors.Join(err, netlink.LinkSetUp(link))
	})
}

func (r *rig) xdp(ctx context.Context) (finding, error) {
	connection, err := r.holdConnection(ctx)
	if err != nil {
		return finding{}, err
	}
	defer connection.end()
	c, err := r.startCapture(ctx, "xdp", "--force", "nak")
	if err != nil {
		return finding{}, err
	}
	if err := c.stop(); err != nil {
		return finding{}, err
	}
	if await(ctx, 15*time.Second, func() bool { return connection.Exited() }) {
		return found(false, "rping ended: %v", connection.wait())
	}
	return found(true, "rping was still running 15 s later")
}
