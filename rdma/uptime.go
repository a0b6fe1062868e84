package rdma

import (
	"path/filepath"
	"strconv"
	"strings"
	"time"
)

// Booted returns when the host started, or the zero time if that is unknown.
func Booted() time.Time {
	seconds, _, _ := strings.Cut(attribute(filepath.Join(procRoot, "uptime")), " ")
	uptime, err := time.ParseDuration(seconds + "s")
	if err != nil {
		return time.Time{}
	}
	return time.Now().Add(-uptime)
}

// Started returns when the process with that pid started, or false if there is none.
func Started(pid int) (time.Time, bool) {
	const tick = 10 * time.Millisecond // USER_HZ
	ticks, err := strconv.ParseInt(readProcess(pid).started, 10, 64)
	return Booted().Add(time.Duration(ticks) * tick), err == nil
}
