package source

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/rocecap/rocecap/internal/host/journal"
	"github.com/rocecap/rocecap/internal/host/qp"
	"github.com/rocecap/rocecap/packet"
	"github.com/rocecap/rocecap/roce"
)

const (
	// listingPatience is how long a filter that names QPs, or the end of a capture, waits for the journal to settle.
	listingPatience = 3 * time.Second
	listingPoll     = 2 * time.Millisecond
	// rebindInterval is how soon to try again when a filter could not be changed.
	rebindInterval = time.Second
	mostWarnings   = 100
)

// binder has the journal follow the devices' QPs, and keeps the filters that name QPs in step with it.
//
// With the journal's probes, the feeds get loosened filters, and a sieve picks from what those select. No table in the
// kernel could be changed between a QP's set-up and its first frame. With only listings, the feeds get bound filters,
// unless the listing is slow: the frames that those would discard are what tells which QPs to ask for.
type binder struct {
	devices []string
	notify  func(string)
	// install is set once the feeds are open.
	install func([]Selection) error

	// table is the request's, or nil. Batches carry its changes.
	table   *qp.Host
	forFile atomic.Pointer[journal.Subscription]
	// own is for the filters. forFilters is set once one has named QPs.
	own        qp.Host
	forFilters atomic.Pointer[journal.Subscription]
	sieve      sieve
	// rebinds is set while bound filters are installed.
	rebinds atomic.Bool
	// outrun tells that bound filters are installed although the listing has become slow.
	outrun chan struct{}
	// seeker belongs to the reading goroutine.
	seeker seeker

	mu           sync.Mutex // held while filters are changed
	asked, bound []Selection
	warned       map[string]bool
}

func newBinder(devices []string, request *Request) *binder {
	b := &binder{devices: devices, table: request.QPs, notify: request.Notify, warned: map[string]bool{}, outrun: make(chan struct{}, 1)}
	if b.table != nil && len(devices) > 0 {
		b.forFile.Store(journal.Follow(b.table, devices...))
	}
	b.ask(request.Selections)
	b.bound = b.bind()
	return b
}

func (b *binder) close() {
	for _, s := range []*journal.Subscription{b.forFile.Swap(nil), b.forFilters.Swap(nil)} {
		if s != nil {
			s.Close()
		}
	}
}

func needQPs(selections []Selection) bool {
	return slices.ContainsFunc(selections, func(s Selection) bool { return s.Filter.NeedsQPs() })
}

func settle(s *journal.Subscription) {
	for began := time.Now(); !s.Settled() && time.Since(began) < listingPatience; {
		time.Sleep(listingPoll)
	}
}

func (b *binder) ask(selections []Selection) {
	b.asked = slices.Clone(selections)
	needed, s := needQPs(selections), b.forFilters.Load()
	if s == nil && !needed {
		return
	}
	if s == nil {
		s = journal.Follow(&b.own, b.devices...)
		settle(s)
		b.forFilters.Store(s)
		b.tellLimits(s)
	}
	s.SetEager(needed)
	sifts := s.Journaled() || s.Behind() || b.sieve.isSet()
	if b.rebinds.Store(needed && !sifts); sifts {
		b.sieve.set(selections, &b.own)
	}
}

func (b *binder) tellLimits(s *journal.Subscription) {
	status := s.Status()
	if status.Mode == journal.ModeListing && !slices.ContainsFunc(b.devices, func(device string) bool { return s.Err(device) != nil }) {
		b.warnOnce("the filter can miss a new QP's first frames, as QPs are only listed: " + status.Reason)
	}
	for _, note := range status.Notes {
		b.warnOnce(note)
	}
}

func (b *binder) warnOnce(line string) {
	if !b.warned[line] && len(b.warned) < mostWarnings {
		b.warned[line] = true
		b.notify(line)
	}
}

// bind returns what the feeds are to select.
func (b *binder) bind() []Selection {
	bound := slices.Clone(b.asked)
	following := b.forFilters.Load()
	if following == nil {
		return bound
	}
	var qps []packet.QP
	if needQPs(bound) {
		qps = b.own.Current()
	}
	for i, s := range bound {
		var warnings []string
		bound[i].Filter, warnings = s.Filter.Bind(qps)
		if !b.rebinds.Load() {
			bound[i] = b.sieve.loosen(i, s)
		}
		for _, warning := range warnings {
			if !following.Behind() {
				b.warnOnce(warning)
			}
		}
	}
	return bound
}

func (b *binder) rebind() error {
	bound := b.bind()
	same := slices.EqualFunc(bound, b.bound, func(x, y Selection) bool {
		return x.Snap == y.Snap && x.Pauses == y.Pauses && (x.Filter == y.Filter || x.Filter.Equal(y.Filter))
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

// run binds the filters again whenever a listing has shown a change.
func (b *binder) run(ctx context.Context) {
	var listed <-chan struct{}
	forFile := b.forFile.Load()
	if forFile != nil {
		listed = forFile.Listed()
	}
	for again := (<-chan time.Time)(nil); ; {
		select {
		case <-ctx.Done():
			return
		case <-listed:
			listed = nil
			b.tellFailures(forFile)
			continue
		case <-b.own.Changed():
		case <-b.outrun:
		case <-again:
		}
		b.mu.Lock()
		again = b.follow()
		b.mu.Unlock()
	}
}

func (b *binder) tellFailures(s *journal.Subscription) {
	b.mu.Lock()
	defer b.mu.Unlock()
	for _, device := range b.devices {
		if err := s.Err(device); err != nil && !b.warned[err.Error()] {
			b.warnOnce(fmt.Sprintf("%s: its QPs and their owners are unknown: %v", device, err))
		}
	}
}

// follow returns when to call it again though nothing has changed, or nil.
func (b *binder) follow() <-chan time.Time {
	if b.rebinds.Load() && b.forFilters.Load().Behind() {
		b.ask(b.asked)
	}
	gone := false
	if b.sieve.isSet() {
		b.sieve.learn(&b.own)
	} else {
		gone = slices.ContainsFunc(b.own.Changes(), func(q packet.QP) bool { return !q.Destroyed.IsZero() })
	}
	// Bound filters are still installed just after the change to the sieve.
	if !b.rebinds.Load() && !needQPs(b.bound) {
		return nil
	}
	if err := b.rebind(); err != nil {
		b.warnOnce(fmt.Sprintf("the filter no longer follows new QPs: %v", err))
		return time.After(rebindInterval)
	}
	if gone {
		return time.After(qp.Linger)
	}
	return nil
}

// qps returns the QPs of the request's table, or else those that the filters know.
func (b *binder) qps() []packet.QP { return cmp.Or(b.table, &b.own).Current() }

// LastQPs returns the changes to the request's QPs that no batch has carried, for a capture that is ending.
func (l *Live) LastQPs() []packet.QP {
	b := l.binder
	s := b.forFile.Load()
	if s == nil {
		return nil
	}
	if settle(s); s.Behind() {
		b.notify("the listing of QPs has not ended, so the file may lack those that received no captured frame: 'rocecap qps' names their owners")
	}
	s.Sync()
	return b.table.Changes()
}

// observe completes a batch: it sifts the frames, and adds the changed QPs.
func (b *binder) observe(batch *packet.Batch, interfaces []packet.Interface) {
	forFilters := b.forFilters.Load()
	if s := cmp.Or(b.forFile.Load(), forFilters); s != nil && s.Behind() {
		b.seeker.seek(batch, interfaces, cmp.Or(b.table, &b.own))
	} else {
		b.seeker = seeker{}
	}
	if s := forFilters; s != nil {
		if !s.Journaled() && (b.rebinds.Load() || b.sieve.isSet()) && hasHandshakeEnd(batch, interfaces) {
			b.own.Hurry()
		}
		if b.rebinds.Load() && s.Behind() {
			select {
			case b.outrun <- struct{}{}:
			default:
			}
		}
		if b.sieve.isSet() {
			s.Sync() // The kernel reported each QP before it sent or took a frame.
			b.sieve.sift(batch, interfaces, &b.own, s.Behind())
		}
	}
	if b.table != nil {
		batch.QPs = append(batch.QPs, b.table.Changes()...)
	}
}

func hasHandshakeEnd(batch *packet.Batch, interfaces []packet.Interface) bool {
	const madSize, mostHeaders = 256, 160
	var p roce.Packet
	for i := range batch.Frames {
		frame := &batch.Frames[i]
		if n := len(frame.Data); n < madSize || n > madSize+mostHeaders || !p.ParseLink(interfaces[frame.Interface].Link, frame.Data) {
			continue
		}
		if kind, ok := p.CMKind(); ok && (kind == roce.CMRep || kind == roce.CMRTU) {
			return true
		}
	}
	return false
}
