package capread

import (
	"errors"
	"fmt"

	"github.com/rocecap/rocecap/internal/capfile"
	"github.com/rocecap/rocecap/internal/plaintext"
	"github.com/rocecap/rocecap/packet"
)

// readComment takes in the kinds that mean the same on any block. The comment
// has no kind if it is free text, or so damaged that it is best kept as that.
func (f *file) readComment(text string) capfile.Comment {
	c, err := capfile.ParseComment(text)
	switch c.Kind {
	case capfile.KindPort, capfile.KindQPs:
		var qps []packet.QP
		qps, err = f.qps.Read(c)
		f.news.take(&News{QPs: qps})
		f.catalog.addQPs(qps)
	case capfile.KindCounters:
		var counter capfile.Counter
		if counter, err = c.Counter(); err == nil {
			f.catalog.addCounter(counter)
		}
	}
	if !errors.Is(err, capfile.ErrPlainComment) {
		f.complain(err)
	}
	return c
}

// complain warns of a comment that cannot be used.
func (f *file) complain(err error) {
	if err != nil && !f.complained {
		f.complained = true
		f.warn(fmt.Sprintf("at %s, %s", f.where(), err))
	}
}

func (f *file) warn(text string) {
	f.catalog.warn(nameOf(f.about().Path) + ": " + plaintext.Line(text))
}

func (f *file) readBlockComment(value []byte) capfile.Comment {
	text := textOf(value)
	c := f.readComment(text)
	if c.Kind == "" && text != "" {
		f.catalog.addComment(text)
	}
	return c
}

func (f *file) readPacketComment(l *link, value []byte) {
	text := textOf(value)
	switch c := f.readComment(text); c.Kind {
	case "":
		f.record.Comments = append(f.record.Comments, text)
	case capfile.KindGap:
		f.readGap(l, c)
	case capfile.KindContext:
		at, err := c.ContextTime()
		if f.complain(err); err != nil {
			at = f.record.Time
		}
		f.record.Context, f.record.ContextTime = true, at
	}
}

func (f *file) readGap(l *link, c capfile.Comment) {
	gap, err := c.Gap(l.index)
	if err != nil {
		f.catalog.lossUnknown = true
		f.complain(err)
		return
	}
	f.news.take(&News{Gaps: []packet.Gap{gap}})
	f.catalog.addGap(gap)
}

// readCounts tells of what the writer had to leave out.
func (f *file) readCounts(l *link, c capfile.Comment) {
	l.loss.total = plus(c.Count("dropped"), c.Count("missed"))
	if held := plus(c.Count("written"), c.Count("context")); held.Known && held.N != l.frames {
		l.loss.total = packet.Count{}
		f.warn(fmt.Sprintf("its statistics tell of %s on an interface that has %d: it was edited, so its loss is unknown", frames(held.N), l.frames))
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
