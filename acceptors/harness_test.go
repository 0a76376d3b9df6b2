package acceptors

import (
	"bufio"
	"bytes"
	"crypto/tls"
	"io"
	"log/slog"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/gobwas/ws"
	"github.com/gobwas/ws/wsutil"

	"github.com/trivium-mq/trivium/core/settings"
	"github.com/trivium-mq/trivium/internal/certificates/certificatetest"
	"github.com/trivium-mq/trivium/internal/leakcheck"
	"github.com/trivium-mq/trivium/protocols"
)

const patience = time.Minute

func TestMain(m *testing.M) { leakcheck.Main(m) }

// A way is an acceptor's scheme and the layers that a client puts on it.
type way struct {
	name, scheme string
	framed       bool
}

var (
	onLoop      = way{"loop", "tcp", false}
	onGoroutine = way{"goroutine", "ws", false}
	overTLS     = way{"tls", "tls", false}
	upgraded    = way{"websocket on a plain port", "tcp", true}
	overWSS     = way{"websocket over tls", "tls", true}
	everyWay    = []way{onLoop, onGoroutine, overTLS, upgraded, overWSS}
	bothDrivers = []way{onLoop, onGoroutine}
)

func each(t *testing.T, ways []way, test func(*testing.T, *rig)) {
	eachWith(t, ways, nil, test)
}

// eachWith runs all ways at once, whatever -parallel says, since they mostly wait.
func eachWith(t *testing.T, ways []way, configure func(*settings.Config), test func(*testing.T, *rig)) {
	t.Parallel()
	var running sync.WaitGroup
	for _, way := range ways {
		running.Go(func() {
			t.Run(way.name, func(t *testing.T) { test(t, newRig(t, way, configure)) })
		})
	}
	running.Wait()
}

// shrink keeps the kernel's buffers small, so that they are quick to fill.
func shrink(t *testing.T, socket syscall.Conn) {
	raw, err := socket.SyscallConn()
	must(t, err)
	must(t, raw.Control(func(descriptor uintptr) {
		for _, option := range []int{syscall.SO_SNDBUF, syscall.SO_RCVBUF} {
			must(t, syscall.SetsockoptInt(int(descriptor), syscall.SOL_SOCKET, option, 128<<10))
		}
	}))
}

type rig struct {
	t        *testing.T
	way      way
	server   *Server
	protocol *lineProtocol
	address  string
	client   *tls.Config
	// proxyHeader goes ahead of all that a client sends.
	proxyHeader string

	mutex sync.Mutex
	log   bytes.Buffer
}

func newRig(t *testing.T, way way, configure func(*settings.Config)) *rig {
	r := &rig{t: t, way: way, protocol: &lineProtocol{name: "stomp", opened: make(chan *lineSession, 1000)}}
	config := settings.Config{Acceptors: []settings.Acceptor{{URL: way.scheme + "://127.0.0.1:0", HandshakeTimeout: time.Hour}}}
	if way.scheme == "tls" {
		r.makeCertificate(&config.Acceptors[0])
	}
	if configure != nil {
		configure(&config)
	}
	config = settings.WithDefaults(config)
	var err error
	r.server, err = Start(Options{
		Config:    &config,
		Protocols: []protocols.Protocol{r.protocol, &lineProtocol{name: "mqtt"}, &lineProtocol{name: "amqp"}},
		Log:       slog.New(slog.NewTextHandler(r, nil)),
	})
	must(t, err)
	r.adjust(func(server *Server) { server.lingerTimeout = time.Hour })
	shrink(t, r.server.acceptors[0].listener)
	r.address = r.server.Endpoints()[0].Address()
	t.Cleanup(func() {
		r.server.Stop()
		if strings.Count(r.logged(), "panic=") != strings.Count(r.logged(), "panic=asked") {
			t.Errorf("a panic was contained:\n%s", r.logged())
		}
	})
	return r
}

// adjust changes the server's times, before the connections that read them.
func (r *rig) adjust(change func(*Server)) {
	r.server.mutex.Lock()
	defer r.server.mutex.Unlock()
	change(r.server)
}

// beginStop leaves the sessions and their peers all the time that they need. The stop ends when the clients close.
func (r *rig) beginStop() {
	r.adjust(func(server *Server) { server.stopTimeout, server.stopLinger = time.Hour, time.Hour })
	go r.server.Stop()
}

func (r *rig) makeCertificate(acceptor *settings.Acceptor) {
	authority := certificatetest.NewAuthority("brokers")
	pair := authority.Issue("broker")
	acceptor.CertificateFile = filepath.Join(r.t.TempDir(), "broker.pem")
	acceptor.KeyFile = acceptor.CertificateFile
	must(r.t, os.WriteFile(acceptor.CertificateFile, append(pair.CertificatePEM, pair.KeyPEM...), 0o600))
	r.client = authority.Client(nil)
}

func (r *rig) Write(data []byte) (int, error) {
	r.mutex.Lock()
	defer r.mutex.Unlock()
	return r.log.Write(data)
}

func (r *rig) logged() string {
	r.mutex.Lock()
	defer r.mutex.Unlock()
	return r.log.String()
}

func (r *rig) awaitLog(text string) {
	r.t.Helper()
	eventually(r.t, "the log says "+text, func() bool { return strings.Contains(r.logged(), text) })
}

func (r *rig) connections() int {
	r.server.mutex.Lock()
	defer r.server.mutex.Unlock()
	return len(r.server.connections)
}

type client struct {
	t   *testing.T
	raw *net.TCPConn
	// conn is beneath the WebSocket framing, and reader and writer above it.
	conn    net.Conn
	reader  *bufio.Reader
	writer  io.Writer
	session *lineSession
}

// dialPlain adds no layer, whatever the rig's way.
func (r *rig) dialPlain() *client {
	r.t.Helper()
	conn, err := net.Dial("tcp", r.address)
	must(r.t, err)
	r.t.Cleanup(func() { conn.Close() })
	shrink(r.t, conn.(*net.TCPConn))
	must(r.t, conn.SetDeadline(time.Now().Add(2*patience)))
	top := &prefixed{conn, r.proxyHeader}
	return &client{t: r.t, raw: conn.(*net.TCPConn), conn: top, reader: bufio.NewReader(conn), writer: top}
}

func (r *rig) dialUnframed() *client {
	c := r.dialPlain()
	if r.way.scheme == "tls" {
		c.conn = tls.Client(c.conn, r.client.Clone())
		c.reader, c.writer = bufio.NewReader(c.conn), c.conn
	}
	return c
}

func (r *rig) dial() *client {
	r.t.Helper()
	c := r.dialUnframed()
	if r.way.framed {
		if response := c.upgrade(r.address); response.StatusCode != http.StatusSwitchingProtocols {
			r.t.Fatalf("the upgrade got %s", response.Status)
		}
		frames := &framing{conn: c.conn, source: c.reader}
		c.reader, c.writer = bufio.NewReader(frames), frames
	}
	return c
}

// connect dials and completes the line protocol's handshake.
func (r *rig) connect() *client {
	r.t.Helper()
	c := r.dial()
	c.send("HELLO\n")
	c.expect("welcome to stomp")
	c.session = <-r.protocol.opened
	return c
}

func (c *client) send(text string) {
	c.t.Helper()
	_, err := io.WriteString(c.writer, text)
	must(c.t, err)
}

func (c *client) expect(want string) {
	c.t.Helper()
	if line, err := c.reader.ReadString('\n'); line != want+"\n" {
		c.t.Fatalf("read %.100q (%v), want %q", line, err, want)
	}
}

// expectEnd wants an orderly close, not a reset.
func (c *client) expectEnd() {
	c.t.Helper()
	if rest, err := io.ReadAll(c.reader); err != nil || len(rest) > 0 {
		c.t.Fatalf("read %.100q (%v), want the end", rest, err)
	}
}

type framing struct {
	conn   net.Conn
	source io.Reader
	rest   []byte
}

func (f *framing) Write(data []byte) (int, error) {
	return len(data), wsutil.WriteClientBinary(f.conn, data)
}

func (f *framing) Read(buffer []byte) (int, error) {
	for len(f.rest) == 0 {
		frame, err := readFrame(f.source)
		if err != nil {
			return 0, io.ErrUnexpectedEOF
		}
		if frame.Header.OpCode == ws.OpClose {
			return 0, io.EOF
		}
		f.rest = frame.Payload
	}
	count := copy(buffer, f.rest)
	f.rest = f.rest[count:]
	return count, nil
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func eventually(t testing.TB, what string, condition func() bool) {
	t.Helper()
	for deadline := time.Now().Add(patience); !condition(); time.Sleep(time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("waited in vain until %s", what)
		}
	}
}
