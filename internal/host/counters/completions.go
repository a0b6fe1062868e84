package counters

import (
	"slices"
	"time"
)

const (
	allErrors, flushErrors = "req_cqe_error", "req_cqe_flush_error"
	// otherErrors is no file. It is allErrors less flushErrors, and less the failures that have a counter of their own,
	// so that none is counted twice. Up to Linux 6.1, it is all that mlx5 shows of "retry exceeded".
	// The responder's pair has no such counter: hosts show it hundreds apart with no other sign of a failure.
	otherErrors = "req_cqe_error_other"
	// settleTime outlasts the kernel's cache of the counters, which is 10 ms and a tick.
	settleTime = 25 * time.Millisecond
)

func isDerived(name string) bool { return plainName(name) == otherErrors }

// otherErrorsOf returns that counter, if the port has those that it is made from.
func (s *Sampler) otherErrorsOf(port []Counter) (Counter, bool) {
	all := slices.IndexFunc(port, func(c Counter) bool { return plainName(c.Name) == allErrors })
	if all < 0 || !slices.ContainsFunc(port, func(c Counter) bool { return plainName(c.Name) == flushErrors }) {
		return Counter{}, false
	}
	var parts []reader
	for _, c := range port {
		if plainName(c.Name) == flushErrors || slices.ContainsFunc(failures, func(f failure) bool { return f.sent && f.countedBy(c) }) {
			parts = append(parts, s.files[c.Name])
		}
	}
	s.others.total, s.others.parts = s.files[port[all].Name], parts
	causes := wordsFor(func(f failure) bool { return f.sent && !slices.ContainsFunc(port, f.countedBy) })
	return Counter{Port: s.port, Name: otherErrors, Meaning: "a request failed with one of: " + causes, Read: s.others.read}, true
}

// reader is a counter's file. read may repeat a value of the same tick, and fetch never does.
type reader interface {
	read(now time.Time) (uint64, error)
	fetch() (uint64, error)
}

// remainder counts the rises of a total that its known parts do not explain. The files are read one by one, and a
// teardown can flush thousands of requests in between. So a reading gives only bounds on the difference, and the
// difference is taken to have moved only as far as two readings agree.
type remainder struct {
	total reader
	parts []reader

	count uint64
	// level is the difference that has been counted. It is valid if based is set.
	level int64
	based bool
	// last is the reading at lastAt.
	last   reading
	lastAt time.Time
}

// reading is a total, and the sum of its parts just before and just after.
type reading struct{ before, total, after int64 }

func (r reading) least() int64 { return r.total - r.after }
func (r reading) most() int64  { return r.total - r.before }

// settle takes a reading. If that shows a rise, it waits until the next can confirm it. It returns the time then.
func (r *remainder) settle(now time.Time) time.Time {
	if _, err := r.read(now); err != nil || !r.based || r.last.least() <= r.level {
		return now
	}
	time.Sleep(settleTime)
	return now.Add(settleTime)
}

func (r *remainder) read(now time.Time) (uint64, error) {
	if r.based && now.Sub(r.lastAt).Abs() < settleTime {
		return r.count, nil
	}
	next, err := r.take(func(c reader) (uint64, error) { return c.read(now) })
	if err == nil && (!r.based || next.least() != r.level) {
		next, err = r.take(reader.fetch)
	}
	switch {
	case err != nil:
		return 0, err
	case next.after < next.before: // A part wrapped or was reset during the reading.
		r.based = false
	case !r.based || next.total < r.last.total || next.before < r.last.after:
		r.level, r.based = next.most(), true
	default:
		least, most := min(r.last.least(), next.least()), max(r.last.most(), next.most())
		r.count += uint64(max(least-r.level, 0))
		r.level = min(max(r.level, least), most)
	}
	r.last, r.lastAt = next, now
	return r.count, nil
}

func (r *remainder) take(value func(reader) (uint64, error)) (taken reading, err error) {
	sum := func(files ...reader) (n int64) {
		for i := 0; i < len(files) && err == nil; i++ {
			var v uint64
			v, err = value(files[i])
			n += int64(v)
		}
		return n
	}
	taken = reading{before: sum(r.parts...), total: sum(r.total), after: sum(r.parts...)}
	return taken, err
}
