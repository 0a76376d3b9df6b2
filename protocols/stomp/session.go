package stomp

import (
	"bytes"
	"errors"
	"fmt"

	"github.com/trivium-mq/trivium/core"
	"github.com/trivium-mq/trivium/protocols"
	"github.com/trivium-mq/trivium/protocols/stomp/frame"
)

// maxIdentifierBytes bounds the names that a client gives to itself and to its
// subscriptions, transactions and temporary destinations, which we must keep.
const maxIdentifierBytes = 4 << 10

type state uint8

const (
	opening state = iota
	// judging holds back all that follows the CONNECT.
	judging
	connected
	// ending takes no more frames, and closes once the last answer is written.
	ending
	closed
)

// session is one connection. Its parts live in the files named after them.
type session struct {
	broker    *core.Broker
	transport protocols.Transport
	client    *core.Client
	clientIDs *protocols.ClientIDs
	parser    frame.Parser
	state     state
	clientID  string
	// orderly is set when the client said DISCONNECT or the broker is stopping.
	// Unacked messages then count no failed attempt.
	orderly bool

	login
	answers
	sending
	delivering
	destinations
	subscriptions map[string]*subscription
	// numbered finds the subscription that an ack header names.
	numbered         map[uint64]*subscription
	lastSubscription uint64
	transactions     map[string]*core.Transaction
}

func (session *session) version() frame.Version { return session.parser.Version }

func (session *session) Receive(data []byte) {
	for session.state < ending {
		if session.state == judging || len(session.pipelined) > 0 {
			session.hold(data)
			return
		}
		next, rest, err := session.parser.Next(data)
		if next == nil {
			return
		}
		if err == nil {
			err = session.handle(next)
		}
		if err != nil {
			session.refuse(err, next.Get("receipt"))
		}
		data = rest
	}
}

func (session *session) handle(request *frame.Frame) error {
	if session.state == connected && string(request.Command) == "SEND" {
		return session.send(request)
	}
	// A line end before the NUL is common, and harmless.
	if string(request.Command) != "SEND" && (request.Large || len(bytes.TrimSpace(request.Body)) > 0) {
		return fmt.Errorf("%.40q came with a body, which only SEND may have", request.Command)
	}
	opens := string(request.Command) == "CONNECT" || string(request.Command) == "STOMP"
	switch {
	case session.state == opening && opens:
		return session.connect(request)
	case session.state == opening:
		return fmt.Errorf("the first frame must be CONNECT or STOMP, not %.40q", request.Command)
	case opens:
		return errors.New("this connection is open already")
	}
	var err error
	switch string(request.Command) {
	case "ACK":
		err = session.acknowledge(request, core.Accept)
	case "NACK":
		err = session.acknowledge(request, core.Fail)
	case "SUBSCRIBE":
		err = session.subscribe(request)
	case "UNSUBSCRIBE":
		err = session.unsubscribe(request)
	case "BEGIN":
		err = session.begin(request)
	case "ABORT":
		err = session.abort(request)
	case "COMMIT":
		return session.commit(request)
	case "DISCONNECT":
		session.disconnect(request)
		return nil
	default:
		return fmt.Errorf("%.40q is not a command that a client may send", request.Command)
	}
	if receipt := request.Get("receipt"); err == nil && receipt != nil {
		session.owe(answer{afterSync: session.nextSync()}, receipt)
	}
	return err
}

func (session *session) Flush() {
	for again := true; again && session.state != closed; {
		session.requestSync()
		session.client.Run()
		session.writeAnswers()
		again = session.catchUp() || session.deliver() || session.wantsSync
	}
	if session.state != closed {
		session.transport.PauseReading(session.state == judging || session.client.Congested() || session.owesTooMuch())
	}
}

// EndOfInput makes the session a protocols.Finisher.
func (session *session) EndOfInput() {
	switch {
	case session.state >= ending:
	case session.state == judging:
		session.inputEnded = true
	case session.midFrame():
		// To finish the frame would ack, in auto mode, a message that the peer may never read.
		session.close()
	case session.parser.MidFrame():
		session.refuse(errors.New("the input ended inside a frame; a frame is a command, headers, an empty line, the body and a NUL byte"), nil)
	default:
		session.stop()
		session.owe(answer{afterSync: session.nextSync(), last: true}, nil)
	}
}

func (session *session) TimedOut() {
	if session.state == judging {
		session.abandon(errors.New("the login was not judged in time"))
		return
	}
	if session.state == ending {
		session.abandon(errors.New("the input has ended, and the frames without a receipt yet still wait for a full address or the disk; they may take effect later"))
		return
	}
	session.abandon(errors.New("no frame or heart-beat came within twice the agreed interval"))
}

func (session *session) Heartbeat() {
	if session.state != closed && !session.midFrame() {
		output := session.transport.Output()
		*output = append(*output, '\n')
	}
}

func (session *session) Shutdown() {
	session.orderly = true
	session.writeError(errors.New("the broker is shutting down"), nil)
}

func (session *session) Closed() {
	session.state = closed
	session.client.Close(!session.orderly)
	if session.entered {
		session.clientIDs.Leave(session.clientID, session.user)
	}
}

// abandon ends the connection at once, whatever answers it is still owed.
func (session *session) abandon(reason error) {
	if session.state != closed {
		session.logEnd(reason)
		session.writeError(reason, nil)
	}
}

func (session *session) logEnd(reason error) {
	session.broker.Log().Warn("closing a STOMP connection", "remote", session.transport.RemoteAddress(), "client-id", session.clientID, "reason", reason.Error())
}

func (session *session) close() {
	session.state = closed
	session.transport.Close()
}

// identifier returns the first of the headers that the frame has, or "".
func identifier(request *frame.Frame, names ...string) (string, error) {
	value := request.Get(names...)
	if len(value) > maxIdentifierBytes {
		return "", fmt.Errorf("%s has %d bytes, the limit is %d", names[0], len(value), maxIdentifierBytes)
	}
	return string(value), nil
}

func isTrue(value []byte) bool { return bytes.EqualFold(bytes.TrimSpace(value), []byte("true")) }
