package server

import (
	"crypto/tls"
	"fmt"
	"log"
	"net"
	"net/http"
	"net/netip"
	"time"

	"github.com/wrenmq/wrenmq/internal/transport"
	"github.com/wrenmq/wrenmq/server/config"
	"github.com/wrenmq/wrenmq/server/management/console"
	"github.com/wrenmq/wrenmq/server/management/metrics"
)

// openHTTP opens the management and metrics listeners. It serves none until all are
// bound, because request handlers read s.listening without a lock.
func (s *Server) openHTTP() error {
	handlers := map[config.Protocol]http.Handler{
		config.HTTP:    s.Admin.ForUsers(console.Handler()),
		config.Metrics: metrics.Handler(s.Admin),
	}
	var servers []func() error
	for _, l := range s.settings.ActiveListeners() {
		handler := handlers[l.Protocol]
		if handler == nil {
			continue
		}
		ln, err := s.listenHTTP(l)
		if err != nil {
			return fmt.Errorf("%s listener: %w", l.Protocol, err)
		}
		server := &http.Server{
			Handler: handler, ErrorLog: log.New(s.Monitor.ClientLog, "", 0), MaxHeaderBytes: 64 << 10,
			ReadHeaderTimeout: 10 * time.Second, ReadTimeout: 2 * time.Minute, WriteTimeout: 2 * time.Minute, IdleTimeout: 30 * time.Second,
		}
		trackRequests(server)
		s.onStop(func() { _, _ = server.Close(), ln.Close() })
		servers = append(servers, func() error { return server.Serve(ln) })
	}
	for _, serve := range servers {
		go func() { _ = serve() }() // returns only after Close
	}
	return nil
}

func (s *Server) listenHTTP(l config.Listener) (net.Listener, error) {
	tcpListener, err := transport.ListenTCP(l.Address, s.Monitor.Log)
	if err != nil {
		return nil, err
	}
	ln := newEvictingListener(tcpListener)
	address := ln.Addr().(*net.TCPAddr).AddrPort()
	bound := boundListener{l, netip.AddrPortFrom(address.Addr().Unmap(), address.Port())}
	s.listeners = append(s.listeners, bound)
	if !s.servesHTTPS(bound) {
		return ln, nil
	}
	tlsConfig, err := s.loadManagementTLS()
	if err != nil {
		_ = ln.Close()
		return nil, err
	}
	return tls.NewListener(ln, tlsConfig), nil
}
