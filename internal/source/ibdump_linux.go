package source

import (
	"fmt"
	"slices"

	"github.com/rocecap/rocecap/offload"
	"github.com/rocecap/rocecap/rdma"
)

func (o *opening) startIBDump(t rdma.Target) error {
	if t.Device == nil {
		return fmt.Errorf("%s has no RDMA device for source ibdump: name an InfiniBand port from 'rocecap devices'", t.Netdev)
	}
	if slices.Contains(o.capturedBy[label(t)], label(t)) {
		return nil
	}
	dump, err := offload.StartIBDump(offload.SnifferOptions{Device: t.Device, Port: t.Port, BufferSize: o.BufferSize, Notify: o.Notify})
	if err != nil {
		return err
	}
	o.feeds = append(o.feeds, o.rawFeed(dump))
	o.capturedBy[label(t)] = append(o.capturedBy[label(t)], label(t))
	return nil
}

// awaitIBDumps comes after all have been started, so that the waits on quiet ports overlap.
func (o *opening) awaitIBDumps() error {
	for _, f := range slices.Clone(o.feeds) {
		dump, ok := f.source.(*offload.IBDump)
		if !ok {
			continue
		}
		if err := dump.AwaitStart(); err != nil {
			if err := o.leaveOut(f.interfaces[0].Name, err); err != nil {
				return err
			}
			o.feeds = slices.DeleteFunc(o.feeds, func(other *feed) bool { return other == f })
			_ = f.close() // It has ended, and said why.
		}
	}
	return nil
}
