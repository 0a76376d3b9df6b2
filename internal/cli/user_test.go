package cli

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/trivium-mq/trivium/internal/login/password"
	"github.com/trivium-mq/trivium/internal/login/userfile"
)

// userDesk runs the user command on a data directory of its own.
type userDesk struct {
	t    *testing.T
	data string
}

func newUserDesk(t *testing.T) userDesk { return userDesk{t, filepath.Join(t.TempDir(), "data")} }

func (desk userDesk) try(input string, arguments ...string) (string, error) {
	var output bytes.Buffer
	command := userCommand()
	command.SilenceErrors, command.SilenceUsage = true, true
	command.SetArgs(append(arguments, "--data", desk.data))
	command.SetIn(strings.NewReader(input))
	command.SetOut(&output)
	command.SetErr(new(bytes.Buffer))
	err := command.ExecuteContext(desk.t.Context())
	return output.String(), err
}

func (desk userDesk) do(input string, arguments ...string) string {
	desk.t.Helper()
	output, err := desk.try(input, arguments...)
	if err != nil {
		desk.t.Fatalf("%s: %v", arguments, err)
	}
	return output
}

func (desk userDesk) refuse(want, input string, arguments ...string) {
	desk.t.Helper()
	if _, err := desk.try(input, arguments...); err == nil || !strings.Contains(err.Error(), want) {
		desk.t.Errorf("%s: got %v, want %q", arguments, err, want)
	}
}

func (desk userDesk) expect(name, plain, scheme, roles string) {
	desk.t.Helper()
	users, err := userfile.Read(filepath.Join(desk.data, "users.json"))
	if err != nil {
		desk.t.Fatal(err)
	}
	user := users[userIndex(users, name)]
	if hash, err := password.Parse(user.Password); err != nil || hash.Scheme != scheme || !hash.Matches(plain) || strings.Join(user.Roles, ",") != roles {
		desk.t.Errorf("%+v (%v) lacks the password %q in %s, or the roles %s", user, err, plain, scheme, roles)
	}
}

func (desk userDesk) file(name, content string) string {
	path := filepath.Join(filepath.Dir(desk.data), name)
	if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
		desk.t.Fatal(err)
	}
	return path
}

func TestUserAddUpdateListRemove(t *testing.T) {
	desk := newUserDesk(t)
	desk.refuse("no user", "", "rm", "alice")
	desk.refuse("one line", "", "add", "alice")
	desk.refuse("not a certificate's subject", "", "add", "alice", "--certificate", "alice.pem")
	if _, err := os.Stat(desk.data); err == nil {
		t.Error("a refused command left files")
	}
	desk.do("two words\r\n", "add", "alice", "--role", "admin")
	desk.refuse("--update", "other\n", "add", "alice")
	desk.do("", "add", "alice", "--update", "--role", "a,b")
	desk.expect("alice", "two words", "argon2id", "a,b")
	desk.do("", "add", "alice", "--update", "--cost", "low", "--password-file", desk.file("secret", "\ufeffnew\n"))
	desk.expect("alice", "new", "pbkdf2-sha256", "a,b")
	desk.expect("pump", strings.TrimSpace(desk.do("", "add", "pump", "--generate")), "pbkdf2-sha256", "")

	desk.do("", "add", "valve", "--certificate", "CN=valve,O=Acme")
	desk.refuse("belongs to both", "", "add", "thief", "--certificate", "O = Acme, CN = valve")
	desk.do("", "rm", "pump")
	want := `[{"name":"alice","roles":["a","b"],"hashScheme":"pbkdf2-sha256","certificates":[]},{"name":"valve","roles":[],"hashScheme":"","certificates":["CN=valve,O=Acme"]}]`
	if got := strings.Join(strings.Fields(desk.do("", "list", "--json")), ""); got != want {
		t.Errorf("listed %s", got)
	}
}

func TestUserImport(t *testing.T) {
	desk := newUserDesk(t)
	desk.file("artemis-roles.properties", "amq = alice\n")
	desk.do("", "import", desk.file("artemis-users.properties", "alice = secret\n"))
	desk.expect("alice", "secret", "argon2id", "amq")

	passwords := desk.file("passwd", "bob:b\nalice:a\n")
	desk.refuse("nothing was imported", "", "import", passwords, "--cost", "low")
	desk.do("", "import", passwords, "--cost", "low", "--update", "--role", "devices")
	desk.expect("alice", "a", "pbkdf2-sha256", "devices")

	var fleet strings.Builder
	for index := range fleetSize + 1 {
		fmt.Fprintf(&fleet, "pump-%d,secret-%[1]d,pumps\n", index)
	}
	desk.do("", "import", desk.file("fleet.CSV", fleet.String()))
	desk.expect("pump-7", "secret-7", "pbkdf2-sha256", "pumps")
}

func TestUserListMentionsArtemisUsers(t *testing.T) {
	shell{t: t}.expect(0, `The users of \S+users.properties log in too`, "user", "list", "--config", artemisInstance)
}
