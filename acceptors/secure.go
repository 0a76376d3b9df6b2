package acceptors

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"io"
	"net"
	"runtime"
	"slices"
	"sync/atomic"
	"time"

	"github.com/trivium-mq/trivium/internal/certificates"
)

// maxQueuedHandshakes may wait for a processor before TLS ports stop accepting.
const maxQueuedHandshakes = 64

// handshakes keeps the arithmetic of TLS to some of the processors, so that a
// fleet that reconnects does not hold up those who are connected.
type handshakes struct {
	slots        chan struct{}
	queued       atomic.Int32
	queuedLogins func() int
}

// crowded also looks at the logins, since a handshake is wasted if its login then times out.
func (h *handshakes) crowded() bool {
	return h.queued.Load() >= maxQueuedHandshakes || h.queuedLogins != nil && h.queuedLogins() >= maxQueuedHandshakes
}

// metered is the socket beneath TLS. During the handshake it counts the input,
// and holds a slot from the end of each read until the next read or write.
type metered struct {
	net.Conn
	// owner is nil after the handshake.
	owner   *stream
	unread  []byte
	holding bool
}

func (m *metered) Read(buffer []byte) (count int, err error) {
	m.yield()
	if len(m.unread) > 0 {
		count = copy(buffer, m.unread)
		m.unread = m.unread[count:]
	} else {
		count, err = m.Conn.Read(buffer)
	}
	if m.owner == nil || err != nil {
		return count, err
	}
	if !m.owner.charge(count) {
		return 0, net.ErrClosed
	}
	shared := &m.owner.acceptor.server.handshakes
	shared.queued.Add(1)
	shared.slots <- struct{}{}
	shared.queued.Add(-1)
	m.holding = true
	// On one processor the other handshakes would otherwise wait for it unseen, ahead of all traffic, and not in line here.
	runtime.Gosched()
	return count, nil
}

func (m *metered) Write(data []byte) (int, error) {
	m.yield()
	return m.Conn.Write(data)
}

func (m *metered) yield() {
	if m.holding {
		m.holding = false
		<-m.owner.acceptor.server.handshakes.slots
	}
}

// secure runs the TLS handshake, of which received has been read already.
func (s *stream) secure(received []byte) (*tls.Conn, bool) {
	beneath := &metered{Conn: s.raw, owner: s, unread: received}
	secured := tls.Server(beneath, s.acceptor.security)
	err := func() error {
		defer beneath.yield()
		return secured.Handshake()
	}()
	if err != nil {
		s.explainHandshake(err)
		return nil, false
	}
	beneath.owner = nil
	s.locked(func() {
		s.wire = secured
		if chains := secured.ConnectionState().VerifiedChains; len(chains) > 0 {
			s.chain = chains[0]
			// A list may have arrived since the handshake looked.
			s.post(eventRevocations)
			s.watchExpiry()
		}
	})
	return secured, true
}

// watchExpiry ends the connection with the first certificate of its chain to run out.
func (s *stream) watchExpiry() {
	if s.state == open {
		first := slices.MinFunc(s.chain, func(a, b *x509.Certificate) int { return a.NotAfter.Compare(b.NotAfter) })
		s.expiry = time.AfterFunc(time.Until(first.NotAfter), func() { s.post(eventCertificateExpired) })
	}
}

func (s *stream) explainHandshake(err error) {
	header, plain := errors.AsType[tls.RecordHeaderError](err)
	switch plain = plain && header.Conn != nil; {
	case plain && (agrees(header.RecordHeader[:], proxyText) || agrees(header.RecordHeader[:], proxyBinary)):
		s.warn(advice[speaksProxy])
	case plain:
		s.warn("refused a plain client on a TLS port; turn TLS on in the client, or use a tcp:// acceptor")
	case !errors.Is(err, io.EOF) && !errors.Is(err, net.ErrClosed):
		s.warn("a TLS handshake failed", "error", err)
	}
}

// Certificates implements protocols.Transport.
func (c *connection) Certificates() []*x509.Certificate { return c.chain }

func (port *acceptor) reviewCertificates() {
	port.server.mutex.Lock()
	defer port.server.mutex.Unlock()
	for connection := range port.server.connections {
		if connection.acceptor == port {
			connection.post(eventRevocations)
		}
	}
}

func (c *connection) closeIfRevoked() {
	if err := c.acceptor.certificates.Revoked(c.chain); err != nil && c.state == open {
		c.warn("closed a connection whose certificate has been revoked", "error", err)
		c.Close()
	}
}

// Expiries says, by the URL of each TLS acceptor, when its certificates and revocation lists run out.
func (server *Server) Expiries() map[string][]certificates.Expiry {
	all := map[string][]certificates.Expiry{}
	for _, port := range server.acceptors {
		if port.certificates != nil {
			all[port.endpoint.String()] = port.certificates.Expiries()
		}
	}
	return all
}
