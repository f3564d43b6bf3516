package upstream

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/gorilla/websocket"
)

const (
	// ChunkSize bytes are written at a time, and about as many are buffered behind them.
	ChunkSize = 32 << 10
	// closeTimeout is the time for the last reads and writes of a connection that is closing.
	closeTimeout = 500 * time.Millisecond
)

// The causes of a connection's end that callers test for.
var (
	ErrClosedByUpstream = errors.New("the upstream closed the connection")
	ErrIdleTimeout      = errors.New("the link was silent")
)

// Conn is a byte stream to the upstream, for one reader and any number of writers.
// A goroutine coalesces their writes into few system calls. The connection fails
// after idleTimeout without a read or a full chunk written.
type Conn struct {
	Endpoint    *Endpoint
	Credentials Credentials
	// MarkReady is set by the uplink. The client calls it once messages can flow.
	MarkReady func()

	// ctx ends with the connection, and its cause is the first failure.
	ctx    context.Context
	cancel context.CancelCauseFunc

	stream        io.ReadWriter
	idleTimeout   time.Duration
	idleTimer     *time.Timer
	chunksWritten atomic.Uint64

	mu        sync.Mutex // guards pending and isClosing
	changed   sync.Cond
	pending   []byte
	isClosing bool
}

// Dial connects to endpoint. The connection fails closeTimeout after shutdown ends.
func Dial(shutdown context.Context, endpoint *Endpoint, credentials Credentials, idleTimeout time.Duration) (*Conn, error) {
	c := &Conn{Endpoint: endpoint, Credentials: credentials, idleTimeout: idleTimeout}
	c.changed.L = &c.mu
	c.ctx, c.cancel = context.WithCancelCause(context.Background())
	c.idleTimer = time.AfterFunc(idleTimeout, func() { c.cancel(fmt.Errorf("%w for %v", ErrIdleTimeout, idleTimeout)) })
	unregister := context.AfterFunc(shutdown, c.StartCloseTimer)
	context.AfterFunc(c.ctx, func() {
		unregister()
		c.idleTimer.Stop()
		c.mu.Lock()
		defer c.mu.Unlock()
		c.changed.Broadcast()
	})
	if err := c.openStream(); err != nil {
		c.Fail(err)
		return nil, c.Err()
	}
	go c.runWriter()
	return c, nil
}

func (c *Conn) openStream() error {
	socket, err := (&net.Dialer{KeepAlive: -1}).DialContext(c.ctx, "tcp", c.Endpoint.url.Host)
	if err != nil {
		return err
	}
	context.AfterFunc(c.ctx, func() { socket.Close() })
	switch {
	case c.Endpoint.isWebSocket():
		dialer := websocket.Dialer{
			Subprotocols: []string{"mqtt"}, TLSClientConfig: c.Credentials.TLS,
			NetDial: func(string, string) (net.Conn, error) { return socket, nil },
		}
		webSocket, response, err := dialer.Dial(c.Endpoint.url.String(), nil)
		if errors.Is(err, websocket.ErrBadHandshake) {
			return fmt.Errorf("%w: HTTP status %d", err, response.StatusCode)
		}
		c.stream = webSocketStream{websocket.JoinMessages(webSocket, ""), webSocket}
		return err
	case c.Endpoint.isTLS():
		tlsConn := tls.Client(socket, c.Credentials.TLS)
		c.stream = tlsConn
		return tlsConn.Handshake()
	default:
		c.stream = socket
		return nil
	}
}

type webSocketStream struct {
	io.Reader
	conn *websocket.Conn
}

func (s webSocketStream) Write(p []byte) (int, error) {
	return len(p), s.conn.WriteMessage(websocket.BinaryMessage, p)
}

// Fail ends the connection. Err keeps the first cause.
func (c *Conn) Fail(cause error) { c.cancel(cause) }

// Done is closed when the connection has ended.
func (c *Conn) Done() <-chan struct{} { return c.ctx.Done() }

// Err returns why the connection has ended, or nil.
func (c *Conn) Err() error { return context.Cause(c.ctx) }

// StartCloseTimer makes the connection fail after closeTimeout, which bounds a closing handshake.
func (c *Conn) StartCloseTimer() { time.AfterFunc(closeTimeout, func() { c.cancel(net.ErrClosed) }) }

// ChunksWritten counts full chunks. On a slow link they are the only sign of
// progress while a large message is being written.
func (c *Conn) ChunksWritten() uint64 { return c.chunksWritten.Load() }

func (c *Conn) resetIdleTimer() { c.idleTimer.Reset(c.idleTimeout) }

func (c *Conn) Read(p []byte) (int, error) {
	n, err := c.stream.Read(p)
	if err != nil {
		c.Fail(classifyStreamError(err))
		return n, c.Err()
	}
	c.resetIdleTimer()
	return n, nil
}

// classifyStreamError wraps all but timeouts in ErrClosedByUpstream: a close with
// unread data arrives as a reset, a TLS alert or a WebSocket error instead of EOF.
func classifyStreamError(err error) error {
	if netErr, ok := errors.AsType[net.Error](err); ok && netErr.Timeout() {
		return err
	}
	if errors.Is(err, io.EOF) {
		return ErrClosedByUpstream
	}
	return fmt.Errorf("%w: %w", ErrClosedByUpstream, err)
}

// Write buffers p atomically with respect to other writers.
func (c *Conn) Write(p []byte) (int, error) {
	// Acknowledgements and pings get a larger buffer, so that they do not block
	// behind a large message.
	const maxControlPacketSize = 32
	bufferLimit := ChunkSize
	if len(p) <= maxControlPacketSize {
		bufferLimit = 64 * ChunkSize
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	for len(c.pending) >= bufferLimit && c.ctx.Err() == nil {
		c.changed.Wait()
	}
	if c.ctx.Err() != nil {
		return 0, c.Err()
	}
	c.pending = append(c.pending, p...)
	c.changed.Broadcast()
	return len(p), nil
}

func (c *Conn) runWriter() {
	for batch := c.swapBuffers(nil); len(batch) > 0; batch = c.swapBuffers(batch) {
		for rest := batch; len(rest) > 0; {
			n, err := c.stream.Write(rest[:min(len(rest), ChunkSize)])
			if err != nil {
				// The reader may still get the upstream's reason for closing.
				time.AfterFunc(closeTimeout, func() { c.Fail(classifyStreamError(err)) })
				return
			}
			rest = rest[n:]
			if n == ChunkSize {
				c.chunksWritten.Add(1)
				c.resetIdleTimer()
			}
		}
	}
	c.Fail(net.ErrClosed)
}

// swapBuffers waits for pending bytes and returns them. The writers reuse the buffer written.
func (c *Conn) swapBuffers(written []byte) []byte {
	if cap(written) > 4*ChunkSize {
		written = nil
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	for len(c.pending) == 0 && !c.isClosing && c.ctx.Err() == nil {
		c.changed.Wait()
	}
	batch := c.pending
	c.pending = written[:0]
	c.changed.Broadcast()
	return batch
}

// Close writes the pending bytes within closeTimeout, and ends the connection.
func (c *Conn) Close() error {
	c.StartCloseTimer()
	c.mu.Lock()
	c.isClosing = true
	c.changed.Broadcast()
	c.mu.Unlock()
	<-c.ctx.Done()
	return nil
}
