package admin

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"os"
	"strings"
	"sync"
	"testing"

	"github.com/trivium-mq/trivium/core"
	"github.com/trivium-mq/trivium/core/access"
	"github.com/trivium-mq/trivium/core/report"
	"github.com/trivium-mq/trivium/core/settings"
	"github.com/trivium-mq/trivium/core/store/memory"
	"github.com/trivium-mq/trivium/internal/certificates"
	"github.com/trivium-mq/trivium/internal/login"
)

type fakeNode struct {
	mutex  sync.Mutex
	state  string
	active *Active
	health error
}

func (node *fakeNode) set(state string, active *Active, health error) {
	node.mutex.Lock()
	defer node.mutex.Unlock()
	node.state, node.active, node.health = state, active, health
}

func (node *fakeNode) Active() *Active {
	node.mutex.Lock()
	defer node.mutex.Unlock()
	return node.active
}

func (node *fakeNode) Health() error {
	node.mutex.Lock()
	defer node.mutex.Unlock()
	return node.health
}

func (node *fakeNode) Members() []report.Member {
	node.mutex.Lock()
	defer node.mutex.Unlock()
	return []report.Member{{Name: "peer", State: "active"}, {Name: "own", Self: true, Role: "backup", State: node.state}}
}

func (*fakeNode) Certificates() []certificates.Expiry              { return nil }
func (*fakeNode) Permit(*access.Identity, access.Permission) error { return nil }

type port struct {
	*Server
	t      *testing.T
	node   *fakeNode
	config settings.Config
}

func listen(t *testing.T, issuers ...settings.OIDC) port {
	t.Helper()
	config := settings.WithDefaults(settings.Config{
		DataDirectory: t.TempDir(), PersistenceEnabled: new(false), Logger: slog.New(slog.DiscardHandler),
		Acceptors: []settings.Acceptor{{URL: "tcp://127.0.0.1:0"}}, Admin: settings.Admin{Listen: "127.0.0.1:0"}, Logins: settings.Logins{OIDC: issuers},
	})
	logins, err := login.New(&config, config.Logger)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(logins.Close)
	node := &fakeNode{state: "starting"}
	server, err := Listen(Options{Config: &config, Authenticator: logins, Node: node})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(server.Stop)
	return port{server, t, node, config}
}

// activate gives the port a fresh core, and returns what takes it away.
func (p port) activate(active *Active) (retire func()) {
	p.t.Helper()
	kept := memory.New()
	broker, err := core.Open(core.Options{Config: p.config, Store: kept, Authenticator: p.authenticator})
	if err != nil {
		p.t.Fatal(err)
	}
	active.Core = broker
	p.node.set("active", active, nil)
	retire = sync.OnceFunc(func() {
		p.node.set("standby", nil, nil)
		p.Release()
		broker.Close()
		_ = kept.Close()
	})
	p.t.Cleanup(retire)
	return retire
}

func (p port) open(line string) *http.Response {
	p.t.Helper()
	method, path, _ := strings.Cut(line, " ")
	request, _ := http.NewRequestWithContext(p.t.Context(), method, p.URL()+path, nil)
	request.Close = true
	request.Header.Set("Accept", linesType)
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		p.t.Fatal(err)
	}
	return response
}

func (p port) expect(status int, line, part string) {
	p.t.Helper()
	response := p.open(line)
	defer response.Body.Close()
	if body, _ := io.ReadAll(response.Body); response.StatusCode != status || !strings.Contains(string(body), part) {
		p.t.Errorf("%s: got %d %.500s, want %d with %q", line, response.StatusCode, body, status, part)
	}
}

func TestThePortOutlivesItsCores(t *testing.T) {
	p := listen(t)
	p.expect(200, "GET /healthz", "ok")
	p.expect(503, "GET /readyz", "starting")
	p.expect(503, "GET /api/v1/queues", "starting")
	for range 2 {
		retire := p.activate(&Active{})
		p.expect(200, "GET /readyz", "ok")
		p.expect(200, "GET /api/v1/overview", `"messages":0`)
		p.expect(204, "POST /api/v1/addresses/orders/messages", "")
		p.expect(200, "POST /api/v1/queues/orders/receive?lease=3600", "")
		retire()
		p.expect(200, "GET /healthz", "ok")
		p.expect(503, "GET /readyz", "standby")
		p.expect(503, "POST /api/v1/addresses/orders/messages", "standby")
		p.expect(200, "GET /api/v1/cluster/members", `"role":"backup","state":"standby"`)
		p.expect(200, "GET /metrics", "\ntrivium_ready 0\n")
	}
	p.node.set("standby", nil, errors.New("a loop has hung"))
	p.expect(503, "GET /healthz", "hung")
	p.expect(503, "GET /readyz", "hung")
}

func TestDrainReportsItsProgressAndItsFailure(t *testing.T) {
	p := listen(t)
	fail := make(chan struct{})
	active := &Active{Drain: func(ctx context.Context, progress func(report.Progress)) (report.Progress, error) {
		progress(report.Progress{Total: 2, Matched: 1})
		select {
		case <-fail:
		case <-ctx.Done():
		}
		return report.Progress{Total: 2, Matched: 1}, core.ErrFull
	}}
	p.activate(active)
	response := p.open("POST /api/v1/cluster/drain")
	defer response.Body.Close()
	p.node.set("draining", active, nil)
	p.expect(503, "GET /readyz", "draining")
	close(fail)
	body, _ := io.ReadAll(response.Body)
	if !strings.HasSuffix(string(body), `"matched":1,"skipped":0,"done":false,"error":{"code":"full","message":"no room"}}`+"\n") {
		t.Errorf("the answer is %s", body)
	}
}

func TestRejoinAndRemoveReachTheCluster(t *testing.T) {
	p := listen(t)
	p.activate(&Active{
		Rejoin:       func(context.Context) error { return core.ErrInUse },
		RemoveMember: func(_ context.Context, which string) error { return fmt.Errorf("%w: %s", core.ErrNotFound, which) },
	})
	p.expect(409, "POST /api/v1/cluster/rejoin", "in-use")
	p.expect(404, "DELETE /api/v1/cluster/members/tcp:%2F%2Fthere:1", "tcp://there:1")
}

func TestABrokenBackupNeverLooksWhole(t *testing.T) {
	p := listen(t)
	p.activate(&Active{Backup: func(_ context.Context, to io.Writer) error {
		_, _ = to.Write(make([]byte, 1<<16))
		return errors.New("the disk failed")
	}})
	response := p.open("GET /api/v1/backup")
	defer response.Body.Close()
	if _, err := io.ReadAll(response.Body); err == nil {
		t.Error("the download ended as if it were whole")
	}
}

func TestACallerWhoStopsReadingCannotKeepACore(t *testing.T) {
	p := listen(t)
	retire := p.activate(&Active{Backup: func(_ context.Context, to io.Writer) (err error) {
		for block := make([]byte, 1<<20); err == nil; {
			_, err = to.Write(block)
		}
		if errors.Is(err, os.ErrDeadlineExceeded) {
			t.Error("the backup was left to time out")
		}
		return err
	}})
	response := p.open("GET /api/v1/backup")
	defer response.Body.Close()
	p.expect(429, "GET /api/v1/backup", "busy")
	retire()
}

func TestLeasesAreBoundedAndShared(t *testing.T) {
	all := &listen(t).leases
	var last *lease
	fill := func(by holder) (count int) {
		for ; ; count++ {
			reserved, err := all.reserve(by, 1, nil)
			if errors.Is(err, errBusy) {
				return count
			}
			last = reserved
		}
	}
	if got := fmt.Sprint(fill(holder{user: "ann"}), fill(holder{user: "bob"}), fill(holder{alone: true}), fill(holder{user: "eve"})); got != "768 192 64 0" {
		t.Errorf("they got %s", got)
	}
	all.end(last)
	if got := fmt.Sprint(fill(holder{user: "ann"}), fill(holder{user: "eve"})); got != "0 1" {
		t.Errorf("of the one free place they got %s", got)
	}
}

func TestThePoolsLeaveRoomForProbes(t *testing.T) {
	sizes, total := map[*pool]bool{}, 0
	for _, one := range (&Server{pools: newPools()}).routes() {
		if one.pool != nil && !sizes[one.pool] {
			sizes[one.pool], total = true, total+one.pool.places.size
		}
	}
	if total > maxConnections-16 {
		t.Errorf("the pools hold %d of %d connections", total, maxConnections)
	}
}
