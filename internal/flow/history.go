package flow

import "sort"

// history holds a flow's latest requests, in order of PSN. It grows while they are unanswered.
type history struct {
	ring []Sent
	// Requests from oldest to total are held, and those from open on are unanswered.
	oldest, open, total int
}

// A history always may have shortHistory requests, unheardHistory until answers are seen, and then longestHistory.
const shortHistory, unheardHistory, longestHistory = 16, 256, 8192

func (f *Flow) historyLimit() int {
	switch {
	case f.is(heard):
		return longestHistory
	case f.is(reliable):
		return unheardHistory
	default:
		return shortHistory
	}
}

func (h *history) at(i int) *Sent { return &h.ring[i&(len(h.ring)-1)] }

// push makes room for a request. Growth past shortHistory is taken from spare.
func (h *history) push(limit int, spare *int) *Sent {
	if n := len(h.ring); h.total-h.oldest == n {
		if n < shortHistory || h.open == h.oldest && n < limit && *spare >= n {
			if n >= shortHistory {
				*spare -= n
			}
			old := *h
			h.ring = make([]Sent, max(2*n, 2))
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

// insert adds a request that came after later ones.
func (h *history) insert(s Sent, limit int, spare *int) {
	*h.push(limit, spare) = s
	i := h.total - 1
	for ; i > h.oldest && h.at(i-1).psn > s.psn; i-- {
		*h.at(i) = *h.at(i - 1)
	}
	if *h.at(i) = s; i < h.open {
		h.open++
	}
}

// find returns the request that covers the PSN, or nil.
func (h *history) find(psn int32) *Sent {
	i := h.open
	if i == h.total || h.at(i).psn != psn {
		i = h.oldest + sort.Search(h.total-h.oldest, func(i int) bool { return h.at(h.oldest+i).psn > psn }) - 1
	}
	if i < h.oldest || !h.at(i).covers(psn) {
		return nil
	}
	return h.at(i)
}

func (t *Tracker) oldest(f *Flow) Sent {
	return Sent{Moment: t.moment(f.oldest), psn: f.oldestPSN, Size: f.oldestSize, Opcode: f.oldestOp}
}

// original returns the first transmission of the request that covers a PSN, if that is still known.
func (t *Tracker) original(f *Flow, psn int32) (Sent, bool) {
	if d := t.detailOf(f); d != nil {
		if s := d.history.find(psn); s != nil {
			return *s, true
		}
	}
	if s := t.oldest(f); f.oldest != (stamp{}) && (s.psn == psn || f.detail == 0 && s.covers(psn) && psn < s.psn+f.span(s.Opcode, s.Size)) {
		return s, true
	}
	return Sent{}, false
}
