package capfile

import (
	"errors"
	"fmt"
	"math"
	"strconv"
	"time"
	"unicode/utf8"

	"github.com/rocecap/rocecap/packet"
)

const (
	// maxSection is the longest section header that libpcap reads.
	maxSection = 1 << 20
	// filterPart fits in one option even if quoting makes each byte four.
	filterPart = 16000
	// maxFilter keeps an interface block under the 16 MiB that libpcap reads.
	maxFilter = 2 << 20
	maxNote   = 1000

	pcapMagicNanoseconds  = 0xa1b23c4d
	pcapMagicMicroseconds = 0xa1b2c3d4
	oldPcapSnap           = 65535
	byteOrderMagic        = 0x1a2b3c4d
)

// Header is what a file says about its capture. Classic pcap keeps only the link type.
type Header struct {
	// OmitOS leaves out this host's operating system.
	OmitOS      bool
	Interfaces  []packet.Interface
	Filter      string
	Snap        packet.Snap
	Application string
	// Start is when the capture began; the zero value means now.
	Start    time.Time
	Comments []string
	// QPs is the host's QP table at the start.
	QPs []packet.QP
	// OldPcap gives a classic pcap file microsecond times and a snap length of 65535.
	OldPcap bool
}

// encode moves the QP table to qps, and leaves there what the header has no room for.
func (h *Header) encode(format Format, qps *qpQueue) ([]byte, error) {
	if len(h.Interfaces) == 0 {
		return nil, errors.New("a capture file needs at least one interface")
	}
	if format == Pcap {
		return h.encodePcap()
	}
	b := h.encodeSection()
	if len(b) > maxSection {
		return nil, errors.New("the file's comments exceed 1 MiB, which tcpdump cannot read: give fewer")
	}
	qps.add(h.QPs)
	table := qps.drain(nil) // too large for the section header
	for _, iface := range h.Interfaces {
		b, table = h.appendInterface(b, iface, table), nil
	}
	return b, nil
}

func (h *Header) encodePcap() ([]byte, error) {
	first := h.Interfaces[0]
	for _, iface := range h.Interfaces {
		if err := checkOneLink(first, iface); err != nil {
			return nil, err
		}
	}
	magic, snap := uint32(pcapMagicNanoseconds), uint32(packet.MaxLength)
	if h.OldPcap {
		magic, snap = pcapMagicMicroseconds, oldPcapSnap
	}
	b := le.AppendUint32(nil, magic)
	b = le.AppendUint16(le.AppendUint16(b, 2), 4) // version 2.4
	b = le.AppendUint64(b, 0)                     // reserved
	b = le.AppendUint32(b, snap)
	return le.AppendUint32(b, uint32(first.Link)), nil
}

func checkOneLink(first, other packet.Interface) error {
	switch {
	case other.Link == first.Link:
		return nil
	case first.Name == "" || other.Name == "":
		return fmt.Errorf("a pcap file holds one link type, but there are %d and %d: use --format pcapng", first.Link, other.Link)
	}
	return fmt.Errorf("a pcap file holds one link type, but those of %q and %q differ: use --format pcapng", first.Name, other.Name)
}

func (h *Header) encodeSection() []byte {
	b := le.AppendUint32(beginBlock(nil, blockSection), byteOrderMagic)
	b = le.AppendUint16(le.AppendUint16(b, 1), 0) // version 1.0
	b = le.AppendUint64(b, math.MaxUint64)        // length not given
	if !h.OmitOS {
		b = appendText(b, optSectionOS, operatingSystem())
	}
	b = appendText(b, optSectionApplication, h.Application)
	for _, comment := range h.Comments {
		b = appendComment(b, comment)
	}
	return endBlock(b, 0)
}

func (h *Header) appendInterface(b []byte, iface packet.Interface, table []byte) []byte {
	start := len(b)
	b = le.AppendUint32(beginBlock(b, blockInterface), uint32(iface.Link))
	b = le.AppendUint32(b, packet.MaxLength)
	b = appendText(b, optInterfaceName, iface.Name)
	b = appendText(b, optInterfaceDescription, iface.Source)
	b = appendOption(b, optInterfaceResolution, "\x09")
	// Part of a filter would mean something else, so a long one is only in the comments.
	if h.Filter != "" && len(h.Filter) < maxOption && utf8.ValidString(h.Filter) {
		b = appendOption(b, optInterfaceFilter, "\x00"+h.Filter)
	}
	about := annotation{kindInterface, []attribute{{"source", iface.Source}, {"snap", h.Snap.String()}}}
	for _, note := range iface.Notes {
		about.Fields = append(about.Fields, attribute{"note", clip(note, maxNote)})
	}
	b = appendComment(b, about.String())
	for _, part := range split(clip(h.Filter, maxFilter), filterPart) {
		b = appendComment(b, annotation{kindFilter, []attribute{{"bytes", strconv.Itoa(len(h.Filter))}, {"text", part}}}.String())
	}
	return endBlock(append(b, table...), start)
}
