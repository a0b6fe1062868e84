package extcap

import (
	"fmt"
	"io"
	"regexp"
	"slices"
	"strings"
	"sync"

	"github.com/rocecap/rocecap/internal/capfile/output"
)

const (
	linePrefix = "rocecap: "
	// noticeRoom leaves space for the loss and a short error in the 1,024 bytes that Wireshark keeps.
	noticeRoom = 650
)

// routine matches the messages of a healthy capture, and the loss hint that the report method rewords. Any other line
// reaches the user, so a new warning is never hidden.
var routine = regexp.MustCompile(`^` + linePrefix + `(?:` + strings.Join([]string{
	`capturing on `,
	`\d+ seen, `,
	`no frame of any kind passed`,
	`frames passed, but none was RoCE`,
	`the filter selected no frame`,
	`the capture, not the network, lost frames`,
	`using a packet socket in place of BPF`,
	`\S+ is promiscuous`,
	`\S+: (?:chose source |(?:hardware|software) timestamps|(?:the device|ibdump) gives no count|AF_XDP on |opened with )`,
}, "|") + `)`)

// onlyIfEmpty matches warnings that some hosts always give, and that matter only if no frame came.
var onlyIfEmpty = regexp.MustCompile(`: (?:this is a virtual |its QPs and their owners are unknown)`)

// notices holds a capture's warnings until its end, because Wireshark shows them only then, as an error.
type notices struct {
	mu      sync.Mutex
	lines   []string
	size    int
	omitted int
}

// Write takes one line.
func (n *notices) Write(text []byte) (int, error) {
	n.mu.Lock()
	defer n.mu.Unlock()
	switch line := string(text); {
	case routine.MatchString(line) || slices.Contains(n.lines, line):
	case n.size > 0 && n.size+len(line) > noticeRoom:
		n.omitted++
	default:
		n.lines, n.size = append(n.lines, line), n.size+len(line)
	}
	return len(text), nil
}

func (n *notices) report(out io.Writer, t output.Totals) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if t.Dropped > 0 || t.Missed.N > 0 || t.Gaps > 0 {
		fmt.Fprintf(out, "%sthe capture, not the network, lost frames (%d dropped, %s missed, %d gaps): "+
			"try a larger buffer, the snap length headers, or a narrower filter\n", linePrefix, t.Dropped, t.Missed, t.Gaps)
	}
	for _, line := range n.lines {
		if t.Written == 0 || !onlyIfEmpty.MatchString(line) {
			fmt.Fprint(out, line)
		}
	}
	if n.omitted > 0 {
		fmt.Fprintf(out, "%s%d more messages did not fit: 'rocecap capture' prints them all\n", linePrefix, n.omitted)
	}
}
