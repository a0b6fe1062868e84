package capfile

import (
	"cmp"
	"slices"

	"github.com/rocecap/rocecap/internal/flow"
	"github.com/rocecap/rocecap/packet"
)

// Record is a frame, and what its file says about it.
type Record struct {
	// Number starts at 1, as in Wireshark. In a merge it is the position in the merged stream.
	Number uint64
	// File indexes Info.Files.
	File int
	// Frame has no Ethernet FCS if the file declares one. Its Interface indexes Info.Interfaces.
	packet.Frame
	Link packet.LinkType
	// Context marks a CM message that was put in as context. ContextTime is when it was captured.
	Context     bool
	ContextTime int64
	// Repeat marks a frame of a file that holds the same capture again after its end, as mergecap -a or cat makes it.
	Repeat bool
	// Untimed marks a frame of a file whose times do not advance, as far as is known. They then tell nothing.
	Untimed bool
	// Comments are the frame's free text. They are not safe to print as they are.
	Comments []string
	// Gaps and QPs are those recorded on or before this frame and not yet handed
	// out. Those that follow the last frame are in Info.Trailing.
	Gaps []packet.Gap
	QPs  []packet.QP

	// sniffed marks a frame that a NIC copied.
	sniffed bool
}

// TrackerInput returns the record as a flow tracker takes it. It is valid for as long as the record is.
func (r *Record) TrackerInput() flow.Input {
	return flow.Input{Frame: &r.Frame, Link: r.Link, Number: r.Number, Context: r.Context, Untimed: r.Untimed}
}

// Info is what the files say apart from their frames. It grows while reading,
// and is final once Next has returned an error. Only Warnings are safe to print as they are.
type Info struct {
	// Files has an entry for each path, in the order given. That of a file that was named before has only its Path.
	Files []FileInfo
	// Interfaces are in the order met. Files that follow one another share
	// those that they describe alike; files that overlap in time never do.
	Interfaces []Interface
	// Dropped counts the frames that the captures dropped or missed. It is
	// unknown until the end, and then unless every file says.
	Dropped packet.Count
	// End is the time of the latest statistics, when the capture was still running, or 0.
	End int64
	// LossIsPlaced is set if Dropped is known and all of it is in the frames' own Dropped.
	LossIsPlaced bool
	// Gaps, QPs, Counters, Timelines and Comments each have a limit, which Warnings tells of.
	Gaps []packet.Gap
	// QPs has each QP once, as it was last described. It is empty until the end.
	QPs      []packet.QP
	Counters []Counter
	// Timelines has each once, though several files may hold it. Those of one port may overlap.
	Timelines []Timeline
	// Incidents has one for each file that the daemon saved as an incident. Until the end, each has only its first trigger.
	Incidents []Incident
	LinksDown []LinkDown
	// Cut are the frames that were left out of the files, as they were too short to decode.
	Cut CutFrames
	// Comments are the free text that is on no frame.
	Comments []string
	// Trailing has the gaps and QPs that no record handed out.
	Trailing Metadata
	Warnings []string
}

// Metadata is the gaps and QPs that a file records between two frames.
type Metadata struct {
	Gaps []packet.Gap
	QPs  []packet.QP
}

func (m *Metadata) empty() bool { return len(m.Gaps)+len(m.QPs) == 0 }

// FileInfo describes one input.
type FileInfo struct {
	Path string `json:"path"`
	// Format is "pcap" or "pcapng".
	Format string `json:"format"`
	// Compression is "gzip", "zstd" or empty.
	Compression string `json:"compression,omitzero"`
	Application string `json:"application,omitzero"`
	// Frames is set when the file ends. Record.Number may exceed it, as custom blocks take numbers too.
	Frames uint64 `json:"frames"`
	// Unsupported counts the frames of a link type that rocecap cannot decode.
	Unsupported uint64 `json:"unsupported,omitzero"`
	// CutShort is set if the file ends in the middle of something.
	CutShort bool `json:"cut_short,omitzero"`
}

// Interface is a place where frames were captured.
type Interface struct {
	packet.Interface
	// Filter is the capture's filter, in the language of the program that wrote the file.
	Filter string
	// Snap is how much of each frame the capture kept.
	Snap packet.Snap
	// Rocecap is set if rocecap described the interface, so that Filter is in its language.
	Rocecap bool
	// Dropped is this interface's part of Info.Dropped.
	Dropped packet.Count
}

// Narrowed adds a filter to the interface's. One in another program's language becomes a note, so that nobody reads it as rocecap's.
func (i Interface) Narrowed(filter string) Interface {
	if !i.Rocecap && i.Filter != "" {
		i.Notes, i.Filter = append(slices.Clone(i.Notes), "first captured with the filter "+i.Filter), ""
	}
	if i.Rocecap = true; i.Filter == "" || filter == "" || i.Filter == filter {
		i.Filter = cmp.Or(i.Filter, filter)
	} else {
		i.Filter = "(" + i.Filter + ") and (" + filter + ")"
	}
	return i
}
