package reading

import (
	"fmt"

	"github.com/rocecap/rocecap/internal/capfile"
	"github.com/rocecap/rocecap/internal/capread"
	"github.com/rocecap/rocecap/internal/version"
	"github.com/rocecap/rocecap/packet"
	"github.com/rocecap/rocecap/roce"
)

// destination takes a pass over the records.
type destination interface {
	// begin comes first, with the time of the input's first frame. Nothing follows if it fails.
	begin(first int64, w window) error
	// note takes the loss and the QPs that a record tells of, selected or not.
	note(r *capread.Record) error
	// remember takes every CM message, selected or not.
	remember(r *capread.Record, p *roce.Packet)
	put(r *capread.Record, p *roce.Packet) error
	// flush leaves its error to the next put or close.
	flush()
	// close is told whether the input was read to its end.
	close(complete bool) error
}

func (j *Job) destination(info *capread.Info) destination {
	switch {
	case j.Write == "":
		return newPrinter(j, info)
	case j.Format == capfile.Pcap:
		return &classic{job: j, info: info}
	default:
		return newSelection(j, info)
	}
}

func (j *Job) create(h capfile.Header) (*capfile.Writer, error) {
	h.Application = version.Application()
	if j.Write == Standard {
		return capfile.NewWriter(j.Output, j.Format, h)
	}
	return capfile.Create(j.Write, j.Format, h)
}

// firstInterface makes one up for an input without any, since a file must have one.
func firstInterface(info *capread.Info) capread.Interface {
	if len(info.Interfaces) == 0 {
		return capread.Interface{Interface: packet.Interface{Link: packet.LinkEthernet}}
	}
	return info.Interfaces[0]
}

// describeLoss returns a sentence on the input's loss, or nothing if none is
// known. placed is the part that frames have told of.
func describeLoss(info *capread.Info, placed uint64) string {
	switch {
	case info.Dropped.Known && info.Dropped.N > 0:
		return "the capture lost " + countFrames(info.Dropped.N)
	case placed > 0:
		return "the capture lost at least " + countFrames(placed)
	case len(info.Gaps) > 0:
		return "the capture has gaps in which it may have lost frames"
	default:
		return ""
	}
}

func countFrames(n uint64) string {
	if n == 1 {
		return "1 frame"
	}
	return fmt.Sprintf("%d frames", n)
}
