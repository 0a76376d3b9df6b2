package brokerxml

import (
	"regexp"
	"strings"

	"github.com/trivium-mq/trivium/internal/configfile/schema"
)

// jaasToken is space, a comment, a quoted string, a word, or one other character.
var jaasToken = regexp.MustCompile(`(?s)\s+|//[^\n]*|/\*.*?\*/|"(?:[^"\\\n]|\\.)*"|[^\s{};="/]+|.`)

var jaasEscapes = strings.NewReplacer(`\\`, `\`, `\"`, `"`)

// parseLoginConfig reads Java's form
//
//	domain { class flag option=value ...; ... };
//
// The children of the result are the domains, theirs the modules with the flag as
// their text, and theirs the options.
func parseLoginConfig(name, text string) (*element, error) {
	tokens := jaasTokens(name, strings.TrimPrefix(text, "\uFEFF"))
	root := &element{Place: schema.Place{File: name, Line: 1}}
	var err error
	// take returns the next token, which must be the mark, or without one a word or a string.
	take := func(mark string) *element {
		next := tokens[0]
		if err == nil && next.name != mark {
			err = next.Errorf(`this is not a login configuration; write it as in domain { class flag option="value"; };`)
		}
		if err == nil {
			tokens = tokens[1:]
		}
		return next
	}
	before := func(mark string) bool { return err == nil && tokens[0].name != mark }
	named := func(parent *element) *element {
		word := take("")
		parent.adopt(&element{Place: word.Place, name: word.text})
		return parent.children[len(parent.children)-1]
	}
	for before("end") {
		domain := named(root)
		for take("{"); before("}"); take(";") {
			module := named(domain)
			for module.text = strings.ToLower(take("").text); before(";"); {
				option := named(module)
				take("=")
				option.text = take("").text
			}
		}
		take("}")
		take(";")
	}
	return root, err
}

// jaasTokens gives a mark a name, and a word or a string a text. The last is named end.
func jaasTokens(name, text string) (tokens []*element) {
	place := schema.Place{File: name, Line: 1}
	for _, token := range jaasToken.FindAllString(text, -1) {
		switch {
		case strings.TrimSpace(token) == "" || len(token) > 1 && token[0] == '/':
			place.Line += strings.Count(token, "\n")
		case len(token) == 1 && strings.ContainsAny(token, `{};="/`):
			tokens = append(tokens, &element{Place: place, name: token})
		case token[0] == '"':
			tokens = append(tokens, &element{Place: place, text: jaasEscapes.Replace(token[1 : len(token)-1])})
		default:
			tokens = append(tokens, &element{Place: place, text: token})
		}
	}
	return append(tokens, &element{Place: place, name: "end"})
}
