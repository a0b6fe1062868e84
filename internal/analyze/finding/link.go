package finding

import (
	"fmt"
	"slices"
	"time"

	"github.com/rocecap/rocecap/internal/analyze/conn"
	"github.com/rocecap/rocecap/internal/capfile"
	"github.com/rocecap/rocecap/internal/moment"
	"github.com/rocecap/rocecap/internal/text"
)

// Link is a port of the capturing host that lost its link.
const Link Kind = "link"

// forever is how long something lasts that had not ended with the capture.
const forever = 100 * 365 * 24 * time.Hour

type linkDown struct{ capfile.LinkDown }

func linkRule(o *conn.Observation) *Finding {
	down := o.LinkDown
	f := &Finding{Kind: Link, Severity: conn.Info, Count: 1, Time: down.From, end: down.To, Evidence: linkDown{*down}}
	if down.InUse {
		f.Severity = conn.Error
	}
	if down.To.IsZero() {
		f.end = down.From.Add(forever)
	}
	return f
}

func (l linkDown) Describe(*Finding) (what, advice string) {
	port, at := text.Line(l.Port), l.From.UTC().Format(time.TimeOnly+" MST")
	what = fmt.Sprintf("The link of %s went down at %s", port, at)
	advice = "Work in flight fails unless the link is back before the retries run out: see the kernel log and the switch's, and check the cable and the transceivers."
	if l.Removed {
		what = fmt.Sprintf("The link of %s went down at %s and its device was removed", port, at)
		advice = "Its QPs failed with it: see the kernel log for a driver reload, a firmware reset or a command that deleted the device."
	}
	if l.To.IsZero() {
		what += ", and it had not come back when the capture ended"
	} else {
		what += ", and it came back after " + text.Elapsed(l.To.Sub(l.From))
	}
	if !l.InUse {
		return what, "The port had no traffic and no QPs then."
	}
	return what, advice
}

const (
	// linkLag is how late the daemon may learn that a port is down, as it polls an RDMA port's state.
	linkLag = time.Second
	// linkSettles is how long after a link is back the switch may still drop its frames.
	linkSettles = 5 * time.Second
)

// outage is a time for which a port was down.
type outage struct {
	capfile.LinkDown
	// bySecond is set if it is from the timeline, so that From and To are the bounds of whole seconds.
	bySecond bool
}

// outagesOf returns each port's. The timeline reaches further back than an incident's own record, which is more exact.
func outagesOf(r *conn.Result) map[string][]outage {
	all := map[string][]outage{}
	for _, down := range r.LinksDown {
		all[down.Port] = append(all[down.Port], outage{LinkDown: down})
	}
	for i := range r.Timelines {
		t := &r.Timelines[i]
		flaps := slices.IndexFunc(t.Series, func(s capfile.TimelineSeries) bool { return s.Name == "link_downed" })
		isDown := func(second int) bool { return t.LinkDown.At(second).N > 0 }
		for second := 0; second < t.Seconds; second++ {
			if !isDown(second) && (flaps < 0 || t.Series[flaps].At(second).N == 0) {
				continue
			}
			o := outage{capfile.LinkDown{Port: t.Port, From: t.Start.Add(time.Duration(second) * time.Second)}, true}
			for second < t.Seconds && isDown(second) {
				second++
			}
			if second < t.Seconds {
				o.To = t.Start.Add(time.Duration(second+1) * time.Second)
			}
			recorded := func(down capfile.LinkDown) bool {
				return down.Port == t.Port && down.From.After(o.From.Add(-linkLag)) && down.From.Before(o.From.Add(time.Second+linkLag))
			}
			if !slices.ContainsFunc(r.LinksDown, recorded) {
				all[t.Port] = append(all[t.Port], o)
			}
		}
	}
	return all
}

// portDown explains a failure by an outage at one of its ends.
type portDown struct {
	outage
	end  int
	seen *witness
}

func (w *weighing) link() (explanation, standing) {
	x := w.failure
	var cleared [2]bool
	for _, seen := range w.witnesses {
		for end := range cleared {
			for _, port := range w.portsOf(end, seen) {
				if i := slices.IndexFunc(seen.outages[port], func(o outage) bool { return w.fellInto(o, seen) }); i >= 0 {
					return portDown{seen.outages[port][i], end, seen}, open
				}
				cleared[end] = cleared[end] || seen.followed(port, w.clockOf(seen, x.silent), w.clockOf(seen, x.lastTry))
			}
		}
	}
	return nil, unless(cleared[0] && cleared[1] || w.pathWorks() || x.arrives || x.bypassed > 1 || x.answered && x.outbound)
}

// fellInto reports whether an outage took all the tries of a failure. One that began after the first retry came too late to be the cause.
func (w *weighing) fellInto(o outage, seen *witness) bool {
	x := w.failure
	latest := x.retried
	switch noticed := x.silent.Add(linkLag); {
	case x.shape == inJournal:
		latest = x.lastTry.Add(linkLag)
	case o.bySecond:
	case x.shape == abandoned || noticed.Before(x.lastTry):
		latest = moment.Later(latest, noticed)
	default:
		latest = moment.Later(latest, x.lastTry)
	}
	backBy := moment.Later(x.silent, x.lastTry.Add(-linkSettles))
	return w.timed(seen) && w.noLater(seen, o.From, latest) && (o.To.IsZero() || o.To.After(w.clockOf(seen, backBy)))
}

func (portDown) cause() Cause { return LinkDown }

func (p portDown) explain(f *Finding) (why, evidence, advice string) {
	port := text.Line(p.Port) + " at " + f.hostOf(p.end)
	switch {
	case p.bySecond:
		evidence = fmt.Sprintf("the timeline has %s down from the second after %s", port, text.Clock(p.From))
	case p.Removed:
		evidence = fmt.Sprintf("the device of %s was removed at %s", port, text.Clock(p.From))
	default:
		evidence = fmt.Sprintf("%s went down at %s", port, text.Clock(p.From))
	}
	if !p.To.IsZero() {
		evidence += " for " + text.Elapsed(p.To.Sub(p.From))
	}
	switch advice = "See the kernel log at " + f.hostOf(p.end); {
	case p.Removed:
		advice += " for a driver reload, a firmware reset or a command that deleted the device."
	case f.onInfiniBand():
		advice += " and the subnet manager's log, and check that port's cable and its errors in ibqueryerrors."
	default:
		advice += " and the switch's, and check that port's cable and transceivers."
	}
	return "a link was down", evidence, advice
}
