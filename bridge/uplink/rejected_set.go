package uplink

import (
	"fmt"
	"time"

	"github.com/wrenmq/wrenmq/bridge/uplink/upstream"
)

const (
	// topicRejectionTTL is how long the rejection of a whole topic applies.
	topicRejectionTTL = time.Minute
	// maxAmbiguousFailures is how many connections in a row a message must end, alone in
	// flight, before it is rejected. One or two can be a broken link or a revoked login.
	maxAmbiguousFailures = 3
	// maxTopicFailures is how many messages of a topic in a row must be rejected in that
	// way before the whole topic is. Some upstreams close the connection on a forbidden topic.
	maxTopicFailures = 5
)

// rejectedSet is the messages that are to be parked when they are next taken, and the
// state of the search for one that ends connections. Only the sender uses it.
type rejectedSet struct {
	reasonsByOffset map[uint64]parkReason
	// reasonsByTopic saves a new publisher for each further message of a forbidden topic.
	reasonsByTopic   map[uint64]parkReason
	topicsRejectedAt time.Time
	retryCount       uint64 // parkedStore.retryCount when reasonsByTopic was last valid

	// isolationOffset is that of the message that must be sent alone, or zero.
	isolationOffset uint64
	// The message at failedOffset has ended failureCount connections.
	failedOffset uint64
	failureCount int
	// failuresByTopic counts the messages that were rejected after ambiguous failures.
	failuresByTopic map[uint64]int
}

func (r *rejectedSet) addOffset(offset uint64, reason parkReason) {
	if r.reasonsByOffset == nil {
		r.reasonsByOffset = map[uint64]parkReason{}
	}
	r.reasonsByOffset[offset] = reason
}

func (r *rejectedSet) add(m *inflightMessage, rejection *upstream.Rejection) {
	reason := newParkReason(rejection)
	r.addOffset(m.item.Offset(), reason)
	if !rejection.AppliesToTopic {
		return
	}
	if r.reasonsByTopic == nil {
		r.reasonsByTopic = map[uint64]parkReason{}
		r.topicsRejectedAt = time.Now()
	}
	r.reasonsByTopic[m.topicHash] = reason
}

// countAmbiguousFailure records that a connection ended with only m in flight, and
// reports whether m is now taken to be the cause. If so, it updates rejection.
func (r *rejectedSet) countAmbiguousFailure(m *inflightMessage, rejection *upstream.Rejection) bool {
	if r.failedOffset != m.item.Offset() {
		r.failedOffset, r.failureCount = m.item.Offset(), 0
	}
	r.failureCount++
	if r.failureCount < maxAmbiguousFailures {
		return false
	}
	rejection.Reason = fmt.Sprintf("a message on topic %q ended %d connections in a row: %s", m.loggedTopic, r.failureCount, rejection.Reason)
	isExplained := rejection.OnConfirmed != nil && rejection.OnConfirmed()
	if !isExplained {
		if r.failuresByTopic == nil || len(r.failuresByTopic) >= maxHeldMessages {
			r.failuresByTopic = map[uint64]int{}
		}
		r.failuresByTopic[m.topicHash]++
		rejection.AppliesToTopic = r.failuresByTopic[m.topicHash] >= maxTopicFailures
	}
	return true
}

// clearFailures records that the upstream has responded to m without closing the connection.
func (r *rejectedSet) clearFailures(m *inflightMessage) {
	if r.failedOffset == m.item.Offset() {
		r.failureCount = 0
	}
	delete(r.failuresByTopic, m.topicHash)
}

func (r *rejectedSet) contains(m *inflightMessage) bool {
	_, isMessageRejected := r.reasonsByOffset[m.item.Offset()]
	_, isTopicRejected := r.reasonsByTopic[m.topicHash]
	return isMessageRejected || isTopicRejected
}

// takeReason returns why m is to be parked, and removes m from the set. A change of
// retryCount, the number of the operator's retries, voids the rejections of topics.
func (r *rejectedSet) takeReason(m *inflightMessage, retryCount uint64) (reason parkReason, isRejected bool) {
	if r.retryCount != retryCount || r.reasonsByTopic != nil && time.Since(r.topicsRejectedAt) > topicRejectionTTL {
		r.reasonsByTopic, r.retryCount = nil, retryCount
	}
	reason, isRejected = r.reasonsByOffset[m.item.Offset()]
	if !isRejected {
		reason, isRejected = r.reasonsByTopic[m.topicHash]
		return reason, isRejected
	}
	delete(r.reasonsByOffset, m.item.Offset())
	if len(r.reasonsByOffset) == 0 {
		r.reasonsByOffset = nil
	}
	return reason, true
}
