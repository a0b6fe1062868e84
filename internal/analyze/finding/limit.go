package finding

import (
	"strings"

	"github.com/rocecap/rocecap/internal/analyze/conn"
	"github.com/rocecap/rocecap/internal/text"
)

// Limit is what the analysis had no room to follow. It is a warning, since a fault may hide there.
const Limit Kind = "limit"

type limit struct{ conn.Forgotten }

func limitRule(o *conn.Observation) *Finding {
	f := o.Result.Forgotten
	if f == (conn.Forgotten{}) {
		return nil
	}
	return &Finding{Kind: Limit, Severity: conn.Warning, Count: f.Connections + f.Retries + f.Handshakes + f.QPs + f.Undecoded, Evidence: limit{f}}
}

func (l limit) Describe(*Finding) (what, advice string) {
	var parts []string
	add := func(before string, n uint64, noun string) {
		if n > 0 {
			parts = append(parts, before+text.Count(n, noun))
		}
	}
	add("", l.Connections, "connection")
	add("the retries of ", l.Retries, "flow")
	add("", l.Handshakes, "unfinished CM handshake")
	add("the owners of ", l.QPs, "QP")
	add("", l.Undecoded, "NVMe-oF or MPI item")
	return "The analysis ran out of room and forgot " + strings.Join(parts, ", ") + ", so it may have missed a fault",
		"Select a part with rocecap read -f FILTER -w FILE, and analyze that."
}
