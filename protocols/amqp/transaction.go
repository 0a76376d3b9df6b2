package amqp

import (
	"cmp"
	"encoding/binary"
	"slices"

	"github.com/trivium-mq/trivium/core"
	"github.com/trivium-mq/trivium/protocols/amqp/wire"
)

var (
	errUnknownTransaction = wire.Errorf(wire.UnknownTransaction, "no such transaction is open on this connection")
	errTooManyProvisional = wire.Errorf(wire.ResourceLimitExceeded,
		"a link may have %d unsettled outcomes in open transactions; commit sooner", maxProvisional)
)

// transaction may be used by any link of the connection that declared it.
type transaction struct {
	id          []byte
	core        *core.Transaction
	coordinator *coordinator
	discharged  bool
	// failure is that of a refused send or outcome. Qpid JMS commits regardless, and must not succeed.
	failure *wire.Error
	// consumers may hold provisional outcomes of this transaction.
	consumers map[*consumer]bool
}

func (coordinator *coordinator) declare() (*transaction, error) {
	connection := coordinator.connection
	begun, err := connection.client.Begin()
	if err != nil {
		return nil, err
	}
	connection.transactionCount++
	declared := &transaction{id: binary.BigEndian.AppendUint64(nil, connection.transactionCount), core: begun, coordinator: coordinator}
	if connection.transactions == nil {
		connection.transactions = map[string]*transaction{}
	}
	connection.transactions[string(declared.id)] = declared
	coordinator.open[declared] = true
	return declared, nil
}

func (transaction *transaction) fail(failure *wire.Error) {
	transaction.failure = cmp.Or(transaction.failure, failure)
}

func (transaction *transaction) note(holder *consumer) {
	if transaction.consumers == nil {
		transaction.consumers = map[*consumer]bool{}
	}
	transaction.consumers[holder] = true
}

// end closes the transaction to further work. When committing, it returns the
// deliveries with provisional outcomes; otherwise their consumers keep them.
func (transaction *transaction) end(committing bool) (settlements []lateSettlement) {
	transaction.discharged = true
	delete(transaction.coordinator.open, transaction)
	delete(transaction.coordinator.connection.transactions, string(transaction.id))
	for consumer := range transaction.consumers {
		for delivery, kept := range consumer.provisional {
			if kept.transaction != transaction {
				continue
			}
			delete(consumer.provisional, delivery)
			if !committing {
				kept.promise.Retract()
				continue
			}
			consumer.transport.Forget(delivery.ID)
			settlements = append(settlements, lateSettlement{consumer.transport, delivery.ID, kept.stated})
		}
	}
	slices.SortFunc(settlements, func(a, b lateSettlement) int { return cmp.Compare(a.deliveryID, b.deliveryID) })
	return settlements
}

func (transaction *transaction) rollback() {
	transaction.end(false)
	transaction.core.Rollback()
}

func (transaction *transaction) commit(done func(error)) {
	settlements := transaction.end(true)
	transaction.core.Commit(func(err error) {
		if err != nil {
			// The core has put these messages back in their queues.
			for index := range settlements {
				settlements[index].outcome = wire.Released
			}
		}
		settleBack(settlements)
		// The core's next round follows its confirmations of the transaction's sends.
		transaction.coordinator.connection.client.Post(func() { done(err) })
	})
}
