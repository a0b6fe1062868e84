//go:build !linux

package offheap

// UseHugePages does nothing on this system.
func UseHugePages([]byte) {}
