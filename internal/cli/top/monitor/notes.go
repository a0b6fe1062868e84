package monitor

import (
	"regexp"
	"slices"
	"strings"
	"sync"
)

const mostNotes = 8

// Parts of the warnings that stop being true.
const (
	netdevIsDown = " is down: "
	qpsUnknown   = ": its QPs and their owners are unknown: "
)

// noWarning matches what is told but not kept: the source has a column of its own, and no frame's time is shown.
var noWarning = regexp.MustCompile(`^\S+: (?:chose source |(?:hardware|software) timestamps)`)

// notes are a port's latest warnings.
type notes struct {
	notify func(line string)

	mu    sync.Mutex
	lines []string
}

// add tells a line, unless it is the latest already. An older copy goes, so that the order is that of the events.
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
