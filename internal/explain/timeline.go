package explain

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/rocecap/rocecap/internal/capfile"
	"github.com/rocecap/rocecap/internal/explain/joblog"
	"github.com/rocecap/rocecap/internal/host/counters"
	"github.com/rocecap/rocecap/internal/text"
)

const (
	// timelinePast is how far back a timeline reaches.
	timelinePast = 15 * time.Minute
	// counterLag is how long before an error a counter's rise is taken to bear on it.
	counterLag = 30 * time.Second
	// mostTimelines is how many later incidents are opened for theirs.
	mostTimelines, mostCounters = 8, 12
)

// readTimelines takes those of the wanted device, or of all, from the daemon, or else from an incident that came soon after.
func (in *inquiry) readTimelines(ctx context.Context, wanted string, k *routine) {
	take := func(timelines []capfile.Timeline) {
		for _, t := range timelines {
			device, _ := splitPort(t.Port)
			covers := !t.Start.After(k.to) && t.Start.Add(time.Duration(t.Seconds+1)*time.Second).After(k.from)
			if covers && !joblog.Differ(device, wanted) && !slices.ContainsFunc(k.timelines, func(known capfile.Timeline) bool { return known.Port == t.Port }) {
				k.timelines = append(k.timelines, t)
			}
		}
	}
	if d := in.Daemon; d != nil && time.Since(k.to) <= timelinePast {
		ctx, cancel := context.WithTimeout(ctx, d.Timeout)
		defer cancel()
		timelines, err := d.Client.Timelines(ctx)
		if take(timelines); err != nil {
			in.note("The daemon did not give its timelines: %v.", err)
		}
	}
	listed := in.stored.listed
	first, _ := slices.BinarySearchFunc(listed, k.from, compareTime)
	for i := first; i < min(first+mostTimelines, len(listed)) && listed[i].Time.Sub(k.to) <= timelinePast; i++ {
		_, timelines := in.stored.storedReport(&listed[i])
		take(timelines)
	}
	for i := range k.timelines {
		rises := k.rises(&k.timelines[i])
		for _, r := range rises[:min(len(rises), mostCounters)] {
			in.Counters = append(in.Counters, r.text)
		}
		if len(rises) == 0 {
			in.Counters = append(in.Counters, text.Line(k.timelines[i].Port)+" kept its link, and no counter of trouble rose.")
		}
	}
}

// rise is a counter that moved, or a link that was down.
type rise struct {
	text string
	// fatal is set if work failed.
	fatal bool
}

// rises returns what a timeline shows of the time in question, with the fatal first.
func (k *routine) rises(t *capfile.Timeline) (rises []rise) {
	sum := func(series capfile.PerSecond) (total uint64, span string) {
		var first, last time.Time
		for i, value := range series.Values {
			at := t.Start.Add(time.Duration(series.From+i) * time.Second)
			if value.Known && value.N > 0 && k.from.Sub(at) <= counterLag && at.Sub(k.to) <= sameTime {
				total, first, last = total+value.N, cmp.Or(first, at), at.Add(time.Second)
			}
		}
		return total, text.Span(first, last)
	}
	if seconds, span := sum(t.LinkDown); seconds > 0 {
		rises = append(rises, rise{fmt.Sprintf("%s had no link for %s, from %s.", text.Line(t.Port), text.Count(seconds, "second"), span), true})
	}
	for _, fatal := range []bool{true, false} {
		for _, s := range t.Series {
			if total, span := sum(s.PerSecond); total > 0 && (s.Class == counters.Fatal) == fatal && s.Class != "traffic" {
				rises = append(rises, rise{text.Line(fmt.Sprintf("%s of %s rose by %d, from %s.", s.Name, s.Of, total, span)), fatal})
			}
		}
	}
	return rises
}

// alarmOf returns a verdict if a timeline shows that work failed.
func alarmOf(k *routine) string {
	for i := range k.timelines {
		if rises := k.rises(&k.timelines[i]); len(rises) > 0 && rises[0].fatal {
			return "warning: " + rises[0].text + " Only the timeline shows it, which does not say which connection was hit."
		}
	}
	return ""
}
