package source

import (
	"errors"
	"fmt"

	"github.com/rocecap/rocecap/rdma"
)

// mirrorReason is why Auto takes XDP there. See docs/performance.md.
const mirrorReason = "on a mirror port it measures faster than afxdp at every snap length"

// addMirror captures on the netdev itself, whatever RDMA device it has.
func (o *opening) addMirror(t rdma.Target) error {
	kind := o.Kind
	if kind == Auto {
		kind = XDP
	}
	switch {
	case kind == Verbs || kind == SnifferFlag:
		return errors.New("a mirror port is captured through its netdev: use source auto, xdp or afxdp")
	case t.Device != nil && t.Device.Software && (kind == XDP || kind == AFXDP):
		return fmt.Errorf("%s carries the Soft-RoCE device %s, whose traffic a mirror capture would swallow: leave out --mirror, or run 'rdma link delete %[2]s'",
			t.Netdev, t.Device.Name)
	}
	if err := o.addAs(kind, t); err != nil {
		return err
	}
	// The port's RDMA counters say nothing about mirrored frames.
	delete(o.capturedBy, label(t))
	if o.Kind == Auto {
		o.Notify(fmt.Sprintf("%s: chose source %s: %s", t.Netdev, kind, mirrorReason))
	}
	if kind == XDP || kind == AFXDP {
		o.Notify(t.Netdev + " is promiscuous, and its RoCE frames end in XDP, until the capture stops")
	}
	return nil
}
