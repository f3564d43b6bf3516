package transport

import (
	"cmp"
	"time"
)

const (
	// readSize is the maximum for one read. That much input also ends a round, so that one
	// round's input cannot congest a subscriber that keeps up.
	readSize = 128 << 10
	// minReadSize is the smallest buffer passed to a read.
	minReadSize = readSize / 2

	// maxPausedInputBytes is how much input a paused connection buffers before its socket is
	// no longer read. Below that, pausing needs no system call.
	maxPausedInputBytes = 32 << 10

	// hangupTimeout is how long the input of a client that has already closed is kept while
	// its handler is paused, for example to verify a password.
	hangupTimeout = 2 * time.Second
)

// handleReadable handles a readable or hangup event, with at most one read.
func (l *loop) handleReadable(c *Conn) {
	switch {
	case c.phase > phaseOpen:
		l.discardInput(c)
	case c.interest&hangup != 0:
		l.setInterest(c, hangup, 0)
		if c.phase == phaseOpen {
			c.setTransportDeadline(l.now.Add(hangupTimeout))
		}
	case (c.isPaused || c.isResumeQueued) && c.buffers.inputSize() >= maxPausedInputBytes:
		l.setInterest(c, readable|hangup, hangup)
	default:
		h := c.acquireBuffers()
		h.inputErr = cmp.Or(h.inputErr, l.readSocket(c, &h.input[0]))
		l.processInput(c)
	}
}

func (l *loop) readSocket(c *Conn, into *Buffer) error {
	space := into.Reserve(max(readSize-into.size(), minReadSize))
	n, err := l.driver.read(c, space[:min(len(space), readSize)])
	into.Commit(n)
	l.roundInput += n
	c.isReadClosed = err != nil
	return err
}

func (l *loop) handleResume(c *Conn) {
	c.isResumeQueued = false
	if c.isServing() && !c.isPaused {
		l.processInput(c)
	}
}

// processInput passes buffered input through the layers to the handler, and then updates
// the connection's interest and transportDeadline.
func (l *loop) processInput(c *Conn) {
	h := c.acquireBuffers()
	payload := &h.input[0]
	if c.stack != nil {
		payload = l.decodeInput(c)
	}
	consumed := 0
	if in := payload.Bytes(); len(in) > 0 && c.isServing() && !c.isPaused {
		h.expectedPacketSize = 0
		consumed = c.handler.Receive(in[:len(in):len(in)], l.now)
	}
	payload.discardAndReserve(consumed, h.expectedPacketSize)

	isPaused, hasBufferedInput := c.isPaused || c.isResumeQueued, h.inputSize() > 0
	var timeout time.Duration
	switch {
	case h.inputErr == nil:
		if !isPaused {
			l.setInterest(c, readable|hangup, readable)
		}
		if !isPaused && hasBufferedInput {
			timeout = l.server.limits.StallTimeout
		}
	case isPaused && hasBufferedInput:
		l.setInterest(c, readable|hangup, 0)
		timeout = hangupTimeout
	default:
		l.beginClose(c, h.inputErr)
		return
	}
	if c.phase == phaseOpen && timeout != 0 {
		c.setTransportDeadline(l.now.Add(timeout))
	} else if c.phase == phaseOpen && c.interest&(readable|hangup) != 0 {
		c.transportDeadline = 0
	}
	l.updateMemoryCharge(c)
}
