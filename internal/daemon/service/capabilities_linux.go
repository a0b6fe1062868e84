package service

import (
	"errors"
	"fmt"
	"os"
	"runtime"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/rocecap/rocecap/internal/host/kprobe"
)

// nameVariable carries the process's name across the exec, and marks that it happened.
const nameVariable = "ROCECAP_NARROWED_AS"

// DropCapabilities gives up, for good and for any child, every capability
// that the daemon does not need. It does nothing if there is none, or if the
// process may not change its bounding set. NVIDIA's ibdump needs CAP_SYS_ADMIN.
//
// Capabilities belong to threads, and with cgo Go cannot reach them all. So it
// narrows one thread and executes the program again from there, with the same
// pid. Call it before doing anything that should not happen twice.
func DropCapabilities(runsIBDump bool) error {
	name, again := os.LookupEnv(nameVariable)
	if isOpener() {
		if !again {
			_ = narrow(1 << unix.CAP_SYS_ADMIN) // It returns only if it cannot, or need not.
		}
		serveAsOpener()
	}
	if again {
		// The exec renamed the process to "exe". Restoring the name is optional, as /proc may be read-only.
		_ = os.WriteFile("/proc/self/comm", []byte(name), 0)
		return errors.Join(useOpener(), os.Unsetenv(nameVariable))
	}
	keep := needed(kernelVersion())
	if runsIBDump {
		keep |= 1 << unix.CAP_SYS_ADMIN
	}
	return narrow(keep)
}

func narrow(keep capabilities) error {
	failed := make(chan error)
	go func() {
		// Never unlocked: should the exec fail, the narrowed thread ends here.
		runtime.LockOSThread()
		failed <- narrowAndExec(keep)
	}()
	if err := <-failed; err != nil {
		return fmt.Errorf("cannot give up capabilities: %w", err)
	}
	return nil
}

// capabilities is a set, a bit for each.
type capabilities uint64

func (c capabilities) has(capability int) bool { return c>>capability&1 != 0 }

// needed says what the daemon keeps. docs/operations.md gives the reasons.
func needed(major, minor int) capabilities {
	keep := capabilities(1<<unix.CAP_BPF | 1<<unix.CAP_PERFMON | 1<<unix.CAP_NET_ADMIN | 1<<unix.CAP_NET_RAW |
		1<<unix.CAP_IPC_LOCK | 1<<unix.CAP_SYS_PTRACE | 1<<unix.CAP_DAC_OVERRIDE)
	before := func(wanted int) bool { return major < 5 || major == 5 && minor < wanted }
	if before(11) { // BPF memory counts against RLIMIT_MEMLOCK, which must be raised
		keep |= 1 << unix.CAP_SYS_RESOURCE
	}
	if before(8) { // there is no CAP_BPF
		keep |= 1 << unix.CAP_SYS_ADMIN
	}
	return keep
}

// kernelVersion gives 0.0 if it cannot tell, so that all that an old kernel needs is kept.
func kernelVersion() (major, minor int) {
	var name unix.Utsname
	if unix.Uname(&name) == nil {
		_, _ = fmt.Sscanf(unix.ByteSliceToString(name.Release[:]), "%d.%d", &major, &minor)
	}
	return major, minor
}

func narrowAndExec(keep capabilities) error {
	header := unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}
	var sets [2]unix.CapUserData
	if err := unix.Capget(&header, &sets[0]); err != nil {
		return err
	}
	held := capabilities(sets[1].Permitted)<<32 | capabilities(sets[0].Permitted)
	if !held.has(unix.CAP_BPF) || !held.has(unix.CAP_PERFMON) {
		keep |= 1 << unix.CAP_SYS_ADMIN // it stands in for both, as in older containers
	}
	if held&^keep == 0 || !capabilities(sets[0].Effective).has(unix.CAP_SETPCAP) {
		return nil
	}
	name, err := os.ReadFile("/proc/self/comm")
	if err != nil {
		return err
	}
	env := append(os.Environ(), nameVariable+"="+strings.TrimSuffix(string(name), "\n"))
	if held.has(unix.CAP_SYS_ADMIN) && !keep.has(unix.CAP_SYS_ADMIN) && kprobe.NeedsAdmin() {
		if entry, err := startOpener(); err == nil { // Without it, the journal says that it may not probe.
			env = append(env, entry)
		}
	}
	for capability := range 64 {
		if keep.has(capability) {
			continue
		}
		err := unix.Prctl(unix.PR_CAPBSET_DROP, uintptr(capability), 0, 0, 0)
		if errors.Is(err, unix.EINVAL) { // past the kernel's last
			break
		}
		if err != nil {
			return err
		}
	}
	// Inheritable and ambient capabilities would bypass the bounding set.
	// Lowering the first lowers the second.
	sets[0].Inheritable &= uint32(keep)
	sets[1].Inheritable &= uint32(keep >> 32)
	if err := unix.Capset(&header, &sets[0]); err != nil {
		return err
	}
	// This path holds even if an upgrade has just replaced the file.
	return unix.Exec("/proc/self/exe", os.Args, env)
}
