package wire

import "math"

// Open starts a connection. Zero in MaxFrameBytes or IdleMilliseconds means none.
type Open struct {
	ContainerID      string
	Hostname         string
	MaxFrameBytes    uint32
	ChannelMax       uint16
	IdleMilliseconds uint32
	Offered, Desired []Symbol
	Properties       Map
}

// Append appends the frame.
func (open *Open) Append(buffer []byte) []byte {
	fields := startFrame(buffer, FrameAMQP, 0, DescribesOpen)
	fields.Any(open.ContainerID)
	fields.Text(open.Hostname)
	fields.OptionalUint(open.MaxFrameBytes, open.MaxFrameBytes != 0)
	fields.Any(open.ChannelMax)
	fields.OptionalUint(open.IdleMilliseconds, open.IdleMilliseconds != 0)
	fields.Null() // outgoing-locales
	fields.Null() // incoming-locales
	fields.symbols(open.Offered)
	fields.symbols(open.Desired)
	fields.pairs(open.Properties)
	return EndFrame(fields.End(), len(buffer))
}

// Decode reads the performative's fields.
func (open *Open) Decode(fields *Reader) error {
	*open = Open{
		ContainerID:      fields.Text(),
		Hostname:         fields.Text(),
		MaxFrameBytes:    fields.Uint(0),
		ChannelMax:       uint16(fields.Unsigned(math.MaxUint16, math.MaxUint16)),
		IdleMilliseconds: fields.Uint(0),
	}
	fields.symbols() // outgoing-locales
	fields.symbols() // incoming-locales
	open.Offered, open.Desired, open.Properties = fields.symbols(), fields.symbols(), fields.pairs()
	return fields.err
}

// Begin starts a session.
type Begin struct {
	// RemoteChannel is set when this answers the peer's begin.
	RemoteChannel  *uint16
	NextOutgoingID uint32
	IncomingWindow uint32
	OutgoingWindow uint32
	HandleMax      uint32
}

// Append appends the frame.
func (begin *Begin) Append(buffer []byte, channel uint16) []byte {
	fields := startFrame(buffer, FrameAMQP, channel, DescribesBegin)
	if begin.RemoteChannel == nil {
		fields.Null()
	} else {
		fields.Any(*begin.RemoteChannel)
	}
	fields.Uint(begin.NextOutgoingID)
	fields.Uint(begin.IncomingWindow)
	fields.Uint(begin.OutgoingWindow)
	fields.Uint(begin.HandleMax)
	return EndFrame(fields.End(), len(buffer))
}

// Decode reads the performative's fields.
func (begin *Begin) Decode(fields *Reader) error {
	begin.RemoteChannel = nil
	if channel := fields.Unsigned(math.MaxUint64, math.MaxUint16); channel != math.MaxUint64 {
		begin.RemoteChannel = new(uint16(channel))
	}
	begin.NextOutgoingID = fields.mandatoryUint()
	begin.IncomingWindow = fields.mandatoryUint()
	begin.OutgoingWindow = fields.mandatoryUint()
	begin.HandleMax = fields.Uint(math.MaxUint32)
	return fields.err
}

// End ends a session.
type End struct{ Error *Error }

// Append appends the frame.
func (end *End) Append(buffer []byte, channel uint16) []byte {
	fields := startFrame(buffer, FrameAMQP, channel, DescribesEnd)
	fields.failure(end.Error)
	return EndFrame(fields.End(), len(buffer))
}

// Decode reads the performative's fields.
func (end *End) Decode(fields *Reader) error {
	end.Error = fields.failure()
	return fields.err
}

// Close ends a connection.
type Close struct{ Error *Error }

// Append appends the frame.
func (closing *Close) Append(buffer []byte) []byte {
	fields := startFrame(buffer, FrameAMQP, 0, DescribesClose)
	fields.failure(closing.Error)
	return EndFrame(fields.End(), len(buffer))
}

// Decode reads the performative's fields.
func (closing *Close) Decode(fields *Reader) error {
	closing.Error = fields.failure()
	return fields.err
}

// The codes of a SASL outcome that the broker uses.
const (
	SASLOK      = 0
	SASLRefused = 1
)

// SASL is any of the five frames of the security layer.
type SASL struct {
	Kind Descriptor
	// Mechanisms are those on offer, or in an init the one chosen.
	Mechanisms []Symbol
	// Data is the initial response, challenge, response or additional data.
	Data []byte
	Code uint8
}

// Append appends the frame.
func (sasl *SASL) Append(buffer []byte) []byte {
	fields := startFrame(buffer, FrameSASL, 0, sasl.Kind)
	switch sasl.Kind {
	case SASLMechanisms:
		fields.symbols(sasl.Mechanisms)
	case SASLInit:
		fields.Symbol(sasl.Mechanisms[0])
	case SASLOutcome:
		fields.Ubyte(sasl.Code)
	}
	fields.Binary(sasl.Data)
	return EndFrame(fields.End(), len(buffer))
}

// Decode reads the fields of the frame that Kind names.
func (sasl *SASL) Decode(fields *Reader) error {
	switch sasl.Kind {
	case SASLMechanisms, SASLInit:
		sasl.Mechanisms = fields.symbols()
		fields.require(len(sasl.Mechanisms) > 0)
	case SASLOutcome:
		sasl.Code = uint8(fields.Unsigned(SASLRefused, math.MaxUint8))
	case SASLChallenge, SASLResponse:
	default:
		return errType
	}
	sasl.Data = fields.Bytes()
	return fields.err
}
