package capfile

import (
	"io"
	"time"

	"github.com/rocecap/rocecap/packet"
)

// flushSize spreads a write call's cost thin, and leaves the buffer in the CPU's own cache for the kernel to copy.
// Aligned writes would be faster still, but a killed capture's file would then end inside a frame.
const flushSize = 256 << 10

// Writer writes one capture file. It belongs to one goroutine.
//
// Like a bufio.Writer it keeps its first error and writes no frame after it,
// so a caller need only check Err once a batch. Written stays exact throughout.
type Writer struct {
	// buf holds whole frames only. Between calls it is shorter than flushSize,
	// and so has room for the longest frame.
	buf     []byte
	links   []linkState
	format  Format
	oldPcap bool
	err     error
	qps     *qpQueue
	// closing are the options that wait for the statistics. They hold that many counter samples.
	closing                 []byte
	samples, samplesOmitted uint64

	out        io.Writer
	disk       *diskFile // nil unless out is a regular file
	owned      *ownedFile
	interfaces []packet.Interface
	start      time.Time
	closed     bool
	// flushed counts the bytes handed to out, and complete is set once they include the statistics.
	flushed  int64
	complete bool
}

// linkState is the state of one interface. Classic pcap counts all frames on the first.
type linkState struct {
	written, context uint64
	// hasMetadata is set while dropped, gaps or QPs may wait for a frame to carry them.
	hasMetadata bool
	dropped     uint64
	gaps        []packet.Gap
}

// NewWriter writes the header to out, which Close leaves open.
func NewWriter(out io.Writer, format Format, h Header) (*Writer, error) {
	qps := newQPQueue()
	header, err := h.encode(format, qps)
	if err != nil {
		return nil, err
	}
	return begin(out, format, h, header, qps)
}

func begin(out io.Writer, format Format, h Header, header []byte, qps *qpQueue) (*Writer, error) {
	if _, err := Write(out, header); err != nil {
		return nil, err
	}
	if h.Start.IsZero() {
		h.Start = time.Now()
	}
	w := &Writer{
		buf:        make([]byte, 0, flushSize+packetHeader+packet.MaxLength+packetTrailer),
		links:      make([]linkState, len(h.Interfaces)),
		format:     format,
		out:        out,
		disk:       asDiskFile(out),
		interfaces: h.Interfaces,
		start:      h.Start,
		oldPcap:    h.OldPcap,
		qps:        qps,
		flushed:    int64(len(header)),
	}
	w.AddQPs(nil) // those that the header had no room for
	return w, nil
}

// Format returns the file's format.
func (w *Writer) Format() Format { return w.format }

// Interfaces returns those of the header, and those added since.
func (w *Writer) Interfaces() []packet.Interface { return w.interfaces }

// Err returns the first error in writing.
func (w *Writer) Err() error { return w.err }

// Written counts the frames, and apart from them the context frames, that are
// in the file or its buffer. The counts fall when a failure loses some.
func (w *Writer) Written() (frames, context uint64) {
	for i := range w.links {
		frames += w.links[i].written
		context += w.links[i].context
	}
	return frames, context
}

// WrittenOn is the first count of Written for one interface of a pcapng file.
func (w *Writer) WrittenOn(index uint16) uint64 { return w.links[index].written }

// Size is the length of the file with its buffer, until Close or an error.
func (w *Writer) Size() int64 { return w.flushed + int64(len(w.buf)) }

// Complete reports whether Close ended the file with its statistics, which it may despite an error.
func (w *Writer) Complete() bool { return w.complete }

// WriteFrames adds the frames to the file.
func (w *Writer) WriteFrames(frames []packet.Frame) {
	for i := 0; i < len(frames) && w.err == nil; i++ {
		f := &frames[i]
		switch l := &w.links[f.Interface]; {
		case w.format == Pcap:
			w.putPcapRecord(f)
			w.links[0].written++
		case l.hasMetadata || f.Dropped != 0:
			w.WriteCommented(f)
		default:
			w.putPacket(f)
			l.written++
		}
		if len(w.buf) >= flushSize {
			w.flush()
		}
	}
}

// WriteCommented adds a frame with comments, which classic pcap leaves out.
// A comment must not be of a kind that the writer itself makes.
func (w *Writer) WriteCommented(f *packet.Frame, comments ...string) {
	if w.format == Pcap || w.err != nil {
		w.WriteFrames([]packet.Frame{*f})
		return
	}
	l := &w.links[f.Interface]
	start := w.openPacket(f)
	if dropped := l.dropped + uint64(f.Dropped); dropped > 0 {
		w.buf = appendNumber(w.buf, optPacketDropCount, dropped)
	}
	for _, comment := range comments {
		w.buf = appendComment(w.buf, comment)
	}
	w.buf = w.qps.drain(appendGapComments(w.buf, l.gaps))
	l.hasMetadata, l.dropped, l.gaps = w.qps.waiting.Len() > 0, 0, l.gaps[:0]
	l.written++
	w.closePacket(start)
}

// WriteContext adds an earlier CM message under the time at, which keeps the
// file in order; its comment has the true time. Classic pcap could not mark
// the frame, and leaves it out.
func (w *Writer) WriteContext(f packet.Frame, at int64) {
	if w.format == Pcap || w.err != nil {
		return
	}
	comment := annotation{kindContext, []attribute{{"time", formatTime(f.Time)}}}
	f.Time = at
	start := w.openPacket(&f)
	w.buf = appendComment(w.buf, comment.String())
	w.links[f.Interface].context++
	w.closePacket(start)
}

// Flush writes out what is buffered, and returns Err.
func (w *Writer) Flush() error {
	if w.checkDeleted(); len(w.buf) > 0 {
		w.flush()
	}
	return w.err
}

func (w *Writer) flush() {
	n, err := Write(w.out, w.buf)
	if err != nil {
		w.err = err
		n = w.forgetUnwritten(n)
	}
	w.buf = w.buf[:0]
	w.flushed += int64(n)
	if w.disk != nil {
		w.disk.end += int64(n)
		if err != nil {
			w.cutBack()
		}
	}
}

func (w *Writer) putPcapRecord(f *packet.Frame) {
	captured, fraction := min(len(f.Data), packet.MaxLength), uint32(uint64(f.Time)%1e9)
	if w.oldPcap {
		captured, fraction = min(captured, oldPcapSnap), fraction/1e3
	}
	start := len(w.buf)
	w.buf = w.buf[:start+pcapRecordHeader+captured]
	head := (*[pcapRecordHeader]byte)(w.buf[start:])
	le.PutUint32(head[0:], uint32(uint64(f.Time)/1e9))
	le.PutUint32(head[4:], fraction)
	le.PutUint32(head[8:], uint32(captured))
	le.PutUint32(head[12:], max(f.Length, uint32(len(f.Data))))
	copy(w.buf[start+pcapRecordHeader:], f.Data)
}

// plainTrailer starts at the last word of a frame's data, whose zeros the copy leaves as padding. The flags option follows.
var plainTrailer = [4 + packetTrailer]byte{4: optPacketFlags, 6: 4}

// putPacket buffers a packet block whose only option is the direction.
func (w *Writer) putPacket(f *packet.Frame) {
	captured := min(len(f.Data), packet.MaxLength)
	size := packetHeader + padded(captured) + packetTrailer
	start := len(w.buf)
	w.buf = w.buf[:start+size]
	block := w.buf[start:]

	// Constants and variables are stored apart, because the compiler splits a store that mixes them into bytes.
	tail := (*[4 + packetTrailer]byte)(block[size-packetTrailer-4:])
	*tail = plainTrailer
	tail[8] = byte(f.Direction & 3)
	le.PutUint32(tail[16:], uint32(size))

	head := (*[packetHeader]byte)(block)
	le.PutUint32(head[0:], blockPacket)
	le.PutUint32(head[4:], uint32(size))
	le.PutUint16(head[8:], f.Interface)
	le.PutUint16(head[10:], 0)
	le.PutUint64(head[12:], timestamp(f.Time))
	le.PutUint32(head[20:], uint32(captured))
	le.PutUint32(head[24:], max(f.Length, uint32(len(f.Data))))
	copy(block[packetHeader:], f.Data[:captured])
}

// openPacket buffers a packet block that takes more options, and returns its offset.
func (w *Writer) openPacket(f *packet.Frame) int {
	start := len(w.buf)
	w.putPacket(f)
	w.buf = w.buf[:len(w.buf)-8] // the end of options, and the length
	return start
}

func (w *Writer) closePacket(start int) {
	if w.buf = endBlock(w.buf, start); len(w.buf) >= flushSize {
		w.flush()
	}
}
