package filter

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"
)

// Renamer gives the values of a filter that tell whose network it is their stand-ins.
type Renamer interface {
	// Prefix takes and returns a prefix of 128-bit addresses.
	Prefix(netip.Prefix) netip.Prefix
	PID(int) int
	// Command must return one word, and the same for all the spellings that a comm test takes for one name.
	Command(string) string
}

// mostRenamedPIDs bounds a test of pids, whose ranges have to be written out.
const mostRenamedPIDs = 4096

// Rewrite returns a filter that selects the renamed frames which the given one selects unrenamed. It is made from the
// parsed values, so nothing else of the text is in it. It reports false for a text that is no filter, or that names a
// list file, which it does not open.
func Rewrite(text string, r Renamer) (string, bool) {
	if strings.Contains(text, "@") {
		return "", false
	}
	var p parser
	root, err := p.parse(text)
	if err != nil || root == nil {
		return "", err == nil
	}
	return root.rewrite(r)
}

func (n *node) rewrite(r Renamer) (text string, ok bool) {
	if n.kind == leaf {
		text, ok = n.test.rewrite(r)
	} else {
		text, ok = n.rewriteOperands(r)
	}
	switch {
	case !n.negated:
		return text, ok
	case n.kind == leaf:
		return "not " + text, ok
	}
	return "not (" + text + ")", ok
}

func (n *node) rewriteOperands(r Renamer) (string, bool) {
	var parts []string
	for _, operand := range n.operands {
		text, ok := operand.rewrite(r)
		if !ok {
			return "", false
		}
		if operand.kind != leaf && !operand.negated {
			text = "(" + text + ")"
		}
		parts = append(parts, text)
	}
	if n.kind == allOf {
		return strings.Join(parts, " and "), len(parts) > 0
	}
	return strings.Join(parts, " or "), len(parts) > 0
}

var (
	prefixKeywords = map[Field]string{FieldGID: "gid", FieldSrcGID: "src gid", FieldDstGID: "dst gid"}
	numberKeywords = map[Field]struct{ keyword, format string }{
		FieldQPN: {"qpn", "%#x"}, FieldOpcode: {"op", "%#x"}, FieldPKey: {"pkey", "%#x"}, FieldPSN: {"psn", "%d"}, FieldVLAN: {"vlan", "%d"},
		FieldLID: {"lid", "%d"}, FieldSrcLID: {"src lid", "%d"}, FieldDstLID: {"dst lid", "%d"},
	}
)

func (t *Test) rewrite(r Renamer) (string, bool) {
	for _, word := range sortedKeys(flags) {
		if flag := flags[word]; t.equal(&flag) {
			return word, true
		}
	}
	for word, opcodes := range families {
		if t.Field == FieldOpcode && slices.Equal(t.Ranges, opcodes) {
			return "op " + word, true
		}
	}
	if number, ok := numberKeywords[t.Field]; ok {
		return listOf(number.keyword, rangeTexts(t.Ranges, number.format, 0))
	}
	if keyword, ok := prefixKeywords[t.Field]; ok {
		var values []string
		for _, prefix := range t.Prefixes {
			values = append(values, prefixText(r.Prefix(prefix)))
		}
		slices.Sort(values) // They came in the order of the real addresses.
		return listOf(keyword, values)
	}
	switch t.Field {
	case FieldTrafficClass:
		return listOf("dscp", rangeTexts(t.Ranges, "%d", 2))
	case FieldFlow:
		return t.owners.rewrite(r)
	default:
		return "", false
	}
}

// rewrite takes the values of one keyword.
func (o *owners) rewrite(r Renamer) (string, bool) {
	if len(o.lqpns) > 0 {
		return listOf("lqpn", rangeTexts(o.lqpns, "%#x", 0))
	}
	keyword, values := "pid", []string(nil)
	for _, pids := range o.pids {
		if len(values)+int(pids.Last-pids.First) >= mostRenamedPIDs {
			return "", false
		}
		for pid := pids.First; pid <= pids.Last; pid++ {
			values = append(values, fmt.Sprint(r.PID(int(pid))))
		}
	}
	for _, name := range o.names {
		keyword, values = "comm", append(values, r.Command(name))
	}
	slices.Sort(values)
	return listOf(keyword, values)
}

func listOf(keyword string, values []string) (string, bool) {
	return keyword + " " + strings.Join(values, ","), len(values) > 0
}

func rangeTexts(ranges []Range, format string, shift int) (texts []string) {
	for _, r := range ranges {
		text := fmt.Sprintf(format, r.First>>shift)
		if r.Last>>shift != r.First>>shift {
			text += fmt.Sprintf("-"+format, r.Last>>shift)
		}
		texts = append(texts, text)
	}
	return texts
}

func prefixText(p netip.Prefix) string {
	if p.Addr().Is4In6() && p.Bits() >= mappedBits {
		p = netip.PrefixFrom(p.Addr().Unmap(), p.Bits()-mappedBits)
	}
	if p.IsSingleIP() {
		return p.Addr().String()
	}
	return p.String()
}
