package rdma

import (
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/rocecap/rocecap/packet"
)

var procRoot = "/proc"

func procFile(pid int, name string) string { return filepath.Join(procRoot, strconv.Itoa(pid), name) }

// process tells one process from a later one with the same pid.
type process struct {
	pid     int
	command string
	started string
}

// processes remembers, for one listing, the process of each thread.
type processes map[int]process

// of returns the owner of a resource, which is zero if the kernel names none.
func (known processes) of(entry attributes) packet.Owner {
	if module := entry.text(attrModule); module != "" {
		return packet.Owner{Kernel: true, Command: module}
	}
	p := known.ofThread(int(entry.number(attrPID)))
	return packet.Owner{PID: p.pid, Command: p.command}
}

// ofThread reads only files that do not wait for the process's memory.
func (known processes) ofThread(tid int) process {
	p, ok := known[tid]
	if ok || tid == 0 {
		return p
	}
	pid := threadGroup(tid)
	if p, ok = known[pid]; !ok {
		p = readProcess(pid)
	}
	known[tid], known[pid] = p, p
	return p
}

func threadGroup(tid int) int {
	for line := range strings.Lines(attribute(procFile(tid, "status"))) {
		if value, ok := strings.CutPrefix(line, "Tgid:"); ok {
			if pid, err := strconv.Atoi(strings.TrimSpace(value)); err == nil {
				return pid
			}
		}
	}
	return tid
}

// readProcess gives only the pid of a process that has ended or is hidden.
func readProcess(pid int) process {
	p := process{pid: pid}
	comm, _ := os.ReadFile(procFile(pid, "comm"))
	p.command = strings.TrimSuffix(string(comm), "\n")
	// The name within stat can hold anything, parentheses too.
	const startTime = 19
	stat := attribute(procFile(pid, "stat"))
	if fields := strings.Fields(stat[strings.LastIndexByte(stat, ')')+1:]); len(fields) > startTime {
		p.started = fields[startTime]
	}
	return p
}

// IsRunning reports whether a process has that pid.
func IsRunning(pid int) bool { return exists(procFile(pid, "comm")) }
