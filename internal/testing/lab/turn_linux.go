package lab

import (
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"time"

	"golang.org/x/sys/unix"
)

// awaitTurn limits the guests of all processes to one for each CPU, so that their timers do not run out while they
// wait for each other. It also limits them to half of the host's memory, but always allows one.
func (i Image) awaitTurn() (done func(), err error) {
	var host unix.Sysinfo_t
	if err := unix.Sysinfo(&host); err != nil {
		return nil, err
	}
	hostMiB := int(uint64(host.Totalram) * uint64(host.Unit) >> 20) //nolint:unconvert // Totalram has 32 bits on some systems
	slots := max(1, min(runtime.NumCPU(), hostMiB/2/guestMiB))
	for slot := 0; ; slot = (slot + 1) % slots {
		lock, err := os.Create(filepath.Join(filepath.Dir(i.dir), fmt.Sprintf("turn-%d.lock", slot)))
		if err != nil {
			return nil, err
		}
		if unix.Flock(int(lock.Fd()), unix.LOCK_EX|unix.LOCK_NB) == nil {
			return func() { _ = lock.Close() }, nil
		}
		_ = lock.Close()
		time.Sleep(50 * time.Millisecond)
	}
}
