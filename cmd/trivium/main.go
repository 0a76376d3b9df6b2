// Command trivium is a message broker for AMQP 1.0, MQTT and STOMP.
package main

import (
	"os"

	"github.com/trivium-mq/trivium/internal/cli"
)

func main() {
	os.Exit(cli.Main(os.Args[1:], os.Stdout, os.Stderr))
}
