package ibdump

import (
	"encoding/binary"
	"math"

	"github.com/rocecap/rocecap/packet"
)

// ERF says whether frames get an ERF header.
type ERF uint8

// The choices. By default only InfiniBand frames have one.
const (
	ERFDefault ERF = iota
	ERFNever
	ERFAlways
)

const (
	erfLen            = 16
	erfEthernetPad    = 2
	erfTypeEthernet   = 2
	erfTypeInfiniBand = 21
	// The flags: a record of varying length, from the first or the second capture interface.
	erfPlain    = 4
	erfMirrored = 5

	// A switch wraps a mirrored packet in an LRH, a raw header and a prefix, and ends it with a VCRC.
	mirrorEtherType = 0x1123
	mirrorHeader    = 16
	mirrorTrailer   = 2
)

// rewriter applies --decap and --erf.
type rewriter struct {
	// link is that of the rewritten frames.
	link        packet.LinkType
	decap, wrap bool
	scratch     []byte
}

func newRewriter(job Job, link packet.LinkType) *rewriter {
	r := &rewriter{link: link, decap: job.Decap && link == packet.LinkERF}
	if job.ERF == ERFAlways && link == packet.LinkEthernet {
		r.link, r.wrap = packet.LinkERF, true
	}
	return r
}

// headerLen is how many bytes of a rewritten frame were not on the wire.
func (r *rewriter) headerLen() int {
	switch {
	case r.wrap:
		return erfLen + erfEthernetPad
	case r.link == packet.LinkERF:
		return erfLen
	default:
		return 0
	}
}

// rewrite points the frames that change at copies, which last until the next call.
func (r *rewriter) rewrite(frames []packet.Frame) {
	if !r.wrap && !r.decap {
		return
	}
	r.scratch = r.scratch[:0]
	for i := range frames {
		f := &frames[i]
		length := max(int(f.Length), len(f.Data))
		if r.wrap {
			r.replace(f, erfTypeEthernet, erfPlain, f.Data, length)
		} else if isMirrored(f.Data) {
			const start = erfLen + mirrorHeader
			end := length - mirrorTrailer
			r.replace(f, erfTypeInfiniBand, erfMirrored, f.Data[start:min(end, len(f.Data))], end-start)
		}
	}
}

func isMirrored(record []byte) bool {
	if len(record) < erfLen+mirrorHeader+mirrorTrailer {
		return false
	}
	lrh := record[erfLen:]
	raw := lrh[1]&3 == 0
	return raw && binary.BigEndian.Uint16(lrh[10:]) == mirrorEtherType
}

// replace makes f an ERF record of data, which was length bytes on the wire.
func (r *rewriter) replace(f *packet.Frame, erfType, flags byte, data []byte, length int) {
	start, header := len(r.scratch), r.headerLen()
	data = data[:min(len(data), math.MaxUint16-header)]
	seconds, nanoseconds := uint64(f.Time)/1e9, uint64(f.Time)%1e9
	b := binary.LittleEndian.AppendUint64(r.scratch, seconds<<32|nanoseconds<<32/1e9)
	b = binary.BigEndian.AppendUint16(append(b, erfType, flags), uint16(header+len(data)))
	b = binary.BigEndian.AppendUint16(append(b, 0, 0), uint16(min(length, math.MaxUint16)))
	b = append(b, "\x00\x00"[:header-erfLen]...)
	b = append(b, data...)
	r.scratch = b
	f.Data, f.Length = r.scratch[start:], uint32(header+length)
}
