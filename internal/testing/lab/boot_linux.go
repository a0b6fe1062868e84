package lab

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"syscall"
)

const (
	qemu     = "qemu-system-x86_64"
	guestMiB = 2048

	// Exchange is the folder in which a guest leaves files for the host.
	Exchange = "/run/lab/exchange"

	kernelVariable = "ROCECAP_LAB_KERNEL"
)

// InGuest reports whether this process runs in one of the lab's guests.
func InGuest() bool { return GuestKernel() != "" }

// GuestKernel returns the series that this guest was booted for, and "" on the host.
func GuestKernel() Kernel { return Kernel(os.Getenv(kernelVariable)) }

// Job is one command for a guest to run as root.
type Job struct {
	Command []string
	Dir     string    // the working folder, in the guest
	Env     []string  // NAME=value; nothing is inherited
	Output  io.Writer // gets stdout and stderr as they come
	// Exchange is a host folder that the guest sees at the path Exchange.
	Exchange string
}

// Boot runs the job in a new guest and returns its exit status. Ending ctx ends the guest.
func (i Image) Boot(ctx context.Context, job Job) (status int, err error) {
	control, err := os.MkdirTemp("", "rocecap-lab-")
	if err != nil {
		return 0, err
	}
	defer func() { _ = os.RemoveAll(control) }()
	modprobe := fmt.Sprintf("#!/bin/sh\nexec /sbin/modprobe --config /dev/null --dirname %s \"$@\"\n", quote(i.dir))
	if err := errors.Join(
		os.Mkdir(filepath.Join(control, filepath.Base(Exchange)), 0o755),
		os.WriteFile(filepath.Join(control, "modprobe"), []byte(modprobe), 0o755),
		os.WriteFile(filepath.Join(control, "job"), []byte(i.script(job)), 0o644),
	); err != nil {
		return 0, err
	}

	console := filepath.Join(control, "console")
	cmd := exec.CommandContext(ctx, qemu, append(accelerators(),
		"-nodefaults", "-no-reboot", "-display", "none", "-nic", "none", "-m", strconv.Itoa(guestMiB),
		// With a later model the guest copies memory by instructions that are slow to emulate.
		"-cpu", "Nehalem",
		// One CPU: on a busy host, an emulated CPU spins for whole time slices waiting for its sibling.
		"-smp", "1",
		"-kernel", filepath.Join(i.dir, "vmlinuz"), "-initrd", filepath.Join(i.dir, "initrd"),
		// no_timer_check: on a busy host the kernel would take late timer interrupts for broken hardware.
		// norandmaps: QEMU translates a library again for each address that it is loaded at.
		"-append", "console=ttyS0 quiet panic=-1 mitigations=off no_timer_check cryptomgr.notests init_on_alloc=0 norandmaps",
		"-serial", "file:"+console, "-serial", "stdio",
		"-virtfs", share("host", "/")+",readonly=on",
		"-virtfs", share("lab", control),
		"-virtfs", share("exchange", job.Exchange),
	)...)
	var complaint strings.Builder
	cmd.Stdout, cmd.Stderr = job.Output, &complaint
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	// Pdeathsig fires when the starting thread ends, and Go ends threads that other goroutines leave locked.
	runtime.LockOSThread()
	runErr := cmd.Run()
	runtime.UnlockOSThread()

	written, _ := os.ReadFile(filepath.Join(control, "status"))
	if status, err := strconv.Atoi(strings.TrimSpace(string(written))); err == nil {
		return status, nil
	}
	log, _ := os.ReadFile(console)
	cause := cmp.Or(ctx.Err(), runErr, errors.New("it shut down"))
	return 0, fmt.Errorf("the guest did not finish its job: %w\n%s%s", cause, &complaint, log)
}

func (i Image) script(job Job) string {
	words := slices.Concat([]string{
		"env", "-i", "PATH=/run/bin:/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin",
		"HOME=/run/tmp", "TMPDIR=/run/tmp", kernelVariable + "=" + string(i.series),
	}, job.Env, []string{"/bin/sh", "-c", `exec "$@"`, "sh"}, job.Command) // env would take a path with "=" for a variable
	for n, word := range words {
		words[n] = quote(word)
	}
	return fmt.Sprintf("PATH=/usr/bin:/bin\n"+
		"/run/bin/busybox mount -t 9p -o trans=virtio,version=9p2000.L,msize=512000 exchange %s &&\ncd %s &&\nexec %s\n",
		Exchange, quote(job.Dir), strings.Join(words, " "))
}

func quote(word string) string { return "'" + strings.ReplaceAll(word, "'", `'\''`) + "'" }

func share(tag, path string) string {
	return "local,security_model=none,multidevs=remap,mount_tag=" + tag + ",path=" + strings.ReplaceAll(path, ",", ",,")
}

var virtualizationFlag = regexp.MustCompile(`\b(vmx|svm)\b`)

// accelerators lists them in the order that QEMU tries them. Some virtual machines have a /dev/kvm but no
// processor support behind it.
func accelerators() []string {
	emulation := []string{"-accel", "tcg"}
	if processors, err := os.ReadFile("/proc/cpuinfo"); err == nil && virtualizationFlag.Match(processors) {
		return append([]string{"-accel", "kvm"}, emulation...)
	}
	return emulation
}
