package filter

import "slices"

// MatchesPauses reports whether the filter selects pause frames. It selects all or none, as they have no field that a test reads.
func (f *Filter) MatchesPauses() bool { return f != nil && f.pauses }

// judgePauses takes a simplified filter, in which only leaves are negated.
func (f *Filter) judgePauses() {
	if f.root == nil {
		return
	}
	if _, f.pauses = f.root.onPause(); !f.pauses && slices.ContainsFunc(f.root.leaves(nil), (*node).asksForPauses) {
		f.warnings = append(f.warnings, `the filter selects no pause frame, as no test but pfc holds for one: join pfc to the rest with "or"`)
	}
}

func (n *node) asksForPauses() bool { return n.test.Field == FieldPause && !n.negated }

// onPause reports whether n holds for a pause frame, and whether a pfc is part of the reason. Without that, "not qpn 5"
// would select pause frames.
func (n *node) onPause() (holds, asked bool) {
	if n.kind == leaf {
		return (n.test.Field == FieldPause) != n.negated, n.asksForPauses()
	}
	for _, operand := range n.operands {
		h, a := operand.onPause()
		if !h && n.kind == allOf {
			return false, false
		}
		holds, asked = holds || h, asked || a
	}
	return holds, asked
}
