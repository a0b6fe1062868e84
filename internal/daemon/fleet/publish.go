package fleet

import (
	"context"
	"slices"
	"time"
)

// tell publishes summaries. It is apart from the uploads, so that a large one delays no news.
func (s *session) tell(ctx context.Context) {
	s.work(ctx, telling, s.toTell, func() (bool, error) {
		e, part, revision := s.nextToTell()
		if e == nil {
			return false, nil
		}
		if err := s.withStores(ctx, patience, func(ctx context.Context, opened *stores) error {
			_, err := opened.js.Publish(ctx, s.names.part(&part), encode(&part))
			return err
		}); err != nil {
			return true, err
		}
		s.mu.Lock()
		defer s.mu.Unlock()
		if e.revision == revision {
			e.Told++
			s.toSave.raise()
		}
		return true, nil
	})
}

func (s *session) nextToTell() (e *entry, part Part, revision int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	i := slices.IndexFunc(s.outbox.Entries, func(e *entry) bool { return e.Told < len(e.IDs) })
	if i < 0 {
		return nil, Part{}, 0
	}
	e = s.outbox.Entries[i]
	return e, e.part(e.IDs[e.Told], s.name, s.node), e.revision
}

// work repeats a step while it finds something to do, pausing after a failure, and otherwise waits for the signal.
func (s *session) work(ctx context.Context, worker string, wake signal, step func() (found bool, err error)) {
	for failures := 0; ctx.Err() == nil; {
		found, err := step()
		s.report(ctx, worker, err)
		switch {
		case err != nil:
			failures++
			signal(nil).wait(ctx, backOff(failures))
		case found:
			failures = 0
		default:
			wake.wait(ctx, time.Hour)
		}
	}
}
