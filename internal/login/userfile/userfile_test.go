package userfile

import (
	"crypto/x509"
	"crypto/x509/pkix"
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"sync"
	"testing"

	"github.com/trivium-mq/trivium/internal/certificates/certificatetest"
)

var hash = "$7$101$AAAA$" + strings.Repeat("A", 86) + "=="

func saved(t *testing.T, content string) string {
	path := filepath.Join(t.TempDir(), "file")
	if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

func TestWritersTakeTurns(t *testing.T) {
	path := filepath.Join(t.TempDir(), "data", "users.json")
	var writers sync.WaitGroup
	for index := range 8 {
		writers.Go(func() {
			if err := Update(path, func(users []User) ([]User, error) { return append(users, User{Name: fmt.Sprint(index)}), nil }); err != nil {
				t.Error(err)
			}
		})
	}
	writers.Wait()
	users, err := Read(path)
	info, _ := os.Stat(path)
	files, _ := os.ReadDir(filepath.Dir(path))
	if err != nil || len(users) != 8 || info.Mode().Perm() != 0o600 || len(files) != 2 {
		t.Errorf("got %v, %v, mode %v, files %v", users, err, info.Mode(), files)
	}
}

func TestFilesAsPeopleSaveThem(t *testing.T) {
	artemis := func(path string) ([]User, error) {
		return ReadArtemis(path, saved(t, "\ufeff# roles\r\namq = alice, bob ,alice\r\nops:bob"))
	}
	encoded := "ENC(1024:00:" + strings.Repeat("0A", 64) + ")"
	for _, c := range []struct {
		read    func(string) ([]User, error)
		content string
		want    []User
	}{
		{Read, "\ufeff{\"version\": 1, \"users\": [\r\n{\"name\":\"a\",\"password\":\"" + hash + "\",\"certificates\":[\"CN=a\"],\"roles\":[\"r\"]}\r\n]}",
			[]User{{Name: "a", Password: hash, Certificates: []string{"CN=a"}, Roles: []string{"r"}}}},
		{artemis, "! note\r\n\r\nalice = " + encoded + " \r\nbob:p\\u00e4${x}\\\r\n  ss\r\ncarol",
			[]User{{Name: "alice", Password: encoded, Roles: []string{"amq"}}, {Name: "bob", Plain: "pä${x}ss", Roles: []string{"amq", "ops"}}, {Name: "carol"}}},
		{artemis, "dan=p\xe4ss", []User{{Name: "dan", Plain: "päss"}}},
		{ReadMosquitto, "# note\r\na:" + hash + "\r\n\r\nb:pl:ain", []User{{Name: "a", Password: hash}, {Name: "b", Plain: "pl:ain"}}},
		{ReadCSV, "\ufeffa,\"x,y\",r s\r\n,,\r\nb, z", []User{{Name: "a", Plain: "x,y", Roles: []string{"r", "s"}}, {Name: "b", Plain: "z"}}},
		{ReadMosquitto, "a:x\rb:y\r", []User{{Name: "a", Plain: "x"}, {Name: "b", Plain: "y"}}},
		{ReadCSV, "name,password,,\ra,x,,\r", []User{{Name: "a", Plain: "x"}}},
		{ReadCSV, "Certificate;Username\nCN=a,O=b;a\n", []User{{Name: "a", Certificates: []string{"CN=a,O=b"}}}},
	} {
		if got, err := c.read(saved(t, c.content)); err != nil || !reflect.DeepEqual(got, c.want) {
			t.Errorf("%q gave %+v, %v", c.content, got, err)
		}
	}
}

func TestErrorsNameTheCauseAndNoPassword(t *testing.T) {
	artemis := func(path string) ([]User, error) { return ReadArtemis(path, "") }
	for _, c := range []struct {
		read          func(string) ([]User, error)
		content, want string
	}{
		{Read, "", "is JSON"},
		{Read, "{\"version\": 1,\n\"users\": [,]}", "line 2"},
		{Read, `{"version": 2, "people": []}`, "version 2"},
		{Read, `{"version": 1, "users": [{"name": "a", "role": "r"}]}`, `unknown field "role"`},
		{Read, `{"version": 1, "users": [{"name": "a", "password": "hunter2"}]}`, "not a hash"},
		{Read, `{"version": 1, "users": [{"name": "a"}, {"name": "a"}]}`, "twice"},
		{Read, `{"version": 1, "users": [{"name": "a\n"}]}`, "cannot name"},
		{artemis, "a = ENC(hunter2)", "not a hash"},
		{ReadMosquitto, "a:b\nhunter2", "line 2"},
		{ReadCSV, "\xff\xfea\x00", "UTF-16"},
		{ReadCSV, "a\thunter2", "commas or semicolons"},
		{ReadCSV, "name,\na,hunter2", "no heading"},
		{ReadCSV, "user,hunter2", "heading"},
		{ReadCSV, "a,b\nc", "line 2: it has neither"},
		{ReadCSV, "name,password\na,hunter2,x", "3 fields"},
	} {
		if _, err := c.read(saved(t, c.content)); err == nil || !strings.Contains(err.Error(), c.want) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%q gave %v, want %q", c.content, err, c.want)
		}
	}
}

func TestSubjects(t *testing.T) {
	certificate := certificatetest.NewAuthority("authority").Issue("", func(template *x509.Certificate) {
		template.Subject = pkix.Name{CommonName: "pümp 7", Organization: []string{"Acme, Inc."}}
	}).Certificate
	for text, want := range map[string]bool{
		`CN=pümp 7,O=Acme\, Inc.`:                       true,
		`subject=O = "Acme, Inc.", CN = p\C3\BCmp 7`:    true,
		`cn=pümp 7, OID.2.5.4.10="Acme, Inc."`:          true,
		SubjectText(certificate):                        true,
		`CN=pümp 7`:                                     false,
		`CN=Pümp 7,O=Acme\, Inc.`:                       false,
		`CN=pümp 7\,O=Acme\, Inc.`:                      false,
		`CN=pümp 7,O=Acme\, Inc.,emailAddress=a@b.test`: false,
	} {
		if subject, err := ParseSubject(text); err != nil || (subject == SubjectOf(certificate)) != want {
			t.Errorf("%s gave %s, %v", text, subject, err)
		}
	}
	if got := SubjectText(certificate); got != `CN=pümp 7, O="Acme, Inc."` {
		t.Errorf("the text is %s", got)
	}
}

func FuzzFiles(f *testing.F) {
	for _, seed := range []string{`{"version":1,"users":[{"name":"a","certificates":["CN=a\\,b+O=\"c\""]}]}`, "a:" + hash, "name,roles,password\na,b,c", `a = \u00e4`} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, content []byte) {
		_, _ = parseProperties(content)
		_, _ = ParseSubject(string(content))
		for _, read := range []func([]byte) ([]User, error){parse, parseMosquitto, parseCSV} {
			if users, err := read(content); err == nil {
				if again, err := parse(format(users)); err != nil || len(again) != len(users) {
					t.Errorf("%+v came back as %+v, %v", users, again, err)
				}
			}
		}
	})
}
