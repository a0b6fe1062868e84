package reading

import (
	"fmt"
	"time"

	"github.com/rocecap/rocecap/internal/capfile"
	"github.com/rocecap/rocecap/internal/capread"
	"github.com/rocecap/rocecap/packet"
	"github.com/rocecap/rocecap/roce"
)

// classic writes the selected frames to a pcap file, which takes the link type of the first.
type classic struct {
	job    *Job
	info   *capread.Info
	writer *capfile.Writer
	link   packet.LinkType
	// dropped is the loss that frames told of.
	dropped uint64
}

func (*classic) begin(int64, window) error { return nil }

func (*classic) remember(*capread.Record, *roce.Packet) {}

func (c *classic) note(r *capread.Record) error {
	c.dropped += uint64(r.Dropped)
	return nil
}

func (c *classic) open(link packet.LinkType) (err error) {
	c.link = link
	c.writer, err = c.job.create(capfile.Header{Interfaces: []packet.Interface{{Link: link}}})
	return err
}

func (c *classic) put(r *capread.Record, _ *roce.Packet) error {
	if r.Context { // it could not be marked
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

func (c *classic) flush() {
	if c.writer != nil {
		_ = c.writer.Flush() // the writer keeps the error
	}
}

func (c *classic) close(bool) error {
	if c.writer == nil {
		if err := c.open(firstInterface(c.info).Link); err != nil {
			return err
		}
	}
	if lost := describeLoss(c.info, c.dropped); lost != "" {
		c.job.warn("%s, which a pcap file cannot record: use --format pcapng to keep that", lost)
	}
	return c.writer.Close(time.Time{}, nil)
}
