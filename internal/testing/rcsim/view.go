package rcsim

import (
	"cmp"
	"slices"
	"time"

	"github.com/rocecap/rocecap/internal/capfile"
	"github.com/rocecap/rocecap/packet"
)

// Result is a whole run, held in memory.
type Result struct {
	*Truth
	Views [2]View
}

// View is what one side captured.
type View struct {
	Frames []packet.Frame
	// Facts has an entry for each frame. Lacks are those that passed here and are not in the view, unless sampling left them out.
	Facts, Lacks []Fact
	// Dropped is how many frames the capture knows that it missed. It is unknown unless Config.Marked is set.
	Dropped packet.Count
	Snap    packet.Snap
	Link    packet.LinkType
	// Start and End are zero unless the configuration sets them. The file then starts with the run, or ends with its last frame.
	Start, End time.Time
	Host
}

// Run simulates a run and keeps both views.
func Run(config Config) *Result {
	result := &Result{Views: [2]View{config.emptyView(A), config.emptyView(B)}}
	n := newNetwork(config, [2]bool{true, true}, func(side Side, f *packet.Frame) {
		kept := *f
		kept.Data = slices.Clone(f.Data)
		result.Views[side].Frames = append(result.Views[side].Frames, kept)
	})
	n.taps[A].view, n.taps[B].view = &result.Views[A], &result.Views[B]
	n.run()
	n.finish(A, &result.Views[A])
	n.finish(B, &result.Views[B])
	result.Truth = n.truth
	return result
}

func (c Config) emptyView(side Side) View {
	v := View{Snap: c.snap(), Link: c.link()}
	if c.CaptureFrom > 0 {
		v.Start = c.clock(side, c.CaptureFrom)
	}
	return v
}

// finish adds what is known only at the end.
func (n *network) finish(side Side, v *View) {
	v.Dropped, v.Host = n.admitted(n.truth.Missed[side]), n.host(side)
	if n.CaptureUntil > 0 || n.Linger > 0 {
		v.End = n.clock(side, n.truth.End)
	}
}

// Write saves the view as pcapng, or as pcap if the name ends in .pcap.
func (v View) Write(path string) error {
	file, err := create(path, v, v.Incident != nil)
	if err != nil {
		return err
	}
	file.writer.AddQPs(v.QPs)
	for i := range v.Frames {
		file.add(&v.Frames[i])
	}
	return file.close(v)
}

// WriteView simulates a run of any length straight into a file, as [View.Write] would save it, but with any QP table last.
func WriteView(path string, config Config, side Side) (*Truth, error) {
	v := config.emptyView(side)
	file, err := create(path, v, config.Daemon[side])
	if err != nil {
		return nil, err
	}
	n := simulate(config, [2]bool{side == A, side == B}, func(_ Side, f *packet.Frame) { file.add(f) })
	n.finish(side, &v)
	file.writer.AddQPs(v.QPs)
	return n.truth, file.close(v)
}

func (c Config) admitted(missed uint64) packet.Count {
	if !c.Marked {
		return packet.Count{}
	}
	return packet.Exactly(missed)
}

func (c Config) snap() packet.Snap {
	if c.Headers {
		return packet.SnapHeaders
	}
	return packet.SnapFull
}

type viewFile struct {
	writer *capfile.Writer
	frames uint64
	last   int64
}

func create(path string, v View, daemon bool) (*viewFile, error) {
	name, start := device, cmp.Or(v.Start, Start)
	if daemon {
		name = port
	}
	var comments []string
	if v.Incident != nil {
		comments = []string{v.Incident.Title()}
	}
	writer, err := capfile.Create(path, capfile.FormatOf(path), capfile.Header{
		Interfaces:  []packet.Interface{{Name: name, Source: "simulation", Link: v.Link}},
		Application: "rocecap's simulator", Snap: v.Snap, Start: start, Comments: comments,
	})
	return &viewFile{writer: writer, last: start.UnixNano()}, err
}

func (v *viewFile) add(f *packet.Frame) {
	v.writer.WriteFrames([]packet.Frame{*f})
	v.frames++
	v.last = f.Time
}

func (v *viewFile) close(view View) error {
	if view.Incident != nil {
		v.writer.AddIncident(view.Incident)
	}
	v.writer.AddLinksDown(view.LinksDown)
	v.writer.AddTimelines(view.Timelines...)
	counts := capfile.Counts{Matched: v.frames + view.Dropped.N, Missed: packet.Count{Known: view.Dropped.Known}}
	return v.writer.Close(cmp.Or(view.End, time.Unix(0, v.last)), []capfile.Counts{counts})
}
