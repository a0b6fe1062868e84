package capfile

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/rocecap/rocecap/packet"
)

// textOf drops the terminator that some programs count as part of a string.
func textOf(value []byte) string { return strings.TrimRight(string(value), "\x00") }

func (f *file) readSection(body []byte) error {
	f.endSection(true)
	if major := f.order.u16(body[4:]); major != 1 {
		return corruption(fmt.Sprintf("a section has pcapng version %d, not 1", major))
	}
	return f.order.eachOption(body[16:], func(code uint16, value []byte) {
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
	var comments []annotation
	err := f.order.eachOption(body[8:], func(code uint16, value []byte) {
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
			// Versions of the specification disagree on whether this is in bits or bytes.
			if l.fcs = uint32(value[0]); l.fcs >= 8 {
				l.fcs /= 8
			}
		case code == optComment:
			comments = append(comments, f.readBlockComment(value))
		}
	})
	if f.endTable(); err != nil {
		return err
	}
	if l.clock, err = newClock(resolution, offset); err != nil {
		return err
	}
	described.applyComments(comments)
	return f.addLink(l, described)
}

func (i *Interface) applyComments(comments []annotation) {
	var filter []string
	for _, c := range comments {
		switch c.Kind {
		case kindFilter:
			filter = append(filter, c.Value("text"))
		case kindInterface:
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
	if len(f.links) == 0 {
		f.filter, f.keeps = described.Filter, rankOf(described.Snap)
	}
	if l.index, err = f.catalog.claim(described, f.part().Host); err == nil {
		l.linkType, l.loss.rocecap = described.Link, described.Rocecap
		l.sniffed = packet.IsSniffer(described.Source)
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
	f.end = max(f.end, l.clock.time(uint64(f.order.u32(body[4:]))<<32|uint64(f.order.u32(body[8:]))))
	f.catalog.info.End = max(f.catalog.info.End, f.end)
	var missed, dropped packet.Count
	var counts annotation
	err := f.order.eachOption(body[12:], func(code uint16, value []byte) {
		switch {
		case code == optStatisticsIfDrop && len(value) == 8:
			missed = countOf(f.order.u64(value))
		case code == optStatisticsOSDrop && len(value) == 8:
			dropped = countOf(f.order.u64(value))
		case code == optComment:
			switch c := f.readBlockComment(value); c.Kind {
			case kindGap:
				f.readGap(l, c)
			case kindCounts:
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

// endSection adds the loss of the section's interfaces to the catalog.
func (f *file) endSection(whole bool) {
	for i := range f.links {
		l := &f.links[i]
		var lost packet.Count
		if whole {
			lost = l.lost()
		}
		f.catalog.release(l, lost, f.part().Host)
		if !supported(l.linkType) && l.frames > 0 {
			f.about().Unsupported += l.frames
			f.catalog.countUnsupported(l.linkType, l.frames)
		}
	}
	f.links = f.links[:0]
}
