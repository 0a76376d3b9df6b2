package mqtt

import (
	"cmp"
	"slices"

	"github.com/trivium-mq/trivium/core"
)

// flight is a delivery at QoS 1 or 2 that the client has yet to finish. Until it
// is released, its message is in sub's queue, or else is kept.
type flight struct {
	sub        *subscription
	ticket     core.Ticket
	envelopeID uint64
	expiresAt  int64
	kept       *keptDelivery
	// order grows with each PUBLISH and PUBREL, so that they are resent in turn.
	order uint64

	id  uint16
	qos uint8
	// released is set by the client's PUBREC.
	released bool
	// live says that it was sent on the current connection.
	live bool
	// missed says that a connection has come and gone without its queue offering the message.
	missed bool
}

// keptDelivery is a message in flight that no queue would offer again.
type keptDelivery struct {
	message *keptMessage
	terms   terms
	// chargeBytes is what it counts against maxKeptBytes.
	chargeBytes int
}

// flightTable finds a flight by its packet id, in the slot that the id's low bits
// name. Ids are chosen to land on free slots, so it neither chains nor allocates.
type flightTable struct {
	slots     []flight
	count     int
	keptBytes int
	lastOrder uint64
	lastID    uint16
}

// find returns a pointer that is valid until the next start.
func (table *flightTable) find(id uint16) *flight {
	if len(table.slots) > 0 {
		if slot := table.slot(id); slot.id == id {
			return slot
		}
	}
	return nil
}

func (table *flightTable) slot(id uint16) *flight {
	return &table.slots[int(id)&(len(table.slots)-1)]
}

// start returns a new flight. Ids go round, so that a late ack finds none.
func (table *flightTable) start(qos uint8) *flight {
	if 2*table.count >= len(table.slots) {
		table.grow()
	}
	for table.lastID++; table.lastID == 0 || table.slot(table.lastID).id != 0; {
		table.lastID++
	}
	table.count++
	started := table.slot(table.lastID)
	started.id, started.qos, started.order = table.lastID, qos, table.nextOrder()
	return started
}

// restore adds a flight that was stored, whose id is not in the table.
func (table *flightTable) restore(stored flight) {
	for len(table.slots) == 0 || table.slot(stored.id).id != 0 {
		table.grow()
	}
	*table.slot(stored.id) = stored
	table.count++
	if stored.kept != nil {
		table.keptBytes += stored.kept.chargeBytes
	}
	if stored.order > table.lastOrder {
		table.lastOrder, table.lastID = stored.order, stored.id
	}
}

func (table *flightTable) grow() {
	old := table.slots
	table.slots = make([]flight, max(2, 2*len(old)))
	for _, moved := range old {
		if moved.id != 0 {
			*table.slot(moved.id) = moved
		}
	}
}

func (table *flightTable) nextOrder() uint64 {
	table.lastOrder++
	return table.lastOrder
}

func (table *flightTable) dropMessage(of *flight) {
	if of.kept != nil {
		table.keptBytes -= of.kept.chargeBytes
	}
	of.sub, of.kept = nil, nil
}

func (table *flightTable) remove(removed *flight) {
	table.dropMessage(removed)
	*removed = flight{}
	table.count--
}

// trim gives back the memory of a burst.
func (table *flightTable) trim() {
	if table.count == 0 {
		table.slots = nil
	}
}

func (table *flightTable) inOrder() []*flight {
	var flights []*flight
	for index := range table.slots {
		if table.slots[index].id != 0 {
			flights = append(flights, &table.slots[index])
		}
	}
	slices.SortFunc(flights, func(a, b *flight) int { return cmp.Compare(a.order, b.order) })
	return flights
}
