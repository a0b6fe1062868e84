package finding

import (
	"fmt"
	"time"

	"github.com/rocecap/rocecap/internal/analyze/conn"
	"github.com/rocecap/rocecap/internal/capfile"
	"github.com/rocecap/rocecap/internal/text"
)

// Link is a port of the capturing host that lost its link.
const Link Kind = "link"

type linkDown struct{ capfile.LinkDown }

func linkRule(o *conn.Observation) *Finding {
	down := o.LinkDown
	f := &Finding{Kind: Link, Severity: conn.Info, Count: 1, Time: down.From, end: down.To, Evidence: linkDown{*down}}
	if down.InUse {
		f.Severity = conn.Error
	}
	if down.To.IsZero() {
		f.end = down.From.AddDate(100, 0, 0)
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
