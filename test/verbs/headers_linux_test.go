package verbs

import (
	"encoding/binary"
	"fmt"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/rocecap/rocecap/internal/testing/standin"
	"github.com/rocecap/rocecap/internal/testing/testenv"
)

const headersEnd = 14 + 20 + 8 + 12

func longSends(n int) (frames [][]byte) {
	for i := range n {
		frames = append(frames, send(there, here, 0x11, i, 4096))
	}
	return frames
}

func cutTo(keep int, frames [][]byte) (cut [][]byte) {
	for _, frame := range frames {
		cut = append(cut, frame[:min(keep, len(frame))])
	}
	return cut
}

func lengthsOf(frames [][]byte) (lengths []string) {
	for _, frame := range frames {
		lengths = append(lengths, fmt.Sprint(len(frame)))
	}
	return lengths
}

// handshake returns the CM messages of a real connection.
func handshake(t *testing.T) [][]byte {
	frames := testenv.Frames(t, filepath.Join(testenv.RepoDir(t), "testdata/softroce/14-rping-cm.pcap"))
	return slices.DeleteFunc(frames, func(f []byte) bool { return len(f) != headersEnd+8+256+4 })
}

func TestOnlyWhatTheSnapLengthKeepsCrossesPCIe(t *testing.T) {
	// Every length on either side of the cut is among them.
	frames := longSends(300)
	for payload := 316; payload < 340; payload++ {
		frames = append(frames, send(there, here, 0x11, 1000+payload, payload))
	}
	frames = append(frames, send(there, here, 0x11, 2000, 8192))
	for snap, c := range map[string]struct{ keep, copied int }{"headers": {headersEnd, 384}, "128": {128, 384}, "1000": {1000, 1000}, "3000": {3000, 0}, "full": {1 << 16, 0}} {
		t.Run(snap, func(t *testing.T) {
			t.Parallel()
			cm := handshake(t)
			r := capture(t, mlx5(standin.Feed{Frames: slices.Concat(cm, frames), Lossless: true}), "-d", "mlx5_0", "-s", snap).finish("mlx5_0")
			r.wantFrames(slices.Concat(cm, cutTo(c.keep, frames)))
			r.wantDissection(lengthsOf(slices.Concat(cm, frames)), "frame.len")
			var want int64
			for _, frame := range slices.Concat(cm, frames) {
				if c.copied > 0 {
					want += int64(min(len(frame), c.copied) + 64 + 32)
				} else {
					want += int64(len(frame) + 64 + 16)
				}
			}
			note := fmt.Sprintf("headers only across PCIe: the first %d bytes", c.copied)
			if p := r.progress("mlx5_0"); len(cm) < 3 || p.Bytes != want || p.Flows != 1 {
				t.Errorf("%d bytes crossed PCIe in %d flows, want %d in one", p.Bytes, p.Flows, want)
			}
			if said, noted := strings.Contains(r.Stderr(), note), len(r.comments(note)) > 0; said != (c.copied > 0) || noted != said {
				t.Errorf("%q: said %v, in the file %v", note, said, noted)
			}
		})
	}
}

func TestADeviceThatRefusesToCutGivesWholeFrames(t *testing.T) {
	for name, spoil := range map[string]func(*standin.Host){
		"no such call":      func(h *standin.Host) { h.Devices[0].NullRegion = standin.NullAbsent },
		"old firmware":      func(h *standin.Host) { h.Devices[0].NullRegion = standin.NullRefused },
		"one scatter entry": func(h *standin.Host) { h.Devices[0].MaxScatter = 1 },
		"ibv_create_qp": func(h *standin.Host) {
			h.Failures = []standin.Failure{{Call: "ibv_create_qp", Errno: syscall.EINVAL, Nth: 1}}
		},
		"ibv_post_recv": func(h *standin.Host) {
			h.Failures = []standin.Failure{{Call: "ibv_post_recv", Errno: syscall.EINVAL, Nth: 1}}
		},
		"ibv_create_flow": func(h *standin.Host) {
			h.Failures = []standin.Failure{{Call: "ibv_create_flow", Errno: syscall.EINVAL, Nth: 1}}
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			frames := longSends(20)
			host := mlx5(standin.Feed{Frames: frames})
			spoil(&host)
			r := capture(t, host, "-d", "mlx5_0", "-s", "headers").finish("mlx5_0")
			r.wantFrames(cutTo(headersEnd, frames))
			const note = "whole frames across PCIe, not headers only: the device refuses"
			if !strings.Contains(r.Stderr(), note) || len(r.comments(note)) == 0 || len(r.comments(gapPattern)) > 0 {
				t.Errorf("want %q said and in the file, and no gap", note)
			}
		})
	}
}

func TestADeviceThatCutsWronglyIsFoundOut(t *testing.T) {
	for name, null := range map[string]standin.NullRegion{
		"errors": standin.NullFaults, "too short": standin.NullTooShort, "wrong lengths": standin.NullUncounted,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			device, frames := standin.ConnectX5(0), slices.Concat(sends(5), longSends(300))
			device.NullRegion = null
			// The queue is short enough that the feed must outlast it.
			device.MaxReceives = 64
			r := capture(t, hostWith(device, standin.Feed{Frames: frames, Lossless: true}), "-d", "mlx5_0", "-s", "headers").ready()
			r.awaitText("now with whole frames across PCIe, not headers only").finish("mlx5_0")
			lengths := r.dissect("frame.len")
			if len(lengths) < 100 || !slices.Equal(slices.Compact(lengths), slices.Compact(lengthsOf(frames))) {
				t.Errorf("the lengths are %v", lengths)
			}
			if flows, gaps := r.progress("mlx5_0").Flows, r.comments(gapPattern); flows != 2 || len(gaps) == 0 {
				t.Errorf("%d flows, and the gaps %q", flows, gaps)
			}
		})
	}
}

func TestAResetOrAForgedLengthDoesNotEndHeadersOnly(t *testing.T) {
	forged := send(there, here, 0x11, 9, 4096)[:384]
	frames := slices.Concat(sends(5), [][]byte{forged}, longSends(20))
	feed := standin.Feed{Frames: frames, Events: []standin.Event{{After: 5, Kind: standin.DeviceReset}}}
	r := capture(t, mlx5(feed), "-d", "mlx5_0", "-s", "headers").awaitText("now with headers only").finish("mlx5_0")
	r.wantFrames(cutTo(headersEnd, frames))
	if strings.Contains(r.Stderr(), "whole frames") {
		t.Error("it fell back")
	}
}

// inVXLAN wraps a frame twice, which puts the end of a CM message beyond the first 384 bytes.
func inVXLAN(frame []byte) []byte {
	for range 2 {
		outer := slices.Concat(send(there, here, 0, 0, 0)[:14+20+8], []byte{8, 0, 0, 0, 0, 0, 1, 0}, frame)
		binary.BigEndian.PutUint16(outer[16:], uint16(len(outer)-14))
		binary.BigEndian.PutUint16(outer[36:], 4789)
		binary.BigEndian.PutUint16(outer[38:], uint16(len(outer)-34))
		frame = outer
	}
	return frame
}

func TestAHandshakeInATunnelGetsMoreRoom(t *testing.T) {
	device, request := standin.ConnectX5(0), inVXLAN(handshake(t)[0])
	device.MaxReceives = 16
	r := capture(t, hostWith(device, standin.Feed{Frames: [][]byte{request}, Total: 60, Lossless: true}), "-d", "mlx5_0", "-s", "headers")
	r.awaitText("the first 704 bytes").finish("mlx5_0")
	got := testenv.Frames(t, r.file())
	if len(got) < 20 || len(r.comments(gapPattern)) == 0 || slices.ContainsFunc(got, func(f []byte) bool { return !slices.Equal(f, request) }) {
		t.Errorf("want whole requests and a gap; got frames of %v bytes", lengthsOf(got))
	}
}

func TestTheQueueIsPinnedFromTheNICsCPUs(t *testing.T) {
	var allowed unix.CPUSet
	must(t, unix.SchedGetaffinity(0, &allowed))
	near := 0
	for !allowed.IsSet(near) {
		near++
	}
	for list, want := range map[string]int{fmt.Sprint(near): 1, "0-1023": runtime.NumCPU()} {
		host := mlx5(standin.Feed{Frames: sends(1)})
		host.Files = map[string]string{"/sys/bus/pci/devices/" + host.Devices[0].PCI + "/local_cpulist": list}
		r := capture(t, host, "-d", "mlx5_0", "-s", "headers").finish("mlx5_0")
		if report, err := r.Report(); err != nil || report.PinnedFrom != want || report.Pinned != 32768*448 {
			t.Errorf("CPUs %s: %+v, %v", list, report, err)
		}
	}
}

func TestInfiniBandOnMlx5IsRefusedBeforeAnyQueueIsMade(t *testing.T) {
	device := standin.ConnectX5(0)
	device.Ports[0] = standin.Port{InfiniBand: true, LID: 1}
	r := capture(t, hostWith(device, standin.Feed{}), "-d", "mlx5_0", "--source", "verbs")
	r.refuses("InfiniBand", "ibdump")
	if report, err := r.Report(); err != nil || len(report.Calls) > 0 {
		t.Errorf("it called %v, %v", report.Calls, err)
	}
}
