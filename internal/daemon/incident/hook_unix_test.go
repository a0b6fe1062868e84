//go:build unix

package incident

import (
	"io"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"
)

func TestHookGetsTextAndReportsTheEndOfItsOutput(t *testing.T) {
	t.Setenv("NOTIFY_SOCKET", "unused")
	script := `seq 100000; echo "[$ROCECAP_CAUSE|$ROCECAP_VERDICT|$ROCECAP_JSON|$NOTIFY_SOCKET|$0|$#]"; exit 3`
	err := NewHook([]string{"sh", "-c", script, "$HOME *"}, time.Minute, &Incident{Cause: "pkey", Verdict: "$(echo x)", JSONPath: "a.json"}).Run(t.Context())
	if err == nil || !strings.HasSuffix(err.Error(), "[pkey|$(echo x)|a.json||$HOME *|0]") || len(err.Error()) > 2*keptOutput {
		t.Errorf("got %v", err)
	}
	if err := NewHook([]string{"true"}, time.Minute, &Incident{}).Run(t.Context()); err != nil {
		t.Error(err)
	}
}

func TestTimeLimitKillsTheHooksChildren(t *testing.T) {
	fifo := filepath.Join(t.TempDir(), "fifo")
	if err := syscall.Mkfifo(fifo, 0o600); err != nil {
		t.Fatal(err)
	}
	reader, err := os.OpenFile(fifo, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = reader.Close() }()
	err = NewHook([]string{"sh", "-c", `(sleep 5; echo survived) >"$0" & wait`, fifo}, 300*time.Millisecond, &Incident{}).Run(t.Context())
	if err == nil || !strings.Contains(err.Error(), "time limit") {
		t.Errorf("got %v", err)
	}
	if text, _ := io.ReadAll(reader); len(text) > 0 {
		t.Errorf("the child %s", text)
	}
}
