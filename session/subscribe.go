package session

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/wrenmq/wrenmq/internal/store"
	"github.com/wrenmq/wrenmq/internal/watchdog"
	"github.com/wrenmq/wrenmq/retained"
)

// Subscription is a filter and its options.
type Subscription struct {
	// Filter is well formed, and so is its "$share/name/" if it has one.
	Filter string
	// ID is the Subscription Identifier, or zero.
	ID                         uint32
	QoS                        uint8
	NoLocal, RetainAsPublished bool
}

func (sub *subscription) setOptions(requested Subscription) {
	sub.id, sub.qos = requested.ID, requested.QoS
	sub.flags &^= noLocal | retainAsPublished
	if requested.NoLocal {
		sub.flags |= noLocal
	}
	if requested.RetainAsPublished {
		sub.flags |= retainAsPublished
	}
}

func (sub *subscription) toSubscription() Subscription {
	return Subscription{sub.filter, sub.id, sub.qos, sub.flags&noLocal != 0, sub.flags&retainAsPublished != 0}
}

// HasSubscription reports whether the session has a subscription with this filter.
func (s *Session) HasSubscription(filter string) bool { return s.subscriptions.get(filter) != nil }

// ErrTooManySubscriptions is a refusal at the limit on a session's subscriptions.
var ErrTooManySubscriptions = errors.New("the session has too many subscriptions")

// CheckSubscriptionLimit refuses a SUBSCRIBE that would raise the total weight of the
// subscriptions, or the number of pending retained replays, above limit. The error is
// ErrTooManySubscriptions or ErrLowMemory.
func (s *Session) CheckSubscriptionLimit(isNew bool, limit int) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	st := s.registry.Store
	index := s.subscriptions.index()
	weight := s.subscriptions.weight()
	replays := 0
	if s.delivery != nil {
		replays = len(s.delivery.replays) + len(s.delivery.completedReplays)
	}
	switch {
	case isNew && weight >= limit, replays > limit:
		return ErrTooManySubscriptions
	case isNew && index != nil && !index.headroom.AllowsGrowth(st, weight, 1), replays > weight+watchdog.MaxGrowthDuringAlarm && watchdog.IsMemoryAlarmRaised(st):
		return fmt.Errorf("%w, so new subscriptions are refused", ErrLowMemory)
	}
	return nil
}

// ReplaySequence identifies a retained replay that waits for its SUBACK to be written.
// The numbers increase, and zero means none.
type ReplaySequence uint64

// Subscribe adds a subscription, or updates the one with the same filter
// [MQTT-3.8.4-3]. The SUBACK must wait until the returned position is synced, and be
// followed by StartReplays if replaySequence is not zero.
func (s *Session) Subscribe(requested Subscription, sendRetained bool) (at store.Position, replaySequence ReplaySequence) {
	activate := func(source *retained.Stream) {
		r := s.registry
		r.routingMu.Lock()
		defer r.routingMu.Unlock()
		s.mu.Lock()
		sub := s.subscriptions.get(requested.Filter)
		if sub == nil {
			sub = &subscription{session: s, filter: requested.Filter}
			s.subscriptions.add(sub)
			r.countSubscription(sub, +1)
		}
		sub.setOptions(requested)
		if source != nil {
			replaySequence = s.addReplay(source, sub)
		}
		s.mu.Unlock()

		r.indexSubscription(sub)
		if s.stored {
			s.mu.Lock()
			defer s.mu.Unlock()
			at = s.saveSubscription(sub)
		}
	}
	if sendRetained && !isShared(requested.Filter) {
		s.registry.Retained.Subscribe(requested.Filter, activate)
	} else {
		activate(nil)
	}
	return at, replaySequence
}

// indexSubscription makes sub visible to publishers. r.routingMu is held.
func (r *Registry) indexSubscription(sub *subscription) {
	if isShared(sub.filter) {
		r.joinGroup(sub)
		return
	}
	r.filters.Insert(sub.filter, sub)
	r.generation.Add(1) // also if only its options changed, on which a match can depend
}

func (r *Registry) countSubscription(sub *subscription, n int64) {
	r.subscriptionCount.Add(n)
	if strings.HasPrefix(topicFilter(sub.filter), "$SYS/") {
		r.systemSubscriptionCount.Add(n)
	}
}

// HasSystemSubscriptions reports whether any filter is under $SYS.
func (r *Registry) HasSystemSubscriptions() bool { return r.systemSubscriptionCount.Load() > 0 }

// Unsubscribe removes the subscription with exactly this filter [MQTT-3.10.4-1].
// Queued messages are still delivered. The UNSUBACK must wait until the returned
// position is synced.
func (s *Session) Unsubscribe(filter string) (at store.Position, existed bool) {
	st := s.registry.Store
	sub := s.subscriptions.get(filter)
	if sub == nil {
		if s.stored {
			at = st.LastDurablePosition() // an earlier request may have removed it
		}
		return at, false
	}
	var tx store.Tx
	s.removeSubscription(&tx, sub)
	return st.Commit(&tx), true
}

func (s *Session) removeSubscription(tx *store.Tx, sub *subscription) {
	r := s.registry
	r.routingMu.Lock()
	defer r.routingMu.Unlock()
	s.mu.Lock()
	s.subscriptions.remove(sub)
	r.countSubscription(sub, -1)
	sub.flags |= removed // [MQTT-3.10.4-2]
	if ds := s.delivery; ds != nil && len(ds.blockedMembers) > 2*len(s.subscriptions.all()) {
		ds.blockedMembers = slices.DeleteFunc(ds.blockedMembers, func(m *member) bool { return m.sub.flags&removed != 0 })
		s.releaseIfIdle()
	}
	s.mu.Unlock()
	if s.stored {
		tx.Delete(s.subscriptionKey(sub.filter))
	}
	if isShared(sub.filter) {
		r.leaveGroup(tx, sub)
	} else {
		r.filters.Remove(sub.filter, sub)
		r.generation.Add(1)
	}
}
