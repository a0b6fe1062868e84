package nvmeof

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/rocecap/rocecap/internal/analyze/finding"

	"github.com/rocecap/rocecap/internal/analyze/conn"
	"github.com/rocecap/rocecap/internal/capfile"
)

// Error is the finding for a command that failed or never completed.
const Error finding.Kind = "nvme-error"

const maxFindingFrames = 16

// failure is the commands of one kind that ended alike between two hosts: one finding.
type failure struct {
	host   conn.Sender
	first  Command
	time   int64
	count  uint64
	frames []uint64
}

func byFrame(a, b Command) int { return cmp.Compare(a.Frame, b.Frame) }

func (d *Decoder) complete(q *queue, s *submission, status uint16, r *capfile.Record) {
	d.release(q, s.id)
	t := d.tally(s.kind)
	q.Completed++
	t.Completed++
	var latency time.Duration
	if s.kind != (kind{adminSet, opEventRequest}) { // which waits for an event, however long
		latency = time.Duration(max(r.Time-s.time, 0))
		if latency > 0 { // Otherwise the clock stepped back, or is too coarse.
			t.latency.Add(latency)
		}
	}
	if !failed(status) {
		t.Bytes += uint64(s.bytes)
	}

	sum := &d.summary
	early := s.frame <= sum.First[len(sum.First)-1].Frame
	slow := latency > 0 && (len(sum.Slowest) < maxSlowest || latency > sum.Slowest[maxSlowest-1].Latency)
	if !early && !slow && !failed(status) {
		return
	}
	c := q.describe(s, statusName(s.set, status))
	c.CompletionFrame, c.Status, c.Latency = r.Number, status, latency
	if i, found := slices.BinarySearchFunc(sum.First, c, byFrame); found {
		sum.First[i] = c
	}
	if slow {
		sum.Slowest = append(sum.Slowest, c)
		slices.SortStableFunc(sum.Slowest, func(a, b Command) int { return cmp.Compare(b.Latency, a.Latency) })
		sum.Slowest = sum.Slowest[:min(len(sum.Slowest), maxSlowest)]
	}
	if failed(status) {
		q.Failed++
		t.Failed++
		d.report(&sum.Failures, q, c, s.time)
	}
}

// report lists a command that failed or never completed, and counts it towards a finding.
func (d *Decoder) report(list *[]Command, q *queue, c Command, at int64) {
	if len(*list) < maxListed {
		*list = append(*list, c)
	}
	i := slices.IndexFunc(d.failures, func(f *failure) bool {
		return f.first.Status == c.Status && f.first.Name == c.Name && f.first.Host == c.Host && f.first.Target == c.Target
	})
	if i < 0 {
		if i = len(d.failures); i == maxListed {
			return
		}
		d.failures = append(d.failures, &failure{host: q.host, first: c, time: at})
	}
	f := d.failures[i]
	f.count++
	if len(f.frames) < maxFindingFrames {
		f.frames = append(f.frames, c.Frame)
		if c.CompletionFrame != 0 {
			f.frames = append(f.frames, c.CompletionFrame)
		}
	}
}

// retire settles the open commands of a queue, and adds the queue to the summary.
func (d *Decoder) retire(q *queue, how conn.Ending) {
	delete(d.queues, q.connection)
	d.pending -= len(q.pending)
	for _, s := range slices.SortedFunc(maps.Values(q.pending), func(a, b submission) int { return cmp.Compare(a.frame, b.frame) }) {
		reason := q.failure(&s, time.Duration(d.clock-s.clock), how)
		switch {
		case s.kind == kind{adminSet, opEventRequest}:
			q.Outstanding++
		case !q.targetSeen || !q.answers.wholeSince(s.frame) || d.lastDrop > s.frame:
			q.Unknown++
		case reason == "":
			q.Outstanding++
		default:
			q.NeverCompleted++
			d.report(&d.summary.Unfinished, q, q.describe(&s, reason), s.time)
		}
	}
	sum := &d.summary
	sum.add(q.Counts)
	sum.QueueCount++
	at := len(sum.Queues)
	if q.troubled() {
		if at = slices.IndexFunc(sum.Queues, func(q Queue) bool { return !q.troubled() }); at < 0 {
			at = len(sum.Queues)
		}
	}
	sum.Queues = slices.Insert(sum.Queues, at, q.Queue)
	sum.Queues = sum.Queues[:min(len(sum.Queues), maxListed)]
}

func (c *Counts) troubled() bool { return c.Failed+c.NeverCompleted > 0 }

func (c *Counts) add(o Counts) {
	c.Commands += o.Commands
	c.Completed += o.Completed
	c.Failed += o.Failed
	c.NeverCompleted += o.NeverCompleted
	c.Outstanding += o.Outstanding
	c.Unknown += o.Unknown
	c.Unmatched += o.Unmatched
	c.Truncated += o.Truncated
}

// Forgotten counts the queues and commands that there was no room to follow.
func (d *Decoder) Forgotten() uint64 { return d.overLimit }

// Finish gives the findings to found, and returns the summary, or nil if the capture shows no NVMe-oF.
// Every connection must have been closed.
func (d *Decoder) Finish(found func(conn.Sender, *finding.Finding)) *Summary {
	sum := &d.summary
	if sum.QueueCount == 0 && d.cutHandshakes == 0 {
		return nil
	}
	sum.Operations = []Operation{}
	for _, set := range []commandSet{ioSet, adminSet, fabricsSet} {
		for _, t := range &d.tallies[set] {
			if t != nil {
				l := t.latency.Latency()
				t.P50, t.P90, t.P99, t.Max = l.P50, l.P90, l.P99, l.Max
				sum.Operations = append(sum.Operations, t.Operation)
			}
		}
	}
	// JSON gets empty lists, not nulls.
	sum.Queues = append([]Queue{}, sum.Queues...)
	for _, list := range []*[]Command{&sum.Failures, &sum.Unfinished, &sum.Slowest, &sum.First} {
		*list = append([]Command{}, *list...)
	}
	sum.Notes = d.notes()
	for _, f := range d.failures {
		found(f.host, &finding.Finding{Kind: Error, Severity: conn.Info, PSN: &f.first.PSN, Count: f.count,
			Time: time.Unix(0, f.time).UTC(), Frames: f.frames, Evidence: f})
	}
	return sum
}

func (d *Decoder) notes() []string {
	notes := []string{}
	note := func(count uint64, text string) {
		if count > 0 {
			notes = append(notes, fmt.Sprintf(text, count))
		}
	}
	note(d.cutHandshakes, "Handshakes on NVMe-oF's port captured without their payload: %d. Capture whole frames to decode those queues.")
	note(d.summary.Truncated, "Commands and completions captured without their payload: %d. Capture whole frames to decode them.")
	note(d.summary.Unknown, "Commands whose completion may be in a frame that the capture lacks: %d.")
	note(d.summary.Unmatched, "Completions whose command is not in the capture: %d.")
	note(d.overLimit, "Queues and commands not followed because too many were open at once: %d.")
	return notes
}

// CitesFrames tells that Describe names the first command's frames.
func (*failure) CitesFrames() {}

// Describe puts the failure into words.
func (f *failure) Describe(found *finding.Finding) (what, advice string) {
	c := f.first
	what = fmt.Sprintf("NVMe %s, failed with %s, status %#x%s.", c, c.Outcome, c.Status, found.FrameText(c.Frame, c.CompletionFrame))
	advice = "The target refused the command, and the network delivered the answer: see the target's log."
	if c.CompletionFrame == 0 {
		what = fmt.Sprintf("NVMe %s, never completed: %s%s.", c, c.Outcome, found.FrameText(c.Frame))
		advice = "If this connection has no other finding, the target held the command: see its log and its disk."
	}
	if f.count > 1 {
		what += fmt.Sprintf(" So did %d more.", f.count-1)
	}
	return what, advice
}
