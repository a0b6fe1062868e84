package counters

import "time"

const (
	// sameTick is how close two polls must be to share a reading.
	sameTick = 2 * time.Millisecond
	// idleAfter outlasts the 4.3 s between two retries of NCCL, so a hung collective is not idle.
	idleAfter = 10 * time.Second
	// idleSeconds is how often an idle port's costly counters are read. On mlx5, ethtool's take 39 firmware commands.
	idleSeconds = 10
	// earlyTick is how long before a whole second a timer may fire, and still count for it.
	earlyTick = 20 * time.Millisecond
)

func secondOf(t time.Time) int64 { return t.Add(earlyTick).Unix() }

// pace spares the firmware of an idle port, however often its counters are asked for. Only a caller who reads the
// port's traffic every second or so may begin it, as that is what shows when the port wakes.
type pace struct {
	// costly is set for a hardware port.
	costly bool
	// active is when a counter last moved. It is zero until the pace has begun.
	active time.Time
}

func (p *pace) begin(now time.Time) { p.active = now }

func (p *pace) wake(now time.Time) {
	if !p.active.IsZero() {
		p.active = now
	}
}

func (p *pace) isIdle(now time.Time) bool {
	return !p.active.IsZero() && now.Sub(p.active) >= idleAfter
}

// shares reports whether a reading serves for now too. On an idle port it does for that many whole seconds.
func (p *pace) shares(read, now time.Time, seconds int64) bool {
	if read.IsZero() {
		return false
	}
	age := secondOf(now) - secondOf(read)
	return now.Sub(read) < sameTick || p.costly && p.isIdle(now) && age >= 0 && age < seconds
}
