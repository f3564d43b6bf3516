package queue

import (
	"time"

	"github.com/wrenmq/wrenmq/internal/clock"
	"github.com/wrenmq/wrenmq/internal/fieldtable"
	"github.com/wrenmq/wrenmq/internal/message"
	"github.com/wrenmq/wrenmq/internal/monitor"
	"github.com/wrenmq/wrenmq/internal/store"
)

// syncRequestInterval limits the fsyncs that a stream causes for its consumers, and so
// the flash wear of unconfirmed publishes.
const syncRequestInterval = 10 * time.Millisecond

// Stream is an append-only log that each consumer reads at its own
// offset. Messages are removed only by the retention limits, oldest first.
//
// # Invariants
//
// A consumer receives only offsets up to syncedOffset. A later one may be lost in
// a crash and then be assigned to another message, which a consumer that resumes
// after its last offset would never see. For the same reason retention keeps the
// last message: it carries the highest offset across a restart.
//
// Locking is as in Queue: dispatch runs under mu on the goroutine of each event.
type Stream struct {
	containerBase
	log *store.Backlog

	// syncedOffset is the highest offset that is known to be on disk.
	syncedOffset uint64
	// isAwaitingSync says that a syncRequest is pending.
	isAwaitingSync    bool
	nextSyncRequestAt clock.Time

	// headDeadline is when the oldest message exceeds x-max-age, or zero if that
	// message has not been read yet.
	headDeadline clock.Time
	// releaseCacheAt is set while retention has the oldest messages in memory.
	releaseCacheAt clock.Time
}

// Restore implements Container. New has opened the stream's only backlog.
func (*Stream) Restore() {}

// Touch implements Container. A stream does not expire.
func (*Stream) Touch() {}

// ShouldAutoDelete implements Container. A stream is never deleted automatically.
func (*Stream) ShouldAutoDelete() bool { return false }

// Admit implements Container. A full stream drops its oldest messages.
func (*Stream) Admit(*message.Message) bool { return true }

// Get implements Container.
func (s *Stream) Get(bool, func(*Delivery)) error {
	return Errorf(Unsupported, "basic.get not supported by stream %v", s)
}

// Purge implements Container.
func (s *Stream) Purge(func(int64, store.Position)) error {
	return Errorf(Unsupported, "queue.purge not supported by stream %v", s)
}

// Start implements Container.
func (s *Stream) Start() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.isStarted = true
	s.dispatch()
}

// SetPolicy implements Container.
func (s *Stream) SetPolicy(definition fieldtable.Table) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.settings.Store(s.mergeSettings(definition))
	s.headDeadline = 0
	s.dispatch()
}

// Push implements Container.
func (s *Stream) Push(tx *store.Tx, _ *message.Message, _ PushFlags) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.isDeleted {
		s.counters.Published++
		s.log.PushToJournal(tx, 0, true)
	}
	return true
}

// Delete implements Container.
func (s *Stream) Delete(tx *store.Tx, ifUnused, ifEmpty bool) (int64, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	count := s.log.Len()
	if err := s.markDeleted(count, ifUnused, ifEmpty); err != nil {
		return 0, err
	}
	s.log.DropIn(tx)
	s.dispatch()
	return count, nil
}

// Count implements Container.
func (s *Stream) Count(reply func(messages int64, consumers int)) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.requests = append(s.requests, func() bool {
		reply(s.log.Len(), len(s.consumers))
		return true
	})
	s.dispatch()
}

// Stats implements Container.
func (s *Stream) Stats() Stats {
	s.mu.Lock()
	defer s.mu.Unlock()
	return Stats{Counters: s.counters, Ready: s.log.Len(), ReadyBytes: s.log.Bytes(), Unacknowledged: s.unackedCount, Consumers: len(s.consumers)}
}

// Consumers implements Container.
func (s *Stream) Consumers() []ConsumerStats {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.describeConsumers(nil)
}

// Consume implements Container.
func (s *Stream) Consume(sub Subscription, sink Sink) (*Consumer, error) {
	c, err := s.newConsumer(s, sub, sink)
	if err != nil {
		return nil, err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	switch err := s.checkConsumer(c); {
	case err != nil:
		return nil, err
	case c.NoAck:
		return nil, Errorf(Unsupported, "automatic acknowledgement not supported by stream %v", s)
	case c.Prefetch == 0:
		return nil, Errorf(Invalid, "consumer prefetch count is not set for stream %v", s)
	}
	c.reader, err = s.newReader(c.Arguments)
	if err != nil {
		return nil, err
	}
	s.consumers = append(s.consumers, c)
	sink.Subscribed()
	s.dispatch()
	return c, nil
}

func (s *Stream) resumeConsumer(*Consumer) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.dispatch()
}

func (s *Stream) cancelConsumer(c *Consumer, _ bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !c.isCancelled {
		c.markCancelled()
		s.consumers = removeConsumer(s.consumers, c)
	}
}

// settle only returns credit to the consumers, whatever the outcome.
func (s *Stream) settle(receipts []Receipt, outcome Outcome, _ *store.Tx) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.unackedCount -= int64(len(receipts))
	if outcome == Acknowledge {
		s.counters.Acknowledged += uint64(len(receipts))
	}
	for i := range receipts {
		receipts[i].consumer.unackedCount--
	}
	s.dispatch()
}

// dispatch applies retention, answers requests and delivers messages. It never blocks.
// s.mu is held.
func (s *Stream) dispatch() {
	if !s.isStarted {
		return
	}
	if s.isDeleted || s.applyRetention() {
		for s.runNextRequest() {
			continue
		}
	}
	if len(s.consumers) > 0 {
		s.requestSync()
	}
	for _, c := range s.consumers {
		s.deliverToConsumer(c)
	}
	s.releaseWorkspace()
}

// requestSync advances syncedOffset, now or by a later wake-up.
func (s *Stream) requestSync() {
	lastOffset := s.log.LastOffset()
	if s.isAwaitingSync || lastOffset == s.syncedOffset {
		return
	}
	position, now := s.env.Store.LastDurablePosition(), s.env.Scheduler.Now()
	switch {
	case s.env.Store.Synced(position):
		s.syncedOffset = lastOffset
	case now < s.nextSyncRequestAt:
		s.setTimer(s.nextSyncRequestAt)
	default:
		s.isAwaitingSync, s.nextSyncRequestAt = true, now.Add(syncRequestInterval)
		s.env.Store.Await(position, &syncRequest{s, lastOffset})
	}
}

// syncRequest waits for the fsync of an offset. Each is a new waker, because the group
// commit takes one that returns for a blocked client, and stops delaying fsyncs.
type syncRequest struct {
	stream *Stream
	offset uint64
}

// Wake leaves the deliveries to a worker, so that they do not delay the next fsync.
func (r *syncRequest) Wake() {
	s := r.stream
	s.env.Store.Go(func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.syncedOffset, s.isAwaitingSync = r.offset, false
		s.dispatch()
	})
}

// deliverToConsumer offers a consumer the synced messages that it has capacity for.
func (s *Stream) deliverToConsumer(c *Consumer) {
	r := c.reader
	for r.seekStartOffset() && c.hasCredit() && c.sink.Ready() {
		item := r.cursor.Peek()
		if item == nil || item.Offset() > s.syncedOffset {
			return
		}
		d := s.newDelivery(item, c)
		d.IsFromStream, d.StreamOffset = true, int64(item.Offset()-1)
		d.level, d.Redelivered = nil, false
		d.DeliveryCount, d.HasBCC = 0, false
		if item.Offset() >= r.minOffset && r.matchesFilter(s.env, d) {
			c.sink.Offer(d)
		} else {
			r.cursor.Advance()
		}
	}
}

// applyRetention removes the oldest messages that exceed x-max-length-bytes or
// x-max-age. It returns false if there may be more; a dispatch then follows.
func (s *Stream) applyRetention() (isComplete bool) {
	settings := s.Settings()
	for removedCount := 0; s.log.Len() > 1; removedCount++ {
		isTooLarge := s.log.Bytes() > settings.MaxBytes
		if !isTooLarge && settings.MessageTTL == Unlimited {
			break
		}
		now := s.env.Scheduler.Now()
		if !isTooLarge && now < s.headDeadline {
			s.setTimer(s.headDeadline)
			break
		}
		if removedCount == maxDispatchSteps {
			s.setTimer(now)
			return false
		}
		if s.releaseCacheAt == 0 {
			s.releaseCacheAt = now.Add(cacheIdleTimeout)
			s.setTimer(s.releaseCacheAt)
		}
		item := s.log.Peek()
		if item == nil || item.Offset() == s.log.LastOffset() { // its successor awaits its commit
			return false
		}
		reason := monitor.DropLimit
		if !isTooLarge {
			s.headDeadline = item.Message().Arrived + clock.Time(settings.MessageTTL) + 1
			if now < s.headDeadline {
				continue
			}
			reason = monitor.DropExpired
		}
		s.env.Monitor.Drop(reason, s.Name, 1)
		s.removeItem(s.log, new(s.log.Take()))
		s.headDeadline = 0
	}
	return true
}

func (s *Stream) setTimer(deadline clock.Time) { s.setTimerNoLaterThan(deadline, (*streamOwner)(s)) }

// streamOwner has the callbacks of a stream's backlog, its timer and the journal.
type streamOwner Stream

func (o *streamOwner) Lock()     { o.mu.Lock() }
func (o *streamOwner) Unlock()   { o.mu.Unlock() }
func (o *streamOwner) Dispatch() { (*Stream)(o).dispatch() }

func (o *streamOwner) Timeout(now clock.Time) {
	s := (*Stream)(o)
	s.mu.Lock()
	defer s.mu.Unlock()
	s.timerDeadline = 0
	if s.releaseCacheAt != 0 && s.releaseCacheAt <= now {
		s.releaseCacheAt = 0
		s.log.ReleaseCache()
	}
	s.setTimer(s.releaseCacheAt)
	s.dispatch()
}
