package admin

import (
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/trivium-mq/trivium/core/report"
)

type parameter struct {
	Name, In string
	Ref      string `json:"$ref"`
}

type openAPI struct {
	Paths      map[string]map[string]json.RawMessage
	Components struct {
		Parameters map[string]parameter
		Schemas    map[string]struct{ Properties map[string]any }
	}
}

func readDocument(t *testing.T) (parsed openAPI, text []byte) {
	t.Helper()
	tree, err := document()
	if err == nil {
		text, err = json.Marshal(tree)
	}
	if err == nil {
		err = json.Unmarshal(text, &parsed)
	}
	if err != nil {
		t.Fatal(err)
	}
	return parsed, text
}

func TestTheDocumentHasTheRoutesAndTheirParameters(t *testing.T) {
	parsed, _ := readDocument(t)
	var documented, served []string
	for path, methods := range parsed.Paths {
		delete(methods, "parameters")
		for method, text := range methods {
			var operation struct{ Parameters []parameter }
			if err := json.Unmarshal(text, &operation); err != nil {
				t.Fatal(err)
			}
			var names []string
			for _, one := range operation.Parameters {
				if one.Ref != "" {
					one = parsed.Components.Parameters[strings.TrimPrefix(one.Ref, "#/components/parameters/")]
				}
				if one.In == "query" {
					names = append(names, one.Name)
				} else if _, err := readFields(map[string][]string{one.Name: {"1"}}, someTime); strings.Contains(fmt.Sprint(err), "takes no header") {
					t.Error(err)
				}
			}
			slices.Sort(names)
			documented = append(documented, fmt.Sprintln(strings.ToUpper(method), apiPrefix+path, names))
		}
	}
	for _, one := range new(Server).routes() {
		if strings.HasPrefix(one.path, apiPrefix) {
			served = append(served, fmt.Sprintln(one.method, one.path, slices.Sorted(slices.Values(one.parameters))))
		}
	}
	slices.Sort(documented)
	if slices.Sort(served); !slices.Equal(documented, served) {
		t.Errorf("documented:\n%s\nserved:\n%s", documented, served)
	}
}

func TestTheDocumentHasTheFields(t *testing.T) {
	parsed, text := readDocument(t)
	for name, value := range map[string]any{
		"Overview": report.Overview{}, "Address": report.Address{}, "Queue": report.Queue{}, "Connection": report.Connection{},
		"Consumer": report.Consumer{}, "Group": report.Group{}, "Why": report.Why{}, "Cause": report.Cause{}, "Link": report.Link{},
		"MQTTSession": report.MQTTSession{}, "Retained": report.Retained{}, "Member": report.Member{}, "Message": messageView{},
		"Work": workView{}, "Selection": selection{}, "Session": sessionView{}, "Problem": problem{},
		"QueuePage": page[any]{}, "MessagePage": cursorPage[any]{}, "RetainedPage": cursorPage[any]{}, "MQTTSessionPage": cursorPage[any]{},
	} {
		var fields []string
		for _, field := range reflect.VisibleFields(reflect.TypeOf(value)) {
			if tag, _, _ := strings.Cut(field.Tag.Get("json"), ","); tag != "" && tag != "-" {
				fields = append(fields, tag)
			}
		}
		slices.Sort(fields)
		if documented := slices.Sorted(maps.Keys(parsed.Components.Schemas[name].Properties)); !slices.Equal(documented, fields) {
			t.Errorf("%s in openapi.yaml has %v, want %v", name, documented, fields)
		}
	}
	for _, reference := range regexp.MustCompile(`#/components/schemas/(\w+)`).FindAllSubmatch(text, -1) {
		if _, found := parsed.Components.Schemas[string(reference[1])]; !found {
			t.Errorf("%s leads nowhere", reference[0])
		}
	}
}

func TestTheManualGivesTheDefaultNumberOfQueuesWithSeries(t *testing.T) {
	manual, err := os.ReadFile("../../docs/admin-api.md")
	if row := fmt.Sprintf("| `max-metric-queues` | `%d` |", defaultMetricQueues); err != nil || !strings.Contains(string(manual), row) {
		t.Errorf("the manual lacks the row %s (%v)", row, err)
	}
}
