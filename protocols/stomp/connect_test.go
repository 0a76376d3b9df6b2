package stomp

import (
	"strings"
	"testing"

	"github.com/trivium-mq/trivium/core/settings"
)

func TestNegotiation(t *testing.T) {
	runScript(t, `
		a> CONNECT
		a< CONNECTED version:1.0 session:* server:*trivium/* !heart-beat
		b> STOMP accept-version:1.1 passcode:a:b\x request-id:r:1\x
		b< CONNECTED version:1.1 response-id:r:1\x
		c> CONNECT accept-version:1.2,1.1,1.0 heart-beat:10000,20000
		c< CONNECTED version:1.2 heart-beat:20000,10000
		d> CONNECT accept-version:1.0,~1.1,2.0 heart-beat:0,0
		d< CONNECTED version:1.1 !heart-beat
		e> CONNECT accept-version:1.0 heart-beat:1,1
		e< CONNECTED !heart-beat
		f> CONNECT accept-version:2.0
		f< ERROR version:1.0,1.1,1.2
		f.
		g> CONNECT accept-version:1.2 heart-beat:5
		g< ERROR message:*two~numbers*
		g.
	`)
}

func TestHeartbeats(t *testing.T) {
	t.Parallel()
	stage := newStage(t, settings.Config{})
	stage.play(`
		listener> CONNECT accept-version:1.2 heart-beat:0,1
		listener< CONNECTED heart-beat:500,0
		silent> CONNECT accept-version:1.2 heart-beat:1,0
		silent< CONNECTED heart-beat:0,500
		silent< ERROR message:*heart-beat*
		silent.
	`)
	if beat, err := stage.peer("listener").reader.ReadByte(); beat != '\n' {
		t.Fatalf("got %q, %v in place of a beat", beat, err)
	}
	stage.play(`listener! DISCONNECT`)
}

func TestShutdownSaysSo(t *testing.T) {
	stage := newStage(t, settings.Config{})
	stage.play(`a+ 1.2`)
	stage.broker.Stop()
	stage.play(`
		a< ERROR message:*shutting~down*
		a.
	`)
}

func TestABadFrameCostsOnlyItsConnection(t *testing.T) {
	stage := newStage(t, settings.Config{MaxMessageSize: 1000})
	stage.play(`
		bystander+ 1.2
		bystander! SUBSCRIBE id:1 destination:/topic/kept
	`)
	for request, want := range map[string]string{
		"CONNECT":                    "open~already",
		"send destination:a":         "not~a~command",
		"MESSAGE":                    "not~a~command",
		"BEGIN transaction:t | body": "only~SEND",
		"SEND":                       "destination~header",
		"SEND destination:/queue/":   "no~name",
		"SEND destination:a destination-type:both":          "neither~ANYCAST",
		"SEND destination:a priority:high":                  "priority",
		"SEND destination:a expires:soon":                   "expires",
		"SEND destination:a JMSXGroupSeq:4294967296":        "JMSXGroupSeq",
		"SEND destination:a transaction:t":                  "BEGIN~first",
		"SEND destination:a content-length:1001":            "max-message-size",
		"SEND destination:a content-length:1 | ab":          "no~NUL",
		"SEND destination:a path:c\\temp":                   "escape",
		"SEND destination:/topic/a.*":                       "",
		"SEND destination:/remote-temp-queue/gone":          "",
		"SUBSCRIBE id:2":                                    "destination~header",
		"SUBSCRIBE id:1 destination:a":                      "in~use",
		"SUBSCRIBE id:2 destination:a ack:never":            "client-individual",
		"SUBSCRIBE id:2 destination:a selector:a~=":         "at~character~4",
		"SUBSCRIBE id:2 destination:a prefetch-count:x":     "whole~number",
		"SUBSCRIBE destination:b durable-subscriber-name:d": "client-id",
		"UNSUBSCRIBE":          "needs~an~id",
		"UNSUBSCRIBE id:2":     "no~subscription",
		"ACK":                  "need~an~id",
		"ACK id:x":             "no~message",
		"NACK id:99-1-1":       "no~message",
		"BEGIN":                "transaction~header",
		"COMMIT transaction:t": "BEGIN~first",
		"ABORT transaction:t":  "BEGIN~first",
		"BEGIN transaction:" + strings.Repeat("t", 4097): "limit~is~4096",
	} {
		command, rest, _ := strings.Cut(request, " ")
		stage.play(`
			a+ 1.2
			a> SUBSCRIBE id:1 destination:idle
			a> SEND destination:/topic/kept persistent:true receipt:good | kept
			a> ` + command + ` receipt:bad ` + rest + `
			a< RECEIPT receipt-id:good
			a< ERROR receipt-id:bad message:*` + want + `*
			a.
			bystander< MESSAGE | kept
		`)
	}
}
