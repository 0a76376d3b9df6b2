package cli

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"net"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/eclipse/paho.golang/paho"

	"github.com/trivium-mq/trivium"
	"github.com/trivium-mq/trivium/connectors"
	"github.com/trivium-mq/trivium/core/message"
	"github.com/trivium-mq/trivium/core/report"
	"github.com/trivium-mq/trivium/core/store/storetest"
	"github.com/trivium-mq/trivium/internal/brokertest"
)

func dialAMQP(t *testing.T, url string) connectors.Connection {
	t.Helper()
	connection, err := connectors.TCP(url, connectors.TCPOptions{}).Connect(t.Context(), connectors.ConnectOptions{})
	must(t, err)
	t.Cleanup(func() { _ = connection.Close() })
	return connection
}

func queueNamed(name string) message.Destination {
	return message.Destination{Name: name, Kind: message.Queue}
}

func contentOf(delivery *connectors.Delivery) (string, error) {
	if delivery.Stream == nil {
		return string(delivery.Body), nil
	}
	content, err := io.ReadAll(delivery.Stream)
	return string(content), err
}

// loadBody makes every twentieth message a large one.
func loadBody(queue string, sequence int64) string {
	text := fmt.Sprint(queue, " ", sequence, ";")
	if sequence%20 == 0 {
		return strings.Repeat(text, 15_000)
	}
	return text
}

// load numbers the messages of one queue, and keeps its consumer some way behind.
type load struct {
	queue             string
	confirmed, acking atomic.Int64
}

func (l *load) run(ctx context.Context, t *testing.T, connection connectors.Connection) {
	const backlog = 40
	receiver, err := connection.OpenReceiver(ctx, queueNamed(l.queue), connectors.ReceiverOptions{Prefetch: 1})
	for sequence := int64(1); err == nil; sequence++ {
		if err = connection.Send(ctx, queueNamed(l.queue), message.Message{Durable: true, Body: []byte(loadBody(l.queue, sequence))}); err != nil {
			break
		}
		if l.confirmed.Store(sequence); sequence <= backlog || sequence%2 == 0 {
			continue
		}
		var delivery *connectors.Delivery
		if delivery, err = receiver.Receive(ctx); err == nil {
			if _, err = contentOf(delivery); err == nil {
				l.acking.Add(1)
				err = delivery.Ack(ctx)
			}
		}
	}
	if ctx.Err() == nil {
		t.Errorf("the load on %s: %v", l.queue, err)
	}
}

// stallingWriter holds up a backup after its first bytes.
type stallingWriter struct {
	bytes.Buffer
	stall func()
}

func (w *stallingWriter) Write(data []byte) (int, error) {
	if w.Len() == 0 {
		w.stall()
	}
	return w.Buffer.Write(data)
}

func TestBackupUnderLoadHoldsAllThatWasConfirmedAndNotAcked(t *testing.T) {
	original := startProcess(t, "min-disk-free: -1\n")
	ctx, stop := context.WithCancel(t.Context())
	var traffic sync.WaitGroup
	defer traffic.Wait()
	defer stop()
	loads := []*load{{queue: "north"}, {queue: "south"}, {queue: "west"}}
	for _, one := range loads {
		connection := dialAMQP(t, original.url)
		traffic.Go(func() { one.run(ctx, t, connection) })
	}
	letFlow := func(count int64) {
		for _, one := range loads {
			goal := one.confirmed.Load() + count
			brokertest.Eventually(t, "messages flow", func() bool { return one.confirmed.Load() >= goal })
		}
	}
	letFlow(60)

	// The backup's moment lies before its first byte, so later acks must not reach it.
	confirmedBefore, ackedSince := map[string]int64{}, map[string]int64{}
	for _, one := range loads {
		confirmedBefore[one.queue] = one.confirmed.Load()
	}
	backup := &stallingWriter{stall: func() {
		for _, one := range loads {
			ackedSince[one.queue] = one.acking.Load()
		}
		letFlow(25)
	}}
	child := command(t, "", "data", "backup", "-", "--admin", original.admin)
	child.Stdout = struct{ io.Writer }{backup}
	must(t, child.Run())
	stop()
	traffic.Wait()
	original.kill()

	directory := t.TempDir()
	must(t, command(t, "", "data", "restore", save(t, backup.Bytes()), "--data", directory).Run())
	restored := startProcess(t, "", "--data", directory)
	connection := dialAMQP(t, restored.url)
	for _, one := range loads {
		receiver, err := connection.OpenReceiver(t.Context(), queueNamed(one.queue), connectors.ReceiverOptions{Browse: true})
		must(t, err)
		held := map[string]bool{}
		for range decoded[report.Queue](t, restored.run("queue", "stat", one.queue, "--json")).Messages {
			delivery, err := receiver.Receive(t.Context())
			must(t, err)
			content, err := contentOf(delivery)
			must(t, err)
			held[content] = true
		}
		for sequence := ackedSince[one.queue] + 1; sequence <= confirmedBefore[one.queue]; sequence++ {
			if !held[loadBody(one.queue, sequence)] {
				t.Fatalf("%s lacks message %d of %d to %d", one.queue, sequence, ackedSince[one.queue]+1, confirmedBefore[one.queue])
			}
		}
		if held[loadBody(one.queue, 1)] || len(held) < 40 {
			t.Errorf("%s has %d messages, or one that was acked long before", one.queue, len(held))
		}
	}
}

func dialSocket(t *testing.T, url string) net.Conn {
	t.Helper()
	socket, err := net.Dial("tcp", strings.TrimPrefix(url, "tcp://"))
	must(t, err)
	must(t, socket.SetDeadline(time.Now().Add(time.Minute)))
	t.Cleanup(func() { _ = socket.Close() })
	return socket
}

func dialMQTT(t *testing.T, url, clientID string) (client *paho.Client, resumed bool, received chan string) {
	t.Helper()
	received = make(chan string, 10)
	client = paho.NewClient(paho.ClientConfig{Conn: dialSocket(t, url), PacketTimeout: time.Minute, OnPublishReceived: []func(paho.PublishReceived) (bool, error){
		func(came paho.PublishReceived) (bool, error) {
			received <- string(came.Packet.Payload)
			return true, nil
		},
	}})
	answer, err := client.Connect(t.Context(), &paho.Connect{ClientID: clientID, Properties: &paho.ConnectProperties{SessionExpiryInterval: new(uint32(3600))}})
	must(t, err)
	return client, answer.SessionPresent, received
}

func subscribe(t *testing.T, client *paho.Client, topic string) {
	t.Helper()
	_, err := client.Subscribe(t.Context(), &paho.Subscribe{Subscriptions: []paho.SubscribeOptions{{Topic: topic, QoS: 1}}})
	must(t, err)
}

func TestExportAndImportKeepEveryKindOfThing(t *testing.T) {
	first, second, export := t.TempDir(), t.TempDir(), filepath.Join(t.TempDir(), "export.jsonl")
	server, sh := startBroker(t, trivium.Config{DataDirectory: first})
	url, large, local := server.URLs()[0], strings.Repeat("large\xff", 100_000), shell{t: t}
	sh.run("queue", "create", "mixed", "--filter", "skip IS NULL")
	sender := dialAMQP(t, url)
	for _, outgoing := range []message.Message{
		{Body: []byte("from AMQP"), Text: true, Properties: message.Properties{{Name: "amount", Value: int64(12)}}},
		{Body: []byte(large)}, {Body: []byte("tomorrow"), DeliverAt: time.Now().Add(24 * time.Hour)},
	} {
		outgoing.Durable = true
		must(t, sender.Send(t.Context(), queueNamed("mixed"), outgoing))
	}
	script := dialSocket(t, url)
	fmt.Fprint(script, "CONNECT\naccept-version:1.2\nhost:x\n\n\x00SEND\ndestination:/queue/mixed\npersistent:true\nreceipt:1\n\nfrom STOMP\x00")
	for frames, frame := bufio.NewReader(script), ""; !strings.Contains(frame, "RECEIPT"); {
		var err error
		frame, err = frames.ReadString(0)
		must(t, err)
	}
	sh.run("send", "mixed", "from HTTP")
	device, _, _ := dialMQTT(t, url, "device")
	subscribe(t, device, "news/#")
	must(t, device.Disconnect(&paho.Disconnect{}))
	publisher, _, _ := dialMQTT(t, url, "publisher")
	for _, topic := range []string{"mixed", "news/today", "state"} {
		_, err := publisher.Publish(t.Context(), &paho.Publish{Topic: topic, QoS: 1, Retain: topic == "state", Payload: []byte("from MQTT to " + topic)})
		must(t, err)
	}
	// A stored time keeps only its milliseconds.
	fraction := regexp.MustCompile(`("createdAt":"[^.Z]*)[.\d]*`)
	before := fraction.ReplaceAllString(sh.run("queue", "browse", "mixed", "--json"), "$1")
	for _, arguments := range [][]string{{"check"}, {"export", export}, {"salvage", second}} {
		local.expect(exitFailure, "is in use; stop its broker", append([]string{"data", "--data", first}, arguments...)...)
	}
	must(t, errors.Join(sender.Close(), server.Stop()))

	local.expect(0, `^Exported 7 messages`, "data", "export", export, "--data", first)
	text, err := os.ReadFile(export)
	must(t, err)
	for _, readable := range []string{`"body":"from AMQP"`, `"amount":12`, `"body":"from STOMP"`, `"protocol":"MQTT"`, `"deliverAt"`, `"key":"state"`} {
		if !bytes.Contains(text, []byte(readable)) {
			t.Errorf("the export lacks %s", readable)
		}
	}
	local.expect(0, `^Restored 7 messages`, "data", "import", export, "--data", second)
	local.expect(exitFailure, `already has a journal`, "data", "import", export, "--data", first)
	local.expect(exitFindings, `ends too soon`, "data", "check", save(t, bytes.TrimSuffix(text, []byte(`{"type":"end"}`+"\n"))))

	server, sh = startBroker(t, trivium.Config{DataDirectory: second})
	if after := fraction.ReplaceAllString(sh.run("queue", "browse", "mixed", "--json"), "$1"); after != before || strings.Count(after, "\n") != 6 {
		t.Errorf("the queue had\n%s\nand has\n%s", before, after)
	}
	sh.expect(0, `for skip IS NULL`, "queue", "stat", "mixed")
	if got := sh.run("receive", "mixed", "--count", "2", "--wait", "1m"); got != "from AMQP\n"+large+"\n" {
		t.Errorf("received %.100q", got)
	}
	device, resumed, received := dialMQTT(t, server.URLs()[0], "device")
	queued := storetest.Receive(t, received)
	subscribe(t, device, "state")
	if retained := storetest.Receive(t, received); !resumed || queued != "from MQTT to news/today" || retained != "from MQTT to state" {
		t.Errorf("resumed: %t, with %q and %q", resumed, queued, retained)
	}
}

func filesIn(t *testing.T, directory string) map[string]string {
	paths, _ := filepath.Glob(filepath.Join(directory, "*", "*"))
	files := map[string]string{}
	for _, path := range paths {
		content, err := os.ReadFile(path)
		must(t, err)
		files[path] = string(content)
	}
	return files
}

func TestSalvageSaysWhatIsLostAndLeavesTheOriginal(t *testing.T) {
	damaged, saved, local := t.TempDir(), t.TempDir(), shell{t: t}
	server, sh := startBroker(t, trivium.Config{DataDirectory: damaged})
	for _, text := range []string{"first", "second", "third"} {
		sh.run("send", "orders", "the "+text+" order", "--message-id", "id-"+text)
	}
	must(t, server.Stop())
	local.expect(0, `is sound: 3 messages`, "data", "check", "--data", damaged)
	for path, content := range filesIn(t, damaged) {
		must(t, os.WriteFile(path, []byte(strings.Replace(content, "second order", "second ord?r", 1)), 0o600))
	}
	must(t, os.Remove(filepath.Join(damaged, "journal", "manifest")))
	before := filesIn(t, damaged)

	const findings = `(?s)would not start.*manifest.*Lost +1 message of queue "orders", priority 4, sequence 1;.* as "id-second"\n.*\.log at offset \d+`
	local.expect(exitFindings, findings+`.*trivium data salvage`, "data", "check", "--data", damaged)
	local.expect(exitFindings, findings+`.*Copied 2 messages`, "data", "salvage", saved, "--data", damaged)
	if !maps.Equal(filesIn(t, damaged), before) {
		t.Error("the original was changed")
	}
	if _, err := trivium.Start(trivium.Config{DataDirectory: damaged}); err == nil || !strings.Contains(err.Error(), "trivium data salvage") {
		t.Errorf("a start on the damage gave %v", err)
	}
	_, sh = startBroker(t, trivium.Config{DataDirectory: saved})
	sh.expect(0, "^the first order\nthe third order\n$", "receive", "orders", "--count", "2", "--wait", "1m")
}
