package read

import (
	"fmt"
	"time"

	"github.com/rocecap/rocecap/internal/capfile"
	"github.com/rocecap/rocecap/internal/capfile/excerpt"
	"github.com/rocecap/rocecap/internal/moment"
	"github.com/rocecap/rocecap/packet"
	"github.com/rocecap/rocecap/roce"
)

// classic writes the selected frames to a pcap file, which takes the link type of the first.
type classic struct {
	job    *Job
	info   *capfile.Info
	writer excerpt.Writer
	link   packet.LinkType
	// dropped adds up the Dropped fields of the input's frames.
	dropped uint64
}

func (*classic) Begin(int64, moment.Window) error { return nil }

func (*classic) Remember(*capfile.Record, *roce.Packet) {}

func (c *classic) Note(r *capfile.Record) error {
	c.dropped += uint64(r.Dropped)
	return nil
}

func (c *classic) open(link packet.LinkType) (err error) {
	c.link = link
	c.writer, err = c.job.NewWriter(capfile.Header{Interfaces: []packet.Interface{{Link: link}}}, c.job.create)
	return err
}

func (c *classic) Put(r *capfile.Record, _ *roce.Packet) error {
	if r.Context { // Classic pcap cannot mark a frame as context.
		return nil
	}
	if c.writer == nil {
		if err := c.open(r.Link); err != nil {
			return err
		}
	}
	if r.Link != c.link {
		return fmt.Errorf("a pcap file holds one link type, but frame %d has type %d and those before it %d: use --format pcapng", r.Number, r.Link, c.link)
	}
	c.writer.WriteFrames([]packet.Frame{{Data: r.Data, Time: r.Time, Length: r.Length}})
	return c.writer.Err()
}

func (c *classic) Flush() {
	if c.writer != nil {
		_ = c.writer.Flush() // the writer keeps the error
	}
}

func (c *classic) Close(bool, capfile.CutFrames) error {
	if c.writer == nil {
		if err := c.open(excerpt.FirstInterface(c.info).Link); err != nil {
			return err
		}
	}
	if lost := describeLoss(c.info, c.dropped); lost != "" {
		c.job.warn("%s, which a pcap file cannot record: use --format pcapng to keep that", lost)
	}
	return c.writer.Close(time.Time{}, nil)
}
