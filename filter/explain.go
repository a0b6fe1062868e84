package filter

import (
	"maps"
	"slices"
	"strings"

	"github.com/rocecap/rocecap/internal/text"
)

const (
	writeRange   = "write a range without spaces, such as 100-200"
	selectByGID  = "no test reads a MAC address: write host ADDRESS, with the port's address from show_gids"
	noSourcePort = "no test reads the source port, which only spreads flows over paths: qpn N selects a flow, and dst port 4791 all of RoCEv2"
	listTests    = "the tests are qpn, psn, gid, net, lid, lqpn, pid, comm, op, nak, rnr, cnp, cm, ce, pfc, v1, v2, vlan, dscp and pkey"
)

// foreign suggests what to write for the words that users bring from tcpdump, Wireshark and RDMA logs.
var foreign = []struct{ words, suggestion string }{
	{"&", `write "and" or "&&"`},
	{"|", `write "or" or "||"`},
	{"== = === eq in is", `write the values right after their keyword, as in qpn 18,19, and "not nak" for a test that must fail`},
	{"!= !== ne", `put "not" ahead of the test, as in: not qpn 18`},
	{"- .. to gt lt ge le", writeRange},
	{"udp.port udp.dstport", "udp port 4791 is all of RoCEv2: select a service's traffic with host ADDRESS, pid N or comm NAME"},
	{"udp.srcport", noSourcePort},
	{"eth.type", "write ether proto N"},
	{"eth.addr eth.src eth.dst gateway broadcast", selectByGID},
	{"multicast", "write dst net 224.0.0.0/4,ff00::/8"},
	{"roce", `write "(v1 or v2)"`},
	{"rdma infiniband ib", `write "(v1 or v2)" for RoCE, and "not (v1 or v2)" for InfiniBand`},
	{"nvme nvmeof nvme-of nvme-rdma nvme_rdma", selectNVMe},
	{"tcp tcp.port sctp icmp icmp6 igmp arp rarp stp lldp mpls", "only RoCE frames ever match: use tcpdump for other traffic"},
	{"vxlan gre erspan", "no test reads a wrapper: the tests apply to the RoCE frame inside it"},
	{"inbound outbound", "write dst host ADDRESS for frames to this host, and src host ADDRESS for those from it"},
	{"len less greater frame.len", "no test reads the length: op NAME selects a kind of operation"},
	{"ipv4", didYouMean("ip")},
	{"ipv6", didYouMean("ip6")},
	{"mask", "write net ADDRESS mask MASK, or net ADDRESS/LENGTH"},
	{"addr ip.addr ipv6.addr localgid remotegid remotegids traddr", "write gid ADDRESS or gid ADDRESS/LENGTH"},
	{"trsvcid", selectNVMe},
	{"ip.src ipv6.src sgid src-addr infiniband.grh.sgid", "write src gid ADDRESS"},
	{"ip.dst ipv6.dst dgid dst-addr infiniband.grh.dgid", "write dst gid ADDRESS"},
	{"dqpn destqp infiniband.bth.destqp", didYouMean("qpn")},
	{"opcode infiniband.bth.opcode", didYouMean("op")},
	{"p_key infiniband.bth.p_key", didYouMean("pkey")},
	{"vlan.id", didYouMean("vlan")},
	{"tos tc tclass ip.dsfield.dscp ipv6.tclass.dscp", "write dscp N, where N is the traffic class divided by 4"},
	{"ecn ip.dsfield.ecn", `"ce" selects the ECN value 3, and no test reads the others`},
	{"mad infiniband.mad", `write "cm" for connection management, or "qpn 0,1" for all MADs`},
	{"process proc command cmd module", "write comm NAME or pid N"},
	{"rocev1", didYouMean("v1")},
	{"rocev2", didYouMean("v2")},
	{"slid infiniband.lrh.slid", "write src lid N"},
	{"dlid infiniband.lrh.dlid", "write dst lid N"},
	{"seq sq_psn rq_psn sq-psn rq-psn infiniband.bth.psn", didYouMean("psn")},
	{"pause xoff xon macc cbfc", didYouMean("pfc")},
	{"prio priority pcp", "no test reads the priority: pfc selects all pause frames, and dscp N a class of RoCE"},
	{"sl vl", listTests},
}

func foreignSuggestion(word string) (string, bool) {
	word = strings.ToLower(word)
	for _, habit := range foreign {
		if slices.Contains(strings.Fields(habit.words), word) {
			return habit.suggestion, true
		}
	}
	return writeRange, strings.ContainsAny(word, "<>")
}

func didYouMean(s string) string { return "did you mean " + text.Quote(s) + "?" }

func sortedKeys[V any](m map[string]V) []string { return slices.Sorted(maps.Keys(m)) }

// Words lists the words that can start a test.
func Words() []string {
	return slices.Concat(sortedKeys(keywords), sortedKeys(flags), sortedKeys(directions), sortedKeys(protocols), []string{"port", "not"})
}

func startsTest(t token) bool {
	_, isFlag := flags[t.keyword()]
	_, isDirection := directions[t.keyword()]
	return isFlag || isDirection || keywords[t.keyword()] != nil || protocols[t.keyword()] != nil || isPortWord(t) || t.is("not") || t.is("(")
}

// Resembles reports whether a text begins as a filter does, be it right or wrong. That tells one from a file's name.
func Resembles(s string) bool {
	l := lexer{text: s}
	if l.take(); pastedType(l) != nil {
		return true
	}
	first := l.take()
	base, _, _ := strings.Cut(first.text, "[")
	_, isForeign := foreignSuggestion(base)
	_, isTypo := text.Nearest(first.keyword(), Words())
	return startsTest(token{text: base}) || first.is("ether") || first.is("proto") || isForeign && first.text != "-" ||
		l.next.is("and") || l.next.is("or") || l.next.is("==") || isTypo && isValue(l.next)
}

// isValue reports whether a word is meant as a number, an address or a list file.
func isValue(t token) bool {
	word := strings.TrimLeft(t.text, `["'`)
	return word != "" && (isDecimal(word[:1]) || word[0] == '@' || strings.Count(word, ":") > 1 && strings.IndexAny(word, ":abcdefABCDEF") == 0)
}

func isAddress(t token) bool {
	_, err := parsePrefix(t.text)
	return err == nil
}

func isNumber(t token) bool {
	_, err := parseRange(t.text, "number", 0xffffff)
	return err == nil
}

// explainUnknown returns the error for an unknown word where a test should start.
func explainUnknown(t token) *Error {
	name := t.keyword()
	switch {
	case t.text == "":
		return problem(listTests, "it ends where a test should follow").at(t)
	case t.endsTest() || t.is(","):
		return problem(listTests, "a test is missing before %s", t.quoted()).at(t)
	}
	err := problem(listTests, "unknown word %s", t.quoted()).at(t)
	base, _, indexed := strings.Cut(name, "[") // tcpdump's udp[8]
	split := strings.IndexAny(name, "0123456789:@")
	if indexed && (protocols[base] != nil || base == "ether") {
		err.Suggestion = "name the field in place of its offset: udp[8] is op, udp[10:2] pkey, udp[12:4] qpn, udp[16:4] psn, and ip[1] dscp and ce"
	} else if suggestion, ok := foreignSuggestion(base); ok {
		err.Suggestion = suggestion
	} else if isAddress(t) {
		err.Suggestion = didYouMean("gid " + t.text)
	} else if isNumber(t) {
		err.Suggestion = "a value needs its keyword, and a list has commas, as in: qpn 18,19"
	} else if families[name] != nil {
		err.Suggestion = didYouMean("op " + name)
	} else if split > 0 && keywords[name[:split]] != nil {
		err.Suggestion = "put a space after " + name[:split]
	} else if strings.HasPrefix(name, "-") {
		err.Suggestion = "this looks like a flag: put it outside the filter's quotes"
	} else if strings.IndexAny(name, `"'‘“`) == 0 {
		err.Suggestion = "remove the quotes"
	} else if nearest, ok := text.Nearest(name, Words()); ok {
		err.Suggestion = didYouMean(nearest)
	}
	return err
}

// explainMissingOperator returns the error for a word that follows a complete test.
func explainMissingOperator(t token) *Error {
	err := problem(`join tests with "and" or "or"`, `expected "and" or "or", not %s`, t.quoted()).at(t)
	if suggestion, ok := foreignSuggestion(t.text); ok {
		err.Suggestion = suggestion
	} else if isNumber(t) || isAddress(t) {
		err.Suggestion = "values follow a keyword that takes them, with commas between, as in: qpn 18,19"
	} else if nearest, ok := text.Nearest(t.text, []string{"and", "or"}); ok && !startsTest(t) {
		err.Suggestion = didYouMean(nearest)
	}
	return err
}

// explainDirection returns the error for a "src" or "dst" without an address.
func explainDirection(direction, t token) *Error {
	err := problem("write "+direction.keyword()+" ADDRESS: names are not looked up", `%s must be followed by an address, or by "gid", "host", "net" or "lid"`, direction.quoted()).at(t)
	switch {
	case isNumber(t):
		err.Suggestion = didYouMean(direction.keyword() + " lid " + t.text)
	case slices.Contains(qpnType.labels, t.keyword()) && direction.is("src"):
		err.Suggestion = `a connection's frames carry only the destination's QPN: write qpn with the peer's, or "lqpn N and src ADDRESS"`
	case slices.Contains(qpnType.labels, t.keyword()):
		err.Suggestion = `"qpn" alone is the destination's, and frames of a connection carry no other`
	case isPortWord(t):
		err.Suggestion = noSourcePort
	}
	return err
}
