package queue

import (
	"slices"
	"time"

	"github.com/wrenmq/wrenmq/internal/clock"
	"github.com/wrenmq/wrenmq/internal/message"
)

const (
	// maxDispatchSteps is how many messages one dispatch handles before it releases
	// the lock.
	maxDispatchSteps = 2048
	// cacheIdleTimeout is how long cached messages stay in memory with no consumer
	// ready.
	cacheIdleTimeout = time.Second
)

// dispatch makes all progress that is possible without blocking. Each event that it
// can wait for (a disk read, a commit, a consumer's capacity, a deadline) calls it
// again. q.mu is held.
func (q *Queue) dispatch() {
	if !q.isStarted {
		return
	}
	for stepCount := 0; q.dispatchStep(); stepCount++ {
		if stepCount == maxDispatchSteps {
			q.scheduleNoLaterThan(q.env.Scheduler.Now())
			break
		}
	}
	q.releaseWorkspace()
}

// dispatchStep performs one action and reports whether it made progress. The order of
// precedence is: pending removals, delivery, length limits, expiry, requests. Delivery
// pauses while the queue is trimming, and while a request waits unless the head is
// exempt from expiry.
func (q *Queue) dispatchStep() bool {
	for _, l := range q.levels {
		if l.hasPendingRemovals() && q.processPendingRemoval(l) {
			return true
		}
	}
	if q.isDeleted {
		return q.finishDeletion()
	}
	l, s := q.findFirstReadyLevel(), q.Settings()
	if l == nil {
		q.mayHaveExpiringMessages, q.isTrimming = false, false
		return q.runNextRequest()
	}
	if !q.isTrimming && (len(q.requests) == 0 || l.isHeadExemptFromExpiry) {
		if c := q.findReadyConsumer(); c != nil {
			return q.deliverHead(l, c)
		}
	}
	if q.exceedsLengthLimit(s) {
		q.isTrimming = true
		return q.dropHead(l)
	}
	if q.isTrimming {
		q.isTrimming = false
		return true
	}
	if q.mayHaveExpiringMessages || s.MessageTTL != Unlimited {
		if madeProgress, isComplete := q.expireHead(); !isComplete {
			return madeProgress
		}
	}
	l.isHeadExemptFromExpiry = false
	return q.runNextRequest()
}

// deliverHead offers the first message of l to c, or removes it if it has expired. It
// reports whether it made progress.
func (q *Queue) deliverHead(l *priorityLevel, c *Consumer) bool {
	item := q.peekReady(l)
	if item == nil {
		return false
	}
	m := &item.Message().Message
	if !l.isHeadExemptFromExpiry {
		if expiryTime := q.getExpiryTime(m); expiryTime != 0 && q.env.Scheduler.Now() > expiryTime {
			return q.removeOrTransfer(l, item, reasonExpired)
		}
	}
	c.sink.Offer(q.prepareDelivery(l, item, c))
	q.rotateReadyConsumers()
	return true
}

func (q *Queue) exceedsLengthLimit(s *Settings) bool {
	if s.Overflow != DropHead || s.MaxLength == Unlimited && s.MaxBytes == Unlimited {
		return false
	}
	count, bytes := q.countReady()
	return count > s.MaxLength || bytes > s.MaxBytes
}

// dropHead removes one message to meet a length limit: in a quorum queue the oldest of
// the lowest priority, otherwise the first of l.
func (q *Queue) dropHead(l *priorityLevel) bool {
	if q.queueType == TypeQuorum {
		for _, lower := range q.levels {
			if lower.countReady() > 0 {
				l = lower
			}
		}
	}
	item := q.peekReady(l)
	return item != nil && q.removeOrTransfer(l, item, reasonMaxLength)
}

// getExpiryTime returns the last time at which m may be delivered, or zero if it has
// no TTL.
func (q *Queue) getExpiryTime(m *message.Message) clock.Time {
	expiryTime := m.Expires
	if ttl := q.Settings().MessageTTL; ttl != Unlimited {
		expiryTime = clock.Earlier(expiryTime, m.Arrived+clock.Time(ttl))
	}
	return expiryTime
}

// expireHead removes at most one expired message from the head of a level. isComplete
// says that no head has expired, and that the timer is set for the earliest deadline.
func (q *Queue) expireHead() (madeProgress, isComplete bool) {
	now := q.env.Scheduler.Now()
	isComplete = true
	for _, l := range q.levels {
		if l.countReady() <= 0 {
			continue
		}
		if !l.isHeadDeadlineKnown || l.headDeadline != 0 && l.headDeadline <= now {
			item := q.peekReady(l)
			if item == nil {
				isComplete = false
				continue
			}
			m := &item.Message().Message
			l.headDeadline = q.getExpiryTime(m)
			l.isHeadDeadlineKnown = true
			if l.headDeadline > m.Arrived {
				l.headDeadline++ // only a TTL of 0 expires at the expiry time itself
			}
			if l.headDeadline != 0 && l.headDeadline <= now {
				return q.removeOrTransfer(l, item, reasonExpired), false
			}
		}
		q.scheduleNoLaterThan(l.headDeadline)
	}
	return false, isComplete
}

// finishDeletion is the dispatch step of a deleted queue. It answers the remaining
// requests, and drops the backlogs once the deletion is committed and no removal is
// pending.
func (q *Queue) finishDeletion() bool {
	if q.runNextRequest() {
		return true
	}
	if q.isDeletionCommitted && !slices.ContainsFunc(q.levels, (*priorityLevel).hasPendingRemovals) {
		q.releaseWorkspace()
		for _, l := range q.levels {
			l.Drop()
		}
		q.levels = nil
	}
	return false
}

// scheduleNoLaterThan moves the timer forward to deadline, unless that is zero.
func (q *Queue) scheduleNoLaterThan(deadline clock.Time) {
	q.setTimerNoLaterThan(deadline, (*queueOwner)(q))
}

// Touch implements Container.
func (q *Queue) Touch() {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.recordUse()
}

func (q *Queue) recordUse() {
	q.lastUsedAt = q.env.Scheduler.Now()
	q.scheduleNoLaterThan(q.getIdleDeadline())
}

// getIdleDeadline returns when x-expires deletes the queue, or zero if it does not
// apply now.
func (q *Queue) getIdleDeadline() clock.Time {
	expires := q.Settings().Expires
	if expires == Unlimited || len(q.consumers) > 0 || q.isDeleted || !q.isStarted {
		return 0
	}
	return q.lastUsedAt + clock.Time(expires) + 1
}

// ShouldAutoDelete implements Container.
func (q *Queue) ShouldAutoDelete() bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	deadline := q.getIdleDeadline()
	isExpired := deadline != 0 && deadline <= q.env.Scheduler.Now()
	return isExpired || q.isAutoDeletePending && len(q.consumers) == 0 && !q.isDeleted
}

func (q *Queue) releaseCaches() {
	q.releaseCacheAt = 0
	for _, l := range q.levels {
		l.ReleaseCache()
	}
}

func (o *queueOwner) Timeout(now clock.Time) {
	q := (*Queue)(o)
	q.mu.Lock()
	q.timerDeadline = 0
	if q.releaseCacheAt != 0 && q.releaseCacheAt <= now {
		q.releaseCacheAt = 0
		if len(q.readyConsumers) == 0 {
			q.releaseCaches()
		}
	}
	q.dispatch()
	idleDeadline := q.getIdleDeadline()
	isExpired := idleDeadline != 0 && idleDeadline <= now
	if !isExpired {
		q.scheduleNoLaterThan(clock.Earlier(idleDeadline, q.releaseCacheAt))
	}
	q.mu.Unlock()
	if isExpired {
		q.host.TryAutoDelete()
	}
}
