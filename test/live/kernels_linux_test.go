package live

import (
	"flag"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/rocecap/rocecap/internal/testing/lab"
	"github.com/rocecap/rocecap/internal/testing/proc"
	"github.com/rocecap/rocecap/internal/testing/testenv"
)

const rpingFile = "rping.pcapng"

// TestOtherKernels repeats the tests that depend on the kernel, and adds those that need a machine to themselves.
func TestOtherKernels(t *testing.T) {
	for _, program := range []string{"ip", "rdma", "rping", "ib_write_bw"} {
		testenv.Program(t, program)
	}
	lab.Run(t, lab.Test{
		NeedsBinary: true,
		Timeout:     10 * time.Minute,
		Guest: func(t *testing.T) {
			t.Run("FramesComeBackByteForByte", TestFramesComeBackByteForByte)
			t.Run("SoftRoCE", testSoftRoCE)
			t.Run("EveryCountedFrameIsWritten", testEveryCountedFrameIsWritten)
			t.Run("OwnerFilters", testOwnerFilters)
			t.Run("VerbsOnSoftRoCE", testVerbsOnSoftRoCE)
			t.Run("Mirror", testMirrorInGuest)
			t.Run("RestartAfterSIGKILL", TestRestartAfterSIGKILL)
			t.Run("ExistingIngressQdisc", TestExistingIngressQdisc)
			// Emulation is slow, so the rest runs only where it meets clsact and the oldest verifier.
			if lab.GuestKernel() != lab.Linux61 {
				return
			}
			t.Run("OverloadIsCountedExactly", TestOverloadIsCountedExactly)
			t.Run("OtherTCProgramsStillSeeFrames", TestOtherTCProgramsStillSeeFrames)
			t.Run("CapturesShareAnInterface", TestCapturesShareAnInterface)
			t.Run("FullDisk", testFullDisk)
		},
		Host: checkRping,
	})
}

func testFullDisk(t *testing.T) {
	disk := t.TempDir()
	must(t, unix.Mount("tmpfs", disk, "tmpfs", 0, "size=64k"))
	t.Cleanup(func() { must(t, unix.Unmount(disk, unix.MNT_DETACH)) })
	path := filepath.Join(disk, captureFile)
	w := newWire(t)
	capture := w.start("-w", path).ready()
	frames := numbered(200, payload(1024))
	w.send(inbound, frames...)
	if said := capture.exits(1).Stderr(); !strings.Contains(said, "space") && !strings.Contains(said, "full") {
		t.Error("the error does not say that the disk is full")
	}
	kept := framesGoing(inbound, readPcapng(t, path).records)
	wantFrames(t, kept, frames[:len(kept)])
	if stats := capture.statistics(); stats.Written != len(kept) || len(kept) == 0 || stats.Dropped == 0 || stats.Dropped > len(frames)-len(kept) {
		t.Errorf("counted %+v, and the file has %d of the %d frames sent", stats.counts, len(kept), len(frames))
	}
	w.wantAttached(0)
}

const rpingTrips = 3

// On Linux 6.12 Soft-RoCE stamps its frames with the uptime, which a capture must not take for the time of day.
func testSoftRoCE(t *testing.T) {
	fabric, err := lab.StartFabric()
	must(t, err)
	path := filepath.Join(lab.Exchange, rpingFile)
	capture := run(t, proc.Here, rocecap(t, "capture", "-i", lab.A.Interface, "-w", path)).ready()
	start := time.Now()
	must(t, fabric.Rping(t.Context(), rpingTrips))
	capture.interrupt()
	records := readPcapng(t, path).records
	if len(records) == 0 {
		t.Fatal("no frame was captured")
	}
	wantTimes(t, records, start)
}

func checkRping(t *testing.T, exchange string) {
	path := filepath.Join(exchange, rpingFile)
	if _, err := os.Stat(path); err != nil && strings.Count(flag.Lookup("test.run").Value.String(), "/") > 1 {
		return // -run left the Soft-RoCE subtest out
	}
	wantCapinfos(t, path, `Name = `+lab.A.Interface)
	tally := map[string]int{}
	for _, line := range tsharkFields(t, path, "frame.packet_flags_direction", "ip.src", "infiniband.bth.opcode", "infiniband.mad.attributeid") {
		tally[strings.Join(strings.Fields(line), " ")]++
	}
	fromA, fromB := "0x00000002 "+lab.A.Address, "0x00000001 "+lab.B.Address
	for _, want := range []struct {
		what, line string
		atLeast    int // a slow guest may retransmit
	}{
		{"connection requests", fromA + " 100 0x0010", 1},
		{"connection replies", fromB + " 100 0x0013", 1},
		{"sends", fromA + " 4", 2 * rpingTrips},
		{"read requests", fromB + " 12", rpingTrips},
		{"read responses", fromA + " 16", rpingTrips},
		{"writes", fromB + " 10", rpingTrips},
	} {
		if tally[want.line] < want.atLeast {
			t.Errorf("tshark finds %d %s, want %d, among %v", tally[want.line], want.what, want.atLeast, tally)
		}
	}
}
