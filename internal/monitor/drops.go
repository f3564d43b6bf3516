package monitor

import (
	"iter"
	"sync/atomic"
	"time"
)

// DropReason says why a destination did not get a message.
type DropReason uint8

// The reasons.
const (
	DropOverload        DropReason = iota // QoS 0 for a reader that is too slow, or during an alarm
	DropExpired                           // a TTL or a message expiry
	DropLimit                             // a length or byte limit
	DropRejected                          // by a consumer, with no dead-letter exchange
	DropDeliveryLimit                     // delivered too often
	DropDeadLetterCycle                   // dead-lettering would loop
	DropTooLarge                          // for the client's Maximum Packet Size
	DropForbidden                         // by permissions
	DropSessionEnded                      // with its session
	DropAbandoned                         // with a session that was ended for disk space
	DropPurged                            // with its queue, or by a purge
	DropUnroutable                        // QoS 1 or 2 that matched no destination and is not retained
)

var dropReasonNames = [...]string{
	"overload", "expired", "limit", "rejected", "delivery_limit", "dead_letter_cycle",
	"too_large", "forbidden", "session_ended", "abandoned", "purged", "unroutable",
}

func (r DropReason) String() string { return dropReasonNames[r] }

type dropCounter struct {
	total, logged atomic.Uint64
	isLogPending  atomic.Bool
}

// takeUnlogged returns the number of drops since its previous call.
func (c *dropCounter) takeUnlogged() uint64 {
	total := c.total.Load()
	return total - c.logged.Swap(total)
}

// dropLogDelay is the interval over which the drops of one reason are combined into one
// log line.
const dropLogDelay = time.Second

// Drop counts n messages that destination will not receive. Each log line has the total
// for its interval, and names the first destination.
func (m *Monitor) Drop(reason DropReason, destination string, n int64) {
	if n <= 0 {
		return
	}
	c := &m.drops[reason]
	c.total.Add(uint64(n))
	if !c.isLogPending.Load() && c.isLogPending.CompareAndSwap(false, true) {
		time.AfterFunc(dropLogDelay, func() {
			c.isLogPending.Store(false)
			if n := c.takeUnlogged(); n > 0 {
				m.Log.Warn().Stringer("reason", reason).Uint64("messages", n).Str("first", destination).Msg("dropped messages")
			}
		})
	}
}

// Drops yields the number of dropped messages for each reason.
func (m *Monitor) Drops() iter.Seq2[DropReason, uint64] {
	return func(yield func(DropReason, uint64) bool) {
		for reason := range m.drops {
			if !yield(DropReason(reason), m.drops[reason].total.Load()) {
				return
			}
		}
	}
}
