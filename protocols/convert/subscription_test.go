package convert

import "testing"

func TestNoTwoSubscriptionsShareAQueue(t *testing.T) {
	parts := []string{"a", "b", "a.b", "b.c", "c", `a\`, ".b", `a\.`, "b:global", "b:shared-volatile", "a::b"}
	owners := map[string]Subscription{}
	for _, durable := range []bool{false, true} {
		for _, name := range parts {
			all := []Subscription{{Name: name, Durable: durable, Global: true}}
			for _, clientID := range parts {
				all = append(all, Subscription{ClientID: clientID, Name: name, Durable: durable})
			}
			for _, subscription := range all {
				if other, taken := owners[subscription.Queue()]; taken {
					t.Errorf("%+v and %+v share the queue %q", subscription, other, subscription.Queue())
				}
				if subscription.ClientID != "" && subscription.Queue()[0] == ':' {
					t.Errorf("the queue of %+v begins with a colon", subscription)
				}
				owners[subscription.Queue()] = subscription
			}
		}
	}
}
