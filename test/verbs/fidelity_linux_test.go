package verbs

import (
	"encoding/binary"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/rocecap/rocecap/internal/testing/standin"
	"github.com/rocecap/rocecap/internal/testing/testenv"
)

func TestEveryFrameArrivesWhole(t *testing.T) {
	// The smallest buffer has its slots reused many times over.
	frames := append(sends(2000), send(there, here, 0x11, 0, 9000-20-8-12-4))
	for _, target := range []string{"-d mlx5_0", "-d mlx5_0:1 -B 1MiB", "-i eth0", "-d eth0", "-i mlx5_0 --source verbs"} {
		t.Run(target, func(t *testing.T) {
			r := capture(t, mlx5(standin.Feed{Frames: frames, Lossless: true}), strings.Fields(target)...).finish("mlx5_0")
			r.wantFrames(frames)
			n := len(frames)
			r.wantStatistics(statistics{Source: "verbs", Seen: n, RoCE: n, Matched: n, Written: n})
		})
	}
}

func TestABurstAtTheStartFitsTheQueue(t *testing.T) {
	frames := sends(4000)
	r := capture(t, mlx5(standin.Feed{Frames: frames}), "-d", "mlx5_0").finish("mlx5_0")
	r.wantFrames(frames)
	if gaps := r.comments(gapPattern); len(gaps) > 0 {
		t.Errorf("nothing was lost, but the file says %q", gaps)
	}
}

func TestTheQueueIsNoDeeperThanTheDeviceAllows(t *testing.T) {
	device := standin.ConnectX5(0)
	device.MaxReceives = 300
	r := capture(t, hostWith(device, standin.Feed{Frames: sends(9)}), "-d", "mlx5_0").finish("mlx5_0")
	if report, err := r.Report(); err != nil || report.Depth != 300 {
		t.Errorf("depth %d, %v; want 300", report.Depth, err)
	}
}

func TestDirectionsFollowThePortsAddresses(t *testing.T) {
	otherMAC := send(here, there, 0x11, 3, 0)
	otherMAC[11] = 0x77
	frames := [][]byte{send(there, here, 0x11, 0, 0), send(here, there, 0x11, 1, 0), send(there, 8, 0x11, 2, 0), otherMAC}
	r := capture(t, mlx5(standin.Feed{Frames: frames}), "-d", "mlx5_0").finish("mlx5_0")
	got := r.dissect("frame.packet_flags_direction")
	for i := range got {
		got[i] = strings.TrimLeft(got[i], "0x")
	}
	if want := []string{"1", "2", "", "2"}; !slices.Equal(got, want) {
		t.Errorf("directions %q, want %q", got, want)
	}
}

// A completion comes long after its frame, so only the device's clock can tell when the frame came.
func TestTimes(t *testing.T) {
	const latency = 100 * time.Millisecond
	for name, clock := range map[string]standin.Clock{
		"hardware": {KHz: 156250, Start: 1 << 60, DriftPPM: 50},
		"wrapping": {KHz: 1_000_000, Start: 1<<41 - 300e6, Bits: 41},
		"software": {},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			device := standin.ConnectX5(0)
			device.Clock = clock
			r := capture(t, hostWith(device, standin.Feed{Frames: sends(7), Latency: latency}), "-d", "mlx5_0").finish("mlx5_0")
			ended, got, onWire := time.Now().UnixNano(), r.times(), r.progress("mlx5_0").Times
			if len(got) != len(onWire) {
				t.Fatalf("%d frames, want %d", len(got), len(onWire))
			}
			var errors []time.Duration
			for i := range got {
				errors = append(errors, time.Duration(got[i]-onWire[i]))
			}
			slices.Sort(errors)
			note := "hardware timestamps"
			if clock.KHz == 0 {
				note = "software timestamps"
				if errors[0] < latency-time.Millisecond || slices.Max(got) > ended {
					t.Errorf("times are not those of polling: off by %v", errors)
				}
			} else if errors[3].Abs() > 200*time.Microsecond || max(-errors[0], errors[6]) > latency/2 {
				t.Errorf("times are off by %v", errors)
			}
			if len(r.comments(note)) == 0 {
				t.Errorf("the file does not say %q", note)
			}
		})
	}
}

func TestFilterSnapAndCounts(t *testing.T) {
	const headers = 14 + 20 + 8 + 12
	arp := append([]byte{255, 255, 255, 255, 255, 255, 2, 0, 0, 0, 0, there, 8, 6}, make([]byte, 46)...)
	frames := [][]byte{send(there, here, 0x11, 0, 256), arp, send(there, here, 0x12, 1, 256), arp[:14], send(here, there, 0x12, 2, 1024)}
	for snap, keep := range map[string]int{"headers": headers, "100": 100} {
		r := capture(t, mlx5(standin.Feed{Frames: frames}), "-d", "mlx5_0", "-s", snap, "qpn 0x12").finish("mlx5_0")
		r.wantFrames([][]byte{frames[2][:keep], frames[4][:keep]})
		r.wantDissection([]string{"314", "1082"}, "frame.len")
		r.wantStatistics(statistics{Source: "verbs", Seen: 5, RoCE: 3, Matched: 2, Written: 2})
	}
}

func TestCountEndsTheCaptureWhileFramesFlow(t *testing.T) {
	frames := sends(100)
	r := capture(t, mlx5(standin.Feed{Frames: frames, Total: 1 << 30, Lossless: true}), "-d", "mlx5_0", "-c", "70").exits(0)
	r.wantFrames(frames[:70])
}

func TestTheHandshakeIsKeptAsContext(t *testing.T) {
	path := filepath.Join(testenv.RepoDir(t), "testdata/softroce/14-rping-cm.pcap")
	writes := strings.Count(testenv.Tshark(t, "-r", path, "-Y", "infiniband.bth.opcode in {6..11}"), "\n")
	r := capture(t, mlx5(standin.Feed{Frames: testenv.Frames(t, path)}), "-d", "mlx5_0", "op write").finish("mlx5_0")
	got := r.dissect("infiniband.mad.attributeid", "frame.comment")
	context := len(r.comments("context rocecap=1"))
	if writes == 0 || context < 2 || len(got) != context+writes {
		t.Fatalf("want context and %d writes, got %q", writes, got)
	}
	if !strings.HasPrefix(got[0], "0x0010 context") || !strings.HasPrefix(got[1], "0x0013 context") {
		t.Errorf("the file starts with %q, not a REQ and a REP", got[:2])
	}
}

func TestTwoDevicesAreMergedInTimeOrder(t *testing.T) {
	a, b := standin.ConnectX5(0), standin.ConnectX5(1)
	b.Clock.KHz = 1_000_000
	a.Ports[0].Feed = standin.Feed{Frames: sends(300), Hold: true, Interval: 700 * time.Microsecond}
	b.Ports[0].Feed = standin.Feed{Frames: sends(200), Hold: true, Interval: time.Millisecond}
	r := capture(t, standin.Host{Devices: []standin.Device{a, b}}, "-d", "mlx5_0", "-d", "mlx5_1").finish("mlx5_0", "mlx5_1")
	if !slices.IsSorted(r.times()) {
		t.Error("the frames are not in time order")
	}
	names := r.dissect("frame.interface_name")
	counts := map[string]int{}
	for _, name := range names {
		counts[name]++
	}
	if turns := len(slices.Compact(names)); counts["mlx5_0:1"] != 300 || counts["mlx5_1:1"] != 200 || turns < 10 {
		t.Errorf("frames by interface: %v, in %d turns", counts, turns)
	}
}

// infiniBandSend makes a frame of LRH, BTH, 64 bytes of payload, ICRC and VCRC.
func infiniBandSend(fromLID, toLID uint16, qpn uint32) []byte {
	frame := make([]byte, 8+12+64+4+2)
	frame[1] = 2 // a BTH follows
	binary.BigEndian.PutUint16(frame[2:], toLID)
	binary.BigEndian.PutUint16(frame[4:], uint16(len(frame)/4))
	binary.BigEndian.PutUint16(frame[6:], fromLID)
	copy(frame[8:], []byte{4, 0, 0xff, 0xff})
	binary.BigEndian.PutUint32(frame[12:], qpn)
	return frame
}

func TestInfiniBandIsWrittenAsERFAndFiltered(t *testing.T) {
	frames := [][]byte{infiniBandSend(there, here, 0x12), infiniBandSend(there, here, 0x11), infiniBandSend(here, there, 0x12)}
	r := capture(t, hostWith(standin.ConnectX3(0), standin.Feed{Frames: frames}), "-d", "mlx4_0", "qpn 0x12").finish("mlx4_0")
	r.wantDissection([]string{"21 90 9 0x000012 0x00000001 ", "21 90 1 0x000012 0x00000002 "},
		"erf.types.type", "erf.wlen", "infiniband.lrh.slid", "infiniband.bth.destqp", "frame.packet_flags_direction", "_ws.malformed")
	r.wantStatistics(statistics{Source: "verbs", Seen: 3, RoCE: 3, Matched: 2, Written: 2})
	if got, onWire := r.times()[0], r.progress("mlx4_0").Times[0]; got < onWire-1e6 || got > time.Now().UnixNano() {
		t.Errorf("the first frame's time is %d, but it came at %d", got, onWire)
	}
}
