package rotate

import (
	"errors"

	"github.com/rocecap/rocecap/internal/daemon/store"
)

// maxUnpublished is how many closed files may wait for their sync before the writer must wait too.
const maxUnpublished = 64

type closedFile struct {
	pending  *store.Pending
	compress bool
	frames   uint64
	// losses are what another file must tell of if this one is lost.
	losses []loss
}

// publish syncs and publishes the closed files, in order, while the writer goes on.
func (w *writer) publish() {
	failing := false
	for f := range w.closed {
		_, err := f.pending.Publish(f.compress)
		w.accounts.mu.Lock()
		lost := errors.Is(err, store.ErrLost)
		if lost { // The writer records that at once, and so finds out whether the trouble lasts.
			w.accounts.unsaved += f.frames
			w.accounts.untold.addLosses(f.losses, len(f.losses))
			w.queue.wakeConsumer()
		} else if w.accounts.publishError = err; err == nil {
			w.accounts.files++
		}
		w.accounts.mu.Unlock()
		switch {
		case lost:
			w.log.Error("a file is lost, and its frames count as dropped", "frames", f.frames, "error", err)
		case err != nil && !failing:
			w.log.Error("cannot publish a file: it keeps its hidden name until the next start", "path", f.pending.Path(), "error", err)
		case err == nil && failing:
			w.log.Info("files are published again")
		}
		failing = err != nil && !lost
		w.publishing.Done()
	}
}
