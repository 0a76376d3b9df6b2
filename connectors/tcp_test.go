package connectors_test

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/trivium-mq/trivium/connectors"
	"github.com/trivium-mq/trivium/core/message"
	"github.com/trivium-mq/trivium/core/settings"
	"github.com/trivium-mq/trivium/internal/certificates/certificatetest"
	"github.com/trivium-mq/trivium/internal/leakcheck"
)

func TestMain(m *testing.M) { leakcheck.Main(m) }

func TestReconnectionRestoresTheReceivers(t *testing.T) {
	h := start(t, settings.Config{}, true)
	connection := h.connectThrough(h.tcp, "app")
	queue, topic := h.consume(connection, jobs), h.consume(connection, news)
	durable := h.open(connection, news, connectors.ReceiverOptions{Subscription: "audit", Durable: true})
	replies, err := connection.CreateTemporaryQueue(h.ctx)
	h.must(err)
	temporary := h.consume(connection, replies)
	h.send(connection, jobs, "unacked")
	h.send(connection, news, "before")
	stale := h.expect(queue, "unacked")
	browser := h.open(connection, jobs, connectors.ReceiverOptions{Browse: true})

	h.broker.Restart()
	// The queue's message comes again only over the new connection.
	h.take(queue, "unacked")
	h.refused(stale.Ack(h.ctx), connectors.ErrDisconnected)
	h.send(connection, news, "after")
	h.take(topic, "after")
	h.take(durable, "before", "after")
	_, err = temporary.Receive(h.ctx)
	h.refused(err, connectors.ErrNotFound)
	_, err = browser.Receive(h.ctx)
	h.refused(err, connectors.ErrDisconnected)
}

func TestCallsWaitWhileTheBrokerIsAway(t *testing.T) {
	h := start(t, settings.Config{}, true)
	connection := h.connect()
	receiver := h.consume(connection, jobs)
	h.broker.Stop()
	_, err := h.tcp.Connect(h.ctx, connectors.ConnectOptions{})
	h.refused(err, connectors.ErrDisconnected)
	for err = connectors.ErrDisconnected; errors.Is(err, connectors.ErrDisconnected); {
		err = connection.Send(h.briefly(), jobs, message.Message{})
	}
	h.refused(err, context.DeadlineExceeded)
	_, err = receiver.Receive(h.briefly())
	h.refused(err, context.DeadlineExceeded)
	waiting := inBackground(func() error { return connection.Send(h.ctx, jobs, message.Message{}) })
	h.must(connection.Close())
	h.refused(<-waiting, connectors.ErrClosed)
}

func TestConnectHeedsItsContextWhenTheServerIsSilent(t *testing.T) {
	listener, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = listener.Close() }()
	ctx, cancel := context.WithCancel(t.Context())
	time.AfterFunc(20*time.Millisecond, cancel)
	if _, err := connectors.TCP("tcp://"+listener.Addr().String(), connectors.TCPOptions{}).Connect(ctx, connectors.ConnectOptions{}); !errors.Is(err, context.Canceled) {
		t.Fatalf("got %v", err)
	}
}

func TestTCPRefusals(t *testing.T) {
	h := start(t, settings.Config{}, true)
	_, err := h.connect().Begin(h.ctx)
	h.refused(err, errors.ErrUnsupported)
	for _, url := range []string{"", h.broker.Address, "ws://" + h.broker.Address, "tcp://127.0.0.1", "tcp://user:secret@" + h.broker.Address} {
		_, err := connectors.TCP(url, connectors.TCPOptions{}).Connect(h.ctx, connectors.ConnectOptions{})
		if !errors.Is(err, connectors.ErrInvalid) || strings.Contains(err.Error(), "secret") {
			t.Errorf("%q gave %v", url, err)
		}
	}
}

func TestTLS(t *testing.T) {
	acceptor, trusted := selfSigned(t)
	h := start(t, settings.Config{Acceptors: []settings.Acceptor{acceptor}}, true)
	url := "tls://" + h.broker.Address
	_, err := connectors.TCP(url, connectors.TCPOptions{}).Connect(h.ctx, connectors.ConnectOptions{})
	if _, untrusted := errors.AsType[*tls.CertificateVerificationError](err); !untrusted {
		t.Fatalf("an unknown authority gave %v", err)
	}
	connection, err := connectors.TCP(url, connectors.TCPOptions{TLSConfig: &tls.Config{RootCAs: trusted}}).
		Connect(h.ctx, connectors.ConnectOptions{User: "ada", Password: "secret"})
	h.must(err)
	h.send(connection, jobs, "private")
	h.take(h.consume(connection, jobs), "private")
	h.must(connection.Close())
}

func selfSigned(t *testing.T) (settings.Acceptor, *x509.CertPool) {
	t.Helper()
	pair := certificatetest.NewAuthority("broker")
	file := filepath.Join(t.TempDir(), "broker.pem")
	if err := os.WriteFile(file, slices.Concat(pair.CertificatePEM, pair.KeyPEM), 0o600); err != nil {
		t.Fatal(err)
	}
	return settings.Acceptor{URL: "tls://127.0.0.1:0", TLS: settings.TLS{CertificateFile: file, KeyFile: file}}, pair.Client(nil).RootCAs
}

func TestAClientDoesNotLinkTheBroker(t *testing.T) {
	listed, err := exec.CommandContext(t.Context(), "go", "list", "-deps", ".").Output()
	if err != nil {
		t.Fatal(err)
	}
	allowed := []string{"connectors", "core/message", "internal/clientcheck", "internal/sealed", "protocols/convert"}
	for dependency := range strings.FieldsSeq(string(listed)) {
		if ours, found := strings.CutPrefix(dependency, "github.com/trivium-mq/trivium/"); found && !slices.Contains(allowed, ours) {
			t.Errorf("package connectors depends on %s", ours)
		}
	}
}
