package recordings

import (
	"cmp"
	"errors"
	"io/fs"
	"math"
	"path/filepath"
	"slices"
	"sort"
	"time"

	"github.com/rocecap/rocecap/internal/capfile"
	"github.com/rocecap/rocecap/internal/moment"
)

const (
	// coarseness is how far a file system or an archive may round a file's time down.
	coarseness = int64(2 * time.Second)
	// lateWrite is how long after the start of the next file a routine file may still be written to.
	lateWrite = int64(time.Minute)
	// longestIncident is how long after its ID an incident can end: five times the longest `after`, and another host's clock.
	longestIncident = int64(7 * time.Hour)
	// fewCopies is how many files outside a daemon's directory are all looked into, since any may be an incident.
	fewCopies = 16
)

// series is the routine files, or the incidents, of one folder.
type series struct {
	folder    string
	incidents bool
	// policy is the real path of the policy's folder. host is that of the daemon's directory, or policy if it is in none.
	policy, host string
	// files are in the order of their IDs.
	files []*file
	// copied is set if the files' times are not those of their last writes.
	copied bool
}

type seriesKey struct {
	real      string
	incidents bool
}

func (f *finder) seriesOf(key seriesKey, folder string) *series {
	s := f.byFolder[key]
	if s == nil {
		s = &series{folder: filepath.Clean(folder), incidents: key.incidents, policy: key.real}
		if filepath.Base(s.policy) == capfile.IncidentFolder {
			s.policy = filepath.Dir(s.policy)
		}
		if s.host = s.policy; exists(filepath.Join(filepath.Dir(s.policy), capfile.StateFolder)) {
			s.host = filepath.Dir(s.policy)
		}
		f.byFolder[key], f.series = s, append(f.series, s)
	}
	return s
}

// settle orders the files, and judges their times. A clock that was set back makes a few of them odd, and a copy most.
func (s *series) settle() {
	slices.SortStableFunc(s.files, func(a, b *file) int { return cmp.Compare(a.named, b.named) })
	odd, newest := 0, s.files[len(s.files)-1].named
	for i, f := range s.files[:len(s.files)-1] {
		if f.wentBack() || f.modified >= newest && f.modified > s.files[i+1].named+lateWrite {
			odd++
		}
	}
	s.copied = odd > len(s.files)/2
}

// wentBack reports whether the file was last written before it was begun.
func (f *file) wentBack() bool { return f.modified < f.named-coarseness }

// end returns when a file ends, by its own time and the next one's name. It is open if nothing tells.
func (s *series) end(i int) int64 {
	f, end := s.files[i], int64(math.MaxInt64)
	if s.incidents {
		end = f.named + longestIncident
	} else if i+1 < len(s.files) {
		end = s.files[i+1].named
	}
	if !f.wentBack() {
		end = min(end, max(f.named, f.modified))
	}
	return end
}

// choose returns the files that may have frames of the window. Those that their names put within it are taken unseen.
// Others are looked into where the names leave a doubt, and so are the neighbours, in case the clock was set back a little.
func (s *series) choose(w moment.Window) map[*file]bool {
	chosen, looked := map[*file]bool{}, map[*file]bool{}
	lookInto := func(f *file, ordered bool) bool {
		if !chosen[f] && !looked[f] {
			if looked[f] = true; f.has(w, ordered) {
				chosen[f] = true
			}
		}
		return chosen[f]
	}
	for i, f := range s.files {
		if w.Holds(f.named) || !s.incidents && w.Overlaps(f.named, s.end(i)) {
			chosen[f] = true
		}
	}
	later := sort.Search(len(s.files), func(i int) bool { return s.files[i].named > w.Until })
	for _, f := range s.files[later:] {
		if !lookInto(f, false) {
			break
		}
	}
	for _, f := range slices.Backward(s.files[:later]) {
		if !lookInto(f, false) {
			break
		}
	}
	for i, f := range s.files {
		switch {
		case !s.copied && f.wentBack():
			lookInto(f, false)
		case i >= later && (s.incidents || s.host == s.policy && len(s.files) <= fewCopies): // An incident reaches back any distance.
			lookInto(f, true)
		case i < later && (s.incidents && s.end(i)+coarseness >= w.Since || !s.copied && f.modified >= w.Since):
			lookInto(f, false)
		}
	}
	return chosen
}

// has reports whether the file has a frame of the window. One that cannot be read has none, as its name said.
// If its frames are ordered, the search ends with the window.
func (f *file) has(w moment.Window, ordered bool) (found bool) {
	if f.spanned && !w.Overlaps(f.span.Since, f.span.Until) {
		return false
	}
	_ = f.scan(func(at int64) bool {
		found = w.Holds(at)
		return !found && (!ordered || at < w.Since)
	})
	return found
}

// scanFile is replaced by tests that count the files opened.
var scanFile = capfile.Scan

// scan is capfile.Scan, under whichever name the file has now.
func (f *file) scan(visit func(time int64) bool) error {
	for {
		err := scanFile(f.path, visit)
		if !errors.Is(err, fs.ErrNotExist) || f.series == nil || successor(f.path) == "" {
			return err
		}
		f.path = successor(f.path)
	}
}

// noFrame is the first time of a file that has no frame, or cannot be read.
const noFrame = math.MinInt64

func (f *file) firstTime() int64 {
	if f.first == 0 {
		f.first = noFrame
		_ = f.scan(func(at int64) bool { // Reading it tells of any error.
			f.first = at
			return false
		})
	}
	return f.first
}
