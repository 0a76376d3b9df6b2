package selector

import (
	"math"
	"math/big"
	"regexp"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/trivium-mq/trivium/core/envelope"
	"github.com/trivium-mq/trivium/core/message"
)

func sample() *message.Message {
	model := &message.Message{
		Address: "orders.eu", Durable: true, Priority: new(7), ID: "m1", Subject: "car", Correlation: "c1",
		Group: "g", GroupSequence: 3, Created: time.UnixMilli(1000), Expires: time.UnixMilli(2000), Body: []byte("12345"),
	}
	for name, content := range map[string]any{
		"color": "red", "quote": "it's", "digits": "7", "word": "TRUE", "city": "Zürich", "rate": "5%_", "a-b": 1, "a b": 2, "größe$_1": 3,
		"yes": true, "no": false, "null": nil, "bytes": []byte{1}, "when": time.UnixMilli(5), "nan": math.NaN(),
		"n": 7, "i8": int8(-8), "i16": int16(16), "i32": int32(32), "i64": int64(math.MinInt64), "f32": float32(1.1), "f64": 2.5,
		"u": uint(1), "u8": uint8(8), "u16": uint16(16), "u32": uint32(32), "u64": uint64(math.MaxUint64),
	} {
		model.Properties = append(model.Properties, message.Property{Name: name, Value: content})
	}
	return model
}

func mustParse(t testing.TB, source string) *Selector {
	t.Helper()
	selector, err := Parse(source)
	if err != nil {
		t.Fatalf("%.80s: %v", source, err)
	}
	return selector
}

func (selector *Selector) matchesModel(model *message.Message) bool {
	return selector.holds(&candidate{model: model, sizeBytes: int64(len(model.Body))})
}

// Unknown shows as a condition of which neither it nor its negation matches.
func TestThreeValuedLogic(t *testing.T) {
	for want, conditions := range map[truth][]string{
		yes: {
			"TRUE", "yes", "not no", "yes = TRUE", "yes <> no", "(n > 1) = yes", "gone OR yes", "yes OR no AND no", "NOT n = 8",
			"color = 'red'", "color <> 'Red'", "quote = 'it''s'", `"a b" = 2`, "größe$_1 = 3",
			"n = 7.0", "n >= 7", "n <= 7", "n < 8", "n <> 8", "n <> 6", "n = 07", "n = 0x7L", "u8 = 010", "n = 7l", "n = .7e1", "n = 70E-1", "n = 7.", "n = 7d", "0xE+1 = 15",
			"i8 = -8", "i16 = u16", "i32 = u32", "u = +1", "i64 = -9223372036854775808", "i64 < u64", "u64 > 18446744073709551614", "u64 + 1 > 1e19", "u64 * u64 > 1e38",
			"f32 = 1.1f", "f32 <> 1.1", "f64 * 2 = 5", "f64 / 2 = 1.25", "f64 % 2 = .5", "f64 - 1 = 1.5", "nan <> nan", "when = 5",
			"1 + 2 * 3 = n", "(1 + 2) * 3 = 9", "10 - 2 - 1 = n", "n / 2 = 3", "-n % 4 = -3", "- -n = 7", "n--1 = 8", "n = 6--1",
			"n BETWEEN 7 AND 7", "n not between 8 and 9", "n NOT BETWEEN 8 AND gone", "color IN ('a', 'red')", "color NOT IN ('a')",
			"color LIKE 'r_d'", "city LIKE 'Z_r%'", "color LIKE '%'", "color NOT LIKE 'r'", `rate LIKE '5\%\_' ESCAPE '\'`,
			"gone IS NULL", `"null" IS NULL`, "bytes IS NOT NULL", "n /* seven */ = 7 -- or so\n", "n = 7 --or so\n",
			"JMSPriority = 7 AND AMQPriority = 7", "JMSDeliveryMode = 'PERSISTENT'", "AMQDurable = 'DURABLE'", "JMSType = 'car'", "type IS NULL",
			"JMSMessageID = 'm1'", "AMQUserID = 'ID:m1'", "JMSCorrelationID = 'c1'", "JMSXGroupID = 'g' AND AMQGroupID = 'g'", "JMSXGroupSeq = 3",
			"JMSTimestamp = 1000 AND AMQTimestamp = 1000", "JMSExpiration = 2000 AND AMQExpiration = 2000", "JMSDeliveryTime = 0", "AMQAddress = 'orders.eu'", "AMQSize = 5",
		},
		no: {
			"FALSE", "no", "gone AND no", "n > 7", "n < 7", "n <> 7", "n >= 8", "n <= 6", "nan = nan", "nan < 1",
			"digits = 7", "digits <> 7", "digits > 5", "n = '7'", "word = TRUE", "color > city", "bytes = bytes",
			"digits BETWEEN 1 AND 9", "digits NOT BETWEEN 1 AND 2", "n IN ('7')", "n LIKE '7'", `color LIKE 'r\_d' ESCAPE '\'`, "n IS NULL",
		},
		unknown: {
			"gone", "Color = 'red'", "gone = gone", "gone <> 1", "gone AND yes", "gone OR no", "gone + 1 = 1", "n / 0 = 1", "n % 0 = 1", "digits + 1 = 8", "word", "n",
			"gone BETWEEN 1 AND 2", "gone IN ('a')", "gone NOT IN ('a')", "gone LIKE '%'", "gone NOT LIKE '%'", "(gone = 1) = TRUE",
		},
	} {
		for _, source := range conditions {
			plain, negated := mustParse(t, source).matchesModel(sample()), mustParse(t, "NOT ("+source+")").matchesModel(sample())
			if plain != (want == yes) || negated != (want == no) {
				t.Errorf("%s: matches %t and its negation %t", source, plain, negated)
			}
		}
	}
}

func TestDefaultsOfAnEmptyMessage(t *testing.T) {
	for _, source := range []string{
		"", " \n", "JMSPriority = 4", "JMSDeliveryMode = 'NON_PERSISTENT'", "AMQDurable = 'NON_DURABLE'", "JMSTimestamp = 0",
		"JMSType IS NULL AND AMQUserID IS NULL AND JMSCorrelationID IS NULL AND JMSXGroupID IS NULL",
	} {
		if !mustParse(t, source).matchesModel(new(message.Message)) {
			t.Errorf("%q does not match", source)
		}
	}
}

type codecOf struct {
	envelope.Codec
	id envelope.CodecID
}

func (codec codecOf) ID() envelope.CodecID { return codec.id }

func TestTextAsNumbers(t *testing.T) {
	for _, test := range []struct {
		source         string
		typed, untyped bool
	}{
		{"digits > 5", false, true},
		{"digits = 7 AND digits = '7' AND digits * 2 = 14.0 AND digits BETWEEN digits AND 8", false, true},
		{"word AND word = TRUE", false, true},
		{"color > 5 OR color < 5 OR digits = '07'", false, false},
		{`type = 'car' AND priority = 7 AND "correlation-id" = 'c1' AND persistent`, false, true},
		{"convert_string_expressions:digits > 5", true, true},
		{"no_convert_string_expressions:digits > 5", false, false},
		{"hyphenated_props: convert_string_expressions: a-b = 1 AND digits = 7", true, true},
		{"no_hyphenated_props:n-u = 6", true, true},
		{"AMQSize = 3", true, true},
	} {
		for id, want := range map[envelope.CodecID]bool{envelope.AMQP: test.typed, envelope.STOMP: test.untyped, envelope.MQTT: test.untyped} {
			wrapped := envelope.New(codecOf{id: id}, []byte("h"), []byte("bb"))
			if got := mustParse(t, test.source).Matches(wrapped, sample()); got != want {
				t.Errorf("%s from codec %d: %t", test.source, id, got)
			}
		}
	}
}

func TestErrorsGiveThePosition(t *testing.T) {
	for source, want := range map[string]string{
		"a =":                    "at character 4: expected a name or a value, found the end",
		"größe == 1":             `at character 8: expected a name or a value, found "="`,
		"a != 1":                 "at character 3: write <>",
		"a = 'b":                 "at character 5: this ' is never closed",
		"a /* b":                 "at character 3: this comment",
		"a.b = 1":                "at character 2: unexpected '.'",
		"a b":                    "at character 3: expected an operator",
		"(a":                     "at character 3: expected )",
		"1 + 1":                  "at character 1: expected a condition, found a number",
		"a AND 'b'":              "at character 7: expected a condition, found a string",
		"a > 'b'":                "at character 5: expected a number",
		"a + TRUE = 1":           "at character 5: expected a number",
		"a = NULL":               "at character 5: nothing equals NULL",
		"a IS 1":                 "at character 6: expected NULL",
		"a NOT 1":                "at character 7: expected BETWEEN, IN or LIKE",
		"a IN ()":                "at character 7: expected a string",
		"a IN (1)":               "at character 7: expected a string",
		"a BETWEEN 1 OR 2":       "at character 13: expected AND",
		"a LIKE 'b' ESCAPE ''":   "at character 19: ESCAPE takes",
		"a LIKE 'b!' ESCAPE '!'": "at character 8: the pattern ends",
		"a = 09":                 "at character 5: \"09\" is not a number",
		"a = 1e999":              "is not a number",
		"a = 0x":                 "is not a number",
		"XPATH '/a'":             "at character 1: XPATH is not supported",
		"hyphenated_props:a-b =": "at character 23",

		"a = 18446744073709551616":                    "is not a number",
		"a LIKE '%" + strings.Repeat("_", 65) + "%'":  "may have 64 characters",
		strings.Repeat("(", 101) + "a":                "nested more than 100 deep",
		strings.Repeat("NOT ", 101) + "a":             "nested more than 100 deep",
		strings.Repeat("+", 101) + "a = 1":            "nested more than 100 deep",
		strings.Repeat(" ", maxSelectorBytes) + "yes": "the limit is 65536",
	} {
		if _, err := Parse(source); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%.60s: got %v, want %s", source, err, want)
		}
	}
}

func TestSelectorsAtTheLimits(t *testing.T) {
	model := &message.Message{Properties: message.Properties{{Name: "a", Value: strings.Repeat("a", 1<<16) + "b"}, {Name: "n", Value: 1}}}
	for _, source := range []string{
		strings.Repeat("(", 100) + "n = 1" + strings.Repeat(")", 100),
		strings.Repeat("n = 0 OR ", 7000) + "n = 1",
		strings.Repeat("n+", 29999) + "n = 30000",
		// A matcher that backtracks would never finish these.
		"a NOT LIKE '" + strings.Repeat("%a", 20000) + "%c'",
		"a LIKE '" + strings.Repeat("%a_", 10000) + "%" + strings.Repeat("_", 63) + "b%'",
	} {
		if !mustParse(t, source).matchesModel(model) {
			t.Errorf("%.40s does not match", source)
		}
	}
}

func TestLikeAgreesWithRegularExpressions(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		source := rapid.StringOfN(rapid.SampledFrom([]rune("aé%%_")), 0, 8, -1).Draw(t, "pattern")
		reference := regexp.MustCompile("(?s)^" + strings.NewReplacer("%", ".*", "_", ".").Replace(source) + "$")
		compiled, err := compilePattern(source, noEscape)
		if err != nil {
			t.Fatal(err)
		}
		for _, content := range rapid.SliceOfN(rapid.StringOfN(rapid.SampledFrom([]rune("aé\n")), 0, 8, -1), 20, 20).Draw(t, "texts") {
			if got := compiled.matches(content); got != reference.MatchString(content) {
				t.Fatalf("%q LIKE %q is %t", content, source, got)
			}
		}
	})
}

func TestIntegersAgreeWithBigNumbers(t *testing.T) {
	asBig := func(number value) *big.Int {
		result := new(big.Int).SetUint64(number.magnitude)
		if number.negative {
			result.Neg(result)
		}
		return result
	}
	numbers := rapid.Custom(func(t *rapid.T) value {
		return exact(rapid.Bool().Draw(t, "negative"), rapid.Uint64Min(1).Draw(t, "magnitude"))
	})
	rapid.Check(t, func(t *rapid.T) {
		left, right := numbers.Draw(t, "left"), numbers.Draw(t, "right")
		if sign, _ := order(left, right); sign != asBig(left).Cmp(asBig(right)) {
			t.Fatalf("order is %d", sign)
		}
		want := new(big.Int)
		for operator, reference := range map[byte]func(x, y *big.Int) *big.Int{'+': want.Add, '-': want.Sub, '*': want.Mul, '/': want.Quo, '%': want.Rem} {
			reference(asBig(left), asBig(right))
			if got := calculate(operator, left, right); got.exact != (want.BitLen() <= 64) || got.exact && asBig(got).Cmp(want) != 0 {
				t.Fatalf("%c gives %+v, want %v", operator, got, want)
			}
		}
	})
}

func FuzzParse(f *testing.F) {
	for _, source := range []string{
		"color = 'it''s' AND NOT (n + 0x1F * -2.5e3f BETWEEN 1 AND u64) -- c", `"a b" IS NOT NULL OR city NOT LIKE '%_!%%' ESCAPE '!'`,
		"hyphenated_props:convert_string_expressions:a-b % digits <> 017L /* c */ OR JMSType IN ('a','b')",
	} {
		f.Add(source)
	}
	model := sample()
	f.Fuzz(func(t *testing.T, source string) {
		selector, err := Parse(source)
		if err != nil {
			return
		}
		matches := selector.matchesModel(model)
		if negated, err := Parse("NOT (" + source + "\n)"); err == nil && matches && negated.matchesModel(model) {
			t.Fatal("both it and its negation match")
		}
	})
}

func BenchmarkMatches(b *testing.B) {
	selector := mustParse(b, "color = 'red' AND n BETWEEN 1 AND 9 AND city LIKE '%ri_h%'")
	model := sample()
	b.ReportAllocs()
	for b.Loop() {
		selector.matchesModel(model)
	}
}
