package transport

import "github.com/wrenmq/wrenmq/internal/pool"

// flushConn makes the connection's single write of this round.
func (l *loop) flushConn(c *Conn) {
	if c.state.And(^flushQueued)&closed != 0 && c.phase == phaseOpen {
		c.state.Or(flushQueued) // this call performs the flush that beginClose would queue
		l.beginClose(c, nil)
		c.state.And(^flushQueued)
	}
	if c.phase == phaseReleased {
		return
	}
	if c.buffers != nil && c.buffers.body != nil {
		l.streamBody(c)
	}
	// While the socket is full, new output accumulates in c.out.
	if c.interest&writable == 0 {
		l.encodeOutput(c, c.takeOutput())
	}
	unsent := l.writeSocket(c)
	if c.phase > phaseOpen {
		if unsent == 0 && !c.hasState(streaming) {
			l.beginLinger(c)
		}
	} else if unsent > 0 || c.buffers != nil || c.hasState(congested) {
		l.updateCongestion(c, unsent)
	}
	l.updateMemoryCharge(c)
}

// encodeOutput passes out through the layers into the unsent buffer, and takes ownership
// of it.
func (l *loop) encodeOutput(c *Conn, out []byte) {
	switch {
	case len(out) == 0 || c.isWriteFailed:
	case c.stack != nil:
		// A layer's Write fails only after the layer has failed or closed, which its Decode has
		// already reported.
		_, _ = c.stack.topLayer().Write(out)
	case c.acquireBuffers().unsent.data == nil:
		c.buffers.unsent.data = out
		return
	default:
		c.buffers.unsent.write(out)
	}
	pool.Recycle(out)
}

// writeSocket writes as much as the socket accepts, and returns the number of unsent
// bytes.
func (l *loop) writeSocket(c *Conn) int {
	if c.buffers == nil || c.buffers.unsent.size() == 0 {
		return 0
	}
	unsent := &c.buffers.unsent
	if c.buffers.isSocketFull {
		return unsent.size()
	}
	n, err := l.driver.write(c, unsent.Bytes())
	if err != nil {
		// The client's last packets may still be unread, so the read path closes the connection.
		c.isWriteFailed, n = true, unsent.size()
	}
	unsent.discard(n)
	c.buffers.isSocketFull = unsent.size() > 0
	if c.buffers.isSocketFull {
		l.setInterest(c, writable, writable)
	} else {
		l.setInterest(c, writable, 0)
	}
	return unsent.size()
}

// updateCongestion sets or clears the congested bit, and records the capacity of the
// queued output for the memory budget.
func (l *loop) updateCongestion(c *Conn, unsent int) {
	c.mu.Lock()
	queuedBytes, queuedCapacity := len(c.out), cap(c.out)
	drained := false
	if pending := unsent + queuedBytes; pending > highWatermark {
		c.state.Or(congested)
	} else if pending <= lowWatermark && c.hasState(congested) && !c.hasState(streaming) {
		c.state.And(^congested)
		drained = true
	}
	c.mu.Unlock()

	if unsent == 0 && queuedCapacity > 0 {
		c.queueFlush()
		queuedCapacity = 0
	}
	if c.buffers != nil {
		c.buffers.queuedOutputBytes = queuedCapacity
	}
	if drained {
		c.Wake()
	}
}
