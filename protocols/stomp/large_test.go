package stomp

import (
	"math/rand/v2"
	"strconv"
	"strings"
	"testing"

	"github.com/trivium-mq/trivium/core/settings"
)

func TestLargeBodies(t *testing.T) {
	random := make([]byte, 3<<20)
	_, _ = rand.NewChaCha8([32]byte{}).Read(random)
	text := strings.Repeat("größer ", 200_000)

	stage := newStage(t, settings.Config{})
	stage.play(`a+ 1.2`)
	stage.writeRaw("a", "SEND\ndestination:q\npersistent:true\nn:1\ncontent-length:"+strconv.Itoa(len(random))+"\n\n"+string(random)+"\x00")
	stage.writeRaw("a", "SEND\ndestination:q\npersistent:true\n\nsmall\x00SEND\ndestination:q\npersistent:true\n\n"+text+"\x00")
	stage.play(`a! DISCONNECT`)
	stage.restart()

	for _, mode := range []string{"ack:client", "browser:true", "ack:auto"} {
		stage.play("b+ 1.2\nb> SUBSCRIBE id:1 destination:q " + mode)
		for index, want := range []string{string(random), "small", text} {
			if got := stage.next("b"); got.body != want {
				t.Fatalf("%s: message %d has %d bytes, want %d: %q", mode, index, len(got.body), len(want), got.lines)
			}
		}
		if mode == "browser:true" {
			stage.play(`b< MESSAGE browser:end`)
		}
		stage.play("b! DISCONNECT\nb.")
	}
	stage.awaitQueue("q", 0, 0)
}

func TestAnUploadThatIsCutOffDeliversNothing(t *testing.T) {
	stage := newStage(t, settings.Config{MinLargeMessageSize: 1000, MaxMessageSize: 50_000})
	stage.play("a+ 1.2\nb+ 1.2\nc+ 1.2\nc! SUBSCRIBE id:1 destination:q")
	stage.writeRaw("a", "SEND\ndestination:q\n\n"+strings.Repeat("x", 40_000))
	stage.writeRaw("b", "SEND\ndestination:q\nreceipt:r\n\n"+strings.Repeat("x", 50_001))
	stage.play(`
		a-
		b< ERROR receipt-id:r message:*max-message-size*
		c> SEND destination:q | whole
		c< MESSAGE | whole
	`)
}

func TestBadHeadersAreRefusedBeforeALargeBody(t *testing.T) {
	stage := newStage(t, settings.Config{})
	stage.play("a+ 1.2")
	stage.writeRaw("a", "SEND\ndestination:a\npriority:high\nreceipt:r\ncontent-length:900000000\n\nthe start")
	stage.play("a< ERROR message:*priority* receipt-id:r")
}
