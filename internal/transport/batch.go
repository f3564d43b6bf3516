package transport

// maxBatchBytes of output end a batch early, because a loop cannot apply its memory
// limits to output whose flush has not been queued.
const maxBatchBytes = 2 << 20

// Batch defers flushes while its owner makes a series of writes. Without it, a
// connection on another loop would be flushed once per packet. The zero value is empty.
type Batch struct {
	conns         []*Conn
	bufferedBytes int
}

// EndWrite is [Conn.EndWrite], except that the flush of c may be deferred until End.
func (b *Batch) EndWrite(c *Conn, out []byte) {
	b.bufferedBytes += len(out) - len(c.out)
	if c.endWrite(out) && c.claimFlush() {
		b.conns = append(b.conns, c)
		b.bufferedBytes += cap(out)
	}
	if b.bufferedBytes > maxBatchBytes {
		b.End()
	}
}

// End queues the deferred flushes and resets b.
func (b *Batch) End() {
	for _, c := range b.conns {
		enqueue(c.loop, &c.loop.flushes, c)
	}
	clear(b.conns)
	b.conns, b.bufferedBytes = b.conns[:0], 0
}
