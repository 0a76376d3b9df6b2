package core

// Unknown reports that no address or queue has a bare name.
func (c *Client) Unknown(name string) bool {
	addressName, _, err := parseName(name)
	r := &c.broker.registry
	r.mutex.RLock()
	defer r.mutex.RUnlock()
	return err == nil && r.addresses[addressName] == nil && r.queues[addressName] == nil
}
