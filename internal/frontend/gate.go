// Package frontend holds what the front ends of all protocols share: replies that wait
// for an fsync, backpressure on publishers, and the limit on connections that have not
// logged in yet.
package frontend

import (
	"sync"

	"github.com/wrenmq/wrenmq/internal/store"
)

// Backpressure says whether the broker takes publishes.
type Backpressure = store.Backpressure

const (
	// BackpressureNone lets publishers continue.
	BackpressureNone = store.BackpressureNone
	// BackpressureTransient lasts until the disk has caught up. Stop reading from a publisher.
	BackpressureTransient = store.BackpressureTransient
	// BackpressureAlarm can last. Defer publishes, and keep serving acknowledgements and pings.
	BackpressureAlarm = store.BackpressureAlarm
)

// Waker is a connection that waits. Wake is called on any goroutine and must not block.
type Waker = store.Waker

// Gate is a front end's only view of the store: it tells when a reply may leave and
// when a publish may enter. It is safe for concurrent use.
type Gate struct {
	store *store.Store

	// The gate waits for the store on behalf of all connections, so one that closes
	// during a long alarm leaves nothing behind.
	mu      sync.Mutex
	waiters map[Waker]struct{}
	// isSubscribed says, for each level, that the store will report its end.
	isSubscribed [BackpressureAlarm + 1]bool
}

// NewGate returns the gate of a store.
func NewGate(s *store.Store) *Gate { return &Gate{store: s} }

// IsSynced reports whether a reply that confirms position may leave.
func (g *Gate) IsSynced(position store.Position) bool {
	return position == 0 || g.store.Synced(position)
}

// AwaitSync requests an fsync through position, and wakes waker after it.
func (g *Gate) AwaitSync(position store.Position, waker Waker) { g.store.Await(position, waker) }

// LatestPosition returns the position of the last durable change. A reply that confirms
// the effect of an earlier request, such as that to a duplicate, waits for it.
func (g *Gate) LatestPosition() store.Position { return g.store.LastDurablePosition() }

// Backpressure is cheap enough to call before each publish.
func (g *Gate) Backpressure() Backpressure { return g.store.Backpressure() }

// IsLowOnMemory reports whether the memory alarm is raised.
func (g *Gate) IsLowOnMemory() bool { return g.store.Alarms()&store.AlarmMemory != 0 }

// IsJournalFull reports whether the journal cannot be written and its buffer is full.
// Work that backpressure does not stop, such as a new session, must then be refused.
func (g *Gate) IsJournalFull() bool { return g.store.IsJournalFull() }

// IsLowOnDisk reports whether any alarm other than the memory alarm is raised.
func (g *Gate) IsLowOnDisk() bool { return g.store.Alarms()&^store.AlarmMemory != 0 }

// AwaitBackpressureChange wakes waker once the backpressure differs from current, which
// may be at once. Repeated calls register a waker only once.
func (g *Gate) AwaitBackpressureChange(current Backpressure, waker Waker) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if current == BackpressureNone || !g.isSubscribed[current] && !g.store.AwaitBackpressureChange(current, levelEnd{g, current}) {
		waker.Wake()
		return
	}
	g.isSubscribed[current] = true
	if g.waiters == nil {
		g.waiters = map[Waker]struct{}{}
	}
	g.waiters[waker] = struct{}{}
}

// CancelBackpressureWait unregisters a waker.
func (g *Gate) CancelBackpressureWait(waker Waker) {
	g.mu.Lock()
	defer g.mu.Unlock()
	delete(g.waiters, waker)
}

// WaiterCount returns the number of connections that wait for the backpressure to change.
func (g *Gate) WaiterCount() int {
	g.mu.Lock()
	defer g.mu.Unlock()
	return len(g.waiters)
}

// levelEnd is woken by the store when the backpressure has left level.
type levelEnd struct {
	gate  *Gate
	level Backpressure
}

func (e levelEnd) Wake() {
	g := e.gate
	g.mu.Lock()
	defer g.mu.Unlock()
	for waker := range g.waiters {
		waker.Wake()
	}
	g.waiters = nil
	g.isSubscribed[e.level] = false
}
