package transport

import (
	"math/bits"
	"net/netip"
	"sync"
	"sync/atomic"
	"time"

	"github.com/wrenmq/wrenmq/internal/clock"
	"github.com/wrenmq/wrenmq/internal/pool"
)

const (
	highWatermark = 256 << 10 // pending bytes above which a connection is congested
	lowWatermark  = 64 << 10  // pending bytes at which congestion ends
)

// getRoundOutputLimit returns the limit on the output that a loop's connections buffer
// in one round, before it is charged to the memory budget. Without it, one large message
// would be copied for every subscriber at once.
func getRoundOutputLimit(budget int64) int64 { return min(max(budget/4, 4<<20), 64<<20) }

// Bits of Conn.state.
const (
	flushQueued uint32 = 1 << iota
	wakeQueued
	congested
	silentSincePause // the process was paused, and the peer has sent nothing since
	streaming        // Conn.out is queued behind a streamed body
	closed           // the handler gets no more input, and its output is discarded
)

type connPhase uint8

const (
	phaseOpening   connPhase = iota // PROXY, TLS or WebSocket handshakes are in progress
	phaseOpen                       // a handler is attached
	phaseFlushing                   // the handler is detached, and its output is being sent
	phaseLingering                  // all output is sent, and the peer has not closed yet
	phaseReleased
)

// Conn is a client connection. Its methods may be called from any goroutine, even after
// it has closed, unless their documentation says otherwise.
//
// The connPhase only advances, and a plain TCP connection leaves phaseOpening at once.
// Other goroutines touch only out, under mu, and the atomic state bits. They reach the
// loop through its inboxes, and the flushQueued and wakeQueued bits keep a connection in
// each inbox at most once.
//
// The fields are ordered to fit the allocator's 176-byte size class.
type Conn struct {
	mu    sync.Mutex
	out   []byte // guarded by mu; nil unless output is pending
	loop  *loop
	state atomic.Uint32

	// Immutable once the protocol has accepted the connection.
	remote, local Address
	stack         *layerStack // nil on a plain connection

	// The remaining fields belong to the loop's goroutine.
	handler           Handler
	buffers           *connBuffers // nil while idle
	timer             clock.Entry[*Conn]
	handlerDeadline   clock.Time // the handler's
	transportDeadline clock.Time // the handshake, stall, hangup or close timeout, depending on phase
	fd, slot          int32
	phase             connPhase
	interest          interest
	isPaused          bool
	isResumeQueued    bool // buffered input is about to be passed to the handler again
	isReadClosed      bool // a read returned EOF or an error
	isWriteFailed     bool // a write failed, so further output is discarded

	isLocal        bool  // immutable, like remote
	outputSizeLog2 uint8 // guarded by mu; log2 of the output size in recent rounds
}

// RemoteAddr returns the client's address, which is that of the PROXY header if there is
// one.
func (c *Conn) RemoteAddr() netip.AddrPort { return c.remote.Unpack() }

// LocalAddr returns the address that the client connected to.
func (c *Conn) LocalAddr() netip.AddrPort { return c.local.Unpack() }

// Local reports whether the client is on loopback, is not relayed by a proxy and, over
// WebSocket, has no remote origin.
func (c *Conn) Local() bool { return c.isLocal }

// BeginWrite locks the output buffer and returns it. The caller appends whole packets
// without modifying earlier bytes, and passes the result to EndWrite.
func (c *Conn) BeginWrite() []byte { return c.BeginWriteWithSize(0) }

// BeginWriteWithSize is BeginWrite for a message of about size bytes. It grows the buffer from
// the pool, so that append does not allocate.
func (c *Conn) BeginWriteWithSize(size int) []byte {
	c.mu.Lock()
	if cap(c.out)-len(c.out) <= len(c.out)/4+size {
		c.growOutput(size)
	}
	return c.out
}

// growOutput reserves extraBytes. Growth by append would copy more often and produce
// garbage.
func (c *Conn) growOutput(extraBytes int) {
	extraBytes += extraBytes / 128 // framing overhead
	size := len(c.out) + max(len(c.out), extraBytes)
	if c.loop.roundOutput.Load() < c.loop.roundOutputLimit/8 { // no speculative capacity during a large fan-out
		size = max(size, 1<<c.outputSizeLog2)
	}
	if size > pool.LargeSize {
		if len(c.out)+extraBytes <= cap(c.out) {
			return
		}
		size = len(c.out) + max(len(c.out)/4, extraBytes)
	}
	c.setOutput(pool.Move(c.out, size))
}

func (c *Conn) setOutput(out []byte) {
	if growth := cap(out) - cap(c.out); growth > 0 {
		c.loop.roundOutput.Add(int64(growth))
	}
	c.out = out
}

// EndWrite unlocks the output buffer, which is flushed at the end of the loop's round.
// After Close, the appended bytes are discarded.
func (c *Conn) EndWrite(out []byte) {
	if c.endWrite(out) {
		c.queueFlush()
	}
}

// endWrite reports whether a flush still has to be queued.
func (c *Conn) endWrite(out []byte) bool {
	state := c.state.Load()
	if state&closed != 0 {
		c.mu.Unlock()
		return false
	}
	c.setOutput(out)
	if len(out) > highWatermark && state&congested == 0 {
		c.state.Or(congested)
	}
	c.mu.Unlock()
	return state&flushQueued == 0
}

// takeOutput transfers ownership of the pending output to the loop.
func (c *Conn) takeOutput() []byte {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.hasState(streaming) {
		return nil
	}
	out := c.out
	c.out = nil
	if len(out) > 0 {
		needed := bits.Len(uint(min(len(out)+len(out)/4, pool.LargeSize) - 1))
		c.outputSizeLog2 = uint8(max(needed, int(c.outputSizeLog2)-1))
	}
	return out
}

// Congested reports, without locking, whether more than highWatermark bytes are pending
// or the loop has reached its output limit for this round. If so, [Handler.Wake] is
// called once the output has drained.
func (c *Conn) Congested() bool {
	return c.hasState(congested) || c.loop.roundOutput.Load() > c.loop.roundOutputLimit && c.markCongested()
}

func (c *Conn) markCongested() bool {
	c.state.Or(congested)
	c.queueFlush()
	return true
}

func (c *Conn) hasState(state uint32) bool { return c.state.Load()&state != 0 }

// Wake schedules a call of [Handler.Wake] on the connection's loop.
func (c *Conn) Wake() {
	const suppressingStates = wakeQueued | closed
	if !c.hasState(suppressingStates) && c.state.Or(wakeQueued)&suppressingStates == 0 {
		enqueue(c.loop, &c.loop.wakes, c)
	}
}

// Close closes the connection. The only further handler call is Closed, at the end of
// the round. Output written so far has closeTimeout to reach the client.
func (c *Conn) Close() {
	if c.state.Or(closed)&closed == 0 {
		c.queueFlush()
	}
}

// IsClosed reports, without locking, whether the handler gets no further input
// or wake-ups.
func (c *Conn) IsClosed() bool { return c.hasState(closed) }

// claimFlush reports whether the caller must queue the next flush.
func (c *Conn) claimFlush() bool { return c.state.Or(flushQueued)&flushQueued == 0 }

func (c *Conn) queueFlush() {
	if c.claimFlush() {
		enqueue(c.loop, &c.loop.flushes, c)
	}
}

// isServing reports whether the handler may be called.
func (c *Conn) isServing() bool { return c.phase == phaseOpen && !c.hasState(closed) }

// SetDeadline schedules a call of [Handler.Timeout] for the time at, or cancels it if at
// is zero. Call it only on the connection's loop.
func (c *Conn) SetDeadline(at clock.Time) {
	if c.phase == phaseOpen {
		c.handlerDeadline = at
		c.scheduleNoLaterThan(at)
	}
}

func (c *Conn) setTransportDeadline(at clock.Time) {
	c.transportDeadline = at
	c.scheduleNoLaterThan(at)
}

// scheduleNoLaterThan only moves the timer earlier. A timer that fires before the
// deadline is rescheduled, so extending a deadline costs one comparison.
func (c *Conn) scheduleNoLaterThan(at clock.Time) {
	if set := c.timer.At(); at != 0 && (set == 0 || at < set) {
		c.loop.wheel.Set(&c.timer, max(at, c.loop.now+1), c)
	}
}

// TCP keep-alive of [Conn.EnableKeepAliveProbes]: a dead peer is detected after five
// minutes. The idle time is long because a probe costs a cellular device data and power.
const (
	keepAliveIdle     = 4 * time.Minute
	keepAliveInterval = 15 * time.Second
	keepAliveCount    = 4
)

// EnableKeepAliveProbes makes TCP detect a dead peer in minutes instead of hours.
// It is for a client that has turned off its protocol's own keep-alive. Call it
// only on the connection's loop.
func (c *Conn) EnableKeepAliveProbes() {
	if c.phase != phaseOpen {
		return
	}
	if err := c.loop.driver.enableKeepAliveProbes(c); err != nil {
		c.loop.server.rateLimitedLog.Debug().Err(err).Msg("cannot configure TCP keep-alive")
	}
}

// ExpectPacketSize declares that the input left unconsumed by [Handler.Receive] begins a packet of
// size bytes, which avoids repeated copies of a large packet. Call it only from Receive.
func (c *Conn) ExpectPacketSize(size int) { c.buffers.expectedPacketSize = size }

// PauseReading suspends calls of [Handler.Receive]. If the peer closes, the connection
// still ends: immediately if all input was consumed, and otherwise unless reading
// resumes within hangupTimeout. Call it only on the connection's loop.
func (c *Conn) PauseReading() {
	if c.phase == phaseOpen && !c.isPaused {
		c.isPaused = true
		c.transportDeadline = 0 // the stall timeout does not apply under backpressure
		if c.interest&(readable|hangup) == 0 {
			c.setTransportDeadline(c.loop.now.Add(hangupTimeout))
		}
	}
}

// ResumeReading undoes PauseReading. Buffered input is passed to the handler again
// without waiting for more. Call it only on the connection's loop.
func (c *Conn) ResumeReading() {
	if c.phase != phaseOpen || !c.isPaused {
		return
	}
	c.isPaused = false
	if !c.isResumeQueued {
		c.isResumeQueued = true
		enqueue(c.loop, &c.loop.resumes, c)
	}
}
