package recorder

import (
	"slices"
	"time"

	"github.com/rocecap/rocecap/internal/flow"
	"github.com/rocecap/rocecap/internal/source/numa"
	"github.com/rocecap/rocecap/packet"
	"github.com/rocecap/rocecap/roce"
)

const (
	// A job is large enough that waking a worker costs little beside it, and small enough to stay in the cache.
	jobFrames, jobBytes = 2048, packet.MaxLength
	// jobsAhead may wait for a worker before the recorder's owner waits too. The source's buffer then takes up the slack.
	jobsAhead = 4
	// fewFrames are added more quickly than an idle worker wakes.
	fewFrames = 64
)

// worker runs a shard on a goroutine of its own. The shard is that goroutine's while any job is pending, and otherwise the owner's.
type worker struct {
	// filling is the job that has not been handed over yet, or nil.
	filling *job
	spare   []*job
	pending int
	// jobs and done are nil while there is no goroutine.
	jobs, done chan *job
}

// job is copies of a shard's next frames, as the source takes its own back at the next read.
type job struct {
	frames []queuedFrame
	data   []byte
	losses []queuedLoss
	// order and newest are the recorder's when the job was handed over.
	order  uint64
	newest int64
	// found goes back to the owner.
	found findings
}

// queuedFrame has its bytes next in the job's data. Those that were copied include the headers, even if fewer are kept.
type queuedFrame struct {
	time                     int64
	order                    uint64
	length, dropped, filters uint32
	copied, kept             uint32
	iface                    uint16
	link                     packet.LinkType
	direction                packet.Direction
}

// queuedLoss comes before the job's frame with that index.
type queuedLoss struct {
	loss
	before int
}

func (w *worker) job() *job {
	if w.filling != nil {
		return w.filling
	}
	if n := len(w.spare); n > 0 {
		w.filling, w.spare = w.spare[n-1], w.spare[:n-1]
	} else {
		w.filling = &job{frames: make([]queuedFrame, 0, jobFrames), data: make([]byte, 0, jobBytes)}
	}
	return w.filling
}

func (r *Recorder) queueFrame(s *shard, f *packet.Frame, link packet.LinkType, p *roce.Packet) {
	data := f.Data[:min(len(f.Data), packet.MaxLength)]
	kept := len(data)
	if headers := p.Headers(); len(headers) > kept {
		data = headers
	}
	j := s.worker.job()
	if len(j.frames) == jobFrames || len(j.data)+len(data) > jobBytes {
		j.order, j.newest = r.order-1, f.Time
		r.submit(s)
		j = s.worker.job()
	}
	j.data, j.frames = append(j.data, data...), j.frames[:len(j.frames)+1]
	q := &j.frames[len(j.frames)-1]
	q.time, q.order, q.length, q.dropped, q.filters = f.Time, r.order, f.Length, f.Dropped, f.Filters
	q.copied, q.kept, q.iface, q.link, q.direction = uint32(len(data)), uint32(kept), f.Interface, link, f.Direction
	r.load.sample(r.order, p, kept)
}

func (r *Recorder) queueLoss(s *shard, l loss) {
	j := s.worker.job()
	j.losses = append(j.losses, queuedLoss{l, len(j.frames)})
}

// handOver starts the shard on all that it has been given so far.
func (r *Recorder) handOver(s *shard) {
	j := s.worker.job()
	j.order, j.newest = r.order, r.counts.Newest
	r.submit(s)
}

func (r *Recorder) submit(s *shard) {
	w, j := &s.worker, s.worker.filling
	w.filling = nil
	if r.reap(w, jobsAhead); w.pending == 0 && len(j.frames) < fewFrames {
		s.run(j)
		r.finish(w, j)
		return
	}
	if w.jobs == nil {
		w.jobs, w.done = make(chan *job, jobsAhead+1), make(chan *job, jobsAhead+1)
		go s.work(w.jobs, w.done, r.node, &r.shared)
	}
	w.pending++
	w.jobs <- j
}

// reap takes back the jobs that are done, and waits for more until no more than most are pending.
func (r *Recorder) reap(w *worker, most int) {
	for ; w.pending > most || len(w.done) > 0; w.pending-- {
		select {
		case j := <-w.done:
			r.finish(w, j)
		default:
			began := time.Now()
			r.finish(w, <-w.done)
			r.load.waited += time.Since(began)
		}
	}
}

func (r *Recorder) finish(w *worker, j *job) {
	r.found.takeFrom(&j.found)
	j.frames, j.data, j.losses = j.frames[:0], j.data[:0], j.losses[:0]
	w.spare = append(w.spare, j)
}

// drain returns once the shard has added all that it was given before the frame that is being added.
func (r *Recorder) drain(s *shard) {
	if j := s.worker.filling; j != nil {
		j.order, j.newest = r.order-1, r.counts.Newest
		r.submit(s)
	}
	r.reap(&s.worker, 0)
}

// stillShards returns the shards once they have added and published all that they were given. They are then the caller's.
func (r *Recorder) stillShards() []*shard {
	for _, s := range r.shards {
		if s.worker.filling != nil {
			r.handOver(s)
		}
	}
	for _, s := range r.shards {
		r.reap(&s.worker, 0)
		s.publish(r.order, r.counts.Newest)
	}
	return r.shards
}

// collect gathers what has been found so far, and waits for no worker.
func (r *Recorder) collect() {
	for _, s := range r.shards {
		if r.reap(&s.worker, s.worker.pending); s.worker.pending == 0 {
			r.found.takeFrom(&s.found)
		}
	}
}

// stop ends the goroutine, which must have no job.
func (w *worker) stop() {
	if w.jobs != nil {
		close(w.jobs)
		w.jobs, w.done = nil, nil
	}
}

func (r *shard) work(jobs <-chan *job, done chan<- *job, node *numa.Node, readers *shared) {
	defer node.Enter()()
	for j := range jobs {
		r.run(j)
		readers.announce()
		done <- j
	}
}

// run parses the frames again, which costs less than moving what was parsed from one core's cache to another's.
func (r *shard) run(j *job) {
	var packets [flow.PrefetchGroup]roce.Packet
	var f packet.Frame
	data, losses, index := j.data, j.losses, 0
	for group := range slices.Chunk(j.frames, len(packets)) {
		rest := data
		for i := range group {
			packets[i].ParseWrapped(group[i].link, rest[:group[i].copied])
			rest = rest[group[i].copied:]
		}
		r.prefetch(packets[:len(group)])
		for i := range group {
			for ; len(losses) > 0 && losses[0].before == index; losses = losses[1:] {
				losses[0].addTo(r)
			}
			q := &group[i]
			f.Data, f.Time, f.Length, f.Dropped, f.Filters, f.Interface, f.Direction = data[:q.kept], q.time, q.length, q.dropped, q.filters, q.iface, q.direction
			r.add(&f, q.link, &packets[i], q.order)
			data, index = data[q.copied:], index+1
		}
	}
	for i := range losses {
		losses[i].addTo(r)
	}
	r.publish(j.order, j.newest)
	j.found.takeFrom(&r.found)
}
