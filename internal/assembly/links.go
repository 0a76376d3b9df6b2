package assembly

import "github.com/trivium-mq/trivium/connectors/links"

// Links is nil on a standby.
func (broker *Broker) Links() *links.Links {
	if active := broker.serving.Load(); active != nil {
		return active.links
	}
	return nil
}
