package links

import (
	"cmp"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"

	"github.com/trivium-mq/trivium/core"
	"github.com/trivium-mq/trivium/core/message"
	"github.com/trivium-mq/trivium/core/report"
	"github.com/trivium-mq/trivium/core/settings"
	"github.com/trivium-mq/trivium/core/wildcard"
	"github.com/trivium-mq/trivium/protocols"
)

const bridgeService = "bridge"

// bridgeTerms is a bridge's Hello.
type bridgeTerms struct {
	Name string `json:"name"`
	// Inbound asks the broker that was dialed to forward.
	Inbound     bool   `json:"inbound,omitempty"`
	Queue       string `json:"queue"`
	Filter      string `json:"filter,omitempty"`
	Address     string `json:"address,omitempty"`
	RoutingType string `json:"routingType,omitempty"`
	AtLeastOnce bool   `json:"atLeastOnce,omitempty"`
}

func termsOf(given settings.Bridge) bridgeTerms {
	return bridgeTerms{
		Name: given.Name, Inbound: given.Inbound, Queue: given.QueueName, Filter: given.Filter, Address: given.ForwardingAddress,
		RoutingType: cmp.Or(given.RoutingType, "PASS"), AtLeastOnce: !*cmp.Or(given.UseDuplicateDetection, new(true)),
	}
}

// bridge is the dialing end of one.
type bridge struct {
	links  *Links
	terms  bridgeTerms
	dialer *Dialer
	count  atomic.Int64
	// problem is the forwarder's, on whichever end that is.
	problem atomic.Pointer[string]
}

func (links *Links) connectors(names []string) (named []settings.Connector) {
	all := links.broker.Config().Connectors
	for _, name := range names {
		if index := slices.IndexFunc(all, func(connector settings.Connector) bool { return connector.Name == name }); index >= 0 {
			named = append(named, all[index])
		}
	}
	return named
}

func (links *Links) startBridges() {
	links.Serve(bridgeService, links.acceptBridge)
	for _, given := range links.broker.Config().Bridges {
		started := &bridge{links: links, terms: termsOf(given)}
		// Nothing in the terms can fail to encode.
		hello, _ := json.Marshal(started.terms)
		started.dialer = links.Dial(Dial{
			Service: bridgeService, Name: given.Name, Connectors: links.connectors(given.StaticConnectors), User: given.User,
			Password: given.Password, Retry: given.Retry, Hello: hello, Connected: started.connected, plain: started.plain,
		})
		links.broker.AddLinks(started.describe)
	}
}

func (bridge *bridge) setProblem(problem string) { bridge.problem.Store(&problem) }

func (bridge *bridge) connected(peer *Peer) (Handler, error) {
	bridge.setProblem("")
	if !bridge.terms.Inbound {
		bridge.terms.forward(peer, &bridge.count, bridge.setProblem)
		return Handler{}, nil
	}
	return Handler{
		Received: func(problem []byte, _ func([]byte, error)) { bridge.setProblem(fmt.Sprintf("%.2000s", problem)) },
		Opened: func(inlet *Inlet) (Route, error) {
			inlet.count = &bridge.count
			return bridge.terms.route(inlet)
		},
	}, nil
}

func (links *Links) acceptBridge(peer *Peer) (Handler, error) {
	var terms bridgeTerms
	if json.Unmarshal(peer.Hello(), &terms) != nil {
		return Handler{}, errMalformed
	}
	if !terms.Inbound {
		return Handler{Opened: terms.route}, nil
	}
	if strings.HasPrefix(terms.plainQueue(), clusterPrefix) {
		return Handler{}, fmt.Errorf("%w: a bridge cannot take from a cluster's own queues", core.ErrForbidden)
	}
	terms.forward(peer, nil, func(problem string) { _ = peer.Notify([]byte(problem)) })
	return Handler{}, nil
}

func (terms *bridgeTerms) forwarderName() string {
	return fmt.Sprintf("bridge %q %q %t", terms.Name, terms.Queue, terms.Inbound)
}

// plainQueue is the queue's name without any "address::".
func (terms *bridgeTerms) plainQueue() string {
	if _, name, qualified := strings.Cut(terms.Queue, "::"); qualified {
		return name
	}
	return terms.Queue
}

func (terms *bridgeTerms) forward(peer *Peer, count *atomic.Int64, changed func(string)) {
	peer.Forward(Forward{
		Name: terms.forwarderName(), Queue: terms.plainQueue(), Filter: terms.Filter, AtLeastOnce: terms.AtLeastOnce,
		Count: count, create: terms.plainQueue() == terms.Queue, changed: changed,
		// Only the source knows the routing type of its queue.
		describe: func(source core.Source) []byte { return []byte{byte(source.From.Kind)} },
	})
}

// kind is the routing type at the target, given that at the source.
func (terms *bridgeTerms) kind(atSource message.Kind) message.Kind {
	switch terms.RoutingType {
	case "ANYCAST":
		return message.Queue
	case "MULTICAST":
		return message.Topic
	case "STRIP":
		return message.Any
	}
	return atSource
}

func (terms *bridgeTerms) route(inlet *Inlet) (Route, error) {
	// One name means one forwarder at a time, and so one window of memory for the connection.
	if inlet.Name != terms.forwarderName() {
		return nil, fmt.Errorf("%w: no such forwarder was asked for", core.ErrForbidden)
	}
	kind := message.Queue
	if slices.Equal(inlet.Parameters, []byte{byte(message.Topic)}) {
		kind = message.Topic
	}
	kind = terms.kind(kind)
	destination := func(name string) message.Destination {
		// The type is spelled out, so that an address which is auto-deleted comes back as it was.
		if known := inlet.Client.KindOf(name); known != message.Any && terms.RoutingType == "PASS" {
			return message.Destination{Name: name, Kind: known}
		}
		return message.Destination{Name: name, Kind: kind}
	}
	if terms.Address != "" {
		// A bad address is the bridge's fault, and must not cost a message its place.
		probe, err := inlet.Client.NewProducer(destination(terms.Address), nil)
		if err != nil {
			return nil, err
		}
		probe.Close()
	}
	var last message.Destination
	return func(send *core.Send) error {
		if name := cmp.Or(terms.Address, send.Envelope.Address); name != last.Name {
			last = destination(name)
		}
		send.To = last
		return nil
	}, nil
}

func (bridge *bridge) plain() *protocols.PlainLink {
	bridge.setProblem("")
	terms := &bridge.terms
	link := &protocols.PlainLink{Inbound: terms.Inbound, Filter: terms.Filter, Count: &bridge.count}
	link.From, link.To.Name = message.Destination{Name: terms.Queue, Kind: message.Queue}, terms.Queue
	if facts, found := bridge.links.broker.FindQueue(terms.plainQueue()); found && !terms.Inbound {
		if link.From = facts.Source; !wildcard.IsPattern(facts.Address) {
			link.To.Name = facts.Address
		}
	}
	link.To = message.Destination{Name: cmp.Or(terms.Address, link.To.Name), Kind: terms.kind(link.From.Kind)}
	if terms.plainQueue() != terms.Queue {
		// It may be a subscription's.
		link.From.Kind = message.Any
	}
	if terms.Inbound && terms.RoutingType == "PASS" {
		link.To.Kind = message.Any
	}
	return link
}

func (bridge *bridge) describe() []report.Link {
	terms, link := &bridge.terms, bridge.dialer.describe()
	link.Forwarded = bridge.count.Load()
	if problem := bridge.problem.Load(); link.Connected && problem != nil {
		link.Problem = *problem
	}
	if terms.Inbound {
		link.Addresses = []string{cmp.Or(terms.Address, terms.Queue)}
	} else {
		facts, _ := bridge.links.broker.FindQueue(terms.plainQueue())
		link.Queues, link.Backlog = []string{terms.plainQueue()}, facts.Messages
		ready, unacked := bridge.links.broker.QueueAges(terms.plainQueue())
		// Under a filter, the oldest ready message may be none of the bridge's.
		if link.LagSeconds = unacked; terms.Filter == "" || link.Problem != "" {
			link.LagSeconds = max(ready, unacked)
		}
	}
	return []report.Link{link}
}

func (dialer *Dialer) describe() report.Link {
	status := dialer.Status()
	return report.Link{
		Kind: dialer.dial.Service, Name: dialer.dial.Name, Peer: status.URL, Connected: status.Connected, Since: status.Since.UTC(), Problem: status.Problem,
	}
}
