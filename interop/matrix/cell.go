package matrix

import (
	"context"
	"fmt"
	"runtime"
	"strconv"
	"time"

	"github.com/trivium-mq/trivium/interop/drivers"
)

// party is a client whose driver is running.
type party struct {
	Client
	driver *drivers.Driver
	// broker is where it connects.
	broker *Broker
}

// place is a destination before any protocol has spelled it.
type place struct {
	name string
	kind drivers.Kind
}

func (party *party) spell(place place) drivers.Destination {
	return drivers.Destination{Address: party.protocol.spell(place.name, place.kind), Kind: place.kind}
}

// cell is one scenario for one sender and one receiver. As in a Go test, the
// first failure ends the goroutine that runs it.
type cell struct {
	*Result
	options          *Options
	sender, receiver *party
	// prefix starts each name that the cell uses. No other cell or run has it.
	prefix      string
	connections int
	open        map[*connection]bool
}

func (cell *cell) failf(format string, arguments ...any) {
	cell.Status, cell.Reason = Failed, fmt.Sprintf(format, arguments...)
	runtime.Goexit()
}

// perform runs a part of the scenario, and closes the connections that it left.
func (cell *cell) perform(part func(*cell)) {
	start := time.Now()
	finish := func(step func()) {
		done := make(chan struct{})
		go func() {
			defer close(done)
			step()
		}()
		<-done
	}
	finish(func() { part(cell) })
	firstFailure := cell.Reason
	for connection := range cell.open {
		finish(connection.close)
	}
	if firstFailure != "" {
		cell.Reason = firstFailure
	}
	cell.Duration += time.Since(start)
}

// step runs one operation of a client within the timeout.
func (cell *cell) step(party *party, operation func(context.Context) error) {
	timeout := cell.options.Timeout
	ctx, cancel := context.WithTimeoutCause(context.Background(), timeout, fmt.Errorf("nothing within %v", timeout))
	defer cancel()
	if err := operation(ctx); err != nil {
		cell.failf("%s: %v", party.Name, err)
	}
}

func (cell *cell) topic(name string) place { return place{cell.prefix + "." + name, drivers.Topic} }
func (cell *cell) queue(name string) place { return place{cell.prefix + "." + name, drivers.Queue} }

// connection is a driver's connection whose failures fail the cell.
type connection struct {
	cell  *cell
	party *party
	inner *drivers.Connection
}

func (cell *cell) connect(party *party) *connection { return cell.connectAs(party, drivers.Login{}) }

func (cell *cell) connectAs(party *party, login drivers.Login) *connection {
	options := cell.options
	login.URL, login.AuthorityFile = party.broker.URLs[party.Endpoint], options.AuthorityFile
	login.User, login.Password = options.User, options.Password
	if login.ClientID == "" {
		cell.connections++
		login.ClientID = cell.prefix + "-" + strconv.Itoa(cell.connections)
	}
	opened := &connection{cell: cell, party: party}
	cell.step(party, func(ctx context.Context) (err error) {
		opened.inner, err = party.driver.Connect(ctx, login)
		return err
	})
	cell.open[opened] = true
	return opened
}

func (connection *connection) step(operation func(context.Context) error) {
	connection.cell.step(connection.party, operation)
}

func (connection *connection) subscribe(from place) *connection {
	return connection.subscribeWith(from, drivers.Subscription{})
}

func (connection *connection) subscribeWith(from place, subscription drivers.Subscription) *connection {
	subscription.Destination = connection.party.spell(from)
	if connection.party.protocol.isMQTT() && from.kind == drivers.Queue {
		prefix := connection.cell.options.MQTTQueuePrefix
		subscription.Destination.Address = prefix + subscription.Destination.Address
		if prefix == "" {
			connection.cell.declare(from)
		}
	}
	connection.step(func(ctx context.Context) error { return connection.inner.Subscribe(ctx, subscription) })
	return connection
}

// declare creates a queue over AMQP, for a broker on which an MQTT client can
// consume a queue only if it exists already.
func (cell *cell) declare(queue place) {
	declarer := &party{Client: Client{Name: "go-amqp, creating the queue", Endpoint: AMQP, protocol: amqp}, driver: drivers.GoAMQP(), broker: cell.receiver.broker}
	defer declarer.driver.Close()
	connection := cell.connect(declarer)
	delete(cell.open, connection)
	connection.send(queue)
}

func (connection *connection) subscribeTemporary() (temporary drivers.Destination) {
	connection.step(func(ctx context.Context) (err error) {
		temporary, err = connection.inner.SubscribeTemporary(ctx)
		return err
	})
	temporary.Kind = drivers.TemporaryQueue
	return temporary
}

func (connection *connection) send(to place, messages ...drivers.Message) {
	connection.step(func(ctx context.Context) error {
		return connection.inner.Send(ctx, connection.party.spell(to), messages...)
	})
}

func (connection *connection) answer(request drivers.Delivery, reply drivers.Message) {
	connection.step(func(ctx context.Context) error { return connection.inner.Answer(ctx, request, reply) })
}

func (connection *connection) receive() (delivery drivers.Delivery) {
	connection.step(func(ctx context.Context) (err error) {
		delivery, err = connection.inner.Receive(ctx)
		return err
	})
	return delivery
}

// expect receives the messages with these bodies, in this order, and returns the last.
func (connection *connection) expect(bodies ...string) (delivery drivers.Delivery) {
	for _, body := range bodies {
		delivery = connection.receive()
		same(connection.cell, "the next body", string(delivery.Body), body)
	}
	return delivery
}

func (connection *connection) accept(delivery drivers.Delivery) {
	connection.step(func(ctx context.Context) error { return connection.inner.Accept(ctx, delivery) })
}

func (connection *connection) refuse(delivery drivers.Delivery) {
	connection.step(func(ctx context.Context) error { return connection.inner.Refuse(ctx, delivery) })
}

func (connection *connection) close() {
	delete(connection.cell.open, connection)
	connection.step(connection.inner.Close)
}

func same[Value comparable](cell *cell, what string, got, want Value) {
	if got != want {
		cell.failf("%s is %.80s, not %.80s", what, fmt.Sprintf("%#v", got), fmt.Sprintf("%#v", want))
	}
}
