// Package uplinktest puts an unreliable link between an uplink and its upstream.
package uplinktest

import (
	"bytes"
	"net"
	"sync"
	"testing"
	"time"
)

// Proxy relays connections from its own loopback port to a target.
type Proxy struct {
	listener net.Listener
	target   string
	delay    time.Duration

	mu    sync.Mutex
	state state
	links map[*link]struct{}
}

type state uint8

const (
	stateOpen state = iota
	stateCut
	stateBlackHole
)

// link is one relayed connection.
type link struct {
	client, server net.Conn
	// isBlackHoled discards all data and closes, permanently, as when a NAT router has
	// dropped the connection's mapping. Proxy.mu guards it.
	isBlackHoled bool
}

// NewProxy relays to a host:port, with a round-trip time, until the test ends.
func NewProxy(t testing.TB, target string, roundTrip time.Duration) *Proxy {
	t.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	p := &Proxy{listener: listener, target: target, delay: roundTrip / 2, links: map[*link]struct{}{}}
	t.Cleanup(func() {
		listener.Close()
		p.Cut()
	})
	go func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			p.startRelays(conn)
		}
	}()
	return p
}

// Address returns the proxy's host:port.
func (p *Proxy) Address() string { return p.listener.Addr().String() }

// Cut closes all connections, and new ones until Restore.
func (p *Proxy) Cut() {
	p.setState(stateCut, func(l *link) {
		l.client.Close()
		l.server.Close()
		delete(p.links, l)
	})
}

// BlackHole discards the traffic of all connections, and of new ones until Restore.
func (p *Proxy) BlackHole() { p.setState(stateBlackHole, func(l *link) { l.isBlackHoled = true }) }

// Restore relays new connections again.
func (p *Proxy) Restore() { p.setState(stateOpen, func(*link) {}) }

func (p *Proxy) setState(s state, updateLink func(*link)) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.state = s
	for l := range p.links {
		updateLink(l)
	}
}

func (p *Proxy) startRelays(client net.Conn) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.state == stateCut {
		client.Close()
		return
	}
	server, err := net.Dial("tcp", p.target)
	if err != nil {
		client.Close()
		return
	}
	l := &link{client, server, p.state == stateBlackHole}
	p.links[l] = struct{}{}
	go p.runRelay(l, client, server)
	go p.runRelay(l, server, client)
}

func (p *Proxy) isBlackHoled(l *link) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return l.isBlackHoled
}

func (p *Proxy) runRelay(l *link, from, to net.Conn) {
	type segment struct {
		data      []byte
		deliverAt time.Time
	}
	inTransit := make(chan segment, 4096)
	go func() {
		defer close(inTransit)
		for buffer := make([]byte, 64<<10); ; {
			n, err := from.Read(buffer)
			if err != nil {
				return
			}
			inTransit <- segment{bytes.Clone(buffer[:n]), time.Now().Add(p.delay)}
		}
	}()
	for s := range inTransit {
		time.Sleep(time.Until(s.deliverAt))
		if !p.isBlackHoled(l) {
			_, _ = to.Write(s.data) // the other direction sees the failure
		}
	}
	if !p.isBlackHoled(l) {
		to.Close()
	}
}
