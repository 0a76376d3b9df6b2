package brokerxml

import (
	"bytes"
	"cmp"
	"math/big"
	"strings"
	"unicode/utf8"

	"golang.org/x/crypto/blowfish" //nolint:staticcheck // Artemis masks passwords with it.
)

const (
	defaultCodec = "org.apache.activemq.artemis.utils.DefaultSensitiveStringCodec"
	// defaultMaskKey is public: a mask only keeps a password from a passing glance.
	defaultMaskKey = "clusterpassword"
	maxMaskLength  = 8 << 10
)

// unmask returns the password that an element holds, as it is or masked.
func (r *reader) unmask(e *element) string {
	masked, wrapped := strings.CutPrefix(e.text, "ENC(")
	if wrapped = wrapped && strings.HasSuffix(masked, ")"); wrapped {
		masked = strings.TrimSuffix(masked, ")")
	} else if e.text == "" || !r.truth(cmp.Or(e.parent.child("activemq.usemaskedpassword"), r.core.child("mask-password")), false) {
		return e.text
	}
	codec := strings.Split(cmp.Or(e.parent.value("activemq.passwordcodec"), r.core.value("password-codec"), defaultCodec), ";")
	if strings.TrimSpace(codec[0]) != defaultCodec {
		r.fail(e, "is masked by a Java class of your own; give the password in a variable, as in ${NAME}, and remove password-codec")
		return ""
	}
	key, _ := r.environment("ARTEMIS_DEFAULT_SENSITIVE_STRING_CODEC_KEY")
	key = cmp.Or(r.properties["artemis.default.sensitive.string.codec.key"], key)
	for _, option := range codec[1:] {
		if given, ok := strings.CutPrefix(strings.TrimSpace(option), "key="); ok {
			key = given
		}
	}
	password, ok := decipher(masked, cmp.Or(key, defaultMaskKey))
	if !ok {
		r.fail(e, "cannot be unmasked; give what artemis mask prints, and in password-codec the key that it was given")
	}
	return password
}

// decipher undoes Blowfish in ECB mode with PKCS #5 padding, whose bytes were
// printed as one signed hexadecimal number.
func decipher(masked, key string) (string, bool) {
	if len(masked) > maxMaskLength {
		return "", false
	}
	number, ok := new(big.Int).SetString(masked, 16)
	cipher, err := blowfish.NewCipher([]byte(key))
	if !ok || err != nil || number.Sign() == 0 {
		return "", false
	}
	data := make([]byte, (number.BitLen()+63)/64*blowfish.BlockSize)
	if number.Sign() < 0 {
		number.Add(number, new(big.Int).Lsh(big.NewInt(1), uint(8*len(data))))
	}
	number.FillBytes(data)
	for start := 0; start < len(data); start += blowfish.BlockSize {
		cipher.Decrypt(data[start:], data[start:])
	}
	padding := data[len(data)-1]
	plain, padded := bytes.CutSuffix(data, bytes.Repeat([]byte{padding}, int(padding)))
	if !padded || padding == 0 || padding > blowfish.BlockSize || !utf8.Valid(plain) {
		return "", false
	}
	return string(plain), true
}
