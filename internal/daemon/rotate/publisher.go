package rotate

import (
	"errors"
	"time"

	"github.com/rocecap/rocecap/internal/capfile"
	"github.com/rocecap/rocecap/internal/daemon/store"
)

// maxUnpublished is how many closed files may wait for their sync before the writer must wait too.
const maxUnpublished = 64

type closedFile struct {
	pending         place
	compress        bool
	frames, context uint64
	// losses are what another file must tell of if this one is lost.
	losses []loss
}

// stored is the destination of a Recording.
type stored struct{ *writer }

func (s stored) begin(start time.Time) (place, error) {
	return s.options.Store.Begin(s.options.Policy, start)
}

func (s stored) complete(f *file, counts []capfile.Counts) {
	known := s.options.KnowsMissed(f.start)
	for i := range counts {
		counts[i].Missed.Known = known
	}
}

func (s stored) take(f closedFile) {
	s.publishing.Add(1)
	s.closed <- f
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
