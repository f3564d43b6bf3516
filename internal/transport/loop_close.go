package transport

import "time"

const (
	// closeTimeout limits the time to flush a closed connection's output.
	closeTimeout = 5 * time.Second
	// shutdownLingerTimeout is how long a stopping server waits for a peer's FIN.
	shutdownLingerTimeout = time.Second
)

// beginClose detaches the handler. The socket stays open until its output is flushed.
func (l *loop) beginClose(c *Conn, cause error) {
	if c.phase > phaseOpen {
		return
	}
	if c.state.Or(closed)&closed != 0 {
		cause = nil // Close came first
	}
	if !c.isStreaming() { // otherwise endBody calls it
		l.endOutput(c, cause)
	}
	if c.buffers != nil {
		c.buffers.discardInput()
	}
	handler := c.handler
	c.phase = phaseFlushing
	c.handler, c.handlerDeadline = nil, 0
	c.setTransportDeadline(l.now.Add(closeTimeout))
	if c.isReadClosed {
		l.setInterest(c, readable|hangup, 0)
	} else {
		l.setInterest(c, readable|hangup, readable)
	}
	c.queueFlush()
	if handler != nil {
		handler.Closed(cause, l.now)
	}
}

// endOutput encodes the handler's remaining output and each layer's close message.
func (l *loop) endOutput(c *Conn, cause error) {
	l.encodeOutput(c, c.takeOutput())
	if c.stack != nil {
		l.closeStack(c, cause)
	}
	if c.buffers != nil {
		c.buffers.queuedOutputBytes = 0
	}
}

// beginLinger shuts down the write side and waits for the peer to close. Closing a
// socket that has unread input would send RST and discard output in flight.
func (l *loop) beginLinger(c *Conn) {
	if c.phase != phaseFlushing {
		return
	}
	if c.isReadClosed || c.isWriteFailed || l.driver.closeWrite(c) != nil {
		l.releaseConn(c)
		return
	}
	c.phase = phaseLingering
	if l.isStopping {
		c.setTransportDeadline(min(c.transportDeadline, l.now.Add(shutdownLingerTimeout)))
	}
}

func (l *loop) discardInput(c *Conn) {
	var discarded Buffer
	err := l.readSocket(c, &discarded)
	discarded.reset()
	switch {
	case err == nil:
	case c.phase == phaseLingering:
		l.releaseConn(c)
	default:
		l.setInterest(c, readable, 0)
	}
}

// abortConn closes c immediately and discards its output.
func (l *loop) abortConn(c *Conn, cause error) {
	c.isWriteFailed = true
	l.beginClose(c, cause)
	l.releaseConn(c)
}

// releaseConn closes the socket of a connection that has no handler.
func (l *loop) releaseConn(c *Conn) {
	if c.phase == phaseReleased {
		return
	}
	if c.hasState(streaming) {
		c.isWriteFailed = true
		l.endBody(c)
	}
	c.phase = phaseReleased
	c.interest, c.transportDeadline = 0, 0
	l.driver.close(c)
	l.wheel.Stop(&c.timer)
	if c.buffers != nil {
		c.buffers.unsent.reset()
		l.updateMemoryCharge(c)
	}
	l.conns[c.slot] = nil
	l.freeSlots = append(l.freeSlots, c.slot)
	l.server.connections.Add(-1)
}

// beginShutdown starts closing every connection. The loop exits after the last one.
func (l *loop) beginShutdown() {
	l.isStopping = true
	for _, c := range l.conns {
		switch {
		case c == nil:
		case c.isServing():
			c.handler.Shutdown(l.now)
		case c.phase == phaseOpening:
			l.abortConn(c, ErrServerClosed)
		case c.phase == phaseLingering:
			c.setTransportDeadline(min(c.transportDeadline, l.now.Add(shutdownLingerTimeout)))
		}
	}
}

func (l *loop) abortAll() {
	for _, c := range l.conns {
		if c != nil {
			l.abortConn(c, ErrServerClosed)
		}
	}
}
