package wire

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"strconv"
	"strings"
)

var (
	errMalformedFrame = errors.New("the broker sent a malformed STOMP frame")
	escapeHeader      = strings.NewReplacer(`\`, `\\`, ":", `\c`, "\n", `\n`, "\r", `\r`).Replace
)

// Frame is a STOMP frame that was read. Its slices last until the next read.
type Frame struct {
	Command []byte
	Body    []byte
	// headers has each line with the line feed before it.
	headers []byte
	ack     []byte
}

// Header returns a header's value as it was on the wire, or "".
func (frame *Frame) Header(name string) string {
	_, rest, _ := bytes.Cut(frame.headers, []byte("\n"+name+":"))
	value, _, _ := bytes.Cut(rest, []byte("\n"))
	return string(bytes.TrimSuffix(value, []byte("\r")))
}

// Is reports whether the frame has that command.
func (frame *Frame) Is(command string) bool {
	return string(frame.Command) == command
}

// STOMPClient is a STOMP 1.2 connection, frame by frame.
type STOMPClient struct {
	*socket
}

// DialSTOMP connects, with no heart-beats.
func DialSTOMP(ctx context.Context, endpoint Endpoint) (*STOMPClient, error) {
	opened, err := dial(ctx, endpoint.Address)
	if err != nil {
		return nil, err
	}
	client := &STOMPClient{opened}
	headers := []string{"accept-version:1.2", "host:/", "client-id:" + endpoint.clientID()}
	if endpoint.User != "" {
		headers = append(headers, "login:"+endpoint.User, "passcode:"+endpoint.Password)
	}
	client.Stage("CONNECT", nil, headers...)
	if err := client.Expect("CONNECTED"); err != nil {
		client.Cut()
		return nil, err
	}
	return client, nil
}

// Stage adds a frame to the output. Each header is "name:value", already escaped.
func (c *STOMPClient) Stage(command string, body []byte, headers ...string) {
	c.output = append(c.output, command...)
	for _, header := range headers {
		c.output = append(append(c.output, '\n'), header...)
	}
	if body != nil {
		c.output = strconv.AppendInt(append(c.output, "\ncontent-length:"...), int64(len(body)), 10)
	}
	c.output = append(append(append(c.output, "\n\n"...), body...), 0)
}

// Expect waits for a frame with that command, and skips any others.
func (c *STOMPClient) Expect(command string) error {
	var frame Frame
	for {
		if err := c.Read(&frame); err != nil || frame.Is(command) {
			return err
		}
	}
}

// Read waits for the next frame. An ERROR frame is an error.
func (c *STOMPClient) Read(frame *Frame) error {
	return c.readFrame(frame, nil)
}

// readFrame sends a MESSAGE's body to large, unless that is nil.
func (c *STOMPClient) readFrame(frame *Frame, large io.Writer) error {
	for {
		input := c.buffered()
		if len(input) > 0 && (input[0] == '\n' || input[0] == '\r') {
			c.start++
			continue
		}
		headBytes, bodyBytes := parseHead(frame, input)
		if headBytes > 0 && bodyBytes < 0 {
			bodyBytes = bytes.IndexByte(input[headBytes:], 0)
		}
		size := headBytes + bodyBytes + 1
		switch {
		case headBytes == 0 || bodyBytes < 0:
			size = len(input) + 1
		case large != nil && frame.Is("MESSAGE"):
			*frame = Frame{Command: []byte("MESSAGE"), ack: bytes.Clone(frame.ack)}
			c.start += headBytes
			if err := c.copyInput(large, bodyBytes); err != nil {
				return err
			}
			return c.takeTerminator()
		case size <= len(input):
			frame.Body = input[headBytes : size-1]
			c.start += size - 1
			if frame.Is("ERROR") {
				return fmt.Errorf("the broker sent ERROR %q %.200q", frame.Header("message"), frame.Body)
			}
			return c.takeTerminator()
		}
		if _, err := c.peek(size); err != nil {
			return err
		}
	}
}

func (c *STOMPClient) takeTerminator() error {
	last, err := c.take(1)
	if err == nil && last[0] != 0 {
		return errMalformedFrame
	}
	return err
}

// parseHead returns a headBytes of 0 while the head is incomplete, and a
// bodyBytes of -1 if it has no content-length.
func parseHead(frame *Frame, input []byte) (headBytes, bodyBytes int) {
	*frame = Frame{}
	bodyBytes = -1
	for position := 0; ; {
		length := bytes.IndexByte(input[position:], '\n')
		if length < 0 {
			return 0, -1
		}
		line := input[position : position+length]
		if length > 0 && line[length-1] == '\r' {
			line = line[:length-1]
		}
		switch {
		case position == 0:
			frame.Command = line
		case len(line) == 0:
			frame.headers = input[len(frame.Command):position]
			return position + length + 1, bodyBytes
		case frame.ack == nil && len(line) > 4 && string(line[:4]) == "ack:":
			frame.ack = line[4:]
		case bodyBytes < 0 && len(line) > 15 && string(line[:15]) == "content-length:":
			if number, err := strconv.ParseUint(string(line[15:]), 10, 40); err == nil {
				bodyBytes = int(number)
			}
		}
		position += length + 1
	}
}

// Close sends DISCONNECT and waits for its receipt.
func (c *STOMPClient) Close() {
	c.Stage("DISCONNECT", nil, "receipt:bye")
	c.leave(func() {
		var frame Frame
		for c.Read(&frame) == nil {
			if frame.Is("RECEIPT") && frame.Header("receipt-id") == "bye" {
				return
			}
		}
	})
}

type stompProducer struct {
	*STOMPClient
	// head is the start of every SEND, up to the value of content-length.
	head      []byte
	receipts  bool
	sent      int64
	confirmed int64
}

func openSTOMPProducer(ctx context.Context, link Link) (Producer, error) {
	client, err := DialSTOMP(ctx, link.Endpoint)
	if err != nil {
		return nil, err
	}
	lines := append([]string{"SEND", "destination:" + escapeHeader(link.Destination)}, link.Headers...)
	if link.Durable {
		lines = append(lines, "persistent:true")
	}
	head := strings.Join(append(lines, "content-length:"), "\n")
	return &stompProducer{STOMPClient: client, head: []byte(head), receipts: !link.Unacked}, nil
}

func (p *stompProducer) begin(bodyBytes int64) {
	output := strconv.AppendInt(append(p.output, p.head...), bodyBytes, 10)
	if p.sent++; p.receipts {
		output = strconv.AppendInt(append(output, "\nreceipt:"...), p.sent, 10)
	}
	output = append(output, "\n\n"...)
	p.output = output
}

func (p *stompProducer) Send(head, rest []byte) error {
	p.begin(int64(len(head) + len(rest)))
	p.output = append(append(append(p.output, head...), rest...), 0)
	return p.flushBatch()
}

func (p *stompProducer) Stream(body io.Reader, size int64) error {
	p.begin(size)
	if err := p.copyOutput(body, size); err != nil {
		return err
	}
	p.output = append(p.output, 0)
	return p.Flush()
}

func (p *stompProducer) Await(count int64) (int64, error) {
	var answer Frame
	// A line feed may follow the last frame.
	for p.confirmed < count || len(p.buffered()) > len("\r\n") {
		if err := p.Read(&answer); err != nil {
			return p.confirmed, err
		}
		if answer.Is("RECEIPT") {
			p.confirmed++
		}
	}
	return p.confirmed, nil
}

type stompConsumer struct {
	*STOMPClient
	acks   bool
	latest Frame
}

func openSTOMPConsumer(ctx context.Context, link Link) (Consumer, error) {
	client, err := DialSTOMP(ctx, link.Endpoint)
	if err != nil {
		return nil, err
	}
	headers := append([]string{"id:0", "destination:" + escapeHeader(link.Destination), "receipt:subscribed"}, link.Headers...)
	if !link.Unacked {
		// RabbitMQ counts its window in messages. Artemis's is in bytes, and is lifted.
		headers = append(headers, "ack:client-individual", "prefetch-count:"+strconv.Itoa(link.Window), "consumer-window-size:-1")
	}
	client.Stage("SUBSCRIBE", nil, headers...)
	if err := client.awaitSubscription(); err != nil {
		client.Cut()
		return nil, err
	}
	return &stompConsumer{STOMPClient: client, acks: !link.Unacked}, nil
}

// awaitSubscription takes a message, which it leaves unread, as proof too.
func (c *STOMPClient) awaitSubscription() error {
	for {
		first, err := c.peek(1)
		switch {
		case err != nil || first[0] == 'M':
			return err
		case first[0] != '\n' && first[0] != '\r':
			return c.Expect("RECEIPT")
		}
		c.start++
	}
}

func (c *stompConsumer) Next() ([]byte, error) {
	err := c.Copy(nil)
	return c.latest.Body, err
}

func (c *stompConsumer) Copy(to io.Writer) error {
	for {
		if err := c.readFrame(&c.latest, to); err != nil || c.latest.Is("MESSAGE") {
			return err
		}
	}
}

func (c *stompConsumer) Ack() {
	if c.acks {
		c.output = append(append(append(c.output, "ACK\nid:"...), c.latest.ack...), "\n\n\x00"...)
	}
}
