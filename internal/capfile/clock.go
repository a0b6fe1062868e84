package capfile

import (
	"fmt"
	"math"
	"math/bits"
)

const second = 1_000_000_000

// clock turns an interface's ticks into nanoseconds since the Unix epoch.
type clock struct {
	perSecond uint64
	// scale is the nanoseconds in a tick, or 0 if that is not a whole number.
	scale uint64
	// offset is in seconds.
	offset int64
}

// newClock takes the value of if_tsresol.
func newClock(resolution byte, offset int64) (clock, error) {
	base, exponent := uint64(10), resolution&0x7f
	if resolution&0x80 != 0 {
		base = 2
	}
	c := clock{perSecond: 1, offset: offset}
	for range exponent {
		if c.perSecond > math.MaxUint64/base {
			return clock{}, corruption(fmt.Sprintf("an interface counts time in units of %d^-%d s, too fine to count one second", base, exponent))
		}
		c.perSecond *= base
	}
	if second%c.perSecond == 0 {
		c.scale = second / c.perSecond
	}
	return c, nil
}

// time clamps its result to the years 1678 to 2262, the range of an int64 of nanoseconds.
func (c *clock) time(ticks uint64) int64 {
	if high, low := bits.Mul64(ticks, c.scale); high == 0 && int64(low) > 0 && c.offset == 0 {
		return int64(low)
	}
	const last = math.MaxInt64/second - 1
	high, low := bits.Mul64(ticks%c.perSecond, second)
	fraction, _ := bits.Div64(high, low, c.perSecond)
	const far = 1 << 61 // so that the sum cannot overflow
	seconds := int64(min(ticks/c.perSecond, far)) + min(max(c.offset, -far), far)
	return min(max(seconds, -last), last)*second + int64(fraction)
}
