package acceptors

import (
	"bytes"
	"encoding/binary"
	"errors"
	"io"
	"net"
	"net/netip"
	"slices"
	"strconv"
	"strings"
)

// The two versions of HAProxy's PROXY protocol:
//
//	PROXY TCP4|TCP6|UNKNOWN source destination source-port destination-port CR LF
//	signature(12) version,command(1) family,transport(1) length(2) addresses, ports and extensions(length)
const (
	proxyText   = "PROXY "
	proxyBinary = "\r\n\r\n\x00\r\nQUIT\n"

	maxProxyTextBytes   = 107
	maxProxyBinaryBytes = 4096
)

var errBadProxyHeader = errors.New("the header is malformed or too long")

// parseProxyHeader returns the header's length, or 0 if more is needed. A header
// that names no client, as a balancer's health check sends, gives no source.
func parseProxyHeader(data []byte) (length int, source netip.AddrPort, err error) {
	switch {
	case agrees(data, proxyText):
		line, _, whole := bytes.Cut(data[:min(len(data), maxProxyTextBytes)], []byte("\r\n"))
		if whole {
			source, err = parseProxyLine(strings.Split(string(line), " "))
			return len(line) + 2, source, err
		}
		if len(data) >= maxProxyTextBytes {
			err = errBadProxyHeader
		}
		return 0, source, err
	case agrees(data, proxyBinary):
		return parseProxyBlock(data)
	}
	return 0, source, errors.New("the connection does not begin with one")
}

func parseProxyLine(fields []string) (netip.AddrPort, error) {
	if fields[1] == "UNKNOWN" {
		return netip.AddrPort{}, nil
	}
	if len(fields) != 6 {
		return netip.AddrPort{}, errBadProxyHeader
	}
	address, addressErr := netip.ParseAddr(fields[2])
	port, portErr := strconv.ParseUint(fields[4], 10, 16)
	fits := (fields[1] == "TCP4" && address.Is4()) || (fields[1] == "TCP6" && address.Is6())
	if addressErr != nil || portErr != nil || !fits || address.Zone() != "" {
		return netip.AddrPort{}, errBadProxyHeader
	}
	return netip.AddrPortFrom(address.Unmap(), uint16(port)), nil
}

func parseProxyBlock(data []byte) (length int, source netip.AddrPort, err error) {
	const fixedBytes, local, proxied, tcp4, tcp6 = 16, 0x20, 0x21, 0x11, 0x21
	if len(data) < fixedBytes {
		return 0, source, nil
	}
	command, family := data[12], data[13]
	length = fixedBytes + int(binary.BigEndian.Uint16(data[14:]))
	if length > maxProxyBinaryBytes || (command != local && command != proxied) {
		return 0, source, errBadProxyHeader
	}
	if len(data) < length {
		return 0, source, nil
	}
	if command == local || (family != tcp4 && family != tcp6) {
		return length, source, nil
	}
	addresses, size := data[fixedBytes:length], net.IPv4len
	if family == tcp6 {
		size = net.IPv6len
	}
	if len(addresses) < 2*size+4 {
		return 0, source, errBadProxyHeader
	}
	address, _ := netip.AddrFromSlice(addresses[:size])
	return length, netip.AddrPortFrom(address.Unmap(), binary.BigEndian.Uint16(addresses[2*size:])), nil
}

// trustsProxy says whether a peer may speak for others.
func (port *acceptor) trustsProxy(peer net.Addr) bool {
	remote, _ := peer.(*net.TCPAddr)
	address := remote.AddrPort().Addr().Unmap().WithZone("")
	if len(port.proxySources) == 0 {
		return address.IsLoopback() || address.IsPrivate()
	}
	return slices.ContainsFunc(port.proxySources, func(network netip.Prefix) bool { return network.Contains(address) })
}

// takeProxyHeader returns what follows the header. Until that is whole, it
// returns all of data and leaves awaitsProxy set.
func (c *connection) takeProxyHeader(data []byte) (rest []byte, ok bool) {
	length, source, err := parseProxyHeader(data)
	if err != nil {
		c.warn("refused a connection without a good PROXY header; turn that protocol on in the load balancer, or connect through it", "error", err)
		return nil, false
	}
	c.awaitsProxy = length == 0
	if source.IsValid() {
		c.remote = source.String()
	}
	return data[length:], true
}

// readProxyHeader returns the bytes that came behind the header.
func (s *stream) readProxyHeader() (received []byte, ok bool) {
	buffer := make([]byte, 256)
	for s.awaitsProxy {
		count, err := io.ReadAtLeast(s.raw, buffer, 1)
		if err != nil {
			return nil, false
		}
		s.locked(func() { received, ok = s.takeProxyHeader(append(received, buffer[:count]...)) })
		if !ok {
			return nil, false
		}
	}
	return received, true
}
