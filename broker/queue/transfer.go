package queue

import (
	"time"

	"github.com/wrenmq/wrenmq/internal/clock"
	"github.com/wrenmq/wrenmq/internal/message"
	"github.com/wrenmq/wrenmq/internal/store"
)

const (
	// maxTransferBytes limits the memory of the messages that wait for the transfer
	// worker.
	maxTransferBytes = 256 << 10
	// deadLetterRetryInterval is the delay before an at-least-once dead letter that no
	// destination accepted is published again.
	deadLetterRetryInterval = 10 * time.Second
)

// transferQueue holds the messages that are about to be dead-lettered or delayed. A
// store worker transfers them, because that needs other locks than the queue's, and so
// that a chain of dead-letter exchanges does not recurse.
type transferQueue struct {
	items          []transferItem
	memoryBytes    int
	isWorkerActive bool
}

// transferItem is a message that was taken from level. It holds a reference to
// message.
type transferItem struct {
	level   *priorityLevel
	item    store.Item
	message *message.Shared
}

// processPendingRemoval removes or transfers the first message of l, which is pending
// removal. It returns false if it must wait for a disk read or for the transfer
// worker.
func (q *Queue) processPendingRemoval(l *priorityLevel) bool {
	item := q.peekHead(l)
	if item == nil && l.Len() > 0 {
		return false
	}
	if item == nil || itemMark(item.Mark).removalReason() == reasonNone {
		// The store lost the remaining pending removals to corruption.
		l.pendingRemovalCount, l.pendingRemovalBytes = 0, 0
		q.pendingRetryCount = 0
		return true
	}
	size := item.Size()
	if !q.removeOrTransfer(l, item, itemMark(item.Mark).removalReason()) {
		return false
	}
	l.adjustPendingRemovals(-1, size)
	return true
}

// removeOrTransfer drops item, which Peek returned, or passes it to the transfer
// worker to be dead-lettered or delayed. It returns false, and leaves item in l, while
// the transfer queue holds maxTransferBytes.
func (q *Queue) removeOrTransfer(l *priorityLevel, item *store.Item, reason removalReason) bool {
	if reason != reasonDelayedRetry && !q.Settings().HasDeadLetterExchange {
		q.env.Monitor.Drop(reasonLabels[reason].dropReason, q.Name, 1)
		q.removeItem(l.Backlog, l.takeHead(new(store.Item)))
		return true
	}
	transfers := &q.transfers
	if transfers.memoryBytes >= maxTransferBytes {
		return false
	}
	m := item.Message().AddRef()
	item.Mark = uint32(itemMark(item.Mark).withRemovalReason(reason))
	transfers.items = append(transfers.items, transferItem{l, *l.takeHead(new(store.Item)), m})
	transfers.memoryBytes += m.MemoryBytes()
	if !transfers.isWorkerActive {
		transfers.isWorkerActive = true
		q.env.scheduleJob(q.runTransfers)
	}
	return true
}

// runTransfers runs on a store worker. It transfers each queued message in the journal
// record that removes it from its level.
func (q *Queue) runTransfers() {
	q.mu.Lock()
	batch := q.transfers.items
	q.transfers = transferQueue{isWorkerActive: true}
	q.mu.Unlock()

	w := workspacePool.Get().(*workspace)
	defer workspacePool.Put(w)
	for _, transfer := range batch {
		q.transferMessage(w, &transfer.message.Message, itemMark(transfer.item.Mark), func(tx *store.Tx) {
			q.mu.Lock()
			defer q.mu.Unlock()
			transfer.level.RemoveIn(tx, transfer.item)
		})
		transfer.message.Release()
	}

	q.mu.Lock()
	defer q.mu.Unlock()
	q.transfers.isWorkerActive = len(q.transfers.items) > 0
	if q.transfers.isWorkerActive {
		q.env.scheduleJob(q.runTransfers)
	}
	q.dispatch()
}

// transferMessage dead-letters, delays or drops m, according to the removal reason in
// mark. It commits that together with what remove adds to the transaction. q.mu is not
// held.
func (q *Queue) transferMessage(w *workspace, m *message.Message, mark itemMark, remove func(*store.Tx)) {
	s, now := q.Settings(), q.env.Scheduler.Now()
	reason, flags := mark.removalReason(), DeadLettered
	if mark&markTopicWriteDenied != 0 && !s.HasDeadLetterKey {
		flags |= TopicWriteDenied
	}
	switch {
	case reason == reasonDelayedRetry:
		q.delayMessage(&w.tx, m, now+1+clock.Time(s.getRetryDelay(mark.deliveryCount())), mark)
	case s.HasDeadLetterExchange && q.host.DeadLetter(q.buildDeadLetter(w, s, m, mark, now), flags, s.isAtLeastOnce(), remove):
		return
	case s.HasDeadLetterExchange && s.isAtLeastOnce():
		q.delayMessage(&w.tx, m, now.Add(deadLetterRetryInterval), mark)
	default:
		q.env.Monitor.Drop(reasonLabels[reason].dropReason, q.Name, 1)
	}
	remove(&w.tx)
	q.env.Store.Commit(&w.tx)
}

// delayMessage adds m to q.retries as part of tx.
func (q *Queue) delayMessage(tx *store.Tx, m *message.Message, due clock.Time, mark itemMark) {
	tx.Publish(m)
	q.mu.Lock()
	defer q.mu.Unlock()
	if mark.removalReason() == reasonDelayedRetry {
		mark = mark.withRemovalReason(reasonNone)
		q.pendingRetryCount = max(q.pendingRetryCount-1, 0) // a retry from before a restart was not counted
	}
	q.retries.Put(tx, due, uint32(mark))
}

// requeueDelayed is the ReleaseFunc of q.retries. m is a delayed retry, or a dead letter
// that had no destination.
func (q *Queue) requeueDelayed(m *message.Message, storedMark uint32, remove func(*store.Tx)) {
	w := workspacePool.Get().(*workspace)
	defer workspacePool.Put(w)
	mark := itemMark(storedMark)
	if mark.removalReason() != reasonNone {
		q.transferMessage(w, m, mark, remove)
		return
	}
	w.tx.Publish(m)
	q.mu.Lock()
	if !q.isDeleted {
		rank := q.getRank(q.getPriority(m)) + 1
		q.pushToLevel(&w.tx, m, rank, mark)
		q.getOrOpenLevel(rank).isHeadExemptFromExpiry = false // its TTL kept running during the delay
	}
	q.mu.Unlock()
	remove(&w.tx)
	q.env.Store.Commit(&w.tx)
}

// journalJob is background work that writes to the journal.
type journalJob struct {
	env *Env
	run func()
}

// scheduleJob calls run on a store worker once there is no transient backpressure. A
// disk alarm does not defer the job, because deliveries may be blocked until it has
// run.
func (e *Env) scheduleJob(run func()) { (&journalJob{e, run}).Wake() }

func (j *journalJob) Wake() {
	if !j.env.Store.AwaitBackpressureChange(store.BackpressureTransient, j) {
		j.env.Store.Go(j.run)
	}
}
