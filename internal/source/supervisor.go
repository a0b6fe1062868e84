package source

import (
	"cmp"
	"context"
	"errors"
	"io"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/rocecap/rocecap/packet"
	"github.com/rocecap/rocecap/roce"
)

// The wait before another try at opening doubles with each failure, between these bounds.
const minBackOff, maxBackOff = time.Second, 30 * time.Second

// noticeTime is longer than a source takes to notice that its device has gone.
const noticeTime = time.Second

// Consumer takes the frames of a Supervisor's sources.
type Consumer interface {
	// Opened is called by Open, before the source is read. An error closes the source again.
	Opened(live *Live) error
	// Consume takes every batch, empty ones too, on the goroutine that reads. An error ends the source.
	Consume(batch *packet.Batch) error
}

// Sleeper is a Consumer that at times has no use for empty batches.
type Sleeper interface {
	// Idle is asked after an empty batch. If it agrees, the next comes only when the source has something, or at Wake.
	Idle() bool
}

// Outage is a time without a source, from when the last one stopped taking frames.
type Outage struct {
	Since  time.Time
	Reason string
}

// Gap returns the outage as a gap that lasts until now.
func (o Outage) Gap(now time.Time) packet.Gap {
	return packet.Gap{From: o.Since.UnixNano(), To: now.UnixNano(), Reason: o.Reason}
}

// Supervisor runs one source after another for a consumer. It reads the open one, notices when that ends, keeps
// the counts and the outage from one to the next, and says when to try again.
//
// It belongs to one goroutine, but any may call Stop and Wake, and the consumer may call Drops.
type Supervisor struct {
	consumer Consumer
	outage   Outage
	retryAt  time.Time
	backOff  time.Duration
	// counted is what the open source had counted at the last look, and untaken what TakeCounts has yet to return.
	counted, untaken packet.Stats

	// packets belongs to the reading goroutine.
	packets []roce.Packet

	// dropped is what all sources have dropped, and droppedBefore the part of those that are closed.
	dropping               sync.Mutex
	dropped, droppedBefore byFilter

	// wake ends the reader's sleep, if it is asleep or about to be.
	wake     atomic.Pointer[context.CancelFunc]
	sleeping atomic.Pointer[context.Context] // that of its latest sleep

	mu      sync.Mutex
	run     *run // nil unless a source is open
	stopped bool
}

// run is one source from Open to Close.
type run struct {
	live *Live
	// ended is closed when reading has ended. The other fields are under the supervisor's mutex.
	ended   chan struct{}
	endedAt time.Time // when it was stopped, or else when it failed
	failure error
	// alive is when it was opened, or took its latest frame. Only the reading goroutine changes it.
	alive time.Time
	// worked, unless it is zero, is a time at which a source that was lost is known to have worked.
	worked time.Time
}

// NewSupervisor returns a supervisor with no source open.
func NewSupervisor(consumer Consumer) *Supervisor {
	return &Supervisor{consumer: consumer, untaken: noCounts}
}

// Open opens a source and starts reading it. None may be open already. A failure lengthens the back-off.
func (s *Supervisor) Open(request Request) error {
	live, err := Open(request)
	opened := time.Now()
	if err == nil {
		if err = s.consumer.Opened(live); err != nil {
			_ = live.Close() // The consumer's failure is the one to report.
		}
	}
	if err != nil {
		s.backOff = min(max(2*s.backOff, minBackOff), maxBackOff)
		s.retryAt = time.Now().Add(s.backOff)
		return err
	}
	s.ResetBackOff()
	s.counted, s.outage = noCounts, Outage{}
	r := &run{live: live, ended: make(chan struct{}), alive: opened}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.run = r
	go s.read(r)
	return nil
}

func (s *Supervisor) read(r *run) {
	defer close(r.ended)
	var batch packet.Batch
	var err error
	for err == nil {
		if err = r.live.Read(&batch); err == nil {
			if n := len(batch.Frames); n > 0 {
				r.alive = time.Unix(0, batch.Frames[n-1].Time)
			}
			s.packets = r.live.packets()
			err = s.consumer.Consume(&batch)
		}
		if sleeper, ok := s.consumer.(Sleeper); ok && err == nil && len(batch.Frames) == 0 {
			s.sleep(r, sleeper)
		}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if r.endedAt.IsZero() || !errors.Is(err, io.EOF) {
		r.failure, r.endedAt = err, cmp.Or(r.endedAt, time.Now())
	}
}

func (s *Supervisor) sleep(r *run, sleeper Sleeper) {
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	s.wake.Store(&cancel) // before asking, so that no Wake falls between the two
	if sleeper.Idle() {
		s.sleeping.Store(&ctx)
		r.live.Await(ctx)
	}
}

// Sleeping reports whether the reader has stopped handing over empty batches.
func (s *Supervisor) Sleeping() bool {
	ctx := s.sleeping.Load()
	return ctx != nil && (*ctx).Err() == nil
}

// Wake has a sleeping reader hand over a batch. It takes no lock.
func (s *Supervisor) Wake() {
	if cancel := s.wake.Load(); cancel != nil {
		(*cancel)()
	}
}

// Packets returns the frames of the batch that is being consumed as the source has parsed them, or nil if it has not.
// One that is not RoCE has no Version. Only the consumer may call it.
func (s *Supervisor) Packets() []roce.Packet { return s.packets }

// Live returns the open source, or nil. One that has ended stays open until Close.
func (s *Supervisor) Live() *Live {
	if s.run == nil {
		return nil
	}
	return s.run.live
}

// Ended is closed when the open source has handed over its last frame. With none open, it never is.
func (s *Supervisor) Ended() <-chan struct{} {
	if s.run == nil {
		return nil
	}
	return s.run.ended
}

// Failure returns why the open source has ended, unless it was only stopped.
func (s *Supervisor) Failure() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.run == nil {
		return nil
	}
	return s.run.failure
}

// Outage returns the one that began with the last Close. It is zero before that, and once Open has returned nil.
func (s *Supervisor) Outage() Outage { return s.outage }

// Due reports whether it is time for Open: no source is open, the back-off is over, and Stop has not been called.
func (s *Supervisor) Due(now time.Time) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.run == nil && !s.stopped && !now.Before(s.retryAt)
}

// ResetBackOff is for when the host or the request has changed, so that earlier failures say nothing.
func (s *Supervisor) ResetBackOff() { s.retryAt, s.backOff = time.Time{}, 0 }

// Survives reports whether the open source is still the right one after a change in its target. One that needs
// only the netdev outlasts the coming, going or renaming of a software device on it.
func (s *Supervisor) Survives(c Change, l *Locator) bool {
	if s.run == nil || c == (Change{}) {
		return true
	}
	device := l.Target.Device
	return !c.Netdev && l.Err == nil && (device == nil || device.Software) && s.run.live.interfaces[0].Source != string(Verbs)
}

// EndedAfter tells that the open source stopped taking frames unnoticed, at some time after this one or its last frame.
// The outage that Close begins then starts at the later of the two.
func (s *Supervisor) EndedAfter(worked time.Time) {
	if s.run != nil {
		s.run.worked = cmp.Or(worked, time.Unix(0, 0))
	}
}

// Stop ends the capture for good, and waits until the consumer has the last frame. Close reports its errors.
func (s *Supervisor) Stop() {
	s.mu.Lock()
	s.stopped = true
	s.mu.Unlock()
	_ = s.drain()
}

func (s *Supervisor) drain() error {
	s.mu.Lock()
	r := s.run
	if r == nil {
		s.mu.Unlock()
		return nil
	}
	r.endedAt = cmp.Or(r.endedAt, time.Now())
	err := r.live.Stop() // under the mutex, so that it cannot overlap the source's Close
	s.mu.Unlock()
	<-r.ended
	return err
}

// Close hands the consumer the frames that the open source still holds, closes it, and begins an outage for the
// given reason. It returns the source's Failure apart from the errors of closing. With none open it does nothing.
func (s *Supervisor) Close(reason string) (failure, err error) {
	r := s.run
	if r == nil {
		return nil, nil
	}
	stopErr := s.drain()
	s.droppedBefore = s.Drops()
	countErr := s.count()
	if countErr != nil {
		s.untaken.Missed = packet.Count{}
	}
	s.mu.Lock()
	s.run = nil
	s.mu.Unlock()
	s.outage = Outage{r.endedAt, reason}
	if r.failure != nil && r.worked.IsZero() {
		r.worked = r.endedAt.Add(-noticeTime)
	}
	if since := slices.MaxFunc([]time.Time{r.alive, r.worked}, time.Time.Compare); !r.worked.IsZero() && since.Before(r.endedAt) {
		s.outage.Since = since
	}
	if r.failure != nil {
		s.retryAt = r.endedAt.Add(minBackOff)
	}
	return r.failure, cmp.Or(stopErr, countErr, r.live.Close())
}

type byFilter = [packet.MaxFilters]uint64

var noCounts = packet.Stats{Missed: packet.Exactly(0)}

// TakeCounts returns what the sources have counted since the last call, over all their interfaces. After an error,
// the next call covers this stretch too.
func (s *Supervisor) TakeCounts() (packet.Stats, error) {
	if err := s.count(); err != nil {
		return packet.Stats{}, err
	}
	counts := s.untaken
	s.untaken = noCounts
	return counts, nil
}

// Drops returns how many frames of each filter all the sources so far have dropped. Unlike TakeCounts, it asks no NIC.
func (s *Supervisor) Drops() [packet.MaxFilters]uint64 {
	s.dropping.Lock()
	defer s.dropping.Unlock()
	if s.run != nil {
		for i, n := range s.run.live.drops() {
			s.dropped[i] = max(s.dropped[i], s.droppedBefore[i]+n)
		}
	}
	return s.dropped
}

func (s *Supervisor) count() error {
	if s.run == nil {
		return nil
	}
	each, err := s.run.live.Stats()
	if err != nil {
		return err
	}
	total := noCounts
	for i := range each {
		addRise(&total, &noCounts, &each[i])
	}
	addRise(&s.untaken, &s.counted, &total)
	s.counted = total
	return nil
}

// addRise adds to sum how far each count went up from before to after.
func addRise(sum, before, after *packet.Stats) {
	rise := func(before, after uint64) uint64 { return after - min(before, after) }
	sum.Seen += rise(before.Seen, after.Seen)
	sum.RoCE += rise(before.RoCE, after.RoCE)
	sum.Pauses += rise(before.Pauses, after.Pauses)
	sum.ContextDropped += rise(before.ContextDropped, after.ContextDropped)
	sum.Missed = sum.Missed.Plus(packet.Count{N: rise(before.Missed.N, after.Missed.N), Known: after.Missed.Known})
	for i := range packet.MaxFilters {
		sum.Matched[i] += rise(before.Matched[i], after.Matched[i])
		sum.Dropped[i] += rise(before.Dropped[i], after.Dropped[i])
	}
}
