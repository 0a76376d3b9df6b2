package trivium_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/trivium-mq/trivium"
	"github.com/trivium-mq/trivium/connectors"
	"github.com/trivium-mq/trivium/core/message"
)

var (
	anyPort = []trivium.Acceptor{{URL: "tcp://127.0.0.1:0"}}
	orders  = message.Destination{Name: "orders", Kind: message.Queue}
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func start(t *testing.T, config trivium.Config) *trivium.Server {
	t.Helper()
	server, err := trivium.Start(config)
	must(t, err)
	t.Cleanup(func() { _ = server.Stop() })
	return server
}

func connect(t *testing.T, server *trivium.Server) (context.Context, connectors.Connection) {
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	t.Cleanup(cancel)
	connection, err := server.Connector().Connect(ctx, connectors.ConnectOptions{})
	must(t, err)
	return ctx, connection
}

func expectOrder(t *testing.T, server *trivium.Server, want string) {
	t.Helper()
	ctx, connection := connect(t, server)
	receiver, err := connection.OpenReceiver(ctx, orders, connectors.ReceiverOptions{})
	must(t, err)
	delivery, err := receiver.Receive(ctx)
	must(t, err)
	if string(delivery.Body) != want {
		t.Errorf("received %q, want %q", delivery.Body, want)
	}
}

func TestFiftyServersShareNothingAndLeakNothing(t *testing.T) {
	defer goleak.VerifyNone(t, goleak.IgnoreCurrent())
	var servers []*trivium.Server
	var scripts []net.Conn
	for index := range 50 {
		server := start(t, trivium.Config{
			DataDirectory: t.TempDir(), PersistenceEnabled: new(index%5 == 0), Acceptors: anyPort, Admin: trivium.Admin{Listen: "127.0.0.1:0"},
		})
		script, err := net.Dial("tcp", strings.TrimPrefix(server.URLs()[0], "tcp://"))
		must(t, err)
		defer script.Close()
		_, err = fmt.Fprintf(script, "CONNECT\naccept-version:1.2\nhost:x\n\n\x00SEND\ndestination:/queue/orders\n\n%d\x00", index)
		must(t, err)
		servers, scripts = append(servers, server), append(scripts, script)
	}
	for index, server := range servers {
		expectOrder(t, server, fmt.Sprint(index))
	}
	var stopping sync.WaitGroup
	for index, server := range servers {
		stopping.Go(func() {
			if err := server.Stop(); err != nil {
				t.Errorf("Stop: %v", err)
			}
			if heard, _ := io.ReadAll(scripts[index]); !strings.Contains(string(heard), "ERROR") {
				t.Errorf("a client heard only %q", heard)
			}
		})
	}
	stopping.Wait()
}

func TestStopAndStartAgain(t *testing.T) {
	config := trivium.Config{DataDirectory: filepath.Join(t.TempDir(), "not", "yet")}
	server := start(t, config)
	if len(server.URLs()) > 0 || server.AdminURL() != "" {
		t.Errorf("an in-VM broker listens on %v and %q", server.URLs(), server.AdminURL())
	}
	ctx, connection := connect(t, server)
	must(t, connection.Send(ctx, orders, message.Message{Body: []byte("kept"), Durable: true}))
	must(t, server.Stop())
	<-server.Done()
	must(t, server.Stop())
	if err := connection.Send(ctx, orders, message.Message{}); !errors.Is(err, connectors.ErrClosed) {
		t.Errorf("a send after Stop got %v", err)
	}
	expectOrder(t, start(t, config), "kept")
}

func TestWithoutPersistenceNoFileIsMade(t *testing.T) {
	directory := filepath.Join(t.TempDir(), "data")
	must(t, start(t, trivium.Config{DataDirectory: directory, PersistenceEnabled: new(false)}).Stop())
	if _, err := os.Stat(directory); !errors.Is(err, os.ErrNotExist) {
		t.Errorf("the data directory: %v", err)
	}
}

func TestAFailedStartIsOneLineAndLeavesNothing(t *testing.T) {
	used, free := t.TempDir(), t.TempDir()
	running := start(t, trivium.Config{DataDirectory: used, Acceptors: anyPort})
	url := running.URLs()[0]
	for want, config := range map[string]trivium.Config{
		"is locked":                            {DataDirectory: used},
		url + ": bind: address already in use": {DataDirectory: free, Acceptors: []trivium.Acceptor{anyPort[0], {URL: url}}},
		"cannot listen on the admin address":   {DataDirectory: free, Admin: trivium.Admin{Listen: strings.TrimPrefix(url, "tcp://")}},
		"address-settings[0].page-full-policy": {DataDirectory: free, AddressSettings: []trivium.AddressSetting{{Match: "#", PageFullPolicy: trivium.Page}}},
		`addresses[1]: queue "q"`:              {DataDirectory: free, Addresses: []trivium.Address{{Name: "a"}, {Name: "b", Anycast: []trivium.Queue{{Name: "q", Filter: "a ="}}}}},
		"both must be PEM":                     {DataDirectory: free, Acceptors: []trivium.Acceptor{{URL: "tls://127.0.0.1:0", TLS: trivium.TLS{CertificateFile: "go.mod", KeyFile: "go.mod"}}}},
	} {
		if _, err := trivium.Start(config); err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "\n") {
			t.Errorf("got %v, want one line with %q", err, want)
		}
	}
	start(t, trivium.Config{DataDirectory: free})
}
