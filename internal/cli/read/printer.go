package read

import (
	"encoding/json"
	"fmt"
	"os"
	"strconv"
	"time"

	"golang.org/x/term"

	"github.com/rocecap/rocecap/internal/capfile"
	"github.com/rocecap/rocecap/internal/moment"
	"github.com/rocecap/rocecap/internal/text"
	"github.com/rocecap/rocecap/internal/text/describe"
	"github.com/rocecap/rocecap/packet"
	"github.com/rocecap/rocecap/roce"
)

const printBuffer = 64 << 10

// printer gives each frame a line of text or of JSON.
type printer struct {
	job    *Job
	info   *capfile.Info
	window moment.Window
	clock  clock
	buf    []byte
	err    error
	// dropped adds up the Dropped fields of the input's frames.
	dropped uint64
	// path is that of the file pathOf, as JSON.
	path   []byte
	pathOf int
}

func newPrinter(j *Job, info *capfile.Info) *printer {
	p := &printer{job: j, info: info, clock: clock{layout: "2006-01-02 15:04:05.", zone: time.Local, named: j.nameZone()}}
	if j.JSON {
		p.clock = clock{layout: "2006-01-02T15:04:05.", zone: time.UTC}
	}
	return p
}

func (p *printer) Begin(_ int64, w moment.Window) error {
	p.window = w
	return nil
}

func (p *printer) Remember(*capfile.Record, *roce.Packet) {}

func (p *printer) Note(r *capfile.Record) error {
	p.dropped += uint64(r.Dropped)
	if p.job.JSON {
		return nil
	}
	for _, gap := range r.Gaps {
		p.printGap(gap)
	}
	if r.Dropped != 0 && p.window.Holds(r.Time) {
		p.beginGap(r.Time)
		p.buf = fmt.Appendf(p.buf, "the capture dropped %s before frame %d\n", text.Count(uint64(r.Dropped), "frame"), r.Number)
	}
	return p.flushIfFull()
}

func (p *printer) beginGap(at int64) {
	p.buf = append(p.clock.append(append(p.buf, "- "...), at), " gap: "...)
}

func (p *printer) printGap(gap packet.Gap) {
	if p.window.Overlaps(gap.From, gap.To) {
		p.beginGap(gap.From)
		p.buf = p.clock.append(append(p.buf, "until "...), gap.To)
		p.buf = fmt.Appendf(p.buf, ", %s (frames lost: %s)\n", text.Line(gap.Reason), gap.Frames)
	}
}

func (p *printer) Put(r *capfile.Record, decoded *roce.Packet) error {
	if p.job.JSON {
		p.buf = p.appendJSON(p.buf, r, decoded)
	} else {
		p.buf = p.appendText(p.buf, r, decoded)
	}
	return p.flushIfFull()
}

func (p *printer) appendText(b []byte, r *capfile.Record, decoded *roce.Packet) []byte {
	b = append(strconv.AppendUint(b, r.Number, 10), ' ')
	b = append(p.clock.append(b, r.Time), ' ')
	if r.Direction != packet.DirectionUnknown {
		b = append(append(b, r.Direction.String()...), ' ')
	}
	if decoded == nil {
		pause, _ := roce.ParsePause(r.Link, r.Data)
		b = describe.AppendPauseLine(b, &pause)
	} else if b = describe.AppendLine(b, decoded); decoded.CheckICRC() == roce.ICRCBad {
		b = append(b, " [bad ICRC]"...)
	}
	if r.Context {
		b = append(b, " [context]"...)
	}
	for _, comment := range r.Comments {
		b = append(append(b, " # "...), text.Line(comment)...)
	}
	return append(b, '\n')
}

func (p *printer) appendJSON(b []byte, r *capfile.Record, decoded *roce.Packet) []byte {
	b = strconv.AppendUint(append(b, `{"frame":`...), r.Number, 10)
	b = p.clock.append(append(b, `,"time":"`...), r.Time)
	b = strconv.AppendUint(append(b, `Z","len":`...), uint64(r.Length), 10)
	if decoded == nil {
		pause, _ := roce.ParsePause(r.Link, r.Data)
		b = describe.AppendPauseJSON(b, &pause)
	} else {
		b = describe.AppendJSON(b, decoded)
	}
	if r.Direction != packet.DirectionUnknown {
		b = append(append(append(b, `,"direction":"`...), r.Direction.String()...), '"')
	}
	argument, isDirectory := p.job.reading.Argument(r)
	if len(p.job.Paths) > 1 {
		b = strconv.AppendInt(append(b, `,"file":`...), int64(argument), 10)
	}
	if isDirectory {
		b = append(append(b, `,"path":`...), p.quotedPath(r.File)...)
	}
	if r.Dropped != 0 {
		b = strconv.AppendUint(append(b, `,"dropped_before":`...), uint64(r.Dropped), 10)
	}
	if r.Context {
		b = append(b, `,"context":true`...)
	}
	return append(b, "}\n"...)
}

func (p *printer) quotedPath(file int) []byte {
	if p.path == nil || p.pathOf != file {
		p.pathOf = file
		p.path, _ = json.Marshal(p.info.Files[file].Path) // Every string has a JSON form.
	}
	return p.path
}

func (p *printer) flushIfFull() error {
	if len(p.buf) >= printBuffer {
		p.Flush()
	}
	return p.err
}

func (p *printer) Flush() {
	if len(p.buf) > 0 && p.err == nil {
		_, p.err = capfile.Write(p.job.Output, p.buf)
	}
	p.buf = p.buf[:0]
}

func (p *printer) Close(bool, capfile.CutFrames) error {
	if !p.job.JSON {
		for _, gap := range p.info.Trailing.Gaps {
			p.printGap(gap)
		}
	}
	if p.Flush(); p.err != nil {
		return p.err
	}
	if lost := describeLoss(p.info, p.dropped); lost != "" {
		p.job.warn("%s", lost)
	}
	return nil
}

// nameZone returns a function that names the zone of the lines, and again when the clocks change. The lines have no
// column for it. A script that runs in UTC is not told.
func (j *Job) nameZone() func(time.Time) {
	told := "UTC"
	if file, ok := j.Messages.(*os.File); ok && term.IsTerminal(int(file.Fd())) {
		told = ""
	}
	name, offset := "", 0
	return func(t time.Time) {
		if newName, newOffset := t.Zone(); newName != name || newOffset != offset {
			if zone := text.Zone(t); zone != told && name != "" {
				j.warn("from %s on, times are in %s", t.Format(time.DateTime), zone)
			} else if zone != told {
				j.warn("times are in %s", zone)
			}
			name, offset, told = newName, newOffset, text.Zone(t)
		}
	}
}

// clock prints times to the nanosecond, and works out the calendar only once a second.
type clock struct {
	layout string
	zone   *time.Location
	second int64
	text   []byte
	// named, unless it is nil, is told of each new second.
	named func(time.Time)
}

func (c *clock) append(b []byte, at int64) []byte {
	t := time.Unix(0, at)
	if t.Unix() != c.second || c.text == nil {
		c.second, c.text = t.Unix(), t.In(c.zone).AppendFormat(c.text[:0], c.layout)
		if c.named != nil {
			c.named(t)
		}
	}
	var digits [10]byte // a leading 1 keeps the zeros
	return append(append(b, c.text...), strconv.AppendInt(digits[:0], 1e9+int64(t.Nanosecond()), 10)[1:]...)
}
