package reading

import (
	"fmt"
	"strconv"
	"time"

	"github.com/rocecap/rocecap/internal/capfile"
	"github.com/rocecap/rocecap/internal/capread"
	"github.com/rocecap/rocecap/internal/describe"
	"github.com/rocecap/rocecap/internal/plaintext"
	"github.com/rocecap/rocecap/packet"
	"github.com/rocecap/rocecap/roce"
)

const printBuffer = 64 << 10

// printer gives each frame a line of text or of JSON.
type printer struct {
	job    *Job
	info   *capread.Info
	window window
	clock  clock
	buf    []byte
	err    error
	// dropped is the loss that frames told of.
	dropped uint64
}

func newPrinter(j *Job, info *capread.Info) *printer {
	p := &printer{job: j, info: info, clock: clock{layout: "2006-01-02 15:04:05.", zone: time.Local}}
	if j.JSON {
		p.clock = clock{layout: "2006-01-02T15:04:05.", zone: time.UTC}
	}
	return p
}

func (p *printer) begin(_ int64, w window) error {
	p.window = w
	return nil
}

func (p *printer) remember(*capread.Record, *roce.Packet) {}

func (p *printer) note(r *capread.Record) error {
	p.dropped += uint64(r.Dropped)
	if p.job.JSON {
		return nil
	}
	for _, gap := range r.Gaps {
		p.printGap(gap)
	}
	if r.Dropped != 0 && p.window.holds(r.Time) {
		p.beginGap(r.Time)
		p.buf = fmt.Appendf(p.buf, "the capture dropped %s before frame %d\n", countFrames(uint64(r.Dropped)), r.Number)
	}
	return p.flushIfFull()
}

func (p *printer) beginGap(at int64) {
	p.buf = append(p.clock.append(append(p.buf, "- "...), at), " gap: "...)
}

func (p *printer) printGap(gap packet.Gap) {
	if p.window.overlaps(gap.From, gap.To) {
		p.beginGap(gap.From)
		p.buf = p.clock.append(append(p.buf, "until "...), gap.To)
		p.buf = fmt.Appendf(p.buf, ", %s (frames lost: %s)\n", plaintext.Line(gap.Reason), gap.Frames)
	}
}

func (p *printer) put(r *capread.Record, decoded *roce.Packet) error {
	if p.job.JSON {
		p.buf = p.appendJSON(p.buf, r, decoded)
	} else {
		p.buf = p.appendText(p.buf, r, decoded)
	}
	return p.flushIfFull()
}

func (p *printer) appendText(b []byte, r *capread.Record, decoded *roce.Packet) []byte {
	b = append(strconv.AppendUint(b, r.Number, 10), ' ')
	b = append(p.clock.append(b, r.Time), ' ')
	if r.Direction != packet.DirectionUnknown {
		b = append(append(b, r.Direction.String()...), ' ')
	}
	b = describe.AppendLine(b, decoded)
	if decoded.CheckICRC() == roce.ICRCBad {
		b = append(b, " [bad ICRC]"...)
	}
	if r.Context {
		b = append(b, " [context]"...)
	}
	for _, comment := range r.Comments {
		b = append(append(b, " # "...), plaintext.Line(comment)...)
	}
	return append(b, '\n')
}

func (p *printer) appendJSON(b []byte, r *capread.Record, decoded *roce.Packet) []byte {
	b = strconv.AppendUint(append(b, `{"frame":`...), r.Number, 10)
	b = p.clock.append(append(b, `,"time":"`...), r.Time)
	b = strconv.AppendUint(append(b, `Z","len":`...), uint64(r.Length), 10)
	b = describe.AppendJSON(b, decoded)
	if r.Direction != packet.DirectionUnknown {
		b = append(append(append(b, `,"direction":"`...), r.Direction.String()...), '"')
	}
	if len(p.job.Paths) > 1 {
		b = strconv.AppendInt(append(b, `,"file":`...), int64(r.File), 10)
	}
	if r.Dropped != 0 {
		b = strconv.AppendUint(append(b, `,"dropped_before":`...), uint64(r.Dropped), 10)
	}
	if r.Context {
		b = append(b, `,"context":true`...)
	}
	return append(b, "}\n"...)
}

func (p *printer) flushIfFull() error {
	if len(p.buf) >= printBuffer {
		p.flush()
	}
	return p.err
}

func (p *printer) flush() {
	if len(p.buf) > 0 && p.err == nil {
		_, p.err = capfile.Write(p.job.Output, p.buf)
	}
	p.buf = p.buf[:0]
}

func (p *printer) close(bool) error {
	if !p.job.JSON {
		for _, gap := range p.info.Trailing.Gaps {
			p.printGap(gap)
		}
	}
	if p.flush(); p.err != nil {
		return p.err
	}
	if lost := describeLoss(p.info, p.dropped); lost != "" {
		p.job.warn("%s", lost)
	}
	return nil
}

// clock prints times to the nanosecond, and works out the calendar only once a second.
type clock struct {
	layout string
	zone   *time.Location
	second int64
	text   []byte
}

func (c *clock) append(b []byte, at int64) []byte {
	t := time.Unix(0, at)
	if t.Unix() != c.second || c.text == nil {
		c.second, c.text = t.Unix(), t.In(c.zone).AppendFormat(c.text[:0], c.layout)
	}
	var digits [10]byte // a leading 1 keeps the zeros
	return append(append(b, c.text...), strconv.AppendInt(digits[:0], 1e9+int64(t.Nanosecond()), 10)[1:]...)
}
