package password

import (
	"strings"
	"testing"
)

const sample = "pässw0rd x"

// These are of sample, from `artemis create` 2.40.0 and from mosquitto_passwd with and without -H sha512.
var foreign = []string{
	"ENC(1024:77F93169B1E90FEEA09F263963496BB5E1C2D27D39F427A4642D068583F82436:EB266CB339C43A5AFA9575200CCA77231F3BAF5AAC55EF016CC3259A1C2DBB422D8210F2D5B362F9D08F35C53A9B378EABECC5736D3B91CDC2AE3BB1AF79A993)",
	"$7$101$ExFxvS2Rb9Cpx/iX$I0Q1zz4pPNwFrJbk5bX6ItExuOLJkUtSm0uQ0x/u3pq5aYi4I4geOMVx4RDVWlCUrUq0/TZiGAcwp0MTEAULFg==",
	"$6$6ZyZg1NqXTDlK1a4$oDTbP4RMmGCAFM4ZJHkfaZ+ejVU9rog6FOFTfRyj2bYdbog2afGZL+iF3aY2JhvK9/9Ebmy9ULz4Kv8xdESrhQ==",
}

func TestOnlyTheRightPasswordMatches(t *testing.T) {
	for _, text := range append([]string{Strong(sample), Cheap(sample)}, foreign...) {
		hash, err := Parse(text)
		if err != nil || !hash.Matches(sample) || hash.Matches("passw0rd x") || hash.Slow != (hash.Scheme == "argon2id") {
			t.Errorf("%s gave %+v, %v", text, hash, err)
		}
	}
	if first, second := Cheap(sample), Cheap(sample); first == second {
		t.Error("there is no salt")
	}
}

func TestBadHashesAreRefusedUnquoted(t *testing.T) {
	key := strings.Repeat("A", 43)
	for _, text := range []string{
		"hunter2", "ENC(3a34fd21b82bf2a8)", "ENC(1024:00:)", "$7$0$AAAA$" + key, "$6$AAAA$" + key, "$pbkdf2-sha256$i=999999999$AAAA$" + key,
		"$argon2id$v=19$m=9999999,t=2,p=1$AAAA$" + key, "$argon2id$v=19$m=8,t=0,p=1$AAAA$" + key, "$argon2id$v=19$m=8,t=1,p=256$AAAA$" + key,
	} {
		if _, err := Parse(text); err == nil || strings.Contains(err.Error(), text) {
			t.Errorf("%s gave %v", text, err)
		}
	}
}

func FuzzParse(f *testing.F) {
	for _, text := range append([]string{Cheap(sample), "$argon2id$v=19$m=8,t=1,p=1$AAAA$" + strings.Repeat("A", 43)}, foreign...) {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		if hash, err := Parse(text); err == nil && !hash.Slow && hash.Matches("no seed's password") {
			t.Errorf("%q matches", text)
		}
	})
}

func BenchmarkMatches(b *testing.B) {
	for _, text := range []string{Strong(sample), Cheap(sample), foreign[0], foreign[1]} {
		hash, _ := Parse(text)
		b.Run(hash.Scheme, func(b *testing.B) {
			for b.Loop() {
				hash.Matches(sample)
			}
		})
	}
}
