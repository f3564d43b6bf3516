package uplink

import (
	"crypto/sha256"
	"math"
	"math/rand/v2"
	"sync"
	"time"

	"github.com/wrenmq/wrenmq/internal/clock"
	"github.com/wrenmq/wrenmq/internal/message"
	"github.com/wrenmq/wrenmq/internal/monitor"
	"github.com/wrenmq/wrenmq/internal/store"
	"github.com/wrenmq/wrenmq/internal/varint"
)

// outbox is the backlog of messages for the upstream, and its store.Owner. Any goroutine
// may push. There is one reader at a time: the sender, or Move.
type outbox struct {
	uplink *Uplink
	// wake tells the reader that more messages may be ready.
	wake chan struct{}

	sync.Mutex  // guards the fields below
	backlog     *store.Backlog
	hasReader   bool
	expiryTimer clock.Timer
	// firstReadyArrival is that of the first ready message, or zero if it is unknown.
	// firstTakenArrival is the earliest among the taken ones.
	firstReadyArrival, firstTakenArrival clock.Time
	takenCount, takenBytes               int64
}

// outboxItem refers to a message that has been taken from the backlog.
type outboxItem struct {
	item    store.Item
	arrived clock.Time
}

func (o *outbox) open(u *Uplink) {
	o.uplink = u
	o.wake = make(chan struct{}, 1)
	o.Lock()
	defer o.Unlock()
	o.backlog = u.set.Store.OpenBacklog(u.record.id, o)
	o.enforceLimits()
}

// push appends m, the current message of tx. Even QoS 0 is durable here, because days of
// backlog must survive a restart. Its publisher does not wait for the fsync.
func (o *outbox) push(tx *store.Tx, m *message.Message) {
	o.Lock()
	defer o.Unlock()
	var salt uint32
	if m.ID == (message.ID{}) {
		salt = rand.Uint32()
	}
	o.backlog.Push(tx, salt, true)
}

// Dispatch implements store.Owner.
func (o *outbox) Dispatch() {
	o.enforceLimits()
	trySignal(o.wake)
}

// Timeout is the callback of expiryTimer.
func (o *outbox) Timeout(clock.Time) {
	o.Lock()
	defer o.Unlock()
	o.firstReadyArrival = 0
	o.enforceLimits()
}

// minExpiryInterval is the least time between two reads for expired messages.
const minExpiryInterval = 100 * time.Millisecond

// enforceLimits drops messages that are expired or over a limit, updates
// firstReadyArrival and sets expiryTimer, with or without a connection.
func (o *outbox) enforceLimits() {
	if o.backlog.Len() == 0 || o.firstReadyArrival != 0 && !o.isOverLimit() {
		return
	}
	wasOverLimit := o.isOverLimit()
	item := o.peekReady()
	if item == nil {
		return
	}
	scheduler, deadline := o.uplink.set.Scheduler, item.Message().Expires
	if maxAge := o.uplink.settings.MaxAge; maxAge > 0 {
		deadline = clock.Earlier(deadline, o.firstReadyArrival.Add(maxAge))
	}
	if deadline != 0 {
		scheduler.Set(&o.expiryTimer, max(deadline+1, scheduler.Now().Add(minExpiryInterval)), o)
	}
	if !o.hasReader && !wasOverLimit {
		o.backlog.ReleaseCache() // or its cache would grow to megabytes
	}
}

func (o *outbox) isOverLimit() bool {
	limits := &o.uplink.settings
	return limits.MaxMessages > 0 && o.backlog.Len() > limits.MaxMessages || limits.MaxBytes > 0 && o.backlog.Bytes() > limits.MaxBytes
}

// peekReady drops messages that are expired or over a limit, and returns the next item.
func (o *outbox) peekReady() *store.Item {
	u := o.uplink
	for now := u.set.Scheduler.Now(); ; {
		o.firstReadyArrival = 0
		item := o.backlog.Peek()
		if item == nil {
			return nil
		}
		m, reason := item.Message(), monitor.DropExpired
		switch {
		case o.isExpired(&m.Message, now):
		case o.isOverLimit():
			reason = monitor.DropLimit
		default:
			o.firstReadyArrival = m.Arrived
			return item
		}
		o.backlog.Remove(o.backlog.Take())
		u.countDrops(reason, 1)
	}
}

func (o *outbox) isExpired(m *message.Message, now clock.Time) bool {
	maxAge := o.uplink.settings.MaxAge
	return m.Expired(now) || maxAge > 0 && now.Sub(m.Arrived) > maxAge
}

func (o *outbox) setHasReader(hasReader bool) {
	o.Lock()
	defer o.Unlock()
	o.hasReader = hasReader
	o.firstReadyArrival = 0
	o.enforceLimits()
}

func (o *outbox) isBeingRead() bool {
	o.Lock()
	defer o.Unlock()
	return o.hasReader
}

const noOffsetLimit = math.MaxUint64

// take reads the next message into m if its offset is below offsetLimit. m is valid
// until the caller releases shared, which is nil if no message is ready.
func (o *outbox) take(m *message.Message, offsetLimit uint64) (taken outboxItem, shared *message.Shared) {
	o.Lock()
	defer o.Unlock()
	item := o.peekReady()
	if item == nil || item.Offset() >= offsetLimit {
		return taken, nil
	}
	shared = item.Message().AddRef()
	taken = outboxItem{o.backlog.Take(), shared.Arrived}
	o.readMessage(m, &taken, shared)
	o.updateTakenCounts(+1, &taken)
	o.firstReadyArrival = 0
	o.firstTakenArrival = clock.Earlier(o.firstTakenArrival, taken.arrived)
	o.enforceLimits()
	return taken, shared
}

// readMessage copies the message of taken into m, and gives it an ID if it has none.
func (o *outbox) readMessage(m *message.Message, taken *outboxItem, shared *message.Shared) {
	*m = shared.Message
	if m.ID == (message.ID{}) {
		m.ID = o.deriveMessageID(taken)
	}
}

// deriveMessageID hashes stored values only, so the ID survives a restart. Offsets can
// repeat, and after a power cut so can the clock, which is why push adds a salt.
func (o *outbox) deriveMessageID(taken *outboxItem) message.ID {
	sum := sha256.Sum256(varint.Append([]byte(o.uplink.record.identity), taken.item.Offset(), uint64(taken.arrived), uint64(taken.item.Mark)))
	return message.ID(sum[:len(message.ID{})])
}

func (o *outbox) updateTakenCounts(sign int64, taken *outboxItem) {
	o.takenBytes += sign * int64(taken.item.Size())
	o.takenCount += sign
	if o.takenCount == 0 {
		o.firstTakenArrival = 0
	}
}

// releaseItems subtracts taken from the counts, and returns their store items.
func (o *outbox) releaseItems(taken []outboxItem) []store.Item {
	items := make([]store.Item, len(taken))
	for i := range taken {
		items[i] = taken[i].item
		o.updateTakenCounts(-1, &taken[i])
	}
	return items
}

// remove deletes taken messages. earliestArrival is that of those that stay taken.
func (o *outbox) remove(taken []outboxItem, earliestArrival clock.Time) {
	o.Lock()
	defer o.Unlock()
	o.firstTakenArrival = earliestArrival
	o.backlog.Remove(o.releaseItems(taken)...)
}

// removeInTx deletes a taken message as part of tx.
func (o *outbox) removeInTx(tx *store.Tx, taken outboxItem) {
	o.Lock()
	defer o.Unlock()
	o.updateTakenCounts(-1, &taken)
	o.backlog.RemoveIn(tx, taken.item)
}

// requeue makes taken messages ready again, each at its old offset.
func (o *outbox) requeue(taken []outboxItem) {
	o.Lock()
	defer o.Unlock()
	o.backlog.Requeue(o.releaseItems(taken)...)
	o.firstReadyArrival = 0
	o.enforceLimits()
}

func (o *outbox) fillStatus(status *Status) {
	o.Lock()
	defer o.Unlock()
	status.Backlog = o.backlog.Len() + o.takenCount
	status.BacklogBytes = o.backlog.Bytes() + o.takenBytes
	if earliest := clock.Earlier(o.firstReadyArrival, o.firstTakenArrival); earliest != 0 && status.Backlog > 0 {
		status.OldestSeconds = max(o.uplink.set.Scheduler.Now().Sub(earliest), 0).Seconds()
	}
}
