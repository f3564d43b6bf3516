//go:build !linux

package transport

import (
	"net"
	"syscall"
)

// enableFreeBind is nil: only Linux binds an address that no interface has.
var enableFreeBind func(network, address string, socket syscall.RawConn) error

var newNativeDriver = newStreamDriver

func (s *Server) serveNative(ln *net.TCPListener, from *listener) error {
	return s.Serve(ln, from.protocol, from.Options)
}
