package transport

import "github.com/wrenmq/wrenmq/internal/pool"

// maxGrowthFactor limits a buffer's capacity, relative to its content, while it receives
// a packet of declared size. A higher value copies less, but lets a client reserve more
// memory with fewer bytes.
const maxGrowthFactor = 8

// Buffer is a byte queue in pooled memory, which it returns to the pool when it is
// drained. The zero value is empty.
type Buffer struct {
	data []byte
	head int // data[:head] has been discarded
}

// Reserve returns writable space for at least n more bytes. The caller writes a prefix of
// it and calls Commit.
func (b *Buffer) Reserve(n int) []byte {
	if cap(b.data)-len(b.data) < n {
		b.reallocate(b.size() + max(n, b.size()/2))
	}
	return b.data[len(b.data):cap(b.data)]
}

// Commit appends the first n bytes of the space that Reserve returned last.
func (b *Buffer) Commit(n int) { b.data = b.data[:len(b.data)+n] }

// Bytes returns the content, which is valid until the buffer changes.
func (b *Buffer) Bytes() []byte { return b.data[b.head:] }

func (b *Buffer) size() int { return len(b.data) - b.head }

func (b *Buffer) write(p []byte) { b.Commit(copy(b.Reserve(len(p)), p)) }

// discard removes the first n bytes, and shrinks the buffer if it is mostly empty.
func (b *Buffer) discard(n int) {
	b.head += n
	switch size := b.size(); {
	case size == 0:
		b.reset()
	case max(size, pool.MinCapacity) <= cap(b.data)/4:
		b.reallocate(size)
	}
}

// discardAndReserve is discard for a remainder that begins a packet of packetSize bytes,
// which is 0 if unknown. For a large packet the buffer grows in few steps, the last of
// which fits the packet.
func (b *Buffer) discardAndReserve(discarded, packetSize int) {
	size := b.size() - discarded
	if size < minReadSize || packetSize <= size {
		b.discard(discarded)
		return
	}
	b.head += discarded
	needed := size + minReadSize
	capacity := pool.NextCapacity(needed, packetSize+readSize, maxGrowthFactor)
	if cap(b.data)-b.head < needed || discarded > 0 && cap(b.data) > 2*capacity {
		b.reallocate(capacity)
	}
}

func (b *Buffer) reallocate(capacity int) {
	data := append(pool.Borrow(capacity), b.Bytes()...)
	b.reset()
	b.data = data
}

func (b *Buffer) reset() {
	pool.Recycle(b.data)
	*b = Buffer{}
}
