package transport

import (
	"cmp"
	"maps"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/wrenmq/wrenmq/internal/message"
)

// connBuffers is the pooled state of a connection that has partial input or unsent
// output. It belongs to the connection's loop.
type connBuffers struct {
	input              [maxLayers + 1]Buffer // the input of each layer, followed by the handler's
	expectedPacketSize int                   // of the incomplete packet in the handler's input, or 0
	inputErr           error                 // the error that ended the input, if any
	unsent             Buffer                // encoded output that the socket has not accepted yet
	isSocketFull       bool                  // a write was short, and no writable event has followed
	queuedOutputBytes  int                   // capacity of Conn.out while that is queued behind unsent
	body               *streamedBody         // sent after unsent
	charge             memoryCharge          // the value last reported to the memory budget
}

// memoryCharge is the size of a connection's buffers, and the message that it streams.
type memoryCharge struct {
	bufferBytes int
	message     *message.Shared
}

func (h memoryCharge) totalBytes() int {
	if h.message == nil {
		return h.bufferBytes
	}
	return h.bufferBytes + h.message.MemoryBytes()
}

var connBuffersPool = sync.Pool{New: func() any { return new(connBuffers) }}

// acquireBuffers returns c.buffers, taking one from the pool if necessary. It stays
// valid until updateMemoryCharge finds it empty.
func (c *Conn) acquireBuffers() *connBuffers {
	if c.buffers == nil {
		c.buffers = connBuffersPool.Get().(*connBuffers)
	}
	return c.buffers
}

func (h *connBuffers) inputSize() (n int) {
	if h != nil {
		for i := range h.input {
			n += h.input[i].size()
		}
	}
	return n
}

func (h *connBuffers) discardInput() {
	for i := range h.input {
		h.input[i].reset()
	}
	h.inputErr = nil
}

// updateMemoryCharge reports the memory that c retains to the budget, evicts connections
// if the budget is exceeded, and returns empty buffers to the pool.
func (l *loop) updateMemoryCharge(c *Conn) {
	h := c.buffers
	if h == nil {
		return
	}
	charge := memoryCharge{bufferBytes: cap(h.unsent.data) + h.queuedOutputBytes}
	for i := range h.input {
		charge.bufferBytes += cap(h.input[i].data)
	}
	if h.body != nil {
		charge.message = h.body.message
	}
	if charge != h.charge {
		h.charge = charge
		for _, victim := range l.server.budget.updateCharge(c, charge) {
			victim.loop.postTask(func() { victim.loop.evictConn(victim) })
		}
	}
	if charge == (memoryCharge{}) && h.inputErr == nil {
		c.buffers = nil
		h.isSocketFull, h.expectedPacketSize = false, 0
		connBuffersPool.Put(h)
	}
}

func (l *loop) evictConn(c *Conn) {
	if c.buffers == nil {
		return // its buffers have drained since it was selected
	}
	l.server.rateLimitedLog.Warn().Stringer("remote", c.RemoteAddr()).Int("bytes", c.buffers.charge.totalBytes()).
		Int64("limit_bytes", l.server.budget.limitBytes).Err(ErrOverBudget).Msg("closing a connection")
	l.abortConn(c, ErrOverBudget)
}

// memoryBudget limits the memory that all connections retain between rounds.
type memoryBudget struct {
	limitBytes int64

	mu           sync.Mutex
	totalBytes   atomic.Int64 // written under mu, read without it
	charges      map[*Conn]memoryCharge
	streamCounts map[*message.Shared]int // connections per streamed message, which is charged once
	hasLargeMaps bool                    // the maps are replaced once empty, since Go maps do not shrink
}

// updateCharge records the charge of c, and returns the connections that must be closed
// to get back under the limit.
func (b *memoryBudget) updateCharge(c *Conn, charge memoryCharge) (victims []*Conn) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.setCharge(c, charge)
	if b.totalBytes.Load() <= b.limitBytes {
		return nil
	}
	largestFirst := slices.SortedFunc(maps.Keys(b.charges), func(x, y *Conn) int {
		return cmp.Compare(b.getAttributedBytes(y), b.getAttributedBytes(x))
	})
	// Freeing an extra sixteenth amortises the sort over many calls.
	n := 0
	for ; b.totalBytes.Load() > b.limitBytes-b.limitBytes/16; n++ {
		b.setCharge(largestFirst[n], memoryCharge{})
	}
	return largestFirst[:n]
}

// getAttributedBytes returns the buffer size of c plus its share of a streamed message.
func (b *memoryBudget) getAttributedBytes(c *Conn) int {
	h := b.charges[c]
	return h.bufferBytes + (h.totalBytes()-h.bufferBytes)/max(b.streamCounts[h.message], 1)
}

func (b *memoryBudget) setCharge(c *Conn, charge memoryCharge) {
	if b.charges == nil {
		b.charges, b.streamCounts = map[*Conn]memoryCharge{}, map[*message.Shared]int{}
	}
	previous := b.charges[c]
	b.totalBytes.Add(int64(charge.bufferBytes - previous.bufferBytes))
	if m := charge.message; m != nil {
		b.streamCounts[m]++
		if b.streamCounts[m] == 1 {
			b.totalBytes.Add(int64(m.MemoryBytes()))
		}
	}
	if m := previous.message; m != nil {
		b.streamCounts[m]--
		if b.streamCounts[m] == 0 {
			b.totalBytes.Add(-int64(m.MemoryBytes()))
			delete(b.streamCounts, m)
		}
	}
	if charge != (memoryCharge{}) {
		b.charges[c] = charge
		b.hasLargeMaps = b.hasLargeMaps || len(b.charges) > 256
		return
	}
	delete(b.charges, c)
	if b.hasLargeMaps && len(b.charges) == 0 {
		b.charges, b.streamCounts = nil, nil
		b.hasLargeMaps = false
	}
}
