// Package freeport keeps loopback ports for tests whose servers start late or more than
// once. It is a part of the broker and not for import.
package freeport

import (
	"net/netip"
	"runtime"
	"sync"
	"syscall"
	"testing"
)

// Reserve returns a HOST:PORT that refuses connections until a server listens on it.
// Until release, Linux hands it to nobody who asks for any free port. Other systems
// would keep it from the server too, so there it is merely free.
func Reserve() (address string, release func(), err error) {
	syscall.ForkLock.RLock()
	socket, err := syscall.Socket(syscall.AF_INET, syscall.SOCK_STREAM, 0)
	if err == nil {
		syscall.CloseOnExec(socket)
	}
	syscall.ForkLock.RUnlock()
	if err != nil {
		return "", nil, err
	}
	release = sync.OnceFunc(func() { _ = syscall.Close(socket) })
	if address, err = bind(socket); err != nil || runtime.GOOS != "linux" {
		release()
	}
	return address, release, err
}

// bind does not listen, so a server that also sets SO_REUSEADDR, as Go's and PostgreSQL do, can.
func bind(socket int) (string, error) {
	loopback := [4]byte{127, 0, 0, 1}
	if err := syscall.SetsockoptInt(socket, syscall.SOL_SOCKET, syscall.SO_REUSEADDR, 1); err != nil {
		return "", err
	}
	if err := syscall.Bind(socket, &syscall.SockaddrInet4{Addr: loopback}); err != nil {
		return "", err
	}
	name, err := syscall.Getsockname(socket)
	bound, isBound := name.(*syscall.SockaddrInet4)
	if !isBound {
		return "", err
	}
	return netip.AddrPortFrom(netip.AddrFrom4(loopback), uint16(bound.Port)).String(), nil
}

// Address reserves a HOST:PORT until the test ends.
func Address(test testing.TB) string {
	test.Helper()
	address, release, err := Reserve()
	if err != nil {
		test.Fatalf("reserving a port: %v", err)
	}
	test.Cleanup(release)
	return address
}
