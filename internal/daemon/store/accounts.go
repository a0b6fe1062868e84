package store

import (
	"slices"
	"time"
)

// item is a published routine file, or an incident's pair.
type item struct {
	key
	size     int64
	modified time.Time
}

// itemList holds items, oldest first.
type itemList struct {
	items []item
	bytes int64
}

func (s *itemList) find(k key) (int, bool) {
	return slices.BinarySearchFunc(s.items, k, func(it item, k key) int { return it.compare(k) })
}

func (s *itemList) put(it item) {
	s.take(it.key)
	at, _ := s.find(it.key)
	s.items = slices.Insert(s.items, at, it)
	s.bytes += it.size
}

func (s *itemList) take(k key) item {
	at, found := s.find(k)
	if !found {
		return item{}
	}
	it := s.items[at]
	if at == 0 { // the usual case, which must not move the rest
		s.items = s.items[1:]
	} else {
		s.items = slices.Delete(s.items, at, at+1)
	}
	s.bytes -= it.size
	return it
}

type purpose uint8

const (
	writing purpose = iota
	compressing
	deleting
)

// claim is a key that some goroutine is working on. Its files are in no list,
// and scans leave them out.
type claim struct {
	key
	purpose purpose
	// bytes counts toward the budget. Of those, base are in files other than growing.
	bytes, base int64
	growing     string
}

// contents is what is in the directory, apart from claims.
type contents struct {
	routine, incidents itemList
	// other is the bytes that the store may not delete.
	other int64
}

func (s *contents) listOf(k key) *itemList {
	if k.incident {
		return &s.incidents
	}
	return &s.routine
}

// accounts cover every byte under the directory.
type accounts struct {
	contents
	claims map[key]*claim
	// taken is the bytes granted so far less the bytes deleted. What it has changed by
	// since the free space was measured corrects that measurement.
	taken int64
	// touched is nil except during a scan, when it gathers the keys that were claimed.
	touched map[key]bool
	// entries is how many files and folders the last scan saw, and scanned when it ended.
	entries int
	scanned time.Time
}

func (l *accounts) used() int64 {
	return l.routine.bytes + l.incidents.bytes + l.other + l.claimed(func(*claim) bool { return true })
}

func (l *accounts) claimed(counts func(*claim) bool) (bytes int64) {
	for _, c := range l.claims {
		if counts(c) {
			bytes += c.bytes
		}
	}
	return bytes
}

// hold claims a key, and takes it off its list. The key must not be claimed already.
func (l *accounts) hold(k key, p purpose) *claim {
	it := l.listOf(k).take(k)
	c := &claim{key: k, purpose: p, bytes: it.size, base: it.size}
	l.claims[k] = c
	if l.touched != nil {
		l.touched[k] = true
	}
	return c
}

// release ends a claim, and accounts for whatever of its files is on the disk.
func (s *Store) release(c *claim) {
	it, found, stray := item{key: c.key}, false, int64(0)
	for _, ext := range c.extensions() {
		stray += sizeOf(s.hidden(c.key, ext))
		if info := regular(s.published(c.key, ext)); info != nil {
			it.size, it.modified, found = it.size+info.Size(), info.ModTime(), true
		}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if found {
		s.listOf(c.key).put(it)
	}
	s.other += stray
	s.drop(c)
}

// drop is called with mu held.
func (s *Store) drop(c *claim) {
	delete(s.claims, c.key)
	s.released.Broadcast()
}
