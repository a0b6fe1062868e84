//go:build amd64 || arm64

package offheap

import "unsafe"

//go:noescape
func prefetch(address unsafe.Pointer, size uintptr)
