package convert_test

import (
	"encoding/hex"
	"fmt"
	"os"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"
	"unicode/utf8"

	"github.com/trivium-mq/trivium/core/envelope"
	"github.com/trivium-mq/trivium/core/message"
	"github.com/trivium-mq/trivium/core/settings"
	"github.com/trivium-mq/trivium/internal/brokertest"
	"github.com/trivium-mq/trivium/protocols/amqp"
	"github.com/trivium-mq/trivium/protocols/convert"
	"github.com/trivium-mq/trivium/protocols/mqtt"
	"github.com/trivium-mq/trivium/protocols/stomp"
)

// fields is a message in the words of one column of the table.
type fields map[string]string

// client publishes to topics, and receives from all of them.
type client interface {
	send(t *testing.T, topic string, sent fields)
	receive(t *testing.T) (topic string, got fields)
}

type row struct {
	name  string
	cells []fields
}

var (
	columns     = []string{"AMQP", "STOMP", "MQTT 5"}
	itemPattern = regexp.MustCompile("((?:user property |property |annotation )?)`([^`:]+): ([^`]*)`")
)

func readTable(t *testing.T) (rows []row) {
	document, err := os.ReadFile("../../docs/conversion.md")
	must(t, err)
	_, table, _ := strings.Cut(string(document), "| Field | "+strings.Join(columns, " | ")+" |\n|---|---|---|---|\n")
	table, _, _ = strings.Cut(table, "\n\n")
	for line := range strings.Lines(table) {
		cells := strings.Split(strings.Trim(line, "| \n"), " | ")
		next := row{name: cells[0]}
		for _, cell := range cells[1:] {
			items := fields{}
			for _, item := range itemPattern.FindAllStringSubmatch(cell, -1) {
				items[item[1]+item[2]] = item[3]
			}
			if len(items) == 0 || len(cells) != 1+len(columns) || 2*len(items) != strings.Count(cell, "`") {
				t.Fatalf("cannot read the row %s", line)
			}
			next.cells = append(next.cells, items)
		}
		rows = append(rows, next)
	}
	if len(rows) == 0 {
		t.Fatal("the document has no table")
	}
	return rows
}

func TestTheDocumentedTable(t *testing.T) {
	broker := brokertest.Start(t, settings.Config{},
		brokertest.Protocol{New: amqp.New, Codec: amqp.Codec},
		brokertest.Protocol{New: stomp.New, Codec: stomp.Codec},
		brokertest.Protocol{New: mqtt.New, Codec: mqtt.Codec})
	clients := []client{dialAMQP(t, broker.Address), dialSTOMP(t, broker.Address), dialMQTT(t, broker.Address)}
	for number, row := range readTable(t) {
		for from, sender := range clients {
			topic := fmt.Sprintf("row%d-from%d", number, from)
			sender.send(t, topic, row.cells[from])
			for to, receiver := range clients {
				gotTopic, got := receiver.receive(t)
				if gotTopic != topic {
					t.Fatalf("%s got a message for %s in place of %s", columns[to], gotTopic, topic)
				}
				for name, want := range row.cells[to] {
					if !agrees(name, got[name], want) {
						t.Errorf("%s, from %s to %s: %s is %q, not %q", row.name, columns[from], columns[to], name, got[name], want)
					}
				}
			}
		}
	}
}

// agrees lets a time to live run down by a tenth on the way.
func agrees(name, got, want string) bool {
	if name != "ttl" && name != "expires" && name != "expiry interval" {
		return got == want
	}
	left, given := number(strings.TrimPrefix(got, "now + ")), number(strings.TrimPrefix(want, "now + "))
	return left > given*9/10 && left <= given
}

func TestCorrelationsPassThroughEveryCodec(t *testing.T) {
	for _, identifier := range []any{"plain", "a\r\n:\\", "a\x00", []byte("text"), []byte{0, 255}, []byte{10}, uint64(7), "ID:AMQP_ULONG:7", "ID:AMQP_STRING:a"} {
		for _, codec := range []envelope.Codec{amqp.Codec, stomp.Codec, mqtt.Codec} {
			sent := message.Message{Correlation: convert.IdentifierText(identifier)}
			var got message.Message
			if codec.DecodeHead(&got, codec.EncodeHead(&sent)); got.Correlation != sent.Correlation {
				t.Errorf("codec %d turns %q into %q", codec.ID(), sent.Correlation, got.Correlation)
			}
		}
	}
}

const patience = time.Minute

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func number(digits string) int64 {
	value, _ := strconv.ParseInt(digits, 10, 64)
	return value
}

// bytesOf and describe are the table's way of writing bytes.
func bytesOf(text string) []byte {
	if digits, binary := strings.CutPrefix(text, "binary "); binary {
		data, _ := hex.DecodeString(digits)
		return data
	}
	return []byte(text)
}

func describe(data []byte) string {
	if utf8.Valid(data) {
		return string(data)
	}
	return fmt.Sprintf("binary %X", data)
}
