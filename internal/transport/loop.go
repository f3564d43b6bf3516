package transport

import (
	"fmt"
	"io"
	"sync"
	"sync/atomic"

	"github.com/wrenmq/wrenmq/internal/clock"
)

const (
	// maxWakePasses limits how many generations of wake-ups are handled in one round.
	maxWakePasses = 4
	// maxFreeInboxCapacity is the capacity of the largest inbox slice that is reused.
	maxFreeInboxCapacity = 8192
	// minFanOutWrites writes cost about a hundred times as much as one poll for input.
	minFanOutWrites = 32
)

// interest is a set of socket events.
type interest uint8

const (
	readable interest = 1 << iota // input or EOF is available
	hangup                        // the peer has closed, although input may be unread
	writable
)

// driver gives a loop non-blocking, level-triggered sockets. Except for
// interrupt, its methods are called on the loop.
type driver interface {
	// run passes events to loop.handleEvents and calls loop.endRound, until loop.isDone.
	run()
	// interrupt ends the sleep that loop.trySleep began. loop.mu is held.
	interrupt()
	// attach starts reporting the events in c.interest, and updateInterest applies a change
	// to it.
	attach(c *Conn) error
	updateInterest(c *Conn)
	// read and write return 0 and no error if they would block. The next call of write must
	// begin with the bytes that the previous call did not accept.
	read(c *Conn, p []byte) (int, error)
	write(c *Conn, p []byte) (int, error)
	// hasInput reports whether read would return bytes.
	hasInput(c *Conn) bool
	enableKeepAliveProbes(c *Conn) error
	closeWrite(c *Conn) error
	close(c *Conn)
}

// inbox collects work for a loop from any goroutine.
type inbox[T any] struct {
	items     []T // guarded by loop.mu
	freeItems []T
}

// enqueue adds item to box. It interrupts the loop only if that is sleeping, so at most
// once per batch.
func enqueue[T any](l *loop, box *inbox[T], item T) {
	l.mu.Lock()
	box.items = append(box.items, item)
	l.queuedCount.Add(1)
	if l.isSleeping {
		l.isSleeping = false
		l.driver.interrupt()
	}
	l.mu.Unlock()
}

// drainInbox handles the items that are in box now. Items that handle adds wait for the
// next call.
func drainInbox[T any](l *loop, box *inbox[T], handle func(T)) {
	if l.queuedCount.Load() == 0 {
		return
	}
	l.mu.Lock()
	items := box.items
	box.items = box.freeItems
	l.queuedCount.Add(-int32(len(items)))
	l.mu.Unlock()
	for _, item := range items {
		handle(item)
	}
	clear(items)
	box.freeItems = items[:0]
	if cap(items) > maxFreeInboxCapacity {
		box.freeItems = nil
	}
}

// loop is an event loop that owns a subset of the connections. One goroutine,
// driver.run, makes all socket and handler calls. Other goroutines only append to the
// inboxes, under mu, which is never held during a handler call.
type loop struct {
	server *Server
	driver driver

	roundOutput      atomic.Int64 // bytes of output buffer allocated since the last flush
	roundOutputLimit int64

	mu          sync.Mutex
	isSleeping  bool
	queuedCount atomic.Int32 // items in all inboxes
	tasks       inbox[func()]
	wakes       inbox[*Conn]
	resumes     inbox[*Conn]
	flushes     inbox[*Conn]

	// The remaining fields belong to the loop's goroutine.
	now        clock.Time
	graceEnd   clock.Time // of the latest pause of the process
	wheel      clock.Wheel[*Conn]
	conns      []*Conn // by slot
	freeSlots  []int32
	roundInput int // bytes read in this round
	handshakes handshakeQueue
	isStopping bool
}

func (l *loop) postTask(task func()) { enqueue(l, &l.tasks, task) }

// trySleep returns false if an inbox has work. Otherwise it calls prepare under l.mu, so
// that no interrupt is lost. The driver must then sleep until a socket event, an
// interrupt or the time until, unless that is zero.
func (l *loop) trySleep(prepare func(until clock.Time)) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.isSleeping = l.queuedCount.Load() == 0
	if l.isSleeping {
		until := l.wheel.Next()
		if retry := l.handshakes.retryTime; retry != 0 && (until == 0 || retry < until) {
			until = retry
		}
		prepare(until)
	}
	return l.isSleeping
}

func (l *loop) markAwake() {
	l.mu.Lock()
	l.isSleeping = false
	l.mu.Unlock()
}

func (l *loop) isDone() bool {
	return l.isStopping && len(l.freeSlots) == len(l.conns) && l.handshakes.running == nil
}

// handleEvents handles a socket's events.
func (l *loop) handleEvents(c *Conn, events interest) {
	events &= c.interest
	if events&writable != 0 {
		c.buffers.isSocketFull = false
		c.queueFlush()
	}
	if events&(readable|hangup) != 0 {
		l.updateTime()
		if c.hasState(silentSincePause) {
			c.state.And(^silentSincePause)
			c.scheduleNoLaterThan(c.handlerDeadline) // it may have been postponed
		}
		l.handleReadable(c)
	}
}

// updateTime reads the clock. After a pause of the process, it marks every
// connection as silentSincePause.
func (l *loop) updateTime() {
	l.now = l.server.clock.Now()
	graceEnd := l.server.clock.GraceEnd(l.now)
	if graceEnd == l.graceEnd {
		return
	}
	l.graceEnd = graceEnd
	for _, c := range l.conns {
		if c != nil {
			c.state.Or(silentSincePause)
		}
	}
}

// isFanningOut reports whether the round has output for so many connections that a
// second poll is worthwhile: input that has arrived since shares their writes.
func (l *loop) isFanningOut() bool { return l.queuedCount.Load() >= minFanOutWrites }

// endRound runs posted tasks, expired timers and wake-ups, flushes the output, and
// starts the next TLS handshake step.
func (l *loop) endRound() {
	l.updateTime()
	l.roundInput = 0
	drainInbox(l, &l.tasks, func(task func()) { task() })
	// handleTimer may read. After readSize bytes, the remaining timers wait for the next round.
	for inputLimit := l.roundInput + readSize; l.roundInput < inputLimit; {
		c, ok := l.wheel.Pop(l.now)
		if !ok {
			break
		}
		l.handleTimer(c)
	}
	for range maxWakePasses {
		drainInbox(l, &l.wakes, l.handleWake)
		drainInbox(l, &l.resumes, l.handleResume)
	}
	l.roundOutput.Store(0)
	drainInbox(l, &l.flushes, l.flushConn)
	l.runHandshakes()
}

func (l *loop) handleWake(c *Conn) {
	c.state.And(^wakeQueued)
	if c.isServing() {
		l.now = l.server.clock.Now() // the waker may have seen a later time
		c.handler.Wake(l.now)
	}
}

// handleTimer applies the timeouts of c that have expired. A delay on the broker's side
// must not count against the client, so it first reads any input that is waiting,
// and postpones a silent client's timeouts until the end of a grace period.
func (l *loop) handleTimer(c *Conn) {
	if first := clock.Earlier(c.transportDeadline, c.handlerDeadline); first != 0 && first <= l.now && c.phase <= phaseOpen && !c.isPaused {
		if c.interest&readable != 0 && l.driver.hasInput(c) {
			l.handleEvents(c, readable)
		} else if l.now < l.graceEnd && c.hasState(silentSincePause) {
			c.scheduleNoLaterThan(l.graceEnd)
			return
		}
	}
	if c.transportDeadline != 0 && c.transportDeadline <= l.now {
		c.transportDeadline = 0
		switch {
		case c.phase == phaseOpening:
			l.beginClose(c, fmt.Errorf("the handshake_timeout of %v was exceeded", l.server.limits.HandshakeTimeout))
		case c.phase != phaseOpen:
			l.releaseConn(c)
			return
		case c.isPaused:
			l.beginClose(c, io.EOF)
		case !c.isResumeQueued:
			l.beginClose(c, fmt.Errorf("%w (%v)", ErrStalled, l.server.limits.StallTimeout))
		}
	}
	if c.handlerDeadline != 0 && c.handlerDeadline <= l.now {
		c.handlerDeadline = 0
		if c.isServing() {
			c.handler.Timeout(l.now)
		}
	}
	c.scheduleNoLaterThan(c.transportDeadline)
	c.scheduleNoLaterThan(c.handlerDeadline)
}

// registerConn adds a newly accepted connection to the loop.
func (l *loop) registerConn(c *Conn, from *listener) {
	if last := len(l.freeSlots) - 1; last >= 0 {
		c.slot, l.freeSlots = l.freeSlots[last], l.freeSlots[:last]
	} else {
		c.slot, l.conns = int32(len(l.conns)), append(l.conns, nil)
	}
	l.conns[c.slot] = c
	c.interest = readable
	if err := l.driver.attach(c); err != nil {
		l.server.rateLimitedLog.Error().Err(err).Msg("cannot serve a new connection")
		l.releaseConn(c)
		return
	}
	c.isLocal = c.RemoteAddr().Addr().IsLoopback()
	c.stack = newLayerStack(c, from)
	if c.stack != nil {
		c.setTransportDeadline(l.now.Add(l.server.limits.HandshakeTimeout))
		return
	}
	l.attachHandler(c, from.protocol)
}

func (l *loop) attachHandler(c *Conn, protocol Protocol) {
	c.phase, c.transportDeadline = phaseOpen, 0
	c.handler = protocol.Accept(c, l.now)
}

// setInterest replaces the bits of mask in c.interest with events.
func (l *loop) setInterest(c *Conn, mask, events interest) {
	events |= c.interest &^ mask
	if events != c.interest {
		c.interest = events
		l.driver.updateInterest(c)
	}
}
