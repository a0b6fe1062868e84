package ring

import "math"

// head is a ring, and the time of its next record.
type head struct {
	time int64
	ring *ringbuf
}

// heads is a min-heap by time. container/heap would add indirect calls to every frame.
type heads []head

func (h heads) order() {
	for i := len(h)/2 - 1; i >= 0; i-- {
		h.sink(i)
	}
}

// secondTime is the earliest time among all but the first.
func (h heads) secondTime() int64 {
	second := int64(math.MaxInt64)
	for _, child := range h[1:min(len(h), 3)] {
		second = min(second, child.time)
	}
	return second
}

func (h heads) advanceFirst(time int64) {
	h[0].time = time
	h.sink(0)
}

func (h *heads) dropFirst() {
	last := len(*h) - 1
	(*h)[0] = (*h)[last]
	*h = (*h)[:last]
	h.sink(0)
}

func (h heads) sink(i int) {
	for child := 2*i + 1; child < len(h); i, child = child, 2*child+1 {
		if child+1 < len(h) && h[child+1].time < h[child].time {
			child++
		}
		if h[i].time <= h[child].time {
			return
		}
		h[i], h[child] = h[child], h[i]
	}
}
