//go:build linux

package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/rocecap/rocecap/offload"
	"github.com/rocecap/rocecap/packet"
	"github.com/rocecap/rocecap/rdma"
)

// point is one thing that rocecap assumes, and a way to test it. An error from
// run leaves the point open.
type point struct {
	name, claim, method string
	// harm is what an intrusive point does to others. Those run only on request.
	harm string
	run  func(*rig, context.Context) (finding, error)
}

var points = []point{
	{"opens", "a sniffer opens on a hardware port, but for InfiniBand on mlx5, which is not tried",
		"open a sniffer, and record the refusal if there is one", "", (*rig).opens},
	{"count", "the sniffer's queue can have a counter set of its own", "see whether a capture knows how many frames it missed", "", (*rig).count},
	{"both-ways", "the capture has both directions, unaltered", "capture 200 rping trips, count their messages and check the ICRCs", "", (*rig).bothWays},
	{"clock", "timestamps are wall-clock time", "compare the times of captured frames with the system's clock", "", (*rig).clock},
	{"counters", "the port's counters count the frames that a capture sees", "compare both over an rping run", "", (*rig).counters},
	{"two", "two captures of one port both get every frame", "run two at once", "", (*rig).two},
	{"bypass", "tc sees a software device's RDMA, and none of a hardware port's", "capture rping with tc on the netdev", "", (*rig).bypass},
	{"loopback", "traffic between two QPs of one port is not captured", "run rping from the port to itself", "", (*rig).loopback},
	{"owners", "the kernel lists every QP that receives traffic, even one made through DEVX",
		"capture headers for 2 s, and look their QPNs up", "", (*rig).owners},
	{"bond", "one sniffer covers both ports of a bond", "capture 8 rping runs, which the bond should spread", "", (*rig).bond},
	{"vf", "a capture on the physical function sees the traffic of its VFs", "capture while rping runs on VF, if one is given", "", (*rig).seesVF},
	{"flag", "the sniffer private flag copies both directions", "if the driver has it, set it, capture rping and restore it", "", (*rig).flag},
	{"flag-verbs", "the private flag and a verbs sniffer work together", "capture with both at once", "", (*rig).flagAndVerbs},
	{"headers", "mlx5 discards the rest of a frame into a null memory region, and reports its true length",
		"capture the headers of 200 rping trips of 2 KiB, and check the lengths", "", (*rig).headers},
	{"pcie", "sysfs shows the PCIe link, which sets the budget", "open a budgeted sniffer, and record its budget", "", (*rig).pcie},
	{"wakes", "a frame wakes a reader that sleeps on the completion channel", "let a sniffer sleep, and run rping", "", (*rig).wakes},
	{"reflow", "a queue can lose and regain its flow without harm, and gets frames again within 15 ms",
		"make and destroy a flow 20 times while rping runs", "", (*rig).reflow},
	{"traffic", "the port's byte counters leave out the netdev's own traffic", "send 200 pings, and compare both", "", (*rig).traffic},
	{"firmware", "an idle daemon costs at most 40 firmware commands a second", "run one for 45 s, and count them in debugfs", "", (*rig).firmware},
	{"pfc", "a priority with PFC counts its pauses, their duration and its discards", "list the netdev's counters", "", (*rig).pfc},
	{"switchdev", "in switchdev mode the uplink port is the one on the wire, and its vport_ counters stand still",
		"capture rping there, and read the counters", "", (*rig).switchdev},
	{"journal", "the driver's modules have BTF, and the journal has an ordinary QP once, with its peer", "run a daemon, and rping beside it", "", (*rig).journal},
	{"devx", "the journal has a QP that was made through DEVX, with its owner and its peer", "run a daemon, and ucx_perftest in loopback beside it", "", (*rig).devx},

	{"overflow", "frames that find the queue full are counted exactly, and raise the port's out_of_buffer",
		"pause a capture with a small buffer during 2,000 rping trips", "raises out_of_buffer, which monitoring may alert on", (*rig).overflow},
	{"cost", "a sniffer of headers takes less than a tenth of the bandwidth, and no more than one of whole frames",
		"run ib_write_bw for 4 s without a capture, and 4 s with each", "fills the link", (*rig).cost},
	{"rss", "a sniffer can spread IPv4 connections over several queues, with both directions of each on one",
		"open one with four queues, and run rping 16 times", "may raise out_of_buffer, as its queues have no counters of their own", (*rig).spreads},
	{"oversize", "the sniffer survives a frame longer than its buffers",
		"start at MTU 1500, ping at MTU 9000, restore the MTU, then capture rping", "changes the MTU, which can break connections", (*rig).oversize},
	{"xdp", "an RDMA connection survives the attaching of XDP", "attach and detach XDP while rping runs", "drops the carrier twice", (*rig).xdp},
	{"ibdump", "NVIDIA's ibdump gives both directions through a pipe, and detaches when it is told to end",
		"capture with source ibdump, twice for 15 s", "has ibdump send firmware commands, and copy every frame", (*rig).ibdump},
	{"timeouts", "each retry raises the counter of ACK time-outs, at even intervals", "take the netdev down for 30 s while ib_write_bw runs",
		"breaks the port's connections, and removes its static routes and IPv6 addresses", (*rig).timeouts},
	// It goes last, as the peer may stay out of reach.
	{"flap", "the sniffer survives a link flap", "take the netdev down and up, then capture rping",
		"breaks the port's connections, and removes its static routes and IPv6 addresses", (*rig).flap},
}

func (r *rig) opens(ctx context.Context) (finding, error) {
	expected := !r.Device.Software && (!r.Port.InfiniBand || !r.isMlx5())
	if err := offload.CheckSniffer(r.Device, r.Port); err != nil && expected {
		return finding{}, err // The host is in the way, and the device has had no say.
	}
	c, err := r.startCapture(ctx, "verbs", "-s", "headers")
	if err == nil {
		err = c.stop()
	}
	if err != nil {
		return found(!expected, "%v", err)
	}
	r.sniffs = true
	return found(expected, "it opened")
}

func (r *rig) count(ctx context.Context) (finding, error) {
	if !r.sniffs {
		return finding{}, errNoSniffer
	}
	c, err := r.startCapture(ctx, "verbs", "-s", "headers")
	if err != nil {
		return finding{}, err
	}
	h, err := c.finish(r.Port)
	if err != nil {
		return finding{}, err
	}
	return found(h.Missed.Known, "missed: %v", h.Missed)
}

func (r *rig) bothWays(ctx context.Context) (finding, error) {
	h, err := r.captureRping(ctx, "auto", r.Port, nil)
	if err != nil {
		return finding{}, err
	}
	return found(h.whole() && h.badICRC == 0, "%v; %d ICRCs good, %d bad", h, h.goodICRC, h.badICRC)
}

func (r *rig) clock(ctx context.Context) (finding, error) {
	var began time.Time
	h, err := r.captureRping(ctx, "auto", r.Port, func() error {
		time.Sleep(2 * time.Second) // for a wrong rate to show
		began = time.Now()
		return nil
	})
	if err != nil {
		return finding{}, err
	}
	if h.first.IsZero() {
		return finding{}, errors.New("no frame was captured")
	}
	after, before := h.first.Sub(began), time.Since(h.last)
	return found(after > 0 && before > 0 && h.last.After(h.first),
		"the first frame is %v after rping's start, and the last %v before the capture's end", after, before)
}

// moved is how far the port's count of frames has come since an earlier one.
func (r *rig) moved(since packet.Count) (uint64, error) {
	now := r.Port.Traffic()
	if !now.Known || !since.Known || now.N <= since.N {
		return 0, fmt.Errorf("the port's count of frames went from %v to %v", since, now)
	}
	return now.N - since.N, nil
}

// near allows for other traffic between the two readings.
func near(a, b uint64) bool { return max(a, b)-min(a, b) <= max(a, b)/50 }

func (r *rig) counters(ctx context.Context) (finding, error) {
	var before packet.Count
	h, err := r.captureRping(ctx, "auto", r.Port, func() error { before = r.Port.Traffic(); return nil })
	if err != nil {
		return finding{}, err
	}
	moved, err := r.moved(before)
	if err != nil {
		return found(false, "%v", err)
	}
	return found(near(moved, h.RoCE), "the counters moved by %d, and source %s saw %d RoCE frames", moved, h.Source, h.RoCE)
}

func (r *rig) two(ctx context.Context) (finding, error) { return r.together(ctx, "auto", "auto") }

func (r *rig) together(ctx context.Context, firstSource, secondSource string) (finding, error) {
	var second *capture
	var refusal error
	first, err := r.captureRping(ctx, firstSource, r.Port, func() error {
		second, refusal = r.startCapture(ctx, secondSource, "gid "+r.peer.String())
		return refusal
	})
	if refusal != nil {
		return found(false, "the second was refused: %v", refusal)
	}
	if second == nil {
		return finding{}, err
	}
	other, otherErr := second.finish(r.Port)
	if err = errors.Join(err, otherErr); err != nil {
		return finding{}, err
	}
	return found(first.whole() && other.whole(), "%v; %v", first, other)
}

func (r *rig) bypass(ctx context.Context) (finding, error) {
	h, err := r.captureRping(ctx, "tc", r.Port, nil)
	if err != nil {
		return finding{}, err
	}
	return found(r.Device.Software && h.whole() || !r.Device.Software && h.sendsOut+h.sendsIn == 0, "%v", h)
}

func (r *rig) loopback(ctx context.Context) (finding, error) {
	local, err := r.address(r.Port)
	if err != nil {
		return finding{}, err
	}
	c, err := r.startCapture(ctx, "auto", fmt.Sprintf("src gid %[1]v and dst gid %[1]v", local))
	if err != nil {
		return finding{}, err
	}
	defer func() { _ = c.stop() }()
	common := []string{"rping", "-a", local.String(), "-p", "47911", "-C", strconv.Itoa(trips)}
	server, err := r.start(ctx, append(common, "-s")...)
	if err != nil {
		return finding{}, err
	}
	defer server.end()
	if time.Sleep(time.Second); server.Exited() {
		return finding{}, errors.Join(errors.New("rping does not listen"), server.wait())
	}
	if err := r.run(ctx, append(common, "-c", "-I", local.String())...); err != nil {
		return finding{}, err
	}
	h, err := c.finish(r.Port)
	if err != nil {
		return finding{}, err
	}
	return found(h.Matched == 0, "source %s had %d frames of %d trips", h.Source, h.Matched, trips)
}

func (r *rig) owners(ctx context.Context) (finding, error) {
	if r.peer.IsValid() {
		connection, err := r.holdConnection(ctx)
		if err != nil {
			return finding{}, err
		}
		defer connection.end()
	}
	before, err := rdma.QPs(r.Device.Name)
	if err != nil {
		return finding{}, err
	}
	c, err := r.startCapture(ctx, "auto", "-s", "headers")
	if err != nil {
		return finding{}, err
	}
	time.Sleep(2 * time.Second)
	h, err := c.finish(r.Port)
	after, listErr := rdma.QPs(r.Device.Name)
	if err = errors.Join(err, listErr); err != nil {
		return finding{}, err
	}
	active := len(h.inboundQPNs)
	if active == 0 {
		return finding{}, errors.New("no QP received anything: give PEER, or run a job meanwhile")
	}
	for _, qp := range slices.Concat(before, after) {
		delete(h.inboundQPNs, qp.LQPN)
	}
	return found(len(h.inboundQPNs) == 0, "%d of %d receiving QPs are not listed; this covers DEVX only if a job that uses it, such as UCX, was running", len(h.inboundQPNs), active)
}

func (r *rig) bond(ctx context.Context) (finding, error) {
	if len(r.Netdevs) < 2 {
		return finding{}, errors.New("the device is not on a bond")
	}
	const runs = 8
	for run := range runs {
		if h, err := r.captureRping(ctx, "auto", r.Port, nil); err != nil {
			return finding{}, err
		} else if !h.whole() {
			return found(false, "in run %d, %v", run+1, h)
		}
	}
	return found(true, "all %d runs were whole; an active-backup bond will have used only one port", runs)
}

func (r *rig) seesVF(ctx context.Context) (finding, error) {
	if r.vf == "" {
		return finding{}, errors.New("needs VF, the RDMA device of a virtual function with an address")
	}
	vf, err := rdma.Resolve(r.vf)
	if err != nil {
		return finding{}, err
	}
	if vf.Device == nil || !vf.Device.VF {
		return finding{}, fmt.Errorf("%s is not a virtual function", r.vf)
	}
	h, err := r.captureRping(ctx, "auto", vf.Port, nil)
	if err != nil {
		return finding{}, err
	}
	return found(h.whole(), "%v", h)
}

func (r *rig) flag(ctx context.Context) (finding, error) {
	h, err := r.captureRping(ctx, "sniffer-flag", r.Port, nil)
	if err != nil {
		return finding{}, err
	}
	return found(h.whole(), "%v", h)
}

func (r *rig) flagAndVerbs(ctx context.Context) (finding, error) {
	if !r.sniffs {
		return finding{}, errNoSniffer
	}
	return r.together(ctx, "sniffer-flag", "verbs")
}
