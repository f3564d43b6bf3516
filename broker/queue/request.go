package queue

import (
	"slices"
	"time"

	"github.com/wrenmq/wrenmq/internal/monitor"
	"github.com/wrenmq/wrenmq/internal/store"
)

// request is an operation that runs after expired and excess messages have been
// removed, which may need disk reads. It returns false if it must run again in a later
// dispatch.
type request func() bool

func (q *Queue) submitRequest(r request) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.requests = append(q.requests, r)
	q.dispatch()
}

// runNextRequest runs the oldest request, and reports whether that completed.
func (b *containerBase) runNextRequest() bool {
	if len(b.requests) == 0 || !b.requests[0]() {
		return false
	}
	b.requests = slices.Delete(b.requests, 0, 1)
	return true
}

// Get implements Container.
func (q *Queue) Get(noAck bool, reply func(*Delivery)) error {
	if q.queueType == TypeQuorum && q.Settings().SingleActiveConsumer {
		return Errorf(Locked, "cannot obtain access to locked %v. basic.get operations are not "+
			"supported by quorum queues with single active consumer", q)
	}
	c := &Consumer{Subscription: Subscription{NoAck: noAck}, source: q, container: &q.containerBase, timeout: Unlimited, isCancelled: true}
	q.submitRequest(func() bool {
		q.recordUse()
		l := q.findFirstReadyLevel()
		if l == nil || q.isDeleted {
			reply(nil)
			return true
		}
		item := q.peekReady(l)
		if item != nil {
			reply(q.prepareDelivery(l, item, c))
		}
		return item != nil
	})
	return nil
}

// Count implements Container.
func (q *Queue) Count(reply func(messages int64, consumers int)) {
	q.submitRequest(func() bool {
		count, _ := q.countReady()
		reply(count, len(q.consumers))
		return true
	})
}

// Purge implements Container.
func (q *Queue) Purge(reply func(messages int64, position store.Position)) error {
	q.submitRequest(func() bool {
		if slices.ContainsFunc(q.levels, func(l *priorityLevel) bool { return l.hasPendingRemovals() && l.rank != rejectedPublishRank }) {
			return false
		}
		purgedCount, syncPosition, done := q.purgeRetries()
		if !done {
			return false
		}
		for _, l := range q.levels {
			if l.rank != rejectedPublishRank && !q.isDeleted {
				count, position := l.Purge()
				l.resetHeadState()
				purgedCount += count
				syncPosition = max(syncPosition, position)
			}
		}
		q.env.Monitor.Drop(monitor.DropPurged, q.Name, purgedCount)
		if !q.IsPersistent() {
			syncPosition = 0
		}
		reply(purgedCount, syncPosition)
		return true
	})
	return nil
}

// purgeRetryInterval is the delay before a purge is retried while q.retries is busy.
const purgeRetryInterval = 10 * time.Millisecond

// purgeRetries purges q.retries, unless that may also hold at-least-once dead letters.
// If done is false, another dispatch follows.
func (q *Queue) purgeRetries() (count int64, position store.Position, done bool) {
	if q.retries == nil || q.isDeleted || q.Settings().isAtLeastOnce() {
		return 0, 0, true
	}
	if !q.transfers.isWorkerActive {
		count, position, done = q.retries.purge()
	}
	if !done {
		q.scheduleNoLaterThan(q.env.Scheduler.Now().Add(purgeRetryInterval))
	}
	return count, position, done
}
