package fleet

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"time"

	"github.com/klauspost/compress/zstd"

	"github.com/rocecap/rocecap/filter"
	"github.com/rocecap/rocecap/internal/capread"
	"github.com/rocecap/rocecap/internal/reading"
	"github.com/rocecap/rocecap/internal/units"
	"github.com/rocecap/rocecap/roce"
)

// extract is what leaves the host of an incident's capture.
type extract struct {
	path string
	// payload is set if some is to be sent.
	payload  bool
	thinning *thinning // nil if every frame fits
}

// planExtract finds what fits in limit bytes. Payload goes before any frame does.
func planExtract(path string, fault time.Time, payload bool, limit int64) (*extract, error) {
	if _, err := os.Stat(path); err != nil {
		return nil, err
	}
	c := newCensus(fault.UnixNano())
	hasPayload := false
	_, err := readFrames(path, func(r *capread.Record, p *roce.Packet) {
		c.add(r, p)
		hasPayload = hasPayload || headerLength(r, p) < len(r.Data)
	})
	if err != nil {
		return nil, err
	}
	x := &extract{path: path, payload: payload && hasPayload}
	// Comments take room too, so the size is found by writing.
	for room := limit; ; {
		var size counter
		if err := x.job(&size).Run(); err != nil || int64(size) <= limit {
			return x, err
		}
		switch {
		case x.payload:
			x.payload = false
		case room < limit/64:
			return nil, fmt.Errorf("even its QP table and counters are larger than max_upload (%s)", units.Size(limit))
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

func (x *extract) job(out io.Writer) *reading.Job {
	job := &reading.Job{
		Paths: []string{x.path}, Filter: &filter.Filter{}, HeadersOnly: !x.payload, Write: reading.Standard, Output: out, Messages: io.Discard,
	}
	if x.thinning != nil {
		job.Thinning = x.thinning.pass()
	}
	return job
}

func (x *extract) write(out io.Writer) error {
	packed, err := zstd.NewWriter(out, zstd.WithEncoderLevel(zstd.SpeedFastest), zstd.WithEncoderConcurrency(1),
		zstd.WithWindowSize(1<<20), zstd.WithLowerEncoderMem(true))
	if err != nil {
		return err
	}
	err = x.job(packed).Run()
	return cmp.Or(err, packed.Close())
}

// readFrames visits the RoCE frames of a file, and returns what else it says.
func readFrames(path string, visit func(*capread.Record, *roce.Packet)) (*capread.Info, error) {
	reader, err := capread.Open([]string{path})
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

func headerLength(r *capread.Record, p *roce.Packet) int {
	if p.IsCM() {
		return len(r.Data)
	}
	return min(len(r.Data), p.HeaderEnd())
}
