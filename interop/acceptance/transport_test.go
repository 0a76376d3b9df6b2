//go:build interop

package acceptance

import (
	"fmt"
	"path/filepath"
	"testing"

	"github.com/trivium-mq/trivium/interop/matrix"
)

func TestTLSAndWebSocket(t *testing.T) {
	folder := t.TempDir()
	certificate, key := filepath.Join(folder, "certificate.pem"), filepath.Join(folder, "key.pem")
	// Proton checks only a certificate's names, not its addresses.
	runProgram(t, "openssl", "req", "-x509", "-newkey", "rsa:2048", "-noenc", "-days", "1", "-subj", "/CN=127.0.0.1",
		"-addext", "subjectAltName=IP:127.0.0.1", "-out", certificate, "-keyout", key)
	broker := startBroker(t, fmt.Sprintf(`
acceptors:
  - {url: 'tls://127.0.0.1:0', certificate-file: %[1]q, key-file: %[2]q}
  - {url: 'wss://127.0.0.1:0', certificate-file: %[1]q, key-file: %[2]q}
  - {url: 'ws://127.0.0.1:0'}
`, certificate, key))

	overWebSocket := []string{"qpid-jms", "rhea", "paho-3", "paho-5", "mqtt.js", "stompjs"}
	for scheme, clients := range map[string][]string{
		"tls": {"qpid-jms", "go-amqp", "proton", "rhea", "paho-3", "paho-5", "paho-go", "stomp.py", "go-tcp"},
		"ws":  overWebSocket,
		"wss": overWebSocket,
	} {
		t.Run(scheme, func(t *testing.T) {
			urls := map[matrix.Endpoint]string{}
			for _, endpoint := range matrix.Endpoints {
				urls[endpoint] = broker.urls[scheme]
			}
			runMatrix(t, matrix.Options{
				Broker: matrix.Broker{Name: scheme, URLs: urls}, AuthorityFile: certificate, Scenarios: []string{"binary", "large"},
			}, clients...)
		})
	}
}
