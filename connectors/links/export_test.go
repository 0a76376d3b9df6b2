package links

import (
	"github.com/trivium-mq/trivium/core/envelope"
	"github.com/trivium-mq/trivium/protocols"
)

// Load is how a peer's message is read.
func Load(codecs []envelope.Codec, stored []byte) (*envelope.Envelope, error) {
	return load(&envelope.Loader{Codecs: codecs}, stored, true)
}

// Feed plays a peer that greets a service and then sends some bytes, in two pieces.
func (links *Links) Feed(pipe *protocols.Pipe, service string, data []byte) {
	peer := links.newPeer(pipe, links.services[service])
	hello, opened := `{"node":"other","hello":"e30="}`, `{"name":"bridge \"\" \"\" false"}`
	pipe.Arrived(appendItem(appendItem(nil, greetingItem, 0, []byte(hello)), openItem, 1, []byte(opened)))
	_ = peer.client.Assume(peer.Identity())
	_ = pipe.Read(peer.receive)
	peer.client.Run()
	_ = peer.receive(data[:len(data)/2])
	pipe.Arrived(data[len(data)/2:])
	pipe.Close(ErrLost)
	peer.run()
}

// Items are some that a forwarder and a mirror might send of a message.
func Items(stored []byte) (forwarded, mirrored []byte) {
	forwarded = appendItem(nil, messageItem, 1, []byte{4, 0}, stored)
	forwarded = appendItem(forwarded, largeItem, 1, []byte{4, 1, 2}, stored)
	forwarded = appendItem(appendItem(forwarded, chunkItem, 1, []byte("hi")), releaseItem, 1, []byte{2})
	sent := update{definition: []byte(`{"version":1,"address":"q"}`), spans: spans{everything}, offers: []offer{{stored: stored}}}
	mirrored = appendItem(nil, callItem, 1, appendBytes(appendNumbers(mirrorCall(bodyCall, "r"), 4, 0, 0), stored))
	return forwarded, appendItem(mirrored, callItem, 2, sent.append(mirrorCall(updateCall, "q")))
}

// BodyCall is a mirror's, with the last part of a body or with one that a byte more must follow.
func BodyCall(queue string, sequence uint64, head, part []byte, last bool) []byte {
	leftBytes := uint64(1)
	if last {
		leftBytes = 0
	}
	return append(appendBytes(appendNumbers(mirrorCall(bodyCall, queue), 4, sequence, leftBytes), head), part...)
}

// DropCall is a mirror's.
func DropCall(queue string) []byte { return mirrorCall(dropCall, queue) }
