package explain

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/rocecap/rocecap/internal/explain/joblog"
)

// vaguestTime is the least precision at which a time still tells one failure from another.
const vaguestTime = 5 * time.Minute

// clue is an error in a log, or only a time.
type clue struct {
	joblog.Clue
	status *status
	// guessed is the time of a kernel's line, if it is from this host and this boot.
	guessed time.Time
	// recalled is set if the time is the user's and not the log's.
	recalled bool
}

func (c *clue) ends() []joblog.End { return append([]joblog.End{c.Local, c.Remote}, c.Either...) }

// isError reports whether the log says that something failed.
func (c *clue) isError() bool { return c.Status != "" || c.Program != "" }

// inKernel reports whether it is about a QP of the kernel, and inProcess about one of a process. mlx5's lines can be about either.
func (c *clue) inKernel() bool  { return strings.HasPrefix(c.Program, "nvme") }
func (c *clue) inProcess() bool { return c.Program != "" && c.Program != "mlx5" && !c.inKernel() }

func (c *clue) namesConnection() bool {
	return c.PID != 0 || c.Local != joblog.End{} || c.Remote != joblog.End{} || len(c.Either) > 0
}

// addresses returns the GIDs that it names.
func (c *clue) addresses() (all []netip.Addr) {
	for _, e := range c.ends() {
		if a := plain(e.Address); a.IsValid() && !slices.Contains(all, a) {
			all = append(all, a)
		}
	}
	return all
}

// dated reports whether the log says when it was, to within minutes.
func (c *clue) dated() bool { return !c.Time.IsZero() && c.Precision <= vaguestTime }

// at returns the clue with another time.
func (c clue) at(t time.Time, precision time.Duration) *clue {
	c.Time, c.Precision, c.After, c.Before, c.ZoneAssumed, c.DateAssumed = t, precision, time.Time{}, time.Time{}, false, false
	return &c
}

// ofConnection returns only what the clue says of the frames, which is the same whichever host captured them.
func (c *clue) ofConnection() *clue {
	bare := func(e joblog.End) joblog.End {
		return joblog.End{Address: e.Address, LID: e.LID, QPN: e.QPN, Service: e.Service}
	}
	only := &clue{Clue: joblog.Clue{Program: c.Program, Status: c.Status, Local: bare(c.Local), Remote: bare(c.Remote)}, status: c.status}
	for _, e := range c.Either {
		only.Either = append(only.Either, bare(e))
	}
	return only
}

// needles are texts of which an incident's JSON file must have one, if the clue is to be found there without its time.
func (c *clue) needles() (needles []string) {
	var others []string
	field := func(name string, value int) []string {
		return []string{fmt.Sprintf(`%s": %d`, name, value), fmt.Sprintf(`%s":%d`, name, value)}
	}
	if c.PID != 0 {
		others = field("pid", c.PID)
	}
	for _, e := range c.ends() {
		if e.QPN != 0 {
			needles = append(append(needles, field("qpn", int(e.QPN))...), fmt.Sprintf("QP %#x", e.QPN))
		}
		if e.LID != 0 {
			others = append(others, fmt.Sprintf("LID %d", e.LID))
		}
		for _, a := range []netip.Addr{plain(e.Address), plain(e.Socket)} {
			if a.IsValid() {
				others = append(others, a.String())
			}
		}
	}
	// A refused connection has no QPs.
	if len(needles) == 0 || c.status != nil && c.status.beforeQPs {
		return append(needles, others...)
	}
	return needles
}
