package engine

import (
	"bytes"
	"math"

	"github.com/trivium-mq/trivium/protocols/amqp/wire"
)

// outgoingWindow is what we state; the peer's incoming window is the real bound.
const outgoingWindow = math.MaxInt32

// Session numbers the frames and deliveries of its links. Our counters start at
// zero, which some clients rely on; the peer's start anywhere, and all of them wrap.
type Session struct {
	connection           *Connection
	channel, peerChannel uint16
	// begun is set by the peer's begin. After ended, only the peer's end counts.
	begun, ended bool

	nextIncomingID uint32
	incomingWindow uint32
	nextOutgoingID uint32
	// peerWindow is how many more transfer frames the peer takes.
	peerWindow uint32

	links         numbering[Link]
	peerLinks     map[uint32]*Link
	recentLink    *Link
	peerHandleMax uint32
	// offered holds the links that we started and the peer has not yet answered.
	offered map[linkName]*Link

	unsettled unsettled
}

// Begin starts a session from our end. Links may be attached to it at once.
func (connection *Connection) Begin() *Session { return connection.begin(nil) }

func (connection *Connection) begin(peerChannel *uint16) *Session {
	session := &Session{
		connection: connection, incomingWindow: connection.limits.WindowFrames, peerLinks: map[uint32]*Link{},
	}
	session.channel = uint16(connection.sessions.add(session))
	begin := wire.Begin{
		RemoteChannel: peerChannel, IncomingWindow: session.incomingWindow, OutgoingWindow: outgoingWindow,
		HandleMax: uint32(connection.limits.MaxLinks - 1),
	}
	output := connection.output()
	*output = begin.Append(*output, session.channel)
	return session
}

func (connection *Connection) receiveBegin(channel uint16, begin *wire.Begin) *wire.Error {
	var session *Session
	switch most := min(connection.limits.MaxSessions, int(connection.peerChannelMax)+1); {
	case connection.peerSessions[channel] != nil:
		return wire.Errorf(wire.IllegalState, "channel %d already has a session", channel)
	case begin.RemoteChannel != nil:
		if session = connection.sessions.get(uint32(*begin.RemoteChannel)); session == nil || session.begun {
			return wire.Errorf(wire.IllegalState, "no begin on channel %d awaits an answer", *begin.RemoteChannel)
		}
	case connection.sessions.count() >= most:
		return wire.Errorf(wire.ResourceLimitExceeded, "this connection may have at most %d sessions", most)
	default:
		session = connection.begin(&channel)
	}
	session.begun, session.peerChannel = true, channel
	session.nextIncomingID, session.peerWindow, session.peerHandleMax = begin.NextOutgoingID, begin.IncomingWindow, begin.HandleMax
	connection.peerSessions[channel] = session
	return nil
}

// End ends the session and its links.
func (session *Session) End(failure *wire.Error) {
	session.sendEnd(failure)
	session.finish(Ending{Error: failure})
}

func (session *Session) sendEnd(failure *wire.Error) {
	if !session.ended {
		output := session.connection.output()
		*output = (&wire.End{Error: session.connection.fit(failure)}).Append(*output, session.channel)
	}
}

func (session *Session) receiveEnd(end *wire.End) {
	connection := session.connection
	session.sendEnd(nil)
	connection.sessions.remove(uint32(session.channel))
	delete(connection.peerSessions, session.peerChannel)
	connection.recentSession = nil
	session.finish(Ending{ByPeer: true, Error: end.Error})
}

func (session *Session) finish(ending Ending) {
	if session.ended {
		return
	}
	session.ended = true
	session.connection.linkCount -= session.links.count()
	for link := range session.links.all() {
		link.finish(ending)
	}
}

func (session *Session) sendFlow(link *Link) {
	session.incomingWindow = session.connection.limits.WindowFrames
	flow := wire.Flow{
		NextIncomingID: session.nextIncomingID, HasNextIncomingID: session.begun, IncomingWindow: session.incomingWindow,
		NextOutgoingID: session.nextOutgoingID, OutgoingWindow: outgoingWindow,
	}
	if link != nil {
		flow.HasHandle, flow.Handle = true, link.handle
		flow.HasDeliveryCount, flow.DeliveryCount = link.role == wire.Sender || link.peerAttached, link.deliveryCount
		flow.HasLinkCredit, flow.LinkCredit, flow.Drain = true, link.credit, link.drain
	}
	output := session.connection.output()
	*output = flow.Append(*output, session.channel)
}

func (session *Session) receiveFlow(flow *wire.Flow) {
	wasShut := session.peerWindow == 0
	session.peerWindow = remaining(flow.NextIncomingID, flow.IncomingWindow, session.nextOutgoingID)
	if flow.HasHandle {
		if link := session.find(flow.Handle); link != nil && !link.ended {
			link.receiveFlow(flow)
		}
	} else if flow.Echo {
		session.sendFlow(nil)
	}
	if wasShut && session.peerWindow > 0 {
		for link := range session.links.all() {
			if link.role == wire.Sender && link.Handler != nil && !link.ended && (link.credit > 0 || link.midDelivery) {
				link.Handler.Flowed()
			}
		}
	}
}

// remaining returns what is left of an allowance that the peer gave when its count
// was seen, now that ours is current.
func remaining(seen, allowance, current uint32) uint32 {
	inFlight := max(int32(current-seen), 0)
	return allowance - min(uint32(inFlight), allowance)
}

// find returns the link with the peer's handle. If there is none, it ends the session.
func (session *Session) find(handle uint32) *Link {
	if link := session.recentLink; link != nil && link.peerHandle == handle {
		return link
	}
	session.recentLink = session.peerLinks[handle]
	if session.recentLink == nil {
		session.End(wire.Errorf(wire.UnattachedHandle, "handle %d has no link", handle))
	}
	return session.recentLink
}

func (session *Session) receiveTransfer(transfer *wire.Transfer, payload []byte) *wire.Error {
	session.nextIncomingID++
	if session.incomingWindow--; session.incomingWindow <= session.connection.limits.WindowFrames/2 {
		session.sendFlow(nil)
	}
	if link := session.find(transfer.Handle); link != nil && !link.ended {
		return link.receiveTransfer(transfer, payload)
	}
	return nil
}

func (session *Session) receiveDisposition(disposition *wire.Disposition) {
	// We keep nothing of what we received, so its sender has nothing to tell us.
	if disposition.Role == wire.Sender || (!disposition.Settled && disposition.State.Outcome == 0) {
		return
	}
	for entry := range session.unsettled.between(disposition.First, disposition.Last) {
		link, delivery := entry.link, Sent{ID: uint32(entry.id), Cookie: entry.cookie}
		if link.Handler.Disposed(delivery, &disposition.State, disposition.Settled) || disposition.Settled {
			session.unsettled.forget(entry)
		}
	}
	session.unsettled.closeGaps()
}

// dispose adds a delivery to the disposition being gathered, or starts another. A
// range never wraps, because several clients cannot loop over one that does.
func (session *Session) dispose(role wire.Role, id uint32, settled bool, state *wire.State) {
	connection := session.connection
	batch := &connection.batch
	if connection.batchSession == session && id == batch.Last+1 && id != 0 && batch.Role == role && batch.Settled == settled &&
		state.Outcome == wire.Accepted && batch.State.Outcome == wire.Accepted && bytes.Equal(state.Transaction, batch.State.Transaction) {
		batch.Last = id
		return
	}
	connection.Flush()
	connection.batchSession = session
	*batch = wire.Disposition{Role: role, First: id, Last: id, Settled: settled, State: *state}
	batch.State.Error = connection.fit(state.Error)
}
