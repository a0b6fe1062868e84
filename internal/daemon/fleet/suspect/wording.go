package suspect

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/rocecap/rocecap/internal/analyze/conn"
	"github.com/rocecap/rocecap/internal/analyze/finding"
	"github.com/rocecap/rocecap/internal/analyze/nvmeof"
	"github.com/rocecap/rocecap/internal/text"
	"github.com/rocecap/rocecap/rdma"
)

// fewNames is how many hosts or ports a sentence names.
const fewNames = 4

func (b *blame) suspect() Suspect {
	first, during := b.first(), spanOf(slices.Concat(b.failures, b.followers))
	s := Suspect{
		Kind: b.kind, Severity: first.severity, Cause: b.cause(), Time: during.from.UTC(), End: during.to.UTC(), Episodes: 1,
		Evidence: []string{}, Against: []string{}, blame: b,
	}
	for _, f := range b.gravest() {
		if i := slices.IndexFunc(f.observed, func(o *observation) bool { return o.counts && o.leads }); i >= 0 && len(s.Incidents) == 0 {
			s.Incidents = append(s.Incidents, f.observed[i].by.ID)
		}
	}
	for _, f := range slices.Concat(b.gravest(), b.failures, b.followers) {
		s.Incidents = append(s.Incidents, f.incidents()...)
	}
	s.Incidents = distinct(s.Incidents)
	switch b.kind {
	case Fabric:
		s.wordFabric()
	case Pair, Direction:
		s.Host, s.Port, s.Address = b.identify(b.host)
		s.Peer, s.PeerPort, s.PeerAddress = b.identify(b.peer)
		s.wordPair()
	default:
		s.Host, s.Port, s.Address = b.identify(b.host)
		s.wordEnd()
	}
	s.wordConsequences()
	s.Advice = s.advice()
	return s
}

func (s *Suspect) pro(format string, args ...string) {
	s.Evidence = append(s.Evidence, sentence(format, args))
}
func (s *Suspect) con(format string, args ...string) {
	s.Against = append(s.Against, sentence(format, args))
}

// sentence fills each {} in turn. The names come from other hosts, so it is made safe for a terminal.
func sentence(format string, args []string) string {
	var out strings.Builder
	for i, part := range strings.Split(format, "{}") {
		if out.WriteString(part); i < len(args) {
			out.WriteString(args[i])
		}
	}
	return text.Line(out.String())
}

// cause returns the one that most of its gravest failures name.
func (b *blame) cause() finding.Cause {
	named := groups(those(b.gravest(), func(f *failure) bool { return f.cause != "" }), func(f *failure) finding.Cause { return f.cause })
	switch {
	case b.reason == linkDown:
		return finding.LinkDown
	case b.reason == pausing:
		return finding.Paused
	case len(named) == 0:
		return ""
	}
	return slices.MaxFunc(named, func(x, y []*failure) int { return len(x) - len(y) })[0].cause
}

// identify leaves the port out unless there is just one.
func (b *blame) identify(h *host) (name, port, address string) {
	if ports := b.portsOf(h); len(ports) == 1 {
		if port = text.Line(ports[0].name); !ports[0].vague() {
			address = ports[0].address.String()
		}
	}
	return h.name, port, address
}

// label is "gpu7 (mlx5_2:1, 192.0.2.7)".
func (b *blame) label(h *host) string {
	name, port, address := b.identify(h)
	if details := those([]string{port, address}, func(s string) bool { return s != "" && s != name }); len(details) > 0 {
		return name + " (" + strings.Join(details, ", ") + ")"
	}
	return name
}

func listOf(names []string) string {
	names = distinct(names)
	slices.SortFunc(names, rdma.CompareNames)
	return text.Some(names, fewNames)
}

func hostsOf(ports []*port) string {
	return listOf(each(ports, func(p *port) string { return p.host.name }))
}

func portNames(ports []*port) string {
	return listOf(each(ports, func(p *port) string { return cmp.Or(p.name, p.address.String()) }))
}

var causeWords = map[finding.Cause]string{
	finding.ICRC: "frames arrive corrupt", finding.OnePath: "one of several paths is dead", finding.Paused: "PFC pauses hold the traffic back",
	finding.Reordering: "frames are reordered", finding.NoReceive: "its program has no receive posted", finding.Paging: "it is paging memory in",
	finding.PeerNotReady: "its QPs were not ready", finding.ShortTimeout: "its retry timer is shorter than the round trip",
	finding.PSNMismatch: "the ends disagree on the first PSN", finding.PathMTU: "the ends' path MTUs differ",
	finding.RoCEVersion: "the ends' RoCE versions differ", finding.PKey: "the ends' P_Keys differ", finding.GIDMismatch: "a QP expects another address",
	finding.LinkDown: "a link was down",
}

var kindWords = map[finding.Kind]string{
	finding.MTU: "large frames are lost", finding.Latency: "answers are slow", finding.Retry: "answers come late", finding.Loss: "some frames are lost",
	finding.BadICRC: "frames arrive corrupt", finding.RNR: "it is not ready to receive", finding.RemoteOperation: "it fails to carry out requests",
	finding.CMReject: "it refuses connections", finding.CMTimeout: "connection requests get no answer", nvmeof.Error: "it fails NVMe commands",
	finding.RemoteAccess: "requests are refused with a remote access error", finding.InvalidRequest: "requests are refused as invalid",
	finding.DSCPMismatch: "the two directions have different DSCPs", finding.QPError: "QPs failed",
}

// symptom says what happened, as a clause.
func (b *blame) symptom() string {
	first := b.first()
	switch told := cmp.Or(causeWords[b.cause()], kindWords[first.kind]); {
	case b.reason == linkDown:
		return "its link went down"
	case b.reason == pausing:
		return "it drains slowly, and sends PFC pauses"
	case b.reason == gone && b.cause() == finding.PeerGone:
		return "its QPs were gone, as when a program exits"
	case b.reason == gone:
		return "requests reach it, and get no answer"
	case told != "":
		return told
	case b.reason == program:
		return "answers reach it, and it does not take them"
	case b.reason == unlocated:
		return first.observed[0].by.Trigger
	case slices.ContainsFunc(b.failures, func(f *failure) bool { return f.lost != [2]bool{} }):
		return "frames are lost"
	case first.severity == conn.Error:
		return "connections fail"
	}
	return "connections have trouble"
}

func (s *Suspect) wordEnd() {
	b := s.blame
	h, ports, peers := b.host, b.portsOf(b.host), b.peers()
	subject := "host " + b.label(h)
	switch {
	case h.foreign:
		subject = "the host at " + h.name
	case b.kind == Port && s.Port != "" && s.Address != "":
		subject = fmt.Sprintf("port %s of %s (%s)", s.Port, h.name, s.Address)
	case b.kind == Port:
		subject = "the port of " + b.label(h)
	}
	symptom, silent := b.symptom(), b.reason == onTheWay && h.silent(b.first().from)
	switch out, in := b.loses(h), slices.ContainsFunc(b.gravest(), func(f *failure) bool { return f.lost[1-f.side(f.endAt(h))] }); {
	case b.reason != onTheWay:
	case silent:
		symptom += ", and its daemon fell silent"
	case out && in:
		symptom += ", both to it and from it"
	case out:
		symptom += " on the way from it"
	case in:
		symptom += " on the way to it"
	}
	s.Summary = sentence("{}: {}.", []string{subject, symptom})
	s.wordOwnVerdict()
	if len(peers) > 0 {
		s.pro("Its traffic with {} {}: {}.", text.Count(len(distinct(each(peers, func(p *port) *host { return p.host }))), "peer"), s.failed(), hostsOf(peers))
	}
	if len(ports) > 1 {
		s.pro("It shows on {}: {}.", text.Count(len(ports), "port"), portNames(ports))
	}
	s.wordWitnesses()
	if silent {
		s.pro("Its daemon answered no request, and has published nothing of that time.")
		s.con("A host that is only cut off from the network and from NATS looks the same.")
	}
	working := b.workingPeers()
	if len(working) > 0 {
		s.pro("Meanwhile {} had healthy traffic with other hosts.", hostsOf(working))
	}
	if spared := those(h.ports, func(p *port) bool {
		_, n := p.healthyDespite(b.gravest())
		return n > 0 && !slices.Contains(ports, p)
	}); len(spared) > 0 && b.kind == Port {
		s.pro("Its other ports stayed healthy: {}.", portNames(spared))
	}
	if b.reason == onTheWay || b.reason == disagreement {
		s.wordDoubtsOfEnd(len(working) > 0, silent)
	}
}

func (s *Suspect) failed() string {
	if s.Severity == conn.Error {
		return "failed"
	}
	return "suffered"
}

func (s *Suspect) wordOwnVerdict() {
	b := s.blame
	own := those(b.failures, func(f *failure) bool { return f.at != nil })
	if len(own) == 0 {
		return
	}
	// A route's failure begins with a request, and a port's with the event itself.
	at := slices.MinFunc(own, func(x, y *failure) int { return cmp.Or(falseFirst(!x.local(), !y.local()), x.from.Compare(y.from)) })
	switch b.reason {
	case linkDown:
		s.pro("{} itself reports the link down at {}.", b.host.name, text.Clock(at.from))
	case pausing:
		s.pro("{} itself reports sending pauses from {}.", b.host.name, text.Span(at.from, at.to))
	case unlocated:
		s.pro("{} reported it at {}.", b.host.name, text.Clock(at.from))
		s.con("Its summary names no peer and no cause, so the fault may be anywhere on its paths.")
	default:
		var seers []string
		for _, f := range own {
			seers = append(seers, each(f.observed, func(o *observation) string { return o.by.Host })...)
		}
		s.pro("The frames at {} put the fault within {}, and not in the network, from {}.", listOf(seers), b.host.name, text.Clock(at.from))
	}
}

func (s *Suspect) wordDoubtsOfEnd(peersWorked, silent bool) {
	b := s.blame
	if healthy := b.healthyAt(b.host); len(healthy) > 0 {
		s.con("Its traffic with {} stayed healthy.", hostsOf(healthy))
	}
	if !peersWorked && len(b.peers()) > 0 {
		s.con("No summary shows its peers working with other hosts then, so this cannot be told from a wider fault that hit them all.")
	}
	if first := b.first(); len(b.peers()) > 1 && !slices.ContainsFunc(b.failures, func(f *failure) bool {
		return !f.touches(first.other(first.endAt(b.host)).host) && (!f.blind() || f.from.Before(first.to))
	}) {
		s.con("Its traffic with {} failed before the rest began to, so that may be the fault, and the rest a job that ended over it.", first.other(first.endAt(b.host)).host.name)
	}
	switch {
	case b.host.foreign:
		s.con("No single daemon of the fleet has this address, so its own view is missing.")
	case len(b.host.reports) == 0 && !silent:
		s.con("{} has published nothing of that time, so its own view is missing.", b.host.name)
	}
}

// wordWitnesses tells what the receivers saw.
func (s *Suspect) wordWitnesses() {
	const most = 2
	for _, alike := range groups(s.blame.gravest(), func(f *failure) witness { return f.witnessed }) {
		for _, f := range alike[:min(len(alike), most)] {
			sender, receiver := f.ends[0].host.name, f.ends[1].host.name
			switch f.witnessed {
			case sawNothing:
				s.pro("Requests from {} went unanswered. {} was capturing, and they did not arrive.", sender, receiver)
			case sawAndAnswered:
				s.pro("Requests from {} reached {}, which answered them, and yet they were sent again.", sender, receiver)
			case sawDamage:
				if f.lost[1] {
					sender, receiver = receiver, sender
				}
				s.pro("Frames from {} reached {} with a bad ICRC.", sender, receiver)
			case noWitness:
			}
		}
		if more := len(alike) - most; more > 0 && alike[0].witnessed != noWitness {
			s.Evidence[len(s.Evidence)-1] += " The same holds on " + text.Count(more, "more route") + "."
		}
	}
}

func (s *Suspect) wordPair() {
	b := s.blame
	subject := fmt.Sprintf("between %s and %s", b.label(b.host), b.label(b.peer))
	if from, to := b.host, b.peer; b.kind == Direction {
		if !b.loses(from) {
			from, to = to, from
		}
		s.Sender, s.Receiver, subject = from.name, to.name, fmt.Sprintf("from %s to %s", b.label(from), b.label(to))
	}
	s.Summary = sentence("{}: {}.", []string{subject, b.symptom()})
	seers := []string{}
	for _, f := range b.failures {
		seers = append(seers, each(f.observed, func(o *observation) string { return o.by.Host })...)
	}
	s.pro("Their traffic {}, as seen by {}.", s.failed(), listOf(seers))
	if n := len(pairsOf(b.failures)); n > 1 {
		s.pro("It shows on {} of ports.", text.Count(n, "pair"))
	}
	s.wordWitnesses()
	var uncleared []string
	for _, h := range []*host{b.host, b.peer} {
		if healthy := b.healthyAt(h); len(healthy) > 0 {
			s.pro("Meanwhile {} stayed healthy with {}.", h.name, hostsOf(healthy))
		} else {
			uncleared = append(uncleared, h.name)
		}
	}
	switch {
	case len(uncleared) > 0 && b.reason == onTheWay:
		s.con("No summary shows {} working with another host then, so a fault of its port cannot be told from one on the way.", strings.Join(uncleared, " or "))
	case b.reason == disagreement:
		s.con("The frames do not show which of the two is wrong.")
	}
	if b.kind == Direction && !slices.ContainsFunc(b.failures, func(f *failure) bool { return f.passed != [2]bool{} }) && s.Severity == conn.Error {
		s.con("Nothing shows whether frames from {} still reach {}.", s.Receiver, s.Sender)
	}
	for _, h := range []*host{b.host, b.peer} {
		if h.foreign {
			s.con("No single daemon of the fleet has {}, so its view is missing.", h.name)
		} else if len(h.reports) == 0 {
			s.con("{} has published nothing of that time, so its view is missing.", h.name)
		}
	}
}

func (s *Suspect) wordFabric() {
	b := s.blame
	var hit []string
	for _, f := range b.failures {
		hit = append(hit, f.ends[0].host.name, f.ends[1].host.name)
	}
	s.Hosts = distinct(hit)
	slices.SortFunc(s.Hosts, rdma.CompareNames)
	starts := each(b.members, func(m *blame) span { return span{m.first().from, m.first().from} })
	began := starts[0]
	for _, start := range starts {
		began = began.with(start)
	}
	ends := those(b.members, func(m *blame) bool { return m.peer == nil })
	if b.reason == linkDown {
		s.Summary = fmt.Sprintf("the fabric: the links of %s went down at once, as when a switch fails.", text.Count(len(b.members), "host"))
	} else {
		s.Summary = sentence("the fabric: {} among {} at once, and no one host or port explains it.", []string{b.symptom(), text.Count(len(s.Hosts), "host")})
	}
	s.pro("It would take {} that all began within {}.", text.Count(len(b.members), "separate fault"), text.Elapsed(max(began.length(), leastOverlap)))
	if pairs := pairsOf(b.failures); len(pairs) > 0 {
		s.pro("The traffic of {} of ports {}: {}.", text.Count(len(pairs), "pair"), s.failed(),
			listOf(each(pairs, func(f *failure) string { return f.ends[0].host.name + " with " + f.ends[1].host.name })))
	}
	if worst := those(ends, func(m *blame) bool { return m.reason == linkDown || m.peersWorked() }); len(worst) > 0 {
		s.pro("Look for a switch that these share: {}.", listOf(each(worst, func(m *blame) string { return m.label(m.host) })))
	}
	s.wordWitnesses()
	if b.reason != linkDown && !slices.ContainsFunc(b.failures, func(f *failure) bool { return !f.blind() }) && s.Severity == conn.Error {
		s.con("No receiver shows that frames were lost on the way. A job that is killed on many hosts looks the same.")
	}
	s.con("The summaries do not know the switches, so they cannot show which one it is, or rule out a coincidence.")
}

func (s *Suspect) wordConsequences() {
	b := s.blame
	exited := those(b.followers, func(f *failure) bool { return f.reason == gone || f.blind() })
	if len(exited) > 0 {
		first := spanOf(exited).from
		s.pro("From {}, requests to {} found no QP to answer them, as when a job ends over a failure. That is taken for a consequence.",
			text.Clock(first), hostsOf(each(exited, func(f *failure) *port { return f.ends[1] })))
		if tied := those(exited, func(f *failure) bool { return f.from.Sub(b.first().from) < leastOverlap }); b.reason == gone && len(tied) > 0 {
			s.con("The QPs of {} were gone at the same moment, so the evidence cannot tell which program ended first.",
				hostsOf(each(tied, func(f *failure) *port { return f.ends[1] })))
		}
	}
	if paused := those(b.followers, func(f *failure) bool { return f.cause == finding.Paused }); len(paused) > 0 {
		s.pro("Pauses also held back {} then, as when they spread through the switches.", hostsOf(each(paused, func(f *failure) *port { return f.ends[0] })))
	}
	if b.after != nil {
		s.con("It came {} after the failure at {}, and may be a consequence of that.", text.Elapsed(b.first().from.Sub(b.after.first().from)), b.after.host.name)
	}
	if b.within != nil {
		s.con("It began together with {}, so it may be part of a fault of the fabric.", text.Count(len(b.within.members)-1, "other fault"))
	}
}

// noteSharedHosts points out a host that is in several pairs, at different times or with healthy peers in between.
func noteSharedHosts(all []Suspect) {
	pairs := map[string]int{}
	for _, s := range all {
		if s.onAPath() {
			pairs[s.Host]++
			pairs[s.Peer]++
		}
	}
	for i := range all {
		for _, name := range []string{all[i].Host, all[i].Peer} {
			if s := &all[i]; s.onAPath() && pairs[name] > 1 {
				s.con("{} is also an end of {}, which a fault that comes and goes there would explain too.", name, text.Count(pairs[name]-1, "other suspect"))
			}
		}
	}
}

func (s *Suspect) onAPath() bool { return s.Peer != "" && s.blame.reason == onTheWay }
