//go:build unix

package offheap

import "golang.org/x/sys/unix"

// Reserve returns size bytes of zeros.
func Reserve(size int) ([]byte, error) {
	return unix.Mmap(-1, 0, size, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANON)
}

// Release gives back what Reserve returned.
func Release(memory []byte) {
	_ = unix.Munmap(memory) // It fails only for memory that is not mapped.
}
