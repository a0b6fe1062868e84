package recordings

import (
	"cmp"
	"fmt"
	"math"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/rocecap/rocecap/internal/moment"
	"github.com/rocecap/rocecap/internal/text"
)

const (
	// shortPause is the longest that does not end a stretch.
	shortPause = time.Minute
	// plausibleLength is how long after its ID a file's own time is believed, if no later file bears it out.
	plausibleLength = int64(6 * time.Minute)
)

// Stretch is a time for which a folder has frames.
type Stretch struct {
	moment.Window
	Folder string
	// Incident is set if the frames are an incident's.
	Incident bool
}

// Stretches returns what the files cover, oldest first. It goes by the daemon's names, and reads files of other names.
// A stream counts only once it has been read.
func (s *Set) Stretches() (stretches []Stretch) {
	routine := map[string][]moment.Window{}
	for _, series := range s.series {
		for i := range series.files {
			if span, ok := series.spanOf(i); ok && series.incidents {
				stretches = append(stretches, Stretch{span, series.folder, true})
			} else if ok {
				routine[series.folder] = append(routine[series.folder], span)
			}
		}
	}
	for _, f := range s.files {
		if f.series == nil {
			if span, ok := f.measure(); ok {
				routine[filepath.Dir(f.path)] = append(routine[filepath.Dir(f.path)], span)
			}
		}
	}
	for folder, spans := range routine {
		for _, span := range moment.Join(spans, shortPause) {
			stretches = append(stretches, Stretch{span, folder, false})
		}
	}
	slices.SortFunc(stretches, func(a, b Stretch) int { return cmp.Or(cmp.Compare(a.Since, b.Since), cmp.Compare(a.Folder, b.Folder)) })
	return stretches
}

// Covered returns the union of the Stretches.
func (s *Set) Covered() []moment.Window {
	var spans []moment.Window
	for _, stretch := range s.Stretches() {
		spans = append(spans, stretch.Window)
	}
	return moment.Join(spans, shortPause)
}

func (s *series) spanOf(i int) (moment.Window, bool) {
	f, end := s.files[i], s.end(i)
	unconfirmed := s.incidents || i+1 == len(s.files)
	switch {
	case f.spanned, f.wentBack() && !s.copied, unconfirmed && end-f.named > plausibleLength, s.host == s.policy && len(s.files) <= fewCopies:
		return f.measure()
	case s.incidents:
		return moment.Window{Since: min(f.firstTime(), end), Until: end}, f.first != noFrame
	}
	return moment.Window{Since: f.named, Until: end}, true
}

// measure returns the earliest and the latest time of the file's frames, if it has any.
func (f *file) measure() (moment.Window, bool) {
	if !f.spanned {
		f.span = moment.Window{Since: math.MaxInt64, Until: math.MinInt64}
		if f.spanned = !f.stream; f.spanned {
			_ = f.scan(func(at int64) bool { // Reading it tells of any error.
				f.span = moment.Window{Since: min(f.span.Since, at), Until: max(f.span.Until, at)}
				return true
			})
		}
	}
	return f.span, f.span.Since <= f.span.Until
}

// first returns the time of the first frame of all.
func (s *Set) first() int64 {
	first := int64(math.MaxInt64)
	for _, f := range s.files {
		if (f.series == nil || f.series.incidents) && f.firstTime() != noFrame {
			first = min(first, f.first)
		}
	}
	for _, series := range s.series {
		if i := slices.IndexFunc(series.files, func(f *file) bool { return f.firstTime() != noFrame }); i >= 0 {
			first = min(first, series.files[i].first)
		}
	}
	return first
}

// Describe words what an input covers, in UTC. Of many stretches, it gives the whole, and the pause that near begins in.
func Describe(covered []moment.Window, near moment.Window) string {
	const mostListed = 3
	span := func(since, until int64) string {
		return strings.TrimPrefix(moment.Window{Since: since, Until: until}.String(), "from ")
	}
	if len(covered) == 0 {
		return "no time at all"
	}
	if len(covered) <= mostListed {
		spans := make([]string, len(covered))
		for i, w := range covered {
			spans[i] = span(w.Since, w.Until)
		}
		return strings.Join(spans, ", and ")
	}
	whole := fmt.Sprintf("%s, with %s", span(covered[0].Since, covered[len(covered)-1].Until), text.Count(len(covered)-1, "pause"))
	if i := slices.IndexFunc(covered, func(w moment.Window) bool { return w.Until >= near.Since }); i > 0 && covered[i].Since > near.Since {
		whole += ", one of them from " + span(covered[i-1].Until, covered[i].Since)
	}
	return whole
}
