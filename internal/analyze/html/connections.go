package html

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/rocecap/rocecap/internal/analyze"
	"github.com/rocecap/rocecap/internal/analyze/finding"
	"github.com/rocecap/rocecap/internal/flow"

	"github.com/rocecap/rocecap/internal/analyze/conn"
	"github.com/rocecap/rocecap/internal/text"
)

// So many connections get charts. The table has them all.
const (
	maxTroubled = 12
	maxHealthy  = 3
)

func anchor(connection int) string { return "connection-" + number(connection) }

func trouble(c *conn.Connection) int { return c.Severity.Rank() }

// rankConnections puts the troubled first, as they came, and then the busiest.
func rankConnections(r *analyze.Report) []*conn.Connection {
	bytes := func(c *conn.Connection) uint64 { return c.Directions[0].Bytes + c.Directions[1].Bytes }
	ranked := slices.Clone(r.Connections)
	slices.SortStableFunc(ranked, func(a, b *conn.Connection) int {
		if trouble(a) > 0 || trouble(b) > 0 {
			return trouble(b) - trouble(a)
		}
		return cmp.Compare(bytes(b), bytes(a))
	})
	r.PutLeadFirst(ranked)
	return ranked
}

func chooseCharted(ranked []*conn.Connection) []*conn.Connection {
	var troubled, healthy []*conn.Connection
	for i, c := range ranked {
		// The first may be a healthy one that somebody asked about.
		if i == 0 && trouble(c) == 0 && len(ranked) > 1 && trouble(ranked[1]) > 0 || trouble(c) > 0 && len(troubled) < maxTroubled {
			troubled = append(troubled, c)
		} else if trouble(c) == 0 && len(healthy) < maxHealthy {
			healthy = append(healthy, c)
		}
	}
	return append(troubled, healthy...)
}

func connectionCards(r *analyze.Report, ranked, charted []*conn.Connection) []card {
	var cards []card
	for _, c := range charted {
		cards = append(cards, connectionCard(r, c))
	}
	if len(charted) < len(ranked) || r.OmittedConnections > 0 {
		all := card{Title: "All connections", Subtitle: "troubled first, then the busiest", Tables: []*table{connectionTable(ranked)}}
		all.Notes = append(all.Notes, "To chart another connection, select its frames with rocecap read -f 'qpn A,B' -w FILE, and analyze that file.")
		if r.OmittedConnections > 0 {
			all.Notes = append(all.Notes, "Followed but not listed: "+plural(r.OmittedConnections, "connection")+".")
		}
		cards = append(cards, all)
	}
	return cards
}

func connectionCard(r *analyze.Report, c *conn.Connection) card {
	facts := []string{"connection " + number(c.ID), c.Transport}
	if c.MTU != 0 {
		facts = append(facts, "MTU "+number(c.MTU))
	}
	if c.Port != 0 {
		facts = append(facts, "port "+number(c.Port))
	}
	facts = append(facts, fmt.Sprintf("frames %d–%d", c.FirstFrame, c.LastFrame))
	out := card{
		ID: anchor(c.ID), Tone: cmp.Or(string(c.Severity), "ok"),
		Title: endName(&c.Ends[0]) + " ⇄ " + endName(&c.Ends[1]), Subtitle: strings.Join(facts, " · "),
		Tables: []*table{directionTable(c)},
	}
	origin := r.Start.UnixNano()
	var flows []trafficLine
	var acks, reads []flow.Bucket
	for from := range c.Directions {
		d := &c.Directions[from]
		out.Sequence = append(out.Sequence, sequenceCharts(d, directionName(c, from), worstFinding(r, c, from), origin)...)
		flows = append(flows, trafficLine{"from " + shortName(&c.Ends[from]), d.Throughput})
		acks, reads = append(acks, d.AckLatency.Buckets...), append(reads, d.ReadLatency.Buckets...)
	}
	out.Legend = legend(c)
	// With one connection these would repeat the charts of all traffic.
	if len(r.Connections) > 1 {
		out.Charts = trafficCharts(r, flows, acks, reads)
	}
	return out
}

// worstFinding returns the first finding about one direction, or the zero Finding.
func worstFinding(r *analyze.Report, c *conn.Connection, from int) finding.Finding {
	to := c.Ends[1-from].QPN // on loopback only this tells the directions apart
	for _, f := range r.Findings {
		if f.Connection == c.ID && f.Src == c.Ends[from].Address && (f.QPN == nil || to == nil || *f.QPN == *to) {
			return f
		}
	}
	return finding.Finding{}
}

func shortName(e *conn.End) string {
	if e.QPN == nil {
		return e.Address.String()
	}
	return e.Address.String() + " QP " + qpn(*e.QPN)
}

func endName(e *conn.End) string {
	if e.Owner == nil {
		return shortName(e)
	}
	owner := *e.Owner
	owner.Command = clip(owner.Command, maxName)
	return shortName(e) + " (" + text.Owner(owner) + ")"
}

func directionName(c *conn.Connection, from int) string {
	if c.Ends[0].Address == c.Ends[1].Address {
		return shortName(&c.Ends[from]) + " → " + shortName(&c.Ends[1-from])
	}
	return c.Ends[from].Address.String() + " → " + c.Ends[1-from].Address.String()
}

func directionTable(c *conn.Connection) *table {
	t := newTable("", "Sent by", "#Frames", "#Payload", "#Rate", "Operations", "#Resent", "#Retry after", "#Reordered",
		"Answers", "#Bad ICRC", "#ACK p50 / p99", "#READ p50 / p99", "#DSCP", "ECN", "Lane")
	for from := range c.Directions {
		d := &c.Directions[from]
		var dscp []string
		for _, code := range d.DSCP.List() {
			dscp = append(dscp, number(code))
		}
		ecn := tally([]string{"not ECT", "ECT(0)", "ECT(1)", "CE"}, d.ECN.NotECT, d.ECN.ECT0, d.ECN.ECT1, d.ECN.CE) //nolint:misspell // ECN-capable transport
		lane := ""
		if c.InfiniBand {
			dscp, ecn = nil, ""
		}
		if c.InfiniBand && d.Frames > 0 {
			lane = d.Lane.String()
		}
		retry := ""
		if d.RetryInterval.Count > 0 {
			retry = duration(d.RetryInterval.P50)
		}
		o := d.Operations
		t.add(shortName(&c.Ends[from]), count(d.Frames), size(d.Bytes), text.BitRate(d.BitsPerSecond),
			tally([]string{"SEND", "WRITE", "READ", "atomic", "other"}, o.Send, o.Write, o.Read, o.Atomic, o.Other),
			unlessZero(d.Retransmissions), retry, unlessZero(d.Reordered),
			tally([]string{"ACK", "NAK", "RNR", "CNP"}, d.ACKs, d.NAKs, d.RNRs, d.CNPs), unlessZero(d.BadICRC),
			percentiles(d.AckLatency), percentiles(d.ReadLatency), strings.Join(dscp, ", "), ecn, lane)
	}
	return t.dropEmptyColumns()
}

func percentiles(l flow.Latency) string {
	if l.Count == 0 {
		return ""
	}
	return duration(l.P50) + " / " + duration(l.P99)
}

func connectionTable(ranked []*conn.Connection) *table {
	t := newTable("", "#No.", "State", "One end", "Other end", "Type", "#Frames", "#Payload", "#Rate", "#Resent", "#NAKs", "#RNR", "#CNPs", "#ACK p99")
	t.room = largeTable
	for _, c := range ranked {
		a, b := &c.Directions[0], &c.Directions[1]
		ack := ""
		if a.AckLatency.Count+b.AckLatency.Count > 0 {
			ack = duration(max(a.AckLatency.P99, b.AckLatency.P99))
		}
		t.add(number(c.ID), cmp.Or(string(c.Severity), "ok"), endName(&c.Ends[0]), endName(&c.Ends[1]), c.Transport,
			count(a.Frames+b.Frames), size(a.Bytes+b.Bytes), text.BitRate(a.BitsPerSecond+b.BitsPerSecond),
			unlessZero(a.Retransmissions+b.Retransmissions), unlessZero(a.NAKs+b.NAKs), unlessZero(a.RNRs+b.RNRs), unlessZero(a.CNPs+b.CNPs), ack)
	}
	return t.dropEmptyColumns()
}
