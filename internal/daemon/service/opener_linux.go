package service

import (
	"fmt"
	"os"
	"os/signal"
	"strconv"

	"golang.org/x/sys/unix"

	"github.com/rocecap/rocecap/internal/host/journal"
	"github.com/rocecap/rocecap/internal/host/kprobe"
)

const (
	// openerVariable is "serve" in the opener. In the daemon it carries the socket across the exec.
	openerVariable = "ROCECAP_PROBE_OPENER"
	openerName     = "rocecap-probes"
	openerSocket   = 3
)

func isOpener() bool { return os.Getenv(openerVariable) == "serve" }

// startOpener leaves CAP_SYS_ADMIN with a child that does nothing but open the journal's probes. A driver can be
// loaded at any time, so they cannot all be opened now. It returns the entry for the daemon's environment.
func startOpener() (env string, err error) {
	ends, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_SEQPACKET|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return "", err
	}
	theirs := os.NewFile(uintptr(ends[1]), "opener")
	defer func() { _ = theirs.Close() }()
	null, err := os.OpenFile(os.DevNull, os.O_RDWR, 0)
	if err != nil {
		return "", err
	}
	defer func() { _ = null.Close() }()
	_, err = os.StartProcess("/proc/self/exe", []string{openerName, "run", "-c", os.DevNull}, &os.ProcAttr{
		Env: []string{openerVariable + "=serve", "GOMAXPROCS=1"}, Files: []*os.File{null, null, null, openerSocket: theirs},
	})
	if err == nil {
		_, err = unix.FcntlInt(uintptr(ends[0]), unix.F_SETFD, 0)
	}
	return fmt.Sprintf("%s=%d", openerVariable, ends[0]), err
}

// serveAsOpener ends the process when the daemon has ended.
func serveAsOpener() {
	_ = os.WriteFile("/proc/self/comm", []byte(openerName), 0) // as in DropCapabilities
	signal.Ignore(unix.SIGHUP, unix.SIGINT)
	kprobe.Serve(openerSocket, journal.Points())
	os.Exit(0)
}

func useOpener() error {
	if socket, err := strconv.Atoi(os.Getenv(openerVariable)); err == nil {
		kprobe.UseOpener(socket, journal.Points())
	}
	return os.Unsetenv(openerVariable)
}
