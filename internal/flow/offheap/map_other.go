//go:build !unix

package offheap

// Reserve returns size bytes of zeros. On this system they come from the heap after all.
func Reserve(size int) ([]byte, error) { return make([]byte, size), nil }

// Release gives back what Reserve returned.
func Release([]byte) {}
