package history

import (
	"cmp"
	"fmt"
	"slices"
)

// Breach names a promise that was not kept.
type Breach string

// The breaches.
const (
	Lost          Breach = "lost"
	Duplicated    Breach = "duplicated"
	Invented      Breach = "invented or damaged"
	SplitGroup    Breach = "split group"
	Disordered    Breach = "group out of order"
	Torn          Breach = "torn transaction"
	BothConfirmed Breach = "two brokers confirmed"
	Vacuous       Breach = "vacuous run"
)

// Violation is a breach, with the places in the history that show it.
type Violation struct {
	Breach   Breach
	Text     string
	Evidence []int
}

// Rules say what a set-up promises beyond what all do.
type Rules struct {
	// Pair has the brokers share a store, so that only one may confirm.
	Pair bool
	// OneCopy has a message keep its broker's id, since it never moves on from the queue that clients read.
	OneCopy bool
	// Least is how many messages must be confirmed, and how many pass, before and after each fault.
	Least int
}

// Figures say how much a history has put to the test.
type Figures struct {
	Faults, Confirmed, Acked int
	// InDoubt are sends without an answer, and Redelivered the deliveries after a message's first.
	InDoubt, Redelivered int
	Committed, Aborted   int
	// GroupMoves are changes of a group's owner, and Takeovers those of a pair's confirming broker.
	GroupMoves, Takeovers int
}

// never is the place of an event that did not happen.
const never = -1

type send struct{ sending, confirmed int }

type delivery struct{ delivered, acking, acked int }

type transaction struct {
	sends     []*send
	aborting  int
	committed bool
}

type place struct{ queue, message string }

type checker struct {
	Rules
	events       []Event
	opened       map[int]int
	sends        map[string]*send
	deliveries   map[place][]*delivery
	transactions map[string]*transaction
	figures      Figures
	violations   []Violation
}

// Check judges a history that ends with every queue drained. The same history always gets the same answer.
func Check(events []Event, rules Rules) (Figures, []Violation) {
	c := &checker{Rules: rules, events: events, opened: map[int]int{}, sends: map[string]*send{},
		deliveries: map[place][]*delivery{}, transactions: map[string]*transaction{}}
	c.index()
	c.checkLosses()
	c.checkDuplicates()
	c.checkTransactions()
	c.checkOwners()
	c.checkOrder()
	c.checkProgress()
	if rules.Pair {
		c.checkConfirmers()
	}
	slices.SortFunc(c.violations, func(a, b Violation) int {
		return cmp.Or(slices.Compare(a.Evidence, b.Evidence), cmp.Compare(a.Text, b.Text))
	})
	return c.figures, c.violations
}

func (c *checker) report(breach Breach, evidence []int, format string, arguments ...any) {
	evidence = slices.DeleteFunc(evidence, func(at int) bool { return at == never })
	slices.Sort(evidence)
	c.violations = append(c.violations, Violation{breach, fmt.Sprintf(format, arguments...), slices.Compact(evidence)})
}

func (c *checker) index() {
	for at, event := range c.events {
		within := c.transactions[event.Transaction]
		if within == nil {
			// The entry without a name gathers what is outside any transaction.
			within = &transaction{aborting: never}
			c.transactions[event.Transaction] = within
		}
		switch where := (place{event.Queue, event.Message}); event.Kind {
		case Opened:
			c.opened[event.Session] = at
		case Sending:
			c.sends[event.Message] = &send{at, never}
			within.sends = append(within.sends, c.sends[event.Message])
		case Confirmed:
			c.sends[event.Message].confirmed, within.committed = at, true
			c.figures.Confirmed++
		case Delivered:
			if c.sends[event.Message] == nil {
				c.report(Invented, []int{at}, "nobody sent %q", event.Message)
			}
			c.deliveries[where] = append(c.deliveries[where], &delivery{at, never, never})
		case Damaged:
			c.report(Invented, []int{at}, "%q came with another body", event.Message)
		case Acking:
			c.oldest(where, event.Session, func(d *delivery) bool { return d.acking == never }).acking = at
		case Acked:
			c.oldest(where, event.Session, func(d *delivery) bool {
				return d.acking != never && d.acked == never && c.events[d.acking].Transaction == event.Transaction
			}).acked = at
			c.figures.Acked++
		case Aborting:
			within.aborting = at
		case Fault:
			c.figures.Faults++
		}
	}
	delete(c.transactions, "")
}

// oldest finds the delivery that an ack is for. Clients ack in order, and only what they were given.
func (c *checker) oldest(where place, session int, fits func(*delivery) bool) *delivery {
	all := c.deliveries[where]
	return all[slices.IndexFunc(all, func(d *delivery) bool { return c.events[d.delivered].Session == session && fits(d) })]
}

// arrived reports whether any queue gave the message out.
func (c *checker) arrived(sent *send) bool {
	event := c.events[sent.sending]
	return slices.ContainsFunc(event.Owed, func(queue string) bool { return len(c.deliveries[place{queue, event.Message}]) > 0 })
}

// consumed says whether an ack may have taken effect, and whether it must have. A
// transaction whose commit had no answer is told by its sends.
func (c *checker) consumed(d *delivery) (possibly, certainly bool) {
	if d.acking == never {
		return false, false
	}
	if within := c.transactions[c.events[d.acking].Transaction]; within != nil && d.acked == never {
		took := slices.ContainsFunc(within.sends, c.arrived)
		return took, took
	}
	return true, d.acked != never
}

func (c *checker) story(where place) (evidence []int) {
	if sent := c.sends[where.message]; sent != nil {
		evidence = append(evidence, sent.sending, sent.confirmed)
	}
	for _, d := range c.deliveries[where] {
		evidence = append(evidence, d.delivered, d.acking, d.acked)
	}
	return evidence
}

// checkLosses wants an ack, not just a delivery: what a consumer leaves must come again.
func (c *checker) checkLosses() {
	for message, sent := range c.sends {
		event := c.events[sent.sending]
		if sent.confirmed == never {
			if within := c.transactions[event.Transaction]; within == nil || within.aborting == never {
				c.figures.InDoubt++
			}
			continue
		}
		for _, queue := range event.Owed {
			where := place{queue, message}
			if !slices.ContainsFunc(c.deliveries[where], func(d *delivery) bool { possibly, _ := c.consumed(d); return possibly }) {
				c.report(Lost, c.story(where), "%s was confirmed, and never consumed from %s", message, queue)
			}
		}
	}
}

func (c *checker) checkDuplicates() {
	for where, all := range c.deliveries {
		c.figures.Redelivered += len(all) - 1
		if reason := c.duplicated(all); reason != "" {
			c.report(Duplicated, c.story(where), "%s in %s %s", where.message, where.queue, reason)
		}
	}
}

// duplicated says why the deliveries of a message cannot all be of one copy.
func (c *checker) duplicated(all []*delivery) (reason string) {
	for _, one := range all {
		_, gone := c.consumed(one)
		for _, other := range all {
			if one == other {
				continue
			}
			first, second := c.events[one.delivered], c.events[other.delivered]
			// An older connection may have had the delivery in its buffer, and the
			// deposed broker of a pair may deliver what it can no longer confirm.
			fresh := c.opened[second.Session] > one.acked && (!c.Pair || first.Broker == second.Broker)
			switch _, again := c.consumed(other); {
			case gone && again:
				return "was consumed twice"
			case c.OneCopy && first.Copy != second.Copy:
				return "came under two ids"
			case one.acked != never && other.delivered > one.acked && (fresh || first.Session == second.Session):
				return "came again after its ack was confirmed"
			}
		}
	}
	return ""
}

// checkTransactions compares the sends. An ack that parts from them shows as a loss or a duplicate of its message.
func (c *checker) checkTransactions() {
	for name, within := range c.transactions {
		arrived, evidence := 0, []int{within.aborting}
		for _, sent := range within.sends {
			event := c.events[sent.sending]
			for _, queue := range event.Owed {
				evidence = append(evidence, c.story(place{queue, event.Message})...)
			}
			if c.arrived(sent) {
				arrived++
			}
		}
		if within.aborting != never {
			c.figures.Aborted++
		} else if within.committed {
			c.figures.Committed++
		}
		switch {
		case within.aborting != never && arrived > 0:
			c.report(Torn, evidence, "%s was rolled back, and %d of its sends arrived", name, arrived)
		case arrived < len(within.sends) && (arrived > 0 || within.committed):
			c.report(Torn, evidence, "%d of the %d sends of %s arrived", arrived, len(within.sends), name)
		}
	}
}

// checkProgress looks at each stretch without a fault.
func (c *checker) checkProgress() {
	start := 0
	judge := func(end int) {
		if confirmed, passed := Measure(c.events[start:end]).Totals(); min(confirmed, passed) < c.Least {
			c.report(Vacuous, []int{min(start, end-1), end - 1}, "%d messages were confirmed and %d passed between faults, and %d must", confirmed, passed, c.Least)
		}
	}
	for at, event := range c.events {
		switch event.Kind {
		case Fault:
			judge(at)
		case Healed:
			start = at
		}
	}
	judge(len(c.events))
}
