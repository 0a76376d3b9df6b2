package mqtt

import (
	"fmt"
	"net/url"
	"strings"

	"github.com/trivium-mq/trivium/core/message"
)

// A topic's levels are an address's words, one for one, and every word has
// exactly one level:
//
//	level      word
//	v1.2       v1\.2     plain: a backslash goes before \ . * and within ::
//	~a%2Fb     a/b       marked: a word that no plain level gives, percent-encoded
//	~~a%2Fb    ~a%2Fb    a level that would be taken for a marked one gains a marker
const marker = '~'

// The first levels that say what follows is not an ordinary topic.
const (
	queuePrefix          = "$queue/"
	temporaryQueuePrefix = "$temp-queue/"
	sharePrefix          = "$share/"
)

// place is where a level stands, which decides what it can say plainly.
type place struct {
	first, last bool
	// inQueue is set after a queue prefix, where "address::queue" keeps its meaning.
	inQueue bool
}

// destinationOf returns where a valid topic name leads. A topic under $share leads nowhere.
func destinationOf(topic string) (to message.Destination, valid bool) {
	if name, found := strings.CutPrefix(topic, queuePrefix); found {
		return message.Destination{Name: addressOf(name, true), Kind: message.Queue}, name != ""
	}
	if name, found := strings.CutPrefix(topic, temporaryQueuePrefix); found {
		return message.Destination{Name: addressOf(name, true), Kind: message.TemporaryQueue}, name != ""
	}
	return message.Destination{Name: addressOf(topic, false), Kind: message.Topic}, !isReserved(topic)
}

// topicOf returns the topic by which a publish reaches a destination.
func topicOf(to message.Destination) []byte {
	switch {
	case to.Kind == message.TemporaryQueue:
		return appendTopic([]byte(temporaryQueuePrefix), to.Name, true)
	case to.Kind == message.Queue || indexUnescaped(to.Name, "::") >= 0:
		return appendTopic([]byte(queuePrefix), to.Name, true)
	}
	return appendTopic(nil, to.Name, false)
}

func isReserved(topic string) bool {
	return strings.HasPrefix(topic, queuePrefix) || strings.HasPrefix(topic, temporaryQueuePrefix) || strings.HasPrefix(topic, sharePrefix)
}

// addressOf maps a valid topic name or filter.
func addressOf(topic string, inQueue bool) string {
	address := make([]byte, 0, 128)
	for at := (place{first: true, inQueue: inQueue}); ; at.first = false {
		level, rest, more := strings.Cut(topic, "/")
		at.last = !more
		if address = appendWord(address, level, at); at.last {
			return string(address)
		}
		address, topic = append(address, '.'), rest
	}
}

// appendTopic reverses addressOf, for an address with no wildcard.
func appendTopic(topic []byte, address string, inQueue bool) []byte {
	for at := (place{first: true, inQueue: inQueue}); ; at.first = false {
		end := indexUnescaped(address, ".")
		if at.last = end < 0; at.last {
			return appendLevel(topic, address, at)
		}
		topic, address = append(appendLevel(topic, address[:end], at), '/'), address[end+1:]
	}
}

func appendWord(address []byte, level string, at place) []byte {
	if level == "+" {
		return append(address, '*')
	}
	if word, marked := markedWord(level, at); marked {
		if level[1] != marker {
			return append(address, word...)
		}
		level = level[1:]
	}
	for index := range len(level) {
		if needsBackslash(level, index, at) {
			address = append(address, '\\')
		}
		address = append(address, level[index])
	}
	return address
}

func appendLevel(topic []byte, word string, at place) []byte {
	level, plain := plainLevel(word, at)
	if !plain {
		return appendEncoded(append(topic, marker), word)
	}
	if _, marked := markedWord(level, at); marked {
		topic = append(topic, marker)
	}
	return append(topic, level...)
}

func needsBackslash(level string, index int, at place) bool {
	switch level[index] {
	case '\\', '.', '*':
		return true
	case ':':
		return !at.inQueue && (strings.HasSuffix(level[:index], ":") || strings.HasPrefix(level[index+1:], ":"))
	}
	return false
}

// plainLevel returns the level that gives a word by backslashes alone, if one does.
func plainLevel(word string, at place) (level string, plain bool) {
	level = word
	if strings.Contains(word, `\`) {
		unescaped := make([]byte, 0, len(word))
		for index := 0; index < len(word); index++ {
			if word[index] == '\\' && index+1 < len(word) {
				index++
			}
			unescaped = append(unescaped, word[index])
		}
		level = string(unescaped)
	}
	for index := range len(level) {
		if needsBackslash(level, index, at) != (word[0] == '\\') {
			return "", false
		}
		if word[0] == '\\' {
			word = word[1:]
		}
		if word == "" || word[0] == '/' || word[0] == '+' || word[0] == '#' {
			return "", false
		}
		word = word[1:]
	}
	reserved := at.first && !at.last && !at.inQueue && strings.HasPrefix(level, "$") && isReserved(level+"/")
	return level, !reserved
}

// markedWord returns the word that a level encodes after one or more markers.
func markedWord(level string, at place) (word string, marked bool) {
	if level == "" || level[0] != marker {
		return "", false
	}
	encoded := strings.TrimLeft(level, string(marker))
	word, err := url.PathUnescape(encoded)
	if err != nil || string(appendEncoded(nil, word)) != encoded || !isWord(word, at) {
		return "", false
	}
	_, plain := plainLevel(word, at)
	return word, !plain
}

func appendEncoded(topic []byte, word string) []byte {
	for index := range len(word) {
		if strings.IndexByte("%/+#~", word[index]) >= 0 {
			topic = fmt.Appendf(topic, "%%%02X", word[index])
		} else {
			topic = append(topic, word[index])
		}
	}
	return topic
}

// isWord reports whether text stands in an address as one word that is no wildcard.
func isWord(text string, at place) bool {
	if text == "*" || text == "#" || !at.inQueue && indexUnescaped(text, "::") >= 0 {
		return false
	}
	if at.last {
		return indexUnescaped(text, ".") < 0
	}
	return indexUnescaped(text+".", ".") == len(text)
}

func indexUnescaped(name, separator string) int {
	for index := 0; index < len(name); index++ {
		if name[index] == '\\' {
			index++
		} else if name[index] == separator[0] && strings.HasPrefix(name[index:], separator) {
			return index
		}
	}
	return -1
}
