package finding

import (
	"fmt"
	"slices"
	"strings"

	"github.com/rocecap/rocecap/internal/text"
)

type causeWords struct {
	cause Cause
	words string
}

const network = "the network"

// areas group the open causes by where one would look.
var areas = []struct {
	name   string
	causes []causeWords
}{
	{"the settings", []causeWords{{RoCEVersion, "RoCE version"}, {GIDMismatch, "GID index"}, {PKey, "P_Key"}, {PSNMismatch, "first PSN"}, {PathMTU, "path MTU"}}},
	{"the receiving QP", []causeWords{{PeerNotReady, "not yet ready"}, {PeerGone, "failed or gone"}}},
	{network, []causeWords{{LinkDown, "a link down"}, {OnePath, "one dead path"}, {Paused, "PFC pauses"}, {ICRC, "corruption"}}},
}

// undecided returns the sentences that say what is ruled out and what is open, each after a space, or "".
// What is ruled out is told by its reason and not by name, lest a reader in a hurry go and check it.
func (f *Finding) undecided() (told string) {
	if f.failure == nil || f.why != nil {
		return ""
	}
	switch x := f.failure; {
	case x.shape == timedOut:
		return ""
	case x.worked && slices.Contains(f.Open, PathMTU):
		told = " Earlier answers rule out most of the set-up."
	case x.worked && x.shape != unconnected:
		told = " Earlier answers rule out a wrong set-up."
	case x.cm:
		told = " The handshake rules out a wrong set-up."
	}
	var left []string
	for _, area := range areas {
		var words []string
		for _, one := range area.causes {
			if slices.Contains(f.Open, one.cause) {
				words = append(words, one.words)
			}
		}
		name := area.name
		if name == network && f.failure.arrives && !f.failure.answersLost {
			name = "the receiver's own port"
		}
		if len(words) > 0 {
			left = append(left, name+" ("+strings.Join(words, ", ")+")")
		}
	}
	if len(left) > 0 {
		told += " Still open: " + text.List(left) + "."
	}
	if f.onInfiniBand() && slices.Contains(f.Open, LinkDown) {
		told += " The subnet manager's log has changes of LIDs and routes, and ibqueryerrors the ports that discard or lack credits."
	}
	return told
}

// unansweredHere is the advice for requests that reach the receiver's host.
func (f *Finding) unansweredHere() string {
	step := "see its kernel log and its port's error counters"
	switch {
	case !slices.Contains(f.Open, PeerGone) && !slices.Contains(f.Open, PeerNotReady):
	case f.failure.receiverListed:
		step = "see the receiving program's first failed completion, and the kernel log"
	default:
		step = "see whether the receiving program still runs, what rocecap qps --since knows of its QP, and the kernel log"
	}
	return fmt.Sprintf("The frames arrive at %s and get no answer, which rules out the path there: %s.", f.Dst, step)
}

// hostOf names the sender's host, for end 0, or the receiver's. The verdict on a QP without frames is shared without its addresses.
func (f *Finding) hostOf(end int) string {
	if f.Kind == QPError && f.Side == "" {
		return [2]string{"this host", "the peer"}[end]
	}
	return [2]fmt.Stringer{f.Src, f.Dst}[end].String()
}
