package message

import (
	"math/bits"
	"sync"
	"sync/atomic"
	"unsafe"

	"github.com/wrenmq/wrenmq/internal/pool"
)

// Shared is an immutable copy of a message that owns its bytes. It counts its
// references, so that the last Release returns it to a pool; one that is never
// released is left to the garbage collector.
type Shared struct {
	Message
	buf      []byte
	refCount atomic.Int32
}

// Buffers of 128 bytes to 1 MiB are pooled with their Shared, by powers of two.
const (
	minPooledBits = 7
	maxPooledBits = 20
)

var pools [maxPooledBits + 1]sync.Pool

func getSizeClass(size int) int { return max(bits.Len(uint(max(size, 1)-1)), minPooledBits) }

// Share returns a copy of m with one reference.
func (m *Message) Share() *Shared {
	var s *Shared
	size := m.Size()
	if class := getSizeClass(size); class <= maxPooledBits {
		s, _ = pools[class].Get().(*Shared)
		if s == nil {
			s = &Shared{buf: make([]byte, 1<<class)}
		}
	} else {
		s = &Shared{buf: pool.Borrow(size)[:size]}
	}
	s.Message = *m
	free := s.buf
	copyField := func(field []byte) (copied []byte) {
		if len(field) > 0 { // an empty view would still pin its buffer
			n := copy(free, field)
			copied, free = free[:n:n], free[n:]
		}
		return copied
	}
	s.Exchange, s.Topic = copyField(m.Exchange), copyField(m.Topic)
	s.ClientID, s.Username = copyField(m.ClientID), copyField(m.Username)
	s.Properties, s.Payload = copyField(m.Properties), copyField(m.Payload)
	s.Annotations = copyField(m.Annotations)
	s.refCount.Store(1)
	return s
}

// Retainer makes a message outlive the call that passes it, with one copy for all
// callers.
type Retainer interface{ AddRef() *Shared }

// AddRef adds a reference and returns s.
func (s *Shared) AddRef() *Shared {
	s.refCount.Add(1)
	return s
}

// Release removes a reference. The caller must not use s afterwards.
func (s *Shared) Release() {
	switch refCount := s.refCount.Add(-1); {
	case refCount < 0:
		panic("message: reference count is negative")
	case refCount == 0 && len(s.buf) <= 1<<maxPooledBits:
		pools[getSizeClass(len(s.buf))].Put(s)
	case refCount == 0:
		pool.Recycle(s.buf)
	}
}

// MemoryBytes returns the memory that s uses.
func (s *Shared) MemoryBytes() int { return int(unsafe.Sizeof(*s)) + cap(s.buf) }
