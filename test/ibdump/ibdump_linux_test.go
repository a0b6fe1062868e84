package ibdump

import (
	"fmt"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/rocecap/rocecap/internal/testing/ibframe"
	"github.com/rocecap/rocecap/internal/testing/standin"
	"github.com/rocecap/rocecap/internal/testing/testenv"
	"github.com/rocecap/rocecap/roce"
)

const (
	defaultFile  = "sniffer.pcap"
	fileHeader   = 24
	recordHeader = 16
	erfHeader    = 16
)

// mixedFrames are an ARP request and a recorded NVMe-oF session.
func mixedFrames(t *testing.T) [][]byte {
	t.Helper()
	arp := make([]byte, 60)
	copy(arp, "\xff\xff\xff\xff\xff\xff\x02\x00\x00\x00\x00\x09\x08\x06\x00\x01\x08\x00\x06\x04\x00\x01")
	recorded := testenv.Frames(t, filepath.Join(testenv.RepoDir(t), "testdata/softroce/12-nvmeof.pcap"))
	return append([][]byte{arp}, recorded...)
}

func feeding(device standin.Device, frames [][]byte) standin.Device {
	device.Ports[0].Feed = standin.Feed{Frames: frames, Lossless: true}
	return device
}

func totalBytes(frames [][]byte) int { return len(slices.Concat(frames...)) }

func fileSize(frames [][]byte) int { return fileHeader + recordHeader*len(frames) + totalBytes(frames) }

func TestDefaults(t *testing.T) {
	frames := mixedFrames(t)
	m := boot(t, feeding(standin.ConnectX5(0), frames), standin.ConnectX5(1))
	p := start(t, m)
	captured := fmt.Sprintf("Captured:  %8d packets, %8d bytes\n", len(frames), totalBytes(frames))
	p.awaitText("stdout", captured)
	progress := p.awaitFeed("mlx5_0")
	p.interrupt()

	p.wantText("stdout", "Ready to capture (Press ^c to stop):\n")
	p.wantText("stderr", "capturing on mlx5_0:1 (verbs)", captured, fmt.Sprintf("%d written, 0 dropped, ", len(frames)))
	p.wantFrames(defaultFile, 0, frames)
	p.wantCapinfos(defaultFile, "File type: pcap", "encapsulation: ether", "precision: microseconds", "file hdr: 65535 bytes")
	first := strings.Fields(testenv.Tshark(t, "-r", p.Path(defaultFile), "-c", "1", "-T", "fields", "-e", "frame.time_epoch", "-e", "frame.protocols"))
	seconds, err := strconv.ParseFloat(first[0], 64)
	must(t, err)
	if off := time.Duration(int64(seconds*1e9) - progress.Times[0]); off.Abs() > 50*time.Millisecond || !strings.HasSuffix(first[1], ":arp") {
		t.Errorf("the first frame is %s, and %v from its time on the wire", first[1], off)
	}
	if report, err := m.Report(); err != nil || report.Depth != 4096 {
		t.Errorf("%d buffers, want 4096: %v", report.Depth, err)
	}
}

func TestEveryWayOfWritingKeepsEveryFrame(t *testing.T) {
	frames := mixedFrames(t)
	device := standin.ConnectX5(1)
	device.Ports = append(device.Ports, standin.Port{Netdev: "eth9", MTU: 9000, Feed: standin.Feed{Frames: frames, Lossless: true}})
	for file, args := range map[string]string{
		"long":   "--ib-dev=mlx5_1 --ib-port=2 --max-burst=3 --silent --write=long",
		"old":    "-d mlx5_1 -i 2 -b 0x3 -s -w ignored -o old",
		"short":  "--ib-d mlx5_1:2 --max 3 --sil --out short -j",
		"stdout": "-d eth9 -b 3 -w -",
		"thread": "-d mlx5_1 -i2 -b3 -sp 1000 -w thread",
		"roomy":  "-d mlx5_1 -i2 -b3 -s --writer-thread 64M -w roomy",
	} {
		t.Run(file, func(t *testing.T) {
			m := boot(t, standin.ConnectX5(0), device)
			p := start(t, m, strings.Fields(args)...)
			p.Await("the frames", func() bool { return len(p.read(file)) >= fileSize(frames) })
			p.interrupt()
			p.wantFrames(file, 0, frames)
			if out := p.read("stdout"); file != "stdout" && out != "" {
				t.Errorf("silent, yet it printed %q", out)
			}
			if report, err := m.Report(); err != nil || report.Depth != 8 {
				t.Errorf("%d buffers, want 8: %v", report.Depth, err)
			}
		})
	}
}

func TestMemoryModeStopsWhenFull(t *testing.T) {
	frames := mixedFrames(t)
	tenFrames := fileSize(frames[:10]) - fileHeader
	for size, count := range map[int]int{1: 1, tenFrames: 10, tenFrames + 1: 11} {
		p := start(t, boot(t, feeding(standin.ConnectX5(0), frames)), "--mem-mode", strconv.Itoa(size))
		p.WantExit(0)
		p.wantFrames(defaultFile, 0, frames[:count])
		p.wantText("stderr", "-M is full", fmt.Sprintf(" %d written, 0 dropped", count))
	}
}

func TestMemoryModeWritesOnlyAtTheEnd(t *testing.T) {
	frames := mixedFrames(t)
	p := start(t, boot(t, feeding(standin.ConnectX5(0), frames)), "-M", "0x1000000")
	p.awaitText("stdout", fmt.Sprintf(" %d packets", len(frames)))
	if size := len(p.read(defaultFile)); size != fileHeader {
		t.Errorf("%d bytes written during the capture", size)
	}
	p.interrupt()
	p.wantFrames(defaultFile, 0, frames)
}

func TestLossIsReported(t *testing.T) {
	device := standin.ConnectX5(0)
	device.Ports[0].Feed = standin.Feed{Frames: mixedFrames(t), Total: 100_000, Hold: true}
	m := boot(t, device)
	p := start(t, m, "-b", "2")
	p.awaitText("stdout", "Ready")
	must(t, m.Release())
	progress := p.awaitFeed("mlx5_0")
	p.interrupt()
	if progress.Lost == 0 {
		t.Error("the burst was too slow to overrun four buffers")
	}
	// The made-up host has no counter sets.
	p.wantText("stderr", fmt.Sprintf(" %d written, 0 dropped, unknown missed", progress.Delivered), "gap from ")
}

func TestInfiniBand(t *testing.T) {
	// The partition key stands where a raw packet has its ethertype.
	plain := ibframe.Packet(roce.LRH{SLID: 1, DLID: 2}, roce.Builder{Opcode: roce.OpSendOnly, PKey: 0x1123, QPN: 0x12})
	inner := ibframe.Packet(roce.LRH{SLID: 7, DLID: 8}, roce.Builder{Opcode: roce.OpSendOnly, QPN: 0x13})
	mirrored := slices.Concat([]byte{0, 0, 1, 1, 0, 10, 0, 9, 0, 0, 0x11, 0x23, 0, 0, 0, 0}, inner, []byte{0xcc, 0xcc})
	for _, c := range []struct {
		flag, decoded string
		second        []byte
	}{
		{"-s", "0x04 44 9", mirrored},
		{"--decap", "0x05 26 7", inner},
	} {
		p := start(t, boot(t, feeding(standin.ConnectX3(0), [][]byte{plain, mirrored})), c.flag)
		p.awaitFeed("mlx4_0")
		p.interrupt()
		want := [][]byte{plain, c.second}
		p.wantFrames(defaultFile, erfHeader, want)
		p.wantText("stderr", fmt.Sprintf(" %d bytes\n", totalBytes(want)))
		p.wantCapinfos(defaultFile, "encapsulation: erf")
		got := strings.Fields(testenv.Tshark(t, "-r", p.Path(defaultFile), "-T", "fields", "-e", "erf.flags", "-e", "erf.wlen", "-e", "infiniband.lrh.slid"))
		if want := "0x04 26 1 " + c.decoded; strings.Join(got, " ") != want {
			t.Errorf("%s: tshark reads %q, want %s", c.flag, got, want)
		}
	}
}

func TestERFOnEthernet(t *testing.T) {
	frames := mixedFrames(t)[:2]
	began := time.Now().Unix()
	p := start(t, boot(t, feeding(standin.ConnectX5(0), frames)), "--erf", "1")
	p.awaitFeed("mlx5_0")
	p.interrupt()
	p.wantFrames(defaultFile, erfHeader+2, frames)
	during := fmt.Sprintf("frame.time_epoch >= %d && frame.time_epoch <= %d", began, time.Now().Unix()+1)
	if got := testenv.Tshark(t, "-r", p.Path(defaultFile), "-Y", "erf && (arp || infiniband.mad) && "+during, "-T", "fields", "-e", "frame.number"); got != "1\n2\n" {
		t.Errorf("tshark decodes frames %q, want both", got)
	}
}

func TestSoftRoCEIsReadFromItsNetdev(t *testing.T) {
	device := standin.ConnectX5(0)
	device.Name, device.Driver, device.PCI = "rxe0", "rxe", ""
	m := boot(t, device)
	p := start(t, m)
	p.awaitText("stdout", "Ready")
	frames := mixedFrames(t)[:4]
	must(t, m.Do(func() error { return send("eth0p", frames[:2]) }))
	must(t, m.Do(func() error { return send("eth0", frames[2:]) }))
	p.awaitText(defaultFile, string(frames[3]))
	p.interrupt()
	p.wantText("stderr", "rxe0 is a software device", "capturing on eth0 (packet)", " 0 missed")
	for _, frame := range frames { // among whatever the kernel says on a new link
		p.wantText(defaultFile, string(frame))
	}
}

func send(netdev string, frames [][]byte) error {
	link, err := net.InterfaceByName(netdev)
	if err != nil {
		return err
	}
	socket, err := unix.Socket(unix.AF_PACKET, unix.SOCK_RAW|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return err
	}
	defer func() { _ = unix.Close(socket) }()
	for _, frame := range frames {
		if err := unix.Sendto(socket, frame, 0, &unix.SockaddrLinklayer{Ifindex: link.Index}); err != nil {
			return err
		}
	}
	return nil
}

func TestRefusalsLeaveNoFile(t *testing.T) {
	m := standin.ForTest(t, standin.Host{
		Devices:  []standin.Device{standin.ConnectX5(0), standin.ConnectX3(1)},
		Failures: []standin.Failure{{Call: "ibv_create_flow", Errno: syscall.EEXIST}},
	})
	for _, c := range []struct {
		args   string
		status int
		want   string
	}{
		{"-d mlx5_0", 1, "mlx5_0"},
		{"-d mlx5_7", 1, "mlx5_0"},
		{"-d mlx5_0 -i 2", 1, "port"},
		{"-d mlx5_0:1 -i 2", 1, "leave -i out"},
		{"-d lo", 1, "no RDMA device"},
		{"-d mlx4_1 --erf 0", 1, "need an ERF header"},
		{"-M 0x7fffffffffffffff", 1, "memory is available"},
		{"-p 100T", 1, "memory is available"},
		{"-M 10 -p 10", 2, "only one"},
		{"-M -1", 2, "negative"},
		{"-b 4096", 2, "logarithm"},
		{"-i eth0", 2, "after -d"},
		{"--erf 2", 2, "0 or 1"},
		{"--ib 1", 2, "unknown flag"},
		{"-I tx", 2, "--direction is not supported"},
		{"--src_qp 1,2", 2, "--src_qp is not supported"},
		{"--a0-mode", 2, "--a0-mode is not supported"},
		{"udp", 2, "not a flag"},
	} {
		p := start(t, m, strings.Fields(c.args)...)
		p.WantExit(c.status)
		p.wantText("stderr", c.want)
		if _, err := os.Stat(p.Path(defaultFile)); err == nil || strings.Count(p.read("stderr"), "\n") != 1 {
			t.Errorf("%s left a file, or said more than a line:\n%s", c.args, p.read("stderr"))
		}
	}
	earlier := filepath.Join(t.TempDir(), "earlier.pcap")
	must(t, os.WriteFile(earlier, []byte("kept"), 0o600))
	start(t, m, "-d", "mlx5_0", "-w", earlier).WantExit(1)
	if data, _ := os.ReadFile(earlier); string(data) != "kept" {
		t.Errorf("a failed start changed an earlier file to %q", data)
	}
}

func TestAClosedPipeEndsTheCapture(t *testing.T) {
	fifo := filepath.Join(t.TempDir(), "fifo")
	must(t, unix.Mkfifo(fifo, 0o600))
	p := start(t, boot(t, standin.ConnectX5(0)), "-w", fifo)
	reader, err := os.OpenFile(fifo, os.O_RDONLY|unix.O_NONBLOCK, 0)
	must(t, err)
	p.awaitText("stdout", "Ready")
	must(t, reader.Close())
	p.WantExit(0)
}

func TestAnUnwritableFileReleasesTheSniffer(t *testing.T) {
	p := start(t, boot(t, standin.ConnectX5(0)), "-w", "missing/out.pcap")
	p.WantExit(1)
	p.wantText("stderr", "create its directory")
}

func TestVersionAndHelp(t *testing.T) {
	m := boot(t)
	for flag, want := range map[string]string{"-v": "ibdump (rocecap) ", "--vers": "ibdump (rocecap) ", "-h": "--mem-mode"} {
		p := start(t, m, flag)
		p.WantExit(0)
		p.wantText("stdout", want)
	}
	p := start(t, m)
	p.WantExit(1)
	p.wantText("stderr", "no RDMA device")
}
