package engine

import "github.com/trivium-mq/trivium/protocols/amqp/wire"

// LinkHandler hears of a link's events. What it is passed is valid only during
// the call.
type LinkHandler interface {
	// Transferred passes a receiving link one frame of a delivery.
	Transferred(part *Part)
	// Flowed says that the link's credit or drain flag has changed, or that its
	// session's window has reopened.
	Flowed()
	// Disposed passes a sending link the outcome or the settlement of a delivery,
	// and returns whether that is the last that it wants to hear of it. It may
	// not call Transfer.
	Disposed(delivery Sent, state *wire.State, settled bool) (done bool)
	// Detached is the last event. If the peer detached the link, the handler answers
	// with Link.Detach, now or later; in any other case that call does nothing.
	Detached(ending Ending)
}

type linkName struct {
	name string
	role wire.Role
}

// Link is our end of a link. Once it has ended, its methods do nothing.
type Link struct {
	// Handler must be set by the time that Handler.Attached returns.
	Handler LinkHandler

	session            *Session
	name               string
	role               wire.Role
	handle, peerHandle uint32

	attached, peerAttached bool
	detached, peerDetached bool
	ended                  bool

	deliveryCount uint32
	credit        uint32
	drain         bool
	midDelivery   bool

	unsettledCount int
	// received describes the delivery that is arriving.
	received Part
}

// Attach starts a link from our end.
func (session *Session) Attach(attach wire.Attach, handler LinkHandler) *Link {
	link := session.addLink(attach.Name, attach.Role)
	link.Handler = handler
	if session.offered == nil {
		session.offered = map[linkName]*Link{}
	}
	session.offered[linkName{link.name, link.role}] = link
	link.Attach(attach)
	return link
}

func (session *Session) addLink(name string, role wire.Role) *Link {
	link := &Link{session: session, name: name, role: role}
	link.handle = session.links.add(link)
	session.connection.linkCount++
	return link
}

func (session *Session) receiveAttach(attach *wire.Attach) *wire.Error {
	connection := session.connection
	name := linkName{attach.Name, !attach.Role}
	link := session.offered[name]
	switch {
	case session.peerLinks[attach.Handle] != nil:
		session.End(wire.Errorf(wire.HandleInUse, "handle %d already has a link", attach.Handle))
		return nil
	case link != nil:
		delete(session.offered, name)
	case connection.linkCount >= connection.limits.MaxLinks:
		return wire.Errorf(wire.ResourceLimitExceeded, "a connection may have at most %d links", connection.limits.MaxLinks)
	case int64(session.links.count()) > int64(session.peerHandleMax):
		session.End(wire.Errorf(wire.ResourceLimitExceeded, "more links than the session's own handle-max allows"))
		return nil
	default:
		link = session.addLink(name.name, name.role)
	}
	link.peerAttached, link.peerHandle = true, attach.Handle
	if link.role == wire.Receiver {
		link.deliveryCount = attach.InitialDeliveryCount
	}
	session.peerLinks[attach.Handle] = link
	if !link.ended {
		connection.handler.Attached(link, attach)
	}
	return nil
}

// Attach answers the peer's attach, with the link's name, handle and role filled in.
func (link *Link) Attach(attach wire.Attach) {
	if link.attached || link.session.ended {
		return
	}
	connection := link.session.connection
	link.attached = true
	attach.Name, attach.Handle, attach.Role = link.name, link.handle, link.role
	output := connection.output()
	start := len(*output)
	*output = attach.Append(*output, link.session.channel)
	if size := len(*output) - start; size > connection.peerMaxFrameBytes {
		*output = (*output)[:start]
		connection.Close(wire.Errorf(wire.FrameSizeTooSmall, "an attach needs a frame of %d bytes, and the limit is %d",
			size, connection.peerMaxFrameBytes))
	}
}

// Session is the one that the link belongs to.
func (link *Link) Session() *Session { return link.session }

// Ended reports whether the link, its session or its connection has ended.
func (link *Link) Ended() bool { return link.ended }

// Detach ends the link, or answers the peer's detach. A link that we have not yet
// attached is refused: it gets an attach without a terminus first.
func (link *Link) Detach(closed bool, failure *wire.Error) {
	link.Attach(wire.Attach{SendMode: wire.SendMixed})
	if link.detached || link.session.ended {
		return
	}
	session := link.session
	link.detached = true
	output := session.connection.output()
	*output = (&wire.Detach{Handle: link.handle, Closed: closed, Error: session.connection.fit(failure)}).Append(*output, session.channel)
	link.release()
	link.finish(Ending{Closed: closed, Error: failure})
}

func (session *Session) receiveDetach(detach *wire.Detach) {
	link := session.find(detach.Handle)
	if link == nil {
		return
	}
	link.peerDetached = true
	delete(session.peerLinks, detach.Handle)
	session.recentLink = nil
	link.release()
	link.finish(Ending{ByPeer: true, Closed: detach.Closed, Error: detach.Error})
}

// release frees our handle once both ends have detached.
func (link *Link) release() {
	if link.detached && link.peerDetached {
		link.session.links.remove(link.handle)
		link.session.connection.linkCount--
	}
}

func (link *Link) finish(ending Ending) {
	if link.ended {
		return
	}
	link.ended, link.credit = true, 0
	if !link.session.ended {
		link.session.unsettled.forgetLink(link)
	}
	if link.Handler != nil {
		link.Handler.Detached(ending)
	}
}

func (link *Link) usable() bool { return link.attached && !link.ended && !link.session.ended }

// Credit is how many more deliveries the link's sender may start.
func (link *Link) Credit() uint32 { return link.credit }

func (link *Link) receiveFlow(flow *wire.Flow) {
	switch {
	case link.role == wire.Sender && flow.HasLinkCredit:
		link.credit = remaining(flow.DeliveryCount, flow.LinkCredit, link.deliveryCount)
		link.drain = flow.Drain
	case link.role == wire.Receiver && flow.HasDeliveryCount:
		link.credit = remaining(link.deliveryCount, link.credit, flow.DeliveryCount)
		link.deliveryCount = flow.DeliveryCount
	}
	if flow.Echo && link.attached {
		// With the drain flag set, the answer would be taken for the drain's end.
		drain := link.drain
		link.drain = drain && link.role == wire.Receiver
		link.session.sendFlow(link)
		link.drain = drain
	}
	link.Handler.Flowed()
}
