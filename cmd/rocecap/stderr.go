package main

import (
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/rocecap/rocecap/internal/text"
	"github.com/rocecap/rocecap/internal/writequeue"
)

const (
	// messageWait keeps messages in order with stdout, and is too short to overrun a capture's buffer.
	messageWait = 10 * time.Millisecond
	// exitWait is how long the exit waits for stderr to take the last messages.
	exitWait = 3 * time.Second
)

// queueStderr puts a queue before the command's stderr, unless it has one, so that a blocked reader holds up no frame.
func queueStderr(cmd *cobra.Command) *writequeue.Queue {
	out := cmd.ErrOrStderr()
	queue, ok := out.(*writequeue.Queue)
	if !ok {
		queue = writequeue.New(out, writequeue.Options{MaxWait: messageWait, TellLoss: func(lost uint64) error {
			_, err := fmt.Fprintln(out, "rocecap: stderr did not take", text.Count(lost, "message"))
			return err
		}})
		cmd.SetErr(queue)
	}
	return queue
}
