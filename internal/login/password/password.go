// Package password hashes and checks passwords. It is a part of the broker and
// not for import.
//
// It writes the first two of these forms, and reads them all:
//
//	$argon2id$v=19$m=KIB,t=PASSES,p=LANES$SALT$HASH   base64
//	$pbkdf2-sha256$i=ITERATIONS$SALT$HASH             base64
//	ENC(ITERATIONS:SALT:HASH)                         Artemis: PBKDF2 with SHA-1, hexadecimal
//	$7$ITERATIONS$SALT$HASH                           Mosquitto 2: PBKDF2 with SHA-512, base64
//	$6$SALT$HASH                                      Mosquitto 1: SHA-512 of password and salt, base64
package password

import (
	"crypto/pbkdf2"
	"crypto/rand"
	"crypto/sha1"
	"crypto/sha256"
	"crypto/sha512"
	"crypto/subtle"
	"encoding/base64"
	"encoding/hex"
	"errors"
	"fmt"
	"hash"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/crypto/argon2"
)

// MaxBytes bounds a password.
const MaxBytes = 1024

const (
	strongKiB       = 19 << 10
	strongPasses    = 2
	cheapIterations = 2000
	saltBytes       = 16
	keyBytes        = 32

	// These bound what one line of a file can make a login cost.
	maxKiB        = 256 << 10
	maxPasses     = 16
	maxIterations = 2_000_000
	// Up to this many iterations take a few milliseconds.
	quickIterations = 5000
)

var encode = base64.RawStdEncoding.EncodeToString

// Hash is a stored password, taken apart.
type Hash struct {
	// Scheme names the algorithm.
	Scheme string
	// Slow says that a check takes tens of milliseconds or more.
	Slow bool

	key    []byte
	derive func(password string) []byte
}

// Strong hashes a password that a person chose.
func Strong(password string) string {
	salt := newSalt()
	key := argon2.IDKey([]byte(password), salt, strongPasses, strongKiB, 1, keyBytes)
	return fmt.Sprintf("$argon2id$v=19$m=%d,t=%d,p=1$%s$%s", strongKiB, strongPasses, encode(salt), encode(key))
}

// Cheap hashes a password that is too random to guess, so that a fleet can log in at once.
func Cheap(password string) string {
	salt := newSalt()
	// Key fails only for a length that is out of range.
	key, _ := pbkdf2.Key(sha256.New, password, salt, cheapIterations, keyBytes)
	return fmt.Sprintf("$pbkdf2-sha256$i=%d$%s$%s", cheapIterations, encode(salt), encode(key))
}

func newSalt() []byte {
	salt := make([]byte, saltBytes)
	_, _ = rand.Read(salt)
	return salt
}

// Plain stands for a password that a file has in clear.
func Plain(password string) *Hash {
	derive := func(password string) []byte {
		sum := sha256.Sum256([]byte(password))
		return sum[:]
	}
	return &Hash{Scheme: "plain", key: derive(password), derive: derive}
}

// Matches takes as long for a wrong password as for the right one.
func (stored *Hash) Matches(password string) bool {
	return subtle.ConstantTimeCompare(stored.derive(password), stored.key) == 1
}

// Fingerprint differs between any two stored passwords.
func (stored *Hash) Fingerprint() [sha256.Size]byte { return sha256.Sum256(stored.key) }

// Parse reads a hash. Its errors never quote the text, which may be a password.
func Parse(text string) (*Hash, error) {
	var read fields
	parsed := read.hash(text)
	if parsed == nil {
		return nil, errors.New("the password is not a hash of a known kind")
	}
	if read.bad || len(parsed.key) < 16 || len(parsed.key) > 128 {
		return nil, fmt.Errorf("the password's %s hash is damaged, or its cost is out of range", parsed.Scheme)
	}
	return parsed, nil
}

// fields reads the parts of a hash, and notes whether any was bad.
type fields struct{ bad bool }

func (read *fields) hash(text string) *Hash {
	if inner, ok := strings.CutPrefix(text, "ENC("); ok {
		inner, closed := strings.CutSuffix(inner, ")")
		parts := strings.Split(inner, ":")
		if !closed || len(parts) != 3 {
			return nil
		}
		return iterated("artemis", sha1.New, read.number(parts[0], "", maxIterations), read.hex(parts[1]), read.hex(parts[2]))
	}
	parts := strings.Split(text, "$")
	is := func(name string, count int) bool { return len(parts) == count && parts[0] == "" && parts[1] == name }
	switch {
	case is("pbkdf2-sha256", 5):
		return iterated("pbkdf2-sha256", sha256.New, read.number(parts[2], "i=", maxIterations), read.base64(parts[3]), read.base64(parts[4]))
	case is("7", 5):
		return iterated("mosquitto", sha512.New, read.number(parts[2], "", maxIterations), read.base64(parts[3]), read.base64(parts[4]))
	case is("6", 4):
		salt, key := read.base64(parts[2]), read.base64(parts[3])
		read.bad = read.bad || len(key) != sha512.Size
		return &Hash{Scheme: "mosquitto", key: key, derive: func(password string) []byte {
			sum := sha512.Sum512(slices.Concat([]byte(password), salt))
			return sum[:]
		}}
	case is("argon2id", 6) && parts[2] == "v=19" && strings.Count(parts[3], ",") == 2:
		costs := strings.Split(parts[3], ",")
		memory, passes, lanes := read.number(costs[0], "m=", maxKiB), read.number(costs[1], "t=", maxPasses), read.number(costs[2], "p=", 16)
		salt, key := read.base64(parts[4]), read.base64(parts[5])
		return &Hash{Scheme: "argon2id", Slow: true, key: key, derive: func(password string) []byte {
			return argon2.IDKey([]byte(password), salt, uint32(passes), uint32(memory), uint8(lanes), uint32(len(key)))
		}}
	}
	return nil
}

func iterated(scheme string, digest func() hash.Hash, iterations int, salt, key []byte) *Hash {
	return &Hash{Scheme: scheme, Slow: iterations > quickIterations, key: key, derive: func(password string) []byte {
		derived, _ := pbkdf2.Key(digest, password, salt, iterations, len(key))
		return derived
	}}
}

func (read *fields) number(text, prefix string, most int) int {
	digits, found := strings.CutPrefix(text, prefix)
	number, err := strconv.Atoi(digits)
	read.bad = read.bad || !found || err != nil || number < 1 || number > most
	return number
}

func (read *fields) hex(text string) []byte {
	decoded, err := hex.DecodeString(text)
	read.bad = read.bad || err != nil
	return decoded
}

func (read *fields) base64(text string) []byte {
	decoded, err := base64.RawStdEncoding.DecodeString(strings.TrimRight(text, "="))
	read.bad = read.bad || err != nil
	return decoded
}
