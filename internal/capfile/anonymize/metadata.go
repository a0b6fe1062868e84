package anonymize

import (
	"slices"
	"strings"

	"github.com/rocecap/rocecap/filter"
	"github.com/rocecap/rocecap/internal/capfile"
	"github.com/rocecap/rocecap/packet"
)

func each[T any](values []T, convert func(T) T) (converted []T) {
	for _, value := range values {
		converted = append(converted, convert(value))
	}
	return converted
}

func (a *Anonymizer) header(h capfile.Header) capfile.Header {
	out := capfile.Header{
		Interfaces: each(h.Interfaces, a.iface), Filter: a.filter(h.Filter), Snap: h.Snap, Application: h.Application, OmitOS: true, Start: h.Start,
		Comments: []string{"Anonymized with the key " + a.keyID}, OldPcap: h.OldPcap,
	}
	out.QPs = each(h.QPs, a.qp) // The filter decides what owners look like.
	for _, comment := range h.Comments {
		if title, ok := a.title(comment); ok {
			out.Comments = append(out.Comments, title)
		}
	}
	return out
}

func (a *Anonymizer) iface(i packet.Interface) packet.Interface {
	return packet.Interface{Name: a.port(i.Name), Source: sources.keep(i.Source), Link: i.Link}
}

// filter replaces one that cannot be rewritten by a word that is no filter. The analysis then knows as much as before:
// that frames were left out, whether by a list in a file, and whether the other end left out the same.
func (a *Anonymizer) filter(text string) string {
	if rewritten, ok := filter.Rewrite(text, a); ok {
		return rewritten
	}
	if strings.Contains(text, "@") {
		return "@" + a.tag(withheld, text)
	}
	return a.tag(withheld, text)
}

func gap(g packet.Gap) packet.Gap {
	return packet.Gap{From: g.From, To: g.To, Frames: g.Frames, Reason: reasons.keep(g.Reason), Interface: g.Interface, Dropped: g.Dropped}
}

func (a *Anonymizer) qp(q packet.QP) packet.QP {
	if !slices.Equal(q.PortGIDs, a.portGIDs) {
		a.portGIDs, a.standInGIDs = q.PortGIDs, each(q.PortGIDs, a.ip)
	}
	return packet.QP{
		Device: a.device(q.Device), Port: q.Port, LQPN: q.LQPN, RQPN: q.RQPN, Type: qpTypes.keep(q.Type), State: qpStates.keep(q.State),
		Local: a.end(q.Local), Peer: a.end(q.Peer), PortGIDs: a.standInGIDs, Owner: a.owner(q.Owner),
		GID: a.ip(q.GID), PeerGID: a.ip(q.PeerGID), SQPSN: q.SQPSN, RQPSN: q.RQPSN,
		Path: packet.Path{MTU: q.MTU, Timeout: q.Timeout, Retries: q.Retries, RNRRetries: q.RNRRetries, TrafficClass: q.TrafficClass},
		DEVX: q.DEVX, Created: q.Created, Destroyed: q.Destroyed, States: each(q.States, stateChange),
	}
}

func stateChange(c packet.StateChange) packet.StateChange {
	return packet.StateChange{State: qpStates.keep(c.State), Time: c.Time, Cause: qpCauses.keep(c.Cause)}
}

func (a *Anonymizer) linkDown(d capfile.LinkDown) capfile.LinkDown {
	return capfile.LinkDown{Port: a.port(d.Port), From: d.From, To: d.To, InUse: d.InUse, Removed: d.Removed}
}

func (a *Anonymizer) history(c capfile.Counter) capfile.Counter {
	return capfile.Counter{Port: a.port(c.Port), Name: a.counter(c.Name), Samples: c.Samples}
}

func (a *Anonymizer) timeline(t capfile.Timeline) capfile.Timeline {
	return capfile.Timeline{
		Port: a.port(t.Port), Start: t.Start, Seconds: t.Seconds, LinkDown: t.LinkDown, Series: each(t.Series, a.series),
		Peers: each(t.Peers, a.peer), PeersOmitted: t.PeersOmitted, Slowdowns: each(t.Slowdowns, a.slowdown), SlowdownsOmitted: t.SlowdownsOmitted,
	}
}

func (a *Anonymizer) series(s capfile.TimelineSeries) capfile.TimelineSeries {
	return capfile.TimelineSeries{Of: a.port(s.Of), Name: a.counter(s.Name), Class: classes.keep(s.Class), Priority: s.Priority, PerSecond: s.PerSecond}
}

func (a *Anonymizer) peer(p capfile.PeerSeries) capfile.PeerSeries {
	return capfile.PeerSeries{Src: a.flowAddr(p.Src), Dst: a.flowAddr(p.Dst), Bytes: p.Bytes, Latency: p.Latency, Retransmissions: p.Retransmissions, CNPs: p.CNPs}
}

func (a *Anonymizer) slowdown(s capfile.Slowdown) capfile.Slowdown {
	return capfile.Slowdown{
		Src: a.flowAddr(s.Src), Dst: a.flowAddr(s.Dst), From: s.From, To: s.To, Usual: s.Usual, During: s.During, Worst: s.Worst, WorstFor: s.WorstFor,
		Ended: s.Ended, FromStart: s.FromStart, Partial: s.Partial, Intermittent: s.Intermittent,
		Timed: s.Timed, Retransmissions: s.Retransmissions, CNPs: s.CNPs, Marked: s.Marked,
	}
}
