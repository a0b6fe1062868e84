package capfile

import (
	"cmp"
	"strconv"
	"time"

	"github.com/rocecap/rocecap/packet"
)

// Counts are what the writer cannot know about one interface. Whichever of the
// Matched frames are not in the file go on record as dropped.
type Counts struct {
	Seen, RoCE, Missed packet.Count
	Matched            uint64
	// ContextDropped counts the CM messages for which the source had no room.
	ContextDropped uint64
	// ContextEvicted counts the handshakes forgotten for want of room, on any interface.
	ContextEvicted uint64
	// LossUnknown is for frames that come from a file that does not tell its
	// loss. Matched and dropped then go on record as unknown.
	LossUnknown bool
}

// Close ends the file with its statistics, and returns the first error. On a
// full disk it gives up the last frames to make room, so read Written after it.
// counts has an entry for each interface; a missing one is unknown.
func (w *Writer) Close(end time.Time, counts []Counts) error {
	if w.closed {
		return w.err
	}
	if w.format == Pcapng {
		w.writeStatistics(end, counts)
	} else {
		_ = w.Flush() // kept in w.err
	}
	w.err = cmp.Or(w.err, w.release())
	return w.err
}

func (w *Writer) writeStatistics(end time.Time, counts []Counts) {
	// A stream that failed may end inside a block, and nothing can follow that.
	if w.Flush() != nil && w.disk == nil {
		return
	}
	if w.writeStatisticsWithTables(end, counts) {
		w.complete = w.err == nil
		return
	}
	for attempt := 0; w.disk == nil || !w.disk.torn; attempt++ {
		blocks := w.encodeStatistics(end, counts, nil)
		_, err := Write(w.out, blocks)
		w.err, w.complete = cmp.Or(w.err, err), err == nil
		if err == nil || w.disk == nil {
			return
		}
		w.cutBack()
		if !outOfRoom(err) || attempt == maxRoomAttempts {
			return
		}
		// The blocks grow by the error. Later attempts free more, as a file
		// system frees whole pages and other programs compete for them.
		if !w.giveUpFrames(int64(len(w.encodeStatistics(end, counts, nil)) << (3 * attempt))) {
			return
		}
	}
}

// writeStatisticsWithTables writes the statistics with the waiting QPs and counter samples, and reports whether
// that ended the file. If not, those count as omitted: they are not worth giving up frames for.
func (w *Writer) writeStatisticsWithTables(end time.Time, counts []Counts) bool {
	waiting := uint64(w.qps.waiting.Len())
	if w.err == nil && (waiting > 0 || len(w.closing) > 0) {
		var blocks []byte
		table := w.qps.drain(w.closing)
		// What one block has no room for goes into statistics without counts, which the last ones replace.
		for ; w.qps.waiting.Len() > 0; table = w.qps.drain(nil) {
			blocks = endBlock(append(beginStatistics(blocks, 0, end.UnixNano()), table...), len(blocks))
		}
		if _, w.err = Write(w.out, append(blocks, w.encodeStatistics(end, counts, table)...)); w.err == nil || w.disk == nil {
			return true
		}
		w.cutBack()
	}
	w.qps.lost += waiting
	w.samplesOmitted += w.samples
	return false
}

func beginStatistics(b []byte, index int, at int64) []byte {
	return le.AppendUint64(le.AppendUint32(beginBlock(b, blockStatistics), uint32(index)), timestamp(at))
}

// encodeStatistics puts the options in table on the first interface.
func (w *Writer) encodeStatistics(end time.Time, counts []Counts, table []byte) []byte {
	var b []byte
	for index := range w.links {
		var c Counts
		if index < len(counts) {
			c = counts[index]
		}
		b, table = w.appendStatistics(b, index, end.UnixNano(), c, table), nil
	}
	return b
}

func (w *Writer) appendStatistics(b []byte, index int, end int64, c Counts, table []byte) []byte {
	l := &w.links[index]
	var matched, dropped packet.Count
	if !c.LossUnknown {
		matched = packet.Exactly(max(c.Matched, l.written))
		dropped = packet.Exactly(matched.N - l.written)
	}

	start := len(b)
	b = beginStatistics(b, index, end)
	b = appendNumber(b, optStatisticsStart, timestamp(w.start.UnixNano()))
	b = appendNumber(b, optStatisticsEnd, timestamp(end))
	if c.Seen.Known {
		b = appendNumber(b, optStatisticsReceived, c.Seen.N)
	}
	if c.Missed.Known {
		b = appendNumber(b, optStatisticsIfDrop, c.Missed.N)
	}
	if matched.Known {
		b = appendNumber(b, optStatisticsAccepted, matched.N)
		b = appendNumber(b, optStatisticsOSDrop, dropped.N)
	}
	b = appendNumber(b, optStatisticsDelivered, l.written)

	comment := annotation{kindCounts, []attribute{
		{"seen", c.Seen.String()},
		{"roce", c.RoCE.String()},
		{"matched", matched.String()},
		{"written", strconv.FormatUint(l.written, 10)},
		{"dropped", dropped.String()},
		{"missed", c.Missed.String()},
		{"context", strconv.FormatUint(l.context, 10)},
		{"context_dropped", strconv.FormatUint(c.ContextDropped, 10)},
		{"context_evicted", strconv.FormatUint(c.ContextEvicted, 10)},
	}}
	if w.qps.omitted() > 0 {
		comment.Fields = append(comment.Fields, attribute{"qps_omitted", strconv.FormatUint(w.qps.omitted(), 10)})
	}
	if w.samplesOmitted > 0 {
		comment.Fields = append(comment.Fields, attribute{"samples_omitted", strconv.FormatUint(w.samplesOmitted, 10)})
	}
	if w.err != nil {
		comment.Fields = append(comment.Fields, attribute{"error", clip(cause(w.err).Error(), maxReason)})
	}
	b = appendGapComments(appendComment(b, comment.String()), l.gaps)
	return endBlock(append(b, table...), start)
}
