package main

import (
	"encoding/xml"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/trivium-mq/trivium"
)

func TestMatrixWithGoClients(t *testing.T) {
	var output strings.Builder
	if err := run([]string{"-clients", "go-amqp,paho-go,go-in-vm,go-tcp", "-report", t.TempDir()}, &output); err != nil {
		t.Fatalf("%v\n%s", err, &output)
	}
}

func TestMatrixAcrossTwoNodes(t *testing.T) {
	var output strings.Builder
	if err := run([]string{"-cluster", "-senders", "go-amqp", "-receivers", "paho-go,go-tcp", "-report", t.TempDir()}, &output); err != nil {
		t.Fatalf("%v\n%s", err, &output)
	}
}

func TestAFaultyBrokerFailsTheRun(t *testing.T) {
	// This broker marks all bytes that could be text as text, which the body-type scenario must notice.
	server, err := trivium.Start(trivium.Config{
		DataDirectory:   t.TempDir(),
		Acceptors:       []trivium.Acceptor{{URL: "tcp://127.0.0.1:0"}},
		AddressSettings: []trivium.AddressSetting{{Match: "#", UntypedBody: trivium.TextBody}},
	})
	if err != nil {
		t.Fatal(err)
	}
	defer server.Stop() //nolint:errcheck // Its clean stop is not under test.

	var output strings.Builder
	folder := t.TempDir()
	err = run([]string{
		"-amqp", server.URLs()[0], "-mqtt", server.URLs()[0], "-name", "<b>faulty</b>", "-report", folder,
		"-senders", "paho-go", "-receivers", "go-amqp", "-scenarios", "text,body-type,temporary-queue,restart",
	}, &output)
	if !errors.Is(err, errCellsFailed) || !strings.HasSuffix(output.String(), "\n1 passed, 1 failed, 1 skipped\n") {
		t.Errorf("the run ended with %v and\n%s", err, &output)
	}

	read := func(name string) []byte {
		content, err := os.ReadFile(filepath.Join(folder, name))
		if err != nil {
			t.Fatal(err)
		}
		return content
	}
	page := string(read("index.html"))
	for _, want := range []string{"&lt;b&gt;faulty", "the text mark of", "MQTT has no temporary queues"} {
		if !strings.Contains(page, want) {
			t.Errorf("the page lacks %q", want)
		}
	}
	var junit struct {
		Failures []struct{} `xml:"testsuite>testcase>failure"`
		Skipped  []struct{} `xml:"testsuite>testcase>skipped"`
	}
	if err := xml.Unmarshal(read("junit.xml"), &junit); err != nil || len(junit.Failures) != 1 || len(junit.Skipped) != 2 {
		t.Errorf("junit.xml reads as %+v, %v", junit, err)
	}
}

func TestARunThatCannotTestAnythingFails(t *testing.T) {
	for want, arguments := range map[string][]string{
		`no client is named "rea"`:   {"-clients", "rea"},
		`no scenario is named "txt"`: {"-scenarios", "txt"},
		"client proton does not":     {"-clients", "proton", "-root", t.TempDir()},
		"no cell ran":                {"-clients", "paho-go", "-scenarios", "selector"},
	} {
		err := run(append(arguments, "-report", t.TempDir()), new(strings.Builder))
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q gave %v, which lacks %q", arguments, err, want)
		}
	}
}
