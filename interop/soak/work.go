package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"strconv"
	"time"

	"github.com/google/uuid"

	"github.com/trivium-mq/trivium/connectors"
	"github.com/trivium-mq/trivium/core/message"
	"github.com/trivium-mq/trivium/internal/perf"
	"github.com/trivium-mq/trivium/internal/perf/wire"
)

const patience = 2 * time.Minute

// workload goes in rounds, each with new connections and a new name. A round fails if
// one of its messages is lost, repeated, changed or out of order.
type workload struct {
	name  string
	rest  time.Duration
	round func(ctx context.Context, at *broker, name string, number int) (received int64, err error)
}

type tally struct {
	rounds   int
	messages int64
}

var workloads = []workload{
	{"Steady traffic between each pair of protocols", 0, pairs(2000, 500, 512)},
	{"Connections that pass one message", 50 * time.Millisecond, pairs(1, 0, 64)},
	{"Messages of 3 MiB", 2 * time.Second, pairs(2, 0, 3<<20)},
	{"Backlogs of 50 MiB, paged", 8 * time.Second, backlog},
	{"A slow consumer", 0, slowConsumer},
	{"Dead letters, replayed", time.Second, deadLetters},
}

func (work workload) repeat(ctx context.Context, at *broker, end time.Time, done *tally) error {
	for ; time.Now().Before(end) && ctx.Err() == nil; done.rounds++ {
		bounded, cancel := context.WithTimeout(ctx, 2*patience)
		name := "soak." + uuid.NewString()
		received, err := work.round(bounded, at, name, done.rounds)
		cancel()
		if err != nil {
			// The answer is a refusal if the queue has gone, which tells as much.
			why, _ := at.call(ctx, http.MethodGet, "/api/v1/queues/"+name+"/why")
			return fmt.Errorf("round %d: %w; the broker says %s", done.rounds, err, why)
		}
		done.messages += received
		time.Sleep(work.rest)
	}
	return nil
}

var protocols = []wire.Protocol{wire.AMQP, wire.STOMP, wire.MQTT}

func (b *broker) link(protocol wire.Protocol, name string, durable bool) wire.Link {
	destination := perf.Destination(protocol, name, false)
	if protocol == wire.MQTT {
		destination, durable = "$queue/"+destination, false
	}
	return wire.Link{Endpoint: wire.Endpoint{Protocol: protocol, Address: b.address}, Destination: destination, Durable: durable}
}

func pairs(count int64, rate float64, bodyBytes int) func(context.Context, *broker, string, int) (int64, error) {
	return func(ctx context.Context, at *broker, name string, number int) (int64, error) {
		result, err := perf.Run(ctx, perf.Options{
			Send: at.link(protocols[number%3], name, number%2 == 0), Receive: at.link(protocols[number/3%3], name, false),
			Producers: 1, Consumers: 1, Count: count, Rate: rate, BodyBytes: bodyBytes, Window: 100, StallTimeout: patience,
		})
		return result.Received, err
	}
}

func backlog(ctx context.Context, at *broker, name string, number int) (int64, error) {
	filling := perf.Options{Count: 12_800, BodyBytes: 4096, Window: 500, StallTimeout: patience}
	draining := filling
	filling.Send, filling.Producers = at.link(protocols[number%3], name, number%2 == 0), 1
	draining.Receive, draining.Consumers = at.link(protocols[number/3%3], name, false), 1
	if _, err := perf.Run(ctx, filling); err != nil {
		return 0, err
	}
	result, err := perf.Run(ctx, draining)
	return result.Received, err
}

// session is a Go client with a numbered backlog to work through.
type session struct {
	connectors.Connection
	queue message.Destination
	count int
}

func (b *broker) fill(ctx context.Context, name string, count int) (*session, error) {
	connection, err := connectors.TCP("tcp://"+b.address, connectors.TCPOptions{}).Connect(ctx, connectors.ConnectOptions{})
	if err != nil {
		return nil, err
	}
	s := &session{connection, message.Destination{Name: name, Kind: message.Queue}, count}
	for number := range count {
		if err := s.Send(ctx, s.queue, message.Message{Body: []byte(strconv.Itoa(number)), Durable: true}); err != nil {
			return nil, errors.Join(err, s.Close())
		}
	}
	return s, nil
}

func (s *session) consume(ctx context.Context, settle func(connectors.Settler) error) error {
	receiver, err := s.OpenReceiver(ctx, s.queue, connectors.ReceiverOptions{})
	if err != nil {
		return err
	}
	for number := range s.count {
		delivery, err := receiver.Receive(ctx)
		if err != nil {
			return err
		}
		if string(delivery.Body) != strconv.Itoa(number) {
			return fmt.Errorf("message %q came in the place of %d", delivery.Body, number)
		}
		if err := settle(delivery.Settler); err != nil {
			return err
		}
	}
	return receiver.Close()
}

func slowConsumer(ctx context.Context, at *broker, name string, _ int) (int64, error) {
	s, err := at.fill(ctx, name, 200)
	if err != nil {
		return 0, err
	}
	err = s.consume(ctx, func(delivery connectors.Settler) error {
		time.Sleep(100 * time.Millisecond)
		return delivery.Ack(ctx)
	})
	return int64(s.count), errors.Join(err, s.Close())
}

func deadLetters(ctx context.Context, at *broker, name string, _ int) (int64, error) {
	s, err := at.fill(ctx, name, 50)
	if err != nil {
		return 0, err
	}
	err = s.consume(ctx, func(delivery connectors.Settler) error { return delivery.Reject(ctx, "on purpose") })
	// The move to the dead-letter queue follows the rejection.
	for arrived := false; err == nil && !arrived; time.Sleep(50 * time.Millisecond) {
		answer, _ := at.call(ctx, http.MethodGet, "/api/v1/queues/DLQ")
		var graveyard struct{ Ready int }
		arrived, err = json.Unmarshal(answer, &graveyard) == nil && graveyard.Ready == s.count, ctx.Err()
	}
	if err == nil {
		_, err = at.call(ctx, http.MethodPost, "/api/v1/queues/DLQ/replay")
	}
	if err == nil {
		err = s.consume(ctx, func(delivery connectors.Settler) error { return delivery.Ack(ctx) })
	}
	return int64(s.count), errors.Join(err, s.Close())
}
