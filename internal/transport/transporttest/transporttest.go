// Package transporttest provides in-memory connections that buffer like TCP and
// work under testing/synctest, and certificates for tests. Hand a [Listener] to
// [transport.Server.Serve].
package transporttest

import (
	"net"
	"net/netip"
	"sync"
)

// Loopback is the client address that Dial uses.
var Loopback = netip.MustParseAddrPort("127.0.0.1:50000")

var serverAddr = net.TCPAddrFromAddrPort(netip.MustParseAddrPort("127.0.0.1:1883"))

// Listener is a net.Listener in memory.
type Listener struct {
	conns  chan net.Conn
	closed chan struct{}
	once   sync.Once
}

// NewListener returns an open listener.
func NewListener() *Listener {
	return &Listener{conns: make(chan net.Conn), closed: make(chan struct{})}
}

// Dial connects from [Loopback].
func (l *Listener) Dial() *Conn { return l.DialFrom(Loopback) }

// DialFrom connects from the given address. If the listener is closed, so is the
// far end of the connection.
func (l *Listener) DialFrom(remote netip.AddrPort) *Conn {
	client, server := Pipe(remote)
	select {
	case l.conns <- server:
	case <-l.closed:
		_ = server.Close()
	}
	return client
}

// Accept waits for a client.
func (l *Listener) Accept() (net.Conn, error) {
	select {
	case conn := <-l.conns:
		return conn, nil
	case <-l.closed:
		return nil, net.ErrClosed
	}
}

// Close ends Accept.
func (l *Listener) Close() error {
	l.once.Do(func() { close(l.closed) })
	return nil
}

// Addr returns an address on loopback.
func (l *Listener) Addr() net.Addr { return serverAddr }
