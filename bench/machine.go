//go:build linux

package main

import (
	"bytes"
	"compress/gzip"
	"errors"
	"fmt"
	"io"
	"os"
	"runtime"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/rocecap/rocecap/internal/host/netlab"
)

// machine is where the figures come from, and how work is placed on it.
type machine struct {
	description string
	senderCPU   int
	toolCPU     int
	// senderClock times the sending thread, on which veth also receives.
	senderClock     int32
	senderClockName string
}

func inspectMachine() (machine, error) {
	cpus, err := netlab.CPUs()
	if err != nil {
		return machine{}, err
	}
	if len(cpus) < 2 {
		return machine{}, errors.New("needs two CPUs: one to send and one to capture")
	}
	var uname unix.Utsname
	if err := unix.Uname(&uname); err != nil {
		return machine{}, err
	}
	release := unix.ByteSliceToString(uname.Release[:])

	m := machine{senderClock: unix.CLOCK_THREAD_CPUTIME_ID, senderClockName: "CPU clock"}
	if bytes.Contains(kernelConfig(release), []byte("\nCONFIG_IRQ_TIME_ACCOUNTING=y")) {
		// Such a kernel leaves the receive path out of a thread's CPU time.
		m.senderClock, m.senderClockName = unix.CLOCK_MONOTONIC, "elapsed time"
	}
	m.senderCPU, m.toolCPU = separateCores(cpus)

	kind := ""
	if slices.Contains(strings.Fields(procField("/proc/cpuinfo", "flags")), "hypervisor") {
		kind = " (virtual)"
	}
	load, _, _ := strings.Cut(readText("/proc/loadavg"), " ")
	m.description = fmt.Sprintf("%s, %d CPUs%s, %.0f GiB, Linux %s %s, %s, load average %s",
		procField("/proc/cpuinfo", "model name"), len(cpus), kind,
		float64(kibibytes(procField("/proc/meminfo", "MemTotal")))/(1<<30),
		release, runtime.GOARCH, runtime.Version(), load)
	return m, nil
}

// separateCores picks two CPUs, if possible not two threads of one core.
func separateCores(cpus []int) (first, second int) {
	core := func(cpu int) string {
		return readText(fmt.Sprintf("/sys/devices/system/cpu/cpu%d/topology/thread_siblings_list", cpu))
	}
	second = cpus[len(cpus)-1]
	for _, cpu := range slices.Backward(cpus) {
		if core(cpu) != core(second) {
			return cpu, second
		}
	}
	return cpus[0], second
}

// kernelConfig returns nothing where the kernel's configuration is not kept.
func kernelConfig(release string) []byte {
	if unzipped, err := gzip.NewReader(strings.NewReader(readText("/proc/config.gz"))); err == nil {
		if config, err := io.ReadAll(unzipped); err == nil {
			return config
		}
	}
	config, _ := os.ReadFile("/boot/config-" + release)
	return config
}
