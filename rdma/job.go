package rdma

import (
	"bufio"
	"bytes"
	"errors"
	"io"
	"maps"
	"os"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/rocecap/rocecap/packet"
)

// rankVariables are all that is taken from an environment. Launchers nest, and the innermost comes first: torchrun
// under srun leaves the same SLURM_PROCID in every worker of a node. A RANK without torchrun's LOCAL_RANK may have
// been inherited from anywhere, so it comes last.
var rankVariables = []struct{ name, needs, launcher string }{
	{"RANK", "LOCAL_RANK", "torch"},
	{"OMPI_COMM_WORLD_RANK", "", "mpi"},
	{"MV2_COMM_WORLD_RANK", "", "mpi"},
	{"PMIX_RANK", "", "mpi"},
	{"PMI_RANK", "", "mpi"},
	{"SLURM_PROCID", "", "slurm"},
	{"RANK", "", "torch"},
}

// jobIn scans an environment through one small buffer, and keeps only numbers.
func jobIn(environ io.Reader) packet.Job {
	ranks := map[string]int{}
	reader := bufio.NewReader(environ)
	for midEntry := false; ; {
		entry, err := reader.ReadSlice(0)
		name, value, _ := bytes.Cut(bytes.TrimSuffix(entry, []byte{0}), []byte("="))
		if !midEntry && isRankVariable(name) {
			if rank, err := strconv.ParseUint(string(bytes.TrimSpace(value)), 10, 31); err == nil {
				ranks[string(name)] = int(rank)
			}
		}
		if midEntry = errors.Is(err, bufio.ErrBufferFull); err != nil && !midEntry {
			break
		}
	}
	for _, v := range rankVariables {
		rank, set := ranks[v.name]
		if _, accompanied := ranks[v.needs]; set && (accompanied || v.needs == "") {
			return packet.Job{Launcher: v.launcher, Rank: rank}
		}
	}
	return packet.Job{}
}

func isRankVariable(name []byte) bool {
	for _, v := range rankVariables {
		if string(name) == v.name || v.needs != "" && string(name) == v.needs {
			return true
		}
	}
	return false
}

const (
	// environTimeout is how long one listing waits for all the environments that are new to it.
	environTimeout = 250 * time.Millisecond
	// jobExpiry is how long a process that is no longer seen is remembered.
	jobExpiry = time.Minute
	// identifyTimeout is how long Identify waits for a process that is new to it.
	identifyTimeout = 20 * time.Millisecond
	maxCgroup       = 512
)

// jobLookup is the one read of a process's cgroup and environment. The second takes the process's memory lock, which a
// process stuck in a driver can hold forever. So the read runs in its own goroutine, and is never started twice.
type jobLookup struct {
	cgroup            atomic.Pointer[string]
	job               atomic.Pointer[packet.Job]
	done              chan struct{}
	started, lastUsed time.Time
}

var jobLookups = struct {
	sync.Mutex
	byProcess map[process]*jobLookup
	swept     time.Time
}{byProcess: map[process]*jobLookup{}}

// Identify adds the job and the cgroup to what the kernel has just said of a process. started tells it from a later
// one with its pid. If the process is slow to answer, only a later call has them.
func Identify(pid int, command string, started uint64) packet.Owner {
	owner := packet.Owner{PID: pid, Command: command}
	if pid != 0 {
		lookUp(process{pid: pid, started: strconv.FormatUint(started, 10)}).complete(&owner, identifyTimeout)
	}
	return owner
}

func addJobs(qps []packet.QP, owners processes) {
	lookups := map[int]*jobLookup{}
	for i := range qps {
		if pid := qps[i].PID; pid != 0 && lookups[pid] == nil {
			lookups[pid] = lookUp(owners[pid])
		}
	}
	for i := range qps {
		if lookup := lookups[qps[i].PID]; lookup != nil {
			lookup.complete(&qps[i].Owner, environTimeout)
		}
	}
}

func lookUp(p process) *jobLookup {
	jobLookups.Lock()
	defer jobLookups.Unlock()
	now := time.Now()
	lookup := jobLookups.byProcess[p]
	if lookup == nil {
		lookup = &jobLookup{done: make(chan struct{}), started: now}
		jobLookups.byProcess[p] = lookup
		go lookup.read(procFile(p.pid, "environ"), procFile(p.pid, "cgroup"))
	}
	if lookup.lastUsed = now; now.Sub(jobLookups.swept) > jobExpiry {
		jobLookups.swept = now
		maps.DeleteFunc(jobLookups.byProcess, func(_ process, l *jobLookup) bool { return now.Sub(l.lastUsed) > jobExpiry })
	}
	return lookup
}

func (l *jobLookup) read(environPath, cgroupPath string) {
	defer close(l.done)
	cgroups, _ := os.ReadFile(cgroupPath) // The process may have ended.
	l.cgroup.Store(new(cgroupIn(string(cgroups))))
	if environ, err := os.Open(environPath); err == nil { // another user's is closed to all but root
		l.job.Store(new(jobIn(environ)))
		_ = environ.Close()
	}
}

// cgroupIn returns the longest path, since version 1 has one for each controller. It gives "" for the root.
func cgroupIn(cgroups string) (longest string) {
	for line := range strings.Lines(cgroups) {
		if fields := strings.SplitN(strings.TrimSuffix(line, "\n"), ":", 3); len(fields) == 3 && len(fields[2]) > max(len(longest), 1) {
			longest = fields[2]
		}
	}
	return strings.Clone(longest[:min(len(longest), maxCgroup)])
}

// complete waits for the read until it is as old as patience.
func (l *jobLookup) complete(owner *packet.Owner, patience time.Duration) {
	if left := patience - time.Since(l.started); left > 0 && l.job.Load() == nil {
		select {
		case <-l.done:
		case <-time.After(left):
		}
	}
	if cgroup := l.cgroup.Load(); cgroup != nil {
		owner.Cgroup = *cgroup
	}
	if job := l.job.Load(); job != nil {
		owner.Job = *job
	}
}
