package filter

import (
	"cmp"
	"net/netip"
	"slices"
)

type kind uint8

const (
	leaf kind = iota
	allOf
	anyOf
)

// node is a part of an expression: one test, or operands joined by one operator.
type node struct {
	kind     kind
	negated  bool
	test     Test
	at       token // where a leaf was written
	operands []*node
}

// leaves returns the tests in the order of evaluation.
func (n *node) leaves(into []*node) []*node {
	if n.kind == leaf {
		return append(into, n)
	}
	for _, operand := range n.operands {
		into = operand.leaves(into)
	}
	return into
}

// operator applies De Morgan's laws to n, given whether its parent negates it. It returns the operator that then joins
// the operands, and whether they are negated.
func (n *node) operator(negate bool) (kind, bool) {
	negate = negate != n.negated
	switch {
	case negate && n.kind == allOf:
		return anyOf, true
	case negate && n.kind == anyOf:
		return allOf, true
	}
	return n.kind, negate
}

// simplify returns an equal tree in which only leaves are negated, and sibling
// tests of one field are one test. It leaves n as it is.
func simplify(n *node, negate bool) *node {
	operator, negated := n.operator(negate)
	if operator == leaf {
		test := Test{Field: n.test.Field}
		test.add(n.test)
		test.normalize()
		return &node{negated: negated, test: test, at: n.at}
	}
	g := group{node: node{kind: operator}}
	g.gather(n, negate)
	for _, union := range g.unions {
		if union != nil {
			union.test.normalize()
		}
	}
	if len(g.operands) == 1 {
		return g.operands[0]
	}
	return &g.node
}

// group collects the operands of one operator.
type group struct {
	node
	unions [fieldCount]*node
}

func (g *group) gather(n *node, negate bool) {
	if operator, negated := n.operator(negate); operator == g.kind {
		for _, operand := range n.operands {
			g.gather(operand, negated)
		}
		return
	}
	n = simplify(n, negate)
	// Only "a or b" and "not a and not b" are unions. An intersection would be
	// wrong for a field that has two values in a frame.
	joins := n.kind == leaf && n.negated == (g.kind == allOf)
	if joins && g.unions[n.test.Field] != nil {
		g.unions[n.test.Field].test.add(n.test)
		return
	}
	if joins {
		g.unions[n.test.Field] = n
	}
	g.operands = append(g.operands, n)
}

func (t *Test) add(other Test) {
	t.Ranges = append(t.Ranges, other.Ranges...)
	t.Prefixes = append(t.Prefixes, other.Prefixes...)
	t.owners.add(other.owners)
}

// normalize sorts the values, and joins or drops those that overlap.
func (t *Test) normalize() {
	t.owners.normalize()
	slices.SortFunc(t.Prefixes, netip.Prefix.Compare)
	prefixes := t.Prefixes[:0]
	for _, p := range t.Prefixes {
		if last := len(prefixes) - 1; last < 0 || !prefixes[last].Contains(p.Addr()) {
			prefixes = append(prefixes, p)
		}
	}
	t.Ranges, t.Prefixes = joinRanges(t.Ranges), prefixes
	t.words = nil
	for _, p := range prefixes {
		t.words = append(t.words, inWords(p))
	}
}

func joinRanges(all []Range) []Range {
	slices.SortFunc(all, func(a, b Range) int { return cmp.Compare(a.First, b.First) })
	ranges := all[:0]
	for _, r := range all {
		if last := len(ranges) - 1; last >= 0 && r.First <= ranges[last].Last+1 {
			ranges[last].Last = max(ranges[last].Last, r.Last)
		} else {
			ranges = append(ranges, r)
		}
	}
	return ranges
}

func (n *node) equal(m *node) bool {
	if n == nil || m == nil || n == m {
		return n == m
	}
	return n.kind == m.kind && n.negated == m.negated && n.test.equal(&m.test) && slices.EqualFunc(n.operands, m.operands, (*node).equal)
}

func (t *Test) equal(u *Test) bool {
	return t.Field == u.Field && slices.Equal(t.Ranges, u.Ranges) && slices.Equal(t.Prefixes, u.Prefixes) &&
		slices.Equal(t.Flows, u.Flows) && slices.EqualFunc(t.Locals, u.Locals, slices.Equal)
}
