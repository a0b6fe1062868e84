package source

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/rocecap/rocecap/packet"
	"github.com/rocecap/rocecap/rdma"
	"github.com/rocecap/rocecap/roce"
)

const (
	filterInterval = 250 * time.Millisecond
	tableInterval  = time.Second
	// Listing asks the driver about each QP, so a slow one is followed by a rest this many times as long.
	listingShare = 20
	longestRest  = 2 * time.Second
	mostWarnings = 100
)

// follower lists the devices' QPs, and binds the filters that name them.
type follower struct {
	devices   []string
	wantTable bool
	notify    func(string)
	// install is set once the feeds are open.
	install func([]Selection) error

	needed  atomic.Bool // a filter names QPs
	hasNews atomic.Bool
	hurry   chan struct{}

	tableMu sync.Mutex
	table   *qpTable

	mu           sync.Mutex // held while filters are being changed
	asked, bound []Selection
	warned       map[string]bool
}

func newFollower(devices []string, request *Request) *follower {
	f := &follower{
		devices: devices, wantTable: request.QPTable, notify: request.Notify,
		hurry: make(chan struct{}, 1), table: newQPTable(), warned: map[string]bool{},
	}
	f.ask(request.Selections)
	f.bound = f.bind()
	// The first listing is not news: it is what QPs returns.
	f.table.takeNews()
	return f
}

func needQPs(selections []Selection) bool {
	return slices.ContainsFunc(selections, func(s Selection) bool { return s.Filter != nil && s.Filter.NeedsQPs() })
}

func (f *follower) ask(selections []Selection) {
	f.asked = slices.Clone(selections)
	f.needed.Store(needQPs(selections))
	f.list()
}

func (f *follower) warnOnce(line string) {
	if !f.warned[line] && len(f.warned) < mostWarnings {
		f.warned[line] = true
		f.notify(line)
	}
}

// list reports whether the table changed.
func (f *follower) list() bool {
	if !f.wantTable && !f.needed.Load() {
		return false
	}
	var qps []packet.QP
	for _, device := range f.devices {
		listed, err := rdma.QPs(device)
		if err != nil {
			f.warnOnce(fmt.Sprintf("%s: its QPs and their owners are unknown: %v", device, err))
			listed = slices.DeleteFunc(f.qps(), func(qp packet.QP) bool { return qp.Device != device })
		}
		qps = append(qps, listed...)
	}
	f.tableMu.Lock()
	defer f.tableMu.Unlock()
	changed := f.table.update(qps, time.Now())
	f.hasNews.Store(len(f.table.news) > 0)
	return changed
}

func (f *follower) bind() []Selection {
	bound := slices.Clone(f.asked)
	if !f.needed.Load() {
		return bound
	}
	qps := f.qps()
	for i, s := range bound {
		if s.Filter == nil || !s.Filter.NeedsQPs() {
			continue
		}
		var warnings []string
		bound[i].Filter, warnings = s.Filter.Bind(qps)
		for _, warning := range warnings {
			f.warnOnce(warning)
		}
	}
	return bound
}

func (f *follower) rebind() error {
	bound := f.bind()
	same := slices.EqualFunc(bound, f.bound, func(a, b Selection) bool {
		return a.Snap == b.Snap && (a.Filter == b.Filter || a.Filter != nil && b.Filter != nil && a.Filter.Equal(b.Filter))
	})
	if same {
		return nil
	}
	if err := f.install(bound); err != nil {
		return err
	}
	f.bound = bound
	return nil
}

func (f *follower) replace(selections []Selection) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	old := f.asked
	f.ask(selections)
	err := f.rebind()
	if err != nil {
		f.ask(old)
	}
	return err
}

func (f *follower) run(ctx context.Context) {
	var rest time.Duration
	for stale := false; ; {
		interval := tableInterval
		if f.needed.Load() {
			interval = filterInterval
		}
		if !wait(ctx, rest, nil) || !wait(ctx, interval-rest, f.hurry) {
			return
		}
		start := time.Now()
		f.mu.Lock()
		stale = f.list() || stale
		rest = min(listingShare*time.Since(start), longestRest)
		if stale && f.needed.Load() {
			err := f.rebind()
			if stale = err != nil; stale {
				f.warnOnce(fmt.Sprintf("the filter no longer follows new QPs: %v", err))
			}
		}
		f.mu.Unlock()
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

// observe adds the news to a batch, and hurries the next listing if the batch
// holds the end of a handshake.
func (f *follower) observe(batch *packet.Batch, interfaces []packet.Interface) {
	if f.hasNews.Load() {
		f.tableMu.Lock()
		batch.QPs = append(batch.QPs, f.table.takeNews()...)
		f.hasNews.Store(false)
		f.tableMu.Unlock()
	}
	if !f.needed.Load() {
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
			select {
			case f.hurry <- struct{}{}:
			default:
			}
		}
	}
}

func (f *follower) qps() []packet.QP {
	f.tableMu.Lock()
	defer f.tableMu.Unlock()
	return f.table.all()
}
