package assembly

import (
	"fmt"
	"time"
)

// failurePatience is how long a broker that has failed gets to stop in order.
// It is likely to hang, and a restart is what helps.
const failurePatience = 5 * time.Second

// Done is closed once the broker has stopped, or has been given up for hung.
func (broker *Broker) Done() <-chan struct{} { return broker.done }

// Err returns the first failure, if there was one.
func (broker *Broker) Err() error {
	if failure := broker.failure.Load(); failure != nil {
		return *failure
	}
	return nil
}

// Stop stops the broker, waits for Done and returns Err.
func (broker *Broker) Stop() error {
	broker.beginStop(broker.stopPatience())
	<-broker.done
	return broker.Err()
}

// fail never waits, since the part that calls it is among those to be stopped.
func (broker *Broker) fail(cause error) {
	broker.noteFailure(cause)
	broker.beginStop(failurePatience)
}

func (broker *Broker) noteFailure(cause error) {
	broker.failure.CompareAndSwap(nil, &cause)
}

func (broker *Broker) beginStop(patience time.Duration) {
	broker.stopOnce.Do(func() {
		broker.cancel()
		go func() {
			defer close(broker.done)
			select {
			case <-broker.stopped:
			case <-time.After(patience):
				broker.noteFailure(fmt.Errorf("the broker has not stopped within %s, so a part of it has hung", patience))
			}
		}()
	})
}

func (broker *Broker) stopPatience() time.Duration {
	return max(broker.config.CriticalAnalyzerTimeout, 4*failurePatience)
}
