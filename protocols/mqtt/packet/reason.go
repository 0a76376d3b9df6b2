package packet

// Reason is an MQTT 5 reason code.
type Reason uint8

// The reason codes that the broker reads or writes.
const (
	Success                 Reason = 0x00
	NoMatchingSubscribers   Reason = 0x10
	NoSubscriptionExisted   Reason = 0x11
	UnspecifiedError        Reason = 0x80
	MalformedPacket         Reason = 0x81
	ProtocolError           Reason = 0x82
	UnsupportedVersion      Reason = 0x84
	ClientIDInvalid         Reason = 0x85
	BadUserOrPassword       Reason = 0x86
	NotAuthorized           Reason = 0x87
	ServerUnavailable       Reason = 0x88
	ServerBusy              Reason = 0x89
	ServerShuttingDown      Reason = 0x8B
	BadAuthenticationMethod Reason = 0x8C
	KeepAliveTimeout        Reason = 0x8D
	SessionTakenOver        Reason = 0x8E
	TopicFilterInvalid      Reason = 0x8F
	TopicNameInvalid        Reason = 0x90
	PacketIDNotFound        Reason = 0x92
	ReceiveMaximumExceeded  Reason = 0x93
	TopicAliasInvalid       Reason = 0x94
	PacketTooLarge          Reason = 0x95
	QuotaExceeded           Reason = 0x97
	AdministrativeAction    Reason = 0x98
	UseAnotherServer        Reason = 0x9C
)

// Failed reports whether the code is one of the errors.
func (reason Reason) Failed() bool { return reason >= UnspecifiedError }

// Error is a refusal, with the code and the words to tell the client.
type Error struct {
	Reason Reason
	Text   string
}

func (err *Error) Error() string { return err.Text }

func malformed(text string) error { return &Error{MalformedPacket, text} }

func violation(text string) error { return &Error{ProtocolError, text} }
