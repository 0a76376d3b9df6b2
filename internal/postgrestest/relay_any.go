package postgrestest

// NewRelay listens on a free loopback port for connections to any HOST:PORT, such as another broker's.
func NewRelay(target string) (*Relay, error) { return (&Server{Address: target}).NewRelay() }

// Address is the relay's own HOST:PORT.
func (r *Relay) Address() string { return r.listener.Addr().String() }
