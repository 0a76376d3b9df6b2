package perf

import (
	"bytes"
	"context"
	"errors"
	"io"
	"net"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/trivium-mq/trivium/core/settings"
	"github.com/trivium-mq/trivium/internal/brokertest"
	"github.com/trivium-mq/trivium/internal/perf/wire"
	"github.com/trivium-mq/trivium/protocols/amqp"
	"github.com/trivium-mq/trivium/protocols/mqtt"
	"github.com/trivium-mq/trivium/protocols/stomp"
)

var protocols = []wire.Protocol{wire.AMQP, wire.MQTT, wire.STOMP}

func startBroker(t *testing.T) string {
	t.Helper()
	return brokertest.Start(t, settings.Config{},
		brokertest.Protocol{New: amqp.New, Codec: amqp.Codec},
		brokertest.Protocol{New: mqtt.New, Codec: mqtt.Codec},
		brokertest.Protocol{New: stomp.New, Codec: stomp.Codec}).Address
}

func link(address string, protocol wire.Protocol, name string, topic bool) wire.Link {
	return wire.Link{Endpoint: wire.Endpoint{Protocol: protocol, Address: address}, Destination: Destination(protocol, name, topic), Topic: topic}
}

func TestEveryPairOfProtocols(t *testing.T) {
	address := startBroker(t)
	for _, from := range protocols {
		for _, to := range protocols {
			for _, load := range []struct {
				bodyBytes int
				count     int64
				unacked   bool
			}{{stampBytes, 301, false}, {300, 301, true}, {300_000, 3, false}} {
				options := Options{
					Send: link(address, from, "a.b", true), Receive: link(address, to, "a.b", true), FanOut: true,
					Producers: 2, Consumers: 2, BodyBytes: load.bodyBytes, Window: 50, Count: load.count, StallTimeout: time.Minute,
				}
				options.Send.Unacked, options.Receive.Unacked = load.unacked, load.unacked
				if result, err := Run(t.Context(), options); err != nil || result.Sent != load.count || result.Received != 2*load.count {
					t.Fatalf("%s to %s, %+v: %+v, %v", from, to, load, result, err)
				}
			}
		}
	}
}

func TestStreamedBodies(t *testing.T) {
	address := startBroker(t)
	content := newBodies(3 << 20).noise
	for index, from := range protocols {
		consumer, err := wire.OpenConsumer(t.Context(), link(address, protocols[(index+1)%len(protocols)], "big", true))
		if err != nil {
			t.Fatal(err)
		}
		producer, err := wire.OpenProducer(t.Context(), link(address, from, "big", true))
		if err != nil {
			t.Fatal(err)
		}
		var arrived bytes.Buffer
		if err = producer.Stream(bytes.NewReader(content), int64(len(content))); err == nil {
			_, err = producer.Await(1)
		}
		if err == nil {
			err = consumer.Copy(&arrived)
		}
		if err != nil || !bytes.Equal(arrived.Bytes(), content) {
			t.Fatalf("from %s: %d bytes of %d, %v", from, arrived.Len(), len(content), err)
		}
		producer.Close()
		consumer.Close()
	}
}

// faultyBroker is an MQTT broker at QoS 0 that gathers ten small publications, lets
// fault change the list, and deals the result out to its subscribers in turn.
func faultyBroker(t *testing.T, fault func([][]byte) [][]byte) string {
	t.Helper()
	listener, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	context.AfterFunc(t.Context(), func() { _ = listener.Close() })
	var subscribers []net.Conn
	var mutex sync.Mutex
	serve := func(conn net.Conn) {
		defer func() { _ = conn.Close() }()
		var gathered [][]byte
		for {
			packet := make([]byte, 2, 130)
			if _, err := io.ReadFull(conn, packet); err != nil {
				return
			}
			packet = packet[:2+packet[1]]
			_, _ = io.ReadFull(conn, packet[2:])
			mutex.Lock()
			switch packet[0] >> 4 {
			case 1:
				_, _ = conn.Write([]byte{0x20, 2, 0, 0})
			case 8:
				subscribers = append(subscribers, conn)
				_, _ = conn.Write([]byte{0x90, 3, 0, 1, 0})
			case 3:
				if gathered = append(gathered, packet); len(gathered) == 10 {
					for index, passed := range fault(gathered) {
						_, _ = subscribers[index%len(subscribers)].Write(passed)
					}
				}
			}
			mutex.Unlock()
		}
	}
	go func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			go serve(conn)
		}
	}()
	return listener.Addr().String()
}

func TestEachFaultOfABrokerIsCaught(t *testing.T) {
	for _, test := range []struct {
		name, want string
		consumers  int
		fault      func([][]byte) [][]byte
	}{
		{"none", "", 2, func(all [][]byte) [][]byte { return all }},
		{"loss", "message 5 of producer 0 arrived in place of 4", 1, func(all [][]byte) [][]byte { return slices.Delete(all, 4, 5) }},
		{"loss of the last", "lost or stalled", 1, func(all [][]byte) [][]byte { return all[:9] }},
		{"duplicate", "message 3 of producer 0 arrived in place of 4", 1, func(all [][]byte) [][]byte { return slices.Insert(all, 4, all[3]) }},
		{"duplicate for a loss", "not the ones sent", 2, func(all [][]byte) [][]byte { return slices.Replace(all, 4, 5, all[3]) }},
		{"disorder", "out of order", 2, func(all [][]byte) [][]byte { return slices.Replace(all, 2, 5, all[4], all[3], all[2]) }},
		{"change", "arrived changed", 1, func(all [][]byte) [][]byte {
			all[6][len(all[6])-1]++
			return all
		}},
		{"foreign message", "did not send", 1, func([][]byte) [][]byte { return [][]byte{{0x30, 4, 0, 1, 't', '!'}} }},
	} {
		t.Run(test.name, func(t *testing.T) {
			both := link(faultyBroker(t, test.fault), wire.MQTT, "t", true)
			both.Unacked = true
			options := Options{Send: both, Receive: both, Producers: 1, Consumers: test.consumers, BodyBytes: 40, Window: 10, Count: 10, StallTimeout: time.Minute}
			if test.want == "lost or stalled" {
				options.StallTimeout = 50 * time.Millisecond
			}
			_, err := Run(t.Context(), options)
			if (err == nil) != (test.want == "") || err != nil && !strings.Contains(err.Error(), test.want) {
				t.Fatalf("got %v, want %q", err, test.want)
			}
			if err != nil && !errors.Is(err, errForeign) && !errors.As(err, new(LossError)) {
				t.Errorf("%v does not count as a loss", err)
			}
		})
	}
}

func TestHistogramIsWithinItsPrecision(t *testing.T) {
	histogram := new(Histogram)
	for number := range 100_000 {
		histogram.add(time.Duration(number+1) * time.Microsecond)
	}
	for share, want := range map[float64]time.Duration{0: time.Microsecond, 0.5: 50 * time.Millisecond, 0.99: 99 * time.Millisecond, 1: 100 * time.Millisecond} {
		if got := histogram.Quantile(share); got < want || got > want+want/64 {
			t.Errorf("quantile %g is %s, want %s", share, got, want)
		}
	}
}
