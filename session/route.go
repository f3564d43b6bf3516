package session

import (
	"cmp"
	"slices"

	"github.com/wrenmq/wrenmq/internal/message"
	"github.com/wrenmq/wrenmq/internal/monitor"
	"github.com/wrenmq/wrenmq/internal/store"
)

// Route holds the subscriptions and shared groups that match a topic, from Find until
// EndBatch. Each publisher owns one. The zero value is ready, and reuse avoids
// allocations.
type Route struct {
	context    deliveryContext
	registry   *Registry
	generation uint64
	subs       []*subscription // those of a session are adjacent
	groups     []*group
}

// Find matches name, which is a topic or, if isRoutingKey is set, an AMQP routing key.
// It reports whether any subscription matches.
func (rt *Route) Find(r *Registry, name []byte, isRoutingKey bool) bool {
	rt.clearMatches()
	rt.registry = r
	r.routingMu.RLock()
	rt.generation = r.generation.Load()
	rt.subs = appendMatches(r.filters, name, isRoutingKey, rt.subs)
	rt.groups = appendMatches(r.groupFilters, name, isRoutingKey, rt.groups)
	r.routingMu.RUnlock()
	// A session can match twice only if the filters differ.
	if len(rt.subs) > 1 && slices.ContainsFunc(rt.subs, func(sub *subscription) bool { return sub.filter != rt.subs[0].filter }) {
		slices.SortFunc(rt.subs, func(a, b *subscription) int { return cmp.Compare(a.session.id, b.session.id) })
	}
	return len(rt.subs)+len(rt.groups) > 0
}

// IsOnlyNoLocal reports whether every match is a No Local subscription of the client
// that published m, so that nobody receives it.
func (rt *Route) IsOnlyNoLocal(m *message.Message) bool {
	if len(rt.groups) > 0 {
		return false
	}
	s := rt.subs[0].session
	if s != rt.subs[len(rt.subs)-1].session || s.clientID != string(m.ClientID) {
		return false
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	best, _ := findHighestQoS(rt.subs, m)
	return best == nil
}

// IsCurrent reports whether no subscription has changed since Find.
func (rt *Route) IsCurrent() bool { return rt.generation == rt.registry.generation.Load() }

func (rt *Route) clearMatches() {
	clear(rt.subs)
	clear(rt.groups)
	rt.registry = nil
	rt.subs = rt.subs[:0]
	rt.groups = rt.groups[:0]
}

// countFirstSession returns how many subscriptions at the start of subs belong to one session.
func countFirstSession(subs []*subscription) int {
	count := 1
	for count < len(subs) && subs[count].session == subs[0].session {
		count++
	}
	return count
}

// Publish is a message as it is pushed to subscribers.
type Publish struct {
	Message *message.Message
	// Topic is nil if Message has only a routing key.
	Topic  []byte
	QoS    uint8
	Retain bool
}

// Admit reports whether all matched sessions and groups have capacity for p.
func (rt *Route) Admit(p *Publish) bool {
	o := publishRequest{Publish: p}
	for subs := rt.subs; len(subs) > 0; {
		count := countFirstSession(subs)
		if !subs[0].session.admitMessage(&o, subs[:count]) {
			return false
		}
		subs = subs[count:]
	}
	return !slices.ContainsFunc(rt.groups, func(g *group) bool { return !g.admitMessage(&o) })
}

func (s *Session) admitMessage(o *publishRequest, subs []*subscription) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	best, _ := findHighestQoS(subs, o.Message)
	if best == nil || s.ended {
		return true
	}
	options := newDeliveryOptions(min(o.QoS, best.qos), false)
	if s.isPersistent() {
		if keepOffline, _ := o.getRetention(options); !keepOffline {
			return true
		}
	} else if options.qos() == 0 || s.link == nil || s.started && s.canSendDirectly(options) {
		return true
	}
	defer s.releaseIfIdle()
	ds := s.openBacklog()
	return !ds.limits.rejectsMessage(ds.backlog, o.Message)
}

// publishRequest is the state of one Push.
type publishRequest struct {
	*Publish
	tx       *store.Tx
	retainer message.Retainer
	// isAdmitted says that Admit returned true. isRejected is the result.
	isAdmitted, isRejected bool
}

// checkLimits reports whether the message may be added to backlog. An at-most-once
// message takes no part in admission: at the limit it is dropped, and that is not a
// rejection.
func (o *publishRequest) checkLimits(limits *Limits, backlog *store.Backlog, isAtMostOnce bool) bool {
	if o.isAdmitted && !isAtMostOnce || !limits.rejectsMessage(backlog, o.Message) {
		return true
	}
	o.isRejected = o.isRejected || !isAtMostOnce
	return false
}

// canBypassBacklog reports whether the message may be sent without being queued. An
// already expired message is queued, so that the backlog drops it.
func (o *publishRequest) canBypassBacklog() bool {
	return !o.tx.IsDeliveryDelayed() && !o.Message.Expired(o.Message.Arrived)
}

// Push adds p.Message, the current message of tx, to all matched sessions and groups. It
// returns false if one at its limit rejects the message, which none does if isAdmitted.
func (rt *Route) Push(tx *store.Tx, p *Publish, isAdmitted bool) bool {
	o := publishRequest{Publish: p, tx: tx, retainer: tx.Retainer(), isAdmitted: isAdmitted}
	for subs := rt.subs; len(subs) > 0; {
		s, count := subs[0].session, countFirstSession(subs)
		s.mu.Lock()
		s.pushMessage(&rt.context, &o, subs[:count])
		s.mu.Unlock()
		subs = subs[count:]
	}
	for _, g := range rt.groups {
		g.pushMessage(&rt.context, &o)
	}
	return !o.isRejected
}

// EndBatch flushes and counts the deliveries since the last call, and drops the match.
func (rt *Route) EndBatch(m *monitor.Monitor) {
	if rt.registry != nil {
		rt.context.flush(m)
		rt.clearMatches()
	}
}

// pushMessage sends a message directly if possible, and otherwise appends it to the
// backlog.
func (s *Session) pushMessage(c *deliveryContext, o *publishRequest, subs []*subscription) {
	m := o.Message
	best, keepRetainFlag := findHighestQoS(subs, m)
	if best == nil {
		return
	}
	// [MQTT-3.3.4-2] [MQTT-3.8.4-8] [MQTT-3.3.1-12] [MQTT-3.3.1-13]
	options := newDeliveryOptions(min(o.QoS, best.qos), o.Retain && keepRetainFlag)
	if s.started && o.canBypassBacklog() && (options.qos() == 0 || !s.isPersistent()) && s.canSendDirectly(options) {
		c.prepareDelivery(m, o.Topic, subs)
		c.Now = m.Arrived
		s.sendDirect(c, o.retainer, options)
		return
	}
	if s.enqueue(o, options) {
		s.dispatch(c)
	}
}

func (s *Session) canSendDirectly(options deliveryOptions) bool {
	ds := s.delivery
	return (ds == nil || !ds.hasPendingMessages() && (options.qos() == 0 || ds.window.count < int(s.windowSize))) && !s.link.Congested()
}

// sendDirect sends a message that will never be sent again, so no copy is kept.
func (s *Session) sendDirect(c *deliveryContext, retainer message.Retainer, options deliveryOptions) {
	var im *inflightMessage
	if options.qos() > 0 {
		im = s.allocateInflight(options)
		options = im.options
	}
	c.IsDirect = true
	refused, sent := c.send(s.link, retainer, options, false)
	c.IsDirect = false
	if !sent {
		s.countDrops(refused, 1)
		if im != nil {
			s.delivery.window.remove(im)
			s.releaseIfIdle()
		}
	}
}

// overloadThresholdBytes is the backlog size above which QoS 0 messages are dropped.
// Each message counts as its payload plus entryOverhead.
const overloadThresholdBytes, entryOverhead = 8 << 20, 128

func isOverloaded(b *store.Backlog) bool {
	return b != nil && b.Bytes()+b.Len()*entryOverhead > overloadThresholdBytes
}

// getRetention reports whether a persistent destination keeps the message while
// offline, and whether it keeps it across a restart.
func (o *publishRequest) getRetention(options deliveryOptions) (offline, isDurable bool) {
	fromAMQP := o.Message.Format == message.AMQP
	return options.qos() > 0 || fromAMQP, options.qos() > 0 || fromAMQP && o.QoS > 0
}

// enqueue adds a message to the backlog, and reports whether it can be
// dispatched before its Commit.
func (s *Session) enqueue(o *publishRequest, options deliveryOptions) bool {
	keepOffline, isDurable := o.getRetention(options)
	keepOffline = keepOffline && s.isPersistent()
	if s.ended || s.link == nil && !keepOffline {
		return false
	}
	ds, m := s.openBacklog(), o.Message
	switch {
	case options.qos() == 0 && !keepOffline && isOverloaded(ds.backlog):
		s.countDrops(monitor.DropOverload, 1)
		return false
	case !o.checkLimits(ds.limits, ds.backlog, options.qos() == 0 && !keepOffline):
		s.countDrops(monitor.DropLimit, 1)
		s.releaseIfIdle()
		return false
	}
	if deadline := ds.getDeadline(m, options); deadline != 0 {
		s.scheduleMaintenanceBy(max(deadline+1, m.Arrived.Add(maintenanceDelay)))
	}
	if s.link == nil { // so that the backlog can be unloaded
		ds.backlog.PushToJournal(o.tx, uint32(options), isDurable)
		return false
	}
	return ds.backlog.Push(o.tx, uint32(options), isDurable && s.isPersistent())
}
