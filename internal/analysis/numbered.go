package analysis

import "encoding/binary"

const numberedBits = 14

// numberedFrames holds fingerprints of the latest frames with an IPv4 identification: nearly all of the last 30,000.
// A sender that counts in that field gives a retransmission a new one, so a repeat is a copy however late it comes.
type numberedFrames [1 << numberedBits][8]uint32

// repeats reports whether the frame is held, and otherwise adds it. Unless the field is
// known to count, a match is used up, so that a constant in it cannot hide every retry.
func (n *numberedFrames) repeats(key *flowKey, identity uint64, counting bool) bool {
	const odd = 0x9e3779b97f4a7c15
	h := binary.LittleEndian.Uint64(key.src[8:]) * odd
	h = (h ^ h>>32 ^ binary.LittleEndian.Uint64(key.dst[8:])) * odd
	h = (h ^ h>>32 ^ uint64(key.qpn) ^ uint64(key.source)<<32) * odd
	h = (h ^ h>>32 ^ identity) * odd
	h = (h ^ h>>32) * odd
	bucket, mark := &n[h>>(64-numberedBits)], uint32(h>>16)|1
	for i, held := range bucket {
		if held == mark {
			if !counting {
				bucket[i] = 0
			}
			return true
		}
	}
	*bucket = [8]uint32{mark, bucket[0], bucket[1], bucket[2], bucket[3], bucket[4], bucket[5], bucket[6]}
	return false
}

// isNumberedCopy reports whether the IPv4 identification shows a frame of f to be a copy.
func (a *Analyzer) isNumberedCopy(f *flow, seen *sighting, port uint16) bool {
	if seen.ipID == 0 && !f.countingID {
		return false
	}
	// The port sets apart a new connection that starts with the numbers of an old one.
	if !a.numbered.repeats(&f.key, seen.identity^uint64(port)*0xd6e8feb86659fd93, f.countingID) {
		return false
	}
	if !f.countingID && f.stored == 1 && !f.firstCopied {
		f.firstCopied = true // One frame cannot show whether the field counts.
		return true
	}
	return f.countingID
}
