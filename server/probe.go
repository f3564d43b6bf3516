package server

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"time"

	"github.com/wrenmq/wrenmq/internal/transport"
)

// HealthPath is the path of the health check on the control socket.
const HealthPath = "/health"

// Probe is the liveness check. It returns nil once every MQTT and AMQP listener has
// served a connection, every event loop has run, and the journal has synced its pending
// changes. If the broker is deadlocked, it returns an error when ctx ends. A failing
// disk does not fail it, because consumers still work and a restart would not repair the
// disk.
func (s *Server) Probe(ctx context.Context) error {
	for _, l := range s.listeners {
		if !l.Protocol.IsMQTT() && !l.Protocol.IsAMQP() {
			continue
		}
		// A restart would not bring back an address that the machine has lost.
		if err := probeListener(ctx, l.address); err != nil && !transport.IsAddressUnavailable(err) {
			return fmt.Errorf("the %s listener does not answer: %w", l.Protocol, err)
		}
	}
	if err := s.Transport.Ping(ctx); err != nil {
		return fmt.Errorf("an event loop does not respond: %w", err)
	}
	const pollInterval = 20 * time.Millisecond
	for at := s.Store.LastDurablePosition(); !s.Store.Synced(at) && s.Admin.Ready() == nil; {
		select {
		case <-time.After(pollInterval):
		case <-ctx.Done():
			return fmt.Errorf("the journal does not sync: %w", ctx.Err())
		}
	}
	return nil
}

// probeListener connects, sends nothing and waits for the broker to close. The kernel
// completes a TCP handshake by itself, but only a running event loop closes the
// connection.
func probeListener(ctx context.Context, address netip.AddrPort) error {
	target := net.TCPAddrFromAddrPort(address)
	if target.IP.IsUnspecified() { // such a listener takes IPv4 too, and IPv6 may be off
		target.IP = net.IPv4(127, 0, 0, 1)
	}
	// With the target as its source, the dial fails at once if the address is not
	// local, and never reaches another host that has been given it.
	dialer := net.Dialer{LocalAddr: &net.TCPAddr{IP: target.IP, Zone: target.Zone}}
	conn, err := dialer.DialContext(ctx, "tcp", target.String())
	if err != nil {
		return err
	}
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
	// A reset also shows that the loop runs, so these errors are ignored.
	_ = conn.(*net.TCPConn).CloseWrite()
	_, _ = io.Copy(io.Discard, conn)
	return ctx.Err()
}

// healthTimeout is shorter than the timeout of `wrenmq healthcheck`, so that the command
// receives the cause of a failure.
const healthTimeout = 8 * time.Second

func (s *Server) serveHealth(w http.ResponseWriter, r *http.Request) {
	ctx, cancel := context.WithTimeout(r.Context(), healthTimeout)
	defer cancel()
	if err := errors.Join(s.Probe(ctx), s.Admin.Ready()); err != nil {
		http.Error(w, err.Error(), http.StatusServiceUnavailable)
	}
}
