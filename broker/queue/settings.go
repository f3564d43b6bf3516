package queue

import (
	"math"

	"github.com/wrenmq/wrenmq/internal/fieldtable"
)

// Type is a queue's x-queue-type.
type Type string

// The types.
const (
	TypeClassic Type = "classic"
	TypeQuorum  Type = "quorum"
	TypeStream  Type = "stream"
)

// Overflow is a queue's x-overflow: its behaviour at a length limit.
type Overflow uint8

// The overflow behaviours.
const (
	DropHead Overflow = iota
	RejectPublish
	RejectPublishDLX
)

// Unlimited is the value of a limit or a duration that is not set.
const Unlimited = math.MaxInt64

const defaultDeliveryLimit = 20

// retryType is x-delayed-retry-type: the outcomes after which a requeue is delayed.
type retryType uint8

const (
	retryDisabled retryType = iota
	retryAll
	retryReturned
	retryFailed
)

// Settings are a queue's arguments merged with its policy. Durations are in
// milliseconds.
type Settings struct {
	MessageTTL, Expires, ConsumerTimeout int64
	MaxLength, MaxBytes, DeliveryLimit   int64
	Overflow                             Overflow
	MaxPriority                          uint8
	SingleActiveConsumer                 bool

	HasDeadLetterExchange, HasDeadLetterKey bool
	DeadLetterExchange, DeadLetterKey       string

	hasAtLeastOnceStrategy, hasDeliveryLimit bool
	retryType                                retryType
	minRetryDelay, maxRetryDelay             int64
}

// NewPolicySettings returns the settings of a classic queue that has no arguments and a
// policy with the given definition.
func NewPolicySettings(definition fieldtable.Table) *Settings {
	return new(Spec).mergeSettings(definition)
}

// mergeSettings merges the arguments with policy as RabbitMQ does: if both set a
// limit, the lower applies; for any other setting the argument takes precedence.
func (s *Spec) mergeSettings(policy fieldtable.Table) *Settings {
	merged := &Settings{
		MessageTTL: Unlimited, Expires: Unlimited, ConsumerTimeout: Unlimited,
		MaxLength: Unlimited, MaxBytes: Unlimited, DeliveryLimit: Unlimited,
		minRetryDelay: Unlimited, maxRetryDelay: Unlimited,
	}
	queueType := s.Type()
	for _, definition := range argumentDefinitions {
		if !definition.appliesTo(queueType) {
			continue
		}
		// Validate and ValidatePolicyKey have accepted both values.
		if v, ok := policy.Get(definition.policyKey()); ok && definition.flags&inPolicy != 0 {
			_ = definition.apply(merged, v)
		}
		if v, ok := s.Arguments.Get(definition.name); ok {
			_ = definition.apply(merged, v)
		}
	}
	if queueType == TypeQuorum && !merged.hasDeliveryLimit {
		merged.DeliveryLimit = defaultDeliveryLimit
	}
	if queueType == TypeQuorum && merged.Overflow == RejectPublishDLX {
		merged.Overflow = DropHead
	}
	return merged
}

// isAtLeastOnce reports whether a dead letter is kept until its destinations accept
// it.
func (s *Settings) isAtLeastOnce() bool {
	return s.hasAtLeastOnceStrategy && s.Overflow == RejectPublish
}

// delaysRetry reports whether a requeue with the given outcome is delayed.
func (s *Settings) delaysRetry(outcome Outcome) bool {
	return s.minRetryDelay != Unlimited &&
		(s.retryType == retryAll || s.retryType == retryReturned && outcome == Return || s.retryType == retryFailed && outcome == Fail)
}

// getRetryDelay returns minRetryDelay times deliveryCount, up to maxRetryDelay. With
// no maximum it returns minRetryDelay.
func (s *Settings) getRetryDelay(deliveryCount int64) int64 {
	switch {
	case s.minRetryDelay == Unlimited: // the policy was removed after the requeue
		return 0
	case s.maxRetryDelay == Unlimited:
		return s.minRetryDelay
	case deliveryCount > s.maxRetryDelay/s.minRetryDelay:
		return s.maxRetryDelay
	}
	return s.minRetryDelay * deliveryCount
}

// RejectsWhenFull reports whether a limit can reject a publish.
func (s *Settings) RejectsWhenFull() bool {
	return s.Overflow != DropHead && (s.MaxLength != Unlimited || s.MaxBytes != Unlimited)
}
