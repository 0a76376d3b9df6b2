//go:build interop

package acceptance

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/trivium-mq/trivium/interop/drivers"
	"github.com/trivium-mq/trivium/interop/matrix"
)

func TestMosquittoReachesWildcardSubscribers(t *testing.T) {
	broker := startBroker(t, "")
	jms := subscribe(t, broker.connect(t, startDriver(t, "qpid-jms"), drivers.Login{}), "sensors.#", drivers.Topic)
	stomp := subscribe(t, broker.connect(t, startDriver(t, "stomp.py"), drivers.Login{}), "/topic/sensors.*", drivers.Topic)
	for _, version := range []string{"31", "311", "5"} {
		for _, qos := range []string{"0", "1", "2"} {
			body := "version " + version + ", QoS " + qos
			runProgram(t, "mosquitto_pub", "-h", "127.0.0.1", "-p", broker.port(), "-V", version, "-q", qos, "-t", "sensors/t1", "-m", body)
			expect(t, jms, body)
			expect(t, stomp, body)
		}
	}
}

func TestNinePairsOnTheBinary(t *testing.T) {
	url := startBroker(t, "").urls["tcp"]
	runMatrix(t, matrix.Options{
		Broker:    matrix.Broker{URLs: map[matrix.Endpoint]string{matrix.AMQP: url, matrix.MQTT: url, matrix.STOMP: url}},
		Scenarios: []string{"text", "binary", "body-type", "properties", "order", "request-reply"},
	}, "qpid-jms", "paho-5", "stomp.py")
}

func TestGroupsMoveWholeWhenAConsumerDies(t *testing.T) {
	clients := []string{"qpid-jms", "paho-5", "stomp.py"}
	addresses := []string{"jobs", "$queue/jobs", "/queue/jobs"}
	for victim, name := range clients {
		t.Run(name, func(t *testing.T) {
			broker := startBroker(t, "")
			var running []*drivers.Driver
			var consumers []*drivers.Connection
			for index, client := range clients {
				running = append(running, startDriver(t, client))
				// The victim never acks, so it dies with all its messages open.
				connection := broker.connect(t, running[index], drivers.Login{Manual: index == victim})
				consumers = append(consumers, subscribe(t, connection, addresses[index], drivers.Queue))
			}
			producerDriver := drivers.GoAMQP()
			defer producerDriver.Close()
			producer := broker.connect(t, producerDriver, drivers.Login{})

			// Seven groups over three consumers: taking turns would split each of them.
			const groups, perRound = 7, 3
			sendRound := func(first int) {
				for sequence := first; sequence < first+perRound; sequence++ {
					for group := range groups {
						message := drivers.Message{Durable: true, Group: fmt.Sprint(group), Body: fmt.Appendf(nil, "%d:%d", group, sequence)}
						check(t, producer.Send(within(t), drivers.Destination{Address: "jobs", Kind: drivers.Queue}, message))
					}
				}
			}
			owners, next := map[string]*drivers.Connection{}, map[string]int{}
			receive := func(count int) {
				for range count {
					index, delivery, err := drivers.ReceiveAny(within(t), consumers...)
					check(t, err)
					group, _, _ := strings.Cut(string(delivery.Body), ":")
					if owner := owners[group]; owner != nil && owner != consumers[index] {
						t.Fatalf("group %s went to two live consumers", group)
					}
					if want := fmt.Sprintf("%s:%d", group, next[group]); string(delivery.Body) != want {
						t.Fatalf("received %s, not %s", delivery.Body, want)
					}
					owners[group] = consumers[index]
					next[group]++
				}
			}

			sendRound(0)
			receive(groups * perRound)
			orphans := 0
			for group, owner := range owners {
				if owner == consumers[victim] {
					delete(owners, group)
					delete(next, group)
					orphans++
				}
			}
			if orphans == 0 {
				t.Fatalf("%s was given no group", name)
			}
			running[victim].Kill()
			consumers = slices.Delete(consumers, victim, victim+1)
			sendRound(perRound)
			receive((orphans + groups) * perRound)
		})
	}
}
