package stomp

import (
	"net"
	"strings"
	"testing"

	"github.com/trivium-mq/trivium/core/settings"
)

const (
	connectFrame = "CONNECT\naccept-version:1.2\n\n\x00"
	durableSend  = "SEND\ndestination:/queue/q\npersistent:true\nreceipt:1\n\nhello\x00"
)

// onBothDrivers relies on a ws:// acceptor serving plain clients with goroutines.
func onBothDrivers(t *testing.T, config settings.Config, test func(*stage)) {
	for _, scheme := range []string{"tcp", "ws"} {
		config.Acceptors = []settings.Acceptor{{URL: scheme + "://127.0.0.1:0"}}
		t.Run(scheme, func(t *testing.T) { test(newStage(t, config)) })
	}
}

// pipe does what `printf data | nc -N` does.
func (stage *stage) pipe(name, data string) {
	stage.Helper()
	stage.writeRaw(name, data)
	if err := stage.peer(name).Conn.(*net.TCPConn).CloseWrite(); err != nil {
		stage.Fatal(err)
	}
}

func TestAHalfClosedScriptGetsItsAnswers(t *testing.T) {
	onBothDrivers(t, settings.Config{}, func(stage *stage) {
		for ending, last := range map[string]string{
			"":                               "",
			"\r\n":                           "",
			"DISCONNECT\nreceipt:2\n\n\x00":  "a< RECEIPT receipt-id:2",
			"NONSENSE\n\n\x00":               "a< ERROR message:*NONSENSE*",
			"SEND\ndestination:q\n\nno end":  "a< ERROR message:*inside~a~frame*",
			"SEND\ndestination:a.*\n\nx\x00": "a< ERROR message:*wildcard*",
		} {
			stage.pipe("a", connectFrame+durableSend+ending)
			stage.play("a< CONNECTED\na< RECEIPT receipt-id:1\n" + last + "\na.")
		}
	})
}

func TestAHalfCloseEndsSubscriptionsWhileAReceiptWaits(t *testing.T) {
	config := everywhere(settings.AddressSetting{MaxSizeMessages: new(1), AddressFullPolicy: settings.Block})
	onBothDrivers(t, config, func(stage *stage) {
		stage.play(`
			a+ 1.2
			a! SUBSCRIBE id:1 destination:/queue/other
			a! SEND destination:/queue/q | first
		`)
		stage.pipe("a", durableSend)
		stage.awaitQueue("other", 0, 0)
		stage.play(`
			b+ 1.2
			b> SUBSCRIBE id:1 destination:/queue/q
			b< MESSAGE | first
			a< RECEIPT receipt-id:1
			a.
		`)
	})
}

func TestAHalfCloseInsideALargeMessageLeavesItQueued(t *testing.T) {
	onBothDrivers(t, settings.Config{}, func(stage *stage) {
		stage.play("a+ 1.2")
		stage.writeRaw("a", strings.Replace(durableSend, "hello", strings.Repeat("x", 24<<20), 1))
		stage.play("a< RECEIPT\na> SUBSCRIBE id:1 destination:/queue/q")
		if _, err := stage.peer("a").reader.Peek(1); err != nil {
			stage.Fatal(err)
		}
		stage.pipe("a", "")
		stage.awaitQueue("q", 0, 1)
	})
}
