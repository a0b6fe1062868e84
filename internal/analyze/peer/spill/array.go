package spill

import (
	"iter"
	"unsafe"
)

// Array is a sequence of values in a Store. T must hold no pointers.
type Array[T any] struct {
	store  *Store
	pages  pages
	length int64
}

// NewArray returns an array of so many zeros.
func NewArray[T any](s *Store, length int64) *Array[T] {
	n := perPage[T]()
	return &Array[T]{store: s, pages: make(pages, (length+n-1)/n), length: length}
}

func perPage[T any]() int64 {
	var v T
	return pageSize / int64(unsafe.Sizeof(v))
}

// Len returns the number of values.
func (a *Array[T]) Len() int64 { return a.length }

// locate returns the place of a value in memory, which holds until the next access to the Store.
func (a *Array[T]) locate(i int64, write bool) *T {
	if uint64(i) >= uint64(a.length) {
		panic("spill: index out of range")
	}
	// With the size as a constant, the compiler needs no division.
	var v T
	size := uint64(unsafe.Sizeof(v))
	s, page, within := a.store, uint64(i)/(pageSize/size), uint64(i)%(pageSize/size)
	at := a.pages[page].slot - 1
	if at < 0 {
		at = s.fetch(&a.pages, int(page))
	}
	slot := &s.slots[at]
	if slot.used = true; write {
		slot.dirty = true
	}
	return (*T)(unsafe.Pointer(&s.memory[uint64(at)*pageSize+within*size]))
}

// At returns value i.
func (a *Array[T]) At(i int64) T { return *a.locate(i, false) }

// Set replaces value i.
func (a *Array[T]) Set(i int64, v T) { *a.locate(i, true) = v }

// Append adds a value at the end.
func (a *Array[T]) Append(v T) {
	if a.length == int64(len(a.pages))*perPage[T]() {
		a.pages = append(a.pages, place{})
	}
	a.length++
	*a.locate(a.length-1, true) = v
}

// Clear empties the array. It keeps one page, so that filling it again and again with a few values is cheap.
func (a *Array[T]) Clear() { a.truncate(min(1, len(a.pages))) }

// Free empties the array, and gives back all its room.
func (a *Array[T]) Free() { a.truncate(0) }

func (a *Array[T]) truncate(keep int) {
	for page := keep; page < len(a.pages); page++ {
		a.store.discard(&a.pages[page])
	}
	a.pages, a.length = a.pages[:keep], 0
}

// All yields the values in order, with their indexes.
func (a *Array[T]) All() iter.Seq2[int64, T] {
	return func(yield func(int64, T) bool) {
		for i := range a.length {
			if !yield(i, a.At(i)) {
				return
			}
		}
	}
}

// Drain is All, but gives back the room of the values as it goes, and leaves the array empty.
func (a *Array[T]) Drain() iter.Seq2[int64, T] {
	return func(yield func(int64, T) bool) {
		for i := range a.length {
			if !yield(i, a.take(i)) {
				break
			}
		}
		a.Free()
	}
}

// take returns value i, and discards its page if it is the last there.
func (a *Array[T]) take(i int64) T {
	v := *a.locate(i, false)
	if n := perPage[T](); (i+1)%n == 0 {
		a.store.discard(&a.pages[i/n])
	}
	return v
}

// Search returns the first index in [from, to) whose value has reached what is sought, or else to. The values must be in that order.
func (a *Array[T]) Search(from, to int64, reached func(T) bool) int64 {
	for from < to {
		if middle := from + (to-from)/2; reached(a.At(middle)) {
			to = middle
		} else {
			from = middle + 1
		}
	}
	return from
}
