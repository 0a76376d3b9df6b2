//go:build interop

package acceptance

import (
	"fmt"
	"testing"
	"time"

	"github.com/trivium-mq/trivium/interop/drivers"
)

// timeToLive is half the skew, so that a wrong clock and the broker's disagree on whether a message is live.
const timeToLive = 5 * time.Minute

func TestJMSClientWithAWrongClock(t *testing.T) {
	for _, skew := range []time.Duration{10 * time.Minute, -10 * time.Minute} {
		t.Run(skew.String(), func(t *testing.T) {
			broker := startBroker(t, "address-settings: [{match: 'relative.#', relative-expiry: true}]")
			// The JVM's timed waits need the monotonic clock left alone.
			skewed := startDriver(t, "qpid-jms", "env", "FAKETIME_FORCE_MONOTONIC_FIX=0",
				"faketime", "--exclude-monotonic", "-m", "-f", fmt.Sprintf("%+.0f", skew.Seconds()))
			correct, stomp := startDriver(t, "qpid-jms"), startDriver(t, "stomp.py")

			send := func(t *testing.T, driver *drivers.Driver, clock time.Duration, queue string) {
				message := drivers.Message{Body: []byte("live"), Durable: true, Expires: time.Now().Add(clock + timeToLive).UnixMilli()}
				check(t, broker.connect(t, driver, drivers.Login{}).Send(within(t), drivers.Destination{Address: queue, Kind: drivers.Queue}, message))
			}
			// receive also checks the expiry that the consumer sees, on the given clock.
			receive := func(t *testing.T, driver *drivers.Driver, clock time.Duration, queue string) {
				delivery := expect(t, subscribe(t, broker.connect(t, driver, drivers.Login{}), queue, drivers.Queue), "live")
				if left := time.Until(time.UnixMilli(delivery.Expires)) - clock; (left - timeToLive).Abs() > timeToLive/2 {
					t.Errorf("the message has %v left to live, not about %v", left, timeToLive)
				}
			}

			t.Run("its messages expire by the broker's clock", func(t *testing.T) {
				send(t, skewed, skew, "sent")
				receive(t, stomp, 0, "/queue/sent")
			})
			t.Run("relative-expiry serves it as a producer", func(t *testing.T) {
				send(t, skewed, skew, "relative.sent")
				receive(t, correct, 0, "relative.sent")
			})
			t.Run("relative-expiry serves it as a consumer", func(t *testing.T) {
				send(t, correct, 0, "relative.received")
				receive(t, skewed, skew, "relative.received")
			})
			if skew < 0 {
				t.Run("it takes live messages", func(t *testing.T) {
					send(t, correct, 0, "received")
					receive(t, skewed, 0, "received")
				})
				return
			}
			t.Run("what it refuses stays for others and is logged", func(t *testing.T) {
				send(t, correct, 0, "received")
				subscribe(t, broker.connect(t, skewed, drivers.Login{ClientID: "hasty-client"}), "received", drivers.Queue)
				broker.awaitLog(t, "hasty-client", "relative-expiry")
				receive(t, correct, 0, "received")
			})
		})
	}
}
