package offheap

import "unsafe"

// Prefetch asks the CPU to fetch a value into its cache, and does not wait for it.
func Prefetch[T any](value *T) { prefetch(unsafe.Pointer(value), unsafe.Sizeof(*value)) }
