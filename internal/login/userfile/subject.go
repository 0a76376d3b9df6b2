package userfile

import (
	"crypto/x509"
	"encoding/hex"
	"fmt"
	"regexp"
	"slices"
	"strings"
)

// Subject is a distinguished name in a form that can be compared. Tools print
// the attributes in opposite orders and with different spacing, so neither counts.
type Subject string

// attributeNames has Java's name for each attribute first, and then other tools'.
var attributeNames = map[string][]string{
	"2.5.4.3": {"CN"}, "2.5.4.4": {"SURNAME", "SN"}, "2.5.4.5": {"SERIALNUMBER"}, "2.5.4.6": {"C"}, "2.5.4.7": {"L"},
	"2.5.4.8": {"ST", "S"}, "2.5.4.9": {"STREET"}, "2.5.4.10": {"O"}, "2.5.4.11": {"OU"}, "2.5.4.12": {"T", "TITLE"},
	"2.5.4.17": {"OID.2.5.4.17", "POSTALCODE"}, "2.5.4.42": {"GIVENNAME", "GN"}, "2.5.4.46": {"DNQ", "DNQUALIFIER"},
	"0.9.2342.19200300.100.1.1": {"UID"}, "0.9.2342.19200300.100.1.25": {"DC"}, "1.2.840.113549.1.9.1": {"EMAILADDRESS", "E"},
}

var (
	attributePattern = regexp.MustCompile(`^\s*([\w.]+)\s*=\s*(?:"((?:[^"\\]|\\.)*)"|((?:[^,+"\\]|\\.)*?))\s*(?:[,+]|$)`)
	escapePattern    = regexp.MustCompile(`\\(?:[[:xdigit:]]{2}|.)`)
	oidPattern       = regexp.MustCompile(`^\d+(?:\.\d+)+$`)
)

// ParseSubject reads a name as OpenSSL or keytool prints it.
func ParseSubject(text string) (Subject, error) {
	var attributes []string
	for rest := strings.TrimPrefix(text, "subject="); rest != "" || attributes == nil; {
		match := attributePattern.FindStringSubmatch(rest)
		if match == nil {
			return "", fmt.Errorf("%.80q is not a certificate's subject; write it as in CN=pump-7,O=Acme", text)
		}
		oid := attributeOID(strings.ToUpper(match[1]))
		if oid == "" {
			return "", fmt.Errorf("the subject %.80q has the unknown attribute %.40q; write its number, as in 2.5.4.3", text, match[1])
		}
		attributes = append(attributes, attribute(oid, escapePattern.ReplaceAllStringFunc(match[2]+match[3], unescape)))
		rest = rest[len(match[0]):]
	}
	return join(attributes), nil
}

func unescape(escape string) string {
	if decoded, err := hex.DecodeString(escape[1:]); err == nil {
		return string(decoded)
	}
	return escape[1:]
}

func attributeOID(name string) string {
	if number := strings.TrimPrefix(name, "OID."); oidPattern.MatchString(number) {
		return number
	}
	for oid, names := range attributeNames {
		if slices.Contains(names, name) {
			return oid
		}
	}
	return ""
}

// SubjectOf returns a certificate's subject.
func SubjectOf(certificate *x509.Certificate) Subject {
	var attributes []string
	for _, name := range certificate.Subject.Names {
		attributes = append(attributes, attribute(name.Type.String(), fmt.Sprint(name.Value)))
	}
	return join(attributes)
}

func attribute(oid, value string) string { return fmt.Sprintf("%s=%q", oid, value) }

func join(attributes []string) Subject {
	slices.Sort(attributes)
	return Subject(strings.Join(attributes, ","))
}

// SubjectText prints a certificate's subject as Java does, which is what Artemis's patterns expect.
func SubjectText(certificate *x509.Certificate) string {
	var attributes []string
	for _, name := range slices.Backward(certificate.Subject.Names) {
		label, value := "OID."+name.Type.String(), fmt.Sprint(name.Value)
		if known := attributeNames[name.Type.String()]; known != nil {
			label = known[0]
		}
		if strings.ContainsAny(value, ",+=\n<>#;\\\"") || strings.TrimSpace(value) != value {
			value = `"` + strings.NewReplacer(`\`, `\\`, `"`, `\"`).Replace(value) + `"`
		}
		attributes = append(attributes, label+"="+value)
	}
	return strings.Join(attributes, ", ")
}
