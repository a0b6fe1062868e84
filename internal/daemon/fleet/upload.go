package fleet

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"sync"
	"time"
)

const (
	// longestUpload is for the largest capture on a poor link. A dead server ends the session long before.
	longestUpload = 30 * time.Minute
	// chunkSize fits the smallest max_payload that servers are commonly given.
	chunkSize = 60 << 10
)

// upload puts captures in the object store, one at a time.
func (s *session) upload(ctx context.Context) {
	s.work(ctx, uploading, s.toUpload, func() (bool, error) {
		e, part := s.nextToUpload()
		if e == nil {
			return false, nil
		}
		capture, err := s.put(ctx, &part)

		s.mu.Lock()
		defer s.mu.Unlock()
		var hopeless unreadable
		switch {
		case errors.As(err, &hopeless):
			e.Part.Problem = shortened(hopeless.Error())
			s.abandon(e, e.Part.Problem)
		case err != nil:
			e.failures++
			s.status.UploadFailures++
			return true, err
		default:
			e.Part.Capture = capture
			s.status.Uploads++
			s.log.Info("fleet: uploaded", "policy", part.Policy, "id", part.LocalID, "bytes", capture.Bytes)
		}
		s.changed(e)
		return true, nil
	})
}

// nextToUpload takes the oldest of those that have failed least, so that one which cannot be sent holds up no other.
func (s *session) nextToUpload() (next *entry, part Part) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, e := range s.outbox.Entries {
		if e.Part.uploading() && (next == nil || e.failures < next.failures) {
			next = e
		}
	}
	if next == nil {
		return nil, Part{}
	}
	return next, next.part(next.IDs[0], s.name, s.node)
}

// unreadable is a failure on this side, which trying again does not cure.
type unreadable struct{ error }

func (s *session) put(ctx context.Context, part *Part) (*Capture, error) {
	if _, err := s.open(ctx); err != nil { // Fail before the file is read.
		return nil, err
	}
	x, err := planExtract(s.store.IncidentPath(part.Policy, part.LocalID), part.Time, s.config.UploadPayload, s.config.MaxUpload)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return nil, unreadable{errors.New("the capture was deleted before it could be uploaded")}
	case err != nil:
		return nil, unreadable{err}
	}
	capture := &Capture{Payload: x.payload, Thinned: x.thinning != nil}
	err = s.withStores(ctx, longestUpload, func(ctx context.Context, _ *stores) (err error) {
		from, to := io.Pipe()
		var writer sync.WaitGroup
		writer.Go(func() { to.CloseWithError(x.write(to)) })
		capture.Bytes, err = s.transfer(ctx, part.object(), from)
		_ = from.Close() // never fails
		writer.Wait()
		return err
	})
	return capture, err
}
