package crash

import (
	"fmt"
	"maps"
	"math"
	"slices"
	"strconv"

	"github.com/trivium-mq/trivium/internal/perf/wire"
)

// resume connects to a session that must have survived.
func (l life) resume(clientID string) (*wire.MQTTClient, error) {
	client, err := wire.DialMQTT(l.ctx, l.endpoint(wire.MQTT, clientID), false)
	if err == nil && !client.SessionPresent {
		l.Errorf("the session of %s is gone", clientID)
	}
	return client, err
}

// createSession is the only time that a client subscribes.
func (l life) createSession(clientID, filter string, qos byte) {
	client, err := wire.DialMQTT(l.ctx, l.endpoint(wire.MQTT, clientID), false)
	l.must(err)
	defer client.Close()
	l.must(client.Subscribe(filter, qos))
}

func numberIn(packet *wire.Packet) int {
	number, err := strconv.Atoi(string(packet.Payload))
	if err != nil {
		return -1
	}
	return number
}

func packetID(sequence int) uint16 {
	// Few identifiers, so that each is used again and again.
	return uint16(1 + sequence%(2*sendWindow))
}

const fleetTopics = 5

// retainedFleet publishes retained numbers, which an offline session subscribes to.
type retainedFleet struct {
	confirmed []bool
}

func fleetTopic(sequence int) string {
	return "fleet/" + strconv.Itoa(sequence%fleetTopics)
}

func (*retainedFleet) prepare(l life) {
	l.createSession("offline", "fleet/#", 1)
}

func (f *retainedFleet) publish(l life, step func()) error {
	client, err := wire.DialMQTT(l.ctx, l.endpoint(wire.MQTT, ""), true)
	if err != nil {
		return err
	}
	var answer wire.Packet
	for awaited := len(f.confirmed); ; awaited++ {
		for sequence := len(f.confirmed); sequence < awaited+4; sequence++ {
			f.confirmed = append(f.confirmed, false)
			client.Stage(&wire.Packet{Type: wire.Publish, QoS: 1, Retain: true, ID: packetID(sequence), Topic: []byte(fleetTopic(sequence)), Payload: []byte(strconv.Itoa(sequence))})
		}
		if err := client.Read(&answer); err != nil {
			return err
		}
		if answer.Type != wire.Puback || answer.ID != packetID(awaited) {
			return fmt.Errorf("got %+v in place of the PUBACK for %d", answer, packetID(awaited))
		}
		f.confirmed[awaited] = true
		step()
	}
}

func (f *retainedFleet) check(l life) {
	newcomer, err := wire.DialMQTT(l.ctx, l.endpoint(wire.MQTT, ""), true)
	l.must(err)
	defer newcomer.Close()
	l.must(newcomer.Subscribe("fleet/#", 0))
	var packet wire.Packet
	retained := map[string]int{}
	for len(retained) < fleetTopics {
		l.must(newcomer.Read(&packet))
		if packet.Type == wire.Publish && packet.Retain {
			retained[string(packet.Topic)] = numberIn(&packet)
		}
	}

	l.sendOne(wire.Link{Endpoint: l.endpoint(wire.MQTT, ""), Destination: "fleet/end"}, strconv.Itoa(len(f.confirmed)))
	returning, err := l.resume("offline")
	l.must(err)
	defer returning.Close()
	for next := 0; next <= len(f.confirmed); {
		l.must(returning.Read(&packet))
		returning.Stage(&wire.Packet{Type: wire.Puback, ID: packet.ID})
		number := numberIn(&packet)
		if number < next || number > len(f.confirmed) || slices.Contains(f.confirmed[next:number], true) {
			l.Fatalf("the offline session got %d after %d", number, next-1)
		}
		next = number + 1
	}
	for sequence, confirmed := range f.confirmed {
		if kept := retained[fleetTopic(sequence)]; confirmed && (kept < sequence || fleetTopic(kept) != fleetTopic(sequence)) {
			l.Fatalf("%s retains %d, though %d was confirmed", fleetTopic(sequence), kept, sequence)
		}
	}
	l.Logf("%d publications", len(f.confirmed))
}

// exactlyOnce is a QoS 2 publisher and subscriber, which resume their flows as
// MQTT 3.1.1 says in 4.3.3 and 4.4.
type exactlyOnce struct {
	sent int
	// inFlight says, by sequence, whether PUBREC has come.
	inFlight map[int]bool
	// limit is how many messages there will be, once that is decided.
	limit int

	delivered  int
	unreleased map[uint16]bool
}

func newExactlyOnce() *exactlyOnce {
	return &exactlyOnce{inFlight: map[int]bool{}, unreleased: map[uint16]bool{}, limit: math.MaxInt}
}

func (*exactlyOnce) prepare(l life) {
	l.createSession("meter", "unused", 2)
	l.createSession("billing", "readings", 2)
}

func (e *exactlyOnce) publish(l life, step func()) error {
	client, err := l.resume("meter")
	if err != nil {
		return err
	}
	stage := func(sequence int, again bool) {
		if e.inFlight[sequence] {
			client.Stage(&wire.Packet{Type: wire.Pubrel, ID: packetID(sequence)})
			return
		}
		client.Stage(&wire.Packet{Type: wire.Publish, QoS: 2, Duplicate: again, ID: packetID(sequence), Topic: []byte("readings"), Payload: []byte(strconv.Itoa(sequence))})
	}
	for _, sequence := range slices.Sorted(maps.Keys(e.inFlight)) {
		stage(sequence, true)
	}
	var answer wire.Packet
	for e.sent < e.limit || len(e.inFlight) > 0 {
		for ; len(e.inFlight) < sendWindow/2 && e.sent < e.limit; e.sent++ {
			e.inFlight[e.sent] = false
			stage(e.sent, false)
		}
		if err := client.Read(&answer); err != nil {
			return err
		}
		for sequence := range e.inFlight {
			switch {
			case packetID(sequence) != answer.ID:
			case answer.Type == wire.Pubrec:
				e.inFlight[sequence] = true
				stage(sequence, false)
			case answer.Type == wire.Pubcomp:
				delete(e.inFlight, sequence)
				step()
			}
		}
	}
	return nil
}

func (e *exactlyOnce) subscribe(l life, step func()) error {
	client, err := l.resume("billing")
	if err != nil {
		return err
	}
	var packet wire.Packet
	for e.delivered < e.limit {
		if err := client.Read(&packet); err != nil {
			return err
		}
		if packet.Type == wire.Pubrel {
			delete(e.unreleased, packet.ID)
			client.Stage(&wire.Packet{Type: wire.Pubcomp, ID: packet.ID})
			step()
			continue
		}
		if !e.unreleased[packet.ID] {
			if number := numberIn(&packet); number != e.delivered || packet.QoS != 2 {
				l.Errorf("reading %d came at QoS %d in place of %d", number, packet.QoS, e.delivered)
				return nil
			}
			e.delivered++
		}
		e.unreleased[packet.ID] = true
		client.Stage(&wire.Packet{Type: wire.Pubrec, ID: packet.ID})
	}
	return nil
}

// check sends one more, which must follow all the others with nothing between.
func (e *exactlyOnce) check(l life) {
	e.limit = e.sent + 1
	l.must(e.publish(l, func() {}))
	l.must(e.subscribe(l, func() {}))
	l.Logf("%d readings", e.delivered)
}
