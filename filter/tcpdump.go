package filter

import (
	"fmt"
	"net"
	"net/netip"
	"strings"

	"github.com/rocecap/rocecap/internal/text"
	"github.com/rocecap/rocecap/roce"
)

// This file reads tcpdump's tests of protocols, ports and networks. Each becomes tests of the fields that the kernel already has.

const (
	nvmePort = 4420

	selectNVMe = `NVMe-oF's port is only in its handshake: select its traffic with host TARGET, the traddr of "nvme list-subsys", or with comm nvme_rdma`
	selectJob  = "RoCEv2 always goes to port 4791: select a service's traffic with host ADDRESS, pid N or comm NAME, and use tcpdump for other traffic"
)

// protocols give the test that each word is when it stands alone.
var protocols = map[string]func(at token) *node{
	"udp": isV2,
	"ip":  func(at token) *node { return both(isV2(at), hasIPv4(at)) },
	"ip6": func(at token) *node { return both(isV2(at), negation(hasIPv4(at))) },
}

// etherTypes give the test for the values of "ether proto".
var etherTypes = map[uint32]func(at token) *node{
	roce.EtherType: func(at token) *node { return &node{test: flags["v1"], at: at} },
	0x0800:         protocols["ip"],
	0x86dd:         protocols["ip6"],
	0x8808:         func(at token) *node { return &node{test: flags["pfc"], at: at} },
}

func isV2(at token) *node { return &node{test: flags["v2"], at: at} }

func hasIPv4(at token) *node {
	n := &node{test: Test{Field: FieldSrcGID, Prefixes: []netip.Prefix{netip.MustParsePrefix("::ffff:0:0/96")}}, at: at}
	n.test.normalize()
	return n
}

func both(a, b *node) *node { return &node{kind: allOf, operands: []*node{a, b}} }

func negation(n *node) *node {
	n.negated = !n.negated
	return n
}

func isPortWord(t token) bool { return t.is("port") || t.is("portrange") }

// protocol reads udp, ip or ip6, and the test that it may qualify, as in "ip src net 192.0.2.0/24".
func (p *parser) protocol(word token) (*node, *Error) {
	is := protocols[word.keyword()]
	_, directed := directions[p.next.keyword()]
	switch {
	case p.next.is("proto") && !word.is("udp"):
		p.take()
		return is(word), p.udpProtocol()
	case !directed && !isPortWord(p.next) && !p.next.is("host") && !p.next.is("net"):
		return is(word), nil
	}
	read, err := p.qualifiers(p.take())
	if err != nil {
		return nil, err
	}
	return p.values(func() (*node, *Error) {
		n, err := read()
		if err != nil || word.is("udp") && n.kind == leaf && n.test.Field == FieldVersion { // A port says it already.
			return n, err
		}
		return both(is(word), n), nil
	})
}

// udpProtocol reads the value of "proto".
func (p *parser) udpProtocol() *Error {
	if value := p.take(); strings.TrimLeft(value.keyword(), `\`) != "udp" && !value.is("17") && !value.is("0x11") {
		return problem("RoCEv2 is proto 17, or udp: use tcpdump for other traffic", "no RoCE frame has the IP protocol %s", value.quoted()).at(value)
	}
	return nil
}

// etherType reads what follows "ether".
func (p *parser) etherType(word token) (*node, *Error) {
	if !p.skip("proto") {
		return nil, problem(selectByGID, `only "proto" can follow %s`, word.quoted()).at(word)
	}
	value := p.take()
	if name := strings.TrimLeft(value.keyword(), `\`); name == "ip" || name == "ip6" {
		return protocols[name](value), nil
	}
	number, _ := parseNumber(value.text, "EtherType", 0xffff) // 0 is in no table.
	if is, ok := etherTypes[number]; ok {
		return is(value), nil
	}
	err := problem("RoCEv1 is 0x8915, and RoCEv2 is ip or ip6: use tcpdump for other traffic", "no RoCE frame has the EtherType %s", value.quoted())
	if number == 0x8100 || number == 0x88a8 {
		err.Problem, err.Suggestion = "the EtherType is read behind any VLAN tags", `write "vlan" for tagged frames`
	}
	return nil, err.at(value)
}

// port reads a value of "port" or "portrange". With RoCE's port in it, the source port makes no difference.
func (p *parser) port() (*node, *Error) {
	value := p.take()
	if value.endsTest() {
		return nil, problem("for example: udp port 4791", `"port" needs a value`).at(value)
	}
	ports, err := parseRange(value.text, "port", 0xffff)
	switch {
	case err == nil && ports.First <= roce.UDPPort && roce.UDPPort <= ports.Last:
		return isV2(value), nil
	case err == nil && ports.First <= nvmePort && nvmePort <= ports.Last, strings.HasPrefix(value.keyword(), "nvm"):
		return nil, problem(selectNVMe, "no RoCE frame goes to UDP port %s", value.quoted()).at(value)
	}
	return nil, problem(selectJob, "no RoCE frame goes to UDP port %s", value.quoted()).at(value)
}

// addNet also reads tcpdump's short forms, in which 192.0.2 is 192.0.2.0/24.
func addNet(into *Test, word string) *Error {
	address, length, hasLength := strings.Cut(word, "/")
	if bytes := 1 + strings.Count(address, "."); bytes < 4 && isDecimal(strings.ReplaceAll(address, ".", "")) {
		if !hasLength {
			length = fmt.Sprint(8 * bytes)
		}
		if addGID(into, address+strings.Repeat(".0", 4-bytes)+"/"+length) == nil {
			return nil
		}
	}
	return addGID(into, word)
}

// masked reads the mask that follows a network's address, and returns the two as a prefix.
func (p *parser) masked(address token) (string, *Error) {
	value := p.take()
	mask, err := netip.ParseAddr(value.text)
	length, bits := net.IPMask(mask.AsSlice()).Size()
	if err != nil || bits != 32 || strings.ContainsAny(address.text, ":/@") {
		return "", problem("write an IPv4 address and a mask of ones and then zeros, as in: net 192.0.2.0 mask 255.255.255.0",
			"%s is not a netmask for %s", value.quoted(), address.quoted()).at(value)
	}
	return fmt.Sprintf("%s/%d", address.text, length), nil
}

// explainMixing returns the error for a second operator. Left is the text before it.
func explainMixing(left string, operator token) *Error {
	return problem(fmt.Sprintf("for tcpdump's meaning, from left to right, write (%s) %s ...", text.Line(head(oneLine(left), 60)), operator.text),
		`mixing "and" with "or" needs parentheses, since tcpdump and Wireshark rank them differently`).at(operator)
}
