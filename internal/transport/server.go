package transport

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/rs/zerolog"

	"github.com/wrenmq/wrenmq/internal/clock"
	"github.com/wrenmq/wrenmq/internal/monitor"
)

const (
	// descriptorReserve file descriptors are kept from connections, mainly for the store.
	descriptorReserve = 256
	// reservedTableDescriptors of those are for the store's tables. Each further table
	// lowers the connection limit.
	reservedTableDescriptors = 64
	// shutdownTimeout bounds a Shutdown whose context does not.
	shutdownTimeout = 2 * closeTimeout
)

// Limits bound the resources that clients can use. A field that is not positive takes
// its default.
type Limits struct {
	// MaxConnections counts all listeners together. Its default and maximum is the process's
	// descriptor limit minus descriptorReserve.
	MaxConnections int
	// HandshakeTimeout is the time for the PROXY, TLS and WebSocket handshakes
	// together: 30 s by default.
	HandshakeTimeout time.Duration
	// StallTimeout is the longest gap between two bytes of one packet: 60 s by default.
	StallTimeout time.Duration
	// BufferBudget limits the bytes of all partial input and unsent output: 256 MiB by
	// default. Above it, the connections with the largest buffers are closed with
	// [ErrOverBudget].
	BufferBudget int64
	// Descriptors overrides the process's descriptor limit, for in-memory connections, which
	// use none.
	Descriptors int
}

// WithDefaults returns the effective limits for l.
func (l Limits) WithDefaults() Limits {
	descriptors := cmp.Or(max(l.Descriptors, 0), getDescriptorLimit())
	maxConnections := getMaxConnections(descriptors, 0)
	return Limits{
		MaxConnections:   min(cmp.Or(max(l.MaxConnections, 0), maxConnections), maxConnections),
		HandshakeTimeout: cmp.Or(max(l.HandshakeTimeout, 0), 30*time.Second),
		StallTimeout:     cmp.Or(max(l.StallTimeout, 0), time.Minute),
		BufferBudget:     cmp.Or(max(l.BufferBudget, 0), 256<<20),
		Descriptors:      descriptors,
	}
}

func getMaxConnections(descriptors, tables int) int {
	return max(descriptors-descriptorReserve-max(tables-reservedTableDescriptors, 0), descriptors/4)
}

// Server runs listeners and their connections. It is safe for concurrent use.
type Server struct {
	// Monitor, if set before the first listener starts, records clients that are refused
	// before they reach a protocol.
	Monitor *monitor.Monitor
	// CountTableDescriptors, if set before the first listener starts, returns the number of descriptors
	// that the store's tables need.
	CountTableDescriptors func() int

	clock          *clock.Clock
	rateLimitedLog zerolog.Logger // for events that clients can trigger
	limits         Limits
	budget         memoryBudget
	connections    atomic.Int64
	goroutines     sync.WaitGroup
	stopping       chan struct{} // closed under mu

	mu               sync.Mutex
	listeners        []io.Closer
	native, portable loopGroup
}

// loopGroup is the loops of one driver. They start as connections arrive.
type loopGroup struct {
	newDriver func(*loop) (driver, error)
	loops     []*loop
	nextIndex int
}

// New returns a server without listeners. Shut it down after use.
func New(c *clock.Clock, log zerolog.Logger, limits Limits) *Server {
	limits = limits.WithDefaults()
	return &Server{
		clock:          c,
		rateLimitedLog: log.Sample(&zerolog.BurstSampler{Burst: 10, Period: 10 * time.Second}),
		limits:         limits,
		budget:         memoryBudget{limitBytes: limits.BufferBudget},
		stopping:       make(chan struct{}),
		portable:       loopGroup{newDriver: newStreamDriver},
		native:         loopGroup{newDriver: newNativeDriver},
	}
}

// Connections returns the number of open sockets, including those that are in a
// handshake or closing.
func (s *Server) Connections() int { return int(s.connections.Load()) }

// admitConn assigns c to a loop of group, which runs prepare and then registers c. On
// error, the caller closes the socket.
func (s *Server) admitConn(c *Conn, from *listener, group *loopGroup, prepare func()) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.isStopping() {
		return ErrServerClosed
	}
	var err error
	switch n := s.Connections(); {
	case n >= s.limits.MaxConnections:
		err = fmt.Errorf("the limit of %d connections is reached", s.limits.MaxConnections)
	case s.CountTableDescriptors != nil && n >= getMaxConnections(s.limits.Descriptors, s.CountTableDescriptors()):
		err = fmt.Errorf("the limit of %d connections is reached: the store needs the rest of the process's %d file descriptors", n, s.limits.Descriptors)
	default:
		c.loop, err = s.nextLoop(group)
	}
	if err != nil {
		s.rateLimitedLog.Warn().Stringer("remote", c.RemoteAddr()).Err(err).Msg("refusing a connection")
		s.recordRefusal(c, monitor.RefusedLimit, err.Error())
		return err
	}
	s.connections.Add(1)
	c.loop.postTask(func() {
		prepare()
		c.loop.registerConn(c, from)
	})
	return nil
}

func (s *Server) nextLoop(group *loopGroup) (*loop, error) {
	if len(group.loops) >= runtime.GOMAXPROCS(0) {
		group.nextIndex = (group.nextIndex + 1) % len(group.loops)
		return group.loops[group.nextIndex], nil
	}
	l := &loop{server: s, roundOutputLimit: getRoundOutputLimit(s.limits.BufferBudget)}
	var err error
	if l.driver, err = group.newDriver(l); err != nil {
		return nil, fmt.Errorf("start an event loop: %w", err)
	}
	group.loops = append(group.loops, l)
	s.goroutines.Go(l.driver.run)
	return l, nil
}

func (s *Server) isStopping() bool {
	select {
	case <-s.stopping:
		return true
	default:
		return false
	}
}

// Ping returns nil once every event loop has run a task, or else the error of ctx.
func (s *Server) Ping(ctx context.Context) error {
	s.mu.Lock()
	loops := slices.Concat(s.native.loops, s.portable.loops)
	s.mu.Unlock()
	for _, l := range loops {
		done := make(chan struct{})
		l.postTask(func() { close(done) })
		select {
		case <-done:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	return nil
}

// Shutdown closes the listeners, calls every [Handler.Shutdown], and waits for the
// connections to close. When ctx ends, or after shutdownTimeout, it aborts the remaining
// ones and returns an error. In both cases every handler's Closed has been called and
// every goroutine has exited.
func (s *Server) Shutdown(ctx context.Context) error {
	s.mu.Lock()
	loops := slices.Concat(s.native.loops, s.portable.loops)
	if !s.isStopping() {
		close(s.stopping)
		for _, ln := range s.listeners {
			_ = ln.Close() // it may be closed already
		}
		for _, l := range loops {
			l.postTask(l.beginShutdown)
		}
	}
	s.mu.Unlock()

	ctx, cancel := context.WithTimeout(ctx, shutdownTimeout)
	defer cancel()
	stopAbortTimer := context.AfterFunc(ctx, func() {
		for _, l := range loops {
			l.postTask(l.abortAll)
		}
	})
	s.goroutines.Wait()
	if !stopAbortTimer() {
		return fmt.Errorf("wait for connections to close: %w", ctx.Err())
	}
	return nil
}

func (s *Server) recordRefusal(c *Conn, kind monitor.RefusalKind, reason string) {
	if s.Monitor != nil {
		s.Monitor.RecordRefusal(monitor.Refusal{Kind: kind, Protocol: "tcp", Address: c.RemoteAddr(), Reason: reason})
	}
}
