package core_test

import (
	"fmt"
	"testing"

	"github.com/trivium-mq/trivium/core"
	"github.com/trivium-mq/trivium/core/envelope"
	"github.com/trivium-mq/trivium/core/message"
	"github.com/trivium-mq/trivium/core/settings"
	"github.com/trivium-mq/trivium/core/store/memory"
)

// rig is one client that both sends and acks, so that only the core is measured.
type rig struct {
	b      *testing.B
	client *core.Client
	ready  []*core.Consumer
}

type rigConsumer struct {
	rig      *rig
	consumer *core.Consumer
}

func (c *rigConsumer) Ready()        { c.rig.ready = append(c.rig.ready, c.consumer) }
func (*rigConsumer) Ended(error)     {}
func (*rig) Confirmed(uint64, error) {}
func (*rig) Unblocked()              {}

// opaque stands for a protocol whose messages are never converted here.
type opaque struct{ envelope.Codec }

func newRig(b *testing.B) *rig {
	b.Helper()
	kept := memory.New()
	broker, err := core.Open(core.Options{Config: settings.WithDefaults(settings.Config{}), Store: kept})
	if err != nil {
		b.Fatal(err)
	}
	r := &rig{b: b, client: broker.Connect(core.ClientOptions{Wake: func() {}})}
	b.Cleanup(func() {
		r.client.Close(false)
		broker.Close()
		_ = kept.Close()
	})
	return r
}

func (r *rig) consume(source core.Source) {
	handler := &rigConsumer{rig: r}
	var err error
	if handler.consumer, err = r.client.NewConsumer(source, handler); err != nil {
		r.b.Fatal(err)
	}
}

// run sends 256 B messages in batches of 200, to the destinations and groups in turn.
func (r *rig) run(destinations []message.Destination, groups []string) {
	producer, _ := r.client.NewProducer(message.Destination{}, r)
	body := make([]byte, 256)
	r.b.ReportAllocs()
	for count := 1; r.b.Loop(); count++ {
		sent := envelope.New(opaque{}, nil, body)
		sent.Group = groups[count%len(groups)]
		producer.Send(core.Send{Envelope: sent, To: destinations[count%len(destinations)]})
		if count%200 != 0 {
			continue
		}
		for r.client.Run(); len(r.ready) > 0; r.client.Run() {
			for _, consumer := range r.ready {
				for delivery, found := consumer.Next(); found; delivery, found = consumer.Next() {
					consumer.Settle(delivery.Ticket, core.Accept)
				}
			}
			r.ready = r.ready[:0]
		}
	}
}

// BenchmarkRouter changes the topic with every message, so that no route is cached.
func BenchmarkRouter(b *testing.B) {
	for _, unrelated := range []int{0, 100_000} {
		b.Run(fmt.Sprint("unrelated=", unrelated), func(b *testing.B) {
			r := newRig(b)
			for index := range unrelated {
				r.consume(core.Source{From: topic(fmt.Sprint("devices.", index, ".#"))})
			}
			r.consume(core.Source{From: topic("devices.hot.*")})
			r.run([]message.Destination{topic("devices.hot.a"), topic("devices.hot.b")}, []string{""})
		})
	}
}

func BenchmarkDispatch(b *testing.B) {
	for _, shape := range []struct{ idleConsumers, groups int }{{0, 0}, {10_000, 0}, {0, 10}, {0, 50_000}} {
		b.Run(fmt.Sprintf("idle=%d/groups=%d", shape.idleConsumers, shape.groups), func(b *testing.B) {
			r := newRig(b)
			for range shape.idleConsumers {
				r.consume(jobsOnCredit)
			}
			r.consume(jobs)
			groups := make([]string, max(shape.groups, 1))
			for index := range shape.groups {
				groups[index] = fmt.Sprint(index)
			}
			r.run([]message.Destination{jobs.From}, groups)
		})
	}
}

func BenchmarkFanOutTo100(b *testing.B) {
	r := newRig(b)
	for range 100 {
		r.consume(core.Source{From: topic("news")})
	}
	r.run([]message.Destination{topic("news")}, []string{""})
}
