package protocols_test

import (
	"bufio"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/Azure/go-amqp"
	"github.com/mochi-mqtt/server/v2/packets"

	"github.com/trivium-mq/trivium/connectors"
	"github.com/trivium-mq/trivium/core/access"
	"github.com/trivium-mq/trivium/core/report"
	"github.com/trivium-mq/trivium/core/settings"
	"github.com/trivium-mq/trivium/internal/certificates/certificatetest"
	"github.com/trivium-mq/trivium/internal/login/issuertest"
	"github.com/trivium-mq/trivium/internal/login/userfile"
	"github.com/trivium-mq/trivium/protocols"
	"github.com/trivium-mq/trivium/protocols/amqp/wire"
)

var wrongLogin = map[string]string{
	"amqp": "SASL PLAIN auth failed with code 0x1", "mqtt5": "CONNACK 0x86", "mqtt3.1.1": "CONNACK 0x04", "mqtt3.1": "CONNACK 0x04",
	"stomp": "ERROR", "tcp": "ErrForbidden", "in-vm": "ErrForbidden",
}

var loginEnded = map[string]string{
	"amqp": "amqp:unauthorized-access", "mqtt5": "DISCONNECT 0x87", "mqtt3.1.1": "closed", "stomp": "ERROR", "tcp": "ErrForbidden", "in-vm": "ErrForbidden",
}

// connection returns what an operator sees of a client id.
func (s *stage) connection(clientID string) report.Connection {
	s.t.Helper()
	all, err := s.Core.Operate(access.System()).Connections()
	must(s.t, err)
	index := slices.IndexFunc(all, func(listed report.Connection) bool { return listed.ClientID == clientID })
	if index < 0 {
		s.t.Fatalf("%s is not among %v", clientID, all)
	}
	return all[index]
}

func (s *stage) logsInAs(protocol string, as who, name string) {
	s.t.Helper()
	as.clientID = fresh("client")
	s.connect(protocol, as)
	if got := s.connection(as.clientID).User; got != name {
		s.t.Errorf("%s logged in as %q, not %q", protocol, got, name)
	}
}

func withIssuer(t *testing.T) (*issuertest.Issuer, settings.Config) {
	issuer := issuertest.Start(t)
	return issuer, settings.Config{Logins: settings.Logins{OIDC: []settings.OIDC{issuer.Settings()}}}
}

func TestPasswordsAndTokens(t *testing.T) {
	t.Parallel()
	for _, protocol := range everyProtocol {
		t.Run(protocol, func(t *testing.T) {
			t.Parallel()
			issuer, config := withIssuer(t)
			s := newStage(t, config, user("ada"))
			s.logsInAs(protocol, named("ada"), "ada")
			claims := issuer.Claims("bob")
			claims["padding"] = strings.Repeat("x", 12<<10)
			s.logsInAs(protocol, who{user: "anyone", password: issuer.Sign(claims)}, "bob")

			_, wrong := s.try(protocol, who{user: "ada", password: "wrong"})
			_, unknown := s.try(protocol, who{user: "nobody", password: "wrong"})
			if refused(t, wrong, wrongLogin[protocol], ""); fmt.Sprint(wrong) != fmt.Sprint(unknown) {
				t.Errorf("a wrong password gives %v, and an unknown user %v", wrong, unknown)
			}
			_, err := s.try(protocol, who{user: "bob", password: issuer.Forge(issuer.Claims("bob"))})
			refused(t, err, wrongLogin[protocol], "")
			if protocol != "in-vm" {
				_, err = s.try(protocol, who{})
				refused(t, err, strings.NewReplacer("0x86", "0x87", "0x04", "0x05").Replace(wrongLogin[protocol]), "")
			}
			if strings.Contains(s.Log(), secret) {
				t.Error("the log has the password")
			}
		})
	}
}

func TestSASLMechanismsAndCertificates(t *testing.T) {
	t.Parallel()
	issuer, config := withIssuer(t)
	authority, folder := certificatetest.NewAuthority("authority"), t.TempDir()
	file := func(name string, content []byte) string {
		must(t, os.WriteFile(filepath.Join(folder, name), content, 0o600))
		return filepath.Join(folder, name)
	}
	server := authority.Issue("broker")
	config.Acceptors = []settings.Acceptor{{URL: "tcp://127.0.0.1:0"}, {URL: "tls://127.0.0.1:0", TLS: settings.TLS{
		CertificateFile: file("broker.pem", server.CertificatePEM), KeyFile: file("broker.key", server.KeyPEM),
		CAFile: file("ca.pem", authority.CertificatePEM), WantClientAuth: true,
	}}}
	s := newStage(t, config, user("ada"), userfile.User{Name: "lamp", Certificates: []string{"CN=lamp-1"}})
	lamp, stranger := authority.Client(authority.Issue("lamp-1")), authority.Client(authority.Issue("stranger"))
	for _, protocol := range []string{"amqp", "mqtt5", "mqtt3.1.1", "stomp", "tcp"} {
		s.logsInAs(protocol, who{secure: lamp}, "lamp")
		s.logsInAs(protocol, who{secure: stranger, user: "ada", password: secret}, "ada")
	}
	for name, attempt := range map[string]struct {
		as            who
		login         amqp.SASLType
		user, refusal string
	}{
		"EXTERNAL":                  {as: who{secure: lamp}, login: amqp.SASLTypeExternal(""), user: "lamp"},
		"EXTERNAL as another":       {as: who{secure: lamp}, login: amqp.SASLTypeExternal("ada"), refusal: "SASL"},
		"EXTERNAL is not offered":   {as: who{secure: stranger}, login: amqp.SASLTypeExternal(""), refusal: "no supported auth mechanism"},
		"no SASL, with certificate": {as: who{secure: lamp}, user: "lamp"},
		"no SASL":                   {refusal: "amqp:unauthorized-access"},
		"XOAUTH2":                   {login: amqp.SASLTypeXOAUTH2("bob", issuer.Token("bob"), 16<<10), user: "bob"},
		"XOAUTH2, forged":           {login: amqp.SASLTypeXOAUTH2("bob", issuer.Forge(issuer.Claims("bob")), 16<<10), refusal: "SASL XOAUTH2 auth failed"},
	} {
		s.run(name, func(t *testing.T, s *stage) {
			attempt.as.clientID = name
			if _, err := openAMQP(s, attempt.as, attempt.login); attempt.refusal != "" {
				refused(t, err, attempt.refusal, "")
			} else if must(t, err); s.connection(name).User != attempt.user {
				t.Errorf("logged in as %+v", s.connection(name))
			}
		})
	}
}

// briefly connects with tokens that expire soon, until a connection is set up in time.
func briefly(s *stage, issuer *issuertest.Issuer, setUp func(token string) error) {
	s.t.Helper()
	for life := 2 * time.Second; ; life *= 2 {
		expiry := time.Now().Add(life).Truncate(time.Second)
		err := setUp(issuer.TokenUntil(expiry, "bob"))
		if err == nil {
			return
		}
		if time.Now().Before(expiry) {
			s.t.Fatal(err)
		}
	}
}

// awaitEnd returns why a consumer has ended, past any reconnection.
func awaitEnd(reader client) error {
	_, err := reader.receive()
	for errors.Is(err, connectors.ErrDisconnected) {
		_, err = reader.receive()
	}
	return err
}

func TestALoginEndsWithItsReason(t *testing.T) {
	t.Parallel()
	issuer, config := withIssuer(t)
	s := newStage(t, config, user("ada"), user("eve"))
	expiring, revoked := map[string]client{}, map[string]client{}
	for protocol := range loginEnded {
		briefly(s, issuer, func(token string) (err error) {
			if expiring[protocol], err = s.try(protocol, who{user: "bob", password: token}); err != nil {
				return err
			}
			return expiring[protocol].subscribe(reading{from: topic("quiet")})
		})
		revoked[protocol] = s.connect(protocol, named("eve"))
		must(t, revoked[protocol].subscribe(reading{from: topic("quiet")}))
	}
	evicted := map[string]string{"amqp": "amqp:connection:forced", "mqtt5": "DISCONNECT 0x98", "stomp": "ERROR", "in-vm": "closed by the broker"}
	for protocol, code := range evicted {
		reader := s.connect(protocol, who{user: "ada", password: secret, clientID: protocol})
		must(t, reader.subscribe(reading{from: topic("quiet")}))
		must(t, s.Core.Operate(access.System()).CloseConnection(s.connection(protocol).ID))
		refused(t, awaitEnd(reader), code, "operator")
	}
	must(t, userfile.Write(s.config.Logins.UsersFile, user("ada")))
	for protocol, code := range loginEnded {
		refused(t, awaitEnd(revoked[protocol]), code, "removed")
		refused(t, awaitEnd(expiring[protocol]), code, "expired")
	}
}

func TestTheTCPConnectorComesBackWithANewToken(t *testing.T) {
	t.Parallel()
	issuer, config := withIssuer(t)
	s := newStage(t, config)
	var reader client
	var tokens atomic.Int64
	briefly(s, issuer, func(first string) (err error) {
		tokens.Store(0)
		reader, err = openConnector(s, connectors.TCP(s.url(who{}), connectors.TCPOptions{}), connectors.ConnectOptions{Token: func(context.Context) (string, error) {
			if tokens.Add(1) == 1 {
				return first, nil
			}
			return issuer.Token("bob"), nil
		}})
		if err != nil {
			return err
		}
		return reader.subscribe(reading{from: queue("jobs")})
	})
	s.awaitLog("expired")
	s.eventually("a second token is asked for", func() bool { return tokens.Load() > 1 })
	must(t, s.trusted().send(queue("jobs"), "hello"))
	expect(t, reader, "hello")
}

func auth(method, token string) packets.Packet {
	return packets.Packet{FixedHeader: packets.FixedHeader{Type: packets.Auth}, ReasonCode: 0x19,
		Properties: packets.Properties{AuthenticationMethod: method, AuthenticationData: []byte(token)}}
}

func byMethod(method, token string) who {
	return who{mqtt: func(connect *packets.Packet) { connect.Properties = auth(method, token).Properties }}
}

func TestMQTTRenewsATokenInPlace(t *testing.T) {
	t.Parallel()
	const method = "OAUTH2-JWT"
	issuer, config := withIssuer(t)
	config.SecuritySettings = []settings.SecuritySetting{allowing("#", "writer")}
	s := newStage(t, config)
	var renewed, lapsed client
	briefly(s, issuer, func(token string) (err error) {
		if renewed, err = s.try("mqtt5", byMethod(method, token)); err != nil {
			return err
		}
		if lapsed, err = s.try("mqtt5", byMethod(method, token)); err != nil {
			return err
		}
		answer, err := renewed.(*mqttClient).ask(auth(method, issuer.Token("bob", "writer")))
		if err == nil && (answer.Properties.AuthenticationMethod != method || renewed.(*mqttClient).connack.Properties.AuthenticationMethod != method) {
			t.Errorf("the answers do not name the method: %+v", answer.Properties)
		}
		return err
	})
	refused(t, awaitEnd(lapsed), "DISCONNECT 0x87", "expired")
	must(t, renewed.send(topic("news"), "with the new token's role"))

	for code, request := range map[string]packets.Packet{
		"DISCONNECT 0x87 the login was refused: a login can be renewed only": auth(method, issuer.Token("eve")),
		"DISCONNECT 0x87 the login was refused":                              auth(method, issuer.Forge(issuer.Claims("bob"))),
		"DISCONNECT 0x87 an AUTH has no token":                               auth(method, ""),
		"DISCONNECT 0x82":                                                    auth("XOAUTH2", issuer.Token("bob")),
	} {
		_, err := s.connect("mqtt5", byMethod(method, issuer.Token("bob"))).(*mqttClient).ask(request)
		refused(t, err, code, "")
	}
	s.logsInAs("mqtt5", byMethod("OAUTHBEARER", "n,,\x01auth=Bearer "+issuer.Token("bob")+"\x01\x01"), "bob")
	_, err := s.try("mqtt5", byMethod("SCRAM-SHA-1", "x"))
	refused(t, err, "CONNACK 0x8C", method)
}

// pipelines returns, for each protocol, a login with a send to the queue right behind it.
func pipelines(as who, to string) map[string][]byte {
	frames := (&wire.SASL{Kind: wire.SASLInit, Mechanisms: []wire.Symbol{"PLAIN"}, Data: []byte("\x00" + as.user + "\x00" + as.password)}).Append([]byte(wire.HeaderSASL))
	frames = (&wire.Open{ContainerID: to}).Append(append(frames, wire.HeaderAMQP...))
	frames = (&wire.Begin{IncomingWindow: 10, OutgoingWindow: 10}).Append(frames, 0)
	frames = (&wire.Attach{Name: "link", Role: wire.Sender, Target: &wire.Terminus{Address: to}}).Append(frames, 0)
	as.clientID = to
	publish := mqttPublish(queue(to), "hello")
	publish.ProtocolVersion = 4
	return map[string][]byte{
		"amqp":  frames,
		"mqtt":  append(encodeMQTT(mqttConnect(4, as)), encodeMQTT(publish)...),
		"stomp": fmt.Appendf(nil, "CONNECT\nlogin:%s\npasscode:%s\n\n\x00SEND\ndestination:/queue/%s\n\nhello\x00", as.user, as.password, to),
	}
}

func TestPipelinedInputWaitsForTheVerdict(t *testing.T) {
	t.Parallel()
	// Each has a user of its own, whose password nobody has had checked yet.
	s := newStage(t, settings.Config{}, user("amqp"), user("mqtt"), user("stomp"))
	exists := func(name string) bool {
		_, err := s.Core.Operate(access.System()).Queue(name)
		return err == nil
	}
	for _, protocol := range []string{"amqp", "mqtt", "stomp"} {
		socket := s.dial(who{})
		_, err := socket.Write(pipelines(named(protocol), protocol)[protocol])
		must(t, err)
		if protocol != "amqp" {
			must(t, socket.(*net.TCPConn).CloseWrite())
		}
		s.eventually("the queue of "+protocol, func() bool { return exists(protocol) })

		socket = s.dial(who{})
		_, err = socket.Write(pipelines(who{user: protocol, password: "wrong"}, "intruder")[protocol])
		must(t, err)
		if _, err = io.ReadAll(socket); err != nil || exists("intruder") {
			t.Errorf("%s: a refused client was served, or not closed: %v", protocol, err)
		}
	}
}

func TestLittleIsHeldBeforeTheLogin(t *testing.T) {
	t.Parallel()
	issuer, config := withIssuer(t)
	s := newStage(t, config)
	claims := issuer.Claims("bob")
	claims["padding"] = strings.Repeat("x", 12<<10)
	will := func(payloadBytes, padding int) func(*packets.Packet) {
		return func(connect *packets.Packet) {
			withWill(topic("will"), 0)(connect)
			connect.Connect.WillPayload = make([]byte, payloadBytes)
			connect.Properties.User = []packets.UserProperty{{Key: "padding", Val: strings.Repeat("x", padding)}}
		}
	}
	s.connect("mqtt5", who{user: "bob", password: issuer.Sign(claims), mqtt: will(65535, 1)})
	_, err := s.try("mqtt5", who{user: "bob", password: issuer.Sign(claims), mqtt: will(65535, 20<<10)})
	refused(t, err, "CONNACK 0x95", "limit")
	_, err = s.try("stomp", who{user: "bob", password: strings.Repeat("x", protocols.MaxLoginBytes)})
	refused(t, err, "ERROR", "limit")

	// The size alone is refused, with the rest yet to come.
	socket := s.dial(who{})
	_, err = socket.Write(append(binary.BigEndian.AppendUint32([]byte(wire.HeaderAMQP), protocols.MaxLoginBytes+1), 2, 0, 0, 0))
	must(t, err)
	if answer, err := io.ReadAll(bufio.NewReader(socket)); err != nil || !strings.Contains(string(answer), "the limit before the login") {
		t.Errorf("got %q, %v", answer, err)
	}
}

func TestOpenListsTheOtherBrokers(t *testing.T) {
	t.Parallel()
	s := newStage(t, settings.Config{})
	s.Core.SetFailoverURLs([]string{"tcp://127.0.0.1:1", "tls://[::1]:2"})
	got := fmt.Sprint(s.connect("amqp", who{}).(*amqpClient).conn.Properties()["failover-server-list"])
	if got != "[map[hostname:127.0.0.1 network-host:127.0.0.1 port:1 scheme:amqp] map[hostname:::1 network-host:::1 port:2 scheme:amqps]]" {
		t.Error(got)
	}
}

func FuzzReadBearer(f *testing.F) {
	f.Add("user=ada\x01auth=Bearer abc\x01\x01")
	f.Fuzz(func(t *testing.T, response string) {
		if user, token := protocols.ReadBearer(response); strings.Contains(user+token, "\x01") || !strings.Contains(response, token) {
			t.Errorf("%q gave %q and %q", response, user, token)
		}
	})
}
