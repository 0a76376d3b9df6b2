package freeport

import (
	"net"
	"testing"
)

func TestAServerCanListenAgainAndAgain(t *testing.T) {
	address := Address(t)
	for range 3 {
		listener, err := net.Listen("tcp", address)
		if err != nil {
			t.Fatal(err)
		}
		if err := listener.Close(); err != nil {
			t.Fatal(err)
		}
	}
}
