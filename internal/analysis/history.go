package analysis

import (
	"slices"
	"sort"

	"github.com/rocecap/rocecap/roce"
)

const (
	psnMask = 1<<24 - 1
	// maxWindow is the furthest that a PSN moves within one conversation, READs aside.
	maxWindow      = 1 << 16
	minMTU, maxMTU = 256, 4096
	unknownLength  = 1<<32 - 1
)

// distance returns how far the PSN to is ahead of from, by the shorter way round.
func distance(from, to uint32) int64 { return int64(int32((to-from)<<8) >> 8) }

// extend returns the number nearest to near that has psn as its low 24 bits.
func extend(near int64, psn uint32) int64 { return near + distance(uint32(near), psn) }

func wire(psn int64) uint32 { return uint32(psn) & psnMask }

// sent is the first transmission of a request.
type sent struct {
	moment
	psn     int64
	size    uint32 // of the payload, or of all that a READ asks for
	rkey    uint32
	opcode  roce.Opcode
	asksAck bool
}

func (s *sent) isRead() bool { return s.opcode.Operation() == roce.OpReadRequest }

// history holds a flow's latest requests, in order of PSN. It grows while they are unanswered.
type history struct {
	ring []sent
	// Requests from oldest to total are held, and those from open on are unanswered.
	oldest, open, total int
}

const (
	freeHistory     = 16
	unheardHistory  = 256
	longestHistory  = 8192
	shortestHistory = 2
)

func (h *history) at(i int) *sent { return &h.ring[i&(len(h.ring)-1)] }

// push makes room for a request. Growth past freeHistory is taken from spare.
func (h *history) push(limit int, spare *int) *sent {
	if n := len(h.ring); h.total-h.oldest == n {
		if n < freeHistory || h.open == h.oldest && n < limit && *spare >= n {
			if n >= freeHistory {
				*spare -= n
			}
			old := *h
			h.ring = make([]sent, max(2*n, shortestHistory))
			for i := h.oldest; i < h.total; i++ {
				*h.at(i) = *old.at(i)
			}
		} else {
			h.oldest++
			h.open = max(h.open, h.oldest)
		}
	}
	h.total++
	return h.at(h.total - 1)
}

// find returns the request that has the PSN, or the READ that may span it.
func (h *history) find(psn int64) *sent {
	i := h.open
	if i == h.total || h.at(i).psn != psn {
		i = h.oldest + sort.Search(h.total-h.oldest, func(i int) bool { return h.at(h.oldest+i).psn > psn }) - 1
	}
	if i < h.oldest {
		return nil
	}
	if s := h.at(i); s.psn == psn || s.isRead() && psn < s.psn+framesFor(s.size, minMTU) {
		return s
	}
	return nil
}

func framesFor(length uint32, mtu int) int64 {
	return max(1, (int64(length)+int64(mtu)-1)/int64(mtu))
}

// holes are the PSNs that were passed over and have not turned up.
type holes struct {
	open []hole
	// forgotten counts the PSNs of holes for which there was no more room.
	forgotten uint64
}

type hole struct{ from, to int64 }

const maxHoles = 64

func (h *holes) add(from, to int64) {
	if len(h.open) >= maxHoles {
		h.forgotten += uint64(h.open[0].to - h.open[0].from)
		h.open = slices.Delete(h.open, 0, 1)
	}
	h.open = append(h.open, hole{from, to})
}

// fill takes span PSNs from psn on out of the hole that holds psn, and reports whether there was one.
func (h *holes) fill(psn, span int64) bool {
	for i := len(h.open) - 1; i >= 0 && psn < h.open[i].to; i-- {
		old := h.open[i]
		if psn < old.from {
			continue
		}
		h.open = slices.Delete(h.open, i, i+1)
		if psn+span < old.to && len(h.open) < 2*maxHoles {
			h.open = slices.Insert(h.open, i, hole{psn + span, old.to})
		}
		if old.from < psn {
			h.open = slices.Insert(h.open, i, hole{old.from, psn})
		}
		return true
	}
	return false
}

// below counts the missing PSNs that are less than limit.
func (h *holes) below(limit int64) uint64 {
	n := h.forgotten
	for _, o := range h.open {
		n += uint64(max(0, min(o.to, limit)-o.from))
	}
	return n
}
