package source

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/rocecap/rocecap/internal/source/decap"
	"github.com/rocecap/rocecap/internal/text"
	"github.com/rocecap/rocecap/offload"
	"github.com/rocecap/rocecap/packet"
	"github.com/rocecap/rocecap/rdma"
)

// opening is the state of Open while it works through a request's targets.
type opening struct {
	Request
	selections []Selection // bound to the QPs
	feeds      []*feed
	netdevs    []netdevTap
	holdFlag   func(netdev string) (heldFlag, error)
	// capturedBy names the interfaces that capture each port.
	capturedBy map[string][]string
	// required are the labels of the targets that must open, and leftOut the failures of the others.
	required []string
	leftOut  []error
}

// Open starts capturing. On failure it leaves nothing attached or changed.
func Open(request Request) (*Live, error) {
	request.Kind = cmp.Or(request.Kind, Auto)
	if request.Notify == nil {
		request.Notify = func(string) {}
	}
	targets, err := resolve(request.Targets)
	if err != nil {
		return nil, err
	}
	restoreFlags(request.Notify)

	binder := newBinder(devicesOf(targets, needQPs(request.Selections)), &request)
	o := &opening{Request: request, selections: binder.bound, capturedBy: map[string][]string{}}
	o.holdFlag = func(netdev string) (heldFlag, error) { return offload.HoldSnifferFlag(netdev, request.Notify) }
	if err := o.open(targets); err != nil {
		defer binder.close()
		for _, f := range o.feeds {
			_ = f.close() // The failure to open is the one to report.
		}
		return nil, err
	}
	live := startLive(o.feeds, binder, o.silenceWatches(targets), request.Notify)
	for _, i := range live.interfaces {
		for _, note := range i.Notes {
			request.Notify(i.Name + ": " + note)
		}
	}
	for _, line := range filterLimits(&request, live.interfaces) {
		request.Notify(line)
	}
	if request.Decap {
		live.stripper = &decap.Stripper{}
	}
	return live, nil
}

func resolve(names []string) ([]rdma.Target, error) {
	if len(names) == 0 {
		return nil, errors.New("nothing to capture on: name a device or a netdev")
	}
	var targets []rdma.Target
	for _, name := range names {
		t, err := rdma.Resolve(name)
		if err != nil {
			return nil, err
		}
		targets = append(targets, t)
	}
	return targets, nil
}

func restoreFlags(notify func(string)) {
	restored, err := offload.RestoreSnifferFlags()
	for _, netdev := range restored {
		notify(netdev + ": restored the sniffer flag, which an earlier capture had left on")
	}
	if err != nil {
		notify(err.Error())
	}
}

// devicesOf returns the devices whose QPs matter. A netdev with none of its own,
// such as a bridge's port, may carry the traffic of any.
func devicesOf(targets []rdma.Target, filtersByQP bool) []string {
	var names []string
	for _, t := range targets {
		if t.Device != nil {
			names = append(names, t.Device.Name)
		}
	}
	if len(names) == 0 && filtersByQP {
		devices, _ := rdma.Devices() // With none, the filter warns that it selects no QP.
		for _, d := range devices {
			names = append(names, d.Name)
		}
	}
	slices.Sort(names)
	return slices.Compact(names)
}

func (o *opening) open(targets []rdma.Target) error {
	for i, name := range o.Targets {
		if !slices.Contains(o.Optional, name) {
			o.required = append(o.required, label(targets[i]))
		}
	}
	for _, t := range targets {
		if err := o.leaveOut(label(t), o.add(t)); err != nil {
			return err
		}
	}
	if err := o.awaitIBDumps(); err != nil {
		return err
	}
	if len(o.feeds)+len(o.netdevs) == 0 {
		if others := len(o.leftOut) - 1; others > 0 {
			return fmt.Errorf("%w; nor can %s capture: see 'rocecap doctor'", o.leftOut[0], text.Count(others, "other port"))
		}
		return o.leftOut[0]
	}
	for _, cause := range o.leftOut {
		o.Notify("left out: " + cause.Error())
	}
	return o.openNetdevs()
}

// leaveOut returns the failure to open a target, unless that is optional.
func (o *opening) leaveOut(name string, err error) error {
	if err == nil || slices.Contains(o.required, name) {
		return err
	}
	o.leftOut = append(o.leftOut, err)
	delete(o.capturedBy, name)
	return nil
}

func (o *opening) add(t rdma.Target) error {
	switch {
	case o.Kind == None:
		o.addNone(t, nil)
		return nil
	case o.Mirror:
		return o.addMirror(t)
	case o.Kind == AFXDP:
		return ErrNeedsMirror
	case o.Kind != Auto:
		if isHardware(t) && !o.Kind.IsSniffer() {
			o.Notify(fmt.Sprintf("%s: source %s cannot see this port's own RDMA traffic, which bypasses the kernel", label(t), o.Kind))
		}
		return o.addAs(o.Kind, t)
	}
	err := o.addChosen(t)
	if o.FallBack && errors.Is(err, offload.ErrNoSniffer) {
		o.addNone(t, err)
		return nil
	}
	return err
}

func (o *opening) addChosen(t rdma.Target) error {
	choose := Choose
	if o.Unfiltered {
		choose = chooseUnfiltered
	}
	kind, reason, err := choose(t)
	if err != nil {
		return err
	}
	if err = o.addAs(kind, t); err != nil && kind == Verbs {
		if kind, reason, err = withoutVerbs(t, err); err == nil {
			err = o.addAs(kind, t)
		}
	}
	if err == nil && reason != "" && (o.Links == nil || isHardware(t)) { // A host can have hundreds of netdevs.
		o.Notify(fmt.Sprintf("%s: chose source %s: %s", label(t), kind, reason))
	}
	return err
}

func (o *opening) addAs(kind Kind, t rdma.Target) error {
	switch {
	case kind == Verbs:
		return o.openVerbs(t)
	case kind == IBDump:
		return o.startIBDump(t)
	case t.Netdev == "" || t.Device != nil && t.Port.InfiniBand:
		return fmt.Errorf("%s has no Ethernet netdev here for source %s: use --source verbs, or run in the netdev's network namespace", label(t), kind)
	case kind == SnifferFlag && !hasSnifferFlag(t):
		return fmt.Errorf("%s has no sniffer flag, which only MLNX_OFED 4.0 to 5.0 offer: use --source auto", t.Netdev)
	case kind == SnifferFlag:
		return o.addNetdevs(kind, t, t.Netdevs...)
	case (kind == XDP || kind == AFXDP) && !o.Force:
		if err := checkXDP(t); err != nil {
			return err
		}
	}
	return o.addNetdevs(kind, t, o.tapped(t.Netdev)...)
}

// addNone stands in for a source. The cause is nil if that was asked for.
func (o *opening) addNone(t rdma.Target, cause error) {
	if slices.ContainsFunc(o.feeds, func(f *feed) bool { return f.interfaces[0].Name == label(t) }) {
		return
	}
	link := packet.LinkEthernet
	if t.Port.InfiniBand {
		link = packet.LinkERF
	}
	o.feeds = append(o.feeds, o.rawFeed(newNoFrames(label(t), link, cause)))
}

// rawFeed is for a source that delivers every frame.
func (o *opening) rawFeed(source packet.Source) *feed {
	f := &feed{source: source, interfaces: source.Interfaces()}
	if !o.Unfiltered {
		f.matcher = newMatcher(f.interfaces, o.selections)
	}
	return f
}

func (o *opening) silenceWatches(targets []rdma.Target) []*silenceWatch {
	if o.Unfiltered { // Nothing then counts the RoCE frames.
		return nil
	}
	var names []string
	for _, f := range o.feeds {
		for _, i := range f.interfaces {
			names = append(names, i.Name)
		}
	}
	var watches []*silenceWatch
	for _, t := range targets {
		capturing := o.capturedBy[label(t)]
		delete(o.capturedBy, label(t))
		if t.Device == nil || t.Device.IWARP || len(capturing) == 0 {
			continue
		}
		w := &silenceWatch{port: t.Port, hardware: isHardware(t), mayPause: o.Budgeted && isHardware(t)}
		for _, name := range capturing {
			w.interfaces = append(w.interfaces, slices.Index(names, name))
		}
		watches = append(watches, w)
	}
	return watches
}
