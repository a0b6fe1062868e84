// Package offheap reserves large tables outside the Go heap. Only the pages that
// are used take memory, and the garbage collector adds no headroom for them.
package offheap

import "unsafe"

// As returns memory as the values that fit in it. T must hold no pointers.
func As[T any](memory []byte) []T {
	return unsafe.Slice((*T)(unsafe.Pointer(unsafe.SliceData(memory))), len(memory)/int(unsafe.Sizeof(*new(T))))
}
