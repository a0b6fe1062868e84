package excerpt

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"github.com/rocecap/rocecap/internal/capfile"
	"github.com/rocecap/rocecap/internal/capfile/handshake"
	"github.com/rocecap/rocecap/internal/flow"
	"github.com/rocecap/rocecap/internal/host/qp"
	"github.com/rocecap/rocecap/internal/moment"
	"github.com/rocecap/rocecap/internal/version"
	"github.com/rocecap/rocecap/packet"
	"github.com/rocecap/rocecap/roce"
)

// pcapng writes the selected frames to a pcapng file, with their handshakes and the input's record of loss.
// Interfaces keep their indexes.
type pcapng struct {
	selection *Selection
	create    Create
	info      *capfile.Info
	window    moment.Window
	writer    Writer
	links     []link
	// start is when the selection begins, and end the time of its latest frame.
	start, end int64
	// Both are nil when context is off.
	memory     *handshake.Memory
	handshakes *handshake.File
	// whole is set if the input's own context frames stay even so.
	whole bool
	// used is nil if all QPs are copied.
	used *qp.Used
	// routes are those of the frames taken. It is nil if the timelines keep every peer.
	routes map[flow.Route]bool
}

// mostRoutes bounds the peers whose timelines a shared file keeps.
const mostRoutes = 1 << 16

// link counts one interface's frames.
type link struct {
	taken uint64
	// placed adds up the Dropped fields of the input's frames, and carried those within the window.
	placed, carried uint64
	pastWindow      bool
}

// Pcapng returns a destination that writes the file which create makes. With context, the file also gets the CM
// messages of its connections that were not selected.
func Pcapng(selection *Selection, info *capfile.Info, context bool, create Create) Destination {
	s := &pcapng{selection: selection, create: create, info: info}
	// A verdict may rest on a QP or a peer that has no frame here. Those can stay if they tell of nobody.
	sparing := selection.redacts() && (selection.Anonymize == nil || selection.filters())
	if sparing {
		s.used = new(qp.Used)
	}
	if sparing || selection.filters() {
		s.routes = map[flow.Route]bool{}
	}
	if context {
		s.memory = handshake.NewMemory(handshake.DefaultCapacity, nil)
		s.handshakes = s.memory.NewFile()
	}
	return s
}

func (s *pcapng) Begin(first int64, w moment.Window) (err error) {
	s.window, s.start = w, max(first, w.Since)
	s.end = s.start
	iface := s.narrowed(FirstInterface(s.info))
	s.writer, err = s.selection.NewWriter(capfile.Header{
		Application: version.Application(),
		Interfaces:  []packet.Interface{iface.Interface}, Snap: iface.Snap, Filter: iface.Filter,
		Start: time.Unix(0, s.start), Comments: s.comments(),
	}, s.create)
	if err == nil {
		s.addLink()
	}
	return err
}

func (s *pcapng) addLink() {
	if s.selection.Thinning != nil {
		for _, gap := range s.selection.Thinning.Gaps() {
			gap.Interface = uint16(len(s.links))
			s.writer.AddGap(gap)
		}
	}
	s.links = append(s.links, link{})
}

func (s *pcapng) comments() (comments []string) {
	if times := s.window.String(); times != "" {
		comments = append(comments, "Frames selected "+times)
	}
	room := 512 << 10 // libpcap reads a section header of twice that
	input := s.info.Comments
	if s.used != nil {
		input = shareable(input)
	}
	for _, comment := range input {
		if room -= len(comment) + 8; room >= 0 {
			comments = append(comments, comment)
		}
	}
	return comments
}

// narrowed describes an interface as the selection leaves it.
func (s *pcapng) narrowed(iface capfile.Interface) capfile.Interface {
	if s.selection.HeadersOnly {
		iface.Snap = packet.SnapHeaders
	}
	foreign := !iface.Rocecap && iface.Filter != ""
	iface = iface.Narrowed(s.selection.Filter.String())
	// An anonymized file has no notes. A text that is no filter still tells the analysis that frames were left out.
	if foreign && s.selection.Anonymize != nil && !s.selection.filters() {
		iface.Filter = strings.ReplaceAll(iface.Notes[len(iface.Notes)-1], "@", "")
	}
	return iface
}

// declare adds the interfaces that the input has defined since the last call.
func (s *pcapng) declare() error {
	for len(s.links) < len(s.info.Interfaces) {
		iface := s.narrowed(s.info.Interfaces[len(s.links)])
		if _, err := s.writer.AddInterface(iface.Interface, iface.Filter, iface.Snap); err != nil {
			return err
		}
		s.addLink()
	}
	return nil
}

func (s *pcapng) Note(r *capfile.Record) error {
	if err := s.declare(); err != nil {
		return err
	}
	l := &s.links[r.Interface]
	l.placed += uint64(r.Dropped)
	// The loss lies between this frame and the one before, which may be the window's last.
	if r.Dropped != 0 && r.Time >= s.window.Since && (r.Time <= s.window.Until || !l.pastWindow) {
		s.writer.AddDropped(r.Interface, uint64(r.Dropped))
		l.carried += uint64(r.Dropped)
		l.pastWindow = r.Time > s.window.Until
	}
	s.addMetadata(capfile.Metadata{Gaps: r.Gaps, QPs: r.QPs})
	return nil
}

func (s *pcapng) addMetadata(metadata capfile.Metadata) {
	if s.used != nil && len(metadata.QPs) > 0 {
		metadata.QPs = s.used.AddQPs(metadata.QPs)
	}
	s.writer.AddQPs(metadata.QPs)
	for _, gap := range metadata.Gaps {
		if s.window.Overlaps(gap.From, gap.To) {
			s.writer.AddGap(gap)
		}
	}
}

func (s *pcapng) Remember(r *capfile.Record, p *roce.Packet) {
	if s.memory != nil {
		f := capturedAs(r)
		s.memory.ObserveParsed(&f, p)
	}
}

// capturedAs gives a context frame back its true time.
func capturedAs(r *capfile.Record) packet.Frame {
	f := r.Frame
	if r.Context {
		f.Time = cmp.Or(r.ContextTime, r.Time)
	}
	return f
}

func (s *pcapng) Put(r *capfile.Record, p *roce.Packet) error {
	if len(s.links) < len(s.info.Interfaces) {
		if err := s.declare(); err != nil {
			return err
		}
	}
	if s.handshakes != nil && p != nil {
		for _, message := range s.handshakes.BeforeParsed(p) {
			s.writeContext(message, r.Time)
		}
	}
	if r.Context {
		if s.handshakes != nil || s.whole {
			s.writeContext(capturedAs(r), r.Time)
		}
		return s.writer.Err()
	}
	s.addQPsOf(p, r.Direction)
	if s.routes != nil && p != nil && len(s.routes) < mostRoutes {
		s.routes[flow.RouteOf(p)] = true
	}
	frames := [1]packet.Frame{r.Frame}
	frames[0].Dropped = 0 // The note method has already recorded this loss.
	if len(r.Comments) > 0 {
		s.writer.WriteCommented(&frames[0], s.commentsOf(r)...)
	} else {
		s.writer.WriteFrames(frames[:])
	}
	s.links[r.Interface].taken++
	s.end = max(s.end, r.Time)
	return s.writer.Err()
}

// commentsOf joins a frame's free text, unless each comment is to be found by itself.
func (s *pcapng) commentsOf(r *capfile.Record) []string {
	if s.whole {
		return r.Comments
	}
	return []string{strings.Join(r.Comments, "\n")}
}

func (s *pcapng) writeContext(message packet.Frame, at int64) {
	var p roce.Packet
	if s.used != nil && p.ParseWrapped(s.info.Interfaces[message.Interface].Link, message.Data) {
		s.addQPsOf(&p, message.Direction)
	}
	s.writer.WriteContext(message, at)
}

// addQPsOf adds the QPs that were held back until a frame of theirs was written.
func (s *pcapng) addQPsOf(p *roce.Packet, direction packet.Direction) {
	if s.used == nil || p == nil {
		return
	}
	if qps := s.used.AddFrame(p, direction); len(qps) > 0 {
		s.writer.AddQPs(qps)
	}
}

func (s *pcapng) Flush() { _ = s.writer.Flush() } // the writer keeps the error

// addTimelines leaves out the peers that the selection is not about, and the slowdowns of other times.
func (s *pcapng) addTimelines() {
	// An incident may have no frame left of the route that fired it. Only a frame shows that a filter selects a route.
	for i := 0; i < len(s.info.Incidents) && s.routes != nil && !s.selection.filters(); i++ {
		for _, trigger := range s.info.Incidents[i].Triggers {
			s.routes[trigger.Flow.Route] = true
		}
	}
	for _, t := range s.info.Timelines {
		if s.routes != nil {
			t = t.OnlyPeers(func(r flow.Route) bool { return s.routes[r] || s.routes[r.Reverse()] })
		}
		t.Slowdowns = slices.DeleteFunc(slices.Clone(t.Slowdowns), func(slow capfile.Slowdown) bool {
			return slow.From.UnixNano() > s.window.Until || slow.To.UnixNano() < s.window.Since
		})
		s.writer.AddTimelines(t)
	}
}

func (s *pcapng) Close(complete bool, cut capfile.CutFrames) error {
	err := s.declare()
	if err == nil {
		s.addMetadata(s.info.Trailing)
	}
	if s.used != nil {
		s.writer.AddQPs(s.used.Finish())
	}
	if s.used != nil && len(s.info.Incidents) > 0 {
		s.writer.AddQPs(unnamedFailures(s.info.QPs, s.used))
	}
	for _, in := range s.info.Incidents {
		if s.used != nil {
			in = withUsedOwners(in, s.used)
		}
		s.writer.AddIncident(&in)
	}
	s.writer.AddLinksDown(slices.DeleteFunc(slices.Clone(s.info.LinksDown), func(down capfile.LinkDown) bool {
		return down.From.UnixNano() > s.window.Until || !down.To.IsZero() && down.To.UnixNano() < s.window.Since
	}))
	cut.Merge(s.info.Cut)
	s.writer.AddCut(cut)
	s.writer.AddCounters(s.info.Counters)
	s.addTimelines()
	counts := make([]capfile.Counts, len(s.links))
	for i, l := range s.links {
		counts[i].Matched = l.taken + l.carried
		if s.memory != nil {
			counts[i].ContextEvicted = s.memory.Evicted()
		}
		// Loss that belongs to no frame counts as missed. It is known only if the input was read to its end.
		if complete && i < len(s.info.Interfaces) && s.info.Interfaces[i].Dropped.Known && s.info.Dropped.Known {
			counts[i].Missed = packet.Exactly(max(s.info.Interfaces[i].Dropped.N, l.placed) - l.placed)
		}
	}
	// That the capture ran on in silence is what shows that a sender gave up.
	if complete && s.info.End != 0 {
		s.end = max(s.end, min(s.info.End, s.window.Until))
	}
	return cmp.Or(err, s.writer.Close(time.Unix(0, s.end), counts))
}

// FirstInterface returns a placeholder if the input has no interface, since a file must have one.
func FirstInterface(info *capfile.Info) capfile.Interface {
	if len(info.Interfaces) == 0 {
		return capfile.Interface{Interface: packet.Interface{Link: packet.LinkEthernet}}
	}
	return info.Interfaces[0]
}
