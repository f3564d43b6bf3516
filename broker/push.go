package broker

import (
	"slices"

	"github.com/wrenmq/wrenmq/broker/queue"
	"github.com/wrenmq/wrenmq/internal/monitor"
	"github.com/wrenmq/wrenmq/internal/store"
)

// This file is the admit and push steps.

// admitAndPush adds the matched message to its destinations in the batch's transaction.
// It calls addChanges, if that is not nil, unless allOrNothing refuses the message.
func (r *Route) admitAndPush(allOrNothing bool, addChanges func(*Tx)) Outcome {
	r.isAdmitted = true
	if r.hasLimits {
		// Without the lock, two publishers could both be admitted to the last slot.
		r.vhost.admissionMu.Lock()
		defer r.vhost.admissionMu.Unlock()
		r.isAdmitted = r.admit()
		if !r.isAdmitted && allOrNothing {
			return Rejected
		}
	}
	tx := &r.batch.tx
	tx.Publish(r.message)
	if addChanges != nil {
		addChanges(tx)
	}
	outcome := r.push(tx)
	r.countMessage(outcome)
	return outcome
}

// findLimits reports whether a destination can reject the message.
func (r *Route) findLimits() bool {
	for _, q := range r.queues {
		if q.Settings().RejectsWhenFull() {
			return true
		}
	}
	return r.hasReceivers && r.batch.destination.HasLimits()
}

// admit reports whether all destinations have capacity for the message.
func (r *Route) admit() bool {
	for _, q := range r.queues {
		if !q.Admit(r.message) {
			return false
		}
	}
	return !r.hasReceivers || r.batch.destination.Admit(r)
}

// push adds the message to each destination. If it was not admitted, each destination
// applies its own limit.
func (r *Route) push(tx *store.Tx) Outcome {
	isAccepted := true
	if len(r.queues) > 0 {
		flags := r.getQueueFlags()
		for _, q := range r.queues {
			isAccepted = q.Push(tx, r.message, flags) && isAccepted
		}
	}
	if r.reachesTopicExchange && r.batch.destination != nil {
		isAccepted = r.batch.destination.Push(r, tx) && isAccepted
	}
	for _, sink := range r.replySinks {
		sink.Reply(r.message)
	}
	if len(r.delayedExchanges) > 0 {
		r.pushDelayed(tx)
	}
	switch {
	case !isAccepted:
		return Rejected
	case r.hasDestination():
		return Routed
	}
	return Unroutable
}

func (r *Route) getQueueFlags() queue.PushFlags {
	flags := r.flags
	if r.isAdmitted {
		flags |= queue.SkipLimitCheck
	}
	// A dead letter must not take its keys to amq.topic if its sender could not.
	if !r.message.IsRoutedByTopic() && slices.ContainsFunc(r.queues, func(q *Queue) bool { return q.Settings().HasDeadLetterExchange }) {
		if _, isDenied := r.findDeniedKey(r.sender); isDenied {
			flags |= queue.TopicWriteDenied
		}
	}
	return flags
}

// countMessage updates the exchange's counters, and reports each destination that the
// message was kept from.
func (r *Route) countMessage(outcome Outcome) {
	switch {
	case r.entry == nil:
	case outcome == Unroutable:
		r.entry.unroutableCount.Add(1)
	default:
		r.entry.routedCount.Add(1)
	}
	if len(r.deniedBindings)+len(r.cycles) > 0 || r.exceedsCopyLimit || r.isForbidden {
		r.reportSkippedDestinations()
	}
}

func (r *Route) reportSkippedDestinations() {
	reporter := r.vhost.env.Monitor
	for _, b := range r.deniedBindings {
		b.countWithheld(reporter)
	}
	for _, q := range r.cycles {
		reporter.Drop(monitor.DropDeadLetterCycle, q.Name, 1)
	}
	if r.exceedsCopyLimit {
		reporter.Drop(monitor.DropLimit, TopicExchange, 1)
	}
	if r.isForbidden {
		reporter.Drop(monitor.DropForbidden, TopicExchange, 1)
	}
}
