package analysis

import (
	"fmt"
	"slices"
	"strings"

	"github.com/rocecap/rocecap/filter"
	"github.com/rocecap/rocecap/internal/capread"
	"github.com/rocecap/rocecap/internal/plaintext"
	"github.com/rocecap/rocecap/packet"
	"github.com/rocecap/rocecap/roce"
)

const maxStretches = 4096

// stretch is a span of time on the capture's own clock.
type stretch struct{ from, to int64 }

// captureLoss is what the capture admits to having lost.
type captureLoss struct {
	stretches []stretch
	frames    frameList
	// lastFrame is the latest frame that told of a loss.
	lastFrame uint64
	dropped   uint64
	gaps      uint64
	reason    string
	// placed is set at the end if the capture's loss is known, and all within stretches.
	placed bool
}

// record notes the losses that a frame tells of. before is the time of the frame before it.
func (l *captureLoss) record(r *capread.Record, before int64) {
	l.lastFrame = r.Number
	l.frames.add(r.Number)
	if r.Dropped != 0 {
		l.dropped += uint64(r.Dropped)
		l.add(stretch{min(before, r.Time), r.Time})
	}
	for _, gap := range r.Gaps {
		l.addGap(gap)
	}
}

func (l *captureLoss) addGap(gap packet.Gap) {
	l.gaps++
	if l.reason == "" {
		l.reason = gap.Reason
	}
	l.add(stretch{gap.From, gap.To})
}

// add errs, when out of room, on the side of doubt: it joins neighbours.
func (l *captureLoss) add(s stretch) {
	if len(l.stretches) == maxStretches {
		for i := range maxStretches / 2 {
			x, y := l.stretches[2*i], l.stretches[2*i+1]
			l.stretches[i] = stretch{min(x.from, y.from), max(x.to, y.to)}
		}
		l.stretches = l.stretches[:maxStretches/2]
	}
	l.stretches = append(l.stretches, s)
}

func (l *captureLoss) declaredIn(s stretch) bool {
	return slices.ContainsFunc(l.stretches, func(lost stretch) bool { return lost.from <= s.to && lost.to > s.from })
}

// finish takes in what only the end of the file tells. end is the time of the last frame.
func (l *captureLoss) finish(info *capread.Info, end int64) {
	recorded := l.gaps
	for _, gap := range info.Gaps {
		l.addGap(gap)
	}
	l.gaps = max(recorded, uint64(len(info.Gaps)))
	l.placed = info.Dropped.Known && (info.LossIsPlaced || info.Dropped.N == 0)
	if info.Dropped.Known && info.Dropped.N > l.dropped && l.gaps == 0 {
		from := int64(0)
		if info.LossIsPlaced {
			from = end
		}
		l.add(stretch{from, 1<<63 - 1})
	}
	l.dropped = max(l.dropped, info.Dropped.N)
}

func (l *captureLoss) findings() []Finding {
	var parts []string
	if l.dropped > 0 {
		parts = append(parts, "dropped "+plural(l.dropped, "frame"))
	}
	if l.gaps > 0 {
		parts = append(parts, fmt.Sprintf("has %s in time (%s)", plural(l.gaps, "gap"), plaintext.Quote(l.reason)))
	}
	if parts == nil {
		return nil
	}
	frames := slices.Clone(l.frames.numbers)
	return []Finding{{Kind: KindCaptureGap, Severity: Info, Count: l.dropped, Frames: frames,
		Summary: "The capture " + strings.Join(parts, " and ") + frameText(frames) + ".",
		Advice:  "The network is not blamed for these. For a whole capture use a larger buffer, a narrower filter or headers only."}}
}

// captureFilters are the filters that the interfaces were captured with.
type captureFilters []captureFilter

type captureFilter struct {
	text string
	// foreign is set if another program wrote it, in whose language the same words may mean something else.
	foreign bool
	// parsed is nil if the filter cannot be tried: it is in another language, or names a file.
	parsed *filter.Filter
}

func filtersOf(info *capread.Info) captureFilters {
	var filters captureFilters
	seen := map[captureFilter]bool{}
	for i := range info.Interfaces {
		text := strings.TrimSpace(info.Interfaces[i].Filter)
		f := captureFilter{text: text, foreign: text != "" && !info.Interfaces[i].Rocecap}
		if seen[f] {
			continue
		}
		seen[f] = true
		// A capture must not make its reader open a file.
		if !f.foreign && !strings.Contains(text, "@") {
			if parsed, err := filter.Parse(text); err == nil {
				f.parsed = parsed
			}
		}
		if f.parsed != nil && f.parsed.NeedsQPs() {
			f.parsed, _ = f.parsed.Bind(info.QPs)
		}
		filters = append(filters, f)
	}
	return filters
}

func (fs captureFilters) selective() bool {
	return slices.ContainsFunc(fs, func(f captureFilter) bool { return f.text != "" })
}

// thin reports whether the filters leave out some of the frames that take up the PSNs of a flow to the given QP.
func (fs captureFilters) thin(sample roce.Builder, qpn *uint32) bool {
	transport := sample.Opcode
	for op := roce.OpSendFirst; op <= roce.OpFetchAdd && fs.selective(); op++ {
		sample.Opcode = transport | op
		if op != roce.OpAck && op != roce.OpAtomicAck && sample.Opcode.Known() && fs.hide(&sample, qpn, true) {
			return true
		}
	}
	return false
}

// hide reports whether the filters would have left out this answer to the given QP, which is nil if unknown.
// heard tells that the capture holds other answers to it.
func (fs captureFilters) hide(awaited *roce.Builder, qpn *uint32, heard bool) bool {
	b := *awaited
	if b.QPN == 0 {
		// For an unknown QP, one that no list names: had it been named, its earlier answers would have shown it.
		b.QPN = psnMask - 1
		if qpn != nil {
			b.QPN = *qpn
		}
	}
	var p roce.Packet
	if !p.Parse(b.Append(nil)) {
		return false
	}
	return len(fs) != 0 && !slices.ContainsFunc(fs, func(f captureFilter) bool {
		switch {
		case f.parsed == nil:
			// A list of QPNs is known to hold this one only if frames to it were seen.
			return f.foreign || !strings.Contains(f.text, "@") || heard
		case f.parsed.NeedsQPs() && qpn == nil:
			return true // such tests take both directions
		default:
			return f.parsed.Match(&p)
		}
	})
}
