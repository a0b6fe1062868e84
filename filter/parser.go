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
//	test       = flag | [protocol] [direction] [keyword] value {"," value}
//
// A value alone repeats the words of the address or port before it, as in tcpdump.
type parser struct {
	lexer
	depth     int
	entries   map[string]int // by a valueType's plural
	fileBytes int
	warnings  []string
	// repeat reads a value alone, or is nil where none may come.
	repeat valueReader
}

// valueReader reads the values of a test whose other words have been read.
type valueReader func() (*node, *Error)

// parse returns the expression as it was written, or nil for the empty one.
func (p *parser) parse(s string) (*node, *Error) {
	if len(s) > maxTextSize {
		return nil, problem("move long lists to a file: qpn @FILE", "the text is longer than the limit of %s",
			text.Size(maxTextSize)).at(token{offset: maxTextSize})
	}
	p.lexer, p.entries = lexer{text: s}, map[string]int{}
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
	start := p.next.offset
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
		if operator.text != "" && !p.next.is(operator.word()) {
			return nil, explainMixing(p.text[start:p.next.offset], p.next)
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
	repeat := p.repeat
	n, err := p.expression()
	p.depth, p.repeat = p.depth-1, repeat
	if err == nil && !p.skip(")") {
		return nil, unclosed(open)
	}
	return n, err
}

func unclosed(open token) *Error {
	return problem(`add a ")"`, `this "(" is never closed`).at(open)
}

func (p *parser) test() (*node, *Error) {
	if p.repeat != nil && isValue(p.next) {
		return p.repeat()
	}
	mayRepeat := p.repeat != nil
	p.repeat = nil
	if values := pastedType(p.lexer); values != nil {
		return p.listOf(p.next, values, values.field)
	}
	word := p.take()
	switch test, isFlag := flags[word.keyword()]; {
	case isFlag && (word.keyword() != "vlan" || p.next.endsTest()):
		return &node{test: test, at: word}, nil
	case protocols[word.keyword()] != nil:
		return p.protocol(word)
	case word.is("ether"):
		return p.etherType(word)
	case word.is("proto"):
		return isV2(word), p.udpProtocol()
	}
	if values := keywords[word.keyword()]; values != nil && values.field != FieldGID {
		return p.listOf(word, values, values.field)
	}
	read, err := p.qualifiers(word)
	if err != nil {
		if mayRepeat && err.Suggestion == listTests && !word.endsTest() {
			err.Suggestion = "host names are not looked up, and " + listTests
		}
		return nil, err
	}
	return p.values(read)
}

// qualifiers reads the words ahead of an address or a port, of which word is the first.
func (p *parser) qualifiers(word token) (valueReader, *Error) {
	if isPortWord(word) {
		return p.port, nil
	}
	if values := keywords[word.keyword()]; values != nil {
		return func() (*node, *Error) { return p.listOf(word, values, values.field) }, nil
	}
	fields, directed := directions[word.keyword()]
	if !directed {
		return nil, explainUnknown(word)
	}
	// tcpdump has "src or dst" and "src and dst".
	var operator token
	if ahead := p.lexer; (ahead.skip("or") || ahead.skip("and")) && directions[ahead.next.keyword()] != nil && !ahead.next.is(word.text) {
		operator = p.take()
		p.take()
	}
	values := keywords[p.next.keyword()]
	switch _, isKeyword := fields[values]; {
	case isPortWord(p.next) && (operator.is("or") || operator.text == "" && word.is("dst")):
		p.take()
		return p.port, nil
	case isKeyword:
		word = p.take()
	case p.next.is("(") || pastedType(p.lexer) == gidType || isValue(p.next) && !isNumber(p.next):
		values = gidType
	default:
		return nil, explainDirection(word, p.next)
	}
	return func() (*node, *Error) {
		switch {
		case operator.is("or"):
			return p.listOf(word, values, values.field)
		case operator.is("and"):
			n, err := p.listOf(word, values, directions["src"][values])
			if err != nil {
				return nil, err
			}
			other := *n
			other.test.Field = directions["dst"][values]
			return both(n, &other), nil
		}
		return p.listOf(word, values, fields[values])
	}, nil
}

// values reads an address or a port, or an expression of them such as "(A or B)", and lets later values repeat the test.
func (p *parser) values(read valueReader) (*node, *Error) {
	p.repeat = read
	if ahead := p.lexer; ahead.skip("(") && (ahead.next.is("not") || ahead.take().text != "" && ahead.next.endsTest() && !ahead.next.is(")")) {
		return p.parenthesized()
	}
	return read()
}

func (p *parser) listOf(keyword token, values *valueType, field Field) (*node, *Error) {
	n := &node{test: Test{Field: field}, at: keyword}
	if err := p.list(keyword, values, &n.test); err != nil {
		return nil, err
	}
	n.test.normalize()
	return n, nil
}
