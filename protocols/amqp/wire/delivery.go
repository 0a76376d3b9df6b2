package wire

// Flow states a session's windows and, if it has a handle, a link's credit.
type Flow struct {
	NextIncomingID uint32
	IncomingWindow uint32
	NextOutgoingID uint32
	OutgoingWindow uint32
	Handle         uint32
	DeliveryCount  uint32
	LinkCredit     uint32
	Drain, Echo    bool

	HasNextIncomingID, HasHandle, HasDeliveryCount, HasLinkCredit bool
}

// Append appends the frame.
func (flow *Flow) Append(buffer []byte, channel uint16) []byte {
	fields := startFrame(buffer, FrameAMQP, channel, DescribesFlow)
	fields.OptionalUint(flow.NextIncomingID, flow.HasNextIncomingID)
	fields.Uint(flow.IncomingWindow)
	fields.Uint(flow.NextOutgoingID)
	fields.Uint(flow.OutgoingWindow)
	fields.OptionalUint(flow.Handle, flow.HasHandle)
	fields.OptionalUint(flow.DeliveryCount, flow.HasDeliveryCount)
	fields.OptionalUint(flow.LinkCredit, flow.HasLinkCredit)
	fields.Null() // available
	fields.Flag(flow.Drain)
	fields.Flag(flow.Echo)
	return EndFrame(fields.End(), len(buffer))
}

// Decode reads the performative's fields.
func (flow *Flow) Decode(fields *Reader) error {
	flow.NextIncomingID, flow.HasNextIncomingID = fields.OptionalUint()
	flow.IncomingWindow = fields.mandatoryUint()
	flow.NextOutgoingID = fields.mandatoryUint()
	flow.OutgoingWindow = fields.mandatoryUint()
	flow.Handle, flow.HasHandle = fields.OptionalUint()
	flow.DeliveryCount, flow.HasDeliveryCount = fields.OptionalUint()
	flow.LinkCredit, flow.HasLinkCredit = fields.OptionalUint()
	fields.Next() // available
	flow.Drain, flow.Echo = fields.Bool(), fields.Bool()
	return fields.err
}

// MaxTagBytes bounds a delivery's tag, and likewise a transaction's id.
const MaxTagBytes = 32

// Transfer carries a message, or one part of it.
type Transfer struct {
	Handle     uint32
	DeliveryID uint32
	// HasDeliveryID is set on a delivery's first frame, with Tag and Format.
	HasDeliveryID bool
	Tag           []byte
	Format        uint32
	Settled       bool
	More          bool
	Aborted       bool
	State         State
}

// Append appends the frame, whose payload is head followed by body.
func (transfer *Transfer) Append(buffer []byte, channel uint16, head, body []byte) []byte {
	fields := startFrame(buffer, FrameAMQP, channel, DescribesTransfer)
	fields.Uint(transfer.Handle)
	fields.OptionalUint(transfer.DeliveryID, transfer.HasDeliveryID)
	fields.Binary(transfer.Tag)
	fields.OptionalUint(transfer.Format, transfer.HasDeliveryID)
	fields.Flag(transfer.Settled)
	fields.Flag(transfer.More)
	if transfer.Aborted || !transfer.State.isNone() {
		fields.Null() // rcv-settle-mode
		fields.state(&transfer.State)
		fields.Null() // resume
		fields.Flag(transfer.Aborted)
	}
	return EndFrame(append(append(fields.End(), head...), body...), len(buffer))
}

// Decode reads the performative's fields.
func (transfer *Transfer) Decode(fields *Reader) error {
	transfer.Handle = fields.mandatoryUint()
	transfer.DeliveryID, transfer.HasDeliveryID = fields.OptionalUint()
	transfer.Tag = fields.Bytes()
	transfer.Format = fields.Uint(0)
	transfer.Settled, transfer.More = fields.Bool(), fields.Bool()
	fields.Next() // rcv-settle-mode
	fields.state(&transfer.State)
	fields.Next() // resume
	transfer.Aborted = fields.Bool()
	if len(transfer.Tag) > MaxTagBytes {
		fields.fail(errRange)
	}
	return fields.err
}

// Disposition gives the state of the deliveries from First to Last.
type Disposition struct {
	Role        Role
	First, Last uint32
	Settled     bool
	State       State
}

// Append appends the frame.
func (disposition *Disposition) Append(buffer []byte, channel uint16) []byte {
	fields := startFrame(buffer, FrameAMQP, channel, DescribesDisposition)
	fields.role(disposition.Role)
	fields.Uint(disposition.First)
	fields.OptionalUint(disposition.Last, disposition.Last != disposition.First)
	fields.Flag(disposition.Settled)
	fields.state(&disposition.State)
	return EndFrame(fields.End(), len(buffer))
}

// Decode reads the performative's fields.
func (disposition *Disposition) Decode(fields *Reader) error {
	disposition.Role = Role(fields.Bool())
	disposition.First = fields.mandatoryUint()
	disposition.Last = fields.Uint(disposition.First)
	disposition.Settled = fields.Bool()
	fields.state(&disposition.State)
	return fields.err
}

// State is the state of a delivery. The zero value is none.
type State struct {
	// Outcome is Accepted, Rejected, Released, Modified, Declared or zero.
	Outcome Descriptor
	// Transaction is the one that was Declared, or else the one that the state
	// belongs to, if any.
	Transaction []byte
	// Error goes with Rejected.
	Error *Error
	// Failed and UndeliverableHere go with Modified.
	Failed, UndeliverableHere bool
}

func (state *State) isNone() bool { return state.Outcome == 0 && state.Transaction == nil }

func (writer *Writer) state(state *State) {
	if state.Transaction == nil || state.Outcome == Declared {
		writer.outcome(state)
		return
	}
	fields := List(writer.buffer, describesTransactionalState)
	fields.Binary(state.Transaction)
	fields.outcome(state)
	writer.wrote(fields.End())
}

func (writer *Writer) outcome(state *State) {
	if state.Outcome == 0 {
		writer.Null()
		return
	}
	fields := List(writer.buffer, state.Outcome)
	switch state.Outcome {
	case Rejected:
		fields.failure(state.Error)
	case Modified:
		fields.Flag(state.Failed)
		fields.Flag(state.UndeliverableHere)
	case Declared:
		fields.Binary(state.Transaction)
	}
	writer.wrote(fields.End())
}

func (reader *Reader) state(state *State) {
	*state = State{}
	value := reader.Next()
	if descriptor, list := value.Describe(); descriptor == describesTransactionalState {
		fields := list.Elements()
		state.Transaction = fields.Bytes()
		fields.require(state.Transaction != nil)
		value = fields.Next()
		reader.fail(fields.err)
	}
	if value.IsNull() {
		return
	}
	descriptor, list := value.Describe()
	fields := list.Elements()
	switch descriptor {
	case Received:
		return // It serves only to resume a link.
	case Accepted, Released:
	case Rejected:
		state.Error = fields.failure()
	case Modified:
		state.Failed, state.UndeliverableHere = fields.Bool(), fields.Bool()
	case Declared:
		state.Transaction = fields.Bytes()
	default:
		fields.fail(errType)
	}
	state.Outcome = descriptor
	reader.fail(fields.err)
}
