package selector

import (
	"cmp"
	"math"
	"math/bits"
	"strconv"
	"strings"
	"time"
)

type kind uint8

const (
	// nullKind is a missing value. On a node, it is a kind that only the message can tell.
	nullKind kind = iota
	booleanKind
	numberKind
	stringKind
	// opaqueKind is a value, such as a byte array, that is there but equals nothing.
	opaqueKind
)

var kindNames = [...]string{booleanKind: "a condition", numberKind: "a number", stringKind: "a string"}

// value is what an expression yields. An exact number is a sign and a magnitude,
// which hold every signed and unsigned integer of 64 bits.
type value struct {
	kind      kind
	isTrue    bool
	exact     bool
	negative  bool
	magnitude uint64
	float     float64
	text      string
}

func boolean(isTrue bool) value  { return value{kind: booleanKind, isTrue: isTrue} }
func text(content string) value  { return value{kind: stringKind, text: content} }
func float(number float64) value { return value{kind: numberKind, float: number} }

func exact(negative bool, magnitude uint64) value {
	number := value{kind: numberKind, exact: true, negative: negative && magnitude != 0, magnitude: magnitude, float: float64(magnitude)}
	if number.negative {
		number.float = -number.float
	}
	return number
}

func integer(number int64) value {
	if number < 0 {
		return exact(true, -uint64(number))
	}
	return exact(false, uint64(number))
}

func propertyValue(property any) value {
	switch typed := property.(type) {
	case nil:
		return value{}
	case string:
		return text(typed)
	case bool:
		return boolean(typed)
	case int:
		return integer(int64(typed))
	case int8:
		return integer(int64(typed))
	case int16:
		return integer(int64(typed))
	case int32:
		return integer(int64(typed))
	case int64:
		return integer(typed)
	case uint:
		return exact(false, uint64(typed))
	case uint8:
		return exact(false, uint64(typed))
	case uint16:
		return exact(false, uint64(typed))
	case uint32:
		return exact(false, uint64(typed))
	case uint64:
		return exact(false, typed)
	case uintptr:
		return exact(false, uint64(typed))
	case float32:
		return float(float64(typed))
	case float64:
		return float(typed)
	case time.Time:
		return integer(typed.UnixMilli())
	}
	return value{kind: opaqueKind}
}

// parseLiteral reads a number in Java's syntax.
func parseLiteral(digits string) (number value, valid bool) {
	last := len(digits) - 1
	base, size := 10, 64
	switch {
	case isHexadecimal(digits):
		base, digits = 16, digits[2:]
	case strings.ContainsAny(digits, ".eEfFdD"):
		if digits[last] == 'f' || digits[last] == 'F' {
			size = 32
		}
		if strings.ContainsAny(digits[last:], "fFdD") {
			digits = digits[:last]
		}
		parsed, err := strconv.ParseFloat(digits, size)
		return float(parsed), err == nil
	case digits[0] == '0':
		base = 8
	}
	magnitude, err := strconv.ParseUint(strings.TrimSuffix(strings.ToUpper(digits), "L"), base, 64)
	return exact(false, magnitude), err == nil
}

// maxNumberBytes keeps the cost of reading text as a number constant.
const maxNumberBytes = 64

// convertedTo reads a string as a decimal number or as true or false. Any other
// value comes back as it is.
func (original value) convertedTo(wanted kind) value {
	if original.kind != stringKind || len(original.text) > maxNumberBytes {
		return original
	}
	content := strings.TrimSpace(original.text)
	switch {
	case wanted == booleanKind && strings.EqualFold(content, "true"):
		return boolean(true)
	case wanted == booleanKind && strings.EqualFold(content, "false"):
		return boolean(false)
	case wanted == numberKind && strings.Trim(content, "0123456789+-.eE") == "":
		digits, negative := strings.CutPrefix(content, "-")
		if magnitude, err := strconv.ParseUint(digits, 10, 64); err == nil {
			return exact(negative, magnitude)
		}
		if number, err := strconv.ParseFloat(content, 64); err == nil && !strings.Contains(content, "_") {
			return float(number)
		}
	}
	return original
}

// order compares two numbers. NaN has no order.
func order(left, right value) (sign int, ordered bool) {
	switch {
	case !left.exact || !right.exact || left.negative != right.negative:
		return cmp.Compare(left.float, right.float), !math.IsNaN(left.float) && !math.IsNaN(right.float)
	case left.negative:
		return cmp.Compare(right.magnitude, left.magnitude), true
	}
	return cmp.Compare(left.magnitude, right.magnitude), true
}

// calculate keeps integers exact, as Java does, but goes on in floating point
// where Java would wrap around.
func calculate(operator byte, left, right value) value {
	if left.kind != numberKind || right.kind != numberKind {
		return value{}
	}
	if left.exact && right.exact {
		if result, fits := calculateExactly(operator, left, right); fits {
			return result
		}
	}
	switch operator {
	case '+':
		return float(left.float + right.float)
	case '-':
		return float(left.float - right.float)
	case '*':
		return float(left.float * right.float)
	case '/':
		return float(left.float / right.float)
	}
	return float(math.Mod(left.float, right.float))
}

func calculateExactly(operator byte, left, right value) (result value, fits bool) {
	switch {
	case operator == '+' || operator == '-':
		rightNegative := right.negative != (operator == '-')
		if left.negative == rightNegative {
			sum, carry := bits.Add64(left.magnitude, right.magnitude, 0)
			return exact(left.negative, sum), carry == 0
		}
		if left.magnitude >= right.magnitude {
			return exact(left.negative, left.magnitude-right.magnitude), true
		}
		return exact(rightNegative, right.magnitude-left.magnitude), true
	case operator == '*':
		high, low := bits.Mul64(left.magnitude, right.magnitude)
		return exact(left.negative != right.negative, low), high == 0
	case right.magnitude == 0:
		return value{}, true
	case operator == '/':
		return exact(left.negative != right.negative, left.magnitude/right.magnitude), true
	}
	return exact(left.negative, left.magnitude%right.magnitude), true
}
