package stomp

import (
	"bytes"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/trivium-mq/trivium/core/message"
	"github.com/trivium-mq/trivium/protocols/stomp/frame"
)

const (
	supportedVersions = "1.0,1.1,1.2"
	// maxOpeningBodyBytes allows for the line ends that scripts leave in a CONNECT.
	maxOpeningBodyBytes = 1 << 10
	// minHeartbeat bounds the timer work that a client can ask for.
	minHeartbeat = 500 * time.Millisecond
)

var errNoCommonVersion = errors.New("accept-version names none of " + supportedVersions)

func (session *session) connect(request *frame.Frame) error {
	version, err := negotiateVersion(string(request.Get("accept-version")))
	if err != nil {
		return err
	}
	var incoming, outgoing time.Duration
	if offer := request.Get("heart-beat"); len(offer) > 0 && version != frame.V10 {
		if incoming, outgoing, err = negotiateHeartbeats(string(offer)); err != nil {
			return err
		}
	}
	if session.clientID, err = identifier(request, "client-id"); err != nil {
		return err
	}
	requestID := bytes.Clone(request.Get("request-id"))
	session.logIn(request, func() error { return session.accept(version, incoming, outgoing, requestID) })
	return nil
}

// accept follows a successful login.
func (session *session) accept(version frame.Version, incoming, outgoing time.Duration, requestID []byte) (err error) {
	session.client.Identify(session.clientID)
	if session.producer, err = session.client.NewProducer(message.Destination{}, session); err != nil {
		return err
	}
	session.state, session.parser.Version = connected, version
	session.parser.HeadLimitBytes, session.parser.MaxWholeBytes = 0, session.transport.Options().MinLargeMessageBytes

	output := session.transport.Output()
	*output = fmt.Appendf(*output, "CONNECTED\nversion:%s\nsession:%d\n", version, session.client.ID())
	*output = frame.AppendHeader(*output, frame.V10, "server", "trivium/"+session.broker.Version())
	if requestID != nil {
		*output = frame.AppendHeader(*output, frame.V10, "response-id", requestID)
	}
	// go-stomp expects beats whenever the header is there, even as 0,0.
	if incoming != 0 || outgoing != 0 {
		*output = fmt.Appendf(*output, "heart-beat:%d,%d\n", outgoing.Milliseconds(), incoming.Milliseconds())
	}
	*output = append(*output, "\n\x00"...)

	session.transport.Established()
	// Both margins are for timers and networks that run late.
	session.transport.SetIdleTimeout(2 * incoming)
	session.transport.SetHeartbeat(outgoing / 2)
	return nil
}

func negotiateVersion(accepted string) (frame.Version, error) {
	if accepted == "" {
		return frame.V10, nil
	}
	for _, version := range []frame.Version{frame.V12, frame.V11, frame.V10} {
		for offered := range strings.SplitSeq(accepted, ",") {
			if strings.TrimSpace(offered) == version.String() {
				return version, nil
			}
		}
	}
	return frame.V10, errNoCommonVersion
}

func negotiateHeartbeats(offer string) (incoming, outgoing time.Duration, err error) {
	var intervals [2]time.Duration
	canSend, wants, _ := strings.Cut(offer, ",")
	for index, digits := range []string{canSend, wants} {
		milliseconds, err := strconv.ParseUint(strings.TrimSpace(digits), 10, 32)
		if err != nil {
			return 0, 0, fmt.Errorf("heart-beat %.40q is not two numbers of milliseconds, such as 10000,10000", offer)
		}
		if milliseconds != 0 {
			intervals[index] = max(time.Duration(milliseconds)*time.Millisecond, minHeartbeat)
		}
	}
	return intervals[0], intervals[1], nil
}

// disconnect lets go of everything before it answers, so that a client which has
// the receipt finds its subscriptions free and its unacked messages back.
func (session *session) disconnect(request *frame.Frame) {
	session.orderly = true
	session.stop()
	last := answer{afterSync: session.nextSync(), last: true}
	receipt := request.Get("receipt")
	if receipt != nil {
		last.afterSends = session.sends
	}
	session.owe(last, receipt)
}

// stop takes no more frames and starts no more deliveries.
func (session *session) stop() {
	session.state = ending
	session.transport.SetIdleTimeout(0)
	for _, transaction := range session.transactions {
		transaction.Rollback()
	}
	clear(session.transactions)
	for _, subscription := range session.subscriptions {
		session.remove(subscription, !session.orderly)
	}
}
