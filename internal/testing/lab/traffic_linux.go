package lab

import (
	"bufio"
	"context"
	_ "embed"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
)

const trafficVariable = "ROCECAP_LAB_TRAFFIC"

//go:embed traffic/traffic.c
var trafficSource string

// BuildTraffic compiles, on the host and into dir, the program behind [Fabric.Connect]. It returns the entry for
// Job.Env with which a guest finds it. Tests set NeedsTraffic instead.
func BuildTraffic(dir string) (env string, err error) {
	path := filepath.Join(dir, "traffic")
	if err := feed(trafficSource, "cc", "-O2", "-Wall", "-Werror", "-x", "c", "-", "-o", path, "-libverbs"); err != nil {
		return "", fmt.Errorf("the lab's traffic program needs a C compiler and libibverbs-dev: %w", err)
	}
	return trafficVariable + "=" + path, nil
}

// Traffic is a workload's two processes. Their QPs last until Close, even after a failure.
type Traffic struct {
	Connections       []Connection
	PID, ResponderPID int

	// stops has the message counts at which the next calls of Run end.
	stops    []int
	process  *exec.Cmd
	commands io.WriteCloser
	reports  *bufio.Scanner
	stderr   strings.Builder
}

// Connection is a pair of QPs.
type Connection struct{ RequesterQPN, ResponderQPN, FirstPSN uint32 }

// sourcePort is the UDP port that Linux derives from the two QPNs, for both directions.
func (c Connection) sourcePort() uint16 {
	product := uint64(c.RequesterQPN) * uint64(c.ResponderQPN)
	product ^= product >> 20
	label := (product ^ product>>40) & 0xfffff
	return uint16(0xc000 | (label&0x3fff ^ label>>14))
}

// Outcome is what the requester's completions said.
type Outcome struct {
	// Completed counts the messages that succeeded, on all QPs, so far.
	Completed int
	// Failures has the first failure of each QP.
	Failures []Failure
}

// Failure is a message that completed with an error.
type Failure struct {
	// Connection indexes Traffic.Connections, and Message counts from 0.
	Connection, Message int
	// Status is libibverbs' text, such as "transport retry counter exceeded".
	Status string
}

// Connect starts the workload's processes and connects their QPs. Nothing is sent until Run. Ending ctx kills them.
func (Fabric) Connect(ctx context.Context, w Workload) (*Traffic, error) {
	program := os.Getenv(trafficVariable)
	if program == "" {
		return nil, errors.New("set NeedsTraffic in the lab.Test to run a workload in its guest")
	}
	if w.IPv6 || w.OtherSource {
		if err := addAddresses(); err != nil {
			return nil, err
		}
	}
	t := &Traffic{process: exec.CommandContext(ctx, program, w.arguments()...), stops: []int{w.messages()}}
	if w.PauseAt > 0 {
		t.stops = []int{w.PauseAt, w.messages()}
	}
	t.process.Stderr = &t.stderr
	stdout, err := t.process.StdoutPipe()
	if err != nil {
		return nil, err
	}
	if t.commands, err = t.process.StdinPipe(); err != nil {
		return nil, err
	}
	if err := t.process.Start(); err != nil {
		return nil, err
	}
	t.PID, t.reports = t.process.Process.Pid, bufio.NewScanner(stdout)
	if _, err := t.await(); err != nil {
		return nil, err
	}
	return t, nil
}

// Run sends until the workload's pause or end. A message that fails is an outcome, not an error.
func (t *Traffic) Run() (Outcome, error) {
	stop := t.stops[0]
	if len(t.stops) > 1 {
		t.stops = t.stops[1:]
	}
	return t.RunTo(stop)
}

// RunTo sends until each QP has completed that many messages in all, or has failed.
func (t *Traffic) RunTo(messages int) (Outcome, error) {
	return t.command(fmt.Sprint("run ", messages))
}

// BreakResponder has the responder move its QPs to the error state, and keep them.
func (t *Traffic) BreakResponder() error {
	_, err := t.command("break")
	return err
}

// KillResponder returns once the responder's process has gone, and its QPs with it.
func (t *Traffic) KillResponder() error {
	_, err := t.command("kill")
	return err
}

func (t *Traffic) command(line string) (Outcome, error) {
	if _, err := fmt.Fprintln(t.commands, line); err != nil {
		return Outcome{}, errors.Join(err, t.Close())
	}
	return t.await()
}

// await reads reports until the program waits.
func (t *Traffic) await() (Outcome, error) {
	var outcome Outcome
	for t.reports.Scan() {
		var err error
		switch kind, rest, _ := strings.Cut(t.reports.Text(), " "); kind {
		case "qp":
			var c Connection
			_, err = fmt.Sscan(rest, &c.RequesterQPN, &c.ResponderQPN, &c.FirstPSN)
			t.Connections = append(t.Connections, c)
		case "failed":
			f := Failure{Status: strings.TrimLeft(rest, "0123456789 ")}
			_, err = fmt.Sscan(rest, &f.Connection, &f.Message)
			outcome.Failures = append(outcome.Failures, f)
		case "ready":
			_, err = fmt.Sscan(rest, &t.ResponderPID)
			return outcome, err
		case "done":
			_, err = fmt.Sscan(rest, &outcome.Completed)
			return outcome, err
		}
		if err != nil {
			return outcome, err
		}
	}
	return outcome, errors.Join(errors.New("the traffic program ended early"), t.Close())
}

// Close ends both processes, and so their QPs.
func (t *Traffic) Close() error {
	if t.process.ProcessState != nil {
		return nil
	}
	_ = t.commands.Close() // Wait tells of a program that has gone
	if err := t.process.Wait(); err != nil {
		return fmt.Errorf("the traffic program: %w: %s", err, t.stderr.String())
	}
	return nil
}
