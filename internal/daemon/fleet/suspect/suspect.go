// Package suspect finds what the incidents of many hosts have in common. It works on their summaries alone, and
// docs/suspects.md gives its rules.
//
// A report is one host's summary. What the reports observed at about the same time is an episode. All observations of
// one route make a failure, which is judged from both its ends. Then each failure is given to one suspect.
package suspect

import (
	"cmp"
	"slices"
	"time"

	"github.com/rocecap/rocecap/internal/analyze/conn"
	"github.com/rocecap/rocecap/internal/analyze/finding"
	"github.com/rocecap/rocecap/internal/daemon/fleet"
	"github.com/rocecap/rocecap/internal/moment"
)

// Kind is what sort of thing is to blame.
type Kind string

// The kinds.
const (
	Host      Kind = "host"
	Port      Kind = "port"
	Direction Kind = "direction"
	Pair      Kind = "pair"
	Fabric    Kind = "fabric"
)

// Suspect explains some incidents. Its JSON form is that of "fleet suspects --json".
type Suspect struct {
	Kind Kind `json:"kind"`
	// Host is an address if no daemon has that, and "" for the fabric. Of two ends it is the likelier one.
	Host        string `json:"host"`
	Port        string `json:"port,omitzero"`
	Address     string `json:"address,omitzero"`
	Peer        string `json:"peer,omitzero"`
	PeerPort    string `json:"peer_port,omitzero"`
	PeerAddress string `json:"peer_address,omitzero"`
	// Sender and Receiver are the hosts of a direction.
	Sender   string `json:"sender,omitzero"`
	Receiver string `json:"receiver,omitzero"`
	// Hosts are those that a fault of the fabric hit.
	Hosts    []string      `json:"hosts,omitzero"`
	Severity conn.Severity `json:"severity"`
	Cause    finding.Cause `json:"cause,omitzero"`
	Summary  string        `json:"summary"`
	Advice   string        `json:"advice"`
	Time     time.Time     `json:"time"`
	End      time.Time     `json:"end"`
	// Episodes counts the separate times that it was to blame. The sentences are about the worst.
	Episodes int `json:"episodes"`
	// Incidents are IDs. The first is the best to fetch, as its verdict is likeliest to be about this fault.
	Incidents []string `json:"incidents"`
	Evidence  []string `json:"evidence"`
	Against   []string `json:"against"`

	blame *blame
}

// Ranking is the suspects of a time, worst first.
type Ranking struct {
	Suspects []Suspect
	// Incidents counts those that the suspects explain between them.
	Incidents int
}

// Rank explains the incidents that fired in a window. It takes those outside it too, for their evidence.
func Rank(incidents []fleet.Incident, hosts []fleet.Listed, window moment.Window) *Ranking {
	f := newRecords(incidents, hosts, window)
	var all []Suspect
	for _, e := range f.episodes() {
		for _, b := range e.blames() {
			if s := b.suspect(); len(s.Incidents) > 0 {
				all = append(all, s)
			}
		}
	}
	slices.SortStableFunc(all, worstFirst)
	r := &Ranking{Suspects: joinRepeats(all)}
	slices.SortStableFunc(r.Suspects, worstFirst)
	noteSharedHosts(r.Suspects)
	var explained []string
	for _, s := range r.Suspects {
		explained = append(explained, s.Incidents...)
	}
	r.Incidents = len(distinct(explained))
	return r
}

func worstFirst(a, b Suspect) int {
	return cmp.Or(b.Severity.Rank()-a.Severity.Rank(), falseFirst(a.blame.reason == unlocated, b.blame.reason == unlocated),
		len(b.Incidents)-len(a.Incidents), len(b.blame.failures)-len(a.blame.failures), a.Time.Compare(b.Time),
		cmp.Compare(a.Host, b.Host), cmp.Compare(a.Peer, b.Peer))
}

// joinRepeats makes one suspect of the same fault in several episodes, as of a link that goes down every hour.
func joinRepeats(all []Suspect) []Suspect {
	type identity struct {
		kind                               Kind
		host, port, peer, peerPort, sender string
		reason                             reason
	}
	joined, places := []Suspect{}, map[identity]int{}
	for _, s := range all {
		id := identity{s.Kind, s.Host, cmp.Or(s.Port, s.Address), s.Peer, cmp.Or(s.PeerPort, s.PeerAddress), s.Sender, s.blame.reason}
		i, ok := places[id]
		if !ok || s.Kind == Fabric {
			places[id], joined = len(joined), append(joined, s)
			continue
		}
		worst := &joined[i]
		worst.Episodes++
		worst.Incidents = append(worst.Incidents, s.Incidents...)
		worst.Time, worst.End = moment.Earlier(worst.Time, s.Time), moment.Later(worst.End, s.End)
	}
	for i := range joined {
		joined[i].Incidents = distinct(joined[i].Incidents)
	}
	return joined
}

// distinct keeps the first of each.
func distinct[T comparable](items []T) (kept []T) {
	seen := make(map[T]bool, len(items))
	for _, item := range items {
		if !seen[item] {
			seen[item], kept = true, append(kept, item)
		}
	}
	return kept
}

func those[T any](items []T, keep func(T) bool) (kept []T) {
	for _, item := range items {
		if keep(item) {
			kept = append(kept, item)
		}
	}
	return kept
}

func each[T, U any](items []T, get func(T) U) []U {
	all := make([]U, len(items))
	for i, item := range items {
		all[i] = get(item)
	}
	return all
}

// groups divides items by a key, in the order of each key's first.
func groups[T any, K comparable](items []T, key func(T) K) (all [][]T) {
	places := map[K]int{}
	for _, item := range items {
		i, ok := places[key(item)]
		if !ok {
			i, all = len(all), append(all, nil)
			places[key(item)] = i
		}
		all[i] = append(all[i], item)
	}
	return all
}

func falseFirst(a, b bool) int {
	switch {
	case a == b:
		return 0
	case a:
		return 1
	}
	return -1
}
