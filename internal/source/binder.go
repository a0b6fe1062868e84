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
	// listingPatience is how long a filter that names QPs, or the end of a capture, waits for the first listing.
	listingPatience = 3 * time.Second
	// rebindInterval is how soon to try again when a filter could not be changed.
	rebindInterval = time.Second
	mostWarnings   = 100
)

// binder has the journal follow the devices' QPs, and keeps the filters that name QPs in step with it.
//
// With the journal's probes, the feeds get loosened filters, and a sieve picks from what those select. No table in the
// kernel could be changed between a QP's set-up and its first frame. With only listings, the feeds get bound filters.
type binder struct {
	devices []string
	notify  func(string)
	// install is set once the feeds are open.
	install func([]Selection) error

	// table is the request's, or nil. Batches carry its changes.
	table   *qp.Host
	forFile *journal.Subscription
	// own is for the filters. forFilters is set once one has named QPs.
	own        qp.Host
	forFilters atomic.Pointer[journal.Subscription]
	sieve      sieve
	// rebinds is set while bound filters are installed.
	rebinds atomic.Bool
	// blindSince is when the part of the wait for the first listing began that is not yet on the record, or 0.
	blindSince atomic.Int64

	mu           sync.Mutex // held while filters are changed
	asked, bound []Selection
	warned       map[string]bool
}

func newBinder(devices []string, request *Request) *binder {
	b := &binder{devices: devices, table: request.QPs, notify: request.Notify, warned: map[string]bool{}}
	if b.table != nil && len(devices) > 0 {
		b.forFile = journal.Follow(b.table, devices...)
	}
	b.ask(request.Selections)
	b.bound = b.bind()
	return b
}

func (b *binder) close() {
	for _, s := range []*journal.Subscription{b.forFile, b.forFilters.Swap(nil)} {
		if s != nil {
			s.Close()
		}
	}
	b.forFile = nil
}

func needQPs(selections []Selection) bool {
	return slices.ContainsFunc(selections, func(s Selection) bool { return s.Filter.NeedsQPs() })
}

func awaitListing(s *journal.Subscription) bool {
	select {
	case <-s.Listed():
		return true
	case <-time.After(listingPatience):
		return false
	}
}

func (b *binder) ask(selections []Selection) {
	b.asked = slices.Clone(selections)
	needed, s := needQPs(selections), b.forFilters.Load()
	if s == nil && !needed {
		return
	}
	if s == nil {
		if s = journal.Follow(&b.own, b.devices...); !awaitListing(s) {
			b.blindSince.Store(time.Now().UnixNano())
		}
		b.forFilters.Store(s)
		b.tellLimits(s)
	}
	s.SetEager(needed)
	if b.rebinds.Store(needed && !s.Journaled()); s.Journaled() {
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
	if b.forFilters.Load() == nil {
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
			if b.blindSince.Load() == 0 {
				b.warnOnce(warning)
			}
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

// run binds the filters again whenever a listing has shown a change.
func (b *binder) run(ctx context.Context) {
	if s := b.forFile; s != nil {
		select {
		case <-ctx.Done():
		case <-s.Listed():
			b.tellFailures(s)
		}
	}
	for again := (<-chan time.Time)(nil); ; {
		select {
		case <-ctx.Done():
			return
		case <-b.own.Changed():
		case <-again:
		}
		b.mu.Lock()
		if again = nil; b.sieve.isSet() {
			b.sieve.learn(&b.own)
		} else {
			again = b.follow()
		}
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
	gone := slices.ContainsFunc(b.own.Changes(), func(q packet.QP) bool { return !q.Destroyed.IsZero() })
	if !b.rebinds.Load() {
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
	if b.forFile == nil {
		return nil
	}
	if !awaitListing(b.forFile) {
		b.notify("the file lacks the QPs that were there before the capture, as their listing had not ended: 'rocecap qps' names their owners")
	}
	b.forFile.Sync()
	return b.table.Changes()
}

// observe completes a batch: it sifts the frames, and adds the changed QPs.
func (b *binder) observe(batch *packet.Batch, interfaces []packet.Interface) {
	if s := b.forFilters.Load(); s != nil {
		b.recordBlindness(s, batch, len(interfaces))
		if b.sieve.isSet() {
			s.Sync() // The kernel reported each QP before it sent or took a frame.
			b.sieve.sift(batch, interfaces, &b.own)
		} else if b.rebinds.Load() && hasHandshakeEnd(batch, interfaces) {
			b.own.Hurry()
		}
	}
	if b.table != nil {
		batch.QPs = append(batch.QPs, b.table.Changes()...)
	}
}

// recordBlindness makes a gap of the time for which the filters do not know the older QPs.
func (b *binder) recordBlindness(s *journal.Subscription, batch *packet.Batch, interfaces int) {
	since, now := b.blindSince.Load(), time.Now()
	if since == 0 {
		return
	}
	select {
	case <-s.Listed():
		b.blindSince.Store(0)
	default:
		if now.UnixNano()-since < int64(time.Second) {
			return
		}
		b.blindSince.Store(now.UnixNano())
	}
	for i := range interfaces {
		batch.Gaps = append(batch.Gaps, packet.Gap{From: since, To: now.UnixNano(), Reason: "the filter was waiting for the list of QPs", Interface: uint16(i)})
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
