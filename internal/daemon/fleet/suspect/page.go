package suspect

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/rocecap/rocecap/internal/analyze/conn"
	"github.com/rocecap/rocecap/internal/analyze/html"
	"github.com/rocecap/rocecap/internal/daemon/fleet"
	"github.com/rocecap/rocecap/internal/moment"
	"github.com/rocecap/rocecap/internal/text"
	"github.com/rocecap/rocecap/rdma"
)

// mostMatrices is how many moments a page draws.
const mostMatrices = 3

// Page returns the suspects, and a matrix for the time of each of the worst.
func (r *Ranking) Page() *html.Suspects {
	page := &html.Suspects{Rest: r.rest()}
	shown := r.Suspects[:min(len(r.Suspects), mostShown)]
	for _, s := range shown {
		near := s.blame.first().from
		// The suspects may be days apart, while a page has one time to go by.
		local := func(sentence string) string { return text.Local(sentence, near) }
		page.Near = cmp.Or(page.Near, near)
		page.List = append(page.List, html.Suspect{
			Severity: string(s.Severity), Summary: strings.ToUpper(s.Summary[:1]) + local(s.Summary[1:]), Explains: local(r.explains(&s)),
			Evidence: each(s.Evidence, local), Against: each(s.Against, local), Advice: s.Advice, Command: s.command(),
		})
	}
	for len(shown) > 0 && len(page.Matrices) < mostMatrices {
		if m := matrixOf(shown); m != nil {
			page.Matrices = append(page.Matrices, m)
		}
		shown = those(shown[1:], func(s Suspect) bool { return !s.blame.coincides(shown[0].blame) })
	}
	return page
}

func (b *blame) coincides(other *blame) bool {
	return b.episode == other.episode && b.first().near(other.first().span, atOnce)
}

// Matrix returns that of the time of an incident, or nil if it shows fewer than two hosts.
func Matrix(id string, incidents []fleet.Incident, hosts []fleet.Listed) *html.Matrix {
	f := newRecords(incidents, hosts, moment.Always)
	i := slices.IndexFunc(f.reports, func(r *report) bool { return r.ID == id })
	if i < 0 {
		return nil
	}
	fired := f.reports[i].at(f.reports[i].Time)
	f.window = moment.Between(fired.Add(-episodeGap), fired.Add(episodeGap))
	for _, e := range f.episodes() {
		if e.near(span{fired, fired}, failureGap) {
			suspects := each(e.blames(), (*blame).suspect)
			slices.SortStableFunc(suspects, func(a, b Suspect) int {
				return cmp.Or(falseFirst(!slices.Contains(a.Incidents, id), !slices.Contains(b.Incidents, id)), worstFirst(a, b))
			})
			return matrixOf(suspects)
		}
	}
	return nil
}

// The classes of a cell, from the least to the most notable.
const (
	unknown = iota
	healthy
	slow
	consequence
	failedEitherWay
	failed
)

var classes = []html.MatrixClass{
	unknown:         {Name: "unknown", Meaning: "no summary shows traffic then", Shade: html.ShadeNone},
	healthy:         {Name: "healthy", Meaning: "frames got through", Symbol: "✓", Shade: html.ShadeOK},
	slow:            {Name: "slow", Meaning: "delay, pauses or loss that it recovered from", Symbol: "~", Shade: html.ShadeWarning},
	consequence:     {Name: "failed later", Meaning: "a consequence, such as a job's end", Symbol: "+", Shade: html.ShadeLater},
	failedEitherWay: {Name: "failed?", Meaning: "this direction or the other", Symbol: "?", Shade: html.ShadeUnsure},
	failed:          {Name: "failed", Meaning: "in this direction", Symbol: "✕", Shade: html.ShadeError},
}

// matrixOf draws the time of the first suspect.
func matrixOf(suspects []Suspect) *html.Matrix {
	if len(suspects) == 0 || len(suspects[0].blame.episode.hosts) < 2 {
		return nil
	}
	first, e := suspects[0].blame.first(), suspects[0].blame.episode
	lead := suspects[0].blame
	suspects = those(suspects, func(s Suspect) bool { return s.blame.coincides(lead) })
	m := &html.Matrix{
		Title: "At " + text.Date(first.from), Noun: "host", Classes: classes, Labels: slices.SortedFunc(maps.Keys(e.hosts), rdma.CompareNames),
		Lead: "A row is what one host sent, and a column what one received. A cell shows the worst of two hosts' ports. The suspects are in bold.",
	}
	places := map[*host]int{}
	for i, name := range m.Labels {
		places[e.hosts[name]] = i
	}
	cells := map[[2]int]html.MatrixCell{}
	set := func(from, to *port, class int, f *failure) {
		at := [2]int{places[from.host], places[to.host]}
		if cells[at].Class >= class {
			return
		}
		cell := html.MatrixCell{From: at[0], To: at[1], Class: class}
		if f != nil {
			cell.Hint = fmt.Sprintf("%s, %s to %s, %s at %s", classes[class].Name, portNames([]*port{from}), portNames([]*port{to}),
				cmp.Or(string(f.cause), string(f.kind), string(f.severity)), text.Local(text.Clock(f.from), f.from))
		}
		cells[at] = cell
	}
	for _, p := range e.byAddress {
		for _, h := range p.healthy {
			if h.covers(first.span) {
				set(p, h.peer, healthy, nil)
			}
		}
	}
	for _, f := range e.failures {
		shown := f.near(first.span, atOnce) || f.blame == lead || f.blame == lead.within
		for i := 0; i < 2 && shown && !f.local(); i++ {
			set(f.ends[i], f.ends[1-i], f.class(i), f)
		}
	}
	m.Cells = slices.Collect(maps.Values(cells))
	m.Focus, m.Marked = focusOf(suspects, places)
	return m
}

// class is that of the frames which one end sent.
func (f *failure) class(end int) int {
	bad := failed
	if f.severity != conn.Error {
		bad = slow
	}
	switch {
	case f.followed && bad == failed:
		return []int{consequence, unknown}[end]
	case f.lost[end], f.blame.reason == linkDown && !f.followed:
		return bad
	case f.passed[end]:
		return healthy
	case f.reason != onTheWay, bad == slow: // It is the requests that suffered.
		return []int{bad, unknown}[end]
	case f.lost[1-end]:
		return unknown
	}
	return failedEitherWay
}

// focusOf returns the suspects' hosts, and then some of their peers with whom they failed and with whom they worked.
func focusOf(suspects []Suspect, places map[*host]int) (focus []int, marked int) {
	const suspectsShown, peersShown = 6, 8
	var blamed, peers []*host
	for _, s := range suspects[:min(len(suspects), suspectsShown)] {
		b := s.blame
		if b.kind == Fabric {
			for _, f := range b.failures[:min(len(b.failures), peersShown)] {
				peers = append(peers, f.ends[0].host, f.ends[1].host)
			}
			continue
		}
		if blamed = append(blamed, b.host); b.peer != nil {
			blamed = append(blamed, b.peer)
		}
		for _, ports := range [][]*port{b.peers(), b.healthyAt(b.host)} {
			peers = append(peers, each(ports[:min(len(ports), peersShown)], func(p *port) *host { return p.host })...)
		}
	}
	blamed = distinct(blamed)
	return each(distinct(append(blamed, peers...)), func(h *host) int { return places[h] }), len(blamed)
}
