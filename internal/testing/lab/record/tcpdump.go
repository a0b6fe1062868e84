//go:build linux

package main

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"regexp"
	"strings"

	"github.com/rocecap/rocecap/internal/testing/lab"
)

var tcpdumpCounts = regexp.MustCompile(`(\d+) packets captured\n(\d+) packets received by filter\n0 packets dropped`)

// startTcpdump captures at one end. Its stop fails unless the file has every frame.
func startTcpdump(ctx context.Context, at lab.End, name string) (stop func() error, err error) {
	tcpdump := exec.CommandContext(ctx, "tcpdump", "-i", at.Interface, "-Z", "root", "-s", "4300", "-B", "8192",
		"--immediate-mode", "-w", name+".pcap", "udp dst port 4791")
	pipe, err := tcpdump.StderrPipe()
	if err != nil {
		return nil, err
	}
	if err := tcpdump.Start(); err != nil {
		return nil, err
	}
	messages := bufio.NewReader(pipe)
	if line, _ := messages.ReadString('\n'); !strings.Contains(line, "listening on") {
		return nil, fmt.Errorf("tcpdump did not start: %s", line)
	}
	return func() error {
		if err := tcpdump.Process.Signal(os.Interrupt); err != nil {
			return err
		}
		said, err := io.ReadAll(messages)
		if counts := tcpdumpCounts.FindStringSubmatch(string(said)); counts == nil || counts[1] != counts[2] {
			err = fmt.Errorf("%s lacks frames: %s", name, said)
		}
		return errors.Join(err, tcpdump.Wait())
	}, nil
}
