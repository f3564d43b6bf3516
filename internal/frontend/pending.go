package frontend

import (
	"container/list"
	"sync"
)

// BytesPerSlot of a login packet take one more slot, so that the limit bounds memory too.
const BytesPerSlot = 4 << 10

// PendingConnections limits the connections that have not logged in yet. At the limit it
// evicts the one that has been without a login packet for longest: if new connections
// were rejected instead, silent sockets could keep every client out. It is safe for
// concurrent use, and its zero value is ready.
type PendingConnections struct {
	mu        sync.Mutex
	slotCount int
	silent    list.List // of *PendingSlot, oldest first
}

// Evictor is a connection that can lose its slot.
type Evictor interface {
	// EvictBeforeLogin has the connection closed. It is called on any goroutine and
	// must not block.
	EvictBeforeLogin()
}

// PendingSlot is one connection's share of a PendingConnections, whose lock guards it.
type PendingSlot struct {
	connection Evictor
	silent     *list.Element // nil once the login packet has arrived
	count      int           // zero once the connection is evicted or removed
}

// Add registers a new connection. slot must not move until Remove.
func (p *PendingConnections) Add(slot *PendingSlot, connection Evictor, limit int) {
	p.mu.Lock()
	defer p.mu.Unlock()
	*slot = PendingSlot{connection, p.silent.PushBack(slot), 1}
	p.slotCount++
	p.evictSilent(limit)
}

// BeginLogin reserves the slots for a login packet of size bytes, after which the
// connection is not evicted. It returns false if they are not available.
func (p *PendingConnections) BeginLogin(slot *PendingSlot, size, limit int) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	if slot.count == 0 {
		return false
	}
	p.release(slot)
	slot.count = min(1+size/BytesPerSlot, limit)
	p.slotCount += slot.count
	p.evictSilent(limit)
	return p.slotCount <= limit
}

// Remove releases a connection's slots. It may be called more than once.
func (p *PendingConnections) Remove(slot *PendingSlot) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.release(slot)
}

// SlotCount returns the number of slots in use.
func (p *PendingConnections) SlotCount() int {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.slotCount
}

func (p *PendingConnections) evictSilent(limit int) {
	for p.slotCount > limit && p.silent.Len() > 0 {
		oldest := p.silent.Front().Value.(*PendingSlot)
		connection := oldest.connection
		p.release(oldest)
		connection.EvictBeforeLogin()
	}
}

func (p *PendingConnections) release(slot *PendingSlot) {
	if slot.silent != nil {
		p.silent.Remove(slot.silent)
	}
	p.slotCount -= slot.count
	*slot = PendingSlot{}
}
