package excerpt

import (
	"regexp"
	"slices"
	"strconv"

	"github.com/rocecap/rocecap/internal/capfile"
	"github.com/rocecap/rocecap/internal/host/qp"
	"github.com/rocecap/rocecap/internal/text"
	"github.com/rocecap/rocecap/packet"
)

// mostFailed bounds the failed QPs that are listed although no frame belongs to them.
const mostFailed = 16

var (
	// failedQP finds what text.QP says in a trigger or a verdict: the number, device, owner and peer, and then the verb.
	failedQP = regexp.MustCompile(`QP 0x([0-9a-f]{1,6}) of (\S+)(?: \((.*)\))?(?: to \S+(?: QP 0x[0-9a-f]+)?)? (is in the error|was put in the error|entered the error|was closed at)`)
	// failedQPs finds the hosts that a verdict names for a group of failed QPs.
	failedQPs = regexp.MustCompile(`(\d+ QPs?) (?:from|between) [^()]*? (entered the error state .*?\)\.)(?: By host: .*?\.)?( For example,)`)
	// suspects finds the QPs that a verdict lists for want of the one that failed.
	suspects = regexp.MustCompile(`(Nothing shows which QP was hit, if any).*?( The recorder ran out of room|$)`)
)

// WithoutOwner removes the owner and the peer from a text that tells of a failed QP, unless keep says otherwise. The
// journal also has the QPs whose frames the filter leaves out.
func WithoutOwner(told string, keep func(device string, lqpn uint32, owner string) bool) string {
	told = suspects.ReplaceAllString(told, "$1.$2")
	told = failedQPs.ReplaceAllString(told, "$1 $2$3")
	match := failedQP.FindStringSubmatch(told)
	if match == nil {
		return told
	}
	lqpn, _ := strconv.ParseUint(match[1], 16, 24) // The pattern allows nothing else.
	if keep != nil && keep(match[2], uint32(lqpn), match[3]) {
		return told
	}
	return failedQP.ReplaceAllString(told, "QP 0x$1 of $2 $4")
}

// unnamedFailures returns the failed QPs that used has not handed out, with only what keeps an incident's verdict an error.
func unnamedFailures(all []packet.QP, used *qp.Used) (failed []packet.QP) {
	for i := len(all) - 1; i >= 0 && len(failed) < mostFailed; i-- {
		q := &all[i]
		if change, ok := q.Failure(); ok && !used.Owns(q.Device, q.LQPN, func(packet.Owner) bool { return true }) {
			failed = append(failed, packet.QP{Device: q.Device, Port: q.Port, LQPN: q.LQPN, Type: q.Type, State: change.State, States: []packet.StateChange{change}})
		}
	}
	return failed
}

// withUsedOwners returns an incident whose triggers name only the owners that the file's QP table has.
func withUsedOwners(in capfile.Incident, used *qp.Used) capfile.Incident {
	in.Triggers = slices.Clone(in.Triggers)
	for i, t := range in.Triggers {
		in.Triggers[i].Text = WithoutOwner(t.Text, func(device string, lqpn uint32, owner string) bool {
			return used.Owns(device, lqpn, func(o packet.Owner) bool { return text.Owner(o) == owner })
		})
	}
	return in
}

// unreadComment finds a comment of rocecap's that passes for free text, being damaged or of a later version. It may be a QP table.
var unreadComment = regexp.MustCompile(`(?m)^[a-z][a-z0-9_]* rocecap=\d`)

// shareable returns the free text that may be shared.
func shareable(comments []string) (kept []string) {
	for _, comment := range comments {
		if !unreadComment.MatchString(comment) {
			kept = append(kept, WithoutOwner(comment, nil))
		}
	}
	return kept
}
