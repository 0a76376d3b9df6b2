package stomp

import (
	"bufio"
	"errors"
	"io"
	"net"
	"os"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/trivium-mq/trivium/core/settings"
	"github.com/trivium-mq/trivium/internal/brokertest"
)

const patience = 30 * time.Second

// stage plays scripts against one broker. A script has one step a line:
//
//	a+ 1.2 client-id:x       connect with that version and those headers
//	a> SEND name:value | hi  write a frame, connecting the socket if need be
//	a! SEND name:value | hi  the same with a receipt, which must be the next frame
//	a< MESSAGE name:value    the next frame has these headers, and after | this body
//	a.                       the broker closes, with nothing more to read
//	a-                       the client drops its socket
//
// Headers are as on the wire, with ~ for a space. Where a frame is expected, $x takes
// a value or compares with the one taken, *text* is a part of one, and !name is absent.
type stage struct {
	*testing.T
	broker    *brokertest.Broker
	peers     map[string]*peer
	variables map[string]string
}

func newStage(t *testing.T, config settings.Config) *stage {
	t.Helper()
	broker := brokertest.Start(t, config, brokertest.Protocol{New: New, Codec: Codec})
	return &stage{T: t, broker: broker, peers: map[string]*peer{}, variables: map[string]string{}}
}

func runScript(t *testing.T, script string) {
	t.Helper()
	newStage(t, settings.Config{}).play(script)
}

func everywhere(setting settings.AddressSetting) settings.Config {
	setting.Match = "#"
	return settings.Config{AddressSettings: []settings.AddressSetting{setting}}
}

var (
	stepPattern     = regexp.MustCompile(`(?s)^([a-z]+)([-+<>!.]) ?(.*)$`)
	variablePattern = regexp.MustCompile(`\$[a-z]+`)
)

func (stage *stage) play(script string) {
	stage.Helper()
	for line := range strings.Lines(script) {
		if line = strings.TrimSpace(line); line == "" {
			continue
		}
		step := stepPattern.FindStringSubmatch(line)
		name, text := step[1], step[3]
		switch step[2] {
		case "+":
			version, headers, _ := strings.Cut(text, " ")
			stage.write(name, "CONNECT accept-version:"+version+" "+headers)
			stage.expect(name, line, "CONNECTED version:"+version)
		case ">":
			stage.write(name, text)
		case "!":
			command, rest, _ := strings.Cut(text, " ")
			stage.write(name, command+" receipt:awaited "+rest)
			stage.expect(name, line, "RECEIPT receipt-id:awaited")
		case "<":
			stage.expect(name, line, text)
		case ".":
			if extra, err := stage.peer(name).read(); err == nil || errors.Is(err, os.ErrDeadlineExceeded) {
				stage.Fatalf("%s: the connection is still open: %.200v, %v", line, extra, err)
			}
			fallthrough
		case "-":
			_ = stage.peer(name).Close()
			delete(stage.peers, name)
		}
	}
}

func (stage *stage) peer(name string) *peer {
	stage.Helper()
	if stage.peers[name] == nil {
		connection, err := net.Dial("tcp", stage.broker.Address)
		if err != nil {
			stage.Fatal(err)
		}
		stage.Cleanup(func() { _ = connection.Close() })
		stage.peers[name] = &peer{connection, bufio.NewReader(connection)}
	}
	return stage.peers[name]
}

func splitStep(text string) (words []string, body string, hasBody bool) {
	head, body, hasBody := strings.Cut(text, " |")
	for word := range strings.FieldsSeq(head) {
		words = append(words, strings.ReplaceAll(word, "~", " "))
	}
	return words, strings.TrimPrefix(body, " "), hasBody
}

func (stage *stage) write(name, text string) {
	stage.Helper()
	words, body, _ := splitStep(text)
	head := variablePattern.ReplaceAllStringFunc(strings.Join(words, "\n"), func(variable string) string { return stage.variables[variable] })
	stage.writeRaw(name, head+"\n\n"+body+"\x00")
}

func (stage *stage) writeRaw(name, data string) {
	stage.Helper()
	to := stage.peer(name)
	_ = to.SetWriteDeadline(time.Now().Add(patience))
	if _, err := io.WriteString(to, data); err != nil {
		stage.Fatal(err)
	}
}

func (stage *stage) next(name string) received {
	stage.Helper()
	got, err := stage.peer(name).read()
	if err != nil {
		stage.Fatalf("%s: %v\n%s", name, err, stage.broker.Log())
	}
	return got
}

func (stage *stage) expect(name, line, text string) {
	stage.Helper()
	got, err := stage.peer(name).read()
	words, body, hasBody := splitStep(text)
	matches := err == nil && got.command == words[0] && (!hasBody || got.body == body)
	for _, word := range words[1:] {
		header, want, _ := strings.Cut(word, ":")
		value, found := got.header(strings.TrimPrefix(header, "!"))
		if strings.HasPrefix(want, "$") {
			if stage.variables[want] == "" {
				stage.variables[want] = value
			}
			want = stage.variables[want]
		}
		switch {
		case strings.HasPrefix(header, "!"):
			matches = matches && !found
		case strings.HasPrefix(want, "*"):
			matches = matches && found && strings.Contains(value, strings.Trim(want, "*"))
		default:
			matches = matches && found && value == want
		}
	}
	if !matches {
		stage.Fatalf("%.300s\ngot %.300q, error %v\nvariables %v\n%s", line, got, err, stage.variables, stage.broker.Log())
	}
}

// awaitQueue waits until a queue has that many consumers and messages, unacked ones included.
func (stage *stage) awaitQueue(name string, consumers, messages int) {
	stage.Helper()
	brokertest.Eventually(stage.T, "the queue "+name, func() bool {
		for _, queue := range stage.broker.Core.Queues() {
			if queue.Name == name {
				return queue.Consumers == consumers && queue.Messages == int64(messages)
			}
		}
		return false
	})
}

func (stage *stage) restart() {
	stage.broker.Restart()
	clear(stage.peers)
}

// peer reads frames without the broker's parser, and leaves escapes as they are.
type peer struct {
	net.Conn
	reader *bufio.Reader
}

type received struct {
	command string
	lines   []string
	body    string
}

func (frame received) header(name string) (string, bool) {
	for _, line := range frame.lines {
		if value, found := strings.CutPrefix(line, name+":"); found {
			return value, true
		}
	}
	return "", false
}

func (peer *peer) read() (received, error) {
	_ = peer.SetReadDeadline(time.Now().Add(patience))
	return readFrame(peer.reader)
}

func readFrame(reader *bufio.Reader) (got received, err error) {
	for {
		line, err := reader.ReadString('\n')
		if err != nil {
			return got, errors.Join(err, unfinished(got.command+line))
		}
		if line = line[:len(line)-1]; got.command == "" {
			got.command = line
		} else if line == "" {
			break
		} else {
			got.lines = append(got.lines, line)
		}
	}
	digits, counted := got.header("content-length")
	length, _ := strconv.Atoi(digits)
	body := make([]byte, length)
	if _, err := io.ReadFull(reader, body); err != nil {
		return got, errors.Join(err, errMalformed)
	}
	rest, err := reader.ReadString(0)
	if err != nil || counted && rest != "\x00" {
		return got, errors.Join(err, errMalformed)
	}
	got.body = string(body) + rest[:len(rest)-1]
	return got, nil
}

var errMalformed = errors.New("the frame is cut short or runs over its length")

func unfinished(start string) error {
	if start == "" {
		return nil
	}
	return errMalformed
}
