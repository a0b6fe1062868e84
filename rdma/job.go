package rdma

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"io"
	"maps"
	"os"
	"strconv"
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
)

// jobLookup is the one read of a process's environment. The read takes the process's memory lock, which a process
// stuck in a driver can hold forever. So it runs in its own goroutine, and is never started twice.
type jobLookup struct {
	job atomic.Pointer[packet.Job]
	// settled is done once the read has ended or has taken too long.
	settled  context.Context
	lastUsed time.Time
}

var jobLookups = struct {
	sync.Mutex
	byProcess map[process]*jobLookup
}{byProcess: map[process]*jobLookup{}}

func addJobs(qps []packet.QP, owners processes) {
	jobs := map[int]packet.Job{}
	for pid, lookup := range startLookups(qps, owners) {
		jobs[pid] = lookup.wait()
	}
	for i := range qps {
		qps[i].Job = jobs[qps[i].PID]
	}
}

func startLookups(qps []packet.QP, owners processes) map[int]*jobLookup {
	jobLookups.Lock()
	defer jobLookups.Unlock()
	now := time.Now()
	lookups := map[int]*jobLookup{}
	for i := range qps {
		pid := qps[i].PID
		if pid == 0 || lookups[pid] != nil {
			continue
		}
		lookup := jobLookups.byProcess[owners[pid]]
		if lookup == nil {
			lookup = readJob(procFile(pid, "environ"))
			jobLookups.byProcess[owners[pid]] = lookup
		}
		lookup.lastUsed = now
		lookups[pid] = lookup
	}
	maps.DeleteFunc(jobLookups.byProcess, func(_ process, l *jobLookup) bool { return now.Sub(l.lastUsed) > jobExpiry })
	return lookups
}

func readJob(path string) *jobLookup {
	settled, settle := context.WithTimeout(context.Background(), environTimeout)
	l := &jobLookup{settled: settled}
	go func() {
		defer settle()
		if environ, err := os.Open(path); err == nil { // another user's is closed to all but root
			l.job.Store(new(jobIn(environ)))
			_ = environ.Close()
		}
	}()
	return l
}

func (l *jobLookup) wait() packet.Job {
	<-l.settled.Done()
	if job := l.job.Load(); job != nil {
		return *job
	}
	return packet.Job{}
}
