package rotate

import (
	"cmp"
	"errors"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/rocecap/rocecap/internal/capfile/handshake"
	"github.com/rocecap/rocecap/internal/daemon/store"
	"github.com/rocecap/rocecap/packet"
)

const (
	// gatherTime lets a trickle of frames share a write.
	gatherTime = 5 * time.Millisecond
	// retryInterval is how long frames are dropped before a failed disk is tried again.
	retryInterval = 250 * time.Millisecond
	// checkInterval is how often to look whether the open file is still in its place.
	checkInterval = 500 * time.Millisecond
	// reportInterval spaces the log's lines about a disk that is only slow.
	reportInterval = 10 * time.Second
)

// writer puts frames into files. In a Recording it is the goroutine that empties the queue.
type writer struct {
	options     Options
	destination destination
	// closingRoom, unless 0, gives each file a bound, and is what its end may need.
	closingRoom int64
	noContext   bool
	log         *slog.Logger
	settings    settings
	queue       *queue
	accounts    *accounts
	memory      *handshake.Memory
	abandoned   atomic.Bool
	// closed takes files to the goroutine that publishes them, and publishing counts those not yet done.
	closed     chan closedFile
	publishing sync.WaitGroup

	file *file // nil between files
	// unwritten is the metadata that waits for the next frame to be written, in whichever file.
	unwritten metadata
	// handled counts the matched frames taken off the queue, and filed those that are in closed files.
	handled, filed uint64
	// evicted is the total that earlier files have recorded.
	evicted uint64
	// latestGap is the last file's. The next one tells of it too if it starts within it.
	latestGap packet.Gap
	checkedAt time.Time
	// reached is the time of the last frame or gap. A file without frames starts then, so that names stay in order.
	reached int64

	failure    error
	retryAt    time.Time
	backingOff bool // set until retryAt
	// lostBefore is the count of frames lost when the failure began.
	lostBefore uint64
	// refused is the queue's count when last looked at, and refusedAt when it last rose, or zero.
	refused   uint64
	refusedAt time.Time
}

func (w *writer) run() {
	go w.publish()
	w.apply(w.settings)
	for {
		w.backingOff = w.failure != nil && time.Now().Before(w.retryAt)
		state := w.queue.consume(w.takeFrame, w.takeMetadata)
		if state == drained {
			w.recordLoss(false)
		}
		w.flush()
		switch state {
		case ended:
			w.finish()
			return
		case drained:
			w.wait()
		case flowing:
		}
		if w.file != nil && (w.file.isDue() || w.isDisplaced()) {
			w.closeFile()
			w.updateAccounts()
		}
	}
}

func (w *writer) isDisplaced() bool {
	if time.Since(w.checkedAt) < checkInterval {
		return false
	}
	w.checkedAt = time.Now()
	return w.file.pending.Displaced()
}

func (w *writer) wait() {
	time.Sleep(gatherTime)
	if dropped, missed, _ := w.unwritten.lost(); w.file == nil && dropped+missed == 0 {
		<-w.queue.wake
		return
	}
	pause := checkInterval
	if w.file != nil {
		pause -= time.Since(w.checkedAt)
		if !w.file.due.IsZero() {
			pause = min(pause, time.Until(w.file.due))
		}
	}
	select {
	case <-w.queue.wake:
	case <-time.After(pause):
	}
}

// recordLoss puts the loss that no frame has followed into a file, which it starts if need be. Unless this is
// the last chance, gaps without a count start none.
func (w *writer) recordLoss(last bool) {
	w.accounts.mu.Lock()
	untold := w.accounts.untold
	w.accounts.untold = metadata{}
	w.accounts.mu.Unlock()
	interfaces := len(w.settings.header.Interfaces)
	w.unwritten.addLosses(untold.losses, interfaces)

	dropped, missed, gaps := w.unwritten.lost()
	wanted := dropped+missed > 0 || gaps > 0 && (last || w.file != nil)
	if wanted && interfaces > 0 && !w.backingOff && w.makeRoom(cmp.Or(w.reached, time.Now().UnixNano()), 0) {
		w.writeMetadata(0)
	}
}

func (w *writer) finish() {
	// The second round is for the loss of a file that the first could not save.
	for range 2 {
		w.backingOff = false
		w.closeLastFile()
		w.publishing.Wait()
	}
	w.updateAccounts()
	if dropped, missed, gaps := w.unwritten.lost(); dropped+missed > 0 || gaps > 0 {
		w.log.Warn("the recording ended with loss that no file tells of", "dropped", dropped, "missed", missed, "gaps", gaps)
	}
	close(w.closed)
}

func (w *writer) closeLastFile() {
	if w.recordLoss(true); w.file != nil {
		w.writeMetadata(0)
		w.flush()
		w.closeFile()
	}
}

func (w *writer) apply(s settings) {
	w.closeFile()
	old, interfaces := w.settings.header.Interfaces, s.header.Interfaces
	w.settings = s
	if len(interfaces) == 0 {
		return
	}
	if len(old) > 0 && old[0].Link != interfaces[0].Link {
		w.memory, w.evicted = handshake.NewMemory(handshake.DefaultCapacity, nil), 0
	}
	w.memory.SetInterfaces(interfaces)
	w.memory.Preload(w.options.Context)
	w.options.Context = nil
	losses := w.unwritten.losses
	w.unwritten.losses = nil
	w.unwritten.addLosses(losses, len(interfaces))
}

func (w *writer) takeMetadata(m *metadata) {
	if m.settings != nil {
		w.apply(*m.settings)
	}
	w.unwritten.addLosses(m.losses, len(w.settings.header.Interfaces))
	for _, l := range m.losses {
		for _, gap := range l.gaps {
			w.reached = max(w.reached, gap.From)
		}
	}
	w.unwritten.addQPs(m.qps)
	w.unwritten.qpsOmitted += m.qpsOmitted
}

func (w *writer) takeFrame(f *packet.Frame) {
	interfaces := len(w.settings.header.Interfaces)
	described := int(f.Interface) < interfaces
	if described && !w.noContext {
		w.memory.Observe(f)
	}
	w.reached = f.Time
	lost := uint64(f.Dropped)
	if f.Filters != 0 {
		w.handled++
		if described && !w.backingOff && w.makeRoom(f.Time, len(f.Data)) {
			w.writeMetadata(len(f.Data))
			w.file.write(*f)
			if w.file.out.Err() != nil {
				w.closeFile()
			}
			return
		}
		lost++
	}
	if lost > 0 {
		w.unwritten.on(min(f.Interface, uint16(max(interfaces-1, 0)))).dropped += lost
	}
}

// makeRoom reports whether there is now a file that can take a frame of that time and size.
func (w *writer) makeRoom(at int64, size int) bool {
	if w.abandoned.Load() {
		return false
	}
	need := int64(size) + frameAllowance
	if w.closingRoom > 0 {
		need = w.unwritten.needWithin(w.settings.record.RotateSize, size)
	} else if !w.unwritten.empty() {
		need += int64(w.unwritten.size())
	}
	if w.file != nil {
		if w.file.fits(need) && w.file.reserve(need) == nil {
			return true
		}
		if w.closeFile(); w.backingOff {
			return false
		}
	}
	err := w.openFile(at, need)
	if errors.Is(err, store.ErrNoRoom) {
		w.publishing.Wait() // the store can delete only files that are published
		err = w.openFile(at, need)
	}
	if err != nil {
		w.fail(err)
	}
	return err == nil
}

// writeMetadata leaves room for a frame of that size.
func (w *writer) writeMetadata(frameSize int) {
	if w.unwritten.empty() {
		return
	}
	if w.unwritten.qpsOmitted > 0 && w.file.out.Size() > w.file.headerSize {
		w.file.addMetadata(&metadata{qps: w.unwritten.qps}, frameSize)
		w.unwritten.qps = w.options.QPs()             // makes up for the omitted ones that still exist
		_ = w.file.reserve(int64(w.unwritten.size())) // if that fails, so does the next frame's, which ends the file
	}
	w.file.addMetadata(&w.unwritten, frameSize)
	w.unwritten = metadata{}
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
	w.updateAccounts()
	w.reportSlowness()
}

func (w *writer) written() uint64 {
	if w.file == nil {
		return w.filed
	}
	frames, _ := w.file.out.Written()
	return w.filed + frames
}

// updateAccounts must be called with nothing buffered.
func (w *writer) updateAccounts() {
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
	w.failure, w.backingOff, w.retryAt = err, true, time.Now().Add(retryInterval)
}

// reportSlowness logs once when the queue begins to overflow, and once when it has long stopped.
func (w *writer) reportSlowness() {
	switch refused := w.accounts.refused.Load(); {
	case refused != w.refused:
		if w.refusedAt.IsZero() {
			w.log.Warn("the disk is too slow for the recording, and frames are dropped and counted: raise the policy's buffer, narrow the filter or the snap, or use a faster disk")
		}
		w.refused, w.refusedAt = refused, time.Now()
	case !w.refusedAt.IsZero() && time.Since(w.refusedAt) > reportInterval:
		w.refusedAt = time.Time{}
		w.log.Info("the disk keeps up with the recording again", "dropped_since_start", refused)
	}
}
