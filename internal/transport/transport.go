// Package transport moves bytes between sockets and protocol handlers.
//
// A [Server] distributes connections over one event loop per core. A loop runs in
// rounds: it reads each ready socket once and passes the input to its [Handler], runs
// timers and wake-ups, and then writes once to each connection that has output. An idle
// connection has no goroutine, buffer or runtime timer.
//
// On Linux the loops wait on epoll. On other systems, and for [Server.Serve], a
// goroutine per connection presents a net.Conn to the same loops as a non-blocking
// socket.
//
// The caller may hold any of its locks when it takes a connection's output lock. Only
// this package's locks are taken under that lock.
package transport

import (
	"errors"

	"github.com/wrenmq/wrenmq/internal/clock"
)

// Protocol serves the connections of a listener.
type Protocol interface {
	// Accept runs on the connection's loop, after the PROXY, TLS and WebSocket
	// handshakes.
	Accept(c *Conn, now clock.Time) Handler
}

// Handler implements a protocol for one connection. Its methods run on the connection's
// loop, one at a time and never from within a [Conn] method. They must not block.
type Handler interface {
	// Receive consumes a prefix of in, which is valid only during the call. The remainder is
	// buffered and passed again when more bytes arrive.
	Receive(in []byte, now clock.Time) (consumed int)
	// Wake is called after one or more calls of [Conn.Wake], and when the output of a
	// [Conn.Congested] connection has drained.
	Wake(now clock.Time)
	// Timeout reports that the deadline has passed, which clears it.
	Timeout(now clock.Time)
	// Shutdown reports that the server is stopping. The handler sends its protocol's
	// disconnect message and calls Close.
	Shutdown(now clock.Time)
	// Closed is the last call, made exactly once. cause is nil after [Conn.Close], and
	// io.EOF if the peer closed the connection normally.
	Closed(cause error, now clock.Time)
}

// Causes that [Handler.Closed] receives when the server closes a connection.
var (
	ErrStalled      = errors.New("incomplete packet: no input within stall_timeout")
	ErrOverBudget   = errors.New("buffer_budget exceeded, and this connection had the largest buffers")
	ErrServerClosed = errors.New("the server is stopping")
)
