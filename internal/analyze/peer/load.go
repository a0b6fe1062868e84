package peer

import (
	"bytes"
	"errors"
	"hash/crc32"
	"io"
	"slices"
	"time"

	"github.com/rocecap/rocecap/internal/analyze/conn"
	"github.com/rocecap/rocecap/internal/capfile"
	"github.com/rocecap/rocecap/internal/capfile/recordings"
	"github.com/rocecap/rocecap/internal/flow"
	"github.com/rocecap/rocecap/packet"
	"github.com/rocecap/rocecap/roce"
)

// loader turns one end's records into frames. Its tracker pairs the flows and finds their stalls.
type loader struct {
	*comparer
	end     int
	tracker *flow.Tracker
	// tracked gives the index in flows for each ID of the tracker.
	tracked []int32
	packet  roce.Packet
	headers []byte
	// counted are the frames that count toward MaxFrames.
	counted int
	// messages has the latest frame of each.
	messages map[message]int32
}

// tap is a point in a host at which a frame can be captured.
type tap struct {
	iface uint16
	vlans uint8
}

func (s *comparer) load(e int, input *recordings.Selection) (*capfile.Info, error) {
	reader, err := input.Open()
	if err != nil {
		return nil, err
	}
	defer func() { _ = reader.Close() }()
	l := &loader{comparer: s, end: e, messages: map[message]int32{}}
	if l.tracker, err = flow.NewTracker(conn.FileLimits, flow.Hooks{Ended: l.episodeEnded, Closed: l.closed}); err != nil {
		return nil, err
	}
	defer l.tracker.Release()
	c := &s.ends[e]
	c.sentAgain = map[int32]bool{}
	var gaps []packet.Gap
	for {
		record, err := reader.Next()
		if errors.Is(err, io.EOF) {
			break
		}
		if err != nil {
			return nil, err
		}
		if record.Repeat {
			continue
		}
		gaps = append(gaps, record.Gaps...)
		l.add(record)
		if l.counted > MaxFrames || len(s.flows) > MaxFlows {
			return nil, tooLarge(e)
		}
	}
	info := reader.Info()
	l.tracker.Finish(info.End)
	c.placeGaps(append(gaps, info.Gaps...))
	if n := len(c.frames); n > 0 {
		c.ranOn = max(0, info.End-c.frames[n-1].time)
	}
	c.cut.Merge(info.Cut)
	c.statesLoss = info.Dropped.Known
	c.dropsAnywhere = info.Dropped.Known && info.Dropped.N > 0 && !info.LossIsPlaced
	for _, iface := range info.Interfaces {
		if iface.Filter != "" {
			c.filter = iface.Filter
		}
	}
	return info, nil
}

func (l *loader) add(r *capfile.Record) {
	c, p := &l.ends[l.end], &l.packet
	if r.Dropped > 0 {
		c.markDrop()
	}
	if r.Dropped > 0 || len(r.Gaps) > 0 {
		l.tracker.AddGap()
	}
	if !p.ParseWrapped(r.Link, r.Data) {
		c.cut.Add(r)
		return
	}
	if !r.Context {
		l.counted++
	}
	step := l.tracker.Add(r.TrackerInput(), p)
	// A context frame was captured earlier, and says nothing of when this capture ran. An exact copy needs no more proof.
	if r.Context || step.Exact {
		return
	}
	f := frame{
		time: r.Time, number: r.Number, flow: l.flowOf(step, p), partner: none, psn: p.PSN,
		length: uint16(step.Size), opcode: p.Opcode, syndrome: roce.SyndromeACK, direction: r.Direction,
	}
	fl := &l.flows[f.flow]
	if aeth, ok := p.AETH(); ok {
		f.syndrome = aeth.Syndrome
	}
	bthEnd := p.HeaderEnd() - p.Opcode.HeaderLen()
	if p.HeaderEnd() <= len(r.Data) {
		// The other capture may have had its addresses and keys removed.
		l.headers = p.AppendPublicHeaders(l.headers[:0])
		f.headers = crc32.ChecksumIEEE(l.headers)
	} else {
		fl.cut = true
	}
	f.ipID, _ = p.IPID()
	f.ttl = hopLimit(p, r.Data[:min(bthEnd, len(r.Data))])
	fl.numbered[l.end] = fl.numbered[l.end] || f.ipID != 0

	// A copy would look lost. Leaving out a frame that is no copy would make its partner look lost, so the tracker's
	// verdict needs an IPv4 id or a second tap to back it. The tracker cannot judge CM messages without an id.
	at := tap{r.Interface, p.VLANCount}
	if (step.Copy && f.ipID != 0 || (step.Copy || step.Flow == nil) && at != fl.tap) && l.repeats(fl, &f) {
		return
	}
	fl.tap, fl.frames[l.end] = at, append(fl.frames[l.end], int32(len(c.frames)))
	if p.IsCM() {
		l.noteMessage(f.flow, p)
	}
	c.add(f)
}

// message tells a CM message and its repeats from all others, by its transaction and its kind.
type message struct {
	flow   int32
	header [18]byte
}

// noteMessage takes a CM message that is about to be added.
func (l *loader) noteMessage(flow int32, p *roce.Packet) {
	c, m := &l.ends[l.end], message{flow: flow}
	if payload, _ := p.Payload(); copy(m.header[:], payload) < len(m.header) {
		return
	}
	if earlier, ok := l.messages[m]; ok {
		c.sentAgain[earlier] = true
	}
	l.messages[m] = int32(len(c.frames))
}

// flowOf returns the index of a frame's flow. The tracker has just looked it up, which spares most frames a second search.
func (l *loader) flowOf(step *flow.Step, p *roce.Packet) int32 {
	if step.Flow == nil {
		return l.flowID(flow.KeyOf(p))
	}
	for int(step.ID) >= len(l.tracked) {
		l.tracked = append(l.tracked, none)
	}
	if l.tracked[step.ID] == none {
		l.tracked[step.ID] = l.flowID(flow.KeyOf(p))
	}
	return l.tracked[step.ID]
}

// indexOf returns the index of a tracked flow, or none if this capture has no frame of it.
func (l *loader) indexOf(f *flow.Flow) int32 {
	if id := l.tracker.ID(f); id != 0 && int(id) < len(l.tracked) {
		return l.tracked[id]
	}
	return none
}

func (l *loader) episodeEnded(f *flow.Flow, _ *flow.Episode, outcome flow.Outcome) {
	if i := l.indexOf(f); i != none && outcome.Stalled() {
		l.flows[i].stall[l.end] = outcome
	}
}

// closed takes the pairing of a connection. If the captures disagree, or a QPN is used again, more frames win.
func (l *loader) closed(f *flow.Flow, _ flow.Closure) {
	other := l.tracker.Peer(f)
	if a, b := l.indexOf(f), l.indexOf(other); a != none && b != none {
		x, y := &l.flows[a], &l.flows[b]
		if frames := min(f.Frames(), other.Frames()); frames > max(x.pairedOn, y.pairedOn) {
			x.reverse, y.reverse, x.pairedOn, y.pairedOn = b, a, frames, frames
		}
	}
	for _, end := range []*flow.Flow{f, other} {
		if i := l.indexOf(end); i != none {
			l.flows[i].closedAt[l.end] = append(l.flows[i].closedAt[l.end], int32(len(l.ends[l.end].frames)))
			l.tracked[l.tracker.ID(end)] = none
		}
	}
}

// repeats reports whether one of the flow's latest frames is the same as f.
func (l *loader) repeats(fl *flowFrames, f *frame) bool {
	const latest = 32
	own := fl.frames[l.end]
	return slices.ContainsFunc(own[max(0, len(own)-latest):], func(i int32) bool {
		g := &l.ends[l.end].frames[i]
		return g.psn == f.psn && g.opcode == f.opcode && g.headers == f.headers && g.ipID == f.ipID &&
			distance(g.time, f.time) < int64(time.Millisecond)
	})
}

// hopLimit returns the TTL or hop limit from headers that end with the BTH, or 0.
func hopLimit(p *roce.Packet, headers []byte) uint8 {
	const udpAndBTH, ipv4, ipv6 = 8 + 12, 20, 40
	if p.Version != roce.V2 {
		return 0
	}
	if at := len(headers) - udpAndBTH - ipv4; at >= 0 && headers[at] == 0x45 && bytes.Equal(headers[at+12:at+16], p.Src[12:]) {
		return headers[at+8]
	}
	if at := len(headers) - udpAndBTH - ipv6; at >= 0 && bytes.Equal(headers[at+8:at+24], p.Src[:]) {
		return headers[at+7]
	}
	return 0
}

func distance(a, b int64) int64 { return max(a-b, b-a) }
