package offheap

import "golang.org/x/sys/unix"

// UseHugePages makes random access to reserved memory faster. It then fills up 2 MiB at a time.
func UseHugePages(memory []byte) {
	_ = unix.Madvise(memory, unix.MADV_HUGEPAGE) // A refusal costs only speed.
}
