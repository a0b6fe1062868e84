package lab

import (
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"time"

	"golang.org/x/sys/unix"
)

// awaitTurn holds the guests of all processes to one for each CPU, so that a guest's timers, and its time limit,
// are not spent waiting for the others.
func (i Image) awaitTurn() (done func(), err error) {
	for slot := 0; ; slot = (slot + 1) % runtime.NumCPU() {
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
