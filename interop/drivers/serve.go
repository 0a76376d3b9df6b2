package drivers

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"sync"
)

// client is one connection of a Go library whose received messages have the type Native.
type client[Native any] interface {
	subscribe(ctx context.Context, subscription Subscription) error
	temporary(ctx context.Context) (Destination, error)
	send(ctx context.Context, to Destination, messages []Message) error
	answer(ctx context.Context, request Native, reply Message) error
	settle(ctx context.Context, received Native, refuse bool) error
	close() error
}

// dialer opens a client, which tells its events what it receives.
type dialer[Native any] func(ctx context.Context, login Login, events *events[Native]) (client[Native], error)

// events reports what one connection receives, and keeps it for later requests.
type events[Native any] struct {
	connection int
	write      func(Line)

	mutex    sync.Mutex
	received []Native
}

func (events *events[Native]) deliver(native Native, message Message) {
	events.mutex.Lock()
	events.received = append(events.received, native)
	token := len(events.received)
	events.mutex.Unlock()
	events.write(Line{Connection: events.connection, Token: token, Message: &message})
}

func (events *events[Native]) fail(err error) {
	events.write(Line{Connection: events.connection, Error: err.Error()})
}

func (events *events[Native]) find(token int) Native {
	events.mutex.Lock()
	defer events.mutex.Unlock()
	return events.received[token-1]
}

type served[Native any] struct {
	client[Native]
	events *events[Native]
}

// server is the far end of the line protocol for a Go library.
type server[Native any] struct {
	dial dialer[Native]

	writing sync.Mutex
	output  *json.Encoder

	mutex       sync.Mutex
	connections map[int]served[Native]
}

// serve runs a Go driver in this process, over pipes, as the others run in theirs.
func serve[Native any](dial dialer[Native]) *Driver {
	requests, input := io.Pipe()
	output, lines := io.Pipe()
	server := &server[Native]{dial: dial, output: json.NewEncoder(lines), connections: map[int]served[Native]{}}
	var running sync.WaitGroup
	running.Go(func() {
		defer lines.Close()
		server.run(json.NewDecoder(requests))
	})
	return newDriver(input, output, running.Wait)
}

func (server *server[Native]) run(requests *json.Decoder) {
	ctx, cancel := context.WithCancel(context.Background())
	var handlers sync.WaitGroup
	for {
		var request Request
		if requests.Decode(&request) != nil {
			break
		}
		handlers.Go(func() {
			line := Line{ID: request.ID}
			if err := server.handle(ctx, request, &line); err != nil {
				line.Error = err.Error()
			}
			server.write(line)
		})
	}
	cancel()
	handlers.Wait()
	for _, connection := range server.connections {
		_ = connection.close() // Nobody is left to tell.
	}
}

func (server *server[Native]) write(line Line) {
	server.writing.Lock()
	defer server.writing.Unlock()
	_ = server.output.Encode(line) // Fails only once the driver has been closed.
}

func (server *server[Native]) handle(ctx context.Context, request Request, line *Line) (err error) {
	server.mutex.Lock()
	connection := server.connections[request.Connection]
	if request.Operation == "close" {
		delete(server.connections, request.Connection)
	}
	server.mutex.Unlock()

	switch request.Operation {
	case "ping":
	case "connect":
		connection.events = &events[Native]{connection: request.Connection, write: server.write}
		if connection.client, err = server.dial(ctx, request.Login, connection.events); err == nil {
			server.mutex.Lock()
			server.connections[request.Connection] = connection
			server.mutex.Unlock()
		}
	case "subscribe":
		err = connection.subscribe(ctx, request.Subscription)
	case "temporary":
		line.Destination, err = connection.temporary(ctx)
	case "send":
		err = connection.send(ctx, request.Destination, request.Messages)
	case "answer":
		err = connection.answer(ctx, connection.events.find(request.Token), request.Messages[0])
	case "settle":
		err = connection.settle(ctx, connection.events.find(request.Token), request.Refuse)
	case "close":
		err = connection.close()
	default:
		err = fmt.Errorf("unknown operation %q", request.Operation)
	}
	return err
}
