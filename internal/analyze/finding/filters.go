package finding

import (
	"slices"
	"strings"

	"github.com/rocecap/rocecap/filter"
	"github.com/rocecap/rocecap/internal/capfile"
	"github.com/rocecap/rocecap/internal/flow"
	"github.com/rocecap/rocecap/packet"
	"github.com/rocecap/rocecap/roce"
)

// captureFilters are the filters that the interfaces were captured with.
type captureFilters []captureFilter

type captureFilter struct {
	text string
	// foreign is set if another program wrote it, in whose language the same words may mean something else.
	foreign bool
	// parsed is nil if the filter cannot be tried: it is in another language, or names a file.
	parsed *filter.Filter
}

func filtersOf(info *capfile.Info) captureFilters {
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
	if !fs.selective() {
		return false
	}
	b := *awaited
	if b.QPN == 0 {
		// For an unknown QP, one that no list names: had it been named, its earlier answers would have shown it.
		b.QPN = flow.PSNMask - 1
		if qpn != nil {
			b.QPN = *qpn
		}
	}
	var p roce.Packet
	link, frame := packet.LinkEthernet, b.Append(nil)
	lrh := roce.LRH{Global: true}
	if b.Version == roce.IB {
		if slid, local := flow.Addr(b.Src).LID(); local {
			dlid, _ := flow.Addr(b.Dst).LID()
			lrh = roce.LRH{SLID: slid, DLID: dlid}
		}
		link, frame = packet.LinkInfiniBand, b.AppendInfiniBand(nil, lrh)
	}
	if !p.ParseLink(link, frame) {
		return false
	}
	return !slices.ContainsFunc(fs, func(f captureFilter) bool {
		switch {
		case f.parsed == nil:
			// A list of QPNs is known to hold this one only if frames to it were seen.
			return f.foreign || !strings.Contains(f.text, "@") || heard
		case f.parsed.Reads(filter.FieldPSN):
			return false // An answer may name any later PSN.
		case b.Version == roce.IB && lrh.Global && f.parsed.Reads(filter.FieldLID, filter.FieldSrcLID, filter.FieldDstLID):
			return heard // The LIDs of a flow with a GRH are not kept.
		case f.parsed.NeedsQPs() && qpn == nil:
			return true // such tests take both directions
		default:
			return f.parsed.Match(&p)
		}
	})
}
