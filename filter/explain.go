package filter

import (
	"maps"
	"slices"
	"strings"

	"github.com/rocecap/rocecap/internal/text"
)

const (
	writeRange = "write a range without spaces, such as 100-200"
	onlyRoCE   = "leave it out: only RoCE frames ever match"
	listTests  = "the tests are qpn, psn, gid, lid, lqpn, pid, comm, op, nak, rnr, cnp, cm, ce, pfc, v1, v2, vlan, dscp and pkey"
)

// foreign suggests what to write for the words that users bring from tcpdump, Wireshark and RDMA logs.
var foreign = []struct{ words, suggestion string }{
	{"&& &", `write "and"`},
	{"|| |", `write "or"`},
	{"!", `write "not"`},
	{"== = === eq in is", "leave it out, as in: qpn 18,19"},
	{"!= !== ne", `put "not" ahead of the test, as in: not qpn 18`},
	{"- .. to gt lt ge le", writeRange},
	{"udp port portrange proto ether roce rdma infiniband ib udp.port udp.dstport eth.type", onlyRoCE},
	{"tcp icmp arp", "only RoCE frames ever match: use tcpdump for other traffic"},
	{"ip ip6 ipv4 ipv6", "write gid 0.0.0.0/0 for IPv4, and not gid 0.0.0.0/0 for IPv6"},
	{"net mask addr ip.addr ipv6.addr localgid remotegid remotegids", "write gid ADDRESS or gid ADDRESS/LENGTH"},
	{"ip.src ipv6.src sgid src-addr infiniband.grh.sgid", "write src gid ADDRESS"},
	{"ip.dst ipv6.dst dgid dst-addr infiniband.grh.dgid", "write dst gid ADDRESS"},
	{"qp rqpn dqpn qp_num destqp infiniband.bth.destqp", didYouMean("qpn")},
	{"opcode infiniband.bth.opcode", didYouMean("op")},
	{"p_key infiniband.bth.p_key", didYouMean("pkey")},
	{"vlan.id", didYouMean("vlan")},
	{"tos tc tclass ip.dsfield.dscp ipv6.tclass.dscp", "write dscp N, where N is the traffic class divided by 4"},
	{"ecn ip.dsfield.ecn", didYouMean("ce")},
	{"mad infiniband.mad", didYouMean("cm")},
	{"process proc command cmd module", "write comm NAME or pid N"},
	{"rocev1", didYouMean("v1")},
	{"rocev2", didYouMean("v2")},
	{"slid infiniband.lrh.slid", "write src lid N"},
	{"dlid infiniband.lrh.dlid", "write dst lid N"},
	{"seq sq_psn rq_psn sq-psn rq-psn infiniband.bth.psn", didYouMean("psn")},
	{"pause xoff xon macc cbfc", didYouMean("pfc")},
	{"prio priority pcp", "no test reads the priority: pfc selects all pause frames, and dscp N a class of RoCE"},
	{"len sl vl", listTests},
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
	return slices.Concat(sortedKeys(keywords), sortedKeys(flags), sortedKeys(directions), []string{"not"})
}

func startsTest(t token) bool {
	_, isFlag := flags[t.keyword()]
	_, isDirection := directions[t.keyword()]
	return isFlag || isDirection || keywords[t.keyword()] != nil || t.is("not") || t.is("(")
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
	base, _, _ := strings.Cut(name, "[") // tcpdump's udp[8]
	split := strings.IndexAny(name, "0123456789:@")
	if suggestion, ok := foreignSuggestion(base); ok {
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

// explainDirection returns the error for a "src" or "dst" without its "gid" or "lid".
func explainDirection(direction, t token) *Error {
	err := problem("write "+direction.keyword()+" gid ADDRESS", `%s must be followed by "gid", "host" or "lid"`, direction.quoted()).at(t)
	switch {
	case isAddress(t):
		err.Suggestion = didYouMean(direction.keyword() + " gid " + t.text)
	case isNumber(t):
		err.Suggestion = didYouMean(direction.keyword() + " lid " + t.text)
	case slices.Contains(qpnType.labels, t.keyword()):
		err.Suggestion = `"qpn" alone is the destination's, and frames of a connection carry no other`
	case t.is("port"):
		err.Suggestion = onlyRoCE
	case t.is("or"):
		err.Suggestion = `"gid" alone matches either end`
	}
	return err
}
