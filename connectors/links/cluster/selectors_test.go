package cluster_test

import (
	"fmt"
	"hash/crc32"
	"testing"

	"github.com/trivium-mq/trivium/connectors"
	"github.com/trivium-mq/trivium/core/message"
	"github.com/trivium-mq/trivium/core/settings"
	"github.com/trivium-mq/trivium/internal/brokertest"
)

// groupsOfOneSlot returns groups that the cluster can give only to one node at a time.
func groupsOfOneSlot(count int) (groups []string) {
	for number := 0; len(groups) < count; number++ {
		if group := fmt.Sprint("g", number); crc32.ChecksumIEEE([]byte(group))%1024 == 7 {
			groups = append(groups, group)
		}
	}
	return groups
}

// acking passes on the bodies that a consumer gets, each once it is acked.
func acking(t *testing.T, receiver connectors.Receiver) <-chan string {
	bodies, done := make(chan string, 100), make(chan struct{})
	t.Cleanup(func() { <-done })
	go func() {
		defer close(done)
		for {
			delivery, err := receiver.Receive(t.Context())
			if err != nil || delivery.Ack(t.Context()) != nil {
				return
			}
			bodies <- string(delivery.Body)
		}
	}()
	return bodies
}

func TestGroupsReachTheNodeWhoseSelectorMatches(t *testing.T) {
	for _, mode := range []string{settings.OnDemand, settings.Strict} {
		t.Run(mode, func(t *testing.T) {
			nodes, groups := newMesh(t, 3, withJobs, balancing(mode)), groupsOfOneSlot(2)
			var received []<-chan string
			for colour := range groups {
				received = append(received, acking(t, nodes[colour].Open(jobs, connectors.ReceiverOptions{Selector: fmt.Sprint("colour = ", colour)})))
			}
			const each = 5
			for round := range 4 {
				var mixed []message.Message
				for number := round * each; number < (round+1)*each; number++ {
					for colour, group := range groups {
						one := grouped(group, number)
						one.Properties = message.Properties{{Name: "colour", Value: int32(colour)}}
						mixed = append(mixed, one)
					}
				}
				nodes[round%3].Send(jobs, mixed...)
				for index, sent := range mixed {
					bodies := received[index%len(groups)]
					brokertest.Eventually(t, string(sent.Body), func() bool { return len(bodies) > 0 })
					same(t, []string{<-bodies}, []string{string(sent.Body)})
				}
			}
		})
	}
}
