package spill

import "math/bits"

// Batch sets values all over an array. It holds them back by region, and then visits one region at a time.
type Batch[T any] struct {
	array *Array[T]
	// The regions begin at from, and have 1<<shift values each.
	from    int64
	shift   int
	regions []*Array[change[T]]
}

type change[T any] struct {
	index int64
	value T
}

// NewBatch begins a Batch, in which no index may be set twice. The array must keep its length until the Flush.
func NewBatch[T any](a *Array[T]) *Batch[T] { return newBatch(a, 0, a.length) }

func newBatch[T any](a *Array[T], from, length int64) *Batch[T] {
	// Each region keeps a page in memory, and several batches may be under way.
	const share = 32
	n := max(2, len(a.store.slots)/share)
	return &Batch[T]{array: a, from: from, shift: bits.Len64(uint64(length) / uint64(n)), regions: make([]*Array[change[T]], n)}
}

// Set replaces value i, at the latest by the Flush.
func (b *Batch[T]) Set(i int64, v T) {
	a := b.array
	if !a.store.crowded || a.pages[i/perPage[T]()].slot != 0 {
		*a.locate(i, true) = v
		return
	}
	region := &b.regions[(i-b.from)>>b.shift]
	if *region == nil {
		*region = NewArray[change[T]](a.store, 0)
	}
	(*region).Append(change[T]{i, v})
}

// Flush sets the values that were held back. The Batch can then be used again.
func (b *Batch[T]) Flush() {
	const share = 4
	a, width := b.array, int64(1)<<b.shift
	fits := width/perPage[T]() <= int64(len(a.store.slots)/share)
	for n, region := range b.regions {
		if region == nil {
			continue
		}
		if fits {
			for _, c := range region.Drain() {
				*a.locate(c.index, true) = c.value
			}
			continue
		}
		finer := newBatch(a, b.from+int64(n)*width, width-1)
		for _, c := range region.Drain() {
			finer.Set(c.index, c.value)
		}
		finer.Flush()
	}
}
