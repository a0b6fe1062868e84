// Package console prints a command's messages to the user.
package console

import (
	"fmt"
	"io"
	"os"
	"sync"
	"time"

	"golang.org/x/term"

	"github.com/rocecap/rocecap/internal/text"
	"github.com/rocecap/rocecap/internal/writequeue"
)

const (
	progressInterval = 250 * time.Millisecond
	eraseLine        = "\r\x1b[K"
)

// Console prints messages and, on a terminal, a line of progress beneath them. Any goroutine may use it.
type Console struct {
	out      io.Writer
	terminal bool

	mu           sync.Mutex
	lastProgress time.Time
	showing      bool // the line of progress is on the screen
	holding      bool
	held         []string
}

// New returns a console that writes to out.
func New(out io.Writer) *Console {
	return &Console{out: out, terminal: IsTerminal(out)}
}

// IsTerminal reports whether w is a terminal.
func IsTerminal(w io.Writer) bool {
	if queue, ok := w.(*writequeue.Queue); ok {
		w = queue.Unwrap()
	}
	file, ok := w.(*os.File)
	return ok && term.IsTerminal(int(file.Fd()))
}

// Line prints one message.
func (c *Console) Line(s string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.holding {
		c.held = append(c.held, s)
		return
	}
	prefix := ""
	if c.showing {
		prefix, c.showing = eraseLine, false
	}
	_, _ = fmt.Fprintf(c.out, "%srocecap: %s\n", prefix, text.Line(s))
}

// Hold keeps further messages back until Release.
func (c *Console) Hold() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.holding = true
}

// Release prints the messages that came since Hold.
func (c *Console) Release() {
	c.mu.Lock()
	held := c.held
	c.holding, c.held = false, nil
	c.mu.Unlock()
	for _, line := range held {
		c.Line(line)
	}
}

// WantsProgress reports whether a new line of progress is due. It never is, except on a terminal that takes output.
func (c *Console) WantsProgress() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	if queue, ok := c.out.(*writequeue.Queue); ok && queue.State().Stalled > 0 {
		return false
	}
	return c.terminal && time.Since(c.lastProgress) >= progressInterval
}

// Progress replaces the line of progress.
func (c *Console) Progress(line string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.lastProgress, c.showing = time.Now(), true
	_, _ = fmt.Fprint(c.out, eraseLine, line)
}
