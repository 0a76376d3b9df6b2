package mqtt

import (
	"bufio"
	"bytes"
	"cmp"
	"encoding/hex"
	"fmt"
	"io"
	"maps"
	"net"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/mochi-mqtt/server/v2/packets"

	"github.com/trivium-mq/trivium/core"
	"github.com/trivium-mq/trivium/core/settings"
	"github.com/trivium-mq/trivium/core/store/filesystem/faulty"
	"github.com/trivium-mq/trivium/internal/brokertest"
	"github.com/trivium-mq/trivium/protocols"
	"github.com/trivium-mq/trivium/protocols/amqp"
)

const patience = 30 * time.Second

// stage is a broker on a disk that can lose power, and the peers of a script:
//
//	a+ fields          connects peer a with client id a, and expects success
//	a> TYPE fields     sends a packet; also RAW hex, and DROP
//	a< TYPE fields     expects a packet with these fields; also NOTHING and CLOSED
//	CRASH, RESTART
//
// A field is name=value, and a payload follows " | ". A value of $x is bound where
// it first appears.
type stage struct {
	*brokertest.Broker
	t        testing.TB
	config   settings.Config
	files    *faulty.FileSystem
	seed     uint64
	protocol *protocol
	peers    map[string]*peer
	bound    map[string]string
}

func newStage(t testing.TB, config settings.Config) *stage {
	config.DataDirectory = "data"
	s := &stage{t: t, config: config, files: faulty.New(), peers: map[string]*peer{}, bound: map[string]string{}}
	s.start()
	return s
}

func (s *stage) start() {
	served := []brokertest.Protocol{{Codec: Codec, New: func(broker *core.Broker) (protocols.Protocol, error) {
		started, err := New(broker)
		s.protocol, _ = started.(*protocol)
		return started, err
	}}}
	if len(s.config.ClusterConnections) > 0 {
		served = append(served, brokertest.Protocol{Codec: amqp.Codec, New: amqp.New})
	}
	s.Broker = brokertest.StartOn(s.t, s.files, s.config, served...)
}

func inMemory() settings.Config { return settings.Config{PersistenceEnabled: new(false)} }

// runScript needs no disk unless the script restarts the broker.
func runScript(t *testing.T, script string) *stage {
	t.Helper()
	t.Parallel()
	config := inMemory()
	if strings.Contains(script, "CRASH") || strings.Contains(script, "RESTART") {
		config = settings.Config{}
	}
	s := newStage(t, config)
	s.run(script)
	return s
}

func (s *stage) dropPeers() {
	for _, connected := range s.peers {
		connected.socket.Close()
	}
}

func (s *stage) run(script string) {
	s.t.Helper()
	for line := range strings.Lines(script) {
		switch line = strings.TrimSpace(line); line {
		case "":
		case "CRASH":
			s.files = s.files.PowerLoss(s.seed)
			s.dropPeers()
			s.Stop()
			s.start()
		case "RESTART":
			s.dropPeers()
			s.Restart()
		default:
			if err := s.step(line); err != nil {
				s.t.Fatalf("%.300s\n%v", line, err)
			}
		}
	}
}

func (s *stage) step(line string) error {
	name, action, rest := line[:1], line[1], strings.TrimSpace(line[2:])
	if action == '+' {
		if err := s.step(name + "> CONNECT client=" + name + " " + rest); err != nil {
			return err
		}
		return s.step(name + "< CONNACK present=" + cmp.Or(parseFields(rest)["present"], "0"))
	}
	kind, rest, _ := strings.Cut(rest, " ")
	wanted := parseFields(rest)
	for key, value := range wanted {
		if bound, found := s.bound[value]; found {
			wanted[key] = bound
		}
	}
	if kind == "CONNECT" || s.peers[name] == nil {
		s.peers[name] = dial(s.t, s.Address, byte(number(cmp.Or(wanted["v"], "5"))))
	}
	client := s.peers[name]
	switch {
	case kind == "DROP":
		return client.socket.Close()
	case kind == "RAW":
		client.write(unhex(rest))
	case action == '>':
		client.write(encodePacket(kind, wanted, client.version))
	case kind == "NOTHING":
		// Deliveries follow the answers of their pass, so it takes a second ping to be sure.
		return s.steps(name+"> PINGREQ", name+"< PINGRESP", name+"> PINGREQ", name+"< PINGRESP")
	default:
		return s.compare(client.read(), kind, wanted)
	}
	return nil
}

func (s *stage) steps(lines ...string) error {
	for _, line := range lines {
		if err := s.step(line); err != nil {
			return err
		}
	}
	return nil
}

func (s *stage) compare(got fields, kind string, wanted fields) error {
	all := fields{"type": kind, "reason": "0", "dup": "0", "retain": "0"}
	maps.Copy(all, wanted)
	for key, value := range all {
		if strings.HasPrefix(value, "$") && len(value) == 2 {
			s.bound[value] = got[key]
		} else if got[key] != value {
			return fmt.Errorf("%s differs; got %.100q", key, got)
		}
	}
	return nil
}

// eventuallyQueues waits until the broker has that many queues.
func (s *stage) eventuallyQueues(count int) {
	s.t.Helper()
	brokertest.Eventually(s.t, fmt.Sprint(count, " queues"), func() bool { return len(s.Core.Queues()) == count })
}

// eventuallyOffline waits until the broker has noticed that a client left.
func (s *stage) eventuallyOffline(clientID string) {
	s.t.Helper()
	brokertest.Eventually(s.t, clientID+" is offline", func() bool {
		s.protocol.mutex.Lock()
		defer s.protocol.mutex.Unlock()
		return s.protocol.seats[clientID] == nil || s.protocol.seats[clientID].owner == nil
	})
}

type fields map[string]string

func parseFields(text string) fields {
	parsed := fields{}
	text, payload, found := strings.Cut(" "+text, " |")
	if found {
		parsed["payload"] = strings.TrimSpace(payload)
	}
	for _, word := range strings.Fields(text) {
		key, value, _ := strings.Cut(word, "=")
		parsed[key] = value
	}
	return parsed
}

func number(text string) uint32 {
	value, _ := strconv.ParseUint(text, 0, 32)
	return uint32(value)
}

func unhex(text string) []byte {
	data, err := hex.DecodeString(strings.ReplaceAll(text, " ", ""))
	if err != nil {
		panic(err)
	}
	return data
}

// peer speaks through mochi's codec, so that ours is checked against another.
type peer struct {
	t       testing.TB
	socket  net.Conn
	reader  *bufio.Reader
	version byte
}

func dial(t testing.TB, address string, version byte) *peer {
	socket, err := net.Dial("tcp", address)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { socket.Close() })
	return &peer{t: t, socket: socket, reader: bufio.NewReader(socket), version: version}
}

// write ignores errors: what a closed connection means shows in the next read.
func (p *peer) write(data []byte) { _, _ = p.socket.Write(data) }

func (p *peer) send(kind, text string) { p.write(encodePacket(kind, parseFields(text), p.version)) }

func (p *peer) read() fields {
	p.t.Helper()
	_ = p.socket.SetReadDeadline(time.Now().Add(patience))
	got, err := readPacket(p.reader, p.version)
	if timeout, is := err.(net.Error); is && timeout.Timeout() { //nolint:errorlint // It comes straight from the socket.
		return fields{"type": "TIMEOUT"}
	} else if err != nil {
		return fields{"type": "CLOSED", "reason": "0", "dup": "0", "retain": "0", "error": err.Error()}
	}
	return got
}

func messageProperties(from fields) packets.Properties {
	properties := packets.Properties{
		MessageExpiryInterval: number(from["ttl"]), ContentType: from["content"], ResponseTopic: from["response"],
		CorrelationData: []byte(from["correlation"]), PayloadFormat: 1, PayloadFormatFlag: from["text"] == "1",
		TopicAlias: uint16(number(from["alias"])), TopicAliasFlag: true, WillDelayInterval: number(from["delay"]),
	}
	for pair := range strings.SplitSeq(from["user"], ",") {
		if key, value, found := strings.Cut(pair, ":"); found {
			properties.User = append(properties.User, packets.UserProperty{Key: key, Val: value})
		}
	}
	return properties
}

func encodePacket(kind string, from fields, version byte) []byte {
	sent := packets.Packet{ProtocolVersion: version, PacketID: uint16(number(cmp.Or(from["id"], "1"))), ReasonCode: byte(number(from["reason"]))}
	sent.Mods.AllowResponseInfo = true
	for code, name := range packets.PacketNames {
		if strings.EqualFold(name, kind) {
			sent.FixedHeader.Type = code
		}
	}
	if kind == "PUBREL" || strings.HasSuffix(kind, "SUBSCRIBE") {
		sent.FixedHeader.Qos = 1
	}
	qos, retain := byte(number(from["qos"])), from["retain"] == "1"
	sent.Properties = packets.Properties{
		SessionExpiryInterval: number(from["expiry"]), SessionExpiryIntervalFlag: from["expiry"] != "",
		ReceiveMaximum: uint16(number(from["window"])), MaximumPacketSize: number(from["size"]),
		TopicAliasMaximum: uint16(number(from["aliases"])), RequestProblemInfoFlag: from["terse"] == "1",
		AuthenticationMethod: from["method"], SubscriptionIdentifier: []int{int(number(from["identifier"]))},
	}
	switch kind {
	case "CONNECT":
		sent.Connect = packets.ConnectParams{
			ProtocolName: []byte("MQTT"), ClientIdentifier: from["client"], Clean: from["clean"] != "0", Keepalive: uint16(number(from["keepalive"])),
			WillFlag: from["will"] != "", WillTopic: from["will"], WillPayload: []byte(from["payload"]), WillQos: qos, WillRetain: retain,
			WillProperties: messageProperties(from),
			UsernameFlag:   from["login"] != "", Username: []byte(from["login"]), PasswordFlag: from["login"] != "", Password: []byte("secret"),
		}
		if version == 3 {
			sent.Connect.ProtocolName = []byte("MQIsdp")
		}
	case "PUBLISH":
		sent.FixedHeader.Qos, sent.FixedHeader.Retain, sent.FixedHeader.Dup = qos, retain, from["dup"] == "1"
		sent.TopicName, sent.Payload, sent.Properties = from["topic"], []byte(from["payload"]), messageProperties(from)
	}
	for filter := range strings.SplitSeq(from["filter"], ",") {
		sent.Filters = append(sent.Filters, packets.Subscription{
			Filter: filter, Qos: qos, NoLocal: from["nolocal"] == "1", RetainAsPublished: from["aspublished"] == "1", RetainHandling: byte(number(from["handling"])),
		})
	}
	var buffer bytes.Buffer
	if err := map[string]func(*bytes.Buffer) error{
		"CONNECT": sent.ConnectEncode, "PUBLISH": sent.PublishEncode, "PUBACK": sent.PubackEncode, "PUBREC": sent.PubrecEncode,
		"PUBREL": sent.PubrelEncode, "PUBCOMP": sent.PubcompEncode, "SUBSCRIBE": sent.SubscribeEncode,
		"UNSUBSCRIBE": sent.UnsubscribeEncode, "PINGREQ": sent.PingreqEncode, "DISCONNECT": sent.DisconnectEncode,
	}[kind](&buffer); err != nil {
		panic(err)
	}
	return buffer.Bytes()
}

func readPacket(reader *bufio.Reader, version byte) (fields, error) {
	got := packets.Packet{ProtocolVersion: version}
	first, err := reader.ReadByte()
	if err != nil {
		return nil, err
	}
	if err := got.FixedHeader.Decode(first); err != nil {
		return nil, err
	}
	if got.FixedHeader.Remaining, _, err = packets.DecodeLength(reader); err != nil {
		return nil, err
	}
	body := make([]byte, got.FixedHeader.Remaining)
	if _, err := io.ReadFull(reader, body); err != nil {
		return nil, err
	}
	decode := map[byte]func([]byte) error{
		packets.Connack: got.ConnackDecode, packets.Publish: got.PublishDecode, packets.Puback: got.PubackDecode,
		packets.Pubrec: got.PubrecDecode, packets.Pubrel: got.PubrelDecode, packets.Pubcomp: got.PubcompDecode,
		packets.Suback: got.SubackDecode, packets.Unsuback: got.UnsubackDecode, packets.Pingresp: got.PingrespDecode,
		packets.Disconnect: got.DisconnectDecode,
	}[got.FixedHeader.Type]
	if decode == nil {
		return nil, fmt.Errorf("a server must not send packet type %d", got.FixedHeader.Type)
	}
	if err := decode(body); err != nil {
		return nil, err
	}
	if got.FixedHeader.Type == packets.Disconnect {
		got.ReasonCode = body[0] // Mochi loses a reason that nothing follows.
	}
	return describe(&got), nil
}

func describe(got *packets.Packet) fields {
	flag := func(set bool) string { return map[bool]string{false: "0", true: "1"}[set] }
	properties := got.Properties
	var codes, user []string
	for _, code := range got.ReasonCodes {
		codes = append(codes, fmt.Sprintf("%02X", code))
	}
	for _, pair := range properties.User {
		user = append(user, pair.Key+":"+pair.Val)
	}
	return fields{
		"type": strings.ToUpper(packets.PacketNames[got.FixedHeader.Type]), "length": fmt.Sprint(got.FixedHeader.Remaining),
		"id": fmt.Sprint(got.PacketID), "reason": fmt.Sprintf("%X", got.ReasonCode), "codes": strings.Join(codes, ","),
		"explained": flag(properties.ReasonString != ""), "present": flag(got.SessionPresent), "assigned": flag(properties.AssignedClientID != ""),
		"topic": got.TopicName, "payload": string(got.Payload), "qos": fmt.Sprint(got.FixedHeader.Qos),
		"dup": flag(got.FixedHeader.Dup), "retain": flag(got.FixedHeader.Retain), "alias": fmt.Sprint(properties.TopicAlias),
		"identifiers": strings.ReplaceAll(strings.Trim(fmt.Sprint(properties.SubscriptionIdentifier), "[]"), " ", ","),
		"ttl":         fmt.Sprint(properties.MessageExpiryInterval), "content": properties.ContentType, "response": properties.ResponseTopic,
		"correlation": string(properties.CorrelationData), "text": fmt.Sprint(properties.PayloadFormat), "user": strings.Join(user, ","),
	}
}

// quiet reports whether nothing arrives for a moment. A busy machine can only make it true.
func (p *peer) quiet() bool {
	_ = p.socket.SetReadDeadline(time.Now().Add(30 * time.Millisecond))
	_, err := p.reader.Peek(1)
	return err != nil
}
