package wire

import (
	"bytes"
	"encoding/binary"
	"encoding/hex"
	"errors"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/google/uuid"
)

func fromHex(t testing.TB, text string) []byte {
	t.Helper()
	data, err := hex.DecodeString(strings.ReplaceAll(text, " ", ""))
	if err != nil {
		t.Fatal(err)
	}
	return data
}

// encodings has every format code of section 1.6.
var encodings = map[string]any{
	"40": nil, "41": true, "42": false, "56 01": true, "56 00": false,
	"50 ff": uint8(255), "60 0102": uint16(258),
	"43": uint32(0), "52 07": uint32(7), "70 01000000": uint32(1 << 24),
	"44": uint64(0), "53 07": uint64(7), "80 0100000000000000": uint64(1 << 56),
	"51 ff": int8(-1), "61 fffe": int16(-2),
	"54 fd": int32(-3), "71 fffffffc": int32(-4),
	"55 fb": int64(-5), "81 fffffffffffffffa": int64(-6),
	"72 3fc00000": float32(1.5), "82 3ff8000000000000": 1.5,
	"74 01020304":                         Decimal{1, 2, 3, 4},
	"84 0102030405060708":                 Decimal{1, 2, 3, 4, 5, 6, 7, 8},
	"94 01000000000000000000000000000002": Decimal{0: 1, 15: 2},
	"73 000020ac":                         Char('€'),
	"83 00000000000003e8":                 time.UnixMilli(1000),
	"98 01000000000000000000000000000002": uuid.UUID{0: 1, 15: 2},
	"a0 02 00ff":                          []byte{0, 255},
	"b0 00000000":                         []byte{},
	"a1 02 6869":                          "hi",
	"b1 00000002 c3a9":                    "é",
	"a3 01 61":                            Symbol("a"),
	"b3 00000001 61":                      Symbol("a"),
	"45":                                  []any{},
	"c0 03 02 41 40":                      []any{true, nil},
	"d0 00000005 00000001 43":             []any{uint32(0)},
	"c1 05 02 a30161 41":                  Map{{Symbol("a"), true}},
	"d1 00000006 00000002 45 40":          Map{{[]any{}, nil}},
	"e0 04 02 52 01 02":                   Array{uint32(1), uint32(2)},
	"f0 00000009 00000002 a3 0161 0162":   Array{Symbol("a"), Symbol("b")},
	"e0 02 03 41":                         Array{true, true, true},
	"e0 06 01 00 5301 50 09":              Array{uint8(9)},
	"e0 06 01 e0 03 01 50 09":             Array{Array{uint8(9)}},
	"00 53 01 00 a30161 40":               Described{uint64(1), Described{Symbol("a"), nil}},
}

func TestEveryEncodingDecodesAndComesBack(t *testing.T) {
	for text, want := range encodings {
		encoded := fromHex(t, text)
		for _, data := range [][]byte{encoded, Append(nil, want)} {
			value, rest, err := Split(append(bytes.Clone(data), 0x99))
			if err != nil || len(rest) != 1 {
				t.Fatalf("% x: split leaves % x, %v", data, rest, err)
			}
			if got, err := value.Decode(); err != nil || !reflect.DeepEqual(got, want) {
				t.Errorf("% x: got %#v, %v; want %#v", data, got, err, want)
			}
		}
		for cut := range encoded {
			if _, _, err := Split(encoded[:cut]); !errors.Is(err, ErrShort) {
				t.Errorf("%s cut at %d: %v", text, cut, err)
			}
		}
	}
}

func nested(depth int) []byte {
	data := []byte{codeNull}
	for range depth {
		data = append(binary.BigEndian.AppendUint32([]byte{codeList32}, uint32(len(data)+4)), append([]byte{0, 0, 0, 1}, data...)...)
	}
	return data
}

func TestMalformedValuesAreRefused(t *testing.T) {
	for name, test := range map[string]struct {
		data []byte
		want error
	}{
		"unknown code":         {fromHex(t, "57 00"), errCode},
		"size beyond input":    {fromHex(t, "b0 ffffffff 00"), ErrShort},
		"count beyond size":    {fromHex(t, "d0 00000005 ffffffff 40"), errCount},
		"count below size":     {fromHex(t, "c0 03 01 40 40"), errCount},
		"odd map":              {fromHex(t, "c1 02 01 40"), errCount},
		"no count":             {fromHex(t, "c0 00"), ErrShort},
		"billions of nulls":    {fromHex(t, "f0 00000005 ffffffff 40"), errCount},
		"billions of integers": {fromHex(t, "f0 00000005 ffffffff 70"), ErrShort},
		"invalid text":         {fromHex(t, "a1 01 ff"), errText},
		"deep lists":           {nested(MaxDepth + 1), errDepth},
		"deep descriptors":     {append(bytes.Repeat([]byte{0, codeUlong0}, MaxDepth+1), codeNull), errDepth},
	} {
		if err := Value(test.data).Check(); !errors.Is(err, test.want) {
			t.Errorf("%s: got %v, want %v", name, err, test.want)
		}
	}
	if err := Value(nested(MaxDepth)).Check(); err != nil {
		t.Errorf("nesting at the limit: %v", err)
	}
}

func FuzzValue(f *testing.F) {
	for text := range encodings {
		f.Add(fromHex(f, text))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		value, _, err := Split(data)
		if err != nil {
			return
		}
		value.Integer()
		_, inner := value.Describe()
		for elements := inner.Elements(); elements.More(); {
			elements.Next().Bytes()
		}
		decoded, err := value.Decode()
		if checked := value.Check(); !errors.Is(checked, err) {
			t.Fatalf("Check says %v, Decode %v", checked, err)
		}
		if err != nil {
			return
		}
		encoded := Append(nil, decoded)
		again, err := Value(encoded).Decode()
		// An empty list, written in full, is one level deeper than list0.
		if errors.Is(err, errDepth) {
			return
		}
		if err != nil || !bytes.Equal(Append(nil, again), encoded) {
			t.Fatalf("%#v comes back as %#v, %v", decoded, again, err)
		}
	})
}
