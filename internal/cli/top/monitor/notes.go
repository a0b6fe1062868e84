package monitor

import (
	"regexp"
	"slices"
	"strings"
	"sync"
)

const mostNotes = 8

// These identify the warnings that are withdrawn once they no longer hold.
const (
	netdevIsDown = " is down: "
	portIsDown   = ": the port is down ("
	qpsUnknown   = ": its QPs and their owners are unknown: "
)

// noWarning matches the lines that are printed but not kept as notes. The source and its standby have a column of their
// own, and timestamps do not matter to top.
var noWarning = regexp.MustCompile(`^\S+: (?:chose source |opened with headers |the sniffer stands by while |standing by, |the port is calm|(?:hardware|software) timestamps)`)

// notes are a port's latest warnings.
type notes struct {
	notify func(line string)

	mu    sync.Mutex
	lines []string
}

// add prints and keeps a line, unless it is the latest already. It drops an older copy, to keep the order of events.
func (n *notes) add(line string) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if len(n.lines) > 0 && n.lines[len(n.lines)-1] == line {
		return
	}
	n.notify(line)
	if !noWarning.MatchString(line) {
		n.lines = slices.DeleteFunc(n.lines, func(l string) bool { return l == line })
		n.lines = append(n.lines[max(0, len(n.lines)+1-mostNotes):], line)
	}
}

func (n *notes) withdraw(part string) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.lines = slices.DeleteFunc(n.lines, func(l string) bool { return strings.Contains(l, part) })
}

func (n *notes) list() []string {
	n.mu.Lock()
	defer n.mu.Unlock()
	return append([]string{}, n.lines...)
}
