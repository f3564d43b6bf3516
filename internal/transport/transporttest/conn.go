package transporttest

import (
	"bytes"
	"io"
	"net"
	"net/netip"
	"os"
	"sync"
	"time"
)

// BufferSize is how many unread bytes each direction holds before Write blocks.
const BufferSize = 64 << 10

// Conn is one end of a connection in memory.
type Conn struct {
	in, out       *pipeBuffer
	local, remote net.Addr
}

// Pipe returns the two ends of a connection from the given client address.
func Pipe(clientAddr netip.AddrPort) (client, server *Conn) {
	up, down, addr := newPipeBuffer(), newPipeBuffer(), net.TCPAddrFromAddrPort(clientAddr)
	return &Conn{down, up, addr, serverAddr}, &Conn{up, down, serverAddr, addr}
}

// pipeBuffer is one direction of a connection.
type pipeBuffer struct {
	mu             sync.Mutex
	changed        sync.Cond
	data           bytes.Buffer
	reader, writer pipeEnd
}

type pipeEnd struct {
	closed   bool
	deadline time.Time
}

func newPipeBuffer() *pipeBuffer {
	f := new(pipeBuffer)
	f.changed.L = &f.mu
	return f
}

func (f *pipeBuffer) update(change func()) {
	f.mu.Lock()
	defer f.mu.Unlock()
	change()
	f.changed.Broadcast()
}

// waitUntil blocks until ready returns true, e is closed or its deadline passes. It
// requires f.mu.
func (f *pipeBuffer) waitUntil(e *pipeEnd, ready func() bool) error {
	for {
		switch {
		case e.closed:
			return net.ErrClosed
		case !e.deadline.IsZero() && !time.Now().Before(e.deadline):
			return os.ErrDeadlineExceeded
		case ready():
			f.changed.Broadcast()
			return nil
		case e.deadline.IsZero():
			f.changed.Wait()
		default:
			timer := time.AfterFunc(time.Until(e.deadline), func() { f.update(func() {}) })
			f.changed.Wait()
			timer.Stop()
		}
	}
}

// Read waits for bytes, and returns io.EOF after the peer's last.
func (c *Conn) Read(p []byte) (int, error) {
	f := c.in
	f.mu.Lock()
	defer f.mu.Unlock()
	if err := f.waitUntil(&f.reader, func() bool { return f.data.Len() > 0 || f.writer.closed }); err != nil {
		return 0, err
	}
	return f.data.Read(p)
}

// Write blocks while the buffer is full.
func (c *Conn) Write(p []byte) (n int, err error) {
	f := c.out
	f.mu.Lock()
	defer f.mu.Unlock()
	for n < len(p) {
		if err := f.waitUntil(&f.writer, func() bool { return f.data.Len() < BufferSize || f.reader.closed }); err != nil {
			return n, err
		}
		if f.reader.closed {
			return n, io.ErrClosedPipe
		}
		chunk := p[n:min(len(p), n+BufferSize-f.data.Len())]
		f.data.Write(chunk)
		n += len(chunk)
	}
	return n, nil
}

// Buffered returns how many bytes Read can return without waiting.
func (c *Conn) Buffered() int {
	c.in.mu.Lock()
	defer c.in.mu.Unlock()
	return c.in.data.Len()
}

// CloseWrite ends the output. The peer can still read what was written.
func (c *Conn) CloseWrite() error {
	c.out.update(func() { c.out.writer.closed = true })
	return nil
}

// Close ends both directions.
func (c *Conn) Close() error {
	c.in.update(func() { c.in.reader.closed = true })
	return c.CloseWrite()
}

// LocalAddr returns this end's address, a *net.TCPAddr.
func (c *Conn) LocalAddr() net.Addr { return c.local }

// RemoteAddr returns the other end's address, a *net.TCPAddr.
func (c *Conn) RemoteAddr() net.Addr { return c.remote }

// SetDeadline sets both deadlines.
func (c *Conn) SetDeadline(t time.Time) error {
	_ = c.SetReadDeadline(t)
	return c.SetWriteDeadline(t)
}

// SetReadDeadline bounds current and future calls of Read.
func (c *Conn) SetReadDeadline(t time.Time) error {
	c.in.update(func() { c.in.reader.deadline = t })
	return nil
}

// SetWriteDeadline bounds current and future calls of Write.
func (c *Conn) SetWriteDeadline(t time.Time) error {
	c.out.update(func() { c.out.writer.deadline = t })
	return nil
}
