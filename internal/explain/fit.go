package explain

import (
	"net/netip"
	"strings"

	"github.com/rocecap/rocecap/internal/analyze/conn"
	"github.com/rocecap/rocecap/internal/daemon/fleet"
	"github.com/rocecap/rocecap/internal/explain/joblog"
	"github.com/rocecap/rocecap/internal/flow"
)

// trait is something that a log and a record can both tell of.
type trait uint8

const (
	ofQPN trait = iota
	ofPID
	ofAddress
	ofLID
	ofSocket
	ofService
	ofDevice
	ofHost
	ofOwner
	ofDirection
	ofStatus
	ofTime
	traits
)

// weights are higher for what fewer connections share.
var weights = [traits]int{ofQPN: 8, ofPID: 6, ofAddress: 4, ofLID: 4, ofSocket: 4, ofService: 2, ofDevice: 2, ofHost: 2,
	ofOwner: 2, ofDirection: 2, ofStatus: 2, ofTime: 2}

type comparison uint8

const (
	unknown comparison = iota
	agrees
	// doubtful values differ, but may be two names for one thing, as inside and outside a container.
	doubtful
	contradicts
)

func compare[T comparable](logged, recorded T) comparison {
	var none T
	switch {
	case logged == none || recorded == none:
		return unknown
	case logged == recorded:
		return agrees
	}
	return contradicts
}

// fit is how a log's error compares with a connection.
type fit struct {
	// agreed counts, for each trait, the values that are the same.
	agreed                [traits]uint8
	doubted, contradicted [traits]bool
	// local is the end that is taken to have printed the error.
	local end
	// sender is set if that end sent the requests that failed.
	sender bool
}

func (f *fit) add(t trait, c comparison) {
	switch c {
	case agrees:
		f.agreed[t]++
	case doubtful:
		f.doubted[t] = true
	case contradicts:
		f.contradicted[t] = true
	case unknown:
	}
}

func (f *fit) ruledOut() bool { return f.contradicted != [traits]bool{} }

func (f *fit) score() (score int) {
	for t, weight := range weights {
		if score += weight * int(f.agreed[t]); f.doubted[t] {
			score--
		}
		if f.contradicted[t] {
			score -= 100
		}
	}
	return score
}

// identifiers counts the agreements that point to a connection or its peer, and not only to a host or a kind of error.
func (f *fit) identifiers() int {
	return int(f.agreed[ofQPN] + f.agreed[ofPID] + f.agreed[ofAddress] + f.agreed[ofLID] + f.agreed[ofSocket])
}

// strong reports whether so much agrees that a wrong zone is likelier than another failure of that kind.
func (f *fit) strong() bool {
	return f.agreed[ofQPN]+f.agreed[ofPID] > 0 && f.identifiers()+int(f.agreed[ofHost]) >= 2
}

// hosts is what is known of the names of hosts.
type hosts struct {
	// names is nil without a fleet. inFleet has its hosts by their short names.
	names   *fleet.HostNames
	inFleet map[string]bool
	// atHost is set if the question is put to one host's directory, and not only to a fleet.
	atHost bool
}

// shortName drops the domain, as most programs do.
func shortName(host string) string {
	host, _, _ = strings.Cut(host, ".")
	return strings.ToLower(host)
}

// fitFault compares an error with a fault, but for the time. One of a whole port is compared through the connection that fits best.
func (h *hosts) fitFault(c *clue, r *record, f *fault) (best fit, through *pair) {
	best, through = h.fitPair(c, r, &f.pair, !f.isZero()), &f.pair
	if f.isZero() && !best.ruledOut() && c.namesConnection() {
		found := false
		for i := range r.pairs {
			if p := &r.pairs[i]; p.livesAt(f.from, f.to) {
				if one := h.fitPair(c, r, p, false); !found || one.score() > best.score() {
					best, through, found = one, p, true
				}
			}
		}
	}
	best.add(ofStatus, c.status.compare(f))
	if c.isError() && !canEndIn(c, f, through, &best) {
		best.add(ofStatus, contradicts)
	}
	return best, through
}

// canEndIn reports whether a fault can be why a connection failed.
func canEndIn(c *clue, f *fault, p *pair, agreement *fit) bool {
	switch {
	case f.severity == conn.Error:
		return true
	case f.fatal: // A counter stands for all the QPs of its port.
		return c.dated() || !f.isZero() || !c.namesConnection() || p.endedNear(f.to)
	}
	// A capture may end before the retries do.
	return f.severity == conn.Warning && !f.trigger && !f.isZero() && c.dated() && agreement.agreed[ofQPN]+agreement.agreed[ofPID] > 0
}

// fitPair tries each end as the one that printed the error. If directed, the first end is known to have sent what failed.
func (h *hosts) fitPair(c *clue, r *record, p *pair, directed bool) (best fit) {
	for i := range p.ends {
		local, remote := &p.ends[i], &p.ends[1-i]
		f := fit{local: *local, sender: i == 0}
		h.fitEnd(&f, &c.Local, r, local, remote)
		f.contradicted[ofSocket] = false // A host's own ports may well share a network.
		h.fitEnd(&f, &c.Remote, r, remote, local)
		for j := range c.Either {
			here, there := f, f
			h.fitEnd(&here, &c.Either[j], r, local, remote)
			if h.fitEnd(&there, &c.Either[j], r, remote, local); there.score() > here.score() {
				here = there
			}
			f = here
		}
		h.fitProcess(&f, c, r, local, remote)
		if directed && f.sender && c.status != nil && c.status.atSender {
			f.add(ofDirection, agrees)
		}
		if f.add(ofService, compare(max(c.Remote.Service, c.Local.Service), p.service)); f.agreed[ofAddress] == 2 || f.agreed[ofLID]+f.agreed[ofQPN]+f.agreed[ofPID] > 0 {
			f.contradicted[ofSocket] = false // The side channel may well take another port.
		}
		if i == 0 || f.score() > best.score() || f.score() == best.score() && local.own && !remote.own {
			best = f
		}
	}
	return best
}

func (h *hosts) fitEnd(f *fit, logged *joblog.End, r *record, e, other *end) {
	f.add(ofQPN, compare(logged.QPN, e.qpn))
	if lid, ok := e.address.LID(); ok {
		f.add(ofLID, compare(logged.LID, lid))
	} else if e.address != (flow.Addr{}) {
		f.add(ofAddress, compare(plain(logged.Address), e.address.IP()))
		f.add(ofSocket, h.compareSocket(plain(logged.Socket), e.address.IP()))
	}
	if logged.Host != "" {
		f.add(ofHost, h.compareHost(logged.Host, r, e, other))
	}
}

// plain returns the zero Addr for one that names no port.
func plain(a netip.Addr) netip.Addr {
	if a = a.Unmap().WithZone(""); a.IsUnspecified() {
		return netip.Addr{}
	}
	return a
}

// compareSocket compares the address of a program's side channel with that of an RDMA port. The two are often on different
// networks. On the same network, two addresses are taken for two hosts.
func (h *hosts) compareSocket(socket, port netip.Addr) comparison {
	if !socket.IsValid() || socket.IsLoopback() {
		return unknown
	}
	if byName := compare(h.names.Owner(socket).Host, h.names.Owner(port).Host); byName != unknown {
		return byName
	}
	bits := 64
	if port.Is4() {
		bits = 24
	}
	if netip.PrefixFrom(port, bits).Contains(socket) && (socket == port || !port.IsLinkLocalUnicast()) {
		return compare(socket, port)
	}
	return unknown
}

// compareHost takes a name that no known host has for a container's.
func (h *hosts) compareHost(logged string, r *record, e, other *end) comparison {
	name, owner := shortName(logged), shortName(h.names.Owner(e.address.IP()).Host)
	keeper := name == shortName(r.host)
	switch {
	case name == owner || keeper && e.own:
		return agrees
	case h.inFleet[name] && (owner != "" || e.own && r.part != nil), keeper && other.own && owner == "":
		return contradicts
	case keeper && !other.own && owner == "":
		return agrees // Nothing shows which end is the host's own.
	case keeper:
		return unknown
	}
	return doubtful
}

func (h *hosts) fitProcess(f *fit, c *clue, r *record, local, remote *end) {
	if c.Host != "" && c.Local.Host == "" {
		f.add(ofHost, h.compareHost(c.Host, r, local, remote))
	}
	f.add(ofDevice, compare(c.Device, local.device))
	if joblog.Differ(c.Port, local.port) {
		f.add(ofDevice, contradicts)
	}
	pid := compare(c.PID, local.pid)
	if pid == contradicts && !r.pids[c.PID] {
		pid = doubtful // A container numbers its processes anew.
	}
	f.add(ofPID, pid)
	switch {
	case c.inKernel() && local.kernel:
		f.add(ofOwner, agrees)
	case c.inKernel() && local.pid != 0, local.kernel && c.inProcess():
		f.add(ofOwner, contradicts)
	}
	// Without the far end's name, its device and its process cannot be checked. That must not excuse what this end contradicts.
	if remote.own && !local.own && f.agreed[ofAddress]+f.agreed[ofLID]+f.agreed[ofQPN]+f.agreed[ofSocket]+f.agreed[ofHost] == 0 {
		if c.Device != "" || c.PID != 0 {
			f.add(ofHost, contradicts)
		}
	}
}
