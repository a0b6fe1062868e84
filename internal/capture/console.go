package capture

import (
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/term"

	"github.com/rocecap/rocecap/internal/plaintext"
	"github.com/rocecap/rocecap/internal/sink"
	"github.com/rocecap/rocecap/packet"
)

const (
	progressInterval = 250 * time.Millisecond
	eraseLine        = "\r\x1b[K"
)

// Console prints messages and, on a terminal, a line of progress beneath them.
type Console struct {
	out         io.Writer
	terminal    bool
	toldReasons []string

	mu           sync.Mutex
	lastProgress time.Time
	showing      bool
	holding      bool
	held         []string
}

// NewConsole returns a console that writes to out.
func NewConsole(out io.Writer) *Console {
	return &Console{out: out, terminal: IsTerminal(out)}
}

// IsTerminal reports whether w is a terminal.
func IsTerminal(w io.Writer) bool {
	file, ok := w.(*os.File)
	return ok && term.IsTerminal(int(file.Fd()))
}

// Line prints one message. It may be called from any goroutine.
func (c *Console) Line(text string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.holding {
		c.held = append(c.held, text)
		return
	}
	prefix := ""
	if c.showing {
		prefix, c.showing = eraseLine, false
	}
	_, _ = fmt.Fprintf(c.out, "%srocecap: %s\n", prefix, plaintext.Line(text))
}

func (c *Console) hold() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.holding = true
}

// release prints the lines that came since hold.
func (c *Console) release() {
	c.mu.Lock()
	held := c.held
	c.holding, c.held = false, nil
	c.mu.Unlock()
	for _, line := range held {
		c.Line(line)
	}
}

// tellGaps prints the first gap of each kind; the summary counts them all.
func (c *Console) tellGaps(gaps []packet.Gap, interfaces []packet.Interface) {
	for _, gap := range gaps {
		if !slices.Contains(c.toldReasons, gap.Reason) {
			c.toldReasons = append(c.toldReasons, gap.Reason)
			c.Line(fmt.Sprintf("%s: the capture has a gap: %s (frames lost: %s)", interfaces[gap.Interface].Name, gap.Reason, gap.Frames))
		}
	}
}

func (c *Console) wantsProgress() bool {
	return c.terminal && time.Since(c.lastProgress) >= progressInterval
}

func (c *Console) progress(stats []packet.Stats, written uint64) {
	var seen, roce, dropped uint64
	for i := range stats {
		seen += stats[i].Seen
		roce += stats[i].RoCE
		dropped += stats[i].Dropped[0]
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.lastProgress, c.showing = time.Now(), true
	_, _ = fmt.Fprintf(c.out, "%s%d seen, %d RoCE, %d written, %d dropped", eraseLine, seen, roce, written, dropped)
}

func (c *Console) summarize(t sink.Totals, path string) {
	line := fmt.Sprintf("%d seen, %d RoCE, %d matched, %d written, %d dropped, %s missed",
		t.Seen, t.RoCE, t.Matched, t.Written, t.Dropped, t.Missed)
	if t.Gaps > 0 {
		line += fmt.Sprintf(", %d gaps", t.Gaps)
	}
	if t.Context > 0 {
		line += fmt.Sprintf(", %d CM messages as context", t.Context)
	}
	if path != "" && path != Stdout {
		line += "; in " + path
	}
	c.Line(line)
}

// hints explain an empty or incomplete capture.
func hints(t sink.Totals, filter string) []string {
	var all []string
	switch {
	case t.Seen == 0:
		all = append(all, "no frame of any kind passed: check the interface and its link")
	case t.RoCE == 0:
		all = append(all, "frames passed, but none was RoCE (UDP port 4791 or ethertype 0x8915)")
	case t.Matched == 0 && strings.Contains(" "+strings.ToLower(filter), " qpn"):
		all = append(all, "the filter selected no frame: qpn tests the destination QPN, which differs between the two directions")
	case t.Dropped > 0 || t.Missed.N > 0 || t.Gaps > 0:
		all = append(all, "the capture, not the network, lost frames: try twice the -B, -s headers, a narrower filter or faster storage")
	}
	if lost := t.ContextDropped + t.ContextEvicted; lost > 0 {
		all = append(all, fmt.Sprintf("%d CM messages or handshakes found no room, so some connections may lack their context", lost))
	}
	return all
}
