package transport_test

import (
	"bytes"
	"context"
	"errors"
	"io"
	"math/rand/v2"
	"net"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/rs/zerolog"

	"github.com/wrenmq/wrenmq/internal/clock"
	"github.com/wrenmq/wrenmq/internal/must"
	"github.com/wrenmq/wrenmq/internal/transport"
	"github.com/wrenmq/wrenmq/internal/transport/transporttest"
)

// testTimeout is the deadline of every client connection, so that a bug fails a test
// instead of hanging it.
const testTimeout = 5 * time.Minute

// scriptedProtocol is a protocol whose callbacks a test sets. By default it echoes.
type scriptedProtocol struct {
	accept   func(p *serverConn, now clock.Time)
	receive  func(p *serverConn, in []byte, now clock.Time) int
	wake     func(p *serverConn)
	shutdown func(p *serverConn)
	accepted chan *serverConn
}

// serverConn is the server's side of a connection.
type serverConn struct {
	*transport.Conn
	protocol *scriptedProtocol
	tasks    chan func()
	closed   chan error
}

func (s *scriptedProtocol) Accept(c *transport.Conn, now clock.Time) transport.Handler {
	p := &serverConn{c, s, make(chan func(), 1), make(chan error, 1)}
	if s.accept != nil {
		s.accept(p, now)
	}
	s.accepted <- p
	return handler{p}
}

func (p *serverConn) send(data []byte) { p.EndWrite(append(p.BeginWrite(), data...)) }

// runOnLoop runs a function on the connection's loop.
func (p *serverConn) runOnLoop(task func()) {
	p.tasks <- task
	p.Wake()
}

func (p *serverConn) expectClosed(t testing.TB, expected error) {
	t.Helper()
	if cause := must.Receive(t, p.closed); !errors.Is(cause, expected) {
		t.Fatalf("closed with %v, expected %v", cause, expected)
	}
}

type handler struct{ p *serverConn }

func (h handler) Receive(in []byte, now clock.Time) int {
	if h.p.protocol.receive != nil {
		return h.p.protocol.receive(h.p, in, now)
	}
	h.p.send(in)
	return len(in)
}

func (h handler) Wake(clock.Time) {
	select {
	case task := <-h.p.tasks:
		task()
	default:
	}
	if h.p.protocol.wake != nil {
		h.p.protocol.wake(h.p)
	}
}

func (h handler) Timeout(clock.Time) { h.p.send([]byte("timeout")) }

func (h handler) Shutdown(clock.Time) {
	if h.p.protocol.shutdown != nil {
		h.p.protocol.shutdown(h.p)
		return
	}
	h.p.send([]byte("shutdown"))
	h.p.Close()
}

func (h handler) Closed(cause error, _ clock.Time) {
	h.p.closed <- cause
	close(h.p.closed) // a second call panics
}

// fixture is a server with one listener.
type fixture struct {
	scriptedProtocol
	limits  transport.Limits
	options transport.Options
	tables  func() int

	t      testing.TB
	driver string
	clock  *clock.Clock
	server *transport.Server
	log    logBuffer
	open   func() (net.Conn, error)
	memory *transporttest.Listener
}

// runOnSockets runs a test over loopback, on each driver.
func runOnSockets(t *testing.T, test func(t *testing.T, r *fixture)) {
	for _, driver := range []string{"native", "portable"} {
		t.Run(driver, func(t *testing.T) { test(t, &fixture{t: t, driver: driver}) })
	}
}

// runInMemory runs a test in fake time.
func runInMemory(t *testing.T, test func(t *testing.T, r *fixture)) {
	synctest.Test(t, func(t *testing.T) { test(t, &fixture{t: t, driver: "memory"}) })
}

func runOnAllDrivers(t *testing.T, test func(t *testing.T, r *fixture)) {
	runOnSockets(t, test)
	t.Run("memory", func(t *testing.T) { runInMemory(t, test) })
}

func (r *fixture) start() {
	r.accepted = make(chan *serverConn, 1024)
	r.serve(&r.scriptedProtocol)
}

func (r *fixture) serve(protocol transport.Protocol) {
	r.clock = clock.New(1)
	r.server = transport.New(r.clock, zerolog.New(&r.log), r.limits)
	r.server.CountTableDescriptors = r.tables
	r.t.Cleanup(func() { must.NoError(r.t, r.server.Shutdown(context.Background())) })
	var address string
	r.open = func() (net.Conn, error) { return net.Dial("tcp", address) }
	switch r.driver {
	case "native":
		bound, err := r.server.Listen("127.0.0.1:0", protocol, r.options)
		must.NoError(r.t, err)
		address = bound.String()
	case "portable":
		ln, err := net.Listen("tcp", "127.0.0.1:0")
		must.NoError(r.t, err)
		must.NoError(r.t, r.server.Serve(ln, protocol, r.options))
		address = ln.Addr().String()
	default:
		r.memory = transporttest.NewListener()
		must.NoError(r.t, r.server.Serve(r.memory, protocol, r.options))
		r.open = func() (net.Conn, error) { return r.memory.Dial(), nil }
	}
}

func (r *fixture) dial() net.Conn {
	r.t.Helper()
	conn, err := r.open()
	must.NoError(r.t, err)
	must.NoError(r.t, conn.SetDeadline(time.Now().Add(testTimeout)))
	r.t.Cleanup(func() { conn.Close() })
	return conn
}

func (r *fixture) connect() (net.Conn, *serverConn) {
	r.t.Helper()
	return r.dial(), must.Receive(r.t, r.accepted)
}

func (r *fixture) expectLogged(parts ...string) {
	r.t.Helper()
	for _, part := range parts {
		if !strings.Contains(r.log.String(), part) {
			r.t.Errorf("the log lacks %q:\n%s", part, &r.log)
		}
	}
}

type logBuffer struct {
	mu   sync.Mutex
	text bytes.Buffer
}

func (b *logBuffer) Write(p []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.text.Write(p)
}

func (b *logBuffer) String() string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.text.String()
}

func writeBytes[T string | []byte](t testing.TB, w io.Writer, data T) {
	t.Helper()
	_, err := w.Write([]byte(data))
	must.NoError(t, err)
}

func expectBytes[T string | []byte](t testing.TB, r io.Reader, expected T) {
	t.Helper()
	actual := make([]byte, len(expected))
	if n, err := io.ReadFull(r, actual); err != nil || !bytes.Equal(actual, []byte(expected)) {
		t.Fatalf("read %d bytes %.40q (%v), expected %d bytes %.40q", n, actual[:n], err, len(expected), expected)
	}
}

func expectEOF(t testing.TB, r io.Reader) {
	t.Helper()
	if rest, err := io.ReadAll(r); err != nil || len(rest) > 0 {
		t.Fatalf("read %.40q (%v), expected a clean end", rest, err)
	}
}

func randomBytes(size int) []byte {
	data := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{}).Read(data)
	return data
}

// echoProtocol is a protocol that keeps nothing per connection.
type echoProtocol struct{ *transport.Conn }

func (echoProtocol) Accept(c *transport.Conn, now clock.Time) transport.Handler {
	c.SetDeadline(now.Add(time.Hour))
	return echoProtocol{c}
}

func (e echoProtocol) Receive(in []byte, _ clock.Time) int {
	e.EndWrite(append(e.BeginWrite(), in...))
	return len(in)
}

func (echoProtocol) Wake(clock.Time)          {}
func (echoProtocol) Timeout(clock.Time)       {}
func (e echoProtocol) Shutdown(clock.Time)    { e.Close() }
func (echoProtocol) Closed(error, clock.Time) {}

// byteByByteConn writes one byte at a time, and in fake time lets each arrive alone.
type byteByByteConn struct{ net.Conn }

func (d byteByByteConn) Write(p []byte) (int, error) {
	for i := range p {
		if _, err := d.Conn.Write(p[i : i+1]); err != nil {
			return i, err
		}
		synctest.Wait()
	}
	return len(p), nil
}
