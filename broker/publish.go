package broker

import (
	"github.com/wrenmq/wrenmq/broker/queue"
	"github.com/wrenmq/wrenmq/internal/auth"
	"github.com/wrenmq/wrenmq/internal/fieldtable"
	"github.com/wrenmq/wrenmq/internal/message"
	"github.com/wrenmq/wrenmq/internal/monitor"
)

// Outcome is what became of a published message.
type Outcome uint8

const (
	// Unroutable says that no destination matched.
	Unroutable Outcome = iota
	// Routed says that every matching destination has accepted the message.
	Routed
	// Rejected says that a destination at its limit refused the message. With
	// AllOrNothing no destination has it; otherwise the others do.
	Rejected
)

// PublishResult is the result of a publish that was authorised.
type PublishResult struct {
	Outcome Outcome
	// Position must be synced before the publish is acknowledged.
	Position Position
	// HasSkippedDestination says that SkipForbidden applied.
	HasSkippedDestination bool
}

// PublishOptions qualify a publish.
type PublishOptions struct {
	// AllOrNothing keeps a rejected message from all destinations, so that a retry
	// makes no duplicates.
	AllOrNothing bool
	// SkipForbidden is for a publisher that cannot be told of a refusal. If its topic is
	// allowed, but a dot in it would reach a forbidden destination, the others still
	// get the message.
	SkipForbidden bool
	// AllowSystem lets the broker itself publish to a topic under $SYS.
	AllowSystem bool
	// RetriesUnroutable says that the publisher keeps an unroutable message, which
	// therefore does not count as dropped.
	RetriesUnroutable bool
	// ReplyAddress is the direct reply address of the publishing channel, if any.
	ReplyAddress string
}

// Publish runs a message through the pipeline that all publishers share:
//
//  1. authorise: validate the message and check the user's rights;
//  2. match: find the queues and the other destinations (match.go);
//  3. admit: ask each destination whether it has capacity;
//  4. push: add the message to each destination, which may deliver it at once;
//  5. commit: append the message and all its destinations as one journal record.
//
// The caller sets Format, Topic, Properties, Payload and Arrived of m, plus Exchange
// for AMQP, or QoS, Retain, Expires, ClientID and Username for MQTT. m is not used
// after the call. After an error no destination has the message.
func (c *Client) Publish(b *Batch, m *message.Message, options PublishOptions) (PublishResult, error) {
	return c.PublishWith(b, m, options, nil)
}

// PublishWith is Publish with further changes in the same journal record, such as a
// QoS 2 receipt. It calls addChanges unless the message is refused whole.
func (c *Client) PublishWith(b *Batch, m *message.Message, options PublishOptions, addChanges func(*Tx)) (PublishResult, error) {
	outcome, err := c.stagePublish(b, m, options, addChanges)
	return PublishResult{outcome, b.commit(c.vhost), err == nil && b.route.isForbidden}, err
}

// stagePublish runs steps 1 to 4. The caller must commit b, also after an error.
func (c *Client) stagePublish(b *Batch, m *message.Message, options PublishOptions, addChanges func(*Tx)) (Outcome, error) {
	r := b.attach(c.vhost)
	r.isPreview = false
	if err := c.authorizeAndMatch(r, m, options); err != nil {
		return Unroutable, err
	}
	outcome := r.admitAndPush(options.AllOrNothing, addChanges)
	if outcome == Unroutable && !options.RetriesUnroutable && r.isSilentLoss() {
		c.vhost.env.Monitor.DropUnroutable(m.Topic)
	}
	return outcome, nil
}

// authorizeAndMatch runs steps 1 and 2.
func (c *Client) authorizeAndMatch(r *Route, m *message.Message, options PublishOptions) error {
	v := c.vhost
	r.batch.stamp(m, c.user)
	var headers fieldtable.Table
	var err error
	if m.Format != message.MQTT || len(m.Properties) > 0 {
		headers, err = v.broker.formats.Accept(m, c.user, v.name, options.ReplyAddress)
		if err != nil {
			return err
		}
	}
	if r.reuseMatch(v, m, c.user, headers) {
		return nil
	}
	r.reset(v, m, c.user, 0)
	if m.IsRoutedByTopic() {
		err = c.matchTopic(r, options)
	} else {
		err = c.matchExchange(r, headers)
	}
	if err == nil {
		r.cacheMatch(c.user)
	}
	return err
}

// matchTopic routes an MQTT message from amq.topic.
func (c *Client) matchTopic(r *Route, options PublishOptions) error {
	v, m := c.vhost, r.message
	r.crossing = c.user.CheckCrossing(auth.Write, v.name, message.UnsafeString(m.ClientID), message.UnsafeString(m.Topic))
	if r.crossing == auth.CrossingDenied || !options.AllowSystem {
		if err := c.checkTopic(m.ClientID, m.Topic, r.crossing != auth.CrossingDenied); err != nil {
			return err
		}
	}
	if m.HasWholeLevels {
		r.crossing = min(r.crossing, auth.CrossingWholeLevels)
	}
	r.matchFromTopic()
	if r.isForbidden && !options.SkipForbidden {
		return queue.Errorf(queue.Forbidden, "may not publish to %q: split at its dots, it reaches a binding or an uplink outside the user's rules",
			monitor.TruncateText(string(m.Topic)))
	}
	return nil
}

// CheckTopic returns an error unless the user may publish to an MQTT topic.
func (c *Client) CheckTopic(clientID, topic []byte) error {
	return c.checkTopic(clientID, topic, false)
}

func (c *Client) checkTopic(clientID, topic []byte, rulesAllow bool) error {
	if !message.IsSystem(topic) && (rulesAllow || c.user.MayAccessTopic(auth.Write, c.vhost.name, message.UnsafeString(clientID), message.UnsafeString(topic))) {
		return nil
	}
	return queue.Errorf(queue.Forbidden, "may not publish to %q", monitor.TruncateText(string(topic)))
}

// matchExchange routes an AMQP message from the exchange that it names.
func (c *Client) matchExchange(r *Route, headers fieldtable.Table) error {
	v, m := c.vhost, r.message
	if name := r.readKeys(m.Topic, headers); name != "" {
		return queue.Errorf(queue.Invalid, "invalid message: unacceptable type in header %s, which must be an array", name)
	}
	if err := c.checkPermission(auth.Write, "exchange", message.UnsafeString(m.Exchange)); err != nil {
		return err
	}
	x := v.findExchange(m.Exchange)
	switch {
	case x == nil:
		return v.errNoExchange(string(m.Exchange))
	case x.Internal:
		return queue.Errorf(queue.Forbidden, "cannot publish to internal %v", x)
	case x.Type == Topic && x != v.topicExchange:
		for _, key := range r.keys {
			if !x.mayPublish(c.user, key) {
				return errKeyRefused(c.user, auth.Write, string(key), x)
			}
		}
	}
	r.matchFromExchange(x)
	switch {
	case r.isForbidden:
		return errKeyRefused(c.user, auth.Write, string(r.forbiddenKey), v.topicExchange)
	case r.exceedsCopyLimit:
		return queue.Errorf(queue.Invalid, "the message's size times its %d CC and BCC keys exceeds %d bytes on %v", len(r.keys)-1, maxCopiedBytes, v.topicExchange)
	}
	return nil
}

// Preview is what a publish would do now.
type Preview struct {
	Outcome Outcome
	// Queues would receive the message, or reject it. The slice belongs to the Batch.
	Queues []*Queue
	// DelayedExchanges would hold the message until its delay has passed.
	DelayedExchanges []*Exchange
	// CopiedBytes is the memory that the publish needs beyond the message's size.
	CopiedBytes int64
}

// Preview runs the first three steps of Publish, which change nothing.
func (c *Client) Preview(b *Batch, m *message.Message, options PublishOptions) (Preview, error) {
	r := b.attach(c.vhost)
	r.isPreview = true
	if err := c.authorizeAndMatch(r, m, options); err != nil {
		return Preview{}, err
	}
	preview := Preview{Outcome: Unroutable, Queues: r.queues, DelayedExchanges: r.delayedExchanges, CopiedBytes: r.countCopiedBytes()}
	switch {
	case r.hasLimits && !r.admit():
		preview.Outcome = Rejected
	case r.hasDestination():
		preview.Outcome = Routed
	}
	return preview, nil
}

// Transaction collects publishes and settlements for one journal record, so that they
// survive a crash together or not at all. It has no rollback: transient messages are
// delivered at once. Check the publishes with Preview first.
type Transaction struct {
	client *Client
	batch  *Batch
}

// Begin starts a transaction. It can hold a lock, so Commit must follow without
// waiting for input, and b must have no other use until then.
func (c *Client) Begin(b *Batch) Transaction { return Transaction{c, b} }

// Publish is Client.Publish without the commit. m must not change until Commit.
func (t Transaction) Publish(m *message.Message, options PublishOptions) (Outcome, error) {
	return t.client.stagePublish(t.batch, m, options, nil)
}

// Settle is Client.Settle. Nothing is requeued or dead-lettered before Commit.
func (t Transaction) Settle(receipts []queue.Receipt, outcome queue.Outcome) {
	queue.Settle(receipts, outcome, &t.batch.tx)
}

// Commit appends the record, and returns the position to sync before confirming it.
func (t Transaction) Commit() Position { return t.batch.commit(t.client.vhost) }
