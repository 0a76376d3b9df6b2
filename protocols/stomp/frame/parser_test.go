package frame

import (
	"bytes"
	"fmt"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"
)

const (
	wholeBytes = 16
	bodyLimit  = 40
)

// parse describes the frames in the pieces, and then any error. It spoils each
// piece after use, as a read buffer would be.
func parse(version Version, pieces ...string) []string {
	parser := Parser{Version: version, MaxWholeBytes: wholeBytes, MaxBodyBytes: bodyLimit}
	var seen []string
	var body []byte
	for _, piece := range pieces {
		buffer := []byte(piece)
		for data := buffer; ; {
			next, rest, err := parser.Next(data)
			if err != nil {
				return append(seen, "error: "+err.Error())
			}
			if next == nil {
				break
			}
			if body, data = append(body, next.Body...), rest; next.More {
				continue
			}
			description := fmt.Sprintf("%s %q %q", next.Command, next.Headers, body)
			if next.Large {
				description += " large"
			}
			seen, body = append(seen, description), nil
		}
		clear(buffer)
	}
	return seen
}

var streams = []struct {
	version      Version
	stream, want string
}{
	{V12, "SEND\na:b\n\nhi\x00\n\r\nACK\n\n\x00", `SEND [{"a" "b"}] "hi"; ACK [] ""`},
	{V12, "SEND\r\na:b\r\nc:\r\n\r\n\r\n\x00", `SEND [{"a" "b"} {"c" ""}] "\r\n"`},
	{V12, "SEND\na\\c:\\r\\n\\\\n: b \n\n\x00", `SEND [{"a:" "\r\n\\n: b "}] ""`},
	{V11, "SEND\na:b\r\n\n\x00", `SEND [{"a" "b\r"}] ""`},
	{V11, "SEND\r\na:b\r\n\r\n\x00", `SEND [{"a" "b"}] ""`},
	{V10, "SEND\n a : c:\\t \n\n\x00", `SEND [{"a" "c:\\t"}] ""`},
	{V12, "SEND\ncontent-length:3\ncontent-length:9\n\na\x00b\x00", `SEND [{"content-length" "3"} {"content-length" "9"}] "a\x00b"`},
	{V12, "SEND\n\n0123456789abcdef\x00", `SEND [] "0123456789abcdef"`},
	{V12, "SEND\na:\\c\n\n0123456789abcdefg\x00ACK\n\n\x00", `SEND [{"a" ":"}] "0123456789abcdefg" large; ACK [] ""`},
	{V12, "SEND\ncontent-length:17\n\n\x00123456789abcdefg\x00", `SEND [{"content-length" "17"}] "\x00123456789abcdefg" large`},
	{V12, "SEND\n\nunfinished", ``},

	{V11, "SEND\na:\\r\n\n\x00", `error: the header "a:\\r" has an escape that STOMP 1.1 lacks`},
	{V12, "SEND\na:\\t\n\n\x00", `error: the header "a:\\t" has an escape`},
	{V12, "SEND\na:b\\\n\n\x00", `error: the header "a:b\\" has an escape`},
	{V12, "SEND\nx\n\n\x00", `error: the header line "x" has no colon`},
	{V12, "SEND\n:x\n\n\x00", `error: the header line ":x" has no name`},
	{V12, "SEND\na:\xff\n\n\x00", `error: the command and headers are not UTF-8`},
	{V12, "ACK\n\n\x00DISCONNECT\n\x00", `ACK [] ""; error: a NUL came before`},
	{V12, "SEND\ncontent-length:1\n\né\x00", `error: no NUL follows the 1 bytes`},
	{V12, "SEND\ncontent-length:-1\n\n\x00", `error: content-length "-1" is not`},
	{V12, "SEND\ncontent-length:9223372036854775808\n\n", `error: content-length "9223372036854775808" is not`},
	{V12, "SEND\ncontent-length:41\n\n", `error: the body is over the limit of 40`},
	{V12, "SEND\n\n" + strings.Repeat("x", 41), `error: the body is over the limit of 40`},
}

func TestStreamsSplitAtAnyByte(t *testing.T) {
	for _, test := range streams {
		whole := parse(test.version, test.stream)
		if got := strings.Join(whole, "; "); got != test.want && (!strings.Contains(test.want, "error:") || !strings.HasPrefix(got, test.want)) {
			t.Errorf("%q:\n got %s\nwant %s", test.stream, got, test.want)
		}
		for first := range len(test.stream) {
			for second := first; second < len(test.stream); second++ {
				if got := parse(test.version, test.stream[:first], test.stream[first:second], test.stream[second:]); !slices.Equal(got, whole) {
					t.Fatalf("%q split at %d and %d gives %s", test.stream, first, second, got)
				}
			}
		}
	}
}

func inPieces(stream string, size int) (pieces []string) {
	for piece := range slices.Chunk([]byte(stream), size) {
		pieces = append(pieces, string(piece))
	}
	return pieces
}

func TestLimitsOfTheHead(t *testing.T) {
	longest := "SEND\na:" + strings.Repeat("x", MaxHeadBytes-len("SEND\na:\n\n"))
	for stream, want := range map[string]string{
		longest + "\n\n\x00":  "SEND",
		longest + "x\n\n\x00": "error: the command and headers are over the limit",
		"SEND\n" + strings.Repeat("a:b\n", MaxHeaders) + "\n\x00":   "SEND",
		"SEND\n" + strings.Repeat("a:b\n", MaxHeaders+1) + "\n\x00": "error: the frame is over the limit of 1000 headers",
	} {
		for _, size := range []int{1, 1000, len(stream)} {
			if got := parse(V12, inPieces(stream, size)...); len(got) != 1 || !strings.HasPrefix(got[0], want) {
				t.Errorf("%d bytes in pieces of %d: got %.80s, want %s", len(stream), size, got, want)
			}
		}
	}
}

func TestAHeaderIsAlwaysOneHeader(t *testing.T) {
	awkward := rapid.SampledFrom([]rune("a\n\r:\\cné"))
	rapid.Check(t, func(t *rapid.T) {
		name, value := rapid.StringOfN(awkward, 1, 6, -1).Draw(t, "name"), rapid.StringOf(awkward).Draw(t, "value")
		for _, version := range []Version{V10, V11, V12} {
			line := AppendHeader(nil, version, name, value)
			if stored := AppendLines(nil, version, bytes.Repeat(AppendHeader(nil, V12, name, value), 2)); !bytes.Equal(stored, bytes.Repeat(line, 2)) {
				t.Fatalf("%s: stored lines give %q, not twice %q", version, stored, line)
			}
			want := Header{[]byte(name), []byte(value)}
			if version == V10 {
				want.Name = []byte(strings.NewReplacer("\n", `\n`, "\r", `\r`, ":", `\c`).Replace(name))
				want.Value = []byte(strings.NewReplacer("\n", `\n`, "\r", `\r`).Replace(value))
			}
			if got := parse(version, "M\n"+string(line)+"\n\x00"); !slices.Equal(got, []string{fmt.Sprintf(`M [%q] ""`, want)}) {
				t.Fatalf("%s: %q reads as %s", version, line, got)
			}
		}
	})
}

func FuzzParser(f *testing.F) {
	for _, test := range streams {
		f.Add(test.stream, uint8(test.version), uint8(0))
	}
	f.Fuzz(func(t *testing.T, stream string, number, size uint8) {
		version := Version(number % 3)
		if whole, split := parse(version, stream), parse(version, inPieces(stream, int(size)+1)...); !slices.Equal(whole, split) {
			t.Fatalf("whole it gives %s, in pieces %s", whole, split)
		}
	})
}

func BenchmarkParser(b *testing.B) {
	stream := []byte("SEND\ndestination:/queue/jobs\nreceipt:12345\ncontent-length:256\n\n" + strings.Repeat("x", 256) + "\x00")
	parser := Parser{Version: V12, MaxWholeBytes: 1 << 17, MaxBodyBytes: 1 << 30}
	b.SetBytes(int64(len(stream)))
	b.ReportAllocs()
	for b.Loop() {
		if next, _, err := parser.Next(stream); next == nil || err != nil {
			b.Fatal(err)
		}
	}
}
