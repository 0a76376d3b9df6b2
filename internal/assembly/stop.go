package assembly

import (
	"fmt"
	"slices"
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
	broker.beginStop(max(broker.config.CriticalAnalyzerTimeout, 2*failurePatience))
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
		stopped := make(chan struct{})
		go func() {
			defer close(stopped)
			<-broker.started
			if cause := broker.Err(); cause != nil {
				broker.config.Logger.Error("stopping after a failure", "error", cause)
			}
			broker.stopParts()
		}()
		go func() {
			defer close(broker.done)
			select {
			case <-stopped:
			case <-time.After(patience):
				broker.noteFailure(fmt.Errorf("the broker has not stopped within %s, so a part of it has hung", patience))
			}
		}()
	})
}

func (broker *Broker) stopParts() {
	watching := broker.analyzer.Load()
	if watching != nil {
		watching.Stop()
	}
	broker.active.Store(nil)
	if broker.admin != nil {
		broker.admin.Release()
	}
	if broker.acceptors != nil {
		broker.acceptors.Stop()
	}
	if broker.detach != nil {
		broker.detach()
	}
	for _, protocol := range broker.protocols {
		protocol.Close()
	}
	if broker.admin != nil {
		broker.admin.Stop()
	}
	if broker.logins != nil {
		broker.logins.Close()
	}
	// Only now, so that a hung probe does not keep the clients waiting.
	if watching != nil {
		watching.Wait()
	}
	if broker.Core != nil {
		broker.Core.Close()
	}
	for _, opened := range slices.Backward(broker.stores) {
		if err := opened.Close(); err != nil {
			broker.noteFailure(fmt.Errorf("cannot close the store: %w", err))
		}
	}
}
