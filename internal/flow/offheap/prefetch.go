package offheap

import "unsafe"

// Prefetch asks the CPU for the start of a value, and does not wait for it.
func Prefetch[T any](value *T) { prefetch(unsafe.Pointer(value)) }

// PrefetchAll is Prefetch for the whole of a value of 129 to 192 bytes.
func PrefetchAll[T any](value *T) { prefetchAll(unsafe.Pointer(value), unsafe.Sizeof(*value)) }
