package engine

import "github.com/trivium-mq/trivium/protocols/amqp/wire"

// keptSplitBytes is the most that an idle connection keeps for split frames.
const keptSplitBytes = 4 << 10

// Receive takes the peer's next bytes, which may end anywhere. Only a frame that
// is split between calls is copied.
func (connection *Connection) Receive(data []byte) {
	for len(connection.split) > 0 && connection.phase != closed {
		size := connection.measure(connection.split)
		if missing := size - len(connection.split); missing > 0 {
			if len(data) == 0 {
				return
			}
			taken := min(missing, len(data))
			connection.split, data = append(connection.split, data[:taken]...), data[taken:]
			continue
		}
		connection.dispatch(connection.split)
		connection.split = connection.split[:0]
	}
	for len(data) > 0 && connection.phase != closed {
		size := connection.measure(data)
		if size > len(data) {
			connection.split = append(connection.split, data...)
			return
		}
		connection.dispatch(data[:size])
		data = data[size:]
	}
	if cap(connection.split) > keptSplitBytes {
		connection.split = nil
	}
}

// measure returns how many bytes the next step needs.
func (connection *Connection) measure(data []byte) int {
	if len(data) < wire.HeaderBytes || connection.phase == awaitingFirstHeader || connection.phase == awaitingHeader {
		return wire.HeaderBytes
	}
	size, err := wire.FrameSize(data, connection.limits.MaxFrameBytes)
	if err != nil {
		connection.Close(wire.Errorf(wire.FramingError, "%v", err))
	}
	return size
}

func (connection *Connection) dispatch(data []byte) {
	var failure *wire.Error
	switch connection.phase {
	case awaitingFirstHeader, awaitingHeader:
		connection.receiveHeader(string(data))
	case inSASL:
		failure = connection.receiveSASL(wire.ParseFrame(data))
	case awaitingOpen, opened:
		failure = connection.receiveFrame(wire.ParseFrame(data))
	case closed:
	}
	if failure != nil {
		connection.Close(failure)
	}
}

func (connection *Connection) receiveHeader(header string) {
	first := connection.phase == awaitingFirstHeader
	switch {
	case header == wire.HeaderSASL && first && connection.sentHeader != wire.HeaderAMQP:
		connection.sendHeader(header)
		connection.phase = inSASL
		connection.handler.SASLStarted()
	case header == wire.HeaderAMQP && (!first || connection.sentHeader != wire.HeaderSASL):
		connection.sendHeader(header)
		connection.phase = awaitingOpen
	default:
		// Section 2.2: answer with a header that would have been acceptable.
		if connection.sentHeader == "" || !first {
			connection.sendHeader(wire.HeaderAMQP)
		}
		connection.end(Ending{Error: wire.Errorf(wire.FramingError, "protocol header %q is not that of AMQP 1.0", header)})
	}
}

func (connection *Connection) receiveSASL(frame wire.Frame) *wire.Error {
	descriptor, fields, _, err := frame.Performative()
	if frame.Type != wire.FrameSASL || err != nil {
		return wire.Errorf(wire.FramingError, "expected a SASL frame")
	}
	sasl := &wire.SASL{Kind: descriptor}
	if err := sasl.Decode(&fields); err != nil {
		return malformed("SASL", err)
	}
	connection.noteSASL(sasl)
	connection.handler.SASLReceived(sasl)
	return nil
}

func (connection *Connection) receiveFrame(frame wire.Frame) *wire.Error {
	if frame.Type != wire.FrameAMQP {
		return wire.Errorf(wire.FramingError, "a frame of type %d", frame.Type)
	}
	if len(frame.Body) == 0 {
		return nil
	}
	descriptor, fields, payload, err := frame.Performative()
	switch {
	case err != nil:
		return malformed("AMQP", err)
	case descriptor < wire.DescribesOpen || descriptor > wire.DescribesClose:
		return wire.Errorf(wire.DecodeError, "a frame has an unknown performative")
	case (descriptor == wire.DescribesOpen) != (connection.phase == awaitingOpen):
		return wire.Errorf(wire.IllegalState, "open must be the first frame, and come only once")
	}
	switch descriptor {
	case wire.DescribesOpen:
		open := new(wire.Open)
		if err := open.Decode(&fields); err != nil {
			return malformed("open", err)
		}
		connection.receiveOpen(open)
	case wire.DescribesClose:
		var closing wire.Close
		if err := closing.Decode(&fields); err != nil {
			return malformed("close", err)
		}
		connection.sendClose(nil)
		connection.end(Ending{ByPeer: true, Error: closing.Error})
	case wire.DescribesBegin:
		var begin wire.Begin
		if err := begin.Decode(&fields); err != nil {
			return malformed("begin", err)
		}
		return connection.receiveBegin(frame.Channel, &begin)
	default:
		session := connection.recentSession
		if session == nil || session.peerChannel != frame.Channel {
			if session = connection.peerSessions[frame.Channel]; session == nil {
				return wire.Errorf(wire.IllegalState, "channel %d has no session", frame.Channel)
			}
			connection.recentSession = session
		}
		return session.receiveFrame(descriptor, &fields, payload)
	}
	return nil
}

// receiveFrame returns only errors that end the whole connection.
func (session *Session) receiveFrame(descriptor wire.Descriptor, fields *wire.Reader, payload []byte) *wire.Error {
	if session.ended && descriptor != wire.DescribesEnd {
		return nil
	}
	switch descriptor {
	case wire.DescribesTransfer:
		transfer := &session.connection.transfer
		if err := transfer.Decode(fields); err != nil {
			return malformed("transfer", err)
		}
		return session.receiveTransfer(transfer, payload)
	case wire.DescribesDisposition:
		disposition := &session.connection.disposition
		if err := disposition.Decode(fields); err != nil {
			return malformed("disposition", err)
		}
		session.receiveDisposition(disposition)
	case wire.DescribesFlow:
		var flow wire.Flow
		if err := flow.Decode(fields); err != nil {
			return malformed("flow", err)
		}
		session.receiveFlow(&flow)
	case wire.DescribesAttach:
		attach := new(wire.Attach)
		if err := attach.Decode(fields); err != nil {
			return malformed("attach", err)
		}
		return session.receiveAttach(attach)
	case wire.DescribesDetach:
		var detach wire.Detach
		if err := detach.Decode(fields); err != nil {
			return malformed("detach", err)
		}
		session.receiveDetach(&detach)
	default:
		var end wire.End
		if err := end.Decode(fields); err != nil {
			return malformed("end", err)
		}
		session.receiveEnd(&end)
	}
	return nil
}

func malformed(frame string, err error) *wire.Error {
	return wire.Errorf(wire.DecodeError, "malformed %s frame: %v", frame, err)
}
