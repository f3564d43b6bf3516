package uplink

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/cespare/xxhash/v2"

	"github.com/wrenmq/wrenmq/bridge/uplink/upstream"
	"github.com/wrenmq/wrenmq/internal/clock"
	"github.com/wrenmq/wrenmq/internal/message"
)

// sender publishes the outbox through one upstream.Publisher, in order.
//
// # States
//
// A message is in exactly one of these states:
//
//	ready      in the outbox's backlog
//	in flight  taken from it and published, and in sender.inflight until it has a result
//	held       taken, and in the retryBuffer until its timer expires
//	parked     moved to the parkedStore, until it is retried or discarded
//
// The result of a message in flight removes it (accepted), holds it (busy, unroutable,
// no subscribers), or adds it to the rejectedSet and makes it ready again; it is parked
// when it is next taken, because only then is its payload in memory.
//
// The sender itself is in one of these modes:
//
//	sending    the window starts at one message and doubles with each round trip
//	paced      the drainPacer has no token; only for an upstream without backpressure
//	paused     the upstream is busy, a retry is due, or the retryBuffer is full
//	probing    paused with a full retryBuffer, while the topicProber looks for a routable topic
//	isolating  a publisher ended with messages in flight, so the first of them is sent alone
//
// Isolation repeats until a publisher ends with one message in flight. That message is
// rejected at once if the upstream blamed it, and otherwise after it has ended
// maxAmbiguousFailures connections in a row.
//
// # Invariants
//
//   - A message leaves the backlog only when the upstream has accepted it, a limit or
//     its expiry drops it, or it is parked in the same journal record.
//   - Results are applied in the order of publishing, whatever order they arrive in.
//   - No message is published while an earlier one of its topic is held.
//   - inflight has at most window messages and, apart from its last, maxWindowBytes. It
//     has either only probes or none.
//   - When run returns, every message in flight or held is ready again at its old offset.
//
// # Locks
//
// The sender's own fields need none. It takes the outbox's lock for each operation on the
// backlog, and health.mu for each change of status. It holds neither while it calls the
// publisher, commits, or waits for the disk.
//
// # Goroutines
//
// An uplink has at most one sender at a time, which runs on the goroutine of its
// connection's reconnect loop. Successive senders therefore share Uplink.rejected,
// prober and pacer without a lock. The protocol client's reader goroutine sends results,
// and local publishers and the store's workers signal outbox.wake.
type sender struct {
	uplink       *Uplink
	conn         *upstream.Conn
	publisher    upstream.Publisher
	capabilities upstream.Capabilities
	rewriter     messageRewriter

	inflight      []inflightMessage
	inflightBytes int
	firstTagIndex int // the tag of inflight[0], minus one
	window        int
	hasFailed     bool // a publish has failed, so the results will end soon

	retries    retryBuffer
	pacerTimer <-chan time.Time // nil unless the sender waits for the pacer
	// unsyncedParkedBytes were parked since the last wait for an fsync.
	unsyncedParkedBytes int

	// Scratch memory.
	acceptedItems []outboxItem
	message       message.Message
}

const (
	// maxWindowBytes fills 200 ms of a 300 Mbit/s link.
	maxWindowBytes = 8 << 20
	// maxUnsyncedParkedBytes are parked between two waits for an fsync.
	maxUnsyncedParkedBytes = 256 << 10
	// maxLoggedTopicLength bytes of a topic are kept for error texts.
	maxLoggedTopicLength = 100
	// resultTimeoutFactor times keep_alive is how long a connected upstream may take to
	// respond. A cluster node that is partitioned from the others never responds.
	resultTimeoutFactor = 4
)

// inflightMessage is a message that awaits its result.
type inflightMessage struct {
	outboxItem
	topicHash   uint64
	loggedTopic string
	// isProbe is set for the topicProber's copy of a message that is still ready.
	isProbe    bool
	isRetained bool
	result     upstream.Result
}

func hashTopic(topic []byte) uint64 { return xxhash.Sum64(topic) }

func newSender(u *Uplink, conn *upstream.Conn, publisher upstream.Publisher) *sender {
	return &sender{
		uplink: u, conn: conn, publisher: publisher, capabilities: publisher.Capabilities(),
		rewriter: messageRewriter{uplink: u}, window: 1, retries: newRetryBuffer(u),
	}
}

// run sends until the publisher or ctx ends.
func (s *sender) run(ctx context.Context) error {
	u, results := s.uplink, s.publisher.Results()
	u.outbox.setHasReader(true)
	defer s.requeueAll()

	resultTimeout := resultTimeoutFactor * u.settings.KeepAlive
	timeoutTicker := time.NewTicker(resultTimeout)
	defer timeoutTicker.Stop()
	isAwaitingResult, chunksWritten := false, s.conn.ChunksWritten()
	for {
		if len(s.inflight) == 0 {
			s.requeueHeldIfDue()
		}
		s.fillWindow(ctx)
		u.enforceParkedLimits()
		if len(s.inflight) == 0 && s.retries.blocksRoutableTopics() {
			continue // no result is pending that would wake the loop
		}
		select {
		case result, isOpen := <-results:
			if !isOpen {
				return s.attributeFailure(s.publisher.Err())
			}
			s.recordResult(result)
			for range len(results) {
				s.recordResult(<-results)
			}
			s.applyResults()
			isAwaitingResult = false
		case <-u.outbox.wake:
		case <-s.pacerTimer:
			s.pacerTimer = nil
		case <-s.retries.timer.C:
			s.retries.isDue = true
		case <-timeoutTicker.C:
			if isAwaitingResult && chunksWritten == s.conn.ChunksWritten() {
				return fmt.Errorf("the upstream has not acknowledged a message for %v", resultTimeout)
			}
			isAwaitingResult, chunksWritten = len(s.inflight) > 0, s.conn.ChunksWritten()
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
}

// requeueHeldIfDue must be called with no message in flight.
func (s *sender) requeueHeldIfDue() {
	u := s.uplink
	if s.retries.isDue && u.prober.isRescanDue() {
		u.prober.stopScan(&u.outbox)
	}
	wasBusy := s.retries.requeueIfDue()
	if wasBusy {
		s.window = 1
	}
}

func (s *sender) fillWindow(ctx context.Context) {
	for hasMore := true; hasMore && ctx.Err() == nil && s.hasCapacity(); {
		if s.retries.isPaused() {
			hasMore = s.retries.needsProbing() && s.sendNextProbe()
		} else {
			hasMore = s.sendNextMessage(ctx)
		}
	}
}

// hasCapacity reports whether another message may be published now. If only the pacer
// prevents it, hasCapacity starts pacerTimer.
func (s *sender) hasCapacity() bool {
	if len(s.inflight) >= s.window || s.inflightBytes >= maxWindowBytes || s.hasFailed {
		return false
	}
	if s.capabilities.HasBackpressure {
		return true
	}
	delay := s.uplink.pacer.computeDelay(time.Now())
	if delay > 0 && s.pacerTimer == nil {
		s.pacerTimer = time.After(delay)
	}
	return delay == 0
}

// offsetLimit returns the offset below which messages may join the window. A message
// that is being isolated waits until the window is empty.
func (s *sender) offsetLimit() uint64 {
	if offset := s.uplink.rejected.isolationOffset; offset != 0 && len(s.inflight) > 0 {
		return offset
	}
	return noOffsetLimit
}

// sendNextMessage publishes, holds or parks the next ready message, and reports whether there was one.
func (s *sender) sendNextMessage(ctx context.Context) bool {
	u, m := s.uplink, &s.message
	item, shared := u.outbox.take(m, s.offsetLimit())
	if shared == nil {
		return false
	}
	defer shared.Release()
	next := inflightMessage{outboxItem: item, topicHash: hashTopic(m.Topic)}
	if u.prober.takeDelivered(&next) {
		u.outbox.remove([]outboxItem{item}, s.findEarliestArrival())
		return true
	}
	if reason, isRejected := u.rejected.takeReason(&next, u.parked.retryCount.Load()); isRejected {
		s.parkMessage(ctx, item, reason)
		return true
	}
	if s.retries.holdIfTopicIsHeld(&next) {
		return true
	}
	id := m.ID
	if rejection := s.publishMessage(&next); rejection != nil {
		*m = shared.Message // undoes the rewrite
		m.ID = id
		s.parkMessage(ctx, item, newParkReason(rejection))
	}
	return true
}

// sendNextProbe publishes the topicProber's next probe, and reports whether there was one.
func (s *sender) sendNextProbe() bool {
	u := s.uplink
	if len(s.inflight) > 0 && !s.inflight[0].isProbe {
		return false
	}
	probe, shared := u.prober.findNextProbe(u, &s.retries, &s.message, s.offsetLimit())
	if shared == nil {
		return false
	}
	defer shared.Release()
	if rejection := s.publishMessage(&probe); rejection == nil {
		u.prober.markProbed(&probe)
	}
	return true
}

// publishMessage rewrites s.message, publishes it and appends next to the window,
// unless the upstream can never accept it.
func (s *sender) publishMessage(next *inflightMessage) *upstream.Rejection {
	u, m := s.uplink, &s.message
	next.loggedTopic = string(m.Topic[:min(len(m.Topic), maxLoggedTopicLength)])
	err := s.rewriter.rewriteOutbound(m, s.capabilities.Protocol)
	if err == nil {
		tag := (s.firstTagIndex+len(s.inflight))%upstream.MaxTag + 1
		err = s.publisher.Publish(uint16(tag), m)
	}
	if rejection, ok := upstream.AsRejection(err); ok {
		return rejection
	}
	if offset := u.rejected.isolationOffset; offset != 0 && next.item.Offset() >= offset {
		s.window = 1
		u.rejected.isolationOffset = 0
	}
	if !s.capabilities.HasBackpressure {
		u.pacer.takeToken()
	}
	next.isRetained = m.Retain
	s.inflight = append(s.inflight, *next)
	s.inflightBytes += next.item.Size()
	s.hasFailed = err != nil
	return nil
}

// parkMessage parks s.message, and periodically waits for an fsync. Parking writes the
// message again, so a whole backlog would otherwise accumulate in the journal's buffer.
func (s *sender) parkMessage(ctx context.Context, item outboxItem, reason parkReason) {
	position := s.uplink.parkMessage(item, &s.message, reason)
	s.unsyncedParkedBytes += s.message.Size() + len(reason.text)
	if s.unsyncedParkedBytes >= maxUnsyncedParkedBytes {
		s.unsyncedParkedBytes = 0
		s.uplink.enforceParkedLimits()
		_ = waitForSync(ctx, s.uplink.set.Store, position) // run checks ctx itself
	}
}

// recordResult stores a result with its message. It ignores unknown and repeated tags.
func (s *sender) recordResult(result upstream.Result) {
	index := (int(result.Tag) - 1 - s.firstTagIndex + upstream.MaxTag) % upstream.MaxTag
	if index < len(s.inflight) && s.inflight[index].result.Outcome == upstream.Pending {
		s.inflight[index].result = result
	}
}

// applyResults acts on the results at the front of the window.
func (s *sender) applyResults() {
	u := s.uplink
	for len(s.inflight) > 0 && s.inflight[0].result.Outcome != upstream.Pending {
		first := &s.inflight[0]
		s.applyResult(first)
		s.inflight = s.inflight[1:]
		s.inflightBytes -= first.item.Size()
		s.firstTagIndex = (s.firstTagIndex + 1) % upstream.MaxTag
		s.window = min(s.window+1, s.capabilities.Window)
	}
	u.sentCount.Add(uint64(len(s.acceptedItems)))
	u.outbox.remove(s.acceptedItems, s.findEarliestArrival())
	s.acceptedItems = s.acceptedItems[:0]
}

func (s *sender) applyResult(answered *inflightMessage) {
	u, outcome := s.uplink, answered.result.Outcome
	u.rejected.clearFailures(answered)
	if outcome != upstream.Accepted && !s.capabilities.HasBackpressure {
		u.pacer.returnToken() // the message is in no subscriber's queue
	}
	switch {
	case outcome == upstream.Accepted, outcome == upstream.NoSubscribers && u.settings.AllowNoSubscribers:
		s.markDelivered(answered)
		u.prober.stopScan(&u.outbox)
		u.parked.allowEviction()
		u.parked.unroutable.markRoutable(answered.topicHash)
		s.retries.recordAccepted(answered, true)
	case outcome == upstream.NoSubscribers && answered.isRetained:
		// The upstream has stored it, which is no evidence that any topic is routable.
		s.markDelivered(answered)
		s.retries.recordAccepted(answered, false)
	case answered.isProbe: // the original is still ready
	case outcome == upstream.Rejected:
		u.rejected.add(answered, &upstream.Rejection{Reason: answered.result.Reason})
		u.outbox.requeue([]outboxItem{answered.outboxItem})
	default:
		s.retries.holdDeclined(answered)
	}
}

func (s *sender) markDelivered(delivered *inflightMessage) {
	if !delivered.isProbe {
		s.acceptedItems = append(s.acceptedItems, delivered.outboxItem)
		return
	}
	s.uplink.prober.markDelivered(delivered)
	s.uplink.sentCount.Add(1)
}

// findEarliestArrival returns the earliest arrival among the messages in flight or held.
func (s *sender) findEarliestArrival() clock.Time {
	if len(s.inflight) == 0 {
		return s.retries.earliestArrival
	}
	return clock.Earlier(s.inflight[0].arrived, s.retries.earliestArrival)
}

// attributeFailure handles err, which has ended the publisher. It returns a Rejection
// only if a message is known to be the cause, so that other failures back off.
func (s *sender) attributeFailure(err error) error {
	rejection, ok := upstream.AsRejection(err)
	if !ok {
		return err
	}
	unattributedErr := errors.New(rejection.Reason)
	if len(s.inflight) == 0 {
		return unattributedErr
	}
	rejected, first := &s.uplink.rejected, &s.inflight[0]
	isAttributed := len(s.inflight) == 1
	if isAttributed && rejection.IsAmbiguous {
		isAttributed = rejected.countAmbiguousFailure(first, rejection)
	}
	if !isAttributed {
		rejected.isolationOffset = first.item.Offset()
		if rejection.IsAmbiguous {
			return unattributedErr
		}
		return rejection
	}
	rejected.add(first, rejection)
	if first.isProbe {
		s.inflight = nil // so that the prober does not rewind to it
	}
	return rejection
}

// requeueAll makes the messages in flight or held ready again.
func (s *sender) requeueAll() {
	u := s.uplink
	items := s.retries.stop()
	if len(s.inflight) > 0 && s.inflight[0].isProbe {
		u.prober.rewindScan(&u.outbox, s.inflight)
		s.inflight = nil
	}
	for _, unanswered := range s.inflight {
		items = append(items, unanswered.outboxItem)
	}
	u.outbox.requeue(items)
	u.outbox.setHasReader(false)
}
