package offload

import (
	"math"
	"time"
)

// Amounts of bytes are given as the seconds of budget that they take.
const (
	// surge is how far a running sniffer may get ahead of its budget.
	surge = 0.25
	// mostSaved outlasts NCCL's 4.3 s between retries, so that all the budget of that time can go to one of them.
	mostSaved = 5.0
	// A burst that follows trouble copies at most burstSize, for at most burstTime. None starts with less than leastBurst.
	burstSize, leastBurst = 0.5, 0.1
	burstTime             = time.Second

	// calmShare is below 1, so that a port at the very limit does not go back and forth.
	calmShare = 0.8
	// A burst that lasts proofTime within the budget shows that the port is calm, whatever its counters say.
	proofTime = 250 * time.Millisecond
	// trialInterval is how often a burst tries a port that the counters cannot judge.
	trialInterval = 5 * time.Second
	// Counters give only the mean length of the frames. A mix of long and short ones copies less, by up to this factor.
	mostOverstated = 3

	// A flow costs a dozen firmware commands. Returns and bursts each earn one a second, and save up to mostFlows.
	mostFlows = 4.0

	// The reader is behind once it has gone round the queue this often, and for this long, without emptying it.
	behindLaps = 3
	behindTime = 100 * time.Millisecond
)

// load is some frames, and the bytes that crossed PCIe for them.
type load struct{ frames, copied int }

type mode uint8

const (
	running mode = iota
	waiting
	bursting
)

// budget decides when a sniffer may have its flow. It is told the time, and touches nothing.
//
// Over any time since its start, the bytes copied exceed the rate by no more than the surge and one queue's contents.
type budget struct {
	// rate is in bytes a second across PCIe.
	rate float64

	mode mode
	now  time.Time
	// credit is the bytes earned and not spent. allowance is what is left to the present run or burst.
	credit, allowance float64
	// returns and bursts are the flows that may be made for each purpose.
	returns, bursts float64

	// began and ends bound a burst, which has copied so many bytes.
	began, ends time.Time
	copied      int
	// lag is what has been read since lagBegan, when the queue was last empty.
	lag      load
	lagBegan time.Time
	// readerRate is the bytes a second that the reader managed when it was behind, and infinite if it has not been.
	readerRate float64
	// fellBehind is whether it has been in the present burst.
	fellBehind bool

	// traffic is the most bytes a second that a flow would have copied, at the last poll. It is negative if unknown.
	traffic float64
	// Trouble deserves a burst until troubleEnds.
	troubleEnds, nextTrial time.Time
	retries                rhythm
}

func newBudget(rate float64, now time.Time) *budget {
	return &budget{rate: rate, now: now, allowance: surge * rate, returns: mostFlows, bursts: mostFlows, readerRate: math.Inf(1), lagBegan: now}
}

func (b *budget) advance(now time.Time) {
	seconds := now.Sub(b.now).Seconds()
	if seconds <= 0 {
		return
	}
	b.now = now
	b.credit = min(b.credit+seconds*b.rate, mostSaved*b.rate)
	b.returns, b.bursts = min(b.returns+seconds, mostFlows), min(b.bursts+seconds, mostFlows)
	if b.mode == running {
		b.allowance += seconds * b.rate
	}
}

// took charges for a poll of a queue with so many slots.
func (b *budget) took(now time.Time, l load, emptied bool, slots int) {
	b.advance(now)
	b.credit -= float64(l.copied)
	b.allowance -= float64(l.copied)
	if b.lag.frames == 0 {
		b.lagBegan = now
	}
	b.copied += l.copied
	b.lag = load{b.lag.frames + l.frames, b.lag.copied + l.copied}
	lagged := now.Sub(b.lagBegan)
	behind := b.lag.frames >= behindLaps*slots && lagged >= behindTime
	if behind {
		b.readerRate, b.fellBehind = float64(b.lag.copied)/lagged.Seconds(), true
	}
	if emptied {
		b.lag = load{}
	}
	switch {
	case b.mode == bursting && b.allowance <= 0:
		b.endBurst()
	case b.mode != running:
	case behind || b.allowance <= 0 || b.credit <= -surge*b.rate:
		b.wait()
	case emptied && b.allowance >= surge*b.rate:
		// Not before the queue is empty: the frames that gathered while the reader was held up had that time to come in.
		b.allowance, b.readerRate = surge*b.rate, math.Inf(1)
	}
}

func (b *budget) wait() {
	if b.mode == running {
		b.traffic = -1
	}
	b.mode, b.nextTrial = waiting, b.now.Add(trialInterval)
}

func (b *budget) run() { b.mode, b.allowance = running, surge*b.rate }

func (b *budget) endBurst() {
	lasted := b.now.Sub(b.began)
	if lasted >= proofTime && !b.fellBehind && float64(b.copied) <= calmShare*b.rate*lasted.Seconds() {
		b.run()
	} else {
		b.wait()
	}
}

// calmRate is the most bytes a second that the copy of a calm port takes.
func (b *budget) calmRate() float64 { return min(calmShare*b.rate, b.readerRate/2) }

// demand is the bytes a second that a flow would copy now. The device copies no more than the reader takes.
func (b *budget) demand() float64 { return min(max(b.traffic, 0), b.readerRate) }

// polled takes what the port's counters say of its traffic.
func (b *budget) polled(now time.Time, traffic float64) {
	b.advance(now)
	b.traffic = traffic
	if traffic < 0 || traffic > b.calmRate() || b.credit < -surge*b.rate/2 {
		return
	}
	if b.mode == bursting {
		b.run()
	} else if b.mode == waiting && b.returns >= 1 {
		b.returns--
		b.run()
	}
}

// portNews is what has been learned of a port whose sniffer stands by.
type portNews struct {
	troubled bool
	// timeout, unless zero, is when an ACK timed out.
	timeout span
	// traffic is as in budget.
	hasTraffic bool
	traffic    float64
}

// hear acts on news, or on the mere passing of time. It returns what decide does, and whether a retry is expected
// before the next poll. Closer polls then tell its time, and so that of the next, more exactly.
func (b *budget) hear(now time.Time, news portNews) (next time.Time, retrySoon bool) {
	if news.troubled {
		b.troubleEnds = now.Add(burstTime)
	}
	if news.timeout != (span{}) {
		b.retries.timedOut(news.timeout)
	}
	if news.hasTraffic {
		b.polled(now, news.traffic)
	}
	retry, expected := b.retries.next(now)
	return b.decide(now), expected && retry.from.Sub(now) < pollInterval
}

// decide starts and ends bursts. It returns when to call it again at the latest, or zero if a poll is soon enough.
func (b *budget) decide(now time.Time) (next time.Time) {
	b.advance(now)
	if b.mode == bursting && !now.Before(b.ends) {
		b.endBurst()
	}
	if b.mode == running {
		return time.Time{}
	}
	spare := b.credit
	if retry, ok := b.retries.next(now); ok {
		// If the credit does not last for all the time in which the retry may come, it goes to the likeliest part.
		length := retry.length().Seconds()
		need := b.demand() * length
		opens := retry.from
		if need > max(b.credit, 0) {
			opens = opens.Add(seconds(length * (1 - max(b.credit, 0)/need) / 2))
		}
		if now.Before(opens) {
			next = opens
			spare = min(spare, b.credit+opens.Sub(now).Seconds()*b.rate-min(need, mostSaved*b.rate))
		} else {
			b.burst(b.credit, retry.to, 1)
		}
	}
	// The counters may be unknown or overstate the copy, and the reader may have more time by now.
	trial := !now.Before(b.nextTrial) && b.traffic <= mostOverstated*calmShare*b.rate
	if b.mode == waiting && (trial || now.Before(b.troubleEnds)) {
		// One flow is left for a retry that is expected.
		if b.burst(min(spare, burstSize*b.rate), now.Add(burstTime), 2) {
			b.troubleEnds = time.Time{}
		}
	}
	if b.mode == bursting && (next.IsZero() || b.ends.Before(next)) {
		next = b.ends
	}
	return next
}

// burst starts one if there are so many flows to be had, or extends the present one.
func (b *budget) burst(bytes float64, ends time.Time, flows float64) bool {
	switch {
	case b.mode == bursting:
		if ends.After(b.ends) {
			b.ends = ends
		}
		b.allowance = max(b.allowance, bytes)
	case bytes < leastBurst*b.rate || b.bursts < flows:
		return false
	default:
		b.bursts--
		b.mode, b.allowance, b.began, b.ends = bursting, bytes, b.now, ends
		b.copied, b.lag, b.fellBehind = 0, load{}, false
	}
	return true
}

func seconds(s float64) time.Duration { return time.Duration(s * float64(time.Second)) }
