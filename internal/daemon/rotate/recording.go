// Package rotate writes frames to rotating files. A policy's Recording passes them through a bounded queue, so a slow
// or full disk costs counted frames and never holds up the capture. A Series writes them on the caller's goroutine.
package rotate

import (
	"cmp"
	"fmt"
	"log/slog"
	"reflect"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/rocecap/rocecap/config"
	"github.com/rocecap/rocecap/internal/capfile"
	"github.com/rocecap/rocecap/internal/capfile/handshake"
	"github.com/rocecap/rocecap/internal/daemon/store"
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
	// Context is what a handshake.Archive knows of earlier connections.
	Context []packet.Frame
	// QPs returns the current QP table, for each new file. The
	// recording's own goroutine calls it, also while Close waits.
	QPs func() []packet.QP
	// KnowsMissed reports whether the source has counted the frames that it missed since then. It is called like QPs.
	KnowsMissed func(since time.Time) bool
	// Buffer is as for SetBuffer.
	Buffer int64
	Log    *slog.Logger
}

// Stats are a recording's accounts. Each matched frame given to Add is in one
// of Written, Dropped and Queued. The source's own loss is in none.
type Stats struct {
	// Written falls when a full disk cuts a file back, or a file is lost.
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
	// metadata waits for room in the queue. No frame may overtake it.
	metadata metadata
	closed   bool
	packet   roce.Packet
	done     chan struct{}
	writer   *writer
}

// accounts are shared by all of a recording's goroutines.
type accounts struct {
	taken, refused atomic.Uint64

	mu                       sync.Mutex
	written, lost, files     uint64
	writeError, publishError error
	// unsaved counts the written frames whose files were lost. untold has those files' loss, until the writer takes it.
	unsaved uint64
	untold  metadata
}

// Start begins a recording. It makes no file before the first frame or loss.
func Start(o Options) *Recording {
	r := &Recording{queue: newQueue(&allQueues), settings: newSettings(o.Header, o.Record), done: make(chan struct{})}
	r.SetBuffer(o.Buffer)
	r.writer = &writer{
		options: o, log: o.Log.With("policy", o.Policy), settings: r.settings, queue: r.queue, accounts: &r.accounts,
		closed: make(chan closedFile, maxUnpublished), memory: handshake.NewMemory(handshake.DefaultCapacity, nil),
	}
	r.writer.destination = stored{r.writer}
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
	if !r.closed && (r.metadata.empty() || r.sendMetadata(ordinary)) && r.queue.putFrame(f, ordinary) {
		return
	}
	lost := uint64(f.Dropped)
	if matched {
		r.accounts.refused.Add(1)
		lost++
	}
	if !r.closed && r.isCM(f) {
		// Later files need the handshake even if this one misses it.
		message := *f
		message.Filters, message.Dropped = 0, 0
		inOrder := r.metadata.settings == nil || r.sendMetadata(urgent)
		if !inOrder || !r.queue.putFrame(&message, urgent) {
			r.metadata.on(f.Interface).contextDropped++
		}
	}
	r.metadata.on(f.Interface).dropped += lost
}

func (r *Recording) isCM(f *packet.Frame) bool {
	interfaces := r.settings.header.Interfaces
	return handshake.MayBeCM(f) && int(f.Interface) < len(interfaces) &&
		r.packet.ParseWrapped(interfaces[f.Interface].Link, f.Data) && r.packet.IsCM()
}

// AddGap records a stretch of possible loss.
func (r *Recording) AddGap(gap packet.Gap) {
	r.metadata.addGap(gap.Interface, gap)
	r.metadata.on(gap.Interface).inGaps.Add(gap)
}

// SetBuffer sets how many bytes may wait for the disk. With 0 the recording shares config.DefaultQueues with the others that have 0.
func (r *Recording) SetBuffer(bytes int64) { r.queue.limit = bytes }

// AddQPs records QPs that have appeared or changed.
func (r *Recording) AddQPs(qps []packet.QP) { r.metadata.addQPs(qps) }

// SetHeader applies to the frames that follow, which start a new file if anything differs.
func (r *Recording) SetHeader(h capfile.Header, record config.Record) {
	if s := newSettings(h, record); !reflect.DeepEqual(s, r.settings) {
		r.settings, r.metadata.settings = s, &s
	}
}

// EndBatch lets the frames so far go to disk. Call it at least every 100 ms.
func (r *Recording) EndBatch() {
	if r.closed {
		return
	}
	if !r.metadata.empty() {
		r.sendMetadata(ordinary)
	}
	r.queue.commit()
}

func (r *Recording) sendMetadata(p priority) bool {
	if !r.queue.putMetadata(&r.metadata, p) {
		return false
	}
	r.metadata = metadata{}
	return true
}

// Stats returns the accounts so far.
func (r *Recording) Stats() Stats {
	a := &r.accounts
	a.mu.Lock()
	defer a.mu.Unlock()
	s := Stats{Written: a.written - a.unsaved, Dropped: a.lost + a.unsaved + a.refused.Load(), Files: a.files}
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
		r.sendMetadata(final)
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
