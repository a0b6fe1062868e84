package daemon

import (
	"context"
	"fmt"
	"io"
	"log/slog"
	"time"

	"github.com/rocecap/rocecap/internal/daemon/control"
	"github.com/rocecap/rocecap/internal/writequeue"
)

// logStuckAfter is how long the log may take no line before the daemon is unhealthy.
const logStuckAfter = 5 * time.Second

// Log is the daemon's log. Nothing waits for its reader.
type Log struct {
	*slog.Logger
	// Queue must be flushed before the process exits.
	Queue *writequeue.Queue
}

// NewLog returns a log that writes to out, in the format of the handlers that newHandler makes.
func NewLog(out io.Writer, newHandler func(io.Writer) slog.Handler) Log {
	direct := newHandler(out)
	queue := writequeue.New(out, writequeue.Options{TellLoss: func(lost uint64) error {
		record := slog.NewRecord(time.Now(), slog.LevelError, "log lines were lost here, because stderr did not take them", 0)
		record.AddAttrs(slog.Uint64("lines", lost))
		return direct.Handle(context.Background(), record)
	}})
	return Log{slog.New(newHandler(queue)), queue}
}

func logStatus(queue *writequeue.Queue) control.LogStatus {
	state := queue.State()
	status := control.LogStatus{Lost: state.Lost}
	switch {
	case state.Failure != nil:
		status.Error = fmt.Sprintf("the log cannot be written: %v", state.Failure)
	case state.Stalled >= logStuckAfter:
		status.Error = fmt.Sprintf("the log has been blocked for %v: check the program that reads the daemon's stderr", state.Stalled.Round(time.Second))
	}
	return status
}
