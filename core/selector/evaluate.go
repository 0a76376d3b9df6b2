package selector

import "github.com/trivium-mq/trivium/core/message"

type operation uint8

const (
	constant operation = iota
	header
	property
	arithmetic
	anyOf
	allOf
	not
	compare
	isNull
	in
	like
)

// node is one step of a selector. It is a plain struct, not an interface, so
// that the message under test can stay on its caller's stack.
type node struct {
	operation operation
	kind      kind
	offset    int
	operands  []*node
	// symbols[i] is the operator between operands i and i+1.
	symbols []string

	value   value
	name    string
	field   field
	members map[string]bool
	pattern pattern
}

// truth is ordered so that AND is the minimum and OR the maximum.
type truth uint8

const (
	no truth = iota
	unknown
	yes
)

func truthOf(isTrue bool) truth {
	if isTrue {
		return yes
	}
	return no
}

// candidate is the message under test.
type candidate struct {
	model     *message.Message
	sizeBytes int64
	arrivedAt int64
	// untyped is set when the sender's protocol has only text for properties.
	untyped bool
	// converts lets a string stand for a number or a boolean.
	converts bool
}

func (subject *candidate) truth(test *node) truth {
	switch test.operation {
	case anyOf:
		result := no
		for _, operand := range test.operands {
			if result = max(result, subject.truth(operand)); result == yes {
				break
			}
		}
		return result
	case allOf:
		result := yes
		for _, operand := range test.operands {
			if result = min(result, subject.truth(operand)); result == no {
				break
			}
		}
		return result
	case not:
		return yes - subject.truth(test.operands[0])
	case compare:
		return subject.compare(test.symbols[0], subject.value(test.operands[0]), subject.value(test.operands[1]))
	case isNull:
		return truthOf(subject.value(test.operands[0]).kind == nullKind)
	case in, like:
		operand := subject.value(test.operands[0])
		switch {
		case operand.kind == nullKind:
			return unknown
		case operand.kind != stringKind:
			return no
		case test.operation == in:
			return truthOf(test.members[operand.text])
		}
		return truthOf(test.pattern.matches(operand.text))
	}
	if operand := subject.convert(subject.value(test), booleanKind); operand.kind == booleanKind {
		return truthOf(operand.isTrue)
	}
	return unknown
}

func (subject *candidate) value(expression *node) value {
	switch expression.operation {
	case constant:
		return expression.value
	case header:
		return subject.field(expression.field)
	case property:
		return subject.property(expression)
	case arithmetic:
		result := subject.convert(subject.value(expression.operands[0]), numberKind)
		for index, operand := range expression.operands[1:] {
			result = calculate(expression.symbols[index][0], result, subject.convert(subject.value(operand), numberKind))
		}
		return result
	}
	if result := subject.truth(expression); result != unknown {
		return boolean(result == yes)
	}
	return value{}
}

func (subject *candidate) convert(operand value, wanted kind) value {
	if subject.converts {
		return operand.convertedTo(wanted)
	}
	return operand
}

// compare follows JMS: NULL makes it unknown, and unlike types make it false.
func (subject *candidate) compare(symbol string, left, right value) truth {
	if left.kind == nullKind || right.kind == nullKind {
		return unknown
	}
	equality := symbol == "=" || symbol == "<>"
	if equality {
		left, right = subject.convert(left, right.kind), subject.convert(right, left.kind)
	} else {
		left, right = subject.convert(left, numberKind), subject.convert(right, numberKind)
	}
	if left.kind != right.kind || left.kind == opaqueKind {
		return no
	}
	if left.kind != numberKind {
		return truthOf(equality && (left == right) == (symbol == "="))
	}
	sign, ordered := order(left, right)
	switch {
	case !ordered:
		return truthOf(symbol == "<>")
	case sign < 0:
		return truthOf(symbol[0] == '<')
	case sign > 0:
		return truthOf(symbol[0] == '>' || symbol == "<>")
	}
	return truthOf(symbol[len(symbol)-1] == '=')
}
