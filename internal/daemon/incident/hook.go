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

	"github.com/rocecap/rocecap/internal/plaintext"
)

const (
	// keptOutput is how much of the end of a hook's output goes into its error.
	keptOutput = 1024
	// outputWait is how long a child that the hook left behind can hold its output open.
	outputWait = time.Second
)

// serviceVariables would let a hook speak to systemd as the daemon.
var serviceVariables = []string{"NOTIFY_SOCKET", "WATCHDOG_USEC", "WATCHDOG_PID"}

// RunHook runs argv, without a shell, with the incident in ROCECAP_* variables. At the time limit, or when ctx
// ends, it kills the program's process group.
func RunHook(ctx context.Context, argv []string, timeout time.Duration, in *Incident) error {
	if len(argv) == 0 {
		return nil
	}
	limited, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	cmd := exec.CommandContext(limited, argv[0], argv[1:]...)
	var output tail
	cmd.Env, cmd.Stdout, cmd.Stderr, cmd.WaitDelay = environment(in), &output, &output, outputWait
	killAsGroup(cmd)
	err := cmd.Run()
	switch {
	case err == nil, errors.Is(err, exec.ErrWaitDelay):
		return nil
	case ctx.Err() != nil:
		err = fmt.Errorf("stopped: %w", ctx.Err())
	case limited.Err() != nil:
		err = fmt.Errorf("killed at its time limit of %s", timeout)
	}
	if text := strings.TrimSpace(string(output)); text != "" {
		err = fmt.Errorf("%w; its output ends: %s", err, plaintext.Line(text))
	}
	return fmt.Errorf("on_incident %s: %w", plaintext.Quote(argv[0]), err)
}

func environment(in *Incident) []string {
	inherited := slices.DeleteFunc(os.Environ(), func(entry string) bool {
		name, _, _ := strings.Cut(entry, "=")
		return slices.Contains(serviceVariables, name)
	})
	return append(inherited,
		"ROCECAP_ID="+in.ID,
		"ROCECAP_POLICY="+in.Policy,
		"ROCECAP_TIME="+in.Time.UTC().Format(time.RFC3339Nano),
		"ROCECAP_PCAPNG="+in.Path,
		"ROCECAP_JSON="+in.JSONPath,
		"ROCECAP_TRIGGER="+in.Trigger,
		"ROCECAP_SEVERITY="+in.Severity,
		"ROCECAP_VERDICT="+in.Verdict,
	)
}

// tail keeps the last keptOutput bytes written to it.
type tail []byte

func (t *tail) Write(b []byte) (int, error) {
	*t = append(*t, b[max(len(b)-keptOutput, 0):]...)
	*t = slices.Delete(*t, 0, max(len(*t)-keptOutput, 0))
	return len(b), nil
}
