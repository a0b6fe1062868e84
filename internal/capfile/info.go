package capread

import (
	"github.com/rocecap/rocecap/internal/capfile"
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
	// Comments are the frame's free text. They are not safe to print as they are.
	Comments []string
	// Gaps and QPs are those recorded on or before this frame and not yet handed
	// out. Those that follow the last frame are in Info.Trailing.
	Gaps []packet.Gap
	QPs  []packet.QP
}

// Info is what the files say apart from their frames. It grows while reading,
// and is final once Next has returned an error. Only Warnings are safe to print as they are.
type Info struct {
	// Files has an entry for each path, in the order given.
	Files []FileInfo
	// Interfaces are in the order met. Files that follow one another share
	// those that they describe alike; files that overlap in time never do.
	Interfaces []Interface
	// Dropped counts the frames that the captures dropped or missed. It is
	// unknown until the end, and then unless every file says.
	Dropped packet.Count
	// LossIsPlaced is set if Dropped is known and all of it is in the frames' own Dropped.
	LossIsPlaced bool
	// Gaps, QPs, Counters and Comments are all those seen so far, up to a limit that Warnings tells of.
	Gaps     []packet.Gap
	QPs      []packet.QP
	Counters []capfile.Counter
	// Comments are the free text that is on no frame.
	Comments []string
	// Trailing has the gaps and QPs that no record handed out.
	Trailing News
	Warnings []string
}

// News are gaps and QPs that wait for a record.
type News struct {
	Gaps []packet.Gap
	QPs  []packet.QP
}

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
