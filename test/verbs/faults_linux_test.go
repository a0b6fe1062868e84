package verbs

import (
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/rocecap/rocecap/internal/testing/standin"
	"github.com/rocecap/rocecap/internal/testing/testenv"
)

// clocks are a device's rates in kHz. A device without a clock is polled through other calls.
var clocks = map[string]uint64{"hardware time": 156250, "software time": 0}

func TestMishapsAreSurvivedAndRecorded(t *testing.T) {
	for name, c := range map[string]struct {
		kind        standin.EventKind
		said        string
		gap, frames string
		flows       int
	}{
		"oversize": {standin.Oversize, "oversize", "larger than", "1", 1},
		// A link that is down carries nothing to miss.
		"link flap":        {standin.LinkFlap, "link is down", "", "", 1},
		"completion error": {standin.CompletionError, "reopened", "queue failed", "unknown", 2},
		"device reset":     {standin.DeviceReset, "reopened", "device reset", "unknown", 2},
	} {
		for clock, khz := range clocks {
			t.Run(name+"/"+clock, func(t *testing.T) {
				t.Parallel()
				device, frames := standin.ConnectX5(0), sends(600)
				device.Clock.KHz = khz
				feed := standin.Feed{Frames: frames, Hold: true, Events: []standin.Event{{After: 300, Kind: c.kind}}}
				r := capture(t, hostWith(device, feed), "-d", "mlx5_0").ready()
				must(t, r.Release())
				r.awaitText(c.said).finish("mlx5_0").wantFrames(frames)
				if flows := r.progress("mlx5_0").Flows; flows != c.flows {
					t.Errorf("%d flows were made, want %d", flows, c.flows)
				}
				gaps := r.comments(gapPattern)
				if c.gap == "" && len(gaps) == 0 {
					return
				}
				if len(gaps) != 1 || gaps[0][3] != c.frames || !strings.Contains(gaps[0][4], c.gap) {
					t.Errorf("gaps %q, want one of %s frames for %q", gaps, c.frames, c.gap)
				}
			})
		}
	}
}

func TestEveryFrameLostToAFullQueueLiesInAGap(t *testing.T) {
	for name, feed := range map[string]standin.Feed{
		"too fast":  {Frames: sends(20000), Hold: true},
		"preempted": {Frames: sends(250), Hold: true, Events: []standin.Event{{Kind: standin.Preemption}}},
	} {
		for clock, khz := range clocks {
			t.Run(name+"/"+clock, func(t *testing.T) {
				device := standin.ConnectX5(0)
				device.Clock.KHz = khz
				capture(t, hostWith(device, feed), "-d", "mlx5_0", "-B", "1MiB").finish("mlx5_0").wantLossInGaps(feed.Frames)
			})
		}
	}
}

func (r *run) wantLossInGaps(frames [][]byte) {
	t := r.t
	t.Helper()
	progress, written := r.progress("mlx5_0"), testenv.Frames(t, r.file())
	if progress.Lost == 0 || len(written) != progress.Delivered {
		t.Fatalf("%d frames were lost, %d delivered and %d written", progress.Lost, progress.Delivered, len(written))
	}
	var gaps [][2]int64
	for _, gap := range r.comments(gapPattern) {
		from, err := time.Parse(time.RFC3339Nano, gap[1])
		must(t, err)
		to, err := time.Parse(time.RFC3339Nano, gap[2])
		must(t, err)
		gaps = append(gaps, [2]int64{from.UnixNano(), to.UnixNano()})
	}
	unmarked := 0
	for i, frame := range frames {
		if at := progress.Times[i]; len(written) > 0 && slices.Equal(frame, written[0]) {
			written = written[1:]
		} else if !slices.ContainsFunc(gaps, func(gap [2]int64) bool { return gap[0] <= at && at <= gap[1] }) {
			unmarked++
		}
	}
	if unmarked > 0 {
		t.Errorf("%d of %d lost frames lie outside the %d gaps", unmarked, progress.Lost, len(gaps))
	}
}

func TestACallThatFailsOnceInMidCaptureIsSurvived(t *testing.T) {
	for call, nth := range map[string]int{"ibv_start_poll": 5, "ibv_req_notify_cq": 2, "ibv_get_cq_event": 1, "ibv_post_recv": 40} {
		t.Run(call, func(t *testing.T) {
			t.Parallel()
			frames := sends(100)
			host := mlx5(standin.Feed{Frames: frames, Hold: true, Interval: 5 * time.Millisecond})
			host.Failures = []standin.Failure{{Call: call, Errno: syscall.EIO, Nth: nth}}
			r := capture(t, host, "-d", "mlx5_0").ready()
			must(t, r.Release())
			r.awaitText("reopened").finish("mlx5_0").wantFrames(frames)
			if len(r.comments(gapPattern)) == 0 {
				t.Error("the file has no gap")
			}
		})
	}
}

func TestAnInterruptWhileTheDeviceIsGoneKeepsTheFile(t *testing.T) {
	frames := sends(10)
	host := mlx5(standin.Feed{Frames: frames, Events: []standin.Event{{After: 10, Kind: standin.DeviceReset}}})
	host.Failures = []standin.Failure{{Call: "ibv_open_device", Errno: syscall.ENODEV, Nth: 2}}
	r := capture(t, host, "-d", "mlx5_0").awaitText("cannot reopen").finish()
	r.wantFrames(frames)
	if len(r.comments(gapPattern)) == 0 {
		t.Error("the file has no gap")
	}
}

// The capture's own duration is the limit, so a slow machine cannot fail this.
func TestRisingCountersWithoutFramesBringAWarning(t *testing.T) {
	for name, step := range map[string]uint64{"rising": 100, "still": 0} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := capture(t, mlx5(standin.Feed{}), "-d", "mlx5_0", "--duration", "5s").ready()
			var packets uint64
			warned := func() bool { return strings.Contains(r.Stderr(), "counters are rising") }
			r.Await("a warning or the end", func() bool {
				packets += step
				must(t, r.SetCounter("mlx5_0", 1, "counters/port_rcv_packets", packets))
				return warned() || r.Exited()
			})
			if warned() != (step > 0) {
				t.Errorf("warned: %v", warned())
			}
			_ = r.Cmd.Process.Signal(syscall.SIGINT) // it may have ended by itself
			r.exits(0)
		})
	}
}
