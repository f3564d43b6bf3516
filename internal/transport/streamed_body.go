package transport

import (
	"github.com/wrenmq/wrenmq/internal/message"
	"github.com/wrenmq/wrenmq/internal/pool"
)

const (
	// minStreamedBytes is the smallest payload that is streamed instead of copied.
	minStreamedBytes = 32 << 10
	// Chunks have largeChunkSize while half of the memory budget is free, and smallChunkSize
	// otherwise. With framing added, each still fits a size class of the pool.
	largeChunkSize, smallChunkSize = 60 << 10, 15 << 10
	// maxStreamedBytesPerRound keeps one connection from monopolising its loop.
	maxStreamedBytesPerRound = 512 << 10
)

// streamedBody is a payload that is written in chunks as the socket accepts them. All
// recipients share one copy, so a large message for many clients fits the memory budget.
type streamedBody struct {
	message     *message.Shared
	remaining   []byte
	appendChunk Framer
}

// Framer appends one chunk of a payload to dst, with its protocol's framing.
type Framer func(dst, piece []byte) []byte

// ShouldStream reports whether a payload of size bytes should be sent with
// EndWriteStreaming. Copying is faster, and is preferred while buffers use at most an
// eighth of the memory budget.
func (c *Conn) ShouldStream(size int) bool {
	if size < minStreamedBytes {
		return false
	}
	b := &c.loop.server.budget
	return b.totalBytes.Load()+c.loop.roundOutput.Load()+int64(size) > b.limitBytes/8
}

// EndWriteStreaming is EndWrite for a packet whose header is at the end of out and whose
// payload is that of m. It takes ownership of one reference to m. The connection is
// congested until the payload is sent.
func (c *Conn) EndWriteStreaming(out []byte, m *message.Shared, frame Framer) {
	if c.hasState(streaming | closed) {
		c.EndWrite(frame(out, m.Payload))
		m.Release()
		return
	}
	c.out = nil
	c.state.Or(streaming | congested)
	c.mu.Unlock()
	c.loop.postTask(func() { c.loop.beginBody(c, out, &streamedBody{m, m.Payload, frame}) })
}

func (l *loop) beginBody(c *Conn, precedingOutput []byte, b *streamedBody) {
	if c.phase == phaseReleased {
		b.message.Release()
		return
	}
	l.encodeOutput(c, precedingOutput)
	c.acquireBuffers().body = b
	c.queueFlush()
}

// streamBody writes chunks until the socket is full or maxStreamedBytesPerRound is
// reached.
func (l *loop) streamBody(c *Conn) {
	b, size := c.buffers.body, largeChunkSize
	if budget := &l.server.budget; budget.totalBytes.Load() > budget.limitBytes/2 {
		size = smallChunkSize
	}
	for streamedBytes := 0; len(b.remaining) > 0 && !c.isWriteFailed; streamedBytes += size {
		if l.writeSocket(c) > 0 {
			return
		}
		if streamedBytes >= maxStreamedBytesPerRound {
			c.queueFlush()
			return
		}
		n := min(size, len(b.remaining))
		l.encodeOutput(c, b.appendChunk(pool.Borrow(n), b.remaining[:n]))
		b.remaining = b.remaining[n:]
	}
	l.endBody(c)
}

// endBody releases the streamed message and unblocks the output queued behind it.
func (l *loop) endBody(c *Conn) {
	if h := c.buffers; h != nil && h.body != nil {
		m := h.body.message
		h.body = nil
		l.updateMemoryCharge(c) // before Release, because the budget is keyed by the message's address
		m.Release()
	}
	c.state.And(^streaming)
	if c.phase > phaseOpen {
		l.endOutput(c, nil)
	}
}

// isStreaming takes c.mu, to synchronise with a writer that is about to start a body.
func (c *Conn) isStreaming() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.hasState(streaming)
}
