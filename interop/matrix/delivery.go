package matrix

import (
	"context"
	"fmt"
	"strings"

	"github.com/trivium-mq/trivium/interop/drivers"
)

// Three groups over two consumers: taking turns would split each of them.
var groupNames = []string{"a", "b", "c"}

const messagesPerGroup = 4

// groupMessages interleaves the groups. Each body names its group, for MQTT 3 receivers.
func groupMessages(round string) (messages []drivers.Message) {
	for sequence := 1; sequence <= messagesPerGroup; sequence++ {
		for _, group := range groupNames {
			message := text(fmt.Sprint(round, " ", group, " ", sequence))
			message.Group, message.GroupSequence = group, sequence
			messages = append(messages, message)
		}
	}
	return messages
}

func groups(cell *cell) {
	queue := cell.queue("jobs")
	consumers := []*connection{cell.connect(cell.receiver).subscribe(queue), cell.connect(cell.receiver).subscribe(queue)}
	sender := cell.connect(cell.sender)
	sender.send(queue, groupMessages("first")...)
	leaver := cell.receiveGroups("first", consumers...)[groupNames[0]]
	consumers[leaver].close()
	sender.send(queue, groupMessages("second")...)
	cell.receiveGroups("second", consumers[1-leaver])
}

// receiveGroups checks one round, and returns the index of each group's consumer.
func (cell *cell) receiveGroups(round string, consumers ...*connection) map[string]int {
	var sources []*drivers.Connection
	for _, consumer := range consumers {
		sources = append(sources, consumer.inner)
	}
	owners, counts := map[string]int{}, map[string]int{}
	for remaining := len(groupNames) * messagesPerGroup; remaining > 0; {
		var consumer int
		var delivery drivers.Delivery
		cell.step(cell.receiver, func(ctx context.Context) (err error) {
			consumer, delivery, err = drivers.ReceiveAny(ctx, sources...)
			return err
		})
		body := string(delivery.Body)
		if round == "second" && strings.HasPrefix(body, "first ") {
			continue // Some clients close before they have written their last acks.
		}
		group, _, _ := strings.Cut(strings.TrimPrefix(body, round+" "), " ")
		if owner, owned := owners[group]; owned && owner != consumer {
			cell.failf("group %s went to both consumers", group)
		}
		owners[group] = consumer
		counts[group]++
		same(cell, "the group's next body", body, fmt.Sprint(round, " ", group, " ", counts[group]))
		remaining--
	}
	return owners
}

func selector(cell *cell) {
	queue := cell.queue("jobs")
	receiver := cell.connect(cell.receiver).subscribeWith(queue, drivers.Subscription{Selector: "colour = 'red' AND size IN ('S', 'M')"})
	messages := texts("blue", "red small", "plain", "red large", "red medium")
	messages[0].Properties = map[string]any{"colour": "blue", "size": "S"}
	messages[1].Properties = map[string]any{"colour": "red", "size": "S"}
	messages[3].Properties = map[string]any{"colour": "red", "size": "L"}
	messages[4].Properties = map[string]any{"colour": "red", "size": "M"}
	cell.connect(cell.sender).send(queue, messages...)
	receiver.expect("red small", "red medium")
	cell.connect(cell.receiver).subscribe(queue).expect("blue", "plain", "red large")
}

func redelivery(cell *cell) {
	queue := cell.queue("jobs")
	first := cell.connectAs(cell.receiver, drivers.Login{Manual: true}).subscribe(queue)
	sender := cell.connect(cell.sender)
	sender.send(queue, text("job"))
	first.expect("job")
	first.close()

	second := cell.connectAs(cell.receiver, drivers.Login{Manual: true}).subscribe(queue)
	second.accept(second.expect("job"))
	// The next message shows that the ack has been read: MQTT has no other way to ask.
	sender.send(queue, text("next"))
	second.expect("next")
	second.close()
	cell.connect(cell.receiver).subscribe(queue).expect("next")
}

func refused(cell *cell) {
	queue := cell.queue("jobs")
	receiver := cell.connectAs(cell.receiver, drivers.Login{Manual: true}).subscribe(queue)
	cell.connect(cell.sender).send(queue, text("job"))
	first := receiver.expect("job")
	same(cell, "the first delivery's redelivered mark", first.Redelivered, false)
	receiver.refuse(first)
	second := receiver.expect("job")
	same(cell, "the second delivery's redelivered mark", second.Redelivered, true)
	receiver.accept(second)
}

func (cell *cell) subscribeDurably() *connection {
	return cell.connectAs(cell.receiver, drivers.Login{ClientID: cell.prefix, KeepSession: true}).
		subscribeWith(cell.topic("news"), drivers.Subscription{DurableName: "kept"})
}

func beforeRestart(cell *cell) {
	cell.subscribeDurably().close()
	cell.connect(cell.sender).send(cell.topic("news"), texts("before 1", "before 2")...)
}

func afterRestart(cell *cell) {
	cell.connect(cell.sender).send(cell.topic("news"), text("after"))
	cell.subscribeDurably().expect("before 1", "before 2", "after")
}
