package filter

import (
	"fmt"

	"github.com/rocecap/rocecap/packet"
)

const useLists = "put values in lists, as in: gid 192.0.2.1,192.0.2.2 and qpn 18,19"

// Compile joins up to packet.MaxFilters filters in one Program, where filter i
// grants bit i. A nil filter never matches. Each test of each filter takes one
// step; equal tests share an entry of Tests. The tests' lists are the filters'
// own, and must not be changed.
func Compile(filters []*Filter) (*Program, error) {
	if len(filters) > packet.MaxFilters {
		return nil, fmt.Errorf("%d filters are more than the limit of %d on one source", len(filters), packet.MaxFilters)
	}
	program := &Program{}
	for i, f := range filters {
		switch {
		case f == nil:
		case f.root == nil:
			program.Always |= 1 << i
		default:
			end := program.after(f.root)
			if end > MaxTests {
				return nil, fmt.Errorf("the filters together have more than the limit of %d tests: %s", MaxTests, useLists)
			}
			program.emit(f.root, Branch{Next: end, Grant: 1 << i}, Branch{Next: end})
			if f.pauses {
				program.Pauses |= 1 << i
			}
		}
	}
	return program, nil
}

// after returns the index of the step that will follow n, if n is emitted next.
func (p *Program) after(n *node) int { return len(p.Steps) + len(n.leaves(nil)) }

// emit appends steps that end in yes if n holds, and otherwise in no.
func (p *Program) emit(n *node, yes, no Branch) {
	if n.negated {
		yes, no = no, yes
	}
	if n.kind == leaf {
		p.Steps = append(p.Steps, Step{Test: p.share(n.test), Yes: yes, No: no})
		return
	}
	last := len(n.operands) - 1
	for _, operand := range n.operands[:last] {
		if undecided := (Branch{Next: p.after(operand)}); n.kind == allOf {
			p.emit(operand, undecided, no)
		} else {
			p.emit(operand, yes, undecided)
		}
	}
	p.emit(n.operands[last], yes, no)
}

// share returns the index of test. It adds the test if it is new.
func (p *Program) share(test Test) int {
	for i, t := range p.Tests {
		if t.equal(&test) {
			return i
		}
	}
	p.Tests = append(p.Tests, test)
	return len(p.Tests) - 1
}

func checkTestCount(root *node) *Error {
	if leaves := root.leaves(nil); len(leaves) > MaxTests {
		return problem(useLists, "more than the limit of %d tests in one filter", MaxTests).at(leaves[MaxTests].at)
	}
	return nil
}
