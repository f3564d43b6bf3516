package queue

import (
	"cmp"
	"slices"

	"github.com/wrenmq/wrenmq/internal/monitor"
	"github.com/wrenmq/wrenmq/internal/store"
)

// Receipt identifies a delivered message until it is settled.
type Receipt struct {
	consumer *Consumer
	level    *priorityLevel
	item     store.Item
}

// Consumer returns the consumer that received the message, or nil for the zero
// Receipt.
func (r *Receipt) Consumer() *Consumer { return r.consumer }

func (r *Receipt) getRank() int {
	if r.level == nil { // in a stream
		return 0
	}
	return r.level.rank
}

// Outcome is how a delivery is settled.
type Outcome uint8

const (
	// Acknowledge removes the message.
	Acknowledge Outcome = iota
	// Reject dead-letters or drops the message.
	Reject
	// Return requeues the message after basic.nack or basic.recover.
	Return
	// Fail requeues the message after basic.reject or when its channel closes.
	Fail
	// Release requeues the message for a reason that the consumer did not cause.
	// It does not count towards the delivery limit.
	Release
)

// Settle applies outcome to receipts, which may belong to different containers, and
// reorders the slice. If tx is not nil, removals and rejections are part of it, and
// nothing is requeued or dead-lettered before its commit.
func Settle(receipts []Receipt, outcome Outcome, tx *store.Tx) {
	if slices.ContainsFunc(receipts, func(r Receipt) bool { return r.level != receipts[0].level }) {
		slices.SortStableFunc(receipts, func(a, b Receipt) int {
			return cmp.Or(cmp.Compare(a.consumer.container.id, b.consumer.container.id), cmp.Compare(a.getRank(), b.getRank()))
		})
	}
	for len(receipts) > 0 {
		first, runLength := receipts[0].consumer, 1
		for runLength < len(receipts) && receipts[runLength].consumer.container == first.container {
			runLength++
		}
		first.source.settle(receipts[:runLength], outcome, tx)
		receipts = receipts[runLength:]
	}
}

func (q *Queue) settle(receipts []Receipt, outcome Outcome, tx *store.Tx) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if tx != nil && outcome != Acknowledge && (outcome != Reject || q.Settings().HasDeadLetterExchange) {
		q.settleAfterCommit(tx, receipts, outcome)
		return
	}
	q.unackedCount -= int64(len(receipts))
	if outcome == Acknowledge {
		q.counters.Acknowledged += uint64(len(receipts))
	}
	var batch requeueBatch
	for i := range receipts {
		r := &receipts[i]
		r.consumer.unackedCount--
		q.addReadyConsumer(r.consumer)
		if outcome != Acknowledge && q.requeueOrReject(r, outcome, &batch) {
			continue
		}
		if tx != nil {
			r.level.RemoveIn(tx, r.item)
		} else {
			q.removeItem(r.level.Backlog, &r.item)
		}
	}
	batch.flush()
	q.updateActiveConsumer()
	q.dispatch()
}

// deferredSettlement settles receipts when the transaction that it was added to
// commits.
type deferredSettlement struct {
	queue    *Queue
	receipts []Receipt
	outcome  Outcome
}

func (s *deferredSettlement) Wake() { s.queue.settle(s.receipts, s.outcome, nil) }

// settleAfterCommit defers a settlement until tx commits. Dead-lettering needs a
// journal record of its own, so tx stores the removal reason of each rejected message.
// After a crash between the two records, peekReady finds that reason.
func (q *Queue) settleAfterCommit(tx *store.Tx, receipts []Receipt, outcome Outcome) {
	if outcome == Reject {
		for _, r := range receipts {
			r.item.Mark = uint32(itemMark(r.item.Mark).withRemovalReason(reasonRejected))
			r.level.SaveMarkIn(tx, &r.item)
		}
	}
	tx.Notify(&deferredSettlement{q, slices.Clone(receipts), outcome})
}

// requeueBatch collects the items that are put back into one level.
type requeueBatch struct {
	level                     *priorityLevel
	requeued, pendingRemovals []store.Item
}

func (b *requeueBatch) flush() {
	if l := b.level; l != nil {
		l.Requeue(b.requeued...)
		l.RequeueFirst(b.pendingRemovals...)
		l.resetHeadState()
		*b = requeueBatch{}
	}
}

// requeueOrReject adds a message that was not acknowledged to batch, as ready or as
// pending removal. It returns false if the message is dropped, and the caller must
// remove it from the store.
func (q *Queue) requeueOrReject(r *Receipt, outcome Outcome, batch *requeueBatch) bool {
	if q.isDeleted {
		q.env.Monitor.Drop(monitor.DropPurged, q.Name, 1)
		return false
	}
	s, item := q.Settings(), r.item
	reason := reasonNone
	mark := itemMark(item.Mark) | markDelivered
	if outcome == Reject {
		reason = reasonRejected
	} else if q.queueType == TypeQuorum && outcome != Release {
		mark = mark.incrementDeliveryCount()
		if mark.deliveryCount() > s.DeliveryLimit {
			reason = reasonDeliveryLimit
		} else if s.delaysRetry(outcome) {
			reason = reasonDelayedRetry
		}
	}
	if reason != reasonNone && reason != reasonDelayedRetry && !s.HasDeadLetterExchange {
		q.env.Monitor.Drop(reasonLabels[reason].dropReason, q.Name, 1)
		return false
	}
	if batch.level != r.level {
		batch.flush()
		batch.level = r.level
	}
	if uint32(mark) != item.Mark && reason == reasonNone {
		item.Mark = uint32(mark)
		r.level.SaveMark(&item)
	}
	q.mayHaveExpiringMessages = true // the flag is cleared whenever no message is ready
	item.Mark = uint32(mark.withRemovalReason(reason))
	if reason == reasonNone {
		batch.requeued = append(batch.requeued, item)
	} else {
		batch.pendingRemovals = append(batch.pendingRemovals, item)
		r.level.adjustPendingRemovals(+1, item.Size())
	}
	if reason == reasonDelayedRetry {
		q.pendingRetryCount++
	}
	return true
}
