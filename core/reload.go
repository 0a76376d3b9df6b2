package core

import "github.com/trivium-mq/trivium/core/settings"

// Reload takes the address settings, the security settings and the users' limits of
// a configuration. A queue keeps the traits that it was created with.
func (b *Broker) Reload(config settings.Config) error {
	if err := CheckConfig(config); err != nil {
		return err
	}
	r := &b.registry
	r.mutex.Lock()
	b.guard.Store(newGuard(&config))
	b.policies.Store(newPolicies(config.AddressSettings))
	for _, a := range r.addresses {
		a.rules.Store(b.policyOf(a.name))
		// This starts paging if the address is now over its limit.
		a.charge(usage{readied: true})
	}
	r.generation.Add(1)
	r.mutex.Unlock()

	for _, q := range r.allQueues() {
		q.lock()
		if !q.deleted {
			q.watchConsumers()
			if q.remote != nil {
				q.restartMover()
			}
			q.dispatch()
		}
		q.unlock()
	}
	b.ReviewLogins()
	return nil
}
