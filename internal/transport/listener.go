package transport

import (
	"errors"
	"io"
	"net"
	"net/netip"
	"slices"
	"time"
)

// acceptRetryDelay follows a failed accept, so that the listener does not spin while the
// process is out of descriptors.
const acceptRetryDelay = 100 * time.Millisecond

// Options are one listener's settings. The zero value is plain TCP.
type Options struct {
	// Proxies are the peers that must begin with a PROXY header, of version 1 or
	// 2. Any other peer is an ordinary client.
	Proxies []netip.Prefix
	// Certificates, if set, turn on TLS 1.2 and 1.3.
	Certificates *Certificates
	// MaxRecordSize caps the payload of each TLS record sent, for devices with
	// small buffers. Zero means TLS's own 16 KiB. It cannot cover the record in
	// which TLS 1.3 sends the certificate chain.
	MaxRecordSize int
	// LegacyCiphers also allows AES-CBC and RSA key exchange in TLS 1.2.
	LegacyCiphers bool
	// Upgrader, if set, adds a layer such as WebSocket, inside any TLS.
	Upgrader Upgrader
}

type listener struct {
	Options
	protocol Protocol
}

func (ln *listener) isProxy(peer netip.Addr) bool {
	return slices.ContainsFunc(ln.Proxies, func(p netip.Prefix) bool { return p.Contains(peer) })
}

// Listen serves a protocol on a TCP address, given as host:port, until Shutdown.
// It returns the bound address.
func (s *Server) Listen(address string, protocol Protocol, options Options) (netip.AddrPort, error) {
	ln, err := ListenTCP(address, s.rateLimitedLog)
	if err != nil {
		return netip.AddrPort{}, err
	}
	bound := packNetAddr(ln.Addr()).Unpack()
	return bound, s.serveNative(ln, &listener{options, protocol})
}

// Serve serves a protocol on any listener, with a goroutine per connection. It
// returns at once, and Shutdown closes the listener.
func (s *Server) Serve(ln net.Listener, protocol Protocol, options Options) error {
	from := &listener{options, protocol}
	return s.startAccepting(ln, func() error {
		conn, err := ln.Accept()
		if err == nil {
			_ = s.admitStream(conn, from) // admit logs a refusal
		}
		return err
	})
}

// ServeConn is like Serve for one connection, which it closes if it fails.
func (s *Server) ServeConn(conn net.Conn, protocol Protocol, options Options) error {
	return s.admitStream(conn, &listener{options, protocol})
}

// startAccepting calls accept until ln is closed.
func (s *Server) startAccepting(ln io.Closer, accept func() error) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.isStopping() {
		return errors.Join(ErrServerClosed, ln.Close())
	}
	s.listeners = append(s.listeners, ln)
	s.goroutines.Go(func() {
		for {
			err := accept()
			if s.isStopping() || errors.Is(err, net.ErrClosed) {
				return
			}
			if err != nil {
				s.rateLimitedLog.Error().Err(err).Msg("cannot accept connections")
				time.Sleep(acceptRetryDelay)
			}
		}
	})
	return nil
}

// packNetAddr returns the zero Address if addr is not a TCP address.
func packNetAddr(addr net.Addr) Address {
	if tcp, ok := addr.(*net.TCPAddr); ok {
		return PackAddress(tcp.AddrPort())
	}
	return Address{}
}
