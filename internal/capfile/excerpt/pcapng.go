package reading

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"github.com/rocecap/rocecap/internal/capfile"
	"github.com/rocecap/rocecap/internal/capread"
	"github.com/rocecap/rocecap/internal/cmcontext"
	"github.com/rocecap/rocecap/packet"
	"github.com/rocecap/rocecap/roce"
)

// selection writes the selected frames to a pcapng file, with their context and
// all that the input knew of its own loss. Interfaces keep their indexes.
type selection struct {
	job    *Job
	info   *capread.Info
	window window
	writer *capfile.Writer
	links  []link
	// start is when the selection begins, and end the time of its latest frame.
	start, end int64
	// Both are nil when context is off.
	memory     *cmcontext.Memory
	handshakes *cmcontext.File
}

// link counts one interface's frames.
type link struct {
	taken uint64
	// placed is the loss that the input's frames told of, and carried the part within the window.
	placed, carried uint64
	pastWindow      bool
}

func newSelection(j *Job, info *capread.Info) *selection {
	s := &selection{job: j, info: info}
	if !j.NoContext {
		s.memory = cmcontext.NewMemory(cmcontext.DefaultCapacity, nil)
		s.handshakes = s.memory.NewFile()
	}
	return s
}

func (s *selection) begin(first int64, w window) (err error) {
	s.window, s.start = w, max(first, w.since)
	s.end = s.start
	iface := s.narrowed(firstInterface(s.info))
	s.writer, err = s.job.create(capfile.Header{
		Interfaces: []packet.Interface{iface.Interface}, Snap: iface.Snap, Filter: iface.Filter,
		Start: time.Unix(0, s.start), Comments: s.comments(),
	})
	if err == nil {
		s.addLink()
	}
	return err
}

func (s *selection) addLink() {
	if s.job.Thinning != nil {
		for _, gap := range s.job.Thinning.Gaps() {
			gap.Interface = uint16(len(s.links))
			s.writer.AddGap(gap)
		}
	}
	s.links = append(s.links, link{})
}

func (s *selection) comments() (comments []string) {
	if times := s.window.String(); times != "" {
		comments = append(comments, "Frames selected "+times)
	}
	room := 512 << 10 // libpcap reads a section header of twice that
	for _, comment := range s.info.Comments {
		if room -= len(comment) + 8; room >= 0 {
			comments = append(comments, comment)
		}
	}
	return comments
}

// narrowed adds the job's filter to an interface's. One in another program's language becomes a note, lest it be read as ours.
func (s *selection) narrowed(iface capread.Interface) capread.Interface {
	if !iface.Rocecap && iface.Filter != "" {
		iface.Notes = append(slices.Clone(iface.Notes), "first captured with the filter "+iface.Filter)
		iface.Filter = ""
	}
	if s.job.HeadersOnly {
		iface.Snap = packet.SnapHeaders
	}
	iface.Filter = both(iface.Filter, s.job.Filter.String())
	return iface
}

// both returns the filter that selects what each of two does.
func both(a, b string) string {
	if a == "" || b == "" || a == b {
		return cmp.Or(a, b)
	}
	return "(" + a + ") and (" + b + ")"
}

// declare adds the interfaces that the input has brought in since the last call.
func (s *selection) declare() error {
	for len(s.links) < len(s.info.Interfaces) {
		iface := s.narrowed(s.info.Interfaces[len(s.links)])
		if _, err := s.writer.AddInterface(iface.Interface, iface.Filter, iface.Snap); err != nil {
			return err
		}
		s.addLink()
	}
	return nil
}

func (s *selection) note(r *capread.Record) error {
	if err := s.declare(); err != nil {
		return err
	}
	l := &s.links[r.Interface]
	l.placed += uint64(r.Dropped)
	// The loss lies between this frame and the one before, which may be the window's last.
	if r.Dropped != 0 && r.Time >= s.window.since && (r.Time <= s.window.until || !l.pastWindow) {
		s.writer.AddDropped(r.Interface, uint64(r.Dropped))
		l.carried += uint64(r.Dropped)
		l.pastWindow = r.Time > s.window.until
	}
	s.addNews(capread.News{Gaps: r.Gaps, QPs: r.QPs})
	return nil
}

func (s *selection) addNews(news capread.News) {
	s.writer.AddQPs(news.QPs)
	for _, gap := range news.Gaps {
		if s.window.overlaps(gap.From, gap.To) {
			s.writer.AddGap(gap)
		}
	}
}

func (s *selection) remember(r *capread.Record, p *roce.Packet) {
	if s.memory != nil {
		f := capturedAs(r)
		s.memory.ObserveParsed(&f, p)
	}
}

// capturedAs gives a context frame back its true time.
func capturedAs(r *capread.Record) packet.Frame {
	f := r.Frame
	if r.Context {
		f.Time = cmp.Or(r.ContextTime, r.Time)
	}
	return f
}

func (s *selection) put(r *capread.Record, p *roce.Packet) error {
	if len(s.links) < len(s.info.Interfaces) {
		if err := s.declare(); err != nil {
			return err
		}
	}
	if s.handshakes != nil {
		for _, message := range s.handshakes.BeforeParsed(p) {
			s.writer.WriteContext(message, r.Time)
		}
	}
	if r.Context {
		if s.handshakes != nil {
			s.writer.WriteContext(capturedAs(r), r.Time)
		}
		return s.writer.Err()
	}
	frames := [1]packet.Frame{r.Frame}
	frames[0].Dropped = 0 // note has taken the loss
	if len(r.Comments) > 0 {
		s.writer.WriteCommented(&frames[0], strings.Join(r.Comments, "\n"))
	} else {
		s.writer.WriteFrames(frames[:])
	}
	s.links[r.Interface].taken++
	s.end = max(s.end, r.Time)
	return s.writer.Err()
}

func (s *selection) flush() { _ = s.writer.Flush() } // the writer keeps the error

func (s *selection) close(complete bool) error {
	err := s.declare()
	if err == nil {
		s.addNews(s.info.Trailing)
	}
	s.writer.AddCounters(s.info.Counters)
	counts := make([]capfile.Counts, len(s.links))
	for i, l := range s.links {
		counts[i].Matched = l.taken + l.carried
		if s.memory != nil {
			counts[i].ContextEvicted = s.memory.Evicted()
		}
		// Loss at no known place counts as missed. It is unknown short of the input's end.
		if complete && i < len(s.info.Interfaces) && s.info.Interfaces[i].Dropped.Known && s.info.Dropped.Known {
			counts[i].Missed = packet.Exactly(max(s.info.Interfaces[i].Dropped.N, l.placed) - l.placed)
		}
	}
	return cmp.Or(err, s.writer.Close(time.Unix(0, s.end), counts))
}
