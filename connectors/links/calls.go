package links

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/trivium-mq/trivium/core"
)

type reply struct {
	body []byte
	err  error
}

var errUnread = errors.New("the other broker does not read what it is sent")

// write passes whole items to the pipe.
func (peer *Peer) write(items []byte) error {
	peer.mutex.Lock()
	defer peer.mutex.Unlock()
	if !peer.answered {
		peer.early = append(peer.early, items...)
	} else if peer.pipe.Write(items) > maxUnsentBytes {
		peer.Close(errUnread)
	}
	if err := peer.pipe.Err(); err != nil {
		return fmt.Errorf("%w: %w", ErrLost, err)
	}
	return nil
}

func (peer *Peer) send(kind itemKind, number uint32, body []byte) error {
	if len(body) > MaxBodyBytes {
		return fmt.Errorf("%w: %d bytes for another broker, and the limit is %d", core.ErrTooLarge, len(body), MaxBodyBytes)
	}
	return peer.write(appendItem(make([]byte, 0, itemHeadBytes+len(body)), kind, number, body))
}

// Notify sends a note, in order with the others and with calls. It never waits.
func (peer *Peer) Notify(body []byte) error { return peer.send(noteItem, 0, body) }

// Call waits for the other broker's reply, so a Handler must not use it. An error
// of that broker's keeps the core's sentinel.
func (peer *Peer) Call(ctx context.Context, body []byte) ([]byte, error) {
	answer := make(chan reply, 1)
	peer.mutex.Lock()
	peer.lastCall++
	number := peer.lastCall
	peer.calls[number] = answer
	peer.mutex.Unlock()
	defer peer.endCall(number)
	if err := peer.send(callItem, number, body); err != nil {
		return nil, err
	}
	select {
	case result := <-answer:
		return result.body, result.err
	case <-ctx.Done():
		return nil, ctx.Err()
	case <-peer.done:
	}
	select {
	case result := <-answer:
		return result.body, result.err
	default:
		return nil, fmt.Errorf("%w: %w", ErrLost, peer.pipe.Err())
	}
}

func (peer *Peer) endCall(number uint32) chan<- reply {
	peer.mutex.Lock()
	defer peer.mutex.Unlock()
	answer := peer.calls[number]
	delete(peer.calls, number)
	return answer
}

func (peer *Peer) receiveControl(received item) {
	var answer func([]byte, error)
	switch number := received.number; received.kind {
	case replyItem, failureItem:
		result := reply{body: slices.Clone(received.content)}
		if received.kind == failureItem {
			result = reply{err: (&fields{rest: received.content}).failure()}
		}
		if caller := peer.endCall(number); caller != nil {
			caller <- result
		}
		return
	case callItem:
		answer = func(body []byte, err error) {
			if err == nil {
				err = peer.send(replyItem, number, body)
			}
			if err != nil {
				_ = peer.send(failureItem, number, appendError(nil, err))
			}
		}
	default:
	}
	if peer.handler.Received != nil {
		peer.handler.Received(slices.Clone(received.content), answer)
	} else if answer != nil {
		answer(nil, fmt.Errorf("%w: this link takes no calls", core.ErrNotFound))
	}
}
