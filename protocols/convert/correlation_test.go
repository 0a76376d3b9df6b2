package convert

import (
	"bytes"
	"reflect"
	"strings"
	"testing"
	"time"
	"unicode/utf8"

	"github.com/google/uuid"
	"pgregory.net/rapid"
)

// lookAlikes wraps awkward strings in layers of the forms, well and badly spelled.
var lookAlikes = rapid.Custom(func(t *rapid.T) string {
	text := rapid.OneOf(
		rapid.String(),
		rapid.Map(rapid.SliceOf(rapid.Byte()), func(data []byte) string { return string(data) }),
		rapid.SampledFrom([]string{
			"", "7", "007", "+7", "18446744073709551616", "00", "0a", "0A", "F", "\x00", "\n", "\xff", "%00",
			"6ba7b810-9dad-11d1-80b4-00c04fd430c8", "6BA7B810-9DAD-11D1-80B4-00C04FD430C8", "6ba7b8109dad11d180b400c04fd430c8",
		}),
	).Draw(t, "core")
	prefixes := []string{binaryPrefix, binaryPrefix, hexStringPrefix, shieldPrefix, uuidPrefix, ulongPrefix, "ID:"}
	for _, prefix := range rapid.SliceOfN(rapid.SampledFrom(prefixes), 0, 4).Draw(t, "layers") {
		if (prefix == binaryPrefix || prefix == hexStringPrefix) && rapid.IntRange(0, 3).Draw(t, "encoded") < 3 {
			text = upperHex(text)
		}
		text = prefix + text
	}
	return text
})

// checkEchoed holds a model's correlation to a responder in each protocol. STOMP
// and Go carry the text itself.
func checkEchoed(t rapid.TB, text string) {
	if !isText(text) {
		t.Fatalf("%q is not fit for the model", text)
	}
	if echoed := IdentifierText(IdentifierValue(text)); echoed != text {
		t.Fatalf("%q returns from AMQP as %q", text, echoed)
	}
	if echoed := CorrelationText(CorrelationData(text)); echoed != text {
		t.Fatalf("%q returns from MQTT as %q", text, echoed)
	}
}

func checkIdentifier(t rapid.TB, sent any) {
	text := IdentifierText(sent)
	checkEchoed(t, text)
	if got := IdentifierValue(text); !reflect.DeepEqual(got, sent) {
		t.Fatalf("%#v returns as %#v", sent, got)
	}
}

func checkEveryRequester(t rapid.TB, sent string) {
	checkIdentifier(t, sent)
	checkIdentifier(t, []byte(sent))
	checkEchoed(t, CorrelationText([]byte(sent)))
	if got := CorrelationData(CorrelationText([]byte(sent))); !bytes.Equal(got, []byte(sent)) {
		t.Fatalf("the data %q returns as %q", sent, got)
	}
	if isText(sent) {
		checkEchoed(t, sent)
	}
}

func TestEveryCorrelationReturnsAsItWasSent(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		for _, sent := range rapid.SliceOfN(lookAlikes, 30, 30).Draw(t, "correlations") {
			checkEveryRequester(t, sent)
		}
		checkIdentifier(t, rapid.Uint64().Draw(t, "ulong"))
		checkIdentifier(t, uuid.UUID(rapid.SliceOfN(rapid.Byte(), 16, 16).Draw(t, "uuid")))
	})
}

func FuzzCorrelation(f *testing.F) {
	for _, seed := range []string{"plain", "\x00\xff", binaryPrefix + "0A", shieldPrefix + ulongPrefix + "7", hexStringPrefix + "00"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, sent string) {
		checkEveryRequester(t, sent)
		if text, isString := IdentifierValue(sent).(string); isString && !utf8.ValidString(text) && !strings.HasPrefix(sent, hexStringPrefix) {
			t.Fatalf("%q became an AMQP string that is not UTF-8", sent)
		}
	})
}

func TestPlainTextReadsTheSameEverywhere(t *testing.T) {
	for _, text := range []string{"order 7", "größe:1/2 100%", "ID:broker-1:2", shieldPrefix + "abc", ulongPrefix + "x"} {
		if IdentifierText(text) != text || IdentifierValue(text) != text || CorrelationText([]byte(text)) != text || string(CorrelationData(text)) != text {
			t.Errorf("%q changes", text)
		}
	}
}

func TestFormsAreThoseOfJMS(t *testing.T) {
	for want, identifier := range map[string]any{
		"ID:AMQP_BINARY:00FF":                               []byte{0, 255},
		"ID:AMQP_ULONG:7":                                   uint64(7),
		"ID:AMQP_STRING:ID:AMQP_ULONG:7":                    "ID:AMQP_ULONG:7",
		"ID:AMQP_UUID:6ba7b810-9dad-11d1-80b4-00c04fd430c8": uuid.NameSpaceDNS,
	} {
		if got := IdentifierText(identifier); got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
	if got := CorrelationText([]byte{'\n'}); got != "ID:AMQP_BINARY:0A" {
		t.Errorf("a counter at ten reads %q", got)
	}
}

// Time that doubled with each layer would never let these finish.
func TestDeepLayers(t *testing.T) {
	checkEveryRequester(t, strings.Repeat(shieldPrefix, 20_000)+ulongPrefix+"7")
	nested := "\x00"
	for range 12 {
		nested = binaryPrefix + upperHex(nested)
	}
	checkEveryRequester(t, nested)
}

func TestTextual(t *testing.T) {
	for contentType, want := range map[string]bool{
		"text/plain": true, "Application/JSON ; charset=utf-8": true, "application/ld+json": true, "image/svg+xml": true,
		"": false, "application/octet-stream": false, "image/png; note=text/plain": false,
	} {
		if Textual(contentType) != want {
			t.Errorf("%q: want %t", contentType, want)
		}
	}
}

func TestPropertyText(t *testing.T) {
	for want, value := range map[string]any{
		"": nil, "a": "a", "true": true, "-7": int8(-7), "18446744073709551615": ^uint64(0), "1.1": float32(1.1), "AP8=": []byte{0, 255}, "1500": time.UnixMilli(1500),
	} {
		if got := PropertyText(value); got != want {
			t.Errorf("%#v: got %q, want %q", value, got, want)
		}
	}
}
