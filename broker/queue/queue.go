package queue

import (
	"slices"

	"github.com/wrenmq/wrenmq/internal/clock"
	"github.com/wrenmq/wrenmq/internal/fieldtable"
	"github.com/wrenmq/wrenmq/internal/message"
	"github.com/wrenmq/wrenmq/internal/monitor"
	"github.com/wrenmq/wrenmq/internal/store"
)

// Queue is a classic or a quorum queue.
//
// # States
//
// A queue is created, started and finally deleted. Before Start it stores pushed
// messages but does nothing else. After Delete it only finishes dead-lettering
// the messages that were already rejected, and then drops its backlogs.
//
// A message is in exactly one of these states:
//
//   - ready: in the backlog of its priority level;
//   - unacknowledged: taken by a consumer, which holds its Receipt;
//   - pending removal: back at the head of its level, until its payload has been
//     read from disk so that it can be dead-lettered or delayed;
//   - in transfer: taken by a worker that dead-letters or delays it;
//   - delayed: in retries, for a delayed retry or as an at-least-once dead letter
//     that had no destination.
//
// # Invariants
//
// A message leaves the queue in the same journal record that adds it to its next
// destination. Every event that can allow progress (a commit, a disk read, a
// settlement, a resumed consumer, the timer) ends with a call of dispatch, which
// never blocks.
//
// # Locks and goroutines
//
// A queue has no goroutine. dispatch runs under mu on the goroutine of the event:
// an event loop, a store worker or the scheduler. mu is taken after the virtual
// host's lock, and before the locks of retries, of a Sink and of the store.
// Dead-lettering needs other queues' locks, so it runs on a store worker without mu.
type Queue struct {
	containerBase
	host      Host
	queueType Type
	retries   *DelayQueue // nil unless this is a quorum queue

	levels []*priorityLevel // the opened levels, highest rank first
	// readyConsumers may have capacity. They are in delivery order: by descending
	// priority, and round-robin within a priority.
	readyConsumers []*Consumer
	activeConsumer *Consumer // nil without x-single-active-consumer
	transfers      transferQueue
	// pendingRetryCount counts the delayed retries that are not yet in retries.
	pendingRetryCount int64

	lastUsedAt     clock.Time // x-expires counts from here
	releaseCacheAt clock.Time // set while messages are cached with no consumer ready

	// mayHaveExpiringMessages is false only if no message has a TTL of its own.
	mayHaveExpiringMessages bool
	// isTrimming says that the queue exceeded a length limit with no consumer ready,
	// and still exceeds it. Delivery pauses until the excess is removed.
	isTrimming bool
	// isAutoDeletePending says that an auto-delete queue has lost its last consumer.
	isAutoDeletePending bool
	// isDeletionCommitted says that the journal has the deletion, so the remaining
	// backlogs may be dropped.
	isDeletionCommitted bool
}

// Restore implements Container. It opens each level that has stored messages.
func (q *Queue) Restore() {
	q.mu.Lock()
	defer q.mu.Unlock()
	for rank := range q.getRank(maxPriority) + 2 {
		if q.env.Store.HasMessages(q.id + store.ID(rank)) {
			q.getOrOpenLevel(rank)
			q.mayHaveExpiringMessages = true
		}
	}
	if q.retries != nil {
		q.retries.Restore()
	}
}

// Start implements Container.
func (q *Queue) Start() {
	if q.retries != nil {
		q.retries.Start()
	}
	q.mu.Lock()
	defer q.mu.Unlock()
	q.isStarted = true
	q.recordUse()
	q.dispatch()
}

// SetPolicy implements Container.
func (q *Queue) SetPolicy(definition fieldtable.Table) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.settings.Store(q.mergeSettings(definition))
	for _, l := range q.levels {
		l.isHeadDeadlineKnown = false
	}
	q.recordUse()
	q.dispatch()
}

// Push implements Container.
func (q *Queue) Push(tx *store.Tx, m *message.Message, flags PushFlags) bool {
	var mark itemMark
	if flags&DeadLettered != 0 {
		mark |= markDeadLettered
	}
	if flags&HasBCC != 0 {
		mark |= markHasBCC
	}
	if flags&TopicWriteDenied != 0 {
		mark |= markTopicWriteDenied
	}
	q.mu.Lock()
	defer q.mu.Unlock()
	s := q.Settings()
	switch {
	case q.isDeleted:
	case flags&SkipLimitCheck != 0 || !q.rejectsPublish(s, m):
		q.counters.Published++
		q.pushToLevel(tx, m, q.getRank(q.getPriority(m)), mark)
	case s.Overflow == RejectPublishDLX && s.HasDeadLetterExchange:
		q.pushToLevel(tx, m, rejectedPublishRank, mark.withRemovalReason(reasonMaxLength))
		return false
	default:
		q.env.Monitor.Drop(monitor.DropLimit, q.Name, 1)
		return false
	}
	return true
}

// pushToLevel adds m, the current message of tx, to the level with the given rank.
// q.mu is held.
func (q *Queue) pushToLevel(tx *store.Tx, m *message.Message, rank int, mark itemMark) {
	l := q.getOrOpenLevel(rank)
	if rank == rejectedPublishRank {
		l.adjustPendingRemovals(+1, len(m.Payload))
	} else if l.Len() == 0 {
		l.isHeadDeadlineKnown = false
		l.isHeadExemptFromExpiry = len(q.readyConsumers) > 0
		if l.isHeadExemptFromExpiry {
			l.Peek() // activates the cache, so that m is delivered without a disk read
		}
	}
	q.mayHaveExpiringMessages = q.mayHaveExpiringMessages || m.Expires != 0
	isDurable := q.IsPersistent() && (m.Persistent() || q.queueType != TypeClassic)
	isReadyNow := l.Push(tx, uint32(mark), isDurable)
	if isReadyNow {
		q.dispatch()
	}
}

// Admit implements Container.
func (q *Queue) Admit(m *message.Message) bool {
	s := q.Settings()
	if !s.RejectsWhenFull() {
		return true
	}
	q.mu.Lock()
	defer q.mu.Unlock()
	return !q.rejectsPublish(s, m)
}

// rejectsPublish reports whether a length limit rejects m. q.mu is held.
func (q *Queue) rejectsPublish(s *Settings, m *message.Message) bool {
	if !s.RejectsWhenFull() {
		return false
	}
	count, bytes := q.countReady()
	if q.queueType == TypeClassic { // a quorum queue rejects only once it exceeds the limit
		count, bytes = count+1, bytes+int64(len(m.Payload))
	}
	return count > s.MaxLength || bytes > s.MaxBytes
}

// Delete implements Container.
func (q *Queue) Delete(tx *store.Tx, ifUnused, ifEmpty bool) (int64, error) {
	q.mu.Lock()
	defer q.mu.Unlock()
	count, _ := q.countReady()
	if err := q.markDeleted(count, ifUnused, ifEmpty); err != nil {
		return 0, err
	}
	q.readyConsumers, q.activeConsumer = nil, nil
	if q.retries != nil {
		q.env.Monitor.Drop(monitor.DropPurged, q.Name, q.retries.DropIn(tx))
	}
	q.releaseWorkspace()
	// A level with rejected messages is dropped once they have been dead-lettered.
	// If the process stops before that, the next start drops it as unopened.
	q.levels = slices.DeleteFunc(q.levels, func(l *priorityLevel) bool {
		if l.pendingRemovalCount > 0 {
			return false
		}
		l.DropIn(tx)
		return true
	})
	tx.Notify((*deletionWaker)(q))
	return count, nil
}

// deletionWaker is woken by the commit of a queue's deletion.
type deletionWaker Queue

func (w *deletionWaker) Wake() {
	q := (*Queue)(w)
	q.mu.Lock()
	defer q.mu.Unlock()
	q.isDeletionCommitted = true
	q.dispatch()
}

// Stats implements Container.
func (q *Queue) Stats() Stats {
	q.mu.Lock()
	defer q.mu.Unlock()
	s := Stats{Counters: q.counters, Unacknowledged: q.unackedCount, Consumers: len(q.consumers)}
	s.Ready, s.ReadyBytes = q.countReady()
	if q.retries != nil {
		s.Delayed = q.retries.Len() + q.pendingRetryCount
	}
	return s
}
