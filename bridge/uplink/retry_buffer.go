package uplink

import (
	"fmt"
	"maps"
	"time"

	"github.com/wrenmq/wrenmq/bridge/uplink/upstream"
	"github.com/wrenmq/wrenmq/internal/clock"
)

// maxHeldMessages bounds the memory of a retryBuffer at about a megabyte.
const maxHeldMessages = 16384

// topicState is what is known of a topic that was unroutable. Zero is any other topic.
type topicState uint8

const (
	topicUnroutable topicState = iota + 1 // its messages are held
	topicRetrying                         // its next message is sent as a test
	topicRecovered                        // its held messages are about to be requeued
)

// retryBuffer holds the messages that the upstream has declined for now. They stay taken
// from the outbox until a backoff has passed. While the upstream is busy nothing else is
// sent. An unroutable message delays only its own topic, so each topic keeps its order.
type retryBuffer struct {
	uplink          *Uplink
	items           []outboxItem
	earliestArrival clock.Time
	highestOffset   uint64
	topics          map[uint64]topicState // by topic hash
	lastReason      string

	timer      *time.Timer
	backoff    backoff
	isTimerSet bool
	isDue      bool
	isBusy     bool
	// hasRoutableTopic is set once a topic was accepted while others were unroutable.
	// hasSelectiveRouting is set if those were still unroutable afterwards.
	hasRoutableTopic, hasSelectiveRouting bool
}

func newRetryBuffer(u *Uplink) retryBuffer {
	timer := time.NewTimer(maxBackoff)
	timer.Stop()
	return retryBuffer{uplink: u, topics: map[uint64]topicState{}, timer: timer}
}

// stop returns the held items, which the caller must requeue.
func (b *retryBuffer) stop() []outboxItem {
	b.timer.Stop()
	b.uplink.health.setStalled(upstream.StallMessagesHeld, false)
	return b.items
}

func (b *retryBuffer) isFull() bool { return len(b.items) >= maxHeldMessages }

// isPaused reports whether no ready message may be sent until requeueIfDue.
func (b *retryBuffer) isPaused() bool { return b.isBusy || b.isDue || b.isFull() }

// needsProbing reports whether the buffer is full and no topic is known to be routable.
func (b *retryBuffer) needsProbing() bool {
	return b.isFull() && !b.hasRoutableTopic && !b.isBusy && !b.isDue
}

// blocksRoutableTopics reports whether the buffer is full although other topics are routable.
func (b *retryBuffer) blocksRoutableTopics() bool {
	return b.isFull() && b.hasSelectiveRouting && !b.isBusy && !b.isDue
}

// holdDeclined holds a message whose outcome is Busy, Unroutable or NoSubscribers.
func (b *retryBuffer) holdDeclined(m *inflightMessage) {
	isBusy := m.result.Outcome == upstream.Busy
	if !isBusy {
		b.topics[m.topicHash] = topicUnroutable
		b.hasSelectiveRouting = b.hasRoutableTopic
	} else if !b.isBusy && len(b.topics) > 0 && b.hasRoutableTopic {
		b.backoff, b.isTimerSet = 0, false // the long backoff was for the unroutable topics
	}
	if !b.isTimerSet || m.result.Reason != b.lastReason {
		b.uplink.reportError(fmt.Errorf("%s (topic %q)", m.result.Reason, m.loggedTopic))
	}
	b.isBusy = b.isBusy || isBusy
	b.lastReason = m.result.Reason
	b.holdItem(m.outboxItem)
}

// holdIfTopicIsHeld holds m if an earlier message of its topic is held, and reports whether it did.
func (b *retryBuffer) holdIfTopicIsHeld(m *inflightMessage) bool {
	switch b.topics[m.topicHash] {
	case topicUnroutable, topicRecovered:
		b.holdItem(m.outboxItem)
		return true
	case topicRetrying:
		b.topics[m.topicHash] = topicUnroutable
	}
	return false
}

func (b *retryBuffer) holdItem(held outboxItem) {
	b.items = append(b.items, held)
	b.earliestArrival = clock.Earlier(b.earliestArrival, held.arrived)
	b.highestOffset = max(b.highestOffset, held.item.Offset())
	if !b.isTimerSet {
		b.isTimerSet = true
		b.timer.Reset(b.backoff.nextDelay())
		b.uplink.health.setStalled(upstream.StallMessagesHeld, true)
	}
}

// recordAccepted updates the topic states after the upstream has accepted m. isRouted is
// false if the upstream has only retained it.
func (b *retryBuffer) recordAccepted(m *inflightMessage, isRouted bool) {
	switch {
	case m.isProbe:
		if isRouted {
			b.hasRoutableTopic, b.isDue = true, true // the held topics may be routable by now too
		}
	case b.topics[m.topicHash] != 0:
		b.topics[m.topicHash] = topicRecovered
		b.isDue, b.hasSelectiveRouting = true, false
	case len(b.topics) > 0:
		b.hasRoutableTopic = b.hasRoutableTopic || isRouted
	case len(b.items) == 0 && b.backoff != 0:
		b.backoff = 0
		b.hasRoutableTopic, b.hasSelectiveRouting = false, false
		b.uplink.health.setStalled(upstream.StallMessagesHeld, false)
	}
}

// requeueIfDue returns the held items to the outbox if their retry is due. If they block
// routable topics, it does so at once and marks them for parking. The window must be
// empty. It reports whether the upstream was busy.
func (b *retryBuffer) requeueIfDue() (wasBusy bool) {
	shouldPark := b.blocksRoutableTopics()
	if !b.isDue && !shouldPark {
		return false
	}
	if shouldPark {
		for _, held := range b.items {
			b.uplink.rejected.addOffset(held.item.Offset(), parkReason{parkUnroutable, b.lastReason})
		}
		clear(b.topics)
	}
	maps.DeleteFunc(b.topics, func(_ uint64, state topicState) bool { return state != topicUnroutable })
	for topicHash := range b.topics {
		b.topics[topicHash] = topicRetrying
	}
	b.uplink.outbox.requeue(b.items)
	b.uplink.health.setStalled(upstream.StallMessagesHeld, b.isBusy || len(b.topics) > 0)
	b.timer.Stop()
	wasBusy = b.isBusy
	b.items = nil
	b.earliestArrival, b.highestOffset = 0, 0
	b.isTimerSet, b.isDue = false, false
	b.isBusy = false
	return wasBusy
}
