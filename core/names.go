package core

import (
	"cmp"
	"fmt"
	"strings"
	"unicode/utf8"

	"github.com/trivium-mq/trivium/core/wildcard"
)

const (
	// MaxNameBytes leaves room for MQTT's longest topic with every byte escaped.
	MaxNameBytes = 1 << 17
	// maxPatternWords bounds the nodes that one subscription adds to the tree.
	maxPatternWords = 256
)

func checkName(name string) error {
	switch {
	case name == "":
		return fmt.Errorf("%w: the name of an address or queue is empty", ErrInvalid)
	case len(name) > MaxNameBytes:
		return fmt.Errorf("%w: a name of %d bytes, and the limit is %d", ErrInvalid, len(name), MaxNameBytes)
	case !utf8.ValidString(name) || strings.Contains(name, "\x00"):
		return fmt.Errorf("%w: the name %.200q is not UTF-8 text", ErrInvalid, name)
	}
	return nil
}

// checkEnd refuses a backslash that would escape the "::" of address::queue.
func checkEnd(name string) error {
	if backslashes := len(name) - len(strings.TrimRight(name, `\`)); backslashes%2 == 1 {
		return fmt.Errorf("%w: the name %.200q ends in a backslash that escapes nothing; double it", ErrInvalid, name)
	}
	return nil
}

// checkQueueName is for a new queue, which address::queue must be able to name.
func checkQueueName(name string) error {
	if strings.HasPrefix(name, ":") {
		return fmt.Errorf("%w: the name of queue %.200q begins with a colon; put a backslash before that", ErrInvalid, name)
	}
	return cmp.Or(checkName(name), checkEnd(name))
}

func checkAddressName(name string) error {
	if err := cmp.Or(checkName(name), checkEnd(name)); err != nil || !wildcard.IsPattern(name) {
		return err
	}
	words := 0
	for range wildcard.Words(name) {
		words++
	}
	if words > maxPatternWords {
		return fmt.Errorf("%w: a wildcard address of %d words, and the limit is %d", ErrInvalid, words, maxPatternWords)
	}
	return nil
}

// parseName checks a name and splits "address::queue". A bare address gives no queue.
// In a longer run of colons the last two divide, since an address may end in one.
func parseName(name string) (addressName, queueName string, err error) {
	for index := 0; index+1 < len(name); index++ {
		if name[index] == '\\' {
			index++
		} else if name[index] == ':' && name[index+1] == ':' && !strings.HasPrefix(name[index+2:], ":") {
			addressName, queueName = name[:index], name[index+2:]
			if err := checkName(queueName); err != nil {
				return "", "", err
			}
			return addressName, queueName, checkAddressName(addressName)
		}
	}
	return name, "", checkAddressName(name)
}
