package configfile

import (
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/trivium-mq/trivium/core/settings"
	"github.com/trivium-mq/trivium/internal/configfile/schema"
)

func TestInlineKeysSecretsAndSpellings(t *testing.T) {
	file, err := parse(filepath.Join("etc", "t.yaml"), []byte(`
Cluster_Password: 0123
connectors:
  - {name: b, url: "tls://b:1", trust-store-path: trust.jks, trust-store-password: {file: secrets/trust}}
bridges:
  - {retry-interval: 2s, password: "${PORT}"}
logins: {users-properties: users}
logging: {file: log/broker.log}
security-settings:
  - {match: "#", create-address: [a], DELETEADDRESS: "b, c", createDurableQueue: d}
`), environment)
	want := settings.Config{
		ClusterPassword: settings.Secret{Value: "0123"},
		Connectors: []settings.Connector{{Name: "b", URL: "tls://b:1", TLS: settings.TLS{
			TrustStorePath: "etc/trust.jks", TrustStorePassword: settings.Secret{File: "etc/secrets/trust"},
		}}},
		Bridges:          []settings.Bridge{{Retry: settings.Retry{RetryInterval: 2 * time.Second}, Password: settings.Secret{Value: "7000"}}},
		Logins:           settings.Logins{UsersProperties: "etc/users"},
		Logging:          settings.Logging{File: "etc/log/broker.log"},
		SecuritySettings: []settings.SecuritySetting{{Match: "#", CreateAddress: []string{"a"}, DeleteAddress: []string{"b", "c"}, CreateDurableQueue: []string{"d"}}},
	}
	if err != nil || !reflect.DeepEqual(file.Config, want) {
		t.Errorf("got %+v (%v)", file, err)
	}
	for text, want := range map[string]string{
		"issuer: x":                   "belongs in an entry of logins.oidc",
		"users-file: x":               "belongs under logins",
		"admin: {queue-name: x}":      "belongs in an entry of bridges",
		"max-queues: 1\nmaxQueues: 2": `t.yaml:2: "max-queues" is given twice`,
	} {
		if _, err := load(text); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v, want %s", text, err, want)
		}
	}
}

func TestNoErrorShowsASecret(t *testing.T) {
	for _, value := range []string{"!hunter2", "*hunter2", "&hunter2", "{hunter2}", "{}", "[hunter2]", "a${hunter2}", "${hunter2:-x}", "@hunter2", "hunter2: x: y", `"hunter2`, `"\hunter2"`, "|hunter2", "#hunter2"} {
		_, err := load("name: a\ncluster-password: " + value)
		if err == nil || strings.Contains(err.Error(), "unter2") || !strings.HasPrefix(err.Error(), "t.yaml:2: ") {
			t.Errorf("%s: %v", value, err)
		}
	}
}

// fill gives values to some fields of a section, whatever fields it has.
func fill(t *rapid.T, value reflect.Value, key string) {
	text := rapid.OneOf(rapid.StringN(1, 8, -1), rapid.StringMatching(`[-a1:#*${}'" ,~.]{1,6}`), rapid.SampledFrom([]string{"null", "true", "1.10", "$${a}", "0x1F", "1_0", "-a", "2001-01-01"}))
	switch field := value.Addr().Interface().(type) {
	case *settings.Secret:
		field.Value = text.Draw(t, key)
		return
	case *time.Duration:
		*field = rapid.SampledFrom([]time.Duration{-time.Millisecond, -time.Second, 1500 * time.Microsecond, 10 * time.Minute, 70 * time.Second, 48 * time.Hour}).Draw(t, key)
		return
	}
	switch value.Kind() {
	case reflect.Struct:
		for _, key := range rapid.SliceOfNDistinct(rapid.SampledFrom(schema.Keys(value.Type())), 0, 6, rapid.ID).Draw(t, "keys") {
			field, _, _ := schema.Field(value, key)
			fill(t, field, key)
		}
	case reflect.Slice:
		count := rapid.IntRange(0, 2).Draw(t, key)
		value.Set(reflect.MakeSlice(value.Type(), count, count))
		for index := range count {
			fill(t, value.Index(index), "")
		}
	case reflect.Pointer:
		if value.Set(reflect.New(value.Type().Elem())); rapid.Bool().Draw(t, key) {
			fill(t, value.Elem(), key)
		}
	case reflect.String:
		if value.SetString(text.Draw(t, key)); schema.IsPath(key) {
			value.SetString("/a b/c")
		}
	case reflect.Bool:
		value.SetBool(true)
	case reflect.Float64:
		value.SetFloat(rapid.Float64Range(-1, 1e30).Draw(t, key))
	default:
		value.SetInt(rapid.SampledFrom([]int64{-1, 1, 1000, 1024, 3 << 29}).Draw(t, key))
	}
}

func TestWrittenYAMLReadsBack(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var config settings.Config
		fill(t, reflect.ValueOf(&config).Elem(), "")
		text, _ := Write(config, true)
		if file, err := parse("t.yaml", []byte(text), environment); err != nil || !reflect.DeepEqual(file.Config, config) {
			t.Fatalf("%s\nreads as %+v (%v)", text, file, err)
		}
	})
}

func TestSecretsAreWrittenAsVariables(t *testing.T) {
	text, variables := Write(settings.Config{
		Bridges:         []settings.Bridge{{Password: settings.Secret{Value: "hunter2"}}},
		ClusterPassword: settings.Secret{File: "/run/secret"},
	}, false)
	if want := "bridges:\n  - password: ${TRIVIUM_BRIDGES0_PASSWORD}\ncluster-password: {file: /run/secret}\n"; text != want || !slices.Equal(variables, []string{"TRIVIUM_BRIDGES0_PASSWORD"}) {
		t.Errorf("got %q and %q", text, variables)
	}
}
