package capfile

import (
	"errors"
	"math"
	"slices"

	"github.com/rocecap/rocecap/packet"
)

// AddInterface describes one more interface, with a filter and snap of its
// own, and returns its index. Classic pcap takes only the link type that it has.
func (w *Writer) AddInterface(iface packet.Interface, filter string, snap packet.Snap) (uint16, error) {
	if len(w.links) > math.MaxUint16 {
		return 0, errors.New("a capture file holds at most 65,536 interfaces: write fewer files into one")
	}
	if w.format == Pcap {
		if err := checkOneLink(w.interfaces[0], iface); err != nil {
			return 0, err
		}
	} else if err := w.writeInterface((&Header{Filter: filter, Snap: snap}).appendInterface(nil, iface, nil)); err != nil {
		return 0, err
	}
	w.interfaces = append(slices.Clip(w.interfaces), iface) // the first list is the caller's
	w.links = append(w.links, linkState{hasMetadata: w.qps.waiting.Len() > 0})
	return uint16(len(w.links) - 1), nil
}

// writeInterface bypasses the buffer, which holds only frames.
func (w *Writer) writeInterface(block []byte) error {
	if w.Flush() != nil {
		return w.err
	}
	_, w.err = Write(w.out, block)
	w.flushed += int64(len(block))
	switch {
	case w.disk == nil:
	case w.err != nil:
		w.cutBack()
	default:
		w.disk.end += int64(len(block))
		w.disk.first = w.disk.end // only the frames after it can be given up for the statistics
	}
	return w.err
}
