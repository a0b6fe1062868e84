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

// failedQP finds the QP's number, device and owner in the text of a qp-error trigger.
var failedQP = regexp.MustCompile(`QP 0x([0-9a-f]{1,6}) of (\S+) \((.*)\) is in the error state`)

// WithoutOwner removes the owner from a text that tells of a qp-error trigger, unless keep says otherwise. That trigger
// also fires for QPs whose frames the filter leaves out.
func WithoutOwner(trigger string, keep func(device string, lqpn uint32, owner string) bool) string {
	match := failedQP.FindStringSubmatch(trigger)
	if match == nil {
		return trigger
	}
	lqpn, _ := strconv.ParseUint(match[1], 16, 24) // The pattern allows nothing else.
	if keep != nil && keep(match[2], uint32(lqpn), match[3]) {
		return trigger
	}
	return failedQP.ReplaceAllString(trigger, "QP 0x$1 of $2 is in the error state")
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
