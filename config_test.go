package trivium_test

import (
	"go/ast"
	"go/parser"
	"go/token"
	"reflect"
	"regexp"
	"slices"
	"testing"

	"github.com/trivium-mq/trivium"
)

// aliases returns the comment of each type that config.go declares.
func aliases(t *testing.T) map[string]string {
	file, err := parser.ParseFile(token.NewFileSet(), "config.go", nil, parser.ParseComments)
	must(t, err)
	comments := map[string]string{}
	for node := range ast.Preorder(file) {
		if group, is := node.(*ast.GenDecl); is && group.Tok == token.TYPE {
			for _, spec := range group.Specs {
				comments[spec.(*ast.TypeSpec).Name.Name] = group.Doc.Text()
			}
		}
	}
	return comments
}

// go doc shows no field of an alias.
func TestTheCommentOfConfigNamesEveryField(t *testing.T) {
	words := regexp.MustCompile(`\w+`).FindAllString(aliases(t)["Config"], -1)
	for field := range reflect.TypeFor[trivium.Config]().Fields() {
		if !slices.Contains(words, field.Name) {
			t.Errorf("it lacks %s", field.Name)
		}
	}
}

// All that Config leads to is public for good, wherever it is declared.
func TestConfigLeadsToNothingInternal(t *testing.T) {
	public := aliases(t)
	methods := []string{"Secret.Format", "Secret.LogValue", "Secret.MarshalJSON", "Secret.Read"}
	var visit func(reflect.Type)
	visit = func(part reflect.Type) {
		for part.Kind() == reflect.Pointer || part.Kind() == reflect.Slice || part.Kind() == reflect.Map {
			part = part.Elem()
		}
		if !within(part.PkgPath(), module) {
			return
		}
		if _, named := public[part.Name()]; !named {
			t.Errorf("a program cannot name %s", part)
		}
		for method := range reflect.PointerTo(part).Methods() {
			if name := part.Name() + "." + method.Name; !slices.Contains(methods, name) {
				t.Errorf("%s would be public; make it a function", name)
			}
		}
		if part.Kind() == reflect.Struct {
			for field := range part.Fields() {
				visit(field.Type)
			}
		}
	}
	visit(reflect.TypeFor[trivium.Config]())
}
