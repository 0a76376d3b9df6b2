package cluster

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"

	"github.com/trivium-mq/trivium/connectors/links"
	"github.com/trivium-mq/trivium/core"
)

// A control message is a subject, a line feed and a body. These subjects concern one
// connection, and all others go to a handler.
const (
	// greetSubject asks for the status, and followSubject for the queues.
	greetSubject  = "greet"
	followSubject = "follow"
	// statusSubject and newsSubject come back.
	statusSubject = "status"
	newsSubject   = "news"
)

type handler = func(ctx context.Context, from string, body []byte) ([]byte, error)

func frame(subject string, body []byte) []byte {
	return append(append(append(make([]byte, 0, len(subject)+1+len(body)), subject...), '\n'), body...)
}

func unframe(message []byte) (subject string, body []byte) {
	head, body, _ := bytes.Cut(message, []byte{'\n'})
	return string(head), body
}

func encode(subject string, value any) []byte {
	// The values are plain data.
	body, _ := json.Marshal(value)
	return frame(subject, body)
}

// Handle is that of core.Cluster.
func (n *Node) Handle(subject string, serve handler) {
	n.mutex.Lock()
	defer n.mutex.Unlock()
	n.handlers[subject] = serve
}

func (n *Node) handle(ctx context.Context, from, subject string, body []byte) ([]byte, error) {
	n.mutex.Lock()
	serve := n.handlers[subject]
	n.mutex.Unlock()
	if serve == nil {
		return nil, fmt.Errorf("%w: the node serves no %.100q", core.ErrNotFound, subject)
	}
	return serve(ctx, from, body)
}

// Request is that of core.Cluster.
func (n *Node) Request(ctx context.Context, node, subject string, body []byte) ([]byte, error) {
	if node == n.self() {
		return n.handle(ctx, node, subject, body)
	}
	n.mutex.Lock()
	m := n.members[node]
	var peer *links.Peer
	if m.reachable() {
		peer = m.link.peer
	}
	n.mutex.Unlock()
	if peer == nil {
		return nil, fmt.Errorf("%w: %s", core.ErrUnreachable, node)
	}
	answer, err := call(ctx, peer, frame(subject, body))
	if errors.Is(err, links.ErrLost) {
		err = fmt.Errorf("%w: %s: %w", core.ErrUnreachable, node, err)
	}
	return answer, err
}

// answer runs a job for a call, off the connection's goroutine.
func (n *Node) answer(reply func([]byte, error), job func() ([]byte, error)) {
	if reply == nil {
		reply = func([]byte, error) {}
	}
	if !n.spawn(func() { reply(job()) }) {
		reply(nil, core.ErrStopped)
	}
}
