package peer

import (
	"bytes"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"math"
	"time"

	"github.com/rocecap/rocecap/internal/analyze/conn"
	"github.com/rocecap/rocecap/internal/analyze/peer/spill"
	"github.com/rocecap/rocecap/internal/capfile"
	"github.com/rocecap/rocecap/internal/capfile/recordings"
	"github.com/rocecap/rocecap/internal/flow"
	"github.com/rocecap/rocecap/packet"
	"github.com/rocecap/rocecap/roce"
)

// ErrTooLarge is wrapped by the error for captures with more than MaxFlows.
var ErrTooLarge = errors.New("too large to compare")

// castagnoli is the CRC that processors compute fastest for a few bytes.
var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// loader turns one end's records into frames. Its tracker pairs the flows and finds their stalls.
type loader struct {
	*comparer
	end     int
	tracker *flow.Tracker
	// tracked gives the index in flows for each ID of the tracker.
	tracked []int32
	// loaded has what is known so far of each flow in this capture.
	loaded     []loaded
	packet     roce.Packet
	extensions []byte
	// headers are in the order of capture.
	headers  *spill.Array[header]
	messages *spill.Array[message]
	gaps     *spill.Array[gap]
}

// loaded is the number of a flow's frames, and the index of the last.
type loaded struct{ frames, last int64 }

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
	l := &loader{
		comparer: s, end: e,
		headers: spill.NewArray[header](s.store, 0), messages: spill.NewArray[message](s.store, 0), gaps: spill.NewArray[gap](s.store, 0),
	}
	if l.tracker, err = flow.NewTracker(conn.FileLimits, flow.Hooks{Ended: l.episodeEnded, Closed: l.closed}); err != nil {
		return nil, err
	}
	defer l.tracker.Release()
	c := &s.ends[e]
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
		l.addGaps(record.Gaps)
		l.add(record)
		if len(s.flows) > MaxFlows {
			return nil, fmt.Errorf("the captures are %w, with more than %d flows: select a part with -f, --since or --until", ErrTooLarge, MaxFlows)
		}
	}
	info := reader.Info()
	l.tracker.Finish(info.End)
	l.tracker.Release()
	l.addGaps(info.Gaps)
	c.placeGaps(l.gaps)
	l.gaps.Free()
	c.closings.Sort(compareClosings)
	l.findSentAgain()
	l.group()
	if c.length() > 0 {
		c.ranOn = max(0, info.End-c.last.time)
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

func (l *loader) addGaps(gaps []packet.Gap) {
	for _, g := range gaps {
		l.gaps.Append(gap{g.From, g.To})
	}
}

// group puts the frames into the order of their flows.
func (l *loader) group() {
	c := &l.ends[l.end]
	next, position := make([]int64, len(l.loaded)), int64(0)
	for id, so := range l.loaded {
		next[id], l.flows[id].frames[l.end] = position, stretch{position, position + so.frames}
		position += so.frames
	}
	c.frames = spill.NewArray[frame](l.store, c.length())
	frames := spill.NewBatch(c.frames)
	for i, h := range l.headers.Drain() {
		a := c.arrivals.At(i)
		frames.Set(next[a.flow], frame{moment{i, a.time}, h})
		next[a.flow]++
	}
	frames.Flush()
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
	step := l.tracker.Add(r.TrackerInput(), p)
	// A context frame was captured earlier, and says nothing of when this capture ran. An exact copy needs no more proof.
	if r.Context || step.Exact {
		return
	}
	fl := l.flows[l.flowOf(step, p)]
	f := header{psn: p.PSN, length: uint16(step.Size), opcode: p.Opcode, syndrome: roce.SyndromeACK, direction: r.Direction}
	if aeth, ok := p.AETH(); ok {
		f.syndrome = aeth.Syndrome
	}
	bthEnd := p.HeaderEnd() - p.Opcode.HeaderLen()
	if p.HeaderEnd() <= len(r.Data) {
		// The other capture may have had its addresses and keys removed.
		l.extensions = p.AppendPublicHeaders(l.extensions[:0])
		f.extensions = crc32.Checksum(l.extensions, castagnoli)
	} else {
		fl.cut = true
	}
	f.ipID, _ = p.IPID()
	f.ttl = hopLimit(p, r.Data[:min(bthEnd, len(r.Data))])
	fl.numbered[l.end] = fl.numbered[l.end] || f.ipID != 0

	for int(fl.id) >= len(l.loaded) {
		l.loaded = append(l.loaded, loaded{})
	}
	so := &l.loaded[fl.id]
	// A copy would look lost. Leaving out a frame that is no copy would make its partner look lost, so the tracker's
	// verdict needs an IPv4 id or a second tap to back it. The tracker cannot judge CM messages without an id.
	at := tap{r.Interface, p.VLANCount}
	if (step.Copy && f.ipID != 0 || (step.Copy || step.Flow == nil) && at != fl.tap) && l.repeats(*so, &f, r.Time) {
		return
	}
	if p.IsCM() {
		l.noteMessage(fl.id, p)
	}
	a := arrival{time: r.Time, number: r.Number, flow: fl.id}
	if since := c.length() - so.last; so.frames > 0 && since <= math.MaxInt32 {
		a.sinceLast = int32(since)
	}
	c.add(a)
	l.headers.Append(f)
	c.kinds |= f.kind()
	*so, fl.tap, fl.route.latest[l.end] = loaded{so.frames + 1, c.last.index}, at, c.last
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
func (l *loader) closed(f *flow.Flow, why flow.Closure) {
	other := l.tracker.Peer(f)
	if a, b := l.indexOf(f), l.indexOf(other); a != none && b != none {
		x, y := l.flows[a], l.flows[b]
		if frames := min(f.Frames(), other.Frames()); frames > max(x.pairedOn, y.pairedOn) {
			x.reverse, y.reverse, x.pairedOn, y.pairedOn = b, a, frames, frames
		}
	}
	for _, end := range []*flow.Flow{f, other} {
		if i := l.indexOf(end); i != none {
			if c := &l.ends[l.end]; why != flow.Finished {
				c.closings.Append(closing{i, c.length()})
			}
			l.tracked[l.tracker.ID(end)] = none
		}
	}
}

// repeats reports whether one of a flow's latest frames is the same as f.
func (l *loader) repeats(so loaded, f *header, now int64) bool {
	const latest = 32
	i := so.last
	for range min(latest, so.frames) {
		g, a := l.headers.At(i), l.ends[l.end].arrivals.At(i)
		if g.psn == f.psn && g.opcode == f.opcode && g.extensions == f.extensions && g.ipID == f.ipID &&
			distance(a.time, now) < int64(time.Millisecond) {
			return true
		}
		i -= int64(a.sinceLast)
	}
	return false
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
