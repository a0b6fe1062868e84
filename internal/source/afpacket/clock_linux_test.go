package afpacket

import (
	"slices"
	"testing"

	"github.com/rocecap/rocecap/packet"
)

func TestClock(t *testing.T) {
	const at, uptime, hour = int64(1_800_000_000e9), int64(42e9), int64(3600e9)
	for _, c := range []struct {
		name                   string
		last, opened, nextOpen int64
		in, want               []int64
	}{
		{"good times stay", 0, at, at + 8, []int64{at - 1, at + 2}, []int64{at - 1, at + 2}},
		{"order", at + 1, at, at + 8, []int64{at, at + 5, at + 4}, []int64{at + 1, at + 5, at + 5}},
		{"neighbours", 0, at, at + 8, []int64{uptime, at + 2, uptime, at + 4, at + hour}, []int64{at + 2, at + 2, at + 2, at + 4, at + 4}},
		{"a block that was long empty", 0, at - hour, at + 8, []int64{uptime}, []int64{at + 8}},
		{"no next block yet", 0, at, at - 5, []int64{uptime}, []int64{at + 100}},
		{"clock set back", at + hour, at + hour, at + 8, []int64{at + 3}, []int64{at + 3}},
	} {
		var frames []packet.Frame
		for _, stamp := range c.in {
			frames = append(frames, packet.Frame{Time: stamp})
		}
		(&clock{last: c.last}).correct(frames, c.opened, c.nextOpen, at+100)
		var got []int64
		for _, frame := range frames {
			got = append(got, frame.Time)
		}
		if !slices.Equal(got, c.want) {
			t.Errorf("%s: got %v, want %v", c.name, got, c.want)
		}
	}
}
