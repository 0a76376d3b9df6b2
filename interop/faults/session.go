//go:build linux

package main

import (
	"bytes"
	"context"
	"fmt"
	"hash/crc32"
	"time"

	"github.com/trivium-mq/trivium/internal/perf/wire"
	"github.com/trivium-mq/trivium/interop/faults/history"
)

const (
	// connectTimeout gets a client away from a broker that is paused.
	connectTimeout = 10 * time.Second
	// largeBytes is past min-large-message-size, so that the body is streamed.
	largeBytes = 120 << 10
)

// session is one connection of a client.
type session struct {
	// blank has the fields that all its events share.
	blank history.Event
	sent  int
	end   context.CancelFunc
}

func (t *trial) open(b *broker, dial func(context.Context) error) (*session, error) {
	ctx, end := context.WithCancel(t.ctx)
	defer time.AfterFunc(connectTimeout, end).Stop()
	if err := dial(ctx); err != nil {
		end()
		return nil, err
	}
	opened := &session{blank: history.Event{Session: int(t.sessions.Add(1)), Broker: b.name}, end: end}
	t.history.Add(history.Opened, opened.blank)
	return opened, nil
}

func (s *session) newMessage(owed ...string) history.Event {
	s.sent++
	event := s.blank
	event.Message, event.Owed = fmt.Sprint(event.Session, "-", s.sent), owed
	return event
}

// body follows from the message's name, so that any consumer can verify it. One in 256 is large.
func body(message string) []byte {
	size := int(crc32.ChecksumIEEE([]byte(message)) % 256 * 4)
	if size == 0 {
		size = largeBytes
	}
	return bytes.Repeat([]byte(message+" "), 1+size/(len(message)+1))
}

// stompSession is what consumers use, since STOMP alone confirms an ack.
type stompSession struct {
	*session
	*wire.STOMPClient
}

func (t *trial) openSTOMP(b *broker, clientID string) (opened stompSession, err error) {
	opened.session, err = t.open(b, func(ctx context.Context) (err error) {
		opened.STOMPClient, err = wire.DialSTOMP(ctx, wire.Endpoint{Address: b.address, ClientID: clientID})
		return err
	})
	return opened, err
}

func (s stompSession) stageSend(message history.Event, headers ...string) {
	if message.Group != "" {
		headers = append(headers, "JMSXGroupID:"+message.Group)
	}
	s.Stage("SEND", body(message.Message), append(headers, "destination:/queue/"+message.Owed[0], "persistent:true")...)
}
