package read

import (
	"github.com/rocecap/rocecap/internal/capfile"
	"github.com/rocecap/rocecap/internal/capfile/excerpt"
	"github.com/rocecap/rocecap/internal/cli/pipe"
	"github.com/rocecap/rocecap/internal/text"
)

func (j *Job) destination(info *capfile.Info) excerpt.Destination {
	switch {
	case j.Write == "":
		return newPrinter(j, info)
	case j.Format == capfile.Pcap:
		return &classic{job: j, info: info}
	default:
		return excerpt.Pcapng(&j.Selection, info, !j.NoContext, j.create)
	}
}

func (j *Job) create(h capfile.Header) (*capfile.Writer, error) {
	if j.Write == pipe.Stdout {
		return capfile.NewWriter(j.Output, j.Format, h)
	}
	return capfile.Create(j.Write, j.Format, h)
}

// describeLoss returns a sentence on the input's loss, or "" if none is known. placed is the sum of the frames'
// Dropped fields.
func describeLoss(info *capfile.Info, placed uint64) string {
	switch {
	case info.Dropped.Known && info.Dropped.N > 0:
		return "the capture lost " + text.Count(info.Dropped.N, "frame")
	case placed > 0:
		return "the capture lost at least " + text.Count(placed, "frame")
	case len(info.Gaps) > 0:
		return "the capture has gaps in which it may have lost frames"
	default:
		return ""
	}
}
