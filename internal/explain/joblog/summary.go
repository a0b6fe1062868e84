package joblog

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/rocecap/rocecap/internal/text"
)

// Summary says in one line, safe for a terminal, what the clue was understood as. Its times are in UTC, for text.Local.
func (c *Clue) Summary() string {
	var either []string
	for _, end := range c.Either {
		either = append(either, end.String())
	}
	device := c.Device
	if c.Port != 0 {
		device = join(" ", device, fmt.Sprint("port ", c.Port))
	}
	what := join(", ",
		c.Status, c.when(),
		labelled("on ", join(" ", c.Host, device)), labelled("pid ", number("%d", c.PID)),
		join(" ", labelled("from ", c.Local.String()), labelled("to ", c.Remote.String())),
		strings.Join(either, ", "))
	var notes []string
	if c.Repeats > 0 {
		notes = append(notes, text.Count(c.Repeats+1, "time"))
	}
	if c.Secondary {
		notes = append(notes, "follows from another error")
	}
	if len(notes) > 0 {
		what += " (" + strings.Join(notes, "; ") + ")"
	}
	return text.Line(join(": ", c.Program, cmp.Or(what, "an error")))
}

func (c *Clue) when() string {
	switch {
	case !c.After.IsZero() && !c.Before.IsZero():
		return "between " + text.Date(c.After) + " and " + text.Date(c.Before)
	case !c.After.IsZero():
		return "after " + text.Date(c.After)
	case !c.Before.IsZero():
		return "before " + text.Date(c.Before)
	case c.Precision >= time.Minute:
		return "at about " + text.Date(c.Time)
	case !c.Time.IsZero():
		return "at " + text.Date(c.Time)
	case c.Uptime != 0:
		return fmt.Sprintf("%.3f s after boot", c.Uptime.Seconds())
	}
	return ""
}

// String writes what is known of the end: "node2 192.0.2.2 QP 0x12". It is empty if nothing is.
func (e End) String() string {
	var address, socket string
	if e.Address.IsValid() {
		address = e.Address.String()
	}
	if e.Socket.IsValid() && e.Socket != e.Address {
		socket = "TCP address " + e.Socket.String()
	}
	rest := join(" ", e.Host, address, number("port %d", e.Service), number("LID %d", e.LID), number("QP %#x", e.QPN))
	if rest != "" && socket != "" {
		socket = "(" + socket + ")"
	}
	return join(" ", rest, socket)
}

// join leaves out the empty parts.
func join(separator string, parts ...string) string {
	return strings.Join(slices.DeleteFunc(parts, func(s string) bool { return s == "" }), separator)
}

func labelled(label, value string) string {
	if value == "" {
		return ""
	}
	return label + value
}

func number[T int | uint16 | uint32](format string, n T) string {
	if n == 0 {
		return ""
	}
	return fmt.Sprintf(format, n)
}
