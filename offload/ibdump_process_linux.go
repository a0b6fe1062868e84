package offload

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"regexp"
	"runtime"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/rocecap/rocecap/internal/text"
	"github.com/rocecap/rocecap/packet"
	"github.com/rocecap/rocecap/rdma"
)

const (
	// ibdumpGrace is how long ibdump gets to detach its sniffer, which takes two firmware commands.
	ibdumpGrace  = 10 * time.Second
	ibdumpPipe   = 1 << 20
	keptLines    = 4
	longestLine  = 512
	stillSniffed = "the firmware's sniffer may still be attached: run ibdump on the port once, and stop it with Ctrl-C"
)

// ibdumpTotal matches the one count that ibdump gives, as it ends. It counts no loss.
var ibdumpTotal = regexp.MustCompile(`^Captured: +(\d+) packets`)

// ibdumpProcess is a run of ibdump. Only ibdump can detach its sniffer, so it is asked to end, and killed only if it will not.
type ibdumpProcess struct {
	cmd            *exec.Cmd
	stdout, stderr *os.File
	// exited is closed when the process has gone, and its messages have been read into the next two fields.
	exited   chan struct{}
	said     []string
	captured packet.Count

	mu sync.Mutex
	// deadline is set once it has been asked to end.
	deadline *time.Timer
	killed   bool
}

// claimPort keeps a second ibdump off the port: the firmware's command names one QP, and the first to end would detach
// for both. ibdump inherits the claim, so one that is still ending after rocecap was killed keeps it.
func claimPort(port rdma.Port) (*os.File, error) {
	socket, err := unix.Socket(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, fmt.Errorf("open a socket: %w", err)
	}
	name := "@rocecap-ibdump-" + port.String()
	claim := os.NewFile(uintptr(socket), name)
	if err = unix.Bind(socket, &unix.SockaddrUnix{Name: name}); err == nil {
		return claim, nil
	}
	_ = claim.Close()
	if errors.Is(err, unix.EADDRINUSE) {
		return nil, text.Error("another rocecap runs ibdump on this port, which takes only one: stop it ('ss -xap | grep "+name+"' names it)", err)
	}
	return nil, fmt.Errorf("claim the port for ibdump: %w", err)
}

// runIBDump passes on warnings as they come. Other messages are kept to explain its end.
func runIBDump(program string, args []string, port rdma.Port, warn func(line string)) (*ibdumpProcess, error) {
	claim, err := claimPort(port)
	if err != nil {
		return nil, err
	}
	defer func() { _ = claim.Close() }()
	p := &ibdumpProcess{cmd: exec.Command(program, args...), exited: make(chan struct{})} //nolint:noctx // A context would kill it.
	p.cmd.Dir, p.cmd.Env, p.cmd.ExtraFiles = "/", append(os.Environ(), IBDumpVariable+"=1"), []*os.File{claim}
	// In a group of its own, it gets a terminal's Ctrl-C only through rocecap, and so does not seem to have failed.
	p.cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true, Pdeathsig: syscall.SIGTERM}
	for _, stream := range []struct {
		ours   **os.File
		theirs *io.Writer
	}{{&p.stdout, &p.cmd.Stdout}, {&p.stderr, &p.cmd.Stderr}} {
		ours, theirs, err := os.Pipe()
		if err != nil {
			p.closePipes()
			return nil, err
		}
		defer func() { _ = theirs.Close() }()
		*stream.ours, *stream.theirs = ours, theirs
	}
	p.control(func(fd uintptr) { _, _ = unix.FcntlInt(fd, unix.F_SETPIPE_SZ, ibdumpPipe) }) // A smaller one works too.
	started := make(chan error)
	go p.run(started, warn)
	if err := <-started; err != nil {
		p.closePipes()
		return nil, fmt.Errorf("cannot run ibdump: %w", err)
	}
	return p, nil
}

func (p *ibdumpProcess) run(started chan<- error, warn func(string)) {
	// The kernel sends Pdeathsig when the thread that started the child ends, so that thread is kept.
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	err := p.cmd.Start()
	if started <- err; err != nil {
		return
	}
	var reading sync.WaitGroup
	reading.Go(func() { p.readMessages(warn) })
	_ = p.cmd.Wait() // ProcessState tells how it ended.
	p.terminate()    // If this was a wrapper, ibdump may still be running.
	reading.Wait()
	close(p.exited)
}

func (p *ibdumpProcess) readMessages(warn func(string)) {
	lines := bufio.NewReaderSize(p.stderr, longestLine)
	for warnings := 0; ; {
		raw, _, err := lines.ReadLine()
		if err != nil {
			return
		}
		line := text.Line(strings.TrimSpace(string(raw)))
		switch total := ibdumpTotal.FindStringSubmatch(line); {
		case line == "":
		case total != nil:
			n, err := strconv.ParseUint(total[1], 10, 64)
			p.captured = packet.Count{N: n, Known: err == nil}
		case strings.HasPrefix(line, "-W-") && warnings < keptLines:
			warnings++
			warn(line)
		default:
			p.said = append(p.said[max(0, len(p.said)+1-keptLines):], line)
		}
	}
}

// terminate asks ibdump to end, and does not wait.
func (p *ibdumpProcess) terminate() {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.deadline != nil {
		return
	}
	group := -p.cmd.Process.Pid
	_ = unix.Kill(group, unix.SIGTERM) // It may have ended already.
	_ = unix.Kill(group, unix.SIGCONT)
	p.deadline = time.AfterFunc(ibdumpGrace, func() {
		p.mu.Lock()
		defer p.mu.Unlock()
		p.killed = true
		_ = unix.Kill(group, unix.SIGKILL)
		// Something that has left the group may hold the pipes open.
		_ = p.stdout.SetReadDeadline(time.Now().Add(time.Second))
		_ = p.stderr.SetReadDeadline(time.Now().Add(time.Second))
	})
}

// finish ends ibdump, once its output has been read. It returns an error unless ibdump was asked to end, and detached.
func (p *ibdumpProcess) finish(asked bool) error {
	p.terminate()
	<-p.exited
	p.mu.Lock()
	defer p.mu.Unlock()
	p.deadline.Stop()
	p.closePipes()
	said := ""
	if len(p.said) > 0 {
		said = ", saying: " + strings.Join(p.said, "; ")
	}
	status, _ := p.cmd.ProcessState.Sys().(syscall.WaitStatus)
	switch {
	case p.killed:
		return fmt.Errorf("ibdump did not end within %s, and was killed%s; %s", text.Duration(ibdumpGrace), said, stillSniffed)
	case strings.Contains(said, "Failed to clear"): // Its exit status does not show this.
		return fmt.Errorf("ibdump could not detach%s; %s", said, stillSniffed)
	// SIGTERM kills it only before it has set its handlers, which is before it attaches.
	case asked && (status.ExitStatus() == 0 || status.Signal() == syscall.SIGTERM):
		return nil
	case status.Signaled():
		return fmt.Errorf("ibdump died (%v)%s; %s", p.cmd.ProcessState, said, stillSniffed)
	}
	return fmt.Errorf("ibdump ended (%v)%s", p.cmd.ProcessState, said)
}

// wasBlocked reports whether ibdump may have had to wait for room, before so many bytes were taken from its pipe.
// Writes that straddle pages can fill a pipe with half its size.
func (p *ibdumpProcess) wasBlocked(taken int) (blocked bool) {
	const smallestPipe = 64 << 10
	if taken < smallestPipe/2 {
		return false
	}
	p.control(func(fd uintptr) {
		size, _ := unix.FcntlInt(fd, unix.F_GETPIPE_SZ, 0)
		waiting, _ := unix.IoctlGetUint32(int(fd), unix.TIOCINQ)
		blocked = taken+int(waiting) >= size/2
	})
	return blocked
}

// control is in place of Fd, which would make the pipe block, and so ignore deadlines.
func (p *ibdumpProcess) control(do func(fd uintptr)) {
	if raw, err := p.stdout.SyscallConn(); err == nil {
		_ = raw.Control(do)
	}
}

func (p *ibdumpProcess) closePipes() {
	_ = p.stdout.Close() // only read from
	_ = p.stderr.Close()
}
