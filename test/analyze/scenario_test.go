package analyze

import (
	"math/rand/v2"
	"time"

	"github.com/rocecap/rocecap/internal/analyze/finding"
	"github.com/rocecap/rocecap/internal/testing/rcsim"
	"github.com/rocecap/rocecap/roce"
)

// scenario is a way for a run to go, well or badly.
type scenario struct {
	name string
	// cause is what the analysis should name, where shows says that the files have the evidence. The analysis of a
	// scenario that has none can only be wrong, not incomplete.
	cause   finding.Cause
	shows   func(*sight) bool
	arrange func(*draw)
}

// slowness stands for a cause in the table of results, though latency is a kind of finding.
const slowness finding.Cause = "latency"

var scenarios = []scenario{
	{name: "healthy", arrange: func(*draw) {}},
	{name: "adaptive-routing", arrange: func(d *draw) {
		d.AdaptiveRouting, d.Spray, d.SprayShare = true, oneOf(d.random, 2*us, 20*us, 100*us), oneOf(d.random, 0, 0.05)
	}},
	{name: "sampled", arrange: func(d *draw) {
		d.Sample = oneOf(d.random, 2, 3, 4, 16, 64, 256)
		d.Messages, d.Mirror, d.Daemon, d.Crowd = min(30*d.Sample, 2000), true, [2]bool{}, 0
		d.Connections = min(d.Connections, 2)
	}},
	{name: "deep-queue", arrange: func(d *draw) {
		d.steady(600)
		d.Service, d.Think, d.MaxSize, d.Timeout, d.Depth = 20*ms, 0, 200, 20, oneOf(d.random, 1, 4, 64)
		d.Deepen, d.Deeper = d.between(3*time.Second, 6*time.Second), oneOf(d.random, 64, 128)
	}},
	{name: "jitter", arrange: func(d *draw) {
		d.steady(400)
		d.Jitter = oneOf(d.random, 100*us, 2*ms, 10*ms)
	}},

	{name: "loss", arrange: (*draw).lossy},
	{name: "selective-repeat", arrange: func(d *draw) {
		d.lossy()
		d.SelectiveRepeat = true
	}},
	{name: "adaptive-retransmission", arrange: func(d *draw) {
		d.Jitter, d.Spray, d.FirstTimeout, d.Timeout, d.Retries = 0, 0, 128*us, max(d.Timeout, 14), 7
		if d.coin() {
			d.lossy()
		} else {
			d.midway(rcsim.Dropped).Lasts = d.between(ms, 200*ms)
		}
	}},
	{name: "black-hole", arrange: func(d *draw) {
		fault := d.midway(rcsim.Dropped)
		fault.Connections, fault.After, d.Crowd = d.Connections, oneOf(d.random, 0, fault.After), 0
	}},
	{name: "no-retries", arrange: func(d *draw) {
		d.midway(rcsim.Dropped)
		d.Retries, d.FirstTimeout = rcsim.NoRetries, 0
	}},

	{"psn-ahead", finding.PSNMismatch, (*sight).showsOtherPSN, func(d *draw) { d.otherPSN(1) }},
	{"psn-behind", finding.PSNMismatch, (*sight).showsOtherPSN, func(d *draw) { d.otherPSN(-1) }},
	{"psn-reused", finding.PSNMismatch, (*sight).showsReusedPSN, func(d *draw) {
		d.midway(rcsim.ReusedPSN)
		d.Depth, d.Ops = 1, []rcsim.Op{rcsim.Read, oneOf(d.random, rcsim.Send, rcsim.Write)}
	}},
	{"path-mtu", finding.PathMTU, (*sight).showsOtherMTU, func(d *draw) {
		sizes := []roce.MTU{roce.MTU256, roce.MTU512, roce.MTU1024, roce.MTU2048, roce.MTU4096}
		order := d.random.Perm(len(sizes))
		d.MTU, d.fromTheStart(rcsim.OtherMTU).MTU = sizes[order[0]], sizes[order[1]]
		d.MaxSize, d.AdaptiveRouting, d.Spray = oneOf(d.random, 3, 6)*min(d.MTU, d.Fault.MTU).Bytes(), false, 0
	}},
	{"roce-version", finding.RoCEVersion, (*sight).showsBothEndsSending, func(d *draw) {
		d.fromTheStart(rcsim.OtherVersion)
		d.InfiniBand, d.BothWays = false, d.chance(0.8)
	}},
	{"pkey", finding.PKey, (*sight).showsBothEndsSending, func(d *draw) {
		d.fromTheStart(rcsim.OtherPKey)
		d.BothWays = d.chance(0.8)
	}},
	{"gid-mismatch", finding.GIDMismatch, (*sight).showsJournalOfTheSilent, func(d *draw) {
		d.fromTheStart(rcsim.OtherGID)
		d.InfiniBand, d.Daemon[rcsim.B] = false, d.chance(0.8)
	}},
	{"icrc", finding.ICRC, (*sight).showsCorruption, func(d *draw) {
		fault := d.midway(rcsim.Corrupted)
		fault.After, d.Headers = oneOf(d.random, 0, fault.After), d.chance(0.2)
	}},
	{"one-path", finding.OnePath, (*sight).showsOnePath, func(d *draw) {
		d.Connections, d.Hosts, d.Timeout = oneOf(d.random, 3, 6), 1, 12
		fault := d.midway(rcsim.Dropped)
		fault.Connections, fault.After, d.Think = 1, oneOf(d.random, 0, 5), time.Duration(d.Depth)*20*ms
	}},
	{"peer-not-ready", finding.PeerNotReady, (*sight).showsJournalOfTheSilent, func(d *draw) {
		d.fromTheStart(rcsim.LeftInInit).Lasts = oneOf(d.random, 0, 0, d.outage())
		d.Daemon[rcsim.B] = d.chance(0.8)
	}},
	{"peer-gone", finding.PeerGone, (*sight).showsJournalOfTheSilent, func(d *draw) {
		d.midway(oneOf(d.random, rcsim.Destroyed, rcsim.Errored))
		d.Daemon[rcsim.B] = d.chance(0.8)
	}},
	{"link-down", finding.LinkDown, (*sight).showsLinkDown, func(d *draw) {
		fault := d.midway(rcsim.LinkDown)
		fault.Lasts, d.Daemon[fault.At] = oneOf(d.random, 0, d.outage(), time.Minute), d.chance(0.8)
	}},
	{"pfc", finding.Paused, (*sight).showsPause, func(d *draw) {
		d.InfiniBand, d.Fault.After = false, 5+d.random.IntN(20)
		d.Pause = rcsim.Pause{Lasts: d.between(time.Second, 2*time.Second), At: d.side(), Priority: d.Priority(), Frames: d.coin()}
		d.Daemon[d.Pause.At] = d.Daemon[d.Pause.At] || !d.Pause.Frames
	}},
	{"no-receive", finding.NoReceive, (*sight).showsRefusedRequest, func(d *draw) {
		d.Ops = []rcsim.Op{oneOf(d.random, rcsim.Send, rcsim.WriteImmediate), oneOf(d.random, rcsim.Send, rcsim.Write, rcsim.Read)}
		d.NotReady = d.refusals()
	}},
	{"paging", finding.Paging, (*sight).showsRefusedRequest, func(d *draw) {
		d.Ops = []rcsim.Op{oneOf(d.random, rcsim.Write, rcsim.Read, rcsim.Atomic), oneOf(d.random, rcsim.Send, rcsim.Write)}
		d.Paging = d.refusals()
	}},
	{"reordering", finding.Reordering, (*sight).showsOvertaking, func(d *draw) {
		d.AdaptiveRouting, d.Depth, d.Spray, d.SprayShare = false, max(d.Depth, 2), oneOf(d.random, 3*us, 20*us), oneOf(d.random, 0.02, 0.1)
	}},
	{"long-path", finding.ShortTimeout, (*sight).showsEveryCopyAnswered, func(d *draw) {
		d.Timeout, d.Retries, d.FirstTimeout = oneOf[roce.Timeout](d.random, 8, 11, 14), 7, 0
		d.Delay = d.between(d.Timeout.Duration()*6/10, 2*d.Timeout.Duration())
	}},
	{"early-timer", finding.ShortTimeout, (*sight).showsEveryCopyAnswered, func(d *draw) {
		d.FirstTimeout, d.Delay = oneOf(d.random, 4*us, 16*us), oneOf(d.random, 20*us, 200*us, 2*ms)
	}},
	{"slow-path", slowness, (*sight).showsSlowness, func(d *draw) {
		d.steady(600)
		d.Timeout, d.Delay = 18, oneOf(d.random, 4*us, 100*us)
		d.Fault = rcsim.Fault{Kind: rcsim.Slowed, After: 200, At: d.side(), Delay: d.between(5*ms, 50*ms), Lasts: oneOf(d.random, 0, 10*time.Second)}
	}},
}

const (
	us = time.Microsecond
	ms = time.Millisecond
)

// draw is a random configuration in the making.
type draw struct {
	rcsim.Config
	random *rand.Rand
}

// configure returns one of a scenario's runs.
func (s scenario) configure(seed uint64, random *rand.Rand) rcsim.Config {
	d := &draw{Config: rcsim.Config{Seed: seed}, random: random}
	d.work()
	d.wire()
	d.captures()
	s.arrange(d)
	d.XRC = d.XRC && !d.BothWays
	// A storm on a priority that the connections do not use explains nothing.
	if d.Pause.Lasts == 0 && d.Fault.Kind != 0 && !d.InfiniBand && d.chance(0.1) {
		d.Pause = rcsim.Pause{Lasts: 500 * ms, At: d.side(), Priority: 6, Frames: d.coin()}
	}
	// Only CM, a QP table or Linux's UDP ports pair connections that use the same PSNs at the same time.
	paired := d.Daemon == [2]bool{true, true} || d.LinuxPorts && !d.V1 && !d.InfiniBand
	if (d.Wrap || d.SamePSNs) && !paired && !d.CM {
		d.Connections, d.Crowd = 1, 0
	}
	if d.chance(0.25) {
		length := rcsim.Stream(d.Config, nil).LastFrame
		from, until := d.between(1, length/2+2), d.between(length/2+2, length+3)
		d.CaptureFrom, d.CaptureUntil = oneOf(random, 0, from), oneOf(random, 0, until, until)
		if (d.Wrap || d.SamePSNs) && d.Connections+d.Crowd > 1 && !paired {
			d.CaptureFrom = 0 // It needs the handshakes.
		}
	}
	return d.Config
}

func (d *draw) work() {
	d.Connections, d.Hosts, d.Crowd, d.Rounds = oneOf(d.random, 1, 2, 5), oneOf(d.random, 1, 2), oneOf(d.random, 0, 0, 4), 10
	d.Messages, d.Depth, d.AckEvery = 30, oneOf(d.random, 1, 2, 4, 16), oneOf(d.random, 1, 1, 4)
	d.Ops = oneOf(d.random, nil, nil, []rcsim.Op{rcsim.Send}, []rcsim.Op{rcsim.Write, rcsim.WriteImmediate}, []rcsim.Op{rcsim.Read})
	d.MTU = oneOf(d.random, roce.MTU256, roce.MTU1024, roce.MTU1024, roce.MTU4096)
	d.MaxSize, d.Think = oneOf(d.random, 200, 3*d.MTU.Bytes()/2, 4*d.MTU.Bytes()), oneOf(d.random, 0, 50*us, 20*ms, time.Second)
	d.Timeout, d.Retries = oneOf[roce.Timeout](d.random, 12, 14, 14, 18, 20), oneOf(d.random, 7, 7, 5)
	d.CM, d.BothWays, d.EqualQPNs, d.Wrap, d.SamePSNs = d.coin(), d.chance(0.3), d.chance(0.2), d.chance(0.25), d.chance(0.25)
}

func (d *draw) wire() {
	d.InfiniBand, d.IPv6, d.V1, d.XRC, d.LinuxPorts = d.chance(0.2), d.chance(0.3), d.chance(0.15), d.chance(0.15), d.coin()
	d.VLAN, d.DSCP = oneOf[uint16](d.random, 0, 0, 100, 3<<13|100), oneOf[uint8](d.random, 0, 26)
	d.PKeys = oneOf(d.random, [2]uint16{}, [2]uint16{}, [2]uint16{0xffff, 0x7fff}, [2]uint16{0x8001, 0x8001})
	d.Jitter = oneOf(d.random, 0, 0, 20*us)
	if d.SoftRoCE = d.chance(0.3); d.SoftRoCE {
		return
	}
	if d.SelectiveRepeat, d.AdaptiveRouting = d.chance(0.15), d.chance(0.15); d.AdaptiveRouting {
		d.Spray = 5 * us
	}
	if d.chance(0.2) {
		d.FirstTimeout = 500 * us
	}
}

func (d *draw) captures() {
	d.Headers, d.Marked, d.Mirror, d.Linger = d.coin(), d.coin(), d.chance(0.2), oneOf(d.random, 0, 3*time.Second)
	d.Daemon, d.ClockOffset = [2]bool{d.chance(0.4), d.chance(0.4)}, oneOf(d.random, 0, 300*us, -40*ms)
	if d.chance(0.3) {
		rate := oneOf(d.random, 0.01, 0.05)
		d.CaptureLoss, d.CaptureBurst = [2]float64{rate, rate}, oneOf(d.random, 1, 3)
	}
}

func (d *draw) chance(p float64) bool { return d.random.Float64() < p }
func (d *draw) coin() bool            { return d.chance(0.5) }
func (d *draw) side() rcsim.Side      { return oneOf(d.random, sides...) }

func (d *draw) between(least, most time.Duration) time.Duration {
	return least + time.Duration(d.random.Int64N(int64(most-least)))
}

// outage returns a time that the retries outlast.
func (d *draw) outage() time.Duration { return d.between(d.Timeout.Duration(), 4*d.Timeout.Duration()) }

// steady makes a run of about 20 small messages a second.
func (d *draw) steady(messages int) {
	d.Messages, d.MaxSize, d.Depth, d.Connections, d.FirstTimeout = messages, 300, min(d.Depth, 2), min(d.Connections, 2), 0
	d.Think, d.Timeout = time.Duration(d.Depth)*100*ms, max(d.Timeout, 14)
}

func (d *draw) lossy() {
	rate := oneOf(d.random, 0.005, 0.02, 0.05)
	d.Loss, d.Retries = oneOf(d.random, [2]float64{rate, 0}, [2]float64{0, rate}, [2]float64{rate, rate}), 7
}

// fromTheStart gives the run a fault that CM would have prevented.
func (d *draw) fromTheStart(kind rcsim.FaultKind) *rcsim.Fault {
	d.Fault, d.CM = rcsim.Fault{Kind: kind, Connections: oneOf(d.random, 1, d.Connections)}, false
	return &d.Fault
}

func (d *draw) midway(kind rcsim.FaultKind) *rcsim.Fault {
	d.Fault = rcsim.Fault{Kind: kind, Connections: oneOf(d.random, 1, d.Connections), After: 5 + d.random.IntN(20), At: d.side()}
	return &d.Fault
}

func (d *draw) otherPSN(sign int) {
	agreed := d.chance(0.3)
	d.fromTheStart(rcsim.OtherPSN).PSNs = sign * oneOf(d.random, 1+d.random.IntN(8), 100, 5000, 100_000+d.random.IntN(8_000_000))
	d.CM = agreed
}

// refusals returns the chance of an RNR NAK: either some that pass, or so many that the requester gives up.
func (d *draw) refusals() float64 {
	if d.coin() {
		return 0.1
	}
	d.RNRRetries = oneOf(d.random, 3, 6)
	return 1
}
