package amqp

import (
	"errors"
	"slices"
	"time"

	"github.com/trivium-mq/trivium/protocols"
	"github.com/trivium-mq/trivium/protocols/amqp/engine"
	"github.com/trivium-mq/trivium/protocols/amqp/wire"
)

// Two Triviums talk over a pair of links, one each way, whose deliveries are the
// pieces of one stream. docs/bridges.md describes what is in it.
const (
	peerCapability wire.Symbol = "trivium:link"
	// The dialer states the versions that it knows, and the other's link has the one chosen.
	versionProperty       wire.Symbol = "trivium:link-version"
	oldestVersionProperty wire.Symbol = "trivium:oldest-link-version"
	idleProperty          wire.Symbol = "trivium:idle-milliseconds"

	linkVersion uint32 = 1

	// maxPeerIdleTimeout is the longest connection-ttl.
	maxPeerIdleTimeout = 24 * time.Hour

	pieceBytes = maxFrameBytes - 1<<10
	pipeCredit = 32
	// keptPipeBytes is the most that a pipe keeps in an empty buffer.
	keptPipeBytes = 1 << 20
)

// pipeLinks is the handler of both links.
type pipeLinks struct {
	connection *connection
	pipe       *protocols.Pipe
	in, out    *engine.Link
	// unsent is the end of buffer.
	buffer, unsent []byte
}

func (protocol *protocol) AcceptPipes(accept func(*protocols.Pipe)) { protocol.acceptPeer = accept }

// attachPipe deals with an attach if it is for a pipe. The dialer starts the link
// on which it sends, and we then start the other.
func (connection *connection) attachPipe(transport *engine.Link, request *wire.Attach) (dealtWith bool) {
	accept := connection.protocol.acceptPeer
	if links, answered := transport.Handler.(*pipeLinks); answered {
		links.start(accept)
		return true
	}
	if !slices.Contains(request.Desired, peerCapability) {
		return false
	}
	newest, _ := request.Properties.Get(string(versionProperty)).(uint32)
	oldest, _ := request.Properties.Get(string(oldestVersionProperty)).(uint32)
	switch {
	case accept == nil || connection.client.Identity() == nil:
		transport.Detach(true, wire.Errorf(wire.NotImplemented, "this broker takes no links from others"))
	case connection.flushPeer != nil || request.Role != wire.Sender:
		transport.Detach(true, wire.Errorf(wire.IllegalState, "a broker starts one link on a connection, as its sender"))
	case oldest > linkVersion || newest < linkVersion:
		transport.Detach(true, wire.Errorf(wire.NotImplemented,
			"link versions %d to %d were asked for, and this broker knows version %d; upgrade the older broker", oldest, newest, linkVersion))
	default:
		if milliseconds, _ := request.Properties.Get(string(idleProperty)).(uint32); milliseconds > 0 {
			connection.peerIdleTimeout = min(time.Duration(milliseconds)*time.Millisecond, maxPeerIdleTimeout)
			connection.transport.SetIdleTimeout(connection.peerIdleTimeout)
		}
		links := connection.newPipeLinks()
		links.answer(transport, request)
		links.out = transport.Session().Attach(pipeAttach(nil), links)
	}
	return true
}

func (connection *connection) newPipeLinks() *pipeLinks {
	links := &pipeLinks{connection: connection}
	connection.flushPeer = links.flush
	return links
}

func pipeAttach(properties wire.Map) wire.Attach {
	return wire.Attach{
		Name: string(peerCapability), Role: wire.Sender, SendMode: wire.SendSettled, Source: new(wire.Terminus), Target: new(wire.Terminus),
		Desired: []wire.Symbol{peerCapability}, Properties: append(properties, wire.Pair{Key: versionProperty, Value: linkVersion}),
	}
}

func (links *pipeLinks) answer(transport *engine.Link, request *wire.Attach) {
	links.in, transport.Handler = transport, links
	reply := answer(request)
	reply.Offered = []wire.Symbol{peerCapability}
	transport.Attach(reply)
}

func (links *pipeLinks) start(owner func(*protocols.Pipe)) {
	links.pipe = protocols.NewPipe(links.connection.transport, links.connection.client)
	owner(links.pipe)
}

func (links *pipeLinks) flush() {
	connection, pipe := links.connection, links.pipe
	if pipe == nil {
		return
	}
	// The error comes first, so that all that was written before it is seen.
	err := pipe.Err()
	pipe.SetIdentity(connection.client.Identity())
	short := links.in.Credit() <= pipeCredit/2
	if unread := pipe.Unread(short); short && unread <= pipeCredit/4 {
		links.in.Grant(uint32(pipeCredit-unread), false)
	}
	for links.out.CanTransfer() && connection.transport.Writable() {
		if len(links.unsent) == 0 {
			if cap(links.buffer) > keptPipeBytes {
				links.buffer = nil
			}
			links.buffer = pipe.Departing(links.buffer)
			if links.unsent = links.buffer; len(links.unsent) == 0 {
				break
			}
		}
		piece := engine.Outgoing{Body: links.unsent[:min(len(links.unsent), pieceBytes)], Settled: true}
		length := len(piece.Body)
		links.out.Transfer(&piece)
		links.unsent = links.unsent[length-len(piece.Body):]
	}
	if err != nil {
		connection.engine.Close(wire.Errorf(wire.ConnectionForced, "%v", err))
	}
}

func (links *pipeLinks) Transferred(part *engine.Part) {
	if !part.First || !part.Last || part.Aborted || links.pipe == nil {
		links.connection.engine.Close(wire.Errorf(wire.IllegalState, "a delivery between brokers must be one frame"))
		return
	}
	links.pipe.Arrived(part.Payload)
}

func (*pipeLinks) Flowed() {}

func (*pipeLinks) Disposed(engine.Sent, *wire.State, bool) bool { return true }

func (links *pipeLinks) Detached(ending engine.Ending) {
	if links.pipe != nil {
		links.pipe.Close(reasonOf(ending))
	}
	links.connection.engine.Close(ending.Error)
}

func reasonOf(ending engine.Ending) error {
	switch {
	case ending.Error == nil:
		return errors.New("the other broker closed the link")
	case ending.Error.Description == "":
		return ending.Error
	}
	return errors.New(ending.Error.Description)
}
