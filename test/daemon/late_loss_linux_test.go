package daemon

import (
	"fmt"
	"testing"
	"time"

	"github.com/rocecap/rocecap/internal/testing/standin"
)

const triggerQP = 0x777

// briefIncident sends some frames and then some that trigger, and returns the incident and when each frame was sent.
func briefIncident(t *testing.T, feed standin.Feed, plain, triggering int) (in record, times []int64) {
	t.Helper()
	feed.Hold, feed.Frames = true, append(numbered(0, plain), requests(triggerQP, plain, triggering, 0)...)
	c := newConnectX(t, feed)
	d := newDaemon(t, c.Start, fmt.Sprintf("policies:\n  - {name: nic, device: mlx5_0, buffer: 1MiB, "+
		"recorder: {memory: 8MiB, before: 1h, after: 1ms}, triggers: [{frame: qpn %d}]}", triggerQP)).start().ready(1)
	must(t, c.Release())
	in.droppedBefore = map[int]int{}
	in.readPlaces(t, d.incident("nic", 1).capture)
	d.stop()
	return in, c.progress().Times
}

func TestAnOverrunJustBeforeAnIncidentEndsIsAGapInIt(t *testing.T) {
	// The queue holds fewer frames than come before the trigger, so the trigger follows the loss.
	feed := standin.Feed{Interval: 200 * time.Microsecond, Events: []standin.Event{{After: 10, Kind: standin.Preemption}}}
	in, times := briefIncident(t, feed, 300, 5000)
	unmarked := 0
	for n, at := range times {
		if _, found := in.droppedBefore[n]; found && unmarked > 0 {
			t.Fatalf("%d frames before frame %d are in none of the gaps %+v", unmarked, n, in.gaps)
		} else if !found && !(interval{at, at}).isIn(in.gaps) {
			unmarked++
		}
	}
}

func TestAnIncidentThatEndsDuringADeviceResetHasItsGap(t *testing.T) {
	in, times := briefIncident(t, standin.Feed{Events: []standin.Event{{After: 10, Kind: standin.DeviceReset}}}, 9, 1)
	if last := times[len(times)-1]; !(interval{last, last + int64(time.Second)}).isIn(in.gaps) {
		t.Errorf("no gap follows the last frame, at %d: %+v", last, in.gaps)
	}
}
