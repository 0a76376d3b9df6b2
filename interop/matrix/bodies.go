package matrix

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"strconv"

	"github.com/trivium-mq/trivium/interop/drivers"
)

func textBody(cell *cell) {
	cell.pass(text(" two lines,\r\nwith a colon: and a backslash \\n\n"))
}

func binaryBody(cell *cell) {
	body := make([]byte, 256)
	for index := range body {
		body[index] = byte(index)
	}
	cell.pass(binary(body))
}

func emptyBody(cell *cell) {
	pass := cell.channel(cell.topic("news"))
	pass(text(""))
	pass(binary(nil))
}

func nonASCII(cell *cell) {
	cell.channel(cell.topic("größe.温度"))(text("Grüße, 世界, мир 🌍"))
}

func bodyType(cell *cell) {
	pass := cell.channel(cell.topic("news"))
	for _, message := range []drivers.Message{text("text"), binary([]byte("bytes")), text(""), binary(nil)} {
		received := pass(message)
		if received.Text == nil {
			cell.failf("%s does not say whether a body is text", cell.receiver.Name)
		}
		// An MQTT 3 sender cannot say, so all that it sends is bytes.
		want := message.Text != nil && cell.sender.protocol.lacks[fields] == ""
		same(cell, fmt.Sprintf("the text mark of %q", message.Body), *received.Text, want)
	}
}

func largeBody(cell *cell) {
	// Past 1 MiB, the largest frame that any of the clients takes, and no multiple of a chunk size.
	body := make([]byte, 1<<20+13)
	_, _ = rand.NewChaCha8([32]byte{}).Read(body) // Never fails.
	topic := cell.topic("news")
	receiver := cell.connect(cell.receiver).subscribe(topic)
	cell.connect(cell.sender).send(topic, binary(body), text("small"))
	received := receiver.receive()
	same(cell, "the body's length", len(received.Body), len(body))
	if !bytes.Equal(received.Body, body) {
		cell.failf("the body has the right length and the wrong bytes")
	}
	receiver.expect("small")
}

func order(cell *cell) {
	var bodies []string
	for number := range 100 {
		bodies = append(bodies, strconv.Itoa(number))
	}
	topic := cell.topic("news")
	receiver := cell.connect(cell.receiver).subscribe(topic)
	cell.connect(cell.sender).send(topic, texts(bodies...)...)
	receiver.expect(bodies...)
}

func wildcard(cell *cell) {
	receiver := cell.connect(cell.receiver).subscribe(cell.topic("*.heat.#"))
	sender := cell.connect(cell.sender)
	for _, name := range []string{"hall.heat.1", "hall.light.1", "hall.east.heat.1", "roof.heat.2.peak"} {
		sender.send(cell.topic(name), text(name))
	}
	receiver.expect("hall.heat.1", "roof.heat.2.peak")
}
