package excerpt

import (
	"time"

	"github.com/rocecap/rocecap/internal/capfile"
	"github.com/rocecap/rocecap/packet"
)

// Create makes a capture file.
type Create = func(capfile.Header) (*capfile.Writer, error)

// Writer is all that a destination may ask of a [capfile.Writer]. Whatever is added here has to be anonymized too, or
// the program does not compile.
type Writer interface {
	AddInterface(iface packet.Interface, filter string, snap packet.Snap) (uint16, error)
	WriteFrames(frames []packet.Frame)
	WriteCommented(f *packet.Frame, comments ...string)
	WriteContext(f packet.Frame, at int64)
	AddDropped(index uint16, n uint64)
	AddGap(gap packet.Gap)
	AddQPs(qps []packet.QP)
	AddIncident(in *capfile.Incident)
	AddLinksDown(outages []capfile.LinkDown)
	AddCut(cut capfile.CutFrames)
	AddCounters(counters []capfile.Counter)
	AddTimelines(timelines ...capfile.Timeline)
	Flush() error
	Err() error
	Close(end time.Time, counts []capfile.Counts) error
}

// NewWriter makes the file that the selection goes to. Every destination that writes a file must get its writer here.
func (s *Selection) NewWriter(h capfile.Header, create Create) (Writer, error) {
	if s.Anonymize != nil {
		return s.Anonymize(h, create)
	}
	w, err := create(h)
	if err != nil {
		return nil, err
	}
	return w, nil
}
