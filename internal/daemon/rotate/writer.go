package recording

import (
	"cmp"
	"errors"
	"log/slog"
	"sync/atomic"
	"time"

	"github.com/rocecap/rocecap/internal/cmcontext"
	"github.com/rocecap/rocecap/internal/store"
	"github.com/rocecap/rocecap/packet"
)

const (
	// gatherTime lets a trickle of frames share a write.
	gatherTime = 5 * time.Millisecond
	// retryInterval is how long frames are dropped before a failed disk is tried again.
	retryInterval = 250 * time.Millisecond
	// reportInterval spaces the log's lines about a disk that is only slow.
	reportInterval = 10 * time.Second
)

// writer is the goroutine that empties the queue into files.
type writer struct {
	options   Options
	log       *slog.Logger
	settings  settings
	queue     *queue
	accounts  *accounts
	publisher *publisher
	memory    *cmcontext.Memory
	abandoned atomic.Bool

	file *file // nil between files
	// owed is the news that waits for the next frame to be written, in whichever file.
	owed news
	owes bool
	// handled counts the matched frames taken off the queue, and filed those in closed files.
	handled, filed uint64
	// missed and evicted are the totals that earlier files have told of.
	missed, evicted uint64

	failure error
	retryAt time.Time
	resting bool // set until retryAt
	// lostBefore is the count of frames lost when the failure began.
	lostBefore uint64
	// refused is the queue's count when last looked at, and refusedAt when it last rose, or zero.
	refused   uint64
	refusedAt time.Time
}

func newWriter(o Options, s settings, q *queue, a *accounts) *writer {
	log := cmp.Or(o.Log, slog.New(slog.DiscardHandler)).With("policy", o.Policy)
	return &writer{
		options: o, log: log, settings: s, queue: q, accounts: a,
		publisher: startPublisher(a, log), memory: cmcontext.NewMemory(cmcontext.DefaultCapacity, nil),
	}
}

func (w *writer) run() {
	w.missedSinceLast()
	w.apply(w.settings)
	for {
		w.resting = w.failure != nil && time.Now().Before(w.retryAt)
		state := w.queue.consume(w.takeFrame, w.takeNews)
		w.flush()
		switch state {
		case ended:
			w.finish()
			return
		case drained:
			w.wait()
		case flowing:
		}
		if w.file != nil && !w.file.due.IsZero() && !time.Now().Before(w.file.due) {
			w.closeFile()
			w.settle()
		}
	}
}

func (w *writer) wait() {
	time.Sleep(gatherTime)
	var due <-chan time.Time
	if w.file != nil && !w.file.due.IsZero() {
		due = time.After(time.Until(w.file.due))
	}
	select {
	case <-w.queue.wake:
	case <-due:
	}
}

func (w *writer) finish() {
	if w.file != nil {
		w.payNews()
		w.closeFile()
	}
	w.settle()
	var dropped uint64
	var gaps int
	for _, l := range w.owed.losses {
		dropped, gaps = dropped+l.dropped, gaps+len(l.gaps)
	}
	if dropped > 0 || gaps > 0 {
		w.log.Warn("the recording ended with loss that no file tells of", "dropped", dropped, "gaps", gaps)
	}
	w.publisher.close()
}

func (w *writer) apply(s settings) {
	w.closeFile()
	old, interfaces := w.settings.header.Interfaces, s.header.Interfaces
	w.settings = s
	if len(interfaces) == 0 {
		return
	}
	if len(old) > 0 && old[0].Link != interfaces[0].Link {
		w.memory, w.evicted = cmcontext.NewMemory(cmcontext.DefaultCapacity, nil), 0
	}
	w.memory.SetInterfaces(interfaces)
	w.memory.Recall(w.options.Context)
	w.options.Context = nil
	losses := w.owed.losses
	w.owed.losses = nil
	w.owed.addLosses(losses, len(interfaces))
}

func (w *writer) takeNews(n *news) {
	if n.settings != nil {
		w.apply(*n.settings)
	}
	w.owed.addLosses(n.losses, len(w.settings.header.Interfaces))
	w.owed.addQPs(n.qps)
	w.owed.qpsOmitted += n.qpsOmitted
	w.owes = true
}

func (w *writer) takeFrame(f *packet.Frame) {
	interfaces := len(w.settings.header.Interfaces)
	described := int(f.Interface) < interfaces
	if described {
		w.memory.Observe(f)
	}
	lost := uint64(f.Dropped)
	if f.Filters != 0 {
		w.handled++
		if described && !w.resting && w.makeRoom(f) {
			w.payNews()
			w.file.write(f)
			if w.file.out.Err() != nil {
				w.closeFile()
			}
			return
		}
		lost++
	}
	if lost > 0 {
		w.owed.on(min(f.Interface, uint16(max(interfaces-1, 0)))).dropped += lost
		w.owes = true
	}
}

// makeRoom reports whether there is now a file that can take f.
func (w *writer) makeRoom(f *packet.Frame) bool {
	if w.abandoned.Load() {
		return false
	}
	need := int64(len(f.Data)) + frameAllowance
	if w.owes {
		need += int64(w.owed.size())
	}
	if w.file != nil {
		if w.file.fits(need) && w.file.reserve(need) == nil {
			return true
		}
		if w.closeFile(); w.resting {
			return false
		}
	}
	err := w.openFile(f.Time, need)
	if errors.Is(err, store.ErrNoRoom) && w.publisher.wait() {
		err = w.openFile(f.Time, need) // the store can delete only files that are published
	}
	if err != nil {
		w.fail(err)
	}
	return err == nil
}

func (w *writer) payNews() {
	if !w.owes {
		return
	}
	if w.owed.qpsOmitted > 0 && w.options.QPs != nil && w.file.out.Size() > w.file.headerSize {
		w.file.out.AddQPs(w.owed.qps)
		w.owed.qps = w.options.QPs()             // makes up for the omitted ones that still exist
		_ = w.file.reserve(int64(w.owed.size())) // if that fails, so does the next frame's, which ends the file
	}
	w.file.tell(&w.owed)
	w.owed, w.owes = news{}, false
}

// flush puts the frames so far on disk, and brings the accounts up to date.
func (w *writer) flush() {
	if w.file != nil && w.file.out.Flush() != nil {
		w.closeFile()
	}
	if w.file != nil && w.failure != nil {
		w.failure = nil
		w.log.Info("recording resumed", "dropped", w.handled-w.written()-w.lostBefore)
	}
	w.settle()
	w.reportSlowness()
}

func (w *writer) written() uint64 {
	if w.file == nil {
		return w.filed
	}
	frames, _ := w.file.out.Written()
	return w.filed + frames
}

// settle must be called with nothing buffered.
func (w *writer) settle() {
	a := w.accounts
	a.mu.Lock()
	defer a.mu.Unlock()
	a.written, a.writeError = w.written(), w.failure
	a.lost = w.handled - a.written
}

func (w *writer) fail(err error) {
	if w.failure == nil {
		w.log.Error("recording stopped: frames are dropped and counted until the disk takes them again", "error", err)
		w.lostBefore = w.accounts.lost // only this goroutine changes it
	}
	w.failure, w.resting, w.retryAt = err, true, time.Now().Add(retryInterval)
}

// reportSlowness logs once when the queue begins to overflow, and once when it has long stopped.
func (w *writer) reportSlowness() {
	switch refused := w.accounts.refused.Load(); {
	case refused != w.refused:
		if w.refusedAt.IsZero() {
			w.log.Warn("the disk is too slow for the recording, and frames are dropped and counted: narrow the filter or the snap, or use a faster disk")
		}
		w.refused, w.refusedAt = refused, time.Now()
	case !w.refusedAt.IsZero() && time.Since(w.refusedAt) > reportInterval:
		w.refusedAt = time.Time{}
		w.log.Info("the disk keeps up with the recording again", "dropped_since_start", refused)
	}
}
