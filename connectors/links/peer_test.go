package links_test

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/trivium-mq/trivium/connectors"
	"github.com/trivium-mq/trivium/connectors/links"
	"github.com/trivium-mq/trivium/core"
	"github.com/trivium-mq/trivium/core/report"
	"github.com/trivium-mq/trivium/core/settings"
	"github.com/trivium-mq/trivium/core/store"
	"github.com/trivium-mq/trivium/internal/brokertest"
	"github.com/trivium-mq/trivium/internal/certificates/certificatetest"
	"github.com/trivium-mq/trivium/internal/linktest"
)

// dial returns a connection to a service of the test's own.
func (s *site) dial(to *site, handler links.Handler) *links.Peer {
	s.T.Helper()
	to.Running.Links().Serve("test", func(*links.Peer) (links.Handler, error) { return handler, nil })
	return s.dialService(to, "test")
}

func (s *site) dialService(to *site, service string) *links.Peer {
	peers := make(chan *links.Peer, 1)
	s.Running.Links().Dial(links.Dial{
		Service: service, Connectors: []settings.Connector{{URL: to.Door.URL()}}, User: "admin", Password: secret, Retry: quick,
		Connected: func(peer *links.Peer) (links.Handler, error) {
			select {
			case peers <- peer:
			default:
			}
			return links.Handler{}, nil
		},
	})
	return <-peers
}

func TestCallsAndForwardersPassABlockedForwarder(t *testing.T) {
	t.Parallel()
	near, far := newSite(t, "near").start(), newSite(t, "far")
	far.Config.AddressSettings = []settings.AddressSetting{{Match: "blocked", AddressFullPolicy: settings.Block, MaxSizeMessages: new(1)}}
	var notes []string
	peer := near.dial(far.start(), links.Handler{
		Received: func(body []byte, reply func([]byte, error)) {
			switch {
			case reply == nil:
				notes = append(notes, string(body))
			case len(body) == 0:
				reply(nil, fmt.Errorf("%w after %q", core.ErrFull, notes))
			default:
				reply(body, nil)
			}
		},
		Opened: func(inlet *links.Inlet) (links.Route, error) {
			return func(send *core.Send) error { send.To = queue(string(inlet.Parameters)); return nil }, nil
		},
	})
	near.sendBodies("blocked", slices.Repeat([]string{strings.Repeat(".", 64<<10)}, 100)...)
	blocked := peer.Forward(links.Forward{Name: "blocked", Queue: "blocked", Parameters: []byte("blocked")})
	brokertest.Eventually(t, "the block", func() bool { return blocked.Problem() != "" })

	var count atomic.Int64
	for _, name := range numbered("q", 0, 200) {
		near.sendBodies(name, name)
		peer.Forward(links.Forward{Name: name, Queue: name, Parameters: []byte("all"), Count: &count})
	}
	brokertest.Eventually(t, "the other forwarders", func() bool { return count.Load() == 200 })
	far.AwaitCount("all", 200)

	ctx, largest := near.Context(), noise(links.MaxBodyBytes)
	if echo, err := peer.Call(ctx, largest); err != nil || !bytes.Equal(echo, largest) {
		t.Errorf("the largest call gave %d bytes and %v", len(echo), err)
	}
	if err := peer.Notify(append(largest, 0)); !errors.Is(err, core.ErrTooLarge) {
		t.Errorf("a note past the limit gave %v", err)
	}
	must(t, errors.Join(peer.Notify([]byte("1")), peer.Notify([]byte("2"))))
	if _, err := peer.Call(ctx, nil); !errors.Is(err, core.ErrFull) || !strings.Contains(err.Error(), `["1" "2"]`) {
		t.Errorf("a failed call gave %v", err)
	}

	brokertest.Eventually(t, "the receipts' release", func() bool {
		kept := 0
		must(t, far.Core().Records(store.LinkSpace, func(string, []byte) error { kept++; return nil }))
		return kept == 0
	})
	far.Door.LeadTo("")
	if _, err := peer.Call(ctx, nil); !errors.Is(err, links.ErrLost) {
		t.Errorf("a call on a cut link gave %v", err)
	}
}

// dialBridge connects as guest, with terms and conduct that no configuration would give.
func (s *site) dialBridge(to *site, terms map[string]any, connected func(*links.Peer) (links.Handler, error)) {
	s.T.Helper()
	hello, err := json.Marshal(terms)
	must(s.T, err)
	s.Running.Links().Dial(links.Dial{
		Service: "bridge", Connectors: []settings.Connector{{URL: to.Door.URL()}}, User: "guest", Password: secret, Retry: quick,
		Hello: hello, Connected: connected,
	})
}

func TestBridgeHasOneForwarder(t *testing.T) {
	t.Parallel()
	near, far := newSite(t, "near").start(), newSite(t, "far").start()
	near.sendBodies("out", "kept")
	var forwarder atomic.Pointer[links.Forwarder]
	near.dialBridge(far, nil, func(peer *links.Peer) (links.Handler, error) {
		forwarder.Store(peer.Forward(links.Forward{Name: "another", Queue: "out"}))
		return links.Handler{}, nil
	})
	brokertest.Eventually(t, "the refusal", func() bool {
		return forwarder.Load() != nil && strings.Contains(forwarder.Load().Problem(), "no such forwarder")
	})
}

// Receipts remove messages, so a peer must not be asked for any unless it could consume.
func TestPeerHasNoSayInAnotherUsersSubscription(t *testing.T) {
	t.Parallel()
	near, far := newSite(t, "near").start(), newSite(t, "far").start()
	ctx := far.Context()
	owner, err := connectors.TCP("tcp://"+far.Address(), connectors.TCPOptions{}).Connect(ctx, connectors.ConnectOptions{ClientID: "c", User: "admin", Password: secret.Value})
	must(t, err)
	defer func() { _ = owner.Close() }()
	_, err = owner.OpenReceiver(ctx, topic("news"), connectors.ReceiverOptions{Subscription: "s", Durable: true})
	must(t, err)
	queues := far.Core().Queues()
	name := queues[slices.IndexFunc(queues, func(one report.Queue) bool { return one.Address == "news" })].Name

	var asked, refused atomic.Bool
	near.dialBridge(far, map[string]any{"inbound": true, "queue": name}, func(*links.Peer) (links.Handler, error) {
		return links.Handler{
			Received: func(problem []byte, _ func([]byte, error)) {
				refused.Store(bytes.Contains(problem, []byte("another user")))
			},
			Opened: func(*links.Inlet) (links.Route, error) {
				asked.Store(true)
				return func(*core.Send) error { return nil }, nil
			},
		}, nil
	})
	if brokertest.Eventually(t, "the refusal", refused.Load); asked.Load() {
		t.Error("the peer was asked for its receipts")
	}
}

func TestLinkOverTLSLogsInByCertificate(t *testing.T) {
	source, target := bridged(t, settings.Bridge{})
	authority := certificatetest.NewAuthority("ours")
	target.Config.Acceptors[0] = settings.Acceptor{URL: "tls://127.0.0.1:0", TLS: linktest.Certify(t, authority.Issue("target"), authority)}
	target.Config.Acceptors[0].NeedClientAuth = true
	source.Config.Bridges[0].User, source.Config.Bridges[0].Password = "", settings.Secret{}
	connector := &source.Config.Connectors[0]
	connector.URL, connector.TLS = "tls://"+target.Door.Address(), linktest.Certify(t, authority.Issue("guest"), certificatetest.NewAuthority("other"))

	target.start()
	source.start().sendBodies("out", "secret")
	source.awaitProblem("unknown authority")
	source.Stop()
	connector.CAFile = target.Config.Acceptors[0].CAFile
	source.start()
	target.expect("out", "secret")
}

func TestBridgeWithAnotherBrokerLosesNothing(t *testing.T) {
	for name, inbound := range map[string]bool{"outbound": false, "inbound": true} {
		t.Run(name, func(t *testing.T) {
			source, target := bridged(t, settings.Bridge{ForwardingAddress: "in", Filter: "stays IS NULL", Inbound: inbound})
			source.Door.Disguises, target.Door.Disguises = true, true
			if !inbound {
				source.Config.AddressSettings = []settings.AddressSetting{{Match: "#", MaxDeliveryAttempts: new(1)}}
			}
			target.Config.AddressSettings = []settings.AddressSetting{{Match: "in", AddressFullPolicy: settings.Fail, MaxSizeMessages: new(10)}}
			bodies := append(numbered("m", 0, 30), strings.Repeat("z", 1<<20))
			source.start().sendBodies("out", bodies...)
			target.start()
			brokertest.Eventually(t, "a full address", func() bool { return target.Count("in") >= 10 })
			if !inbound {
				source.awaitProblem("max-size-messages")
			}

			target.Crash(1)
			target.Config.AddressSettings = nil
			target.start()
			source.AwaitCount("out", 0)
			got := bodiesOf(target.receive("in", "", target.Count("in")))
			if slices.Sort(got); !slices.Equal(slices.Compact(got), bodies) || source.Count("DLQ") > 0 {
				t.Errorf("%d of %d messages arrived, and %d are dead letters", len(slices.Compact(got)), len(bodies), source.Count("DLQ"))
			}
		})
	}
}

func TestLinkSettingsAreChecked(t *testing.T) {
	far := []settings.Connector{{Name: "far", URL: "tcp://127.0.0.1:1"}}
	bridge := func(change func(*settings.Bridge)) settings.Config {
		given := settings.Bridge{Name: "b", QueueName: "q", StaticConnectors: []string{"far"}, RoutingType: "strip"}
		change(&given)
		return settings.Config{Connectors: far, Bridges: []settings.Bridge{given}}
	}
	for path, config := range map[string]settings.Config{
		"":                                     bridge(func(*settings.Bridge) {}),
		"connectors[0].url":                    {Connectors: []settings.Connector{{Name: "far", URL: "ws://127.0.0.1:1"}}},
		"mirrors[0].static-connectors":         {Mirrors: []settings.Mirror{{Name: "m"}}},
		"bridges[0].static-connectors":         bridge(func(given *settings.Bridge) { given.StaticConnectors[0] = "near" }),
		"bridges[0].queue-name":                bridge(func(given *settings.Bridge) { given.QueueName = "" }),
		"bridges[0].filter":                    bridge(func(given *settings.Bridge) { given.Filter = "a =" }),
		"bridges[0].forwarding-address":        bridge(func(given *settings.Bridge) { given.ForwardingAddress = "a.#" }),
		"bridges[0].routing-type":              bridge(func(given *settings.Bridge) { given.RoutingType = "ALL" }),
		"bridges[0].connection-ttl":            bridge(func(given *settings.Bridge) { given.ConnectionTTL = 5 }),
		"bridges[0].retry-interval-multiplier": bridge(func(given *settings.Bridge) { given.RetryIntervalMultiplier = 0.5 }),
	} {
		checked, err := settings.Check(config)
		if err == nil {
			err = links.CheckConfig(&checked)
		}
		if failure, _ := errors.AsType[*settings.Error](err); (err == nil) != (path == "") || err != nil && failure.Path != path {
			t.Errorf("a fault at %q gave %v", path, err)
		}
	}
}

// A wildcard taken as a prefix would silently pass nothing, or exclude nothing.
func TestAddressPrefixesTakeNoWildcard(t *testing.T) {
	for prefix, good := range map[string]bool{
		"orders.": true, "!orders.test": true, "c#": true, "orders.#": false, "#": false, "!*.test": false, "orders*": false,
	} {
		for path, config := range map[string]*settings.Config{
			"mirrors[0].address-filter":      {Mirrors: []settings.Mirror{{AddressFilter: []string{"jobs", prefix}}}},
			"cluster-connections[0].address": {ClusterConnections: []settings.ClusterConnection{{Address: []string{"jobs", prefix}}}},
		} {
			err := links.CheckConfig(config)
			if failure, _ := errors.AsType[*settings.Error](err); (err == nil) != good || err != nil && failure.Path != path {
				t.Errorf("%q in %s gave %v", prefix, path, err)
			}
		}
	}
}
