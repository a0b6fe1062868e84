package capture

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/rocecap/rocecap/internal/capfile/fileset"
	"github.com/rocecap/rocecap/internal/capfile/output"
	"github.com/rocecap/rocecap/internal/cli/console"
	"github.com/rocecap/rocecap/internal/cli/pipe"
	"github.com/rocecap/rocecap/internal/text"
	"github.com/rocecap/rocecap/packet"
)

// reportGaps prints the first gap of each kind. The summary counts them all.
func (s *Session) reportGaps(gaps []packet.Gap) {
	for _, gap := range gaps {
		if !slices.Contains(s.gapReasons, gap.Reason) {
			s.gapReasons = append(s.gapReasons, gap.Reason)
			s.job.Console.Line(fmt.Sprintf("%s: the capture has a gap: %s (frames lost: %s)", s.source.Interfaces()[gap.Interface].Name, gap.Reason, gap.Frames))
		}
	}
}

// nameZone names the zone of printed lines, which have no column for it. A script that runs in UTC is not told.
func (s *Session) nameZone() {
	now := time.Now()
	if zone := text.Zone(now); s.job.Path == "" && (zone != "UTC" || !s.zoneEnd.IsZero() || console.IsTerminal(s.job.Output)) {
		s.job.Console.Line("times are in " + zone)
		_, s.zoneEnd = now.ZoneBounds()
	}
}

func progress(stats []packet.Stats, written uint64) string {
	var seen, roce, dropped uint64
	for i := range stats {
		seen += stats[i].Seen
		roce += stats[i].RoCE
		dropped += stats[i].Dropped[0]
	}
	return fmt.Sprintf("%d seen, %d RoCE, %d written, %d dropped", seen, roce, written, dropped)
}

func summary(t output.Totals) string {
	line := fmt.Sprintf("%d seen, %d RoCE, %d matched, %d written, %d dropped, %s missed",
		t.Seen, t.RoCE, t.Matched, t.Written, t.Dropped, t.Missed)
	if t.Gaps > 0 {
		line += fmt.Sprintf(", %d gaps", t.Gaps)
	}
	if t.Context > 0 {
		line += fmt.Sprintf(", %d CM messages as context", t.Context)
	}
	return line
}

// whereabouts ends the summary. kept is nil without rotation.
func whereabouts(path string, kept *fileset.Kept) string {
	switch {
	case path == "" || path == pipe.Stdout:
		return ""
	case kept == nil:
		return "; in " + path
	case kept.Files == 0:
		return "; no file was written"
	}
	line := "; in " + kept.First
	if kept.Files > 1 {
		line = fmt.Sprintf("; in %d files, from %s to %s", kept.Files, kept.First, kept.Last)
	}
	if kept.FilesDeleted > 0 {
		line += fmt.Sprintf("; -W deleted %s with %s", text.Count(kept.FilesDeleted, "older file"), text.Count(kept.FramesDeleted, "frame"))
	}
	return line
}

// hints explain an empty or incomplete capture.
func hints(t output.Totals, filter string) []string {
	var all []string
	switch {
	case t.Seen == 0:
		all = append(all, "no frame of any kind passed: check the interface and its link")
	case t.RoCE == 0 && t.Matched == 0:
		all = append(all, "frames passed, but none was RoCE (UDP port 4791 or ethertype 0x8915)")
	case t.Matched == 0 && strings.Contains(" "+strings.ToLower(filter), " qpn"):
		all = append(all, "the filter selected no frame: qpn tests the destination QPN, which differs between the two directions")
	case t.Dropped > 0 || t.Missed.N > 0 || t.Gaps > 0:
		all = append(all, "the capture, not the network, lost frames: try twice the -B, -s headers, a narrower filter or faster storage")
	}
	if lost := t.ContextDropped + t.ContextEvicted; lost > 0 {
		all = append(all, fmt.Sprintf("%d CM messages or handshakes found no room, so some connections may lack their context", lost))
	}
	return all
}
