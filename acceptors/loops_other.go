//go:build !linux || poll_opt

package acceptors

import "net"

// loops do not exist here, so the goroutine driver serves every connection.
// gnet's build tag poll_opt changes the poller's API that they rely on.
type loops struct{}

func startLoops(*Server) (*loops, error)         { return &loops{}, nil }
func (*loops) take(*acceptor, *net.TCPConn) bool { return false }
func (*loops) descriptors() int                  { return 0 }
func (*loops) probes() map[string]func()         { return nil }
func (*loops) stop()                             {}
