package tokens

import (
	"encoding/json"
	"encoding/pem"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/trivium-mq/trivium/core/settings"
	"github.com/trivium-mq/trivium/internal/login/issuertest"
)

func unstarted(t testing.TB, given settings.OIDC) *Issuer {
	issuer, err := NewIssuer(given, slog.New(slog.DiscardHandler))
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(issuer.Close)
	return issuer
}

func TestDiscoveryIsChecked(t *testing.T) {
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(response http.ResponseWriter, request *http.Request) {
		realm, _, _ := strings.Cut(request.URL.Path[1:], "/")
		found := Endpoints{Issuer: "https://" + request.Host + "/" + realm, Keys: "https://" + request.Host + "/keys"}
		switch realm {
		case "renamed":
			found.Issuer += "/"
		case "clear":
			found.Keys = "http://" + request.Host + "/keys"
		case "keys":
			_, _ = response.Write([]byte(`{"keys": [{"kty": "oct", "k": "AAAA"}, {"kty": "unheard of"}]}`))
			return
		}
		_ = json.NewEncoder(response).Encode(found)
	}))
	server.Config.ErrorLog = slog.NewLogLogger(slog.DiscardHandler, slog.LevelInfo)
	server.StartTLS()
	defer server.Close()
	authority := filepath.Join(t.TempDir(), "ca.pem")
	if err := os.WriteFile(authority, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw}), 0o600); err != nil {
		t.Fatal(err)
	}
	for _, c := range []struct{ realm, caFile, want string }{
		{"/good", "", "x509"},
		{"/good", authority, "no public signing key"},
		{"/renamed", authority, "calls itself"},
		{"/clear", authority, "this endpoint of it is not"},
	} {
		if err := unstarted(t, settings.OIDC{Issuer: server.URL + c.realm, CAFile: c.caFile}).fetch(t.Context()); err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%s gave %v, want %q", c.realm, err, c.want)
		}
	}
}

func FuzzToken(f *testing.F) {
	local := issuertest.Start(f)
	issuer := unstarted(f, local.Settings())
	if err := issuer.fetch(f.Context()); err != nil {
		f.Fatal(err)
	}
	f.Add(local.Token("alice"))
	f.Add(local.Forge(local.Claims("mallory")))
	f.Add(issuertest.Unsigned(local.Claims("mallory")))
	f.Fuzz(func(t *testing.T, text string) {
		if token, err := Parse(text, []*Issuer{issuer}); err == nil {
			if identity, err := token.Verify(time.Now()); err == nil && identity.User != "alice" {
				t.Errorf("%s vouches for %s", text, identity.User)
			}
		}
	})
}
