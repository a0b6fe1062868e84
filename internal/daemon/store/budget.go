package store

import (
	"errors"
	"fmt"
	"math"
	"os"

	"github.com/rocecap/rocecap/internal/text"
)

// ErrNoRoom means that disk_budget or min_free forbids a write for now.
var ErrNoRoom = errors.New("no room")

// freeSpace is a measurement of the file system.
type freeSpace struct {
	// spare is the free bytes above min_free, less those promised and not yet written.
	spare int64
	// taken is accounts.taken at the time of the measurement.
	taken int64
}

func (s *Store) measure() freeSpace {
	s.mu.Lock()
	r, minFree := freeSpace{taken: s.taken}, s.minFree
	var open []claim
	for _, c := range s.claims {
		if c.growing != "" {
			open = append(open, *c)
		}
	}
	s.mu.Unlock()
	for _, c := range open {
		r.spare -= max(0, c.bytes-c.base-sizeOf(c.growing))
	}
	free, total, err := space(s.directory)
	if err != nil || total == 0 { // the free space is unknown, so only a failed write will show a full disk
		r.spare = math.MaxInt64 / 2
		return r
	}
	r.spare += free - max(minFree.Bytes, int64(float64(total)*minFree.Percent/100))
	s.mu.Lock()
	s.free = free
	s.mu.Unlock()
	return r
}

// shortfall returns how far a further "more" bytes would exceed the budget, and min_free. mu is held.
func (s *Store) shortfall(r freeSpace, more int64) (overBudget, underFree int64) {
	if s.budget > 0 {
		overBudget = s.used() + more - s.budget
	}
	return overBudget, more - (r.spare - (s.taken - r.taken))
}

func isDeleting(c *claim) bool    { return c.purpose == deleting }
func isCompressing(c *claim) bool { return c.purpose == compressing }
func isRecording(c *claim) bool   { return c.purpose == writing && !c.incident }

// grow raises a claim to total bytes, and deletes what that takes. If deleting
// could not make enough room, it deletes nothing.
func (s *Store) grow(c *claim, total int64) error {
	s.mu.Lock()
	enough := total <= c.bytes
	s.mu.Unlock()
	if enough {
		return nil
	}
	r := s.measure()
	var quickScanned, scanned bool
	s.mu.Lock()
	defer s.mu.Unlock()
	for {
		more := total - c.bytes
		overBudget, underFree := s.shortfall(r, more)
		need := max(overBudget, underFree)
		err := s.refusal(c, more, overBudget, underFree)
		switch {
		case err == nil && need <= 0:
			c.bytes = total
			s.taken += more
			return nil
		case !quickScanned: // someone else may have made room
			quickScanned = true
			s.unlocked(s.quickScan)
		case c.incident && !scanned && (err != nil || s.routine.bytes < need):
			scanned = true // stale accounts must not cost an incident
			s.unlocked(s.rescan)
		case err != nil:
			s.refused = true
			return err
		case s.claimed(isDeleting) >= need:
			s.released.Wait()
		case len(s.routine.items) > 0:
			oldest := s.routine.items[0].key
			if c.purpose == compressing && oldest.compare(c.key) > 0 {
				return ErrNoRoom
			}
			s.evict(oldest)
		case c.purpose != compressing && s.claimed(isCompressing) > 0:
			s.interrupt.Store(true)
			s.released.Wait()
		case c.incident && len(s.incidents.items) > 0:
			s.evict(s.incidents.items[0].key)
		default:
			return ErrNoRoom
		}
	}
}

// refusal returns an error if deleting all that may be deleted would still not make room. mu is held.
func (s *Store) refusal(c *claim, more, overBudget, underFree int64) error {
	deletable := s.routine.bytes + s.claimed(isDeleting)
	if c.purpose != compressing {
		deletable += s.claimed(isCompressing)
	}
	if underFree > deletable {
		return fmt.Errorf("%w: the file system of %q would have less than min_free; free some space, or lower min_free", ErrNoRoom, s.directory)
	}
	if c.incident {
		deletable += s.incidents.bytes
	}
	// An open file cannot be deleted, so open routine files leave a quarter for the next incident.
	available := s.budget - s.other - s.incidents.bytes
	crowding := s.budget > 0 && isRecording(c) && s.claimed(isRecording)+more > available-available/4
	if overBudget > deletable || crowding {
		return fmt.Errorf("%w within disk_budget (%s), of which incidents take %s and other files %s; raise it, or move some out of %q",
			ErrNoRoom, text.Size(s.budget), text.Size(s.incidents.bytes), text.Size(s.other), s.directory)
	}
	return nil
}

// enforce restores the limits after they were lowered, or others used the room.
func (s *Store) enforce() {
	r := s.measure()
	scanned := false
	s.mu.Lock()
	defer s.mu.Unlock()
	for {
		overBudget, underFree := s.shortfall(r, 0)
		beingDeleted := s.claimed(isDeleting)
		// Routine files that are still open must not cause an incident to be deleted.
		excess := overBudget - s.claimed(func(c *claim) bool { return !c.incident || isDeleting(c) })
		switch {
		case max(overBudget, underFree) <= beingDeleted:
			return
		case len(s.routine.items) > 0:
			s.evict(s.routine.items[0].key)
		case excess <= 0 || excess > s.incidents.bytes:
			return
		case !scanned:
			scanned = true
			s.unlocked(s.rescan)
		default:
			s.evict(s.incidents.items[0].key)
		}
	}
}

// evict deletes a listed item. mu is held, and let go meanwhile.
func (s *Store) evict(k key) {
	c := s.hold(k, deleting)
	var freed int64
	var err error
	s.unlocked(func() {
		if freed, err = s.unlink(k); err != nil {
			s.warn("cannot delete an old file", err)
		} else if k.incident && freed > 0 {
			s.log.Warn("deleted the oldest incident to stay within disk_budget", "policy", k.policy, "id", k.id)
		}
	})
	s.taken -= freed
	if err != nil {
		s.other += max(0, c.bytes-freed)
	}
	s.drop(c)
}

// unlink deletes nothing behind a link that has taken a folder's or a file's place.
func (s *Store) unlink(k key) (freed int64, err error) {
	if !isFolder(s.folder(key{policy: k.policy})) || !isFolder(s.folder(k)) {
		return 0, nil
	}
	for _, ext := range k.extensions() {
		if info := regular(s.published(k, ext)); info != nil {
			if err := remove(s.published(k, ext)); err != nil {
				return freed, err
			}
			freed += info.Size()
		}
	}
	if k.incident {
		_ = os.Remove(s.markPath(k)) // most have none
	}
	return freed, nil
}

func (s *Store) unlocked(do func()) {
	s.mu.Unlock()
	defer s.mu.Lock()
	do()
}
