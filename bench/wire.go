//go:build linux

package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"time"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/asm"
	"github.com/cilium/ebpf/link"
	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/rocecap/rocecap/internal/host/netlab"
)

// wire is a veth pair in a namespace of its own. Frames go from Far to Near.
type wire struct {
	net     *netlab.Net
	sender  *netlab.Sender
	closers []io.Closer
}

func newWire() (*wire, error) { return newWireFor(0) }

// newWireFor makes a wire with room for frames of that size.
func newWireFor(frameSize int) (*wire, error) {
	net, err := netlab.New(netlab.Options{MTU: max(1500, frameSize)})
	if err != nil {
		return nil, err
	}
	sender, err := net.Sender(netlab.Far)
	if err != nil {
		return nil, errors.Join(err, net.Close())
	}
	return &wire{net: net, sender: sender, closers: []io.Closer{net, sender}}, nil
}

func (w *wire) close() {
	for _, closer := range slices.Backward(w.closers) {
		_ = closer.Close() // descriptors that hold no data
	}
}

// xdpVerdict is what an XDP program returns.
type xdpVerdict int32

const (
	noXDP xdpVerdict = iota
	xdpDrop
	xdpPass
)

// attachEmptyXDP makes the wire pay what any XDP program costs on veth, which
// copies each frame as a real driver would not.
func (w *wire) attachEmptyXDP(verdict xdpVerdict) error {
	program, err := ebpf.NewProgram(&ebpf.ProgramSpec{
		Name:         "bench_empty",
		Type:         ebpf.XDP,
		AttachType:   ebpf.AttachXDP,
		Flags:        unix.BPF_F_XDP_HAS_FRAGS,
		Instructions: asm.Instructions{asm.Mov.Imm(asm.R0, int32(verdict)), asm.Return()},
	})
	if err != nil {
		return fmt.Errorf("load an empty XDP program: %w", err)
	}
	w.closers = append(w.closers, program)
	return w.net.Do(func() error {
		near, err := netlink.LinkByName(netlab.Near)
		if err != nil {
			return err
		}
		attached, err := link.AttachXDP(link.XDPOptions{Program: program, Interface: near.Attrs().Index, Flags: link.XDPDriverMode})
		if err != nil {
			return fmt.Errorf("attach an empty XDP program: %w", err)
		}
		w.closers = append(w.closers, attached)
		return nil
	})
}

// offering is what it took to send the same traffic over two wires.
type offering struct {
	watched, control time.Duration
	elapsed          time.Duration
}

// offer sends a burst over and over, at the set rate, on a watched wire and a
// control in turn. Taking turns each millisecond or so cancels the machine's
// drift, which is larger than the cost of a cheap filter.
func (s *setup) offer(ctx context.Context, watched, control *wire, burst [][]byte, bursts int) (o offering, err error) {
	type side struct {
		wire  *wire
		spent *time.Duration
	}
	sides := []side{{watched, &o.watched}, {control, &o.control}}
	period := time.Second * time.Duration(len(burst)) / time.Duration(s.rate)
	err = netlab.OnCPU(s.machine.senderCPU, func() error {
		start := time.Now()
		for i := 1; i <= bursts && ctx.Err() == nil; i++ {
			for _, side := range sides {
				spent, err := s.timeSend(side.wire, burst)
				if err != nil {
					return err
				}
				*side.spent += spent
			}
			slices.Reverse(sides)
			// Spin, since a core that slept would start each burst cold.
			for o.elapsed = time.Since(start); o.elapsed < time.Duration(i)*period; {
				o.elapsed = time.Since(start)
			}
		}
		return context.Cause(ctx)
	})
	return o, err
}

func (s *setup) timeSend(w *wire, burst [][]byte) (time.Duration, error) {
	before, err := readClock(s.machine.senderClock)
	if err != nil {
		return 0, err
	}
	if err := w.sender.Send(burst...); err != nil {
		return 0, err
	}
	after, err := readClock(s.machine.senderClock)
	return after - before, err
}
