package source

import (
	"fmt"
	"slices"

	"github.com/rocecap/rocecap/offload"
	"github.com/rocecap/rocecap/rdma"
)

func (o *opening) openVerbs(t rdma.Target) error {
	if t.Device == nil {
		return fmt.Errorf("%s has no RDMA device for source verbs: use --source auto, or see 'rocecap devices'", t.Netdev)
	}
	if slices.Contains(o.capturedBy[label(t)], label(t)) {
		return nil
	}
	options := offload.SnifferOptions{
		Device: t.Device, Port: t.Port, Netdevs: t.Netdevs, BufferSize: o.BufferSize, Slots: o.Slots, Budgeted: o.Budgeted, Notify: o.Notify,
	}
	if !o.Unfiltered {
		options.Snap = longestSnap(o.selections)
	}
	sniffer, err := offload.OpenSniffer(options)
	if err != nil {
		return err
	}
	for _, warning := range offload.SnifferWarnings(t.Device, t.Port) {
		o.Notify(warning)
	}
	o.feeds = append(o.feeds, o.rawFeed(sniffer))
	o.capturedBy[label(t)] = append(o.capturedBy[label(t)], label(t))
	return nil
}
