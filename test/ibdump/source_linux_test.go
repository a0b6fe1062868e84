package ibdump

import (
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/rocecap/rocecap/internal/capfile/output"
	"github.com/rocecap/rocecap/internal/testing/mockibdump"
	"github.com/rocecap/rocecap/internal/testing/proc"
	"github.com/rocecap/rocecap/internal/testing/rcsim"
	"github.com/rocecap/rocecap/internal/testing/standin"
	"github.com/rocecap/rocecap/internal/testing/testenv"
)

// vendorHost has an InfiniBand port on mlx5, an Ethernet one, and the mock in place of NVIDIA's ibdump.
type vendorHost struct {
	mockibdump.Mock
	t       *testing.T
	machine *standin.Machine
	device  string
	env     []string
	prefix  []string
}

func newVendorHost(t *testing.T, name string) *vendorHost {
	t.Helper()
	t.Parallel()
	device := standin.ConnectX5(0)
	device.Name, device.Ports[0] = name, standin.Port{InfiniBand: true, LID: 1}
	h := &vendorHost{t: t, machine: boot(t, device, standin.ConnectX5(1)), device: name, Mock: mockibdump.Build(t)}
	h.env = h.Env()
	return h
}

func (h *vendorHost) capture(args ...string) *process {
	h.t.Helper()
	argv := slices.Concat(h.prefix, []string{testenv.Binary(h.t), "capture", "-d", h.device, "--source", "ibdump", "-w", "out.pcapng", "--stats-json", "stats"}, args)
	cmd := exec.Command(argv[0], argv[1:]...)
	cmd.Dir, cmd.Env = h.t.TempDir(), append(os.Environ(), h.env...)
	return &process{proc.Start(h.t, h.machine.Start, cmd), h.t, h.machine}
}

// started also waits for the mock, which on a busy machine may be later than rocecap's patience.
func (h *vendorHost) started(args ...string) *process {
	h.t.Helper()
	before := h.Count("attached")
	p := h.capture(args...)
	p.AwaitStderr("capturing on")
	p.Await("ibdump to attach", func() bool { return h.Count("attached") > before })
	return p
}

func (h *vendorHost) play(p *process, config rcsim.Config) [][]byte {
	h.t.Helper()
	frames := h.Play(config)
	p.Await("the script's end", func() bool { return h.Count("played") == 1 })
	return frames
}

// wantFailure waits for a capture to fail. On a busy machine ibdump may fail only after the capture has begun.
func (p *process) wantFailure(parts ...string) {
	p.t.Helper()
	p.WantExit(1)
	p.wantText("stderr", parts...)
}

func (p *process) totals() (totals output.Totals) {
	p.t.Helper()
	must(p.t, json.Unmarshal([]byte(p.read("stats")), &totals))
	return totals
}

func TestSourceGivesEveryFrameWithItsDirection(t *testing.T) {
	h := newVendorHost(t, "mlx5_0")
	h.Set(mockibdump.OddFirmware)
	p := h.started()
	frames := h.play(p, rcsim.Config{Messages: 20})
	p.interrupt()

	p.wantFrames("out.pcapng", erfHeader, frames)
	p.wantText("stderr", "mlx5_0:1 (ibdump)", "ibdump warns: -W- Bad device firmware", "keeps one core busy", "unknown missed")
	if totals := p.totals(); totals.Missed.Known || totals.Gaps != 0 || totals.Source != "ibdump" || strings.Contains(p.Stderr(), "\x1b") {
		t.Errorf("%+v, after %q", totals, p.Stderr())
	}
	if log, _ := h.Log(); !slices.Equal(log, []string{"started -d mlx5_0 -i 1 -b 12 -w -", "attached", "played", "detached"}) {
		t.Errorf("ibdump did this: %q", log)
	}
	seen := testenv.Tshark(t, "-r", p.Path("out.pcapng"), "-T", "fields", "-E", "separator=,", "-e", "infiniband.lrh.slid", "-e", "frame.packet_flags_direction")
	if ways := slices.Compact(slices.Sorted(strings.FieldsSeq(seen))); !slices.Equal(ways, []string{"1,0x00000002", "2,0x00000001"}) {
		t.Errorf("tshark finds these source LIDs and directions: %q", ways)
	}
}

func TestSourceFiltersAndKnowsARenamedDevice(t *testing.T) {
	h := newVendorHost(t, "ibp59s0")
	p := h.started("-B", "16MiB", "op write")
	frames := h.play(p, rcsim.Config{Messages: 10, Ops: []rcsim.Op{rcsim.Write}, MaxSize: 64})
	p.interrupt()
	if totals := p.totals(); totals.Written != 10 || totals.Seen != uint64(len(frames)) || len(frames) != 20 {
		t.Errorf("of %d frames: %+v", len(frames), totals)
	}
	if log, _ := h.Log(); log[0] != "started -d ibp59s0 -i 1 -b 10 -w - -m 0000:3b:00.0" {
		t.Errorf("ibdump did this: %q", log)
	}
}

func TestSourceNeverRunsRocecap(t *testing.T) {
	h := newVendorHost(t, "mlx5_0")
	binary := testenv.Binary(t)
	code, err := os.ReadFile(binary)
	must(t, err)
	holding := func(content string) string {
		folder := t.TempDir()
		must(t, os.WriteFile(filepath.Join(folder, "ibdump"), []byte(content), 0o700))
		return folder
	}
	linked := t.TempDir()
	must(t, os.Symlink(binary, filepath.Join(linked, "ibdump")))
	impostors := []string{linked, holding(string(code)), holding("#!/bin/sh\nexec /usr/bin/rocecap ibdump \"$@\"\n")}

	h.env = []string{"PATH=" + strings.Join(impostors, ":")}
	h.capture().wantFailure(append(impostors, "NVIDIA's ibdump is not in PATH")...)

	h.env = h.Env(holding("#!/bin/sh\ncommand=ibdump\nexec " + binary + " $command \"$@\"\n"))
	h.capture().wantFailure("this ibdump is rocecap itself")

	h.env = h.Env(impostors...)
	h.started().interrupt()
}

func TestSourceSaysWhyItCannotStart(t *testing.T) {
	h := newVendorHost(t, "mlx5_0")
	h.prefix = []string{testenv.Program(t, "setpriv"), "--inh-caps=-all", "--bounding-set=-sys_admin"}
	h.capture().wantFailure("needs root with CAP_SYS_ADMIN", "systemctl edit rocecap")
	h.prefix, h.device = nil, "mlx5_1"
	h.capture().wantFailure("is for the InfiniBand ports")
	if log, _ := h.Log(); len(log) > 0 {
		t.Errorf("ibdump was run all the same: %q", log)
	}

	h.device = "mlx5_0"
	first := h.started()
	h.capture().wantFailure("another rocecap runs ibdump on this port")
	first.interrupt()

	h.Set(mockibdump.NoRegisters)
	h.capture().wantFailure("exit status 1", "Failed to open mst device mlx5_0: Permission denied")
}

func TestSourceEndsAWrapperThatSpoilsTheOutput(t *testing.T) {
	h := newVendorHost(t, "mlx5_0")
	folder := t.TempDir()
	must(t, os.WriteFile(filepath.Join(folder, "ibdump"), []byte("#!/bin/sh\necho Welcome to the cluster\n"+h.Folder+"/ibdump \"$@\"\n"), 0o700))
	h.env = h.Env(folder)
	h.capture().wantFailure("no wrapper prints to stdout")
	if h.Count("attached") != h.Count("detached") {
		t.Error("the sniffer was left attached")
	}
}

func TestSourceKeepsTheFramesFromBeforeItsDeath(t *testing.T) {
	for name, test := range map[string]struct {
		strike func(*vendorHost)
		said   []string
	}{
		"by an error": {func(h *vendorHost) { h.Set(mockibdump.BadCompletion) }, []string{"ibdump ended (exit status 1)", "got bad completion"}},
		"by a signal": {func(h *vendorHost) {
			_, pid := h.Log()
			must(h.t, syscall.Kill(pid, syscall.SIGKILL))
		}, []string{"ibdump died (signal: killed)", "may still be attached"}},
	} {
		t.Run(name, func(t *testing.T) {
			h := newVendorHost(t, "mlx5_0")
			p := h.started()
			frames := h.play(p, rcsim.Config{Messages: 5})
			test.strike(h)
			p.wantFailure(test.said...)
			p.wantFrames("out.pcapng", erfHeader, frames)
		})
	}
}

func TestSourceTellsOfASnifferLeftAttached(t *testing.T) {
	for fault, said := range map[mockibdump.Fault]string{mockibdump.Deaf: "did not end within", mockibdump.StuckSniffer: "could not detach"} {
		t.Run(string(fault), func(t *testing.T) {
			h := newVendorHost(t, "mlx5_0")
			h.Set(fault)
			p := h.started()
			p.Signal(syscall.SIGINT)
			p.wantFailure(said, "may still be attached")
		})
	}
}

func TestSourceDetachesWhenRocecapIsKilled(t *testing.T) {
	h := newVendorHost(t, "mlx5_0")
	h.started().Kill()
	proc.Eventually(t, "the orphan to detach", func() bool { return h.Count("detached") == 1 })
}

func TestSourceAccountsForWhatItsReaderLetsPass(t *testing.T) {
	h := newVendorHost(t, "mlx5_0")
	fifo := filepath.Join(t.TempDir(), "fifo")
	must(t, syscall.Mkfifo(fifo, 0o600))
	reader, err := os.OpenFile(fifo, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	must(t, err)
	defer reader.Close()
	p := h.started("-B", "1MiB", "-w", fifo)
	// Nobody reads the output, and yet ibdump gets to the end of its frames.
	frames := h.play(p, rcsim.Config{Messages: 4000, MinSize: 4096, Ops: []rcsim.Op{rcsim.Write}})
	file, err := os.Create(p.Path("out.pcapng"))
	must(t, err)
	defer file.Close()
	p.Signal(syscall.SIGINT)
	_, err = file.ReadFrom(reader)
	must(t, err)
	p.WantExit(0)

	lost := 0
	comments := testenv.Tshark(t, "-r", file.Name(), "-T", "fields", "-e", "frame.comment")
	for _, gap := range regexp.MustCompile(`frames=(\d+) reason="the buffer for ibdump's`).FindAllStringSubmatch(comments, -1) {
		n, _ := strconv.Atoi(gap[1])
		lost += n
	}
	if totals := p.totals(); lost == 0 || int(totals.Written)+lost != len(frames) || totals.Missed.Known {
		t.Errorf("of %d frames, the gaps have %d: %+v", len(frames), lost, totals)
	}
}
