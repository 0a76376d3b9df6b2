package wire

import "math"

// Descriptor is the number that names a described type.
type Descriptor uint64

// The descriptors of the specification, and of the two filters that JMS uses.
const (
	DescribesOpen        Descriptor = 0x10
	DescribesBegin       Descriptor = 0x11
	DescribesAttach      Descriptor = 0x12
	DescribesFlow        Descriptor = 0x13
	DescribesTransfer    Descriptor = 0x14
	DescribesDisposition Descriptor = 0x15
	DescribesDetach      Descriptor = 0x16
	DescribesEnd         Descriptor = 0x17
	DescribesClose       Descriptor = 0x18
	describesError       Descriptor = 0x1d

	Received Descriptor = 0x23
	Accepted Descriptor = 0x24
	Rejected Descriptor = 0x25
	Released Descriptor = 0x26
	Modified Descriptor = 0x27

	describesSource Descriptor = 0x28
	describesTarget Descriptor = 0x29
	DeleteOnClose   Descriptor = 0x2b

	describesCoordinator        Descriptor = 0x30
	Declare                     Descriptor = 0x31
	Discharge                   Descriptor = 0x32
	Declared                    Descriptor = 0x33
	describesTransactionalState Descriptor = 0x34

	SASLMechanisms Descriptor = 0x40
	SASLInit       Descriptor = 0x41
	SASLChallenge  Descriptor = 0x42
	SASLResponse   Descriptor = 0x43
	SASLOutcome    Descriptor = 0x44

	SectionHeader                Descriptor = 0x70
	SectionDeliveryAnnotations   Descriptor = 0x71
	SectionMessageAnnotations    Descriptor = 0x72
	SectionProperties            Descriptor = 0x73
	SectionApplicationProperties Descriptor = 0x74
	SectionData                  Descriptor = 0x75
	SectionSequence              Descriptor = 0x76
	SectionValue                 Descriptor = 0x77
	SectionFooter                Descriptor = 0x78

	NoLocalFilter  Descriptor = 0x0000468C_00000003
	SelectorFilter Descriptor = 0x0000468C_00000004

	// Unknown stands for a symbol that is not listed here, and for no descriptor.
	Unknown Descriptor = math.MaxUint64
)

var descriptorsByName = map[string]Descriptor{
	"amqp:open:list":                    DescribesOpen,
	"amqp:begin:list":                   DescribesBegin,
	"amqp:attach:list":                  DescribesAttach,
	"amqp:flow:list":                    DescribesFlow,
	"amqp:transfer:list":                DescribesTransfer,
	"amqp:disposition:list":             DescribesDisposition,
	"amqp:detach:list":                  DescribesDetach,
	"amqp:end:list":                     DescribesEnd,
	"amqp:close:list":                   DescribesClose,
	"amqp:error:list":                   describesError,
	"amqp:received:list":                Received,
	"amqp:accepted:list":                Accepted,
	"amqp:rejected:list":                Rejected,
	"amqp:released:list":                Released,
	"amqp:modified:list":                Modified,
	"amqp:source:list":                  describesSource,
	"amqp:target:list":                  describesTarget,
	"amqp:delete-on-close:list":         DeleteOnClose,
	"amqp:coordinator:list":             describesCoordinator,
	"amqp:declare:list":                 Declare,
	"amqp:discharge:list":               Discharge,
	"amqp:declared:list":                Declared,
	"amqp:transactional-state:list":     describesTransactionalState,
	"amqp:sasl-mechanisms:list":         SASLMechanisms,
	"amqp:sasl-init:list":               SASLInit,
	"amqp:sasl-challenge:list":          SASLChallenge,
	"amqp:sasl-response:list":           SASLResponse,
	"amqp:sasl-outcome:list":            SASLOutcome,
	"amqp:header:list":                  SectionHeader,
	"amqp:delivery-annotations:map":     SectionDeliveryAnnotations,
	"amqp:message-annotations:map":      SectionMessageAnnotations,
	"amqp:properties:list":              SectionProperties,
	"amqp:application-properties:map":   SectionApplicationProperties,
	"amqp:data:binary":                  SectionData,
	"amqp:amqp-sequence:list":           SectionSequence,
	"amqp:amqp-value:*":                 SectionValue,
	"amqp:footer:map":                   SectionFooter,
	"apache.org:no-local-filter:list":   NoLocalFilter,
	"apache.org:selector-filter:string": SelectorFilter,
}

// Code returns the descriptor as a number, in whichever form it came.
func (described Described) Code() Descriptor {
	switch descriptor := described.Descriptor.(type) {
	case uint64:
		return Descriptor(descriptor)
	case Symbol:
		if code, known := descriptorsByName[string(descriptor)]; known {
			return code
		}
	}
	return Unknown
}
