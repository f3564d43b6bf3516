package store

import (
	"sync"
	"weak"

	"github.com/wrenmq/wrenmq/internal/message"
)

const (
	// minLargeMessageBytes is the frame length from which readers share a message.
	minLargeMessageBytes  = 16 << 10
	largeMessageIndexBits = 8
)

// largeMessageCache lets all readers of one large message share a copy. A firmware
// image would otherwise be in memory once for each device that waits for it. The
// cache is direct-mapped by position, and holds only weak references.
type largeMessageCache struct {
	mu    sync.Mutex
	slots [1 << largeMessageIndexBits]largeMessageSlot
}

type largeMessageSlot struct {
	position Position
	message  weak.Pointer[message.Shared] // set if the message has several entries, or was read twice
}

func (c *largeMessageCache) getSlot(position Position) *largeMessageSlot {
	const goldenRatio = 0x9E3779B97F4A7C15
	return &c.slots[uint64(position)*goldenRatio>>(64-largeMessageIndexBits)]
}

// acquireMessage returns a new reference to the message at position, or nil.
func (slot *largeMessageSlot) acquireMessage(position Position) *message.Shared {
	if slot.position == position {
		if m := slot.message.Value(); m != nil {
			return m.AddRef()
		}
	}
	return nil
}

// findMessage returns a new reference to the message of e, if it is still in memory.
func (c *largeMessageCache) findMessage(e entry) *message.Shared {
	if e.frameLength < minLargeMessageBytes {
		return nil
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.getSlot(e.position).acquireMessage(e.position)
}

// shareMessage is m.Share for the message that was read for e.
func (c *largeMessageCache) shareMessage(e entry, m *message.Message) *message.Shared {
	if e.frameLength < minLargeMessageBytes {
		return m.Share()
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	slot := c.getSlot(e.position)
	if cached := slot.acquireMessage(e.position); cached != nil {
		return cached
	}
	shared, wasReadBefore := m.Share(), slot.position == e.position
	*slot = largeMessageSlot{position: e.position}
	if wasReadBefore || e.refCount > 1 {
		// This reference is never released, so the garbage collector frees the copy.
		// In a pool it would be reused for another message.
		slot.message = weak.Make(shared.AddRef())
	}
	return shared
}
