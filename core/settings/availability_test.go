package settings

import (
	"strings"
	"testing"
)

func TestADatabaseURLIsReadAsLibpqReadsIt(t *testing.T) {
	for url, valid := range map[string]bool{
		"postgres://user:hunter2@db/broker?application_name=a@b": true,
		"postgresql://one:5432,two/broker":                       true,
		"postgres://[::1]:5432,[::2]:5432/broker":                true,
		"postgres:///broker?host=/run/postgresql":                true,
		"Postgres://user:hunter2@db/broker?sslmode=disable":      false,
		"postgres://user:a@hunter2@db/broker":                    false,
		"postgres://user:12/hunter2@db/broker":                   false,
		"jdbc:postgresql://db/broker?password=hunter2":           false,
	} {
		_, err := Check(Config{DatabaseStore: DatabaseStore{URL: url}})
		if (err == nil) != valid || err != nil && strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%s got %v", url, err)
		}
	}
}
