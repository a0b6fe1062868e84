package fleet

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"time"

	"github.com/rocecap/rocecap/filter"
	"github.com/rocecap/rocecap/internal/capfile"
	"github.com/rocecap/rocecap/internal/capfile/excerpt"
	"github.com/rocecap/rocecap/internal/daemon/store"
	"github.com/rocecap/rocecap/internal/text"
	"github.com/rocecap/rocecap/roce"
)

// extract is what leaves the host of an incident's capture.
type extract struct {
	path string
	// secrets is set under upload_payload, and payload if some is to be sent.
	secrets, payload bool
	thinning         *thinning // nil if every frame fits
}

// planExtract finds what fits in limit bytes. Payload goes before any frame does.
func planExtract(path string, fault time.Time, payload bool, limit int64) (*extract, error) {
	if _, err := os.Stat(path); err != nil {
		return nil, err
	}
	c := newFrameCounts(fault.UnixNano())
	hasPayload := false
	_, err := readFrames(path, func(r *capfile.Record, p *roce.Packet) {
		c.add(r, p)
		hasPayload = hasPayload || !p.IsCM() && p.HeaderEnd() < len(r.Data)
	})
	if err != nil {
		return nil, err
	}
	x := &extract{path: path, secrets: payload, payload: payload && hasPayload}
	// Comments take room too, so the size is found by writing.
	for room := limit; ; {
		var size counter
		if err := x.copy(&size); err != nil || int64(size) <= limit {
			return x, err
		}
		switch {
		case x.payload:
			x.payload = false
		case room < limit/64:
			return nil, fmt.Errorf("even its QP table and counters are larger than max_upload (%s)", text.Size(limit))
		default:
			x.thinning = c.thin(room - room/16)
			room -= room / 4
		}
	}
}

type counter int64

func (c *counter) Write(b []byte) (int, error) {
	*c += counter(len(b))
	return len(b), nil
}

// copy writes the extract as pcapng.
func (x *extract) copy(out io.Writer) error {
	reader, err := capfile.Open([]string{x.path})
	if err != nil {
		return err
	}
	defer func() { _ = reader.Close() }() // only read from
	selection := &excerpt.Selection{Filter: &filter.Filter{}, Pauses: true, HeadersOnly: !x.payload, KeepSecrets: x.secrets}
	if x.thinning != nil {
		selection.Thinning = x.thinning.pass()
	}
	create := func(h capfile.Header) (*capfile.Writer, error) { return capfile.NewWriter(out, capfile.Pcapng, h) }
	_, err = selection.Copy(reader, excerpt.Pcapng(selection, reader.Info(), true, create))
	return err
}

func (x *extract) write(out io.Writer) error {
	packed := store.NewCompressor(out)
	return cmp.Or(x.copy(packed), packed.Close())
}

// readFrames visits the RoCE frames of a file, and returns what else it says.
func readFrames(path string, visit func(*capfile.Record, *roce.Packet)) (*capfile.Info, error) {
	reader, err := capfile.Open([]string{path})
	if err != nil {
		return nil, err
	}
	defer func() { _ = reader.Close() }() // only read from
	var p roce.Packet
	for {
		r, err := reader.Next()
		switch {
		case errors.Is(err, io.EOF):
			return reader.Info(), nil
		case err != nil:
			return nil, err
		case p.ParseWrapped(r.Link, r.Data):
			visit(r, &p)
		}
	}
}
