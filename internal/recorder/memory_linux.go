package recorder

import "golang.org/x/sys/unix"

// reserve returns zeroed memory that the garbage collector neither scans nor counts.
func reserve(size int) ([]byte, error) {
	memory, err := unix.Mmap(-1, 0, size, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS)
	if err == nil {
		_ = unix.Madvise(memory, unix.MADV_HUGEPAGE) // only a matter of speed
	}
	return memory, err
}

func release(memory []byte) { _ = unix.Munmap(memory) }
