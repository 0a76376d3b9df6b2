package stomp

import (
	"errors"
	"fmt"
	"io"

	"github.com/trivium-mq/trivium/core"
)

// download is a large message on its way from the disk into one MESSAGE frame.
type download struct {
	to       *subscription
	delivery core.Delivery
	source   *core.Download
	// started says that the frame's head is out, so nothing else may be written.
	started bool
}

func (delivering *delivering) midFrame() bool {
	return delivering.download != nil && delivering.download.started
}

// continueDownload reports whether the download is over.
func (session *session) continueDownload() bool {
	current, output := session.download, session.transport.Output()
	if !current.started {
		head, bodyBytes, ready, err := current.source.Head()
		if err != nil {
			session.broker.Log().Error("could not open a large message for STOMP", "queue", current.to.consumer.Queue(), "reason", err.Error())
			if !current.to.browses {
				current.to.consumer.Settle(current.delivery.Ticket, core.Fail)
			}
			session.endDownload()
			return true
		}
		if !ready {
			return false
		}
		*output = session.appendMessageHead(*output, current.to, current.delivery, head, bodyBytes)
		current.started = true
	}
	for session.transport.Writable() {
		chunk, err := current.source.Next()
		*output = append(*output, chunk...)
		switch {
		case errors.Is(err, io.EOF):
			*output = append(*output, 0)
			if current.to.consumer != nil {
				current.to.written(current.delivery)
			}
			session.endDownload()
			return true
		case err != nil:
			session.abandon(fmt.Errorf("reading a large message: %w", err))
			return false
		case chunk == nil:
			return false
		}
	}
	return false
}

func (session *session) endDownload() {
	session.download.source.Close()
	session.download = nil
}

// detachDownload precedes the end of a subscription. A frame that has started must
// be finished, so in auto mode its message counts as sent.
func (session *session) detachDownload(from *subscription) {
	switch current := session.download; {
	case current == nil || current.to != from:
	case current.started:
		from.written(current.delivery)
	default:
		session.endDownload()
	}
}
