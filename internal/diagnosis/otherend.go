package diagnosis

import (
	"fmt"
	"slices"
	"strings"

	"github.com/rocecap/rocecap/internal/analysis"
	"github.com/rocecap/rocecap/internal/peer"
)

// nearPSNs is how far apart the two ends may place one event: a time-out goes back to the start of a message.
const nearPSNs = 64

// route is a source and a destination address, and flow adds the destination's QPN, or noQPN.
type (
	route struct{ src, dst string }
	flow  struct {
		route
		qpn uint32
	}
)

const noQPN = 1 << 24

func (r route) back() route { return route{r.dst, r.src} }

func flowOf(f *analysis.Finding) flow {
	if f.QPN == nil {
		return flow{route{f.Src, f.Dst}, noQPN}
	}
	return flow{route{f.Src, f.Dst}, *f.QPN}
}

// ahead returns how far the PSN to is past from, by the shorter way round.
func ahead(from, to uint32) int32 { return int32((to-from)<<8) >> 8 }

func near(x, y uint32) bool { return max(ahead(x, y), ahead(y, x)) <= nearPSNs }

// addOtherEnd makes the findings and the verdict those of both captures and their comparison.
func (r *Report) addOtherEnd(other *Report) {
	for _, warning := range other.Warnings {
		if !slices.Contains(r.Warnings, warning) {
			r.Warnings = append(r.Warnings, warning)
		}
	}
	proof := newProof(r.Peer, other.Connections, r.Connections)
	r.adopt(other.Findings)
	troubled := map[route]bool{}
	for i := range r.Findings {
		if f := &r.Findings[i]; f.Kind == analysis.KindLoss || f.Kind == analysis.KindStall || f.Kind == analysis.KindMTU {
			troubled[route{f.Src, f.Dst}], troubled[route{f.Dst, f.Src}] = true, true
			proof.advise(f)
		}
	}
	var unnoticed []analysis.Finding
	for _, d := range r.Peer.Directions {
		if way := (route{d.Src.String(), d.Dst.String()}); d.Lost > 0 && !troubled[way] {
			unnoticed = append(unnoticed, analysis.Finding{
				Kind: analysis.KindLoss, Severity: analysis.Warning, Src: way.src, Dst: way.dst, Count: uint64(d.Lost),
				Summary: fmt.Sprintf("%s -> %s: %s left one end and did not reach the other.", way.src, way.dst, counted(uint64(d.Lost), "frame")),
				Advice:  "Neither capture shows a retry: check the drop counters in that direction.",
			})
		}
	}
	r.AddFindings(unnoticed...)
}

// adopt takes the other end's errors and warnings, unless this end tells of the same event as gravely.
func (r *Report) adopt(findings []analysis.Finding) {
	own := map[flow][]int{}
	for i := range r.Findings {
		if f := &r.Findings[i]; f.Severity != analysis.Info {
			own[flowOf(f)] = append(own[flowOf(f)], i)
		}
	}
	connections := map[flow]*analysis.Connection{}
	for _, c := range r.Connections {
		for from := range c.Ends {
			connections[flowOf(new(c.About(from)))] = c
		}
	}
	for _, f := range findings {
		if f.Severity == analysis.Info {
			continue
		}
		key := flowOf(&f)
		twin := slices.IndexFunc(own[key], func(i int) bool { return sameEvent(&r.Findings[i], &f) })
		if twin >= 0 && !f.Severity.Worse(r.Findings[own[key][twin]].Severity) {
			continue
		}
		f.Side, f.Connection = string(peer.Remote), 0
		if text, ok := strings.CutSuffix(f.Summary, ")."); ok {
			f.Summary = text + " of the peer's capture)."
		}
		if c := connections[key]; c != nil {
			f.Connection = c.ID
			if f.Severity.Worse(c.Severity) {
				c.Severity = f.Severity
			}
		}
		if twin >= 0 {
			r.Findings[own[key][twin]] = f
		} else {
			r.Findings = append(r.Findings, f)
		}
	}
}

func sameEvent(x, y *analysis.Finding) bool {
	if x.PSN == nil || y.PSN == nil {
		return x.Kind == y.Kind && x.PSN == y.PSN
	}
	return *x.PSN == *y.PSN || x.Kind == y.Kind && near(*x.PSN, *y.PSN)
}
