package queue

import (
	"math"
	"slices"

	"github.com/wrenmq/wrenmq/internal/clock"
	"github.com/wrenmq/wrenmq/internal/message"
	"github.com/wrenmq/wrenmq/internal/store"
)

// The store id of a level's backlog is the queue's id plus the level's rank. These
// numbers are part of the data format.
const (
	// rejectedPublishRank holds the publishes that reject-publish-dlx has rejected and
	// not yet dead-lettered.
	rejectedPublishRank = 0
	firstRank           = 1
	maxPriority         = math.MaxUint8
	rankCount           = firstRank + maxPriority + 1
	idsPerQueue         = rankCount + DelayQueueIDCount

	maxQuorumPriority     = 31
	defaultQuorumPriority = 4
)

// priorityLevel is the backlog of one priority. The queue's lock guards it.
type priorityLevel struct {
	*store.Backlog
	rank int
	// pendingRemovalCount counts the messages at the head that will be dead-lettered
	// or delayed once their payloads are read from disk. They do not count as ready.
	pendingRemovalCount, pendingRemovalBytes int64
	// headDeadline is when the first message expires, or zero if it does not. It is
	// valid only if isHeadDeadlineKnown.
	headDeadline        clock.Time
	isHeadDeadlineKnown bool
	// isHeadExemptFromExpiry says that a consumer was ready when the first message
	// was pushed. That message is delivered however short its TTL, even 0.
	isHeadExemptFromExpiry bool
}

// adjustPendingRemovals counts one more (sign +1) or one fewer (sign -1) pending
// removal with a payload of size bytes.
func (l *priorityLevel) adjustPendingRemovals(sign int64, size int) {
	l.pendingRemovalCount += sign
	l.pendingRemovalBytes += sign * int64(size)
}

func (l *priorityLevel) countReady() int64 { return l.Len() - l.pendingRemovalCount }

// takeHead moves the item that Peek returned into item, and returns item.
func (l *priorityLevel) takeHead(item *store.Item) *store.Item {
	l.resetHeadState()
	l.TakeTo(item)
	return item
}

// resetHeadState is called when another message becomes the first.
func (l *priorityLevel) resetHeadState() {
	l.isHeadDeadlineKnown, l.isHeadExemptFromExpiry = false, false
}

func (l *priorityLevel) hasPendingRemovals() bool { return l.pendingRemovalCount > 0 }

// queueOwner has the callbacks of a queue's backlogs and timer, which keeps them out
// of Queue's exported methods.
type queueOwner Queue

func (o *queueOwner) Lock()     { o.mu.Lock() }
func (o *queueOwner) Unlock()   { o.mu.Unlock() }
func (o *queueOwner) Dispatch() { (*Queue)(o).dispatch() }

// getOrOpenLevel returns the level with the given rank, and opens its backlog on first
// use.
func (q *Queue) getOrOpenLevel(rank int) *priorityLevel {
	i := 0
	for i < len(q.levels) && q.levels[i].rank > rank {
		i++
	}
	if i == len(q.levels) || q.levels[i].rank != rank {
		l := &priorityLevel{Backlog: q.env.Store.OpenBacklog(q.id+store.ID(rank), (*queueOwner)(q)), rank: rank}
		if rank == rejectedPublishRank {
			l.pendingRemovalCount, l.pendingRemovalBytes = l.Len(), l.Bytes()
		}
		q.levels = slices.Insert(q.levels, i, l)
	}
	return q.levels[i]
}

func (q *Queue) getPriority(m *message.Message) uint8 {
	if q.queueType == TypeQuorum && m.Priority == 0 && !m.HasPriority {
		return defaultQuorumPriority
	}
	return m.Priority
}

// getRank returns the rank of the level for a priority. A quorum queue uses the next
// higher rank for the messages that are requeued after a delayed retry.
func (q *Queue) getRank(priority uint8) int {
	if q.queueType == TypeQuorum {
		return firstRank + 2*int(min(priority, maxQuorumPriority))
	}
	return firstRank + int(min(priority, q.Settings().MaxPriority))
}

// findFirstReadyLevel returns the highest level with a ready message, or nil.
func (q *Queue) findFirstReadyLevel() *priorityLevel {
	for _, l := range q.levels {
		if l.countReady() > 0 {
			return l
		}
	}
	return nil
}

// countReady returns the number of ready messages and their payload bytes.
func (q *Queue) countReady() (count, bytes int64) {
	for _, l := range q.levels {
		count += l.countReady()
		bytes += l.Bytes() - l.pendingRemovalBytes
	}
	return count, bytes
}
