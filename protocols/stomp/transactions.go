package stomp

import (
	"errors"
	"fmt"

	"github.com/trivium-mq/trivium/core"
	"github.com/trivium-mq/trivium/protocols/stomp/frame"
)

var errNoTransactionHeader = errors.New("the transaction header is missing or empty")

func (session *session) begin(request *frame.Frame) error {
	id, err := identifier(request, "transaction")
	switch {
	case err != nil:
		return err
	case id == "":
		return errNoTransactionHeader
	case session.transactions[id] != nil:
		return fmt.Errorf("the transaction %.60q is open already", id)
	}
	transaction, err := session.client.Begin()
	if err != nil {
		return err
	}
	if session.transactions == nil {
		session.transactions = map[string]*core.Transaction{}
	}
	session.transactions[id] = transaction
	return nil
}

// transaction returns nil for a frame that names none.
func (session *session) transaction(id []byte) (*core.Transaction, error) {
	if len(id) == 0 {
		return nil, nil
	}
	transaction := session.transactions[string(id)]
	if transaction == nil {
		return nil, fmt.Errorf("no transaction %.60q is open; send BEGIN first", id)
	}
	return transaction, nil
}

func (session *session) takeTransaction(request *frame.Frame) (*core.Transaction, error) {
	id := request.Get("transaction")
	if len(id) == 0 {
		return nil, errNoTransactionHeader
	}
	transaction, err := session.transaction(id)
	delete(session.transactions, string(id))
	return transaction, err
}

// commit takes a place among the answers even without a receipt, so that no later
// receipt makes it look done.
func (session *session) commit(request *frame.Frame) error {
	transaction, err := session.takeTransaction(request)
	if err != nil {
		return err
	}
	number := session.nextAnswer()
	session.owe(answer{committing: true}, request.Get("receipt"))
	transaction.Commit(func(err error) {
		if err != nil {
			session.refuseEarlier(fmt.Errorf("the transaction was rolled back: %w", err), number, true)
			return
		}
		session.owed.items()[number-session.answered].committing = false
	})
	return nil
}

func (session *session) abort(request *frame.Frame) error {
	transaction, err := session.takeTransaction(request)
	if err == nil {
		transaction.Rollback()
	}
	return err
}
