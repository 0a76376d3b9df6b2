package wire

import (
	"bytes"
	"io"
	"net"
	"slices"
	"testing"
	"testing/iotest"
)

// replay is a connection that reads a recording and discards what is written.
type replay struct {
	net.Conn
	recording io.Reader
}

func (r replay) Read(into []byte) (int, error) { return r.recording.Read(into) }
func (replay) Write(data []byte) (int, error)  { return len(data), nil }

func consumerOf(protocol Protocol, recording io.Reader) Consumer {
	opened := &socket{conn: replay{recording: recording}, input: make([]byte, firstInputBytes)}
	switch protocol {
	case MQTT:
		return &mqttConsumer{MQTTClient: &MQTTClient{socket: opened}}
	case STOMP:
		return &stompConsumer{STOMPClient: &STOMPClient{opened}, acks: true}
	}
	return &amqpConsumer{amqpClient: &amqpClient{socket: opened}}
}

// recordings each deliver the body twice, in different ways.
func recordings(body string) map[Protocol][]byte {
	publisher := &MQTTClient{socket: new(socket)}
	publisher.Stage(&Packet{Type: Publish, Topic: []byte("t"), Payload: []byte(body)})
	publisher.Stage(&Packet{Type: Publish, QoS: 1, ID: 7, Topic: []byte("t"), Payload: []byte(body)})

	frames := &STOMPClient{&socket{output: []byte("\r\nMESSAGE\r\nack:1\r\n\r\n" + body + "\x00\n")}}
	frames.Stage("MESSAGE", []byte(body), "subscription:0", "message-id:2", "destination:/queue/q", "ack:2")

	sender := &amqpClient{socket: new(socket)}
	transfer := func(more bool, payload []byte) {
		sender.stageFrame(0, append(composite(amqpTransfer, unsigned(0), unsigned(1), blob("tag"), unsigned(0), boolean(false), boolean(more)), payload...))
	}
	header := composite(amqpHeader, boolean(true))
	transfer(false, slices.Concat(header, value{0, 0x53, amqpData}, blob(body)))
	split := slices.Concat(header, value{0, 0x53, amqpValue}, text(body))
	transfer(true, split[:len(header)+2])
	transfer(false, split[len(header)+2:])
	return map[Protocol][]byte{MQTT: publisher.output, STOMP: frames.output, AMQP: sender.output}
}

// bodiesIn reads until the first error.
func bodiesIn(protocol Protocol, recording io.Reader, streamed bool) (bodies []string) {
	consumer := consumerOf(protocol, recording)
	for {
		var body []byte
		var err error
		if streamed {
			var copied bytes.Buffer
			err = consumer.Copy(&copied)
			body = copied.Bytes()
		} else {
			body, err = consumer.Next()
		}
		if err != nil {
			return bodies
		}
		bodies = append(bodies, string(body))
		consumer.Ack()
	}
}

func TestInputMayBeSplitAnywhere(t *testing.T) {
	body := string(bytes.Repeat([]byte("body\n"), 300))
	for protocol, recording := range recordings(body) {
		for _, streamed := range []bool{false, true} {
			for _, reader := range []io.Reader{bytes.NewReader(recording), iotest.OneByteReader(bytes.NewReader(recording))} {
				if got := bodiesIn(protocol, reader, streamed); !slices.Equal(got, []string{body, body}) {
					t.Errorf("%s, streamed %v: got %.20q", protocol, streamed, got)
				}
			}
		}
	}
}

func FuzzConsumers(f *testing.F) {
	for _, recording := range recordings("body") {
		f.Add(recording, false)
		f.Add(recording, true)
	}
	f.Fuzz(func(t *testing.T, recording []byte, streamed bool) {
		for _, protocol := range []Protocol{AMQP, MQTT, STOMP} {
			whole := bodiesIn(protocol, bytes.NewReader(recording), streamed)
			if split := bodiesIn(protocol, iotest.OneByteReader(bytes.NewReader(recording)), streamed); !slices.Equal(whole, split) {
				t.Errorf("%s: %q when whole, %q when split", protocol, whole, split)
			}
		}
	})
}

func BenchmarkConsumers(b *testing.B) {
	for protocol, recording := range recordings(string(bytes.Repeat([]byte("b"), 256))) {
		b.Run(string(protocol), func(b *testing.B) {
			batch := bytes.Repeat(recording, 100)
			consumer := consumerOf(protocol, endless{batch, bytes.NewReader(batch)})
			for b.Loop() {
				if _, err := consumer.Next(); err != nil {
					b.Fatal(err)
				}
				consumer.Ack()
			}
		})
	}
}

type endless struct {
	batch []byte
	rest  *bytes.Reader
}

func (e endless) Read(into []byte) (int, error) {
	if e.rest.Len() == 0 {
		e.rest.Reset(e.batch)
	}
	return e.rest.Read(into)
}
