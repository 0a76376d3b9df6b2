package selector

import (
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"
)

// parser descends the grammar of JMS 2.0, section 3.8.1.1. After the first error
// it sees only the end of the text, so that every rule unwinds by itself.
type parser struct {
	scanner scanner
	token   token
	depth   int
	err     error
}

// parse returns nil for a blank selector.
func (parser *parser) parse() (*node, error) {
	parser.advance()
	if parser.token.kind == endToken {
		return nil, parser.err
	}
	root := parser.disjunction()
	if parser.token.kind != endToken {
		parser.expected("an operator")
	}
	parser.require(booleanKind, root)
	return root, parser.err
}

func (parser *parser) advance() {
	if parser.err == nil {
		parser.token, parser.err = parser.scanner.next()
	}
}

func (parser *parser) fail(offset int, format string, arguments ...any) {
	if parser.err == nil {
		parser.err = errorAt(parser.scanner.text, offset, format, arguments...)
	}
	parser.token = token{}
}

func (parser *parser) expected(what string) {
	found := "the end"
	if parser.token.kind != endToken {
		found = strconv.Quote(abridge(parser.token.text))
	}
	parser.fail(parser.token.offset, "expected %s, found %s", what, found)
}

func abridge(text string) string { return text[:min(len(text), 40)] }

// accept takes the next token if it is one of the symbols, and returns it.
func (parser *parser) accept(symbols ...string) string {
	symbol := parser.token.text
	if parser.token.kind != symbolToken || !slices.Contains(symbols, symbol) {
		return ""
	}
	parser.advance()
	return symbol
}

func (parser *parser) expect(symbol string) {
	if parser.accept(symbol) == "" {
		parser.expected(symbol)
	}
}

func (parser *parser) expectString() token {
	literal := parser.token
	if literal.kind != stringToken {
		parser.expected("a string in single quotes")
	}
	parser.advance()
	return literal
}

// require refuses an operand that can never be of the wanted kind.
func (parser *parser) require(wanted kind, operand *node) *node {
	if operand.kind != nullKind && operand.kind != wanted {
		parser.fail(operand.offset, "expected %s, found %s", kindNames[wanted], kindNames[operand.kind])
	}
	return operand
}

func (parser *parser) nested(rule func() *node) *node {
	if parser.depth == maxDepth {
		parser.fail(parser.token.offset, "nested more than %d deep", maxDepth)
		return new(node)
	}
	parser.depth++
	inner := rule()
	parser.depth--
	return inner
}

// chain reads operands joined by operators of one precedence, as one flat node.
func (parser *parser) chain(operation operation, wanted kind, operand func() *node, symbols ...string) *node {
	first := operand()
	symbol := parser.accept(symbols...)
	if symbol == "" {
		return first
	}
	chain := &node{operation: operation, kind: wanted, offset: first.offset, operands: []*node{parser.require(wanted, first)}}
	for ; symbol != ""; symbol = parser.accept(symbols...) {
		chain.symbols = append(chain.symbols, symbol)
		chain.operands = append(chain.operands, parser.require(wanted, operand()))
	}
	return chain
}

func (parser *parser) disjunction() *node {
	return parser.chain(anyOf, booleanKind, parser.conjunction, "OR")
}

func (parser *parser) conjunction() *node {
	return parser.chain(allOf, booleanKind, parser.negation, "AND")
}

func (parser *parser) negation() *node {
	if parser.accept("NOT") == "" {
		return parser.predicate()
	}
	return condition(not, parser.require(booleanKind, parser.nested(parser.negation)))
}

func (parser *parser) predicate() *node {
	left := parser.sum()
	if symbol := parser.accept("=", "<>"); symbol != "" {
		return comparison(symbol, left, parser.sum())
	}
	if symbol := parser.accept("<", "<=", ">", ">="); symbol != "" {
		return comparison(symbol, parser.require(numberKind, left), parser.require(numberKind, parser.sum()))
	}
	if parser.accept("IS") != "" {
		negated := parser.accept("NOT") != ""
		parser.expect("NULL")
		return negatedIf(negated, condition(isNull, left))
	}
	negated := parser.accept("NOT") != ""
	switch parser.accept("BETWEEN", "IN", "LIKE") {
	case "BETWEEN":
		return parser.between(parser.require(numberKind, left), negated)
	case "IN":
		return negatedIf(negated, parser.in(parser.require(stringKind, left)))
	case "LIKE":
		return negatedIf(negated, parser.like(parser.require(stringKind, left)))
	}
	if negated {
		parser.expected("BETWEEN, IN or LIKE")
	}
	return left
}

// between expands as JMS defines it, which for a string makes both forms false.
// A number holds no condition, so the operand is never evaluated more than twice.
func (parser *parser) between(operand *node, negated bool) *node {
	low := parser.require(numberKind, parser.sum())
	parser.expect("AND")
	high := parser.require(numberKind, parser.sum())
	if negated {
		return condition(anyOf, comparison("<", operand, low), comparison(">", operand, high))
	}
	return condition(allOf, comparison(">=", operand, low), comparison("<=", operand, high))
}

func (parser *parser) in(operand *node) *node {
	test := condition(in, operand)
	parser.expect("(")
	test.members = map[string]bool{parser.expectString().text: true}
	for parser.accept(",") != "" {
		test.members[parser.expectString().text] = true
	}
	parser.expect(")")
	return test
}

func (parser *parser) like(operand *node) *node {
	literal := parser.expectString()
	escape := noEscape
	if parser.accept("ESCAPE") != "" {
		character := parser.expectString()
		if utf8.RuneCountInString(character.text) != 1 {
			parser.fail(character.offset, "ESCAPE takes exactly one character")
		}
		escape, _ = utf8.DecodeRuneInString(character.text)
	}
	test := condition(like, operand)
	var err error
	if test.pattern, err = compilePattern(literal.text, escape); err != nil {
		parser.fail(literal.offset, "%v", err)
	}
	return test
}

func (parser *parser) sum() *node {
	return parser.chain(arithmetic, numberKind, parser.product, "+", "-")
}

func (parser *parser) product() *node {
	return parser.chain(arithmetic, numberKind, parser.signed, "*", "/", "%")
}

func (parser *parser) signed() *node {
	offset := parser.token.offset
	sign := parser.accept("+", "-")
	if sign == "" {
		return parser.primary()
	}
	operands := []*node{literal(integer(0), offset), parser.require(numberKind, parser.nested(parser.signed))}
	return &node{operation: arithmetic, kind: numberKind, offset: offset, operands: operands, symbols: []string{sign}}
}

func (parser *parser) primary() *node {
	current := parser.token
	switch current.kind {
	case stringToken:
		parser.advance()
		return literal(text(current.text), current.offset)
	case numberToken:
		number, valid := parseLiteral(current.text)
		if !valid {
			parser.fail(current.offset, "%q is not a number that fits 64 bits", abridge(current.text))
		}
		parser.advance()
		return literal(number, current.offset)
	case nameToken:
		parser.advance()
		if parser.token.kind == stringToken && (strings.EqualFold(current.text, "XPATH") || strings.EqualFold(current.text, "XQUERY")) {
			parser.fail(current.offset, "%s is not supported: selectors do not read the body", current.text)
		}
		return identifier(current.text, current.offset)
	}
	switch symbol := parser.accept("TRUE", "FALSE", "NULL", "("); symbol {
	case "TRUE", "FALSE":
		return literal(boolean(symbol == "TRUE"), current.offset)
	case "(":
		inner := parser.nested(parser.disjunction)
		parser.expect(")")
		return inner
	case "NULL":
		parser.fail(current.offset, "nothing equals NULL; write IS NULL or IS NOT NULL")
	default:
		parser.expected("a name or a value")
	}
	return new(node)
}

func literal(constantValue value, offset int) *node {
	return &node{operation: constant, kind: constantValue.kind, value: constantValue, offset: offset}
}

func condition(operation operation, operands ...*node) *node {
	return &node{operation: operation, kind: booleanKind, offset: operands[0].offset, operands: operands}
}

func comparison(symbol string, left, right *node) *node {
	test := condition(compare, left, right)
	test.symbols = []string{symbol}
	return test
}

func negatedIf(negated bool, test *node) *node {
	if negated {
		return condition(not, test)
	}
	return test
}
