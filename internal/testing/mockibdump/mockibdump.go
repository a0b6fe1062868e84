// Package mockibdump builds a mock of NVIDIA's ibdump, which is modelled on that program's source. It shows what rocecap
// does with the program, and nothing of what an adapter does.
package mockibdump

import (
	_ "embed"
	"encoding/binary"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/rocecap/rocecap/internal/testing/rcsim"
	"github.com/rocecap/rocecap/internal/testing/testenv"
	"github.com/rocecap/rocecap/packet"
)

//go:embed src/ibdump.c
var source string

// Fault is a way in which ibdump goes wrong.
type Fault string

// BadCompletion strikes the running mock, once. The others are to be set before it starts, and stay.
const (
	NoRegisters   Fault = "no-registers"
	OddFirmware   Fault = "odd-firmware"
	Deaf          Fault = "deaf"
	StuckSniffer  Fault = "stuck-sniffer"
	BadCompletion Fault = "bad-completion"
)

// Mock is a folder that holds a program named ibdump.
type Mock struct {
	Folder string
	t      testing.TB
}

// Build compiles the mock for the length of a test.
func Build(t testing.TB) Mock {
	t.Helper()
	m := Mock{t.TempDir(), t}
	cc := exec.CommandContext(t.Context(), testenv.Program(t, "cc"), "-Wall", "-x", "c", "-o", m.path("ibdump"), "-")
	cc.Stdin = strings.NewReader(source)
	if said, err := cc.CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, said)
	}
	return m
}

func (m Mock) path(name string) string { return filepath.Join(m.Folder, name) }

func (m Mock) write(name string, data []byte) {
	m.t.Helper()
	err := os.WriteFile(m.path("new"), data, 0o600)
	if err == nil {
		err = os.Rename(m.path("new"), m.path(name))
	}
	if err != nil {
		m.t.Fatal(err)
	}
}

// Env returns the environment in which the mock is found, after these folders.
func (m Mock) Env(before ...string) []string {
	return []string{"MOCK_IBDUMP=" + m.Folder, "PATH=" + strings.Join(append(before, m.Folder, os.Getenv("PATH")), ":")}
}

// Set brings a fault about.
func (m Mock) Set(fault Fault) { m.write(string(fault), nil) }

// Play has the mock capture what side A of a simulated InfiniBand network sees, at the simulation's pace. It returns the
// frames, from their LRH on.
func (m Mock) Play(config rcsim.Config) (frames [][]byte) {
	const erfHeader = 16
	var script []byte
	last := rcsim.Start.UnixNano()
	config.InfiniBand = true
	rcsim.Stream(config, func(side rcsim.Side, f *packet.Frame) {
		if side != rcsim.A {
			return
		}
		pause := (f.Time - last) / 1000
		if last = f.Time; pause < 1000 { // A sleep would take far longer.
			pause = 0
		}
		frames = append(frames, append([]byte(nil), f.Data[erfHeader:]...))
		script = binary.NativeEndian.AppendUint32(script, uint32(pause))
		script = binary.NativeEndian.AppendUint32(script, uint32(len(f.Data)-erfHeader))
		script = append(script, f.Data[erfHeader:]...)
	})
	m.write("script", script)
	return frames
}

// Log returns what its runs have done, in order: "started" with the arguments, "attached", "played" and "detached". The
// pid is that of the latest.
func (m Mock) Log() (events []string, pid int) {
	log, _ := os.ReadFile(m.path("log")) // There is none before the first run.
	for line := range strings.Lines(string(log)) {
		number, event, _ := strings.Cut(strings.TrimSpace(line), " ")
		pid, _ = strconv.Atoi(number)
		events = append(events, event)
	}
	return events, pid
}

// Count returns how often an event is in the log.
func (m Mock) Count(event string) (n int) {
	events, _ := m.Log()
	for _, e := range events {
		if e == event {
			n++
		}
	}
	return n
}
