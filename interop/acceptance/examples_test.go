//go:build interop

package acceptance

import (
	"path/filepath"
	"strings"
	"testing"
)

func TestExamples(t *testing.T) {
	broker := startBroker(t, "")
	python := filepath.Join(root, "build/venv/bin/python")
	for _, example := range []struct {
		name    string
		command []string
		output  string
	}{
		{
			"jms",
			[]string{"mvn", "--batch-mode", "--quiet", "--file", filepath.Join(root, "examples/jms"), "compile", "exec:java", "-Dexec.args=amqp://127.0.0.1:" + broker.port()},
			"ada: placed\nada: paid\nada: shipped\n",
		},
		{"mqtt", []string{python, filepath.Join(root, "examples/mqtt/sensors.py"), "127.0.0.1", broker.port()}, "sensors/hall: 21.5 celsius\nsensors/roof: 4.0 celsius\n"},
		{"stomp", []string{python, filepath.Join(root, "examples/stomp/jobs.py"), "127.0.0.1", broker.port()}, "resize photo.png: failed, giving it back\nresize photo.png: done\n"},
	} {
		t.Run(example.name, func(t *testing.T) {
			if output := runProgram(t, example.command...); !strings.Contains(output, example.output) {
				t.Errorf("the output is\n%s\nand lacks\n%s", output, example.output)
			}
		})
	}
}
