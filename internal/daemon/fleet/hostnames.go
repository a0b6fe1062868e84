package fleet

import (
	"cmp"
	"context"
	"net/netip"
	"regexp"
	"strings"
)

// Owner is the host that has an address. Port is "" if the daemon did not say.
type Owner struct{ Host, Port string }

// HostNames finds the owner of an address. The zero value knows none.
type HostNames struct {
	// owners has the zero Owner for an address that two hosts claim.
	owners map[netip.Addr]Owner
	older  *HostNames
}

// NamesOf takes the addresses that the daemons have now.
func NamesOf(hosts []Listed) *HostNames {
	var running, all HostNames
	for _, h := range hosts {
		for _, p := range h.Policies {
			if all.claim(h.Host, p.GIDs, p.Ports); h.State == HostUp {
				running.claim(h.Host, p.GIDs, p.Ports)
			}
		}
	}
	running.older = &all // An address may have moved from a host that has gone.
	return &running
}

// HostNames lists the hosts for their names. Names are an aid, so it knows none if that fails.
func (c *Client) HostNames(ctx context.Context) *HostNames {
	skipped, denied := c.Skipped, c.denied.Load()
	hosts, _ := c.Hosts(ctx)
	c.Skipped = skipped
	c.denied.Store(denied)
	return NamesOf(hosts)
}

// Then returns the names at the time of some parts. What those say comes first, since addresses move. n may be nil.
func (n *HostNames) Then(parts ...Part) *HostNames {
	then := &HostNames{older: n}
	for i := range parts {
		p := &parts[i]
		then.claim(p.Host, p.GIDs, p.Ports)
		for _, a := range p.Asked {
			then.claim(a.Host, []netip.Addr{a.GID}, nil)
		}
	}
	return then
}

func (n *HostNames) claim(host string, gids []netip.Addr, ports []Port) {
	if !hostPattern.MatchString(host) {
		return
	}
	if n.owners == nil {
		n.owners = map[netip.Addr]Owner{}
	}
	one := func(gid netip.Addr, port string) {
		switch known, ok := n.owners[gid]; {
		case !ok || known.Host == host:
			n.owners[gid] = Owner{host, cmp.Or(known.Port, port)}
		default:
			n.owners[gid] = Owner{}
		}
	}
	for _, port := range ports {
		for _, gid := range port.GIDs {
			one(gid, port.Name)
		}
	}
	for _, gid := range gids {
		one(gid, "")
	}
}

// Owner returns the zero Owner unless exactly one host has the address.
func (n *HostNames) Owner(gid netip.Addr) Owner {
	if n == nil || !gid.IsValid() {
		return Owner{}
	}
	owner, ok := n.owners[gid.Unmap()]
	if ok && (owner.Host == "" || owner.Port != "") {
		return owner
	}
	if older := n.older.Owner(gid); !ok || older.Host == owner.Host {
		return older
	}
	return owner
}

// word is a run of the characters that an address, a host's name or a path can have, so that no part of one is taken for an address.
var word = regexp.MustCompile(`[\w.:/%-]+`)

// Beside puts a host's name after the first mention of each address in a text: "192.0.2.1 (gpu7)".
func (n *HostNames) Beside(sentence string) string {
	var out strings.Builder
	named, done := map[netip.Addr]bool{}, 0
	for _, at := range word.FindAllStringIndex(sentence, -1) {
		gid, length := leadingAddress(sentence[at[0]:at[1]])
		host, end := n.Owner(gid).Host, at[0]+length
		if host == "" || named[gid] {
			continue
		}
		named[gid] = true
		if !strings.HasSuffix(sentence[:at[0]], host+" (") && !strings.HasPrefix(sentence[end:], " ("+host+")") {
			out.WriteString(sentence[done:end] + " (" + host + ")")
			done = end
		}
	}
	return out.String() + sentence[done:]
}

var columnGap = regexp.MustCompile(`\S  +`)

// BesideSentences is Beside for each line of a report, but for the rows of its tables, whose columns must stay in line.
func (n *HostNames) BesideSentences(report string) string {
	var out strings.Builder
	for line := range strings.Lines(report) {
		if len(columnGap.FindAllStringIndex(line, 2)) < 2 {
			line = n.Beside(line)
		}
		out.WriteString(line)
	}
	return out.String()
}

// In returns the hosts that own the addresses in a text.
func (n *HostNames) In(sentence string) map[netip.Addr]string {
	hosts := map[netip.Addr]string{}
	for _, one := range word.FindAllString(sentence, -1) {
		if gid, _ := leadingAddress(one); n.Owner(gid).Host != "" {
			hosts[gid] = n.Owner(gid).Host
		}
	}
	return hosts
}

// leadingAddress reads a word that is an address, but for the full stop or the colon after it.
func leadingAddress(word string) (gid netip.Addr, length int) {
	if strings.Count(word, ".") < 3 && strings.Count(word, ":") < 2 {
		return gid, 0
	}
	for _, s := range []string{word, strings.TrimSuffix(word, ":"), strings.TrimRight(word, ".")} {
		if gid, err := netip.ParseAddr(s); err == nil {
			return gid.Unmap(), len(s)
		}
	}
	return gid, 0
}
