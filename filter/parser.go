package filter

import "github.com/rocecap/rocecap/internal/text"

const (
	maxTextSize = 4 << 20
	maxNesting  = 100
)

// parser reads this grammar:
//
//	expression = operand {"and" operand} | operand {"or" operand}
//	operand    = {"not"} ("(" expression ")" | test)
//	test       = flag | ["src" | "dst"] keyword value {"," value}
type parser struct {
	lexer
	depth     int
	entries   map[*valueType]int
	fileBytes int
	warnings  []string
}

// parse returns the expression as it was written, or nil for the empty one.
func (p *parser) parse(s string) (*node, *Error) {
	if len(s) > maxTextSize {
		return nil, problem("move long lists to a file: qpn @FILE", "the text is longer than the limit of %s",
			text.Size(maxTextSize)).at(token{offset: maxTextSize})
	}
	p.lexer, p.entries = lexer{text: s}, map[*valueType]int{}
	if p.take(); p.next.text == "" {
		return nil, nil
	}
	root, err := p.expression()
	if err == nil && p.next.is(")") {
		return nil, problem(`remove it, or add a "(" before`, `this ")" closes nothing`).at(p.next)
	}
	return root, err
}

// expression stops at a closing parenthesis or the end.
func (p *parser) expression() (*node, *Error) {
	var operands []*node
	var operator token
	for {
		operand, err := p.operand()
		if err != nil {
			return nil, err
		}
		operands = append(operands, operand)
		if !p.next.endsTest() {
			return nil, explainMissingOperator(p.next)
		}
		if p.next.text == "" || p.next.is(")") {
			break
		}
		if operator.text != "" && !p.next.is(operator.text) {
			return nil, problem(`write "(A and B) or C" or "A and (B or C)"`,
				`mixing "and" with "or" needs parentheses, since tcpdump and Wireshark rank them differently`).at(p.next)
		}
		operator = p.take()
	}
	switch {
	case operator.is("and"):
		return &node{kind: allOf, operands: operands}, nil
	case operator.is("or"):
		return &node{kind: anyOf, operands: operands}, nil
	}
	return operands[0], nil
}

func (p *parser) operand() (*node, *Error) {
	negate := false
	for p.skip("not") {
		negate = !negate
	}
	read := p.test
	if p.next.is("(") {
		read = p.parenthesized
	}
	n, err := read()
	if err != nil {
		return nil, err
	}
	n.negated = n.negated != negate
	return n, nil
}

func (p *parser) parenthesized() (*node, *Error) {
	open := p.take()
	if p.depth++; p.depth > maxNesting {
		return nil, problem("a run of one operator needs none: A or B or C",
			"parentheses nest deeper than the limit of %d", maxNesting).at(open)
	}
	n, err := p.expression()
	p.depth--
	if err == nil && !p.skip(")") {
		return nil, unclosed(open)
	}
	return n, err
}

func unclosed(open token) *Error {
	return problem(`add a ")"`, `this "(" is never closed`).at(open)
}

func (p *parser) test() (*node, *Error) {
	word := p.take()
	n := &node{at: word}
	if test, ok := flags[word.keyword()]; ok && (word.keyword() != "vlan" || p.next.endsTest()) {
		n.test = test
		return n, nil
	}
	fields, directed := directions[word.keyword()]
	if directed {
		if _, ok := fields[keywords[p.next.keyword()]]; !ok {
			return nil, explainDirection(word, p.next)
		}
		word = p.take()
	}
	values, ok := keywords[word.keyword()]
	if !ok {
		return nil, explainUnknown(word)
	}
	if n.test.Field = values.field; directed {
		n.test.Field = fields[values]
	}
	if err := p.list(word, values, &n.test); err != nil {
		return nil, err
	}
	n.test.normalize()
	return n, nil
}
