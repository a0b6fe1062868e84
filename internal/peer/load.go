package peer

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"time"

	"github.com/rocecap/rocecap/internal/capread"
	"github.com/rocecap/rocecap/packet"
	"github.com/rocecap/rocecap/roce"
)

// Compare reads the captures of two ends. Either may be the requester's, and
// each may be several files, which are merged by time.
func Compare(localPaths, remotePaths []string) (*Comparison, error) {
	s := newStudy()
	var warnings []string
	for e, paths := range [2][]string{localPaths, remotePaths} {
		info, err := s.load(e, paths)
		if err != nil {
			return nil, err
		}
		if e == remote { // The caller has read the local files too, and has their warnings.
			warnings = info.Warnings
		}
	}
	c := s.compare()
	c.Notes = append(c.Notes, warnings...)
	return c, nil
}

func (s *study) load(e int, paths []string) (*capread.Info, error) {
	reader, err := capread.Open(paths)
	if err != nil {
		return nil, err
	}
	defer func() { _ = reader.Close() }()
	in := intake{study: s, end: e}
	c := &s.ends[e]
	var gaps []packet.Gap
	for {
		record, err := reader.Next()
		if errors.Is(err, io.EOF) {
			break
		}
		if err != nil {
			return nil, err
		}
		gaps = append(gaps, record.Gaps...)
		in.add(record)
		if len(c.frames) > MaxFrames || len(s.flows) > MaxFlows {
			return nil, fmt.Errorf("the %s capture is too large to compare (the limits are %d RoCE frames and %d flows): "+
				"select a part with rocecap read -f FILTER -w FILE", c.side, MaxFrames, MaxFlows)
		}
	}
	info := reader.Info()
	c.placeGaps(append(gaps, info.Gaps...))
	c.dropsAnywhere = info.Dropped.Known && info.Dropped.N > 0 && !info.LossIsPlaced
	for _, iface := range info.Interfaces {
		if iface.Filter != "" {
			c.filter = iface.Filter
		}
	}
	return info, nil
}

// intake turns one end's records into frames.
type intake struct {
	*study
	end    int
	packet roce.Packet
	// taps tells where each of the latest frames was seen, by its index modulo the length.
	taps [16]tap
}

// tap is a point in a host at which a frame can be captured.
type tap struct {
	iface uint16
	vlans uint8
}

func (in *intake) add(r *capread.Record) {
	c, p := &in.ends[in.end], &in.packet
	if r.Dropped > 0 {
		c.markDrop()
	}
	// A context frame is a remembered one, and says nothing of when the capture ran.
	if r.Context || !p.ParseWrapped(r.Link, r.Data) {
		return
	}
	key := flowKey{p.Src, p.Dst, p.QPN}
	if lrh, ok := p.LRH(); ok && !lrh.Global {
		binary.BigEndian.PutUint16(key.src[14:], lrh.SLID)
		binary.BigEndian.PutUint16(key.dst[14:], lrh.DLID)
	}
	_, length := p.Payload()
	f := frame{
		time: r.Time, number: r.Number, flow: in.flowID(key), partner: none, psn: p.PSN,
		length: uint16(length), opcode: p.Opcode, syndrome: roce.SyndromeACK, direction: r.Direction,
	}
	fl := &in.flows[f.flow]
	if aeth, ok := p.AETH(); ok {
		f.syndrome = aeth.Syndrome
	}
	bthEnd := p.HeaderEnd() - p.Opcode.HeaderLen()
	if p.HeaderEnd() <= len(r.Data) {
		f.headers = crc32.ChecksumIEEE(r.Data[bthEnd:p.HeaderEnd()])
	} else {
		fl.cut = true
	}
	f.ipID, f.ttl = ipFields(p, r.Data[:min(bthEnd, len(r.Data))])
	fl.numbered[in.end] = fl.numbered[in.end] || f.ipID != 0

	at := tap{r.Interface, p.VLANCount}
	if in.seenAtAnotherTap(&f, at, r.Link) {
		return
	}
	in.taps[len(c.frames)%len(in.taps)] = at
	fl.frames[in.end] = append(fl.frames[in.end], int32(len(c.frames)))
	c.add(f)
}

// seenAtAnotherTap reports whether the host has just captured this frame
// elsewhere, as on a bond and its port. The second sight would look lost.
func (in *intake) seenAtAnotherTap(f *frame, at tap, link packet.LinkType) bool {
	// A capture on "any" is one interface in the file, so only the IPv4 id tells.
	const linuxCooked, linuxCookedV2 = 113, 276
	cooked := link == linuxCooked || link == linuxCookedV2
	frames := in.ends[in.end].frames
	for i := len(frames) - 1; i >= max(0, len(frames)-len(in.taps)); i-- {
		g := &frames[i]
		if g.psn == f.psn && g.flow == f.flow && g.opcode == f.opcode && g.headers == f.headers && g.ipID == f.ipID &&
			distance(g.time, f.time) < int64(time.Millisecond) &&
			(in.taps[i%len(in.taps)] != at || cooked && f.ipID != 0) {
			return true
		}
	}
	return false
}

// ipFields returns the IPv4 id and the hop limit from headers that end with
// the BTH, or zeros. The ICRC covers the id, so no router may change it.
func ipFields(p *roce.Packet, headers []byte) (id uint16, ttl uint8) {
	const udpAndBTH, ipv4, ipv6 = 8 + 12, 20, 40
	if p.Version != roce.V2 {
		return 0, 0
	}
	if at := len(headers) - udpAndBTH - ipv4; at >= 0 && headers[at] == 0x45 && bytes.Equal(headers[at+12:at+16], p.Src[12:]) {
		return binary.BigEndian.Uint16(headers[at+4:]), headers[at+8]
	}
	if at := len(headers) - udpAndBTH - ipv6; at >= 0 && bytes.Equal(headers[at+8:at+24], p.Src[:]) {
		return 0, headers[at+7]
	}
	return 0, 0
}

func distance(a, b int64) int64 { return max(a-b, b-a) }
