package fleet

import (
	"context"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/rocecap/rocecap/internal/capfile/excerpt"
)

// publishSummaries publishes summaries. It runs apart from the uploads, so that a large upload delays no summary.
func (s *session) publishSummaries(ctx context.Context) {
	s.work(ctx, publishing, s.toPublish, func() (bool, error) {
		e, part, revision := s.nextToPublish()
		if e == nil {
			return false, nil
		}
		if err := s.withStores(ctx, exchangeTimeout, func(ctx context.Context, opened *stores) error {
			part.Sent = time.Now().UTC()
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

// quotedKey is in the verdicts that earlier releases have left in the outbox.
var quotedKey = regexp.MustCompile(`R_Key 0x[0-9a-f]+`)

// redact removes R_Keys, and the owner and the peer of a failed QP unless it is an end of the captured traffic.
func (p *Part) redact() {
	inTraffic := func(_ string, lqpn uint32, owner string) bool {
		if p.Evidence == nil { // An earlier release left it in the outbox.
			return strings.Contains(p.Verdict, fmt.Sprintf("QP %#x (%s)", lqpn, owner))
		}
		return p.Evidence.InTraffic(lqpn, owner)
	}
	p.Trigger = excerpt.WithoutOwner(p.Trigger, inTraffic)
	p.Verdict = quotedKey.ReplaceAllString(excerpt.WithoutOwner(p.Verdict, inTraffic), "its R_Key")
	p.Evidence = p.Evidence.Shared()
}

func (s *session) nextToPublish() (e *entry, part Part, revision int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	i := slices.IndexFunc(s.outbox.Entries, func(e *entry) bool { return e.Told < len(e.IDs) })
	if i < 0 {
		return nil, Part{}, 0
	}
	e = s.outbox.Entries[i]
	shared := *e
	if !s.config.UploadPayload {
		shared.Part.redact()
	}
	return e, shared.part(e.IDs[e.Told], s.name, s.node), e.revision
}

// work repeats a step while it finds something to do, pausing after a failure, and otherwise waits for the signal.
func (s *session) work(ctx context.Context, w worker, wake signal, step func() (found bool, err error)) {
	for failures := 0; ctx.Err() == nil; {
		found, err := step()
		s.reportStoring(ctx, w, err)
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
