package capread

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/rocecap/rocecap/internal/capfile"
	"github.com/rocecap/rocecap/packet"
)

// Option codes of pcapng.
const (
	optComment = 1

	optSectionApplication = 4

	optInterfaceName        = 2
	optInterfaceDescription = 3
	optInterfaceResolution  = 9
	optInterfaceFilter      = 11
	optInterfaceFCS         = 13
	optInterfaceOffset      = 14

	optStatisticsIfDrop = 5
	optStatisticsOSDrop = 7
)

// textOf drops the terminator that some programs count as part of a string.
func textOf(value []byte) string { return strings.TrimRight(string(value), "\x00") }

func (f *file) readSection(body []byte) error {
	f.endSection(true)
	if major := f.order.u16(body[4:]); major != 1 {
		return corruption(fmt.Sprintf("a section has pcapng version %d, not 1", major))
	}
	return f.eachOption(body[16:], func(code uint16, value []byte) {
		switch code {
		case optSectionApplication:
			f.about().Application = cmp.Or(f.about().Application, textOf(value))
		case optComment:
			f.readBlockComment(value)
		}
	})
}

func (f *file) readInterface(body []byte) error {
	l := link{snap: f.order.u32(body[4:])}
	described := Interface{Interface: packet.Interface{Link: linkTypeOf(f.order.u16(body))}, Snap: snapOf(l.snap)}
	resolution, offset := byte(6), int64(0)
	var comments []capfile.Comment
	err := f.eachOption(body[8:], func(code uint16, value []byte) {
		switch {
		case code == optInterfaceName:
			described.Name = textOf(value)
		case code == optInterfaceDescription:
			described.Source = textOf(value)
		case code == optInterfaceResolution && len(value) == 1:
			resolution = value[0]
		case code == optInterfaceOffset && len(value) == 8:
			offset = int64(f.order.u64(value))
		case code == optInterfaceFilter && len(value) > 0:
			described.Filter = "(a BPF program)"
			if value[0] == 0 {
				described.Filter = textOf(value[1:])
			}
		case code == optInterfaceFCS && len(value) == 1:
			// The format's text has said both bits and bytes.
			if l.fcs = uint32(value[0]); l.fcs >= 8 {
				l.fcs /= 8
			}
		case code == optComment:
			comments = append(comments, f.readBlockComment(value))
		}
	})
	if err != nil {
		return err
	}
	if l.clock, err = newClock(resolution, offset); err != nil {
		return err
	}
	described.applyComments(comments)
	return f.addLink(l, described)
}

func (i *Interface) applyComments(comments []capfile.Comment) {
	var filter []string
	for _, c := range comments {
		switch c.Kind {
		case capfile.KindFilter:
			filter = append(filter, c.Value("text"))
		case capfile.KindInterface:
			i.Rocecap, i.Source = true, c.Value("source")
			if snap, err := packet.ParseSnap(c.Value("snap")); err == nil && i.Snap == packet.SnapFull {
				i.Snap = snap
			}
			for _, field := range c.Fields {
				if field.Key == "note" {
					i.Notes = append(i.Notes, field.Value)
				}
			}
		}
	}
	if filter != nil {
		i.Filter = strings.Join(filter, "")
	}
}

func (f *file) addLink(l link, described Interface) (err error) {
	if l.index, err = f.catalog.claim(described); err == nil {
		l.linkType, l.loss.rocecap = described.Link, described.Rocecap
		f.links = append(f.links, l)
	}
	return err
}

// readStatistics replaces what earlier statistics said, since the counts run from the capture's start.
func (f *file) readStatistics(body []byte) error {
	id := f.order.u32(body)
	if uint64(id) >= uint64(len(f.links)) {
		return undescribed(id)
	}
	l := &f.links[id]
	var missed, dropped packet.Count
	var counts capfile.Comment
	err := f.eachOption(body[12:], func(code uint16, value []byte) {
		switch {
		case code == optStatisticsIfDrop && len(value) == 8:
			missed = countOf(f.order.u64(value))
		case code == optStatisticsOSDrop && len(value) == 8:
			dropped = countOf(f.order.u64(value))
		case code == optComment:
			switch c := f.readBlockComment(value); c.Kind {
			case capfile.KindGap:
				f.readGap(l, c)
			case capfile.KindCounts:
				counts = c
			}
		}
	})
	l.setStatistics(missed, dropped)
	if counts.Kind != "" {
		f.readCounts(l, counts)
	}
	return err
}

// endSection settles the accounts of the section's interfaces.
func (f *file) endSection(whole bool) {
	for i := range f.links {
		l := &f.links[i]
		var lost packet.Count
		if whole {
			lost = l.lost()
		}
		f.catalog.release(l, lost)
		if !supported(l.linkType) && l.frames > 0 {
			f.about().Unsupported += l.frames
			f.catalog.countUnsupported(l.linkType, l.frames)
		}
	}
	f.links = f.links[:0]
}
