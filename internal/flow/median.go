package flow

import "time"

// Median returns the P50 of Latency, without allocating. It is 0 if the histogram is empty.
func (h *Histogram) Median() time.Duration {
	rank := (h.count + 1) / 2
	for i, n := range h.counts {
		if n >= rank && n > 0 {
			from, to := h.bucketStart(int(h.base)+i), h.bucketStart(int(h.base)+i+1)
			return min(max(from+(to-from)/2, h.least), h.most)
		}
		rank -= n
	}
	return 0
}

// Reset empties the histogram, and keeps its memory.
func (h *Histogram) Reset() { *h = Histogram{counts: h.counts[:0], Fine: h.Fine} }
