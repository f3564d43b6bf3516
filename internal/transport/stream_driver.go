package transport

import (
	"errors"
	"net"
	"sync"
	"time"

	"github.com/wrenmq/wrenmq/internal/clock"
	"github.com/wrenmq/wrenmq/internal/pool"
)

// idleReadSize is the buffer size of a stream's reader while the connection is idle.
const idleReadSize = 1 << 10

// streamDriver serves any net.Conn. Goroutines make the blocking calls, and post
// their outcome to the loop.
type streamDriver struct {
	loop    *loop
	streams map[*Conn]*stream
	signal  chan struct{}
}

// stream emulates the kernel's socket buffers for one net.Conn.
type stream struct {
	conn      net.Conn
	isWriting bool // belongs to the loop, like written and writeErr
	written   int
	writeErr  error

	mu            sync.Mutex
	drained       sync.Cond
	input         Buffer
	readErr       error
	isEventPosted bool // a task that handles input and readErr is queued on the loop
	isClosed      bool
}

func newStreamDriver(l *loop) (driver, error) {
	return &streamDriver{loop: l, streams: map[*Conn]*stream{}, signal: make(chan struct{}, 1)}, nil
}

func (s *Server) admitStream(conn net.Conn, from *listener) error {
	c := &Conn{remote: packNetAddr(conn.RemoteAddr()), local: packNetAddr(conn.LocalAddr())}
	st := &stream{conn: conn}
	st.drained.L = &st.mu
	err := s.admitConn(c, from, &s.portable, func() { c.loop.driver.(*streamDriver).streams[c] = st })
	if err != nil {
		return errors.Join(err, conn.Close())
	}
	return nil
}

func (d *streamDriver) run() {
	l := d.loop
	timer := time.NewTimer(0)
	defer timer.Stop()
	setTimer := func(at clock.Time) {
		timer.Stop()
		if at != 0 {
			timer.Reset(l.server.clock.Until(at))
		}
	}
	for l.endRound(); !l.isDone(); l.endRound() {
		if l.trySleep(setTimer) {
			select {
			case <-d.signal:
			case <-timer.C:
			}
			l.markAwake()
		}
	}
}

func (d *streamDriver) interrupt() {
	select {
	case d.signal <- struct{}{}:
	default:
	}
}

func (d *streamDriver) attach(c *Conn) error {
	s := d.streams[c]
	d.loop.server.goroutines.Go(func() {
		for size := idleReadSize; size > 0; {
			size = d.readOnce(c, s, size)
		}
	})
	return nil
}

// readOnce makes one blocking read. It returns the size for the next read, or zero if
// the stream has ended.
func (d *streamDriver) readOnce(c *Conn, s *stream, size int) int {
	buf := pool.Borrow(size)[:size]
	defer pool.Recycle(buf)
	n, err := s.conn.Read(buf)

	s.mu.Lock()
	defer s.mu.Unlock()
	s.input.write(buf[:n])
	s.readErr = err
	d.postReadEvent(c, s)
	for s.input.size() >= readSize && !s.isClosed {
		s.drained.Wait()
	}
	if err != nil || s.isClosed {
		return 0
	}
	return min(max(4*n, idleReadSize), readSize)
}

// postReadEvent posts an event to the loop if s has input or has ended. It requires
// s.mu.
func (d *streamDriver) postReadEvent(c *Conn, s *stream) {
	if s.isEventPosted || s.input.size() == 0 && s.readErr == nil {
		return
	}
	s.isEventPosted = true
	d.loop.postTask(func() {
		events := readable
		s.mu.Lock()
		s.isEventPosted = false
		if s.readErr != nil {
			events |= hangup
		}
		s.mu.Unlock()
		before := c.interest
		d.loop.handleEvents(c, events)
		if c.interest == before && before&readable != 0 {
			d.updateInterest(c) // input may remain
		}
	})
}

func (d *streamDriver) updateInterest(c *Conn) {
	s := d.streams[c]
	s.mu.Lock()
	defer s.mu.Unlock()
	d.postReadEvent(c, s)
}

func (d *streamDriver) read(c *Conn, p []byte) (int, error) {
	s := d.streams[c]
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.input.size() == 0 {
		return 0, s.readErr
	}
	n := copy(p, s.input.Bytes())
	s.input.discard(n)
	s.drained.Signal()
	return n, nil
}

func (d *streamDriver) hasInput(c *Conn) bool {
	s := d.streams[c]
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.input.size() > 0
}

func (d *streamDriver) enableKeepAliveProbes(c *Conn) error {
	conn, ok := d.streams[c].conn.(*net.TCPConn)
	if !ok {
		return nil
	}
	return conn.SetKeepAliveConfig(net.KeepAliveConfig{Enable: true, Idle: keepAliveIdle, Interval: keepAliveInterval, Count: keepAliveCount})
}

// write returns the number of bytes written since its previous call, and starts an
// asynchronous write of the following bytes.
func (d *streamDriver) write(c *Conn, p []byte) (int, error) {
	s := d.streams[c]
	n := s.written
	s.written = 0
	p = p[n:]
	if s.isWriting || s.writeErr != nil || len(p) == 0 {
		return n, s.writeErr
	}
	s.isWriting = true
	p = p[:min(len(p), readSize)]
	chunk := append(pool.Borrow(len(p)), p...)
	d.loop.server.goroutines.Go(func() {
		written, err := s.conn.Write(chunk)
		pool.Recycle(chunk)
		if err != nil {
			// End the reader too. If SetReadDeadline fails, the connection is already closed.
			_ = s.conn.SetReadDeadline(time.Now().Add(hangupTimeout))
		}
		d.loop.postTask(func() {
			s.isWriting = false
			s.written, s.writeErr = written, err
			d.loop.handleEvents(c, writable)
		})
	})
	return n, nil
}

func (d *streamDriver) closeWrite(c *Conn) error {
	if conn, ok := d.streams[c].conn.(interface{ CloseWrite() error }); ok {
		return conn.CloseWrite()
	}
	return errors.ErrUnsupported
}

func (d *streamDriver) close(c *Conn) {
	s := d.streams[c]
	delete(d.streams, c)
	_ = s.conn.Close()
	s.mu.Lock()
	defer s.mu.Unlock()
	s.isClosed = true
	s.drained.Signal()
}
