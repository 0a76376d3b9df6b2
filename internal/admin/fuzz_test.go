package admin

import (
	"errors"
	"net/http"
	"reflect"
	"testing"
	"time"

	"github.com/trivium-mq/trivium/core"
)

var someTime = time.Unix(1_800_000_000, 0)

// What a send takes, a receive gives back in headers that a send takes again.
func FuzzFields(f *testing.F) {
	f.Add("Trivium-Group", "K%C3%B6ln")
	f.Add("Trivium-Priority", "9")
	f.Add("Trivium-Time-To-Live", "1.5")
	f.Add("Trivium-Properties", `{"a":1,"b":"\u007f😀","c":null,"d":2.5}`)
	f.Fuzz(func(t *testing.T, name, value string) {
		header := http.Header{name: {value}}
		var written [2]http.Header
		for round := range written {
			model, err := readFields(header, someTime)
			if err != nil {
				if round > 0 || !errors.Is(err, core.ErrInvalid) {
					t.Fatalf("round %d: %v", round, err)
				}
				return
			}
			header = http.Header{}
			writeFields(header, model, someTime)
			header.Del("Trivium-Address")
			header.Del("Trivium-Created")
			written[round] = header
		}
		if !reflect.DeepEqual(written[0], written[1]) {
			t.Fatalf("%v became %v", written[0], written[1])
		}
	})
}

func FuzzSelection(f *testing.F) {
	f.Add([]byte(`{"filter":"a = 1","ids":["7"],"limit":3,"perSecond":0.5,"preview":true}`))
	f.Fuzz(func(t *testing.T, body []byte) {
		if err := decodeJSON(body, new(selection)); err != nil && !errors.Is(err, core.ErrInvalid) {
			t.Fatal(err)
		}
	})
}
