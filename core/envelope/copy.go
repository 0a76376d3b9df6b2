package envelope

// Copy returns an envelope of the same message, whose own fields the caller may change.
func (envelope *Envelope) Copy() *Envelope {
	copied := &Envelope{
		Codec: envelope.Codec, Head: envelope.Head, Body: envelope.Body, Large: envelope.Large,
		Group: envelope.Group, ClosesGroup: envelope.ClosesGroup, ExpiresAt: envelope.ExpiresAt, DeliverAt: envelope.DeliverAt,
		Address: envelope.Address, Sender: envelope.Sender, ID: envelope.ID, ArrivedAt: envelope.ArrivedAt,
		UntypedIsText: envelope.UntypedIsText, Durable: envelope.Durable, Priority: envelope.Priority,
	}
	if envelope.Codec == nil {
		copied.keepModel(envelope.forms.Load().model)
	}
	return copied
}
