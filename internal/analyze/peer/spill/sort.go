package spill

import (
	"slices"

	"github.com/rocecap/rocecap/internal/flow/offheap"
)

// Sort puts the values in order. Equal ones may change places, and compare must not use the Store.
func (a *Array[T]) Sort(compare func(x, y T) int) {
	// Runs are whole pages, so that merging can give back each page that it has read.
	width := int64(len(a.store.sorting)/pageSize) * perPage[T]()
	buffer := offheap.As[T](a.store.sorting)
	inOrder := true
	for from := int64(0); from < a.length; from += width {
		run := buffer[:min(width, a.length-from)]
		for i := range run {
			run[i] = a.At(from + int64(i))
		}
		if !slices.IsSortedFunc(run, compare) {
			slices.SortFunc(run, compare)
			for i, v := range run {
				a.Set(from+int64(i), v)
			}
		}
		inOrder = inOrder && (from == 0 || compare(a.At(from-1), run[0]) <= 0)
	}
	// Each run that is being merged keeps a page in memory.
	const share = 4
	for ways := int64(len(a.store.slots) / share); !inOrder && width < a.length; width *= ways {
		merged := NewArray[T](a.store, 0)
		for from := int64(0); from < a.length; from += width * ways {
			a.merge(merged, from, min(from+width*ways, a.length), width, compare)
		}
		a.Free()
		a.adopt(merged)
	}
}

// adopt takes over the pages of another array.
func (a *Array[T]) adopt(other *Array[T]) {
	*a = *other
	for _, at := range a.pages {
		if at.slot != 0 {
			a.store.slots[at.slot-1].owner = &a.pages
		}
	}
}

// run is what is left of a sorted stretch: its first value, and the indexes of the others.
type run[T any] struct {
	head      T
	next, end int64
}

// merge moves the sorted runs of the given width in [from, to) to the end of another array.
func (a *Array[T]) merge(merged *Array[T], from, to, width int64, compare func(x, y T) int) {
	var heap []run[T]
	for ; from < to; from += width {
		heap = append(heap, run[T]{a.take(from), from + 1, min(from+width, to)})
	}
	slices.SortFunc(heap, func(x, y run[T]) int { return compare(x.head, y.head) })
	for len(heap) > 0 {
		top := &heap[0]
		if merged.Append(top.head); top.next < top.end {
			top.head, top.next = a.take(top.next), top.next+1
		} else {
			*top, heap = heap[len(heap)-1], heap[:len(heap)-1]
		}
		siftDown(heap, compare)
	}
}

// siftDown restores a heap whose first run has changed.
func siftDown[T any](heap []run[T], compare func(x, y T) int) {
	for parent, child := 0, 1; child < len(heap); parent, child = child, 2*child+1 {
		if child+1 < len(heap) && compare(heap[child+1].head, heap[child].head) < 0 {
			child++
		}
		if compare(heap[parent].head, heap[child].head) <= 0 {
			return
		}
		heap[parent], heap[child] = heap[child], heap[parent]
	}
}
