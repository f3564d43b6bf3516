package bridge

import (
	"iter"

	"github.com/wrenmq/wrenmq/bridge/convert"
	"github.com/wrenmq/wrenmq/broker"
	"github.com/wrenmq/wrenmq/internal/auth"
	"github.com/wrenmq/wrenmq/internal/message"
	"github.com/wrenmq/wrenmq/internal/store"
	"github.com/wrenmq/wrenmq/session"
)

// Forwarder is the uplinks of a virtual host, as a publish uses them.
type Forwarder interface {
	// Matches reports whether an uplink would forward m.
	Matches(m *message.Message) bool
	// HasSystemFilter reports whether a filter is under $SYS.
	HasSystemFilter() bool
	// MatchesAMQPUplink is Matches for the uplinks with an AMQP upstream.
	MatchesAMQPUplink(m *message.Message) bool
	// Forward adds m, the current message of tx, to the backlogs of the uplinks that
	// match it. If m HasWholeLevels, it skips those with an AMQP upstream.
	Forward(tx *store.Tx, m *message.Message)
}

// destination is the broker.Destination for MQTT: sessions, retained values, uplinks
// and taps. It belongs to one broker.Batch.
type destination struct {
	bridge *Bridge
	// primary is the match for the message's topic or routing key.
	primary                topicMatch
	uplinksNeedWholeLevels bool
	// copyMatch is the match for one key of CC or BCC at a time.
	copyMatch topicMatch
	// buffer holds a message with annotations in AMQP format, because only queues
	// store annotations.
	buffer   message.Buffer
	tapTopic []byte
}

// topicMatch is the receivers of a message under one topic or routing key.
type topicMatch struct {
	// Publish.Message is nil if its routing key cannot be a topic.
	session.Publish
	sessions                session.Route
	hasSessions, hasUplinks bool
}

func newDestination() broker.Destination { return new(destination) }

func (t *topicMatch) setMessage(m *message.Message) {
	t.Message = m
	if m.Format == message.MQTT {
		t.Topic = m.Topic
		t.QoS, t.Retain = m.QoS, m.Retain
		return
	}
	options := convert.ReadMQTTOptions(m, m.Topic)
	t.Topic = options.Topic
	t.QoS, t.Retain = options.QoS, options.Retain
}

// find matches t.Message.
func (t *topicMatch) find(b *Bridge) {
	m := t.Message
	if m.Format != message.MQTT && !convert.IsValidTopic(m.Topic) {
		t.Message = nil
		return
	}
	if t.Topic != nil {
		t.hasSessions = t.sessions.Find(b.Sessions, t.Topic, false) && !t.sessions.IsOnlyNoLocal(m)
	} else {
		t.hasSessions = t.sessions.Find(b.Sessions, m.Topic, true)
	}
	t.hasUplinks = b.forwarder != nil && b.forwarder.Matches(m)
}

// hasReceivers counts a retained value for an AMQP publisher only: MQTT's reason code
// is about subscribers.
func (t *topicMatch) hasReceivers() bool {
	return t.Message != nil && (t.hasSessions || t.hasUplinks || t.Retain && t.Message.Format != message.MQTT)
}

// Match implements broker.Destination.
func (d *destination) Match(r *broker.Route) (hasReceivers, isClaimed bool) {
	d.bridge = r.VHost().Attachment().(*Bridge)
	m := r.Message()
	if len(m.Annotations) > 0 {
		m = convert.RenderAMQP(&d.buffer, m, nil)
	}
	d.primary.setMessage(m)
	if d.primary.Retain {
		// All subscribers and the journal then see a topic's retained values in one
		// order, and a new subscriber gets each either live or as retained.
		r.LockUntilCommit(d.bridge.Retained)
	}
	d.primary.find(d.bridge)
	d.uplinksNeedWholeLevels = false
	if d.primary.hasUplinks && m.Format == message.MQTT {
		d.checkUplinks(r)
	}
	hasReceivers = d.primary.hasReceivers()
	if m.Format == message.MQTT {
		// An uplink or a retained value does not keep an MQTT message from the alternate
		// exchange, which collects what no local consumer has.
		return hasReceivers, d.primary.hasSessions
	}
	for t := range d.matchCopies(r) {
		hasReceivers = hasReceivers || t.hasReceivers()
	}
	return hasReceivers, hasReceivers
}

// checkUplinks restricts a topic that may not reach every binding upstream. An MQTT
// upstream gets the exact topic and the restriction. An AMQP upstream would get only the
// routing key.
func (d *destination) checkUplinks(r *broker.Route) {
	switch r.GetRemoteCrossing() {
	case auth.CrossingDenied:
		d.primary.hasUplinks = false
		r.Forbid()
	case auth.CrossingWholeLevels:
		d.uplinksNeedWholeLevels = true
		if d.bridge.forwarder.MatchesAMQPUplink(r.Message()) {
			r.Forbid()
		}
	case auth.CrossingAnyBinding:
	}
}

// matchCopies yields the match for each further key of CC and BCC. A
// delivered topic must match its filter, so each key makes a message of its own.
func (d *destination) matchCopies(r *broker.Route) iter.Seq[*topicMatch] {
	return func(yield func(*topicMatch) bool) {
		keys := r.Keys()
		if len(keys) <= 1 {
			return
		}
		original := convert.RenderAMQP(new(message.Buffer), r.Message(), nil)
		seen := map[string]bool{string(keys[0]): true}
		for _, key := range keys[1:] {
			if seen[string(key)] {
				continue
			}
			seen[string(key)] = true
			copied := *original
			copied.Topic = key
			d.copyMatch.setMessage(&copied)
			d.copyMatch.find(d.bridge)
			if d.copyMatch.Message != nil && !yield(&d.copyMatch) {
				return
			}
		}
	}
}

// IsMatchCurrent implements broker.Destination.
func (d *destination) IsMatchCurrent(r *broker.Route) bool {
	t, m := &d.primary, r.Message()
	if t.Message == nil {
		return true
	}
	previous := t.Publish
	t.setMessage(m)
	hasExactTopic := m.Format != message.MQTT && (previous.Topic != nil || t.Topic != nil)
	return !previous.Retain && !t.Retain && !hasExactTopic && t.sessions.IsCurrent() &&
		(d.bridge.forwarder == nil || d.bridge.forwarder.Matches(m) == t.hasUplinks)
}

// HasLimits implements broker.Destination.
func (d *destination) HasLimits() bool { return d.bridge.VHost.MayRejectSessionMessages() }

// Admit implements broker.Destination.
func (d *destination) Admit(r *broker.Route) bool {
	if !d.HasLimits() {
		return true
	}
	if !d.primary.admit() {
		return false
	}
	for t := range d.matchCopies(r) {
		if !t.admit() {
			return false
		}
	}
	return true
}

func (t *topicMatch) admit() bool {
	return t.Message == nil || !t.hasSessions || t.sessions.Admit(&t.Publish)
}

// Push implements broker.Destination.
func (d *destination) Push(r *broker.Route, tx *store.Tx) bool {
	isAccepted := d.primary.Message == nil || d.push(r, tx, &d.primary)
	if len(r.Keys()) > 1 {
		for t := range d.matchCopies(r) {
			isAccepted = d.push(r, tx, t) && isAccepted
		}
	}
	return isAccepted
}

func (d *destination) push(r *broker.Route, tx *store.Tx, t *topicMatch) (isAccepted bool) {
	m := t.Message
	if m != r.Message() {
		tx.Publish(m)
	}
	if taps := d.bridge.taps.listTaps(); len(taps) > 0 {
		d.copyToTaps(taps, m, t.Topic)
	}
	// Admit checks each copy alone, but several can reach one session. A further copy is
	// therefore checked again, and its rejection is reported to the publisher.
	isAccepted = !t.hasSessions || t.sessions.Push(tx, &t.Publish, r.IsAdmitted() && t == &d.primary)
	if t.hasUplinks && d.uplinksNeedWholeLevels {
		marked := convert.WithWholeLevels(m)
		tx.Publish(marked)
		d.bridge.forwarder.Forward(tx, marked)
		tx.Publish(m)
	} else if t.hasUplinks {
		d.bridge.forwarder.Forward(tx, m)
	}
	if t.Retain {
		d.retain(tx, m)
	}
	return isAccepted
}

// retain makes m, the current message of tx, the retained value of its topic. The table
// holds only messages in MQTT format.
func (d *destination) retain(tx *store.Tx, m *message.Message) {
	if m.Format != message.MQTT {
		options := convert.ReadMQTTOptions(m, m.Topic)
		topic := options.Topic
		if topic == nil {
			topic = message.AppendTopic(nil, m.Topic)
		}
		converted := new(message.Message) // a transaction may hold several until its commit
		convert.ToMQTT(converted, m, topic, options, nil)
		m = converted
		tx.Publish(m)
	}
	d.bridge.Retained.Set(tx, m)
}

// EndBatch implements broker.Destination.
func (d *destination) EndBatch() {
	if d.bridge == nil {
		return
	}
	d.primary.sessions.EndBatch(d.bridge.registry.Monitor)
	d.copyMatch.sessions.EndBatch(d.bridge.registry.Monitor)
	d.primary.Message, d.copyMatch.Message = nil, nil
	d.bridge = nil
}
