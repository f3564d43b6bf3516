package server

import (
	"fmt"
	"log"
	"net/http"
	"net/netip"
	"path/filepath"

	"github.com/wrenmq/wrenmq/internal/store"
	"github.com/wrenmq/wrenmq/internal/transport"
	"github.com/wrenmq/wrenmq/mqtt"
	"github.com/wrenmq/wrenmq/server/config"
	"github.com/wrenmq/wrenmq/server/control"
	"github.com/wrenmq/wrenmq/websocket"
)

// boundListener is a listener and its bound address.
type boundListener struct {
	config.Listener
	address netip.AddrPort
}

// Address returns where the first listener of a protocol is bound.
func (s *Server) Address(p config.Protocol) netip.AddrPort {
	for _, l := range s.listeners {
		if l.Protocol == p {
			return l.address
		}
	}
	return netip.AddrPort{}
}

func (s *Server) openListeners() error {
	for _, l := range s.settings.ActiveListeners() {
		if !l.Protocol.IsMQTT() && !l.Protocol.IsAMQP() {
			continue
		}
		address, err := s.openListener(l)
		if err != nil {
			return fmt.Errorf("%s listener: %w", l.Protocol, err)
		}
		s.listeners = append(s.listeners, boundListener{l, address})
	}
	return nil
}

func (s *Server) openListener(l config.Listener) (address netip.AddrPort, err error) {
	o := transport.Options{Proxies: l.Proxies, MaxRecordSize: int(l.MaxTLSRecord), LegacyCiphers: l.LegacyCiphers}
	if l.Protocol.TLS() {
		if o.Certificates, err = s.loadCertificates(l.RequireClientCert); err != nil {
			return address, err
		}
	}
	if l.Protocol.WebSocket() {
		o.Upgrader = websocket.NewUpgrader(websocket.Options{Subprotocols: []string{"mqtt", "mqttv3.1"}, AllowedOrigins: l.AllowedOrigins})
	}
	if l.Protocol.IsAMQP() {
		return s.Transport.Listen(l.Address, s.AMQP, o)
	}
	return s.Transport.Listen(l.Address, s.MQTT.Protocol(mqtt.ListenerOptions{VHost: l.VirtualHost, AnonymousUser: l.AnonymousUser}), o)
}

// loadCertificates returns the set for listeners that do, or do not, require
// client certificates. Each has ticket keys of its own, so that a session from
// a listener without that requirement cannot be resumed on one with it.
func (s *Server) loadCertificates(required bool) (*transport.Certificates, error) {
	if c := s.certificates[required]; c != nil {
		return c, nil
	}
	tickets := store.TicketKeyFilePrefix
	if required {
		tickets += "-mutual"
	}
	o := getCertificateOptions(s.settings)
	o.RequireClientCert, o.TicketKeyFile = required, filepath.Join(s.settings.DataDir, tickets)
	c, err := transport.LoadCertificates(o, s.Monitor.Log)
	if err != nil {
		return nil, err
	}
	if s.certificates == nil {
		s.certificates = map[bool]*transport.Certificates{}
	}
	s.certificates[required] = c
	return c, nil
}

func (s *Server) openControl() error {
	ln, err := control.Listen(s.settings.DataDir)
	if err != nil {
		return fmt.Errorf("control socket: %w", err)
	}
	s.control.HandleFunc("GET "+BackupPath, s.serveBackup)
	s.control.HandleFunc("GET "+HealthPath, s.serveHealth)
	server := &http.Server{Handler: s.control, ErrorLog: log.New(s.Monitor.ClientLog, "", 0)}
	go func() { _ = server.Serve(ln) }() // returns only after Close
	s.onStop(func() { _ = server.Close() })
	return nil
}
