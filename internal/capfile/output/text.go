package output

import (
	"fmt"
	"io"
	"slices"
	"strconv"
	"time"

	"github.com/rocecap/rocecap/internal/capfile"
	"github.com/rocecap/rocecap/internal/text"
	"github.com/rocecap/rocecap/internal/text/describe"
	"github.com/rocecap/rocecap/packet"
	"github.com/rocecap/rocecap/roce"
)

const (
	textFlushSize = 64 << 10
	clockLayout   = "15:04:05.000000000"
)

// printer prints a line for each frame and each gap.
type printer struct {
	out   io.Writer
	links []textLink
	buf   []byte
	// ends has the offset in buf past each frame's line, to count them after a failed write.
	ends    []int
	written uint64
	err     error
	packet  roce.Packet
}

type textLink struct {
	// label is the interface's column, empty if there is only one interface.
	label string
	link  packet.LinkType
	// waiting counts the dropped frames that have no line yet.
	// reported counts the frames that were printed, or reported as dropped.
	waiting, reported uint64
}

// NewText returns a sink that prints a line for each frame, in local time.
func NewText(w io.Writer, interfaces []packet.Interface, o Options) Sink {
	t := &printer{out: w, links: make([]textLink, len(interfaces))}
	width := 0
	for _, iface := range interfaces {
		width = max(width, len(text.Line(iface.Name)))
	}
	for i, iface := range interfaces {
		t.links[i].link = iface.Link
		if len(interfaces) > 1 {
			t.links[i].label = fmt.Sprintf("%-*s ", width, text.Line(iface.Name))
		}
	}
	return newSink(t, interfaces, o)
}

var directionColumn = [4]string{packet.DirectionUnknown: "?   ", packet.DirectionIn: "in  ", packet.DirectionOut: "out ", 3: "?   "}

func (t *printer) WriteFrames(frames []packet.Frame) {
	for i := 0; i < len(frames) && t.err == nil; i++ {
		f := &frames[i]
		l := &t.links[f.Interface]
		t.printDropped(l, f.Time, l.waiting+uint64(f.Dropped))
		t.beginLine(l, f.Time)
		t.buf = append(t.buf, directionColumn[f.Direction&3]...)
		if t.packet.ParseWrapped(l.link, f.Data) {
			t.buf = describe.AppendLine(t.buf, &t.packet)
		} else if pause, ok := roce.ParsePause(l.link, f.Data); ok {
			t.buf = describe.AppendPauseLine(t.buf, &pause)
		} else {
			t.buf = appendUndecoded(t.buf, f)
		}
		t.buf = append(t.buf, '\n')
		t.ends = append(t.ends, len(t.buf))
		l.reported++
		if len(t.buf) >= textFlushSize {
			_ = t.Flush() // kept in t.err
		}
	}
}

func appendUndecoded(b []byte, f *packet.Frame) []byte {
	b = append(b, "not decoded: "...)
	b = append(strconv.AppendInt(b, int64(len(f.Data)), 10), " of "...)
	b = strconv.AppendUint(b, uint64(f.Length), 10)
	return append(b, " bytes captured"...)
}

func (t *printer) beginLine(l *textLink, at int64) {
	t.buf = time.Unix(0, at).AppendFormat(t.buf, clockLayout)
	t.buf = append(append(t.buf, ' '), l.label...)
}

func (t *printer) printDropped(l *textLink, at int64, n uint64) {
	if n == 0 {
		return
	}
	l.waiting, l.reported = 0, l.reported+n
	t.beginLine(l, at)
	t.buf = strconv.AppendUint(append(t.buf, "gap: the capture dropped "...), n, 10)
	if t.buf = append(t.buf, " frame"...); n > 1 {
		t.buf = append(t.buf, 's')
	}
	t.buf = append(t.buf, '\n')
}

func (t *printer) AddDropped(index uint16, n uint64) { t.links[index].waiting += n }

func (t *printer) AddGap(gap packet.Gap) {
	if t.err != nil {
		return
	}
	t.beginLine(&t.links[gap.Interface], gap.From)
	t.buf = fmt.Appendf(t.buf, "gap: until %s, %s (frames lost: %s)\n",
		time.Unix(0, gap.To).Format(clockLayout), text.Line(gap.Reason), gap.Frames)
}

// AddQPs prints nothing: lines tell of the wire alone.
func (*printer) AddQPs([]packet.QP) {}

func (t *printer) Flush() error {
	if len(t.buf) > 0 && t.err == nil {
		var n int
		n, t.err = capfile.Write(t.out, t.buf)
		whole, _ := slices.BinarySearch(t.ends, n+1)
		t.written += uint64(whole)
	}
	t.buf, t.ends = t.buf[:0], t.ends[:0]
	return t.err
}

func (t *printer) Err() error { return t.err }

func (t *printer) Written() (frames, context uint64) { return t.written + uint64(len(t.ends)), 0 }

// Close tells of the frames that were dropped after each interface's last line.
func (t *printer) Close(end time.Time, counts []capfile.Counts) error {
	for i := range t.links {
		l := &t.links[i]
		t.printDropped(l, end.UnixNano(), counts[i].Matched-l.reported)
	}
	return t.Flush()
}
