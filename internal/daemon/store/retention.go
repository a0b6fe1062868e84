package store

import "time"

// maintain deletes old files and enforces the limits, even while nothing is being written.
func (s *Store) maintain() {
	scanned := time.Now()
	for {
		select {
		case <-s.stop:
			return
		case <-time.After(time.Until(time.Now().Truncate(time.Second).Add(time.Second))): // with the daemon's other wake-ups
		}
		s.restoreFolders()
		s.mu.Lock()
		perEntry := idlePerEntry
		if s.refused {
			perEntry = busyPerEntry
		}
		due := time.Since(scanned) >= time.Duration(s.entries)*perEntry
		s.mu.Unlock()
		if due {
			s.rescan()
			s.expire(time.Now())
			scanned = time.Now()
		}
		s.enforce()
	}
}

// expire goes by a file's last write, so that its newest frame is kept for the whole time.
func (s *Store) expire(now time.Time) {
	s.mu.Lock()
	defer s.mu.Unlock()
	var old []key
	for _, it := range s.routine.items {
		if keep := s.keep[it.policy]; keep > 0 && now.Sub(it.modified) > keep {
			old = append(old, it.key)
		}
	}
	for _, k := range old {
		if _, found := s.routine.find(k); found {
			s.evict(k)
		}
	}
}
