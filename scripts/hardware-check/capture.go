//go:build linux

package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/google/gopacket/pcapgo"

	"github.com/rocecap/rocecap/internal/capfile/output"
	"github.com/rocecap/rocecap/packet"
	"github.com/rocecap/rocecap/rdma"
	"github.com/rocecap/rocecap/roce"
)

const (
	// mostFrames bounds a capture's file on a busy port.
	mostFrames = "100000"
	// An rping trip has two SENDs of this size each way.
	rpingMessage = 16
	sendOnly     = 0x04
)

// capture is a running "rocecap capture".
type capture struct {
	*process
	folder string
}

// captured sums up a finished capture.
type captured struct {
	output.Totals
	// sendsOut and sendsIn count rping's messages, each once.
	sendsOut, sendsIn int
	goodICRC, badICRC int
	// long counts the frames that a copy of headers only would cut, and wrongLengths those whose headers give another length.
	long, wrongLengths int
	// fromLID and toLID count the frames of an InfiniBand port.
	fromLID, toLID int
	first, last    time.Time
	// inboundQPNs are the QPs here that frames were addressed to.
	inboundQPNs map[uint32]bool
}

// whole reports whether every message of an rping run is there.
func (h captured) whole() bool { return h.sendsOut >= 2*trips && h.sendsIn >= 2*trips }

func (h captured) String() string {
	return fmt.Sprintf("source %s had %d of %d messages out and %d in, with %d frames dropped and %v missed",
		h.Source, h.sendsOut, 2*trips, h.sendsIn, h.Dropped, h.Missed)
}

// startCapture returns once no frame can be missed.
func (r *rig) startCapture(ctx context.Context, source string, args ...string) (*capture, error) {
	folder, err := os.MkdirTemp(r.scratch, "")
	if err != nil {
		return nil, err
	}
	p, err := r.start(ctx, append([]string{
		r.rocecap, "capture", "-d", r.Port.String(), "--source", source, "-c", mostFrames, "--duration", pointTimeout.String(),
		"-w", filepath.Join(folder, "frames.pcapng"), "--stats-json", filepath.Join(folder, "counts.json"),
	}, args...)...)
	if err != nil {
		return nil, err
	}
	started := func() bool { return strings.Contains(p.text(), "capturing on") }
	await(ctx, pointTimeout, func() bool { return started() || p.Exited() })
	if !started() {
		return nil, errors.Join(p.wait(), ctx.Err())
	}
	return &capture{p, folder}, nil
}

// finish stops the capture and reads it. Frames from the port's GIDs count as outgoing.
func (c *capture) finish(port rdma.Port) (captured, error) {
	h := captured{inboundQPNs: map[uint32]bool{}}
	defer func() { _ = os.RemoveAll(c.folder) }()
	time.Sleep(300 * time.Millisecond) // for the last frames, and the counters' cache
	if err := c.stop(); err != nil {
		return h, err
	}
	counts, err := os.ReadFile(filepath.Join(c.folder, "counts.json"))
	if err != nil {
		return h, err
	}
	if err := json.Unmarshal(counts, &h.Totals); err != nil {
		return h, err
	}
	file, err := os.Open(filepath.Join(c.folder, "frames.pcapng"))
	if err != nil {
		return h, err
	}
	defer func() { _ = file.Close() }()
	return h, h.read(file, port)
}

func (h *captured) read(file io.Reader, port rdma.Port) error {
	frames, err := pcapgo.NewNgReader(file, pcapgo.DefaultNgReaderOptions)
	if err != nil {
		return err
	}
	own := func(gid roce.GID) bool {
		return slices.ContainsFunc(port.GIDs, func(g rdma.GID) bool { return g.GID == gid })
	}
	type message struct {
		src      roce.GID
		qpn, psn uint32
	}
	counted := map[message]bool{}
	var p roce.Packet
	for {
		data, info, err := frames.ZeroCopyReadPacketData()
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		if !p.ParseLink(packet.LinkType(frames.LinkType()), data) {
			continue
		}
		if h.last = info.Timestamp; h.first.IsZero() {
			h.first = h.last
		}
		const head, longestTrailer = 384, 32
		if declared := p.HeaderEnd() + p.PayloadLen(); declared > head {
			if h.long++; info.Length < declared || info.Length > declared+longestTrailer {
				h.wrongLengths++
			}
		}
		if lrh, ok := p.LRH(); ok && lrh.SLID == port.LID {
			h.fromLID++
		} else if ok {
			h.toLID++
		}
		switch p.CheckICRC() {
		case roce.ICRCGood:
			h.goodICRC++
		case roce.ICRCBad:
			h.badICRC++
		}
		if own(p.Dst) && !p.IsCM() {
			h.inboundQPNs[p.QPN] = true
		}
		m := message{p.Src, p.QPN, p.PSN}
		if _, length := p.Payload(); p.Opcode != sendOnly || length != rpingMessage || counted[m] {
			continue
		}
		if counted[m] = true; own(p.Src) {
			h.sendsOut++
		} else {
			h.sendsIn++
		}
	}
}

// captureRping captures one rping run from the port, after whatever is to happen first.
func (r *rig) captureRping(ctx context.Context, source string, from rdma.Port, first func() error) (captured, error) {
	if _, err := r.rpingCommand(from, trips); err != nil {
		return captured{}, err
	}
	c, err := r.startCapture(ctx, source, "gid "+r.peer.String())
	if err != nil {
		return captured{}, err
	}
	defer func() { _ = c.stop() }()
	if first != nil {
		if err := first(); err != nil {
			return captured{}, err
		}
	}
	if err := r.rping(ctx, from, trips); err != nil {
		return captured{}, err
	}
	return c.finish(from)
}
