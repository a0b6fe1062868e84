// Package recording writes a policy's frames to rotating files. Frames pass
// through a bounded queue, so a slow or full disk costs counted frames and
// never holds up the capture.
package recording

import (
	"cmp"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/rocecap/rocecap/config"
	"github.com/rocecap/rocecap/internal/capfile"
	"github.com/rocecap/rocecap/internal/cmcontext"
	"github.com/rocecap/rocecap/internal/store"
	"github.com/rocecap/rocecap/packet"
	"github.com/rocecap/rocecap/roce"
)

const closeTimeout = 10 * time.Second

// Options describe a recording.
type Options struct {
	Policy string
	Record config.Record
	// Header may lack Interfaces until SetHeader. Each file has its own Start and QPs.
	Header capfile.Header
	Store  *store.Store
	// Context is what a cmcontext.Archive knows of earlier connections.
	Context []packet.Frame
	// QPs returns the current QP table, for each new file. It may be nil. The
	// recording's own goroutine calls it, also while Close waits.
	QPs func() []packet.QP
	// Missed returns how many frames the source has missed so far, and is called
	// like QPs. If it is nil, the files give that count as unknown.
	Missed func() packet.Count
	Log    *slog.Logger
}

// Stats are a recording's accounts. Each matched frame given to Add is in one
// of Written, Dropped and Queued. The source's own loss is in none.
type Stats struct {
	// Written falls when a full disk cuts a file back.
	Written, Dropped, Queued uint64
	// Files counts those published.
	Files uint64
	// Error tells why the recording is in trouble, and is empty once it works again.
	Error string
}

// Recording is one policy's series of files. Stats may be called at any time;
// the other methods must not run at the same time, and only Close blocks.
type Recording struct {
	queue    *queue
	accounts accounts
	settings settings
	// news waits for room in the queue. No frame may overtake it.
	news    news
	hasNews bool
	closed  bool
	packet  roce.Packet
	done    chan struct{}
	writer  *writer
}

// accounts are shared by all of a recording's goroutines.
type accounts struct {
	taken, refused, files atomic.Uint64

	mu                       sync.Mutex
	written, lost            uint64
	writeError, publishError error
}

// Start begins a recording. It makes no file before the first frame.
func Start(o Options) *Recording {
	r := &Recording{queue: newQueue(&allQueues), settings: newSettings(o.Header, o.Record), done: make(chan struct{})}
	r.writer = newWriter(o, r.settings, r.queue, &r.accounts)
	go func() {
		defer close(r.done)
		r.writer.run()
	}()
	return r
}

// Add copies a frame. One with Filters 0 is a CM message, written only as context.
func (r *Recording) Add(f *packet.Frame) {
	matched := f.Filters != 0
	if matched {
		r.accounts.taken.Add(1)
	}
	if !r.closed && (!r.hasNews || r.sendNews(ordinary)) && r.queue.putFrame(f, ordinary) {
		return
	}
	lost := uint64(f.Dropped)
	if matched {
		r.accounts.refused.Add(1)
		lost++
	}
	if !r.closed && r.isCM(f) {
		// Later files need the handshake even if this one misses it.
		lesson := *f
		lesson.Filters, lesson.Dropped = 0, 0
		inOrder := r.news.settings == nil || r.sendNews(urgent)
		if !inOrder || !r.queue.putFrame(&lesson, urgent) {
			r.news.on(f.Interface).contextDropped++
		}
	}
	r.news.on(f.Interface).dropped += lost
	r.hasNews = true
}

func (r *Recording) isCM(f *packet.Frame) bool {
	interfaces := r.settings.header.Interfaces
	return cmcontext.MayBeCM(f) && int(f.Interface) < len(interfaces) &&
		r.packet.ParseWrapped(interfaces[f.Interface].Link, f.Data) && r.packet.IsCM()
}

// AddGap records a stretch of possible loss.
func (r *Recording) AddGap(gap packet.Gap) {
	r.news.addGap(gap.Interface, gap)
	r.hasNews = true
}

// AddQPs records QPs that have appeared or changed.
func (r *Recording) AddQPs(qps []packet.QP) {
	if len(qps) > 0 {
		r.news.addQPs(qps)
		r.hasNews = true
	}
}

// SetHeader applies to the frames that follow, which start a new file if anything differs.
func (r *Recording) SetHeader(h capfile.Header, record config.Record) {
	if s := newSettings(h, record); !s.equal(&r.settings) {
		r.settings, r.news.settings, r.hasNews = s, &s, true
	}
}

// EndBatch lets the frames so far go to disk. Call it at least every 100 ms.
func (r *Recording) EndBatch() {
	if r.closed {
		return
	}
	if r.hasNews {
		r.sendNews(ordinary)
	}
	r.queue.commit()
}

func (r *Recording) sendNews(p priority) bool {
	if !r.queue.putNews(&r.news, p) {
		return false
	}
	r.news, r.hasNews = news{}, false
	return true
}

// Stats returns the accounts so far.
func (r *Recording) Stats() Stats {
	a := &r.accounts
	a.mu.Lock()
	defer a.mu.Unlock()
	s := Stats{Written: a.written, Dropped: a.lost + a.refused.Load(), Files: a.files.Load()}
	s.Queued = a.taken.Load() - s.Written - s.Dropped // read last, as a frame is taken before all else
	if err := cmp.Or(a.writeError, a.publishError); err != nil {
		s.Error = err.Error()
	}
	return s
}

// Close writes what is queued and publishes the last file. If the disk takes
// too long, it gives up the frames that are still queued. Its error is the
// trouble that the recording ended in, if any.
func (r *Recording) Close() error {
	if !r.closed {
		r.closed = true
		r.sendNews(final)
		r.queue.close()
	}
	select {
	case <-r.done:
	case <-time.After(closeTimeout):
		r.writer.abandoned.Store(true)
		return fmt.Errorf("the disk did not finish within %s, with %d frames unwritten: check its health; the next start publishes the unfinished file",
			closeTimeout, r.Stats().Queued)
	}
	r.accounts.mu.Lock()
	defer r.accounts.mu.Unlock()
	return cmp.Or(r.accounts.writeError, r.accounts.publishError)
}

// settings are what holds for a whole file.
type settings struct {
	header capfile.Header
	record config.Record
}

func newSettings(h capfile.Header, record config.Record) settings {
	h.Interfaces, h.Comments, h.QPs = slices.Clone(h.Interfaces), slices.Clone(h.Comments), slices.Clone(h.QPs)
	record.Keep = 0 // the store's business, and no reason to rotate
	return settings{h, record}
}

func (s *settings) equal(other *settings) bool {
	a, b := &s.header, &other.header
	return s.record == other.record && a.Filter == b.Filter && a.Snap == b.Snap && a.Application == b.Application &&
		slices.Equal(a.Comments, b.Comments) &&
		slices.EqualFunc(a.Interfaces, b.Interfaces, func(x, y packet.Interface) bool {
			return x.Name == y.Name && x.Source == y.Source && x.Link == y.Link && slices.Equal(x.Notes, y.Notes)
		})
}
