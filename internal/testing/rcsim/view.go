package rcsim

import (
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
	// Dropped is how many frames the capture knows that it missed. It is unknown unless Config.Marked is set.
	Dropped packet.Count
	Snap    packet.Snap
	Link    packet.LinkType
}

// Run simulates a run and keeps both views.
func Run(config Config) *Result {
	var frames [2][]packet.Frame
	result := &Result{Truth: Stream(config, func(side Side, f *packet.Frame) {
		kept := *f
		kept.Data = slices.Clone(f.Data)
		frames[side] = append(frames[side], kept)
	})}
	for side := range result.Views {
		result.Views[side] = View{Frames: frames[side], Dropped: config.admitted(result.Missed[side]), Snap: config.snap(), Link: config.link()}
	}
	return result
}

// Write saves the view as pcapng, or as pcap if the name ends in .pcap.
func (v View) Write(path string) error {
	file, err := create(path, v.Snap, v.Link)
	if err != nil {
		return err
	}
	for i := range v.Frames {
		file.add(&v.Frames[i])
	}
	return file.close(v.Dropped)
}

// WriteView simulates a run of any length straight into a file, as [View.Write] would save it.
func WriteView(path string, config Config, side Side) (*Truth, error) {
	file, err := create(path, config.snap(), config.link())
	if err != nil {
		return nil, err
	}
	truth := simulate(config, [2]bool{side == A, side == B}, func(_ Side, f *packet.Frame) { file.add(f) })
	return truth, file.close(config.admitted(truth.Missed[side]))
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

func create(path string, snap packet.Snap, link packet.LinkType) (*viewFile, error) {
	writer, err := capfile.Create(path, capfile.FormatOf(path), capfile.Header{
		Interfaces:  []packet.Interface{{Name: "sim0", Source: "simulation", Link: link}},
		Application: "rocecap's simulator", Snap: snap, Start: Start,
	})
	return &viewFile{writer: writer, last: Start.UnixNano()}, err
}

func (v *viewFile) add(f *packet.Frame) {
	v.writer.WriteFrames([]packet.Frame{*f})
	v.frames++
	v.last = f.Time
}

func (v *viewFile) close(dropped packet.Count) error {
	counts := capfile.Counts{Matched: v.frames + dropped.N, Missed: packet.Count{Known: dropped.Known}}
	return v.writer.Close(time.Unix(0, v.last), []capfile.Counts{counts})
}
