package wire

import "fmt"

// The error conditions of the specification that the broker uses.
const (
	InternalError         Symbol = "amqp:internal-error"
	NotFound              Symbol = "amqp:not-found"
	UnauthorizedAccess    Symbol = "amqp:unauthorized-access"
	DecodeError           Symbol = "amqp:decode-error"
	ResourceLimitExceeded Symbol = "amqp:resource-limit-exceeded"
	InvalidField          Symbol = "amqp:invalid-field"
	NotImplemented        Symbol = "amqp:not-implemented"
	ResourceDeleted       Symbol = "amqp:resource-deleted"
	ResourceLocked        Symbol = "amqp:resource-locked"
	IllegalState          Symbol = "amqp:illegal-state"
	FrameSizeTooSmall     Symbol = "amqp:frame-size-too-small"
	ConnectionForced      Symbol = "amqp:connection:forced"
	FramingError          Symbol = "amqp:connection:framing-error"
	HandleInUse           Symbol = "amqp:session:handle-in-use"
	UnattachedHandle      Symbol = "amqp:session:unattached-handle"
	TransferLimitExceeded Symbol = "amqp:link:transfer-limit-exceeded"
	MessageSizeExceeded   Symbol = "amqp:link:message-size-exceeded"
	Stolen                Symbol = "amqp:link:stolen"
	UnknownTransaction    Symbol = "amqp:transaction:unknown-id"
)

// Error is what a peer is told, or tells, of a failure.
type Error struct {
	Condition   Symbol
	Description string
	Info        Map
}

// Errorf returns an error with a formatted description.
func Errorf(condition Symbol, format string, arguments ...any) *Error {
	return &Error{Condition: condition, Description: fmt.Sprintf(format, arguments...)}
}

func (failure *Error) Error() string {
	if failure.Description == "" {
		return string(failure.Condition)
	}
	return string(failure.Condition) + ": " + failure.Description
}

func (writer *Writer) failure(failure *Error) {
	if failure == nil {
		writer.Null()
		return
	}
	fields := List(writer.buffer, describesError)
	fields.Symbol(failure.Condition)
	fields.Text(failure.Description)
	fields.pairs(failure.Info)
	writer.wrote(fields.End())
}

func (reader *Reader) failure() *Error {
	value := reader.Next()
	if value.IsNull() {
		return nil
	}
	descriptor, list := value.Describe()
	if descriptor != describesError {
		reader.fail(errType)
		return nil
	}
	fields := list.Elements()
	failure := &Error{Condition: Symbol(fields.Text()), Description: fields.Text(), Info: fields.pairs()}
	reader.fail(fields.err)
	return failure
}
