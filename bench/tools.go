//go:build linux

package main

import (
	"cmp"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"github.com/rocecap/rocecap/internal/host/netlab"
	"github.com/rocecap/rocecap/loader"
)

// peerBufferMiB is as much as rocecap takes by default. With their own defaults
// the other tools would lose frames sooner.
const peerBufferMiB = loader.DefaultBufferSize >> 20

// job is what a tool is asked to capture.
type job struct {
	snap int
	qpns []uint32 // none means every RoCE frame
	file string
	// bufferMiB is for every tool alike. Without it, rocecap has its default.
	bufferMiB int
}

func (j job) peerBuffer() int { return cmp.Or(j.bufferMiB, peerBufferMiB) }

// tool is one way to capture on netlab.Near.
type tool struct {
	name    string
	command func(*setup, job) ([]string, error)
	ready   string        // what it prints once it is capturing
	holds   time.Duration // how long it may keep a frame before writing it
	xdp     xdpVerdict    // that of the empty XDP program which it is measured against
	socket  bool          // filters on a packet socket
}

var (
	rocecapTC   = rocecapWith("tc", noXDP)
	rocecapXDP  = rocecapWith("xdp", xdpPass)
	mirrorXDP   = rocecapWith("xdp", xdpDrop)
	mirrorAFXDP = rocecapWith("afxdp", xdpDrop)

	tcpdump = &tool{
		name: "tcpdump", ready: "listening on", holds: 1100 * time.Millisecond, socket: true,
		command: func(_ *setup, j job) ([]string, error) {
			return []string{
				"tcpdump", "-i", netlab.Near, "-p", "-n", "-Z", "root", "-s", strconv.Itoa(j.snap),
				"-B", strconv.Itoa(j.peerBuffer() << 10), "-w", j.file, pcapFilter(j.qpns),
			}, nil
		},
	}
	dumpcap = &tool{
		name: "dumpcap", ready: "File: ", holds: 600 * time.Millisecond, socket: true,
		command: func(_ *setup, j job) ([]string, error) {
			return []string{
				"dumpcap", "-i", netlab.Near, "-p", "-q", "-s", strconv.Itoa(j.snap),
				"-B", strconv.Itoa(j.peerBuffer()), "-f", pcapFilter(j.qpns), "-w", j.file,
			}, nil
		},
	}
	netsniff = &tool{
		name: "netsniff-ng", ready: "Running!", holds: 250 * time.Millisecond, socket: true,
		command: netsniffCommand,
	}
	// xdpdump has neither a filter nor a buffer size. Classic pcap is its cheaper format.
	xdpdump = &tool{
		name: "xdpdump", ready: "listening on", holds: 1100 * time.Millisecond, xdp: xdpPass,
		command: func(_ *setup, j job) ([]string, error) {
			return []string{
				// It pins its programs, which would stay in the host's BPF file system if it were killed.
				"unshare", "--mount", "sh", "-c", `mount -t bpf bpf /sys/fs/bpf && exec "$@"`, "sh",
				"xdpdump", "-i", netlab.Near, "--load-xdp-program", "--use-pcap", "-s", strconv.Itoa(j.snap), "-w", j.file,
			}, nil
		},
	}
)

func rocecapWith(source string, verdict xdpVerdict) *tool {
	name, mirror := "rocecap "+source, verdict == xdpDrop
	if mirror {
		name = "rocecap --mirror " + source
	}
	return &tool{
		name: name, ready: "capturing on", holds: 250 * time.Millisecond, xdp: verdict,
		command: func(s *setup, j job) ([]string, error) {
			argv := []string{
				s.rocecap, "capture", "-i", netlab.Near, "--source", source,
				"-s", strconv.Itoa(j.snap), "--format", "pcapng", "-w", j.file,
			}
			if mirror {
				argv = append(argv, "--mirror")
			}
			if j.bufferMiB > 0 {
				argv = append(argv, "-B", fmt.Sprintf("%dMiB", j.bufferMiB))
			}
			if len(j.qpns) == 0 {
				return argv, nil
			}
			var list []byte
			for _, qpn := range j.qpns {
				list = fmt.Appendf(list, "%#x\n", qpn)
			}
			path := filepath.Join(s.dir, "qpns")
			return append(argv, "qpn @"+path), os.WriteFile(path, list, 0o600)
		},
	}
}

// netsniff-ng has no snap option, but keeps as many bytes as its filter
// returns, so it is given the very program that tcpdump runs.
func netsniffCommand(s *setup, j job) ([]string, error) {
	program, err := exec.Command("tcpdump", "-y", "EN10MB", "-s", strconv.Itoa(j.snap), "-dd", pcapFilter(j.qpns)).Output()
	if err != nil {
		return nil, fmt.Errorf("compile its filter with tcpdump: %w", err)
	}
	path := filepath.Join(s.dir, "filter.bpf")
	return []string{
		"netsniff-ng", "--in", netlab.Near, "--out", j.file, "--filter", path, "--silent", "--no-promisc",
		"--ring-size", fmt.Sprintf("%dMiB", j.peerBuffer()),
		"--no-sock-mem", "--notouch-irq", "--no-hwtimestamp", // leave the host's settings alone
	}, os.WriteFile(path, program, 0o600)
}

// pcapFilter covers untagged IPv4 alone, the least that this traffic needs.
// libpcap reduces it to one load and a comparison for each QPN.
func pcapFilter(qpns []uint32) string {
	const roce = "ip and udp dst port 4791"
	if len(qpns) == 0 {
		return roce
	}
	tests := make([]string, len(qpns))
	for i, qpn := range qpns {
		tests[i] = fmt.Sprintf("udp[12:4]&0xffffff=%d", qpn)
	}
	return roce + " and (" + strings.Join(tests, " or ") + ")"
}

// version is the first line that a program prints about itself.
func version(program string) (string, error) {
	out, err := exec.Command(program, "--version").Output()
	if err != nil && len(out) == 0 { // netsniff-ng answers, and exits with 1
		return "", fmt.Errorf("%s --version: %w (make bench installs it)", program, err)
	}
	line, _, _ := strings.Cut(strings.TrimSpace(string(out)), "\n")
	return line, nil
}

func (s *setup) printVersions(peers ...*tool) error {
	for _, peer := range peers {
		line, err := version(peer.name)
		if err != nil {
			return err
		}
		fmt.Fprintln(s.out, line)
	}
	return nil
}
