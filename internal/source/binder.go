package source

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/rocecap/rocecap/internal/host/qp"
	"github.com/rocecap/rocecap/packet"
	"github.com/rocecap/rocecap/rdma"
	"github.com/rocecap/rocecap/roce"
)

const (
	// QPs are listed more often while a filter names them.
	filterInterval = 250 * time.Millisecond
	tableInterval  = time.Second
	restFactor     = 20
	maxRest        = 2 * time.Second
	mostWarnings   = 100
)

// binder keeps the table of the devices' QPs up to date, and binds the filters that name them.
type binder struct {
	host      *qp.Host
	wantTable bool
	notify    func(string)
	// install is set once the feeds are open.
	install func([]Selection) error

	needed atomic.Bool // a filter names QPs

	// changes has the QPs that have appeared or changed since the last batch.
	changesMu  sync.Mutex
	changes    qp.Table
	hasChanges atomic.Bool

	mu           sync.Mutex // held while QPs are listed or filters changed
	watcher      qp.Watcher
	asked, bound []Selection
	warned       map[string]bool
}

func newBinder(devices []string, request *Request) *binder {
	b := &binder{
		host: cmp.Or(request.QPs, new(qp.Host)), wantTable: request.QPs != nil, notify: request.Notify,
		watcher: qp.Watcher{Devices: devices, List: rdma.QPs, RestFactor: restFactor, MaxRest: maxRest},
		warned:  map[string]bool{},
	}
	b.ask(request.Selections)
	b.bound = b.bind()
	b.changes.Drain() // Batches carry only what changes after the first listing.
	return b
}

func needQPs(selections []Selection) bool {
	return slices.ContainsFunc(selections, func(s Selection) bool { return s.Filter != nil && s.Filter.NeedsQPs() })
}

func (b *binder) ask(selections []Selection) {
	b.asked = slices.Clone(selections)
	b.needed.Store(needQPs(selections))
	b.list()
}

func (b *binder) warnOnce(line string) {
	if !b.warned[line] && len(b.warned) < mostWarnings {
		b.warned[line] = true
		b.notify(line)
	}
}

// list reports whether the table changed.
func (b *binder) list() bool {
	if !b.wantTable && !b.needed.Load() {
		return false
	}
	defer b.host.Served(time.Now())
	var all []packet.QP
	b.watcher.Poll(func(device string, qps []packet.QP, err error) {
		if err != nil {
			b.warnOnce(fmt.Sprintf("%s: its QPs and their owners are unknown: %v", device, err))
			qps = slices.DeleteFunc(b.host.Current(), func(q packet.QP) bool { return q.Device != device })
		}
		all = append(all, qps...)
	})
	changed, gone := b.host.Update(all, time.Now())
	b.changesMu.Lock()
	defer b.changesMu.Unlock()
	for i := range changed {
		b.changes.Add(&changed[i], 0)
	}
	b.hasChanges.Store(b.changes.Len() > 0)
	return len(changed) > 0 || gone
}

func (b *binder) bind() []Selection {
	bound := slices.Clone(b.asked)
	if !b.needed.Load() {
		return bound
	}
	qps := b.host.Current()
	for i, s := range bound {
		if s.Filter == nil || !s.Filter.NeedsQPs() {
			continue
		}
		var warnings []string
		bound[i].Filter, warnings = s.Filter.Bind(qps)
		for _, warning := range warnings {
			b.warnOnce(warning)
		}
	}
	return bound
}

func (b *binder) rebind() error {
	bound := b.bind()
	same := slices.EqualFunc(bound, b.bound, func(x, y Selection) bool {
		return x.Snap == y.Snap && (x.Filter == y.Filter || x.Filter.Equal(y.Filter))
	})
	if same {
		return nil
	}
	if err := b.install(bound); err != nil {
		return err
	}
	b.bound = bound
	return nil
}

func (b *binder) replace(selections []Selection) error {
	b.mu.Lock()
	defer b.mu.Unlock()
	old := b.asked
	b.ask(selections)
	err := b.rebind()
	if err != nil {
		b.ask(old)
	}
	return err
}

func (b *binder) run(ctx context.Context) {
	wanted, stop := b.host.Serve()
	defer stop()
	var rest time.Duration
	for stale := false; ; {
		interval := tableInterval
		if b.needed.Load() {
			interval = filterInterval
		}
		if !wait(ctx, rest, nil) || !wait(ctx, interval-rest, wanted) {
			return
		}
		b.mu.Lock()
		stale = b.list() || stale
		rest = b.watcher.Rest()
		if stale && b.needed.Load() {
			err := b.rebind()
			if stale = err != nil; stale {
				b.warnOnce(fmt.Sprintf("the filter no longer follows new QPs: %v", err))
			}
		}
		b.mu.Unlock()
	}
}

// wait reports false if the context ended.
func wait(ctx context.Context, d time.Duration, early <-chan struct{}) bool {
	select {
	case <-ctx.Done():
		return false
	case <-early:
	case <-time.After(d):
	}
	return true
}

// observe adds the changed QPs to a batch, and hurries the next listing if the batch
// holds the end of a handshake.
func (b *binder) observe(batch *packet.Batch, interfaces []packet.Interface) {
	if b.hasChanges.Load() {
		b.changesMu.Lock()
		batch.QPs = append(batch.QPs, b.changes.Drain()...)
		b.hasChanges.Store(false)
		b.changesMu.Unlock()
	}
	if !b.needed.Load() {
		return
	}
	const madSize, mostHeaders = 256, 160
	var p roce.Packet
	for i := range batch.Frames {
		frame := &batch.Frames[i]
		if n := len(frame.Data); n < madSize || n > madSize+mostHeaders || !p.ParseLink(interfaces[frame.Interface].Link, frame.Data) {
			continue
		}
		if kind, ok := p.CMKind(); ok && (kind == roce.CMRep || kind == roce.CMRTU) {
			b.host.Hurry()
		}
	}
}
