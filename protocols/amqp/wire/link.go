package wire

import (
	"bytes"
	"math"
)

// Role is the end of a link that a peer holds.
type Role bool

// The two roles.
const (
	Sender   Role = false
	Receiver Role = true
)

// SendMode says whether a link's sender settles its deliveries as it sends them.
type SendMode uint8

// The sender's settle modes.
const (
	SendUnsettled SendMode = iota
	SendSettled
	SendMixed
)

// Attach starts a link. Zero in MaxMessageBytes means no limit.
type Attach struct {
	Name     string
	Handle   uint32
	Role     Role
	SendMode SendMode
	// SettleSecond has the receiver settle only after the sender has.
	SettleSecond         bool
	Source, Target       *Terminus
	InitialDeliveryCount uint32
	MaxMessageBytes      uint64
	Offered, Desired     []Symbol
	Properties           Map
}

// Append appends the frame.
func (attach *Attach) Append(buffer []byte, channel uint16) []byte {
	fields := startFrame(buffer, FrameAMQP, channel, DescribesAttach)
	fields.Any(attach.Name)
	fields.Uint(attach.Handle)
	fields.role(attach.Role)
	fields.Ubyte(uint8(attach.SendMode))
	if attach.SettleSecond {
		fields.Ubyte(1)
	} else {
		fields.Ubyte(0)
	}
	fields.terminus(attach.Source, describesSource)
	fields.terminus(attach.Target, describesTarget)
	fields.Null() // unsettled
	fields.Null() // incomplete-unsettled
	fields.OptionalUint(attach.InitialDeliveryCount, attach.Role == Sender)
	if attach.MaxMessageBytes == 0 {
		fields.Null()
	} else {
		fields.Any(attach.MaxMessageBytes)
	}
	fields.symbols(attach.Offered)
	fields.symbols(attach.Desired)
	fields.pairs(attach.Properties)
	return EndFrame(fields.End(), len(buffer))
}

// Decode reads the performative's fields. The result shares no memory with them.
func (attach *Attach) Decode(fields *Reader) error {
	*attach = Attach{
		Name:         fields.Text(),
		Handle:       fields.mandatoryUint(),
		Role:         Role(fields.Bool()),
		SendMode:     SendMode(fields.Unsigned(uint64(SendMixed), uint64(SendMixed))),
		SettleSecond: fields.Unsigned(0, 1) == 1,
		Source:       fields.terminus(describesSource),
		Target:       fields.terminus(describesTarget),
	}
	fields.Next() // unsettled: links are not resumed
	fields.Next() // incomplete-unsettled
	attach.InitialDeliveryCount = fields.Uint(0)
	attach.MaxMessageBytes = fields.Unsigned(0, math.MaxUint64)
	attach.Offered, attach.Desired, attach.Properties = fields.symbols(), fields.symbols(), fields.pairs()
	return fields.err
}

// Terminus is a source, a target or a transaction coordinator.
type Terminus struct {
	// Coordinator marks a target that has only Capabilities.
	Coordinator bool

	Address        string
	Durable        uint32
	ExpiryPolicy   Symbol
	TimeoutSeconds uint32
	Dynamic        bool
	NodeProperties Map
	Capabilities   []Symbol

	// Only a source has these.
	DistributionMode Symbol
	Filters          Map
	DefaultOutcome   State
	Outcomes         []Symbol
}

func (writer *Writer) terminus(terminus *Terminus, descriptor Descriptor) {
	if terminus == nil {
		writer.Null()
		return
	}
	if terminus.Coordinator {
		descriptor = describesCoordinator
	}
	fields := List(writer.buffer, descriptor)
	if !terminus.Coordinator {
		fields.Text(terminus.Address)
		fields.Uint(terminus.Durable)
		fields.Symbol(terminus.ExpiryPolicy)
		fields.Uint(terminus.TimeoutSeconds)
		fields.Flag(terminus.Dynamic)
		fields.pairs(terminus.NodeProperties)
	}
	if descriptor == describesSource {
		fields.Symbol(terminus.DistributionMode)
		fields.pairs(terminus.Filters)
		fields.state(&terminus.DefaultOutcome)
		fields.symbols(terminus.Outcomes)
	}
	fields.symbols(terminus.Capabilities)
	writer.wrote(fields.End())
}

func (reader *Reader) terminus(expected Descriptor) *Terminus {
	value := reader.Next()
	if value.IsNull() {
		return nil
	}
	descriptor, list := value.Describe()
	fields := list.Elements()
	terminus := &Terminus{Coordinator: descriptor == describesCoordinator && expected == describesTarget}
	if !terminus.Coordinator {
		if descriptor != expected {
			reader.fail(errType)
			return nil
		}
		terminus.Address = fields.Text()
		terminus.Durable = fields.Uint(0)
		terminus.ExpiryPolicy = Symbol(fields.Text())
		terminus.TimeoutSeconds = fields.Uint(0)
		terminus.Dynamic = fields.Bool()
		terminus.NodeProperties = fields.pairs()
	}
	if descriptor == describesSource {
		terminus.DistributionMode = Symbol(fields.Text())
		terminus.Filters = fields.pairs()
		fields.state(&terminus.DefaultOutcome)
		terminus.DefaultOutcome.Transaction = bytes.Clone(terminus.DefaultOutcome.Transaction)
		terminus.Outcomes = fields.symbols()
	}
	terminus.Capabilities = fields.symbols()
	reader.fail(fields.err)
	return terminus
}

// Detach ends a link. Unless Closed is set, a durable terminus outlives it.
type Detach struct {
	Handle uint32
	Closed bool
	Error  *Error
}

// Append appends the frame.
func (detach *Detach) Append(buffer []byte, channel uint16) []byte {
	fields := startFrame(buffer, FrameAMQP, channel, DescribesDetach)
	fields.Uint(detach.Handle)
	fields.Flag(detach.Closed)
	fields.failure(detach.Error)
	return EndFrame(fields.End(), len(buffer))
}

// Decode reads the performative's fields.
func (detach *Detach) Decode(fields *Reader) error {
	*detach = Detach{Handle: fields.mandatoryUint(), Closed: fields.Bool(), Error: fields.failure()}
	return fields.err
}
