package extcap

import (
	"bytes"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/rocecap/rocecap/internal/host/netlab"
	"github.com/rocecap/rocecap/internal/testing/proc"
	"github.com/rocecap/rocecap/internal/testing/testenv"
)

func installedWire(t *testing.T) wire {
	t.Helper()
	t.Parallel()
	w := newWire(t)
	w.installed()
	return w
}

func TestFramesComeWhileTheCaptureRuns(t *testing.T) {
	w := installedWire(t)
	tshark := w.capture("qpn 0x12").ready()
	w.wantAttached(true)
	w.send(threeQPs()...)
	tshark.shows("2\t258\n4\t258\n").signal(syscall.SIGINT).quietly()
	w.awaitDetached()
	if got := testenv.Frames(t, tshark.file()); !slices.EqualFunc(got, [][]byte{frame(0x12, 2), frame(0x12, 4)}, bytes.Equal) {
		t.Errorf("tshark saved other bytes: %x", got)
	}
}

func TestAMirrorPortWithEveryOption(t *testing.T) {
	w := installedWire(t)
	tshark := w.capture("qpn 0x11 or qpn 0x12", "filter:qpn 0x12 or qpn 0x13", "snap:100", "mirror:true", "decap:true", "buffer:2MiB").ready()
	wantText(t, w.start("ip", "-d", "link", "show", netlab.Near).exits(0).Stdout(), "promiscuity 1", "xdp")
	w.send(append(threeQPs(), inERSPAN(frame(0x12, 5)))...)
	tshark.shows("2\t100\n4\t100\n5\t100\n").signal(syscall.SIGTERM).quietly()
	if got := testenv.Frames(t, tshark.file())[2]; !bytes.Equal(got, frame(0x12, 5)[:100]) {
		t.Errorf("the wrapper is not stripped from %x", got)
	}
	w.awaitDetached()
}

func TestTsharkShowsARefusalAndEnds(t *testing.T) {
	t.Parallel()
	t.Run("filter", func(t *testing.T) { installedWire(t).capture("tcp port 80").refuses("bad filter", `"tcp"`, "tcpdump") })
	t.Run("no netdev", func(t *testing.T) {
		installedWire(t).tshark("-i", "rocecap-netdev").refuses("-o extcap.rocecap_netdev.netdev:NAME")
	})
}

// direct calls the program as Wireshark does, and is the FIFO's reader.
func (w wire) direct(prefix []string, args ...string) (*process, *os.File) {
	path := filepath.Join(w.home, "fifo")
	must(w.t, syscall.Mkfifo(path, 0o600))
	call := []string{w.rocecap, "--capture", "--extcap-interface", "rocecap-netdev", "--fifo", path, "--netdev", netlab.Near}
	p := w.start(slices.Concat(prefix, call, args)...)
	opened := make(chan *os.File, 1)
	go func() {
		fifo, _ := os.Open(path) // Reading a nil file fails.
		opened <- fifo
	}()
	proc.Eventually(w.t, "the FIFO to be opened", func() bool { return len(opened) > 0 })
	fifo := <-opened
	w.t.Cleanup(func() { fifo.Close() })
	return p, fifo
}

func (w wire) directAndReady(prefix []string, args ...string) (*process, *os.File) {
	p, fifo := w.direct(prefix, args...)
	_, err := fifo.Read(make([]byte, 1))
	must(w.t, err)
	w.wantAttached(true)
	return p, fifo
}

func TestEveryRefusalOpensTheFIFOAndIsOneLine(t *testing.T) {
	t.Parallel()
	for _, c := range []struct {
		down, args, want string
		status           int
	}{
		{down: netlab.Near, want: "ip link set near up", status: 1},
		{down: netlab.Far, want: "cable", status: 1},
		{args: "--netdev absent", want: `"absent"`, status: 1},
		{args: "--source none", want: "takes no frames", status: 2},
		{args: "--source afxdp", want: "mirror", status: 1},
		{args: "--source magic", want: "not a source", status: 2},
		{args: "--snap most", want: "headers", status: 2},
		{args: "--buffer lots", want: "not a size", status: 2},
		{args: "--filter qpn", want: "needs a value", status: 2},
		{args: "--extcap-interface eth0", want: "--extcap-interfaces", status: 2},
	} {
		t.Run(c.down+c.args, func(t *testing.T) {
			w := newWire(t)
			if c.down != "" {
				w.start("ip", "link", "set", c.down, "down").exits(0)
				proc.Eventually(t, "the link to go down", func() bool {
					return !strings.Contains(w.start("ip", "link", "show", netlab.Near).exits(0).Stdout(), "state UP")
				})
			}
			p, _ := w.direct(nil, strings.Fields(c.args)...)
			if said := p.exits(c.status).Stderr(); strings.Count(said, "\n") != 1 || !strings.Contains(said, c.want) {
				t.Errorf("want one line with %q", c.want)
			}
		})
	}
}

func TestAnIdleCaptureStops(t *testing.T) {
	t.Parallel()
	for name, stop := range map[string]func(*process, *os.File){
		"at SIGTERM":           func(p *process, _ *os.File) { p.signal(syscall.SIGTERM) },
		"when the FIFO closes": func(p *process, fifo *os.File) { must(p.t, fifo.Close()) },
	} {
		t.Run(name, func(t *testing.T) {
			w := newWire(t)
			p, fifo := w.directAndReady(nil, "--log-level", "debug")
			stop(p, fifo)
			if p.exits(0).Stderr() != "" {
				t.Error("it is not quiet")
			}
			w.wantAttached(false)
		})
	}
	t.Run("when the parent dies", func(t *testing.T) {
		w := newWire(t)
		parent, _ := w.directAndReady([]string{"sh", "-c", `"$@" & wait`, "sh"})
		parent.signal(syscall.SIGKILL)
		w.awaitDetached()
	})
}

func TestLostFramesAreSaid(t *testing.T) {
	t.Parallel()
	const sent = 60000
	w := newWire(t)
	p, fifo := w.directAndReady(nil, "--buffer", "1MiB")
	w.send(slices.Repeat([][]byte{frame(0x12, 0)}, sent)...) // while nothing reads the FIFO
	// Ctrl-C reaches rocecap from the terminal, and then tshark asks too.
	p.signal(syscall.SIGINT)
	w.awaitDetached()
	_ = p.Cmd.Process.Signal(syscall.SIGTERM) // It may have given up on this reader already.
	rest, err := io.ReadAll(fifo)
	must(t, err)
	said := regexp.MustCompile(`^rocecap: the capture, not the network, lost frames \((\d+) dropped.*larger buffer`).FindStringSubmatch(p.ends().Stderr())
	if said == nil || strings.Count(p.Stderr(), "lost frames") != 1 {
		t.Fatal("the loss is not said once")
	}
	// On a loaded machine rocecap may give up on this reader, and the stream then has no end.
	if p.Cmd.ProcessState.Success() {
		dropped, _ := strconv.Atoi(said[1])
		got := bytes.Count(rest, frame(0x12, 0))
		if got+dropped != sent || !bytes.Contains(rest, fmt.Appendf(nil, "dropped=%d", dropped)) {
			t.Errorf("%d frames came and %d are said to be lost, of %d; the stream ends with %q", got, dropped, sent, rest[len(rest)-300:])
		}
	}
}

func TestTsharkShowsWhereFramesWereLost(t *testing.T) {
	const burst = 20000
	w := installedWire(t)
	tshark := w.tshark("-i", "rocecap-netdev", "-e", "frame.drop_count",
		"-o", "extcap.rocecap_netdev.netdev:near", "-o", "extcap.rocecap_netdev.buffer:1MiB").ready()
	tshark.SignalAll(syscall.SIGSTOP)
	w.send(slices.Repeat([][]byte{frame(0x12, 0)}, burst)...)
	tshark.SignalAll(syscall.SIGCONT)
	markers := 0
	tshark.await("a frame after the loss", func() bool {
		markers++
		w.send(frame(0x12, 9))
		return strings.Contains(tshark.Stdout(), "\n9\t")
	})
	tshark.SignalAll(syscall.SIGINT) // as Ctrl-C does
	wantText(t, tshark.ends().Stderr(), "the capture, not the network, lost frames")
	accounted := 0
	for line := range strings.Lines(tshark.Stdout()) {
		var psn, length, dropped int
		_, _ = fmt.Sscan(line, &psn, &length, &dropped) // Most frames have no drop count.
		accounted += 1 + dropped
	}
	if accounted <= burst || accounted > burst+markers {
		t.Errorf("frames and drop counts add up to %d, of a burst of %d and %d more", accounted, burst, markers)
	}
}

func TestFramesAfterWiresharkHasGoneAreNotLost(t *testing.T) {
	t.Parallel()
	w := newWire(t)
	p, fifo := w.directAndReady(nil)
	w.send(slices.Repeat(threeQPs(), 500)...) // more than the FIFO holds
	must(t, fifo.Close())
	if p.exits(0).Stderr() != "" {
		t.Error("it is not quiet")
	}
}

// Routine messages are recognised by their text, so a reworded one would reach Wireshark as an error.
func TestRoutineMessagesAreKeptFromWireshark(t *testing.T) {
	t.Parallel()
	withoutBPF := []string{"setpriv", "--bounding-set=-bpf,-sys_admin", "--inh-caps=-all"}
	for name, c := range map[string]struct {
		prefix, args []string
		frame        []byte
	}{
		"no RoCE":       {frame: make([]byte, 60)},
		"no match":      {args: []string{"--filter", "qpn 0x99"}, frame: frame(0x12, 1)},
		"AF_XDP":        {args: []string{"--mirror", "--source", "afxdp"}, frame: frame(0x12, 1)},
		"packet socket": {prefix: withoutBPF, frame: frame(0x12, 1)},
	} {
		t.Run(name, func(t *testing.T) {
			w := newWire(t)
			p, fifo := w.direct(c.prefix, c.args...)
			_, err := fifo.Read(make([]byte, 1))
			must(t, err)
			w.send(c.frame)
			if p.signal(syscall.SIGTERM).exits(0).Stderr() != "" {
				t.Error("it is not quiet")
			}
		})
	}
}

func TestAWarningGetsThrough(t *testing.T) {
	t.Parallel()
	p, _ := newWire(t).directAndReady(nil, "--filter", "comm absent")
	wantText(t, p.signal(syscall.SIGTERM).exits(0).Stderr(), "has no queue pair")
}

func TestTheFilterIsCheckedAsItIsTyped(t *testing.T) {
	t.Parallel()
	w := newWire(t)
	for text, lines := range map[string]int{"": 0, "qpn 0x12 and nak": 0, "qpn 0x12 and": 1, "--capture": 1, "gid\n\x1b[2J": 1} {
		// Wireshark takes any other exit status to mean that it cannot tell.
		p := w.start(w.rocecap, "--extcap-capture-filter", text, "--extcap-interface", "rocecap-netdev").exits(0)
		if out := p.Stdout(); strings.Count(out, "\n") != lines || strings.Contains(out, "\x1b") || p.Stderr() != "" {
			t.Errorf("for %q it prints %q, want %d lines", text, out, lines)
		}
	}
}
