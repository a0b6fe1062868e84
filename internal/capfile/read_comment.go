package capfile

import (
	"errors"
	"fmt"

	"github.com/rocecap/rocecap/internal/text"
	"github.com/rocecap/rocecap/packet"
)

// readComment handles the kinds that mean the same on any block.
// The result has no kind if the comment is free text or is damaged.
func (f *file) readComment(text string) annotation {
	c, err := parseAnnotation(text)
	switch c.Kind {
	case kindPort, kindQPs:
		var qps []packet.QP
		qps, err = f.qps.Read(c)
		f.catalog.move(&f.pending, &Metadata{QPs: qps})
		for i := range qps {
			f.catalog.qps.Add(&qps[i], 0)
		}
	case kindCounters:
		var counter Counter
		if counter, err = c.Counter(); err == nil {
			f.catalog.addCounter(counter)
		}
	case kindTimeline:
		err = f.catalog.addTimeline(c)
	case kindCut:
		f.catalog.info.Cut.Merge(c.cutFrames())
	case kindIncident, kindTrigger, kindLink:
		err = f.catalog.addEvent(c)
	}
	if !errors.Is(err, errFreeText) {
		f.warnOfComment(err)
	}
	return c
}

// warnOfComment warns of a comment that cannot be used.
func (f *file) warnOfComment(err error) {
	if err != nil && !f.warnedOfComment {
		f.warnedOfComment = true
		f.warn(fmt.Sprintf("at %s, %s", f.where(), err))
	}
}

func (f *file) warn(s string) {
	f.catalog.warn(nameOf(f.about().Path) + ": " + text.Line(s))
}

func (f *file) readBlockComment(value []byte) annotation {
	if f.catalog.skipsComments || f.repeatsTable(value) {
		return annotation{}
	}
	text := textOf(value)
	c := f.readComment(text)
	if c.Kind == "" && text != "" {
		f.catalog.addComment(text)
	}
	return c
}

func (f *file) readPacketComment(l *link, value []byte) {
	if f.catalog.skipsComments || f.repeatsTable(value) {
		return
	}
	text := textOf(value)
	switch c := f.readComment(text); c.Kind {
	case "":
		f.record.Comments = append(f.record.Comments, text)
	case kindGap:
		f.readGap(l, c)
	case kindContext:
		at, err := c.ContextTime()
		if f.warnOfComment(err); err != nil {
			at = f.record.Time
		}
		f.record.Context, f.record.ContextTime = true, at
	}
}

func (f *file) readGap(l *link, c annotation) {
	gap, err := c.Gap(l.index)
	if err != nil {
		f.catalog.lossUnknown = true
		f.warnOfComment(err)
		return
	}
	if f.part().Incident && len(f.catalog.parts) > 1 && gap.Reason == packet.HoleReason && len(f.catalog.holes.waiting) < maxStretches {
		f.catalog.holes.add(f, gap)
		return
	}
	if f.part().Shared && f.catalog.hasGap(gap) {
		return
	}
	f.catalog.move(&f.pending, &Metadata{Gaps: []packet.Gap{gap}})
	f.catalog.addGap(gap)
}

// readCounts takes the interface's loss from its counts, and warns of what the writer had to leave out.
func (f *file) readCounts(l *link, c annotation) {
	l.loss.total = plus(c.Count("dropped"), c.Count("missed"))
	if held := plus(c.Count("written"), c.Count("context")); held.Known && held.N != l.frames {
		l.loss.total = packet.Count{}
		f.warn(fmt.Sprintf("its statistics tell of %s on an interface that has %d: it was edited, so its loss is unknown", text.Count(held.N, "frame"), l.frames))
	}
	if cause := c.Value("error"); cause != "" {
		f.warn("the capture ended early, when a write failed: " + cause)
	}
	if n := c.Count("qps_omitted").N; n > 0 {
		f.warn(fmt.Sprintf("the capture had no room for %d entries of its QP table, so owners may be missing", n))
	}
	if n := c.Count("samples_omitted").N; n > 0 {
		f.warn(fmt.Sprintf("the capture had no room for %d counter samples", n))
	}
}
