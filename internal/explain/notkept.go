package explain

import (
	"cmp"
	"maps"
	"net/netip"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/rocecap/rocecap/config"
	"github.com/rocecap/rocecap/filter"
	"github.com/rocecap/rocecap/internal/capfile"
	"github.com/rocecap/rocecap/internal/daemon/control"
	"github.com/rocecap/rocecap/internal/daemon/fleet"
	"github.com/rocecap/rocecap/internal/flow"
	"github.com/rocecap/rocecap/internal/moment"
	"github.com/rocecap/rocecap/internal/text"
	"github.com/rocecap/rocecap/packet"
	"github.com/rocecap/rocecap/rdma"
	"github.com/rocecap/rocecap/roce"
)

// mostGaps is how many are named, of the latest.
const mostGaps = 3

func (a *Answer) lacks(format string, args ...any) {
	a.NotKept = addSentence(a.NotKept, format, args...)
}

// notKept says why no frames tell of a clue's connection, and what else is missing.
func (in *inquiry) notKept(c *clue, k *routine, journal *record) {
	in.notOwnAddress(c, journal)
	in.notKeptInFleet(c)
	if k.from.IsZero() {
		in.note("The recordings and the timeline are searched only for a time that is known to the minute: give one with --at.")
		if c.Time.IsZero() {
			in.notKeptInJournal(k)
			return
		}
		vague := *k
		vague.from, vague.to = c.Window()
		in.notRunning(&vague)
		in.notRecorded(&vague, false)
		in.notKeptInJournal(k)
		return
	}
	if k.from.After(time.Now().Add(sameTime)) {
		in.lacks("That time has not come yet. If it is another zone's, give --at with the zone.")
		return
	}
	in.notRunning(k)
	in.notRecorded(k, true)
	in.notKeptInFrames(c, k)
	in.notKeptInJournal(k)
	if len(k.timelines) == 0 {
		in.lacks("No timeline reaches that time: a policy with a recorder keeps the last %s in memory, and saves them only with an incident.", text.Duration(timelinePast))
	}
}

func (in *inquiry) notRunning(k *routine) {
	d := in.Daemon
	if d == nil {
		in.lacks("No running daemon was found for this directory, and a directory does not say when one ran.")
		return
	}
	if d.Status.Started.After(k.to) {
		in.lacks("The daemon has only been running since %s.", text.Date(d.Status.Started))
		return
	}
	for _, p := range d.Status.Policies {
		switch {
		case p.Deferred > 0:
			in.lacks("Policy %s has yet to write an incident for %s: try again in a minute.", p.Name, text.Count(p.Deferred, "deferred fault"))
		case p.Problem() != "":
			in.lacks("Policy %s is not working now: %s.", p.Name, p.Problem())
		case p.State != control.Capturing:
			in.lacks("Policy %s is not capturing frames now: its state is %s%s.", p.Name, p.State, labelled(" (%s)", p.Fallback))
		}
		if p.Suppressed > 0 || p.IncidentsFailed > 0 {
			in.lacks("Since its start, policy %s has suppressed %s and failed to write %s.", p.Name, text.Count(p.Suppressed, "firing"), text.Count(p.IncidentsFailed, "incident"))
		}
		if held := time.Duration(p.HistorySeconds * float64(time.Second)); time.Since(k.from) < held {
			in.note("Policy %s still has that time in memory: 'rocecap snapshot' saves as much of it as recorder.before allows.", p.Name)
		}
	}
}

func (in *inquiry) policies() []config.Policy {
	if in.Config == nil {
		return nil
	}
	return in.Config.Policies
}

// notRecorded says why the routine files do not reach the time. searched says whether their frames were read.
func (in *inquiry) notRecorded(k *routine, searched bool) {
	policies := in.policies()
	if len(policies) > 0 && !slices.ContainsFunc(policies, func(p config.Policy) bool { return p.Record != nil }) {
		in.lacks("No policy has record, so frames are saved only when a trigger fires.")
	} else if k.set == nil {
		in.lacks("The directory has no routine recordings. A policy makes them only if it has record, and from its first frame on.")
	}
	if k.set == nil || k.covers() {
		return
	}
	before, after := map[string]time.Time{}, map[string]time.Time{}
	var names []string
	for _, stretch := range k.set.Stretches() {
		name := filepath.Base(stretch.Folder)
		if names = append(names, name); stretch.From().After(k.to) {
			after[name] = cmp.Or(after[name], stretch.From())
		} else {
			before[name] = stretch.To()
		}
	}
	slices.Sort(names)
	for _, name := range slices.Compact(names) {
		switch last, next := before[name], after[name]; {
		case last.IsZero() && !next.IsZero():
			in.lacks("The recordings of policy %s begin at %s. %s", name, text.Date(next), in.deletion(name, k))
		case last.IsZero() || !last.Before(k.from):
			if searched {
				in.lacks("Policy %s has a recording of that time, but no frame in it is within %s of it.", name, text.Duration(usualLag))
			}
		case next.IsZero():
			in.lacks("The recordings of policy %s end at %s.", name, text.Date(last))
		default:
			in.lacks("Policy %s recorded nothing from %s to %s: it selected no frame, or was not running.", name, text.Date(last), text.Date(next))
		}
	}
}

// deletion says what became of a policy's files from before its oldest.
func (in *inquiry) deletion(name string, k *routine) string {
	for _, p := range in.policies() {
		if p.Name == name && p.Record != nil && p.Record.Keep > 0 {
			if time.Since(k.to) > p.Record.Keep {
				return "Its keep of " + text.Duration(p.Record.Keep) + " has deleted any of that time."
			}
			return "That time is within its keep, so there were none, or disk_budget or min_free took them."
		}
	}
	return "There were no earlier ones, or keep, disk_budget or min_free took them."
}

// notKeptInFrames says what the gaps and the filters of that time left out.
func (in *inquiry) notKeptInFrames(c *clue, k *routine) {
	filters := map[string]*filter.Filter{}
	for _, p := range in.policies() {
		filters["of policy "+p.Name] = p.Filter
	}
	gaps, interfaces := k.readConditions()
	for _, gap := range gaps[max(len(gaps)-mostGaps, 0):] {
		in.lacks("The recordings have a gap from %s to %s: %s.", text.Date(time.Unix(0, gap.From)), text.Date(time.Unix(0, gap.To)), gap.Reason)
	}
	for _, iface := range interfaces {
		current := slices.ContainsFunc(in.policies(), func(p config.Policy) bool { return p.Filter.String() == iface.Filter })
		// A file must not make its reader open another, as a list in a filter would.
		if iface.Rocecap && !current && !strings.Contains(iface.Filter, "@") {
			filters["of the recordings of "+iface.Name], _ = filter.Parse(iface.Filter) // It is nil if it cannot be tried.
		}
	}
	for _, whose := range slices.Sorted(maps.Keys(filters)) {
		if f := filters[whose]; leavesOut(f, c) {
			in.lacks("The filter %s leaves out that connection: %s.", whose, text.Quote(f.String()))
		} else if f != nil && f.String() != "" {
			in.lacks("The filter %s keeps only some frames: %s.", whose, text.Quote(f.String()))
		}
	}
}

// leavesOut reports whether a filter is sure to select no frame of a clue's connection.
func leavesOut(f *filter.Filter, c *clue) bool {
	local, remote := plain(c.Local.Address), plain(c.Remote.Address)
	if addresses := c.addresses(); len(addresses) == 2 && (!local.IsValid() || !remote.IsValid()) {
		local, remote = addresses[0], addresses[1]
	}
	if f == nil || !local.IsValid() || !remote.IsValid() || f.Reads(filter.FieldQPN) && (c.Local.QPN == 0 || c.Remote.QPN == 0) {
		return false
	}
	for field := range filter.FieldPause {
		if f.Reads(field) && !slices.Contains([]filter.Field{filter.FieldQPN, filter.FieldSrcGID, filter.FieldDstGID, filter.FieldGID}, field) {
			return false
		}
	}
	out := flow.Route{Src: local.As16(), Dst: remote.As16()}
	return !slices.ContainsFunc([]flow.Key{{Route: out, QPN: c.Remote.QPN}, {Route: out.Reverse(), QPN: c.Local.QPN}}, func(key flow.Key) bool {
		frame := roce.Builder{Src: roce.GID(key.Src), Dst: roce.GID(key.Dst), QPN: key.QPN}
		var p roce.Packet
		return !p.Parse(frame.Append(nil)) || f.Match(&p)
	})
}

func (in *inquiry) notKeptInJournal(k *routine) {
	for _, note := range in.journalNotes {
		in.lacks("%s%s.", strings.ToUpper(note[:1]), note[1:])
	}
	if len(k.qps) == 0 && len(in.journalNotes) == 0 {
		in.lacks("The journal has no QP of that time.")
	}
}

// notOwnAddress says so if a clue is about two other hosts.
func (in *inquiry) notOwnAddress(c *clue, journal *record) {
	own := map[netip.Addr]bool{}
	for i := range journal.pairs {
		if q := journal.pairs[i].qp; q != nil && q.Address().IsValid() {
			own[q.Address()] = true
		}
	}
	where := "No QP in the journal has the address %s, so the log may be another host's."
	if in.Daemon != nil {
		devices, _ := rdma.Devices() // Without them there is only the journal to go by.
		for _, device := range devices {
			for _, port := range device.Ports {
				for _, gid := range port.GIDs {
					own[gid.GID.Addr()], where = true, "No port of this host has the address %s."
				}
			}
		}
	}
	addresses := c.addresses()
	if len(own) == 0 || len(addresses) < 2 && !plain(c.Local.Address).IsValid() || slices.ContainsFunc(addresses, func(a netip.Addr) bool { return own[a] }) {
		return
	}
	var words []string
	for _, a := range addresses {
		words = append(words, a.String())
	}
	if in.lacks(where, strings.Join(words, " or ")); in.Fleet == nil {
		in.note("Run explain on the host that printed the error, or name a fleet with --url.")
	}
}

// notKeptInFleet says which of a clue's hosts could not have shared an incident.
func (in *inquiry) notKeptInFleet(c *clue) {
	if in.Fleet == nil {
		return
	}
	for _, a := range c.addresses() {
		owner := in.names.Owner(a).Host
		if i := slices.IndexFunc(in.members, func(h fleet.Listed) bool { return h.Host == owner }); i < 0 {
			in.lacks("No single daemon of the fleet has the address %s.", a)
		} else if h := in.members[i]; h.State != fleet.HostUp {
			in.lacks("The daemon that has %s is %s, and was last heard from at %s.", a, h.State, text.Date(h.Seen))
		} else if h.Pending > 0 {
			in.lacks("The daemon that has %s has yet to upload %s.", a, text.Count(h.Pending, "incident"))
		}
	}
	if _, to := c.Window(); len(in.shared) > 0 && !to.IsZero() && in.shared[0].Parts[0].Time.After(to) {
		in.lacks("The fleet's oldest incident is of %s.", text.Date(in.shared[0].Parts[0].Time))
	}
	if in.Directory == "" {
		in.lacks("The fleet has only incidents. The recordings, the journal and the timeline stay on each host: run explain there.")
	}
}

// readConditions returns the gaps in the routine files at the time in question, and the interfaces that had frames around it.
func (k *routine) readConditions() (gaps []packet.Gap, interfaces []capfile.Interface) {
	if k.set == nil {
		return nil, nil
	}
	// A gap is written on the first frame after it, which may be much later.
	reading, err := k.set.Open(moment.Range{Since: moment.At(k.from.Add(-lookBack)), Until: moment.At(k.to.Add(day))})
	if err != nil {
		return nil, nil // The analysis has told of it.
	}
	defer func() { _ = reading.Close() }() // only read from
	around, used := moment.Between(k.from.Add(-lookBack), k.to.Add(lookAhead)), map[uint16]bool{}
	for record, err := reading.Next(); err == nil && record.Time <= around.Until; record, err = reading.Next() {
		if around.Holds(record.Time) && !used[record.Interface] {
			used[record.Interface], interfaces = true, append(interfaces, reading.Info().Interfaces[record.Interface])
		}
	}
	then := moment.Between(k.from.Add(-counterLag), k.to)
	return slices.DeleteFunc(reading.Info().Gaps, func(gap packet.Gap) bool { return !then.Overlaps(gap.From, gap.To) }), interfaces
}
