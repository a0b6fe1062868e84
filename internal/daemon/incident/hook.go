package incident

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"
	"time"

	"github.com/rocecap/rocecap/internal/text"
)

const (
	// keptOutput is how much of the end of a hook's output goes into its error.
	keptOutput = 1024
	// outputWait is how long a child that the hook left behind can hold its output open.
	outputWait = time.Second
)

// serviceVariables would let a hook speak to systemd as the daemon.
var serviceVariables = []string{"NOTIFY_SOCKET", "WATCHDOG_USEC", "WATCHDOG_PID"}

// Hook is one run of a program for an incident. It is small, since many may wait their turn.
type Hook struct {
	// ID is the incident's.
	ID              string
	argv, variables []string
	timeout         time.Duration
}

// NewHook returns a hook that runs argv, without a shell, with the incident in ROCECAP_* variables.
func NewHook(argv []string, timeout time.Duration, in *Incident) Hook {
	return Hook{ID: in.ID, argv: argv, timeout: timeout, variables: []string{
		"ROCECAP_ID=" + in.ID,
		"ROCECAP_POLICY=" + in.Policy,
		"ROCECAP_TIME=" + in.Time.UTC().Format(time.RFC3339Nano),
		"ROCECAP_PCAPNG=" + in.Path,
		"ROCECAP_JSON=" + in.JSONPath,
		"ROCECAP_TRIGGER=" + in.Trigger,
		"ROCECAP_SEVERITY=" + in.Severity,
		"ROCECAP_CAUSE=" + in.Cause,
		"ROCECAP_VERDICT=" + in.Verdict,
	}}
}

// Run starts the time limit. At that limit, or when ctx ends, it kills the program's process group.
func (h Hook) Run(ctx context.Context) error {
	limited, cancel := context.WithTimeout(ctx, h.timeout)
	defer cancel()
	cmd := exec.CommandContext(limited, h.argv[0], h.argv[1:]...)
	var output tail
	cmd.Env, cmd.Stdout, cmd.Stderr, cmd.WaitDelay = h.environment(), &output, &output, outputWait
	killAsGroup(cmd)
	err := cmd.Run()
	switch {
	case err == nil, errors.Is(err, exec.ErrWaitDelay):
		return nil
	case ctx.Err() != nil:
		err = fmt.Errorf("stopped: %w", ctx.Err())
	case limited.Err() != nil:
		err = fmt.Errorf("killed at its time limit of %s", h.timeout)
	}
	if s := strings.TrimSpace(string(output)); s != "" {
		err = fmt.Errorf("%w; its output ends: %s", err, text.Line(s))
	}
	return fmt.Errorf("on_incident %s: %w", text.Quote(h.argv[0]), err)
}

func (h Hook) environment() []string {
	inherited := slices.DeleteFunc(os.Environ(), func(entry string) bool {
		name, _, _ := strings.Cut(entry, "=")
		return slices.Contains(serviceVariables, name)
	})
	return append(inherited, h.variables...)
}

// tail keeps the last keptOutput bytes written to it.
type tail []byte

func (t *tail) Write(b []byte) (int, error) {
	*t = append(*t, b[max(len(b)-keptOutput, 0):]...)
	*t = slices.Delete(*t, 0, max(len(*t)-keptOutput, 0))
	return len(b), nil
}
