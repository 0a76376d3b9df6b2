package history

import (
	"cmp"
	"slices"
)

// certain returns the deliveries of grouped messages whose ack was confirmed, in the
// order of those acks' requests. Only of these is it known that the consumer still held them.
func (c *checker) certain() (grouped []*delivery) {
	for where, all := range c.deliveries {
		for _, d := range all {
			if sent := c.sends[where.message]; sent != nil && d.acked != never && c.events[sent.sending].Group != "" {
				grouped = append(grouped, d)
			}
		}
	}
	slices.SortFunc(grouped, func(a, b *delivery) int { return cmp.Compare(a.acking, b.acking) })
	return grouped
}

func (c *checker) sendingOf(d *delivery) int { return c.sends[c.events[d.delivered].Message].sending }

// checkOwners has a consumer own a group from its first message of it to its last ack.
func (c *checker) checkOwners() {
	type group struct{ queue, name string }
	latest := map[group]*delivery{}
	first := map[group]map[int]int{}
	for _, d := range c.certain() {
		event := c.events[d.delivered]
		key := group{event.Queue, c.events[c.sendingOf(d)].Group}
		if first[key] == nil {
			first[key] = map[int]int{}
		}
		since, known := first[key][event.Session]
		if !known {
			since, first[key][event.Session] = d.delivered, d.delivered
		}
		if previous := latest[key]; previous != nil && c.events[previous.delivered].Session != event.Session {
			c.figures.GroupMoves++
			if since < previous.acking {
				c.report(SplitGroup, []int{since, previous.delivered, previous.acking, d.delivered, d.acking},
					"sessions %d and %d both had group %s of %s", c.events[previous.delivered].Session, event.Session, key.name, key.queue)
			}
		}
		latest[key] = d
	}
}

// checkOrder compares only what one connection sent, since nothing orders two.
func (c *checker) checkOrder() {
	type series struct {
		queue, group string
		producer     int
	}
	latest := map[series]*delivery{}
	for _, d := range c.certain() {
		sending, queue := c.events[c.sendingOf(d)], c.events[d.delivered].Queue
		key := series{queue, sending.Group, sending.Session}
		if previous := latest[key]; previous != nil && c.sendingOf(previous) > c.sendingOf(d) {
			ahead := c.events[previous.delivered].Message
			c.report(Disordered, append(c.story(place{queue, sending.Message}), c.story(place{queue, ahead})...),
				"%s overtook %s in group %s", ahead, sending.Message, sending.Group)
		}
		latest[key] = d
	}
}

// checkConfirmers rests on a broker's closing its connections when it steps down. If
// the other broker was asked for something and confirmed it within the life of a
// connection, that connection must confirm no later request. A confirmation that is
// merely late, of something stored before a pause, is no breach.
func (c *checker) checkConfirmers() {
	type exchange struct{ request, answer int }
	answers := map[int]int{}
	for _, sent := range c.sends {
		answers[sent.sending] = sent.confirmed
	}
	for _, all := range c.deliveries {
		for _, d := range all {
			answers[d.acking] = d.acked
		}
	}
	requests := map[int]int{}
	// newest has, by broker, the latest request that is confirmed so far.
	newest := map[string]exchange{}
	reported, serving := map[int]bool{}, exchange{never, never}
	for at, event := range c.events {
		if request, found := requests[at]; found {
			if request > newest[event.Broker].request {
				newest[event.Broker] = exchange{request, at}
			}
			if request > serving.request {
				if serving.request != never && c.events[serving.request].Broker != event.Broker {
					c.figures.Takeovers++
				}
				serving = exchange{request, at}
			}
		}
		answer, found := answers[at]
		if !found || answer == never {
			continue
		}
		requests[answer] = at
		for broker, other := range newest {
			if opened := c.opened[event.Session]; broker != event.Broker && other.request > opened && !reported[event.Session] {
				reported[event.Session] = true
				c.report(BothConfirmed, []int{opened, other.request, other.answer, at, answer},
					"%s confirmed on session %d after %s had taken over", event.Broker, event.Session, broker)
			}
		}
	}
}
