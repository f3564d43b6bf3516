package broker

import (
	"bytes"
	"cmp"
	"slices"
	"strings"

	"github.com/wrenmq/wrenmq/broker/queue"
	"github.com/wrenmq/wrenmq/internal/auth"
	"github.com/wrenmq/wrenmq/internal/message"
)

// This file is the match step: it follows the bindings from the first exchange and
// fills matchResult.

// matchFromTopic matches an MQTT message, which enters at amq.topic.
func (r *Route) matchFromTopic() {
	v := r.vhost
	r.reachesTopicExchange = true
	if v.isTopicExchangeBound.Load() {
		r.topicKey = message.AppendRoutingKey(r.topicKey[:0], r.message.Topic)
		r.keys, r.entry = append(r.keys, r.topicKey), v.topicExchange
		v.mu.RLock()
		r.matchedTopicBinding = r.followBindings(v.topicExchange)
		r.visitPendingExchanges()
		v.mu.RUnlock()
	}
	r.matchDestination()
	if r.crossing != auth.CrossingAnyBinding {
		// A dead letter has only the routing key, in which the levels cannot be told apart.
		r.flags |= queue.TopicWriteDenied
	}
	if r.crossing == auth.CrossingDenied && len(r.queues)+len(r.delayedExchanges) > 0 {
		r.isForbidden = true
		r.queues, r.delayedExchanges = r.queues[:0], r.delayedExchanges[:0]
	}
	r.hasLimits = r.findLimits()
}

// matchFromExchange matches a message that is routed by r.keys.
func (r *Route) matchFromExchange(x *Exchange) {
	r.entry = x
	r.vhost.mu.RLock()
	r.visitExchange(x)
	r.visitPendingExchanges()
	r.vhost.mu.RUnlock()
	if r.reachesTopicExchange {
		r.matchDestination()
	}
	r.hasLimits = r.findLimits()
}

// matchDestination completes the match on amq.topic: first the other protocol, and
// then, if nobody has claimed the message, the alternate exchange.
func (r *Route) matchDestination() {
	v, isClaimed := r.vhost, false
	if destination := r.batch.destination; destination != nil {
		r.hasReceivers, isClaimed = destination.Match(r)
	}
	if isClaimed || r.matchedTopicBinding || len(r.keys) == 0 || message.IsSystem(r.keys[0]) || !v.topicHasAlternate.Load() {
		return
	}
	v.mu.RLock()
	defer v.mu.RUnlock()
	r.enqueueAlternate(v.topicExchange)
	r.visitPendingExchanges()
}

// visitPendingExchanges visits each exchange that was reached once, and leaves each
// queue in r.queues once. The virtual host is locked for reading, as in the functions
// that it calls.
func (r *Route) visitPendingExchanges() {
	for len(r.pendingExchanges) > 0 {
		last := len(r.pendingExchanges) - 1
		x := r.pendingExchanges[last]
		r.pendingExchanges = r.pendingExchanges[:last]
		r.visitExchange(x)
	}
	r.deduplicateQueues()
}

func (r *Route) deduplicateQueues() {
	if len(r.queues) > 1 {
		slices.SortFunc(r.queues, func(a, b *Queue) int { return cmp.Compare(a.id, b.id) })
		r.queues = slices.Compact(r.queues)
	}
}

// addToSet reports whether key is new in the set, which it allocates on first use.
func addToSet[K comparable](set *map[K]struct{}, key K) bool {
	if *set == nil {
		*set = map[K]struct{}{}
	}
	sizeBefore := len(*set)
	(*set)[key] = struct{}{}
	return len(*set) > sizeBefore
}

func (r *Route) enqueueExchange(x *Exchange) {
	if x != r.entry && addToSet(&r.visitedExchanges, x) {
		r.pendingExchanges = append(r.pendingExchanges, x)
	}
}

func (r *Route) enqueueAlternate(x *Exchange) {
	if !x.hasAlternate {
		return
	}
	if alternate := r.vhost.exchanges[x.alternateExchange]; alternate != nil {
		r.enqueueExchange(alternate)
	}
}

func (r *Route) visitExchange(x *Exchange) {
	switch {
	case x.Name == "":
		r.matchQueueNames()
	case x.delayQueue != nil && r.readDelay() > 0:
		r.delayedExchanges = append(r.delayedExchanges, x)
	case x != r.vhost.topicExchange:
		if !r.followBindings(x) {
			r.enqueueAlternate(x)
		}
	case r.checkTopicExchangeEntry():
		r.reachesTopicExchange = true
		r.matchedTopicBinding = r.followBindings(x)
	}
}

// checkTopicExchangeEntry reports whether a message that is routed by key may enter
// amq.topic. If not, it records the reason.
func (r *Route) checkTopicExchangeEntry() bool {
	if key, found := r.findDeniedKey(r.sender); found {
		r.isForbidden, r.forbiddenKey = true, key
		return false
	}
	r.exceedsCopyLimit = r.countCopiedBytes() > maxCopiedBytes
	return !r.exceedsCopyLimit
}

// findDeniedKey returns a routing key that user may not publish to amq.topic.
func (r *Route) findDeniedKey(user *auth.User) (key []byte, found bool) {
	for _, key := range r.keys {
		if r.flags&queue.TopicWriteDenied != 0 || message.IsSystem(key) || !r.vhost.topicExchange.mayPublish(user, key) {
			return key, true
		}
	}
	return nil, false
}

// matchQueueNames is the default exchange.
func (r *Route) matchQueueNames() {
	for _, key := range r.keys {
		if q := r.vhost.queues[string(key)]; q != nil {
			if r.checkWholeLevels(q.Name) {
				r.addQueue(q)
			}
		} else if bytes.HasPrefix(key, []byte(replyPrefix)) {
			r.isDirectReply = true
			if sink := r.vhost.replySinks[string(key)]; sink != nil && !slices.Contains(r.replySinks, sink) {
				r.replySinks = append(r.replySinks, sink)
			}
		}
	}
}

// followBindings adds the destinations of the matching bindings of x, and reports
// whether there were any.
func (r *Route) followBindings(x *Exchange) (matched bool) {
	keys, matchesByKey := r.keys, true
	switch x.matcher.(type) {
	case fanoutMatcher, headersMatcher:
		keys, matchesByKey = keys[:1], false
	}
	for _, key := range keys {
		r.bindings = r.bindings[:0]
		x.matcher.match(r, key)
		for _, b := range r.bindings {
			if x == r.vhost.topicExchange && !r.checkBindingReader(b, key) {
				continue
			}
			matched = true
			if matchesByKey && !r.checkWholeLevels(b.key) {
				continue
			}
			if b.queue != nil {
				r.addQueue(b.queue)
			} else {
				r.enqueueExchange(b.exchange)
			}
		}
		if len(r.queues) > 2*len(r.vhost.queues) { // many keys must not multiply the list
			r.deduplicateQueues()
		}
	}
	return matched
}

// checkBindingReader reports whether the message may leave amq.topic by b.
func (r *Route) checkBindingReader(b *binding, key []byte) bool {
	if message.IsSystem(key) && !strings.HasPrefix(b.key, message.SystemPrefix) {
		return false
	}
	reader := b.user.TopologyRights()
	var mayRead bool
	if r.message.IsRoutedByTopic() {
		mayRead = reader.CheckCrossing(auth.Read, r.vhost.name, "", message.UnsafeString(r.message.Topic)) != auth.CrossingDenied
	} else {
		mayRead = reader.MayRoute(auth.Read, r.vhost.name, TopicExchange, message.UnsafeString(key))
	}
	if !mayRead {
		r.deniedBindings = append(r.deniedBindings, b)
	}
	return mayRead
}

func (r *Route) addQueue(q *Queue) {
	if r.flags&queue.DeadLettered != 0 && q.IsDeadLetterCycle(r.readHeaders()) {
		r.cycles = append(r.cycles, q)
	} else {
		r.queues = append(r.queues, q)
	}
}
