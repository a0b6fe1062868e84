package joblog

import (
	"cmp"
	"fmt"
	"slices"
	"time"
)

// MaxClues is the most primary clues of a log, and the most secondary ones. Half are its first, and half its last.
const MaxClues = 1000

// An entry is an error while its log is being read.
type entry struct {
	Clue
	// forms are those of its lines.
	forms []*form
	// gap is nil if it has a stamp.
	gap *gap
	// quoted marks an error that may have been printed before, by the one who had it.
	quoted bool
	// committed is set once no more lines can join it.
	committed bool
	// lastAt is when it was last repeated, in nanoseconds on the log's clock.
	lastAt int64
	key    errorKey
}

// errorKey is the same for the repeats of an error.
type errorKey struct {
	program, status, host, device, either string
	pid, port                             int
	local, remote                         End
}

func (e *entry) at() int64 {
	switch {
	case !e.Time.IsZero():
		return e.Time.UnixNano()
	case e.gap != nil && !e.gap.after.time.IsZero():
		return e.gap.after.time.UnixNano()
	}
	return int64(e.Uptime)
}

// kept has the errors of one kind, primary or secondary.
type kept struct {
	// repeatWithin is how soon an error must come again to be the same one.
	repeatWithin time.Duration
	first, last  []*entry
	latest       map[errorKey]*entry
	leftOut      int
}

func (k *kept) add(e *entry) {
	e.key = errorKey{e.Program, e.Status, e.Host, e.Device, fmt.Sprint(e.Either), e.PID, e.Port, e.Local, e.Remote}
	e.lastAt = e.at()
	if same := k.latest[e.key]; same != nil && time.Duration(e.lastAt-same.lastAt).Abs() <= k.repeatWithin {
		same.Repeats, same.lastAt = same.Repeats+1, e.lastAt
		return
	}
	k.latest[e.key] = e
	if len(k.first) < MaxClues/2 {
		k.first = append(k.first, e)
	} else if k.last = append(k.last, e); len(k.last) > MaxClues/2 {
		oldest := k.last[0]
		if k.latest[oldest.key] == oldest {
			delete(k.latest, oldest.key)
		}
		k.last, k.leftOut = k.last[1:], k.leftOut+1+oldest.Repeats
	}
}

// clues ends the log.
func (k *kept) clues() (clues []Clue) {
	for _, e := range slices.Concat(k.first, k.last) {
		if e.gap != nil {
			e.gap.place(&e.Clue, e.quoted)
		}
		if original := e.originalIn(clues); original != nil {
			original.complete(&e.Clue)
			original.Repeats += 1 + e.Repeats
		} else {
			clues = append(clues, e.Clue)
		}
	}
	when := func(c Clue) time.Time { return cmp.Or(c.Time, c.After) }
	if !slices.ContainsFunc(clues, func(c Clue) bool { return when(c).IsZero() }) {
		slices.SortStableFunc(clues, func(a, b Clue) int { return when(a).Compare(when(b)) })
	}
	return clues
}

// originalIn returns the latest error that a quoted one can be a copy of, or nil.
func (e *entry) originalIn(clues []Clue) *Clue {
	for i := len(clues) - 1; e.quoted && i >= 0; i-- {
		c := &clues[i]
		_, until := c.Window()
		from, _ := e.Window()
		// PyTorch waits for up to half an hour before it reports.
		late := !until.IsZero() && from.Sub(until) > time.Hour
		if c.Program == e.Program && c.Status == e.Status && c.Host != "" && !late && !c.contradicts(&e.Clue) {
			return c
		}
	}
	return nil
}
