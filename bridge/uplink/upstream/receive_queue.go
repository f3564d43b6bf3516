package upstream

import (
	"sync/atomic"
	"time"

	"github.com/wrenmq/wrenmq/internal/message"
)

const (
	// Prefetch is the most deliveries that may be unacknowledged. Unroutable ones count
	// during the grace period, so it is the highest that a RabbitMQ quorum queue grants.
	Prefetch = 2000
	// receiveBudgetBytes of deliveries may wait in memory, and one more of any size.
	// Both protocols limit only their number, and a few hundred large messages would
	// raise a memory alarm that then prevents storing them.
	receiveBudgetBytes = 4 << 20
	// deliveryOverheadBytes is charged for each delivery, which also bounds their number.
	deliveryOverheadBytes = 512
	// stallPollInterval is how often a reader that waits for capacity checks for a stall.
	stallPollInterval = 100 * time.Millisecond
)

// Delivery is a message from the upstream.
type Delivery struct {
	// Message owns its slices. It is zero after ReceiveQueue.Release.
	Message message.Message
	// Tag is the client's key for the acknowledgement. It is zero if the upstream
	// expects none, and so does not keep the message.
	Tag uint64
	// Err is set if the message is invalid.
	Err error
	// IsRejected is set by the Host if it has discarded the message.
	IsRejected bool

	isDeferred bool
}

func (d *Delivery) size() int64 { return int64(d.Message.Size()) + deliveryOverheadBytes }

// AckOrder is the order in which a protocol's deliveries must be acknowledged.
type AckOrder uint8

// The orders.
const (
	AckInAnyOrder AckOrder = iota
	AckInArrivalOrder
)

// ReceiveQueue passes deliveries from a client's reader goroutine to Host.Receive,
// and accounts for their memory until they are released.
type ReceiveQueue struct {
	AckOrder AckOrder

	conn       *Conn
	deliveries chan *Delivery
	released   chan struct{}

	bytes, deferredBytes atomic.Int64
}

// NewReceiveQueue returns an empty queue for the deliveries of conn.
func NewReceiveQueue(conn *Conn, ackOrder AckOrder) *ReceiveQueue {
	return &ReceiveQueue{
		AckOrder:   ackOrder,
		conn:       conn,
		deliveries: make(chan *Delivery, receiveBudgetBytes/deliveryOverheadBytes),
		released:   make(chan struct{}, 1),
	}
}

// Push appends d. It blocks only if the reader exceeds both the budget and Prefetch.
func (q *ReceiveQueue) Push(d *Delivery) {
	q.bytes.Add(d.size())
	select {
	case q.deliveries <- d:
	case <-q.conn.Done():
	}
}

// Close says that no more deliveries follow.
func (q *ReceiveQueue) Close() { close(q.deliveries) }

// Deliveries returns the pushed deliveries in order.
func (q *ReceiveQueue) Deliveries() <-chan *Delivery { return q.deliveries }

// Defer records that d will not be released soon.
func (q *ReceiveQueue) Defer(d *Delivery) {
	if !d.isDeferred {
		d.isDeferred = true
		q.deferredBytes.Add(d.size())
	}
}

// IsBlockedByDeferred reports whether deferredCount deferred deliveries block later
// acknowledgements, or occupy half of the read-ahead.
func (q *ReceiveQueue) IsBlockedByDeferred(deferredCount int) bool {
	if q.AckOrder == AckInArrivalOrder {
		return deferredCount > 0
	}
	return deferredCount >= Prefetch/2 || q.deferredBytes.Load() >= receiveBudgetBytes/2
}

// Release frees the message of d, whose Tag stays valid.
func (q *ReceiveQueue) Release(d *Delivery) {
	if d.isDeferred {
		q.deferredBytes.Add(-d.size())
	}
	q.bytes.Add(-d.size())
	d.Message = message.Message{}
	select {
	case q.released <- struct{}{}:
	default:
	}
}

// WaitForCapacity blocks until the queue is within its budget, and returns false if
// the connection ends first. With a non-nil isStalled, it also returns false if that
// is true. The wait does not count toward the connection's idle timeout.
func (q *ReceiveQueue) WaitForCapacity(isStalled func() bool) bool {
	for q.bytes.Load() >= receiveBudgetBytes {
		if isStalled != nil && isStalled() {
			return false
		}
		select {
		case <-q.released:
		case <-time.After(stallPollInterval):
		case <-q.conn.Done():
			return false
		}
		q.conn.resetIdleTimer()
	}
	return true
}
