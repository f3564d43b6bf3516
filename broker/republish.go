package broker

import (
	"slices"
	"strconv"
	"time"

	"github.com/wrenmq/wrenmq/broker/queue"
	"github.com/wrenmq/wrenmq/internal/auth"
	"github.com/wrenmq/wrenmq/internal/clock"
	"github.com/wrenmq/wrenmq/internal/fieldtable"
	"github.com/wrenmq/wrenmq/internal/message"
	"github.com/wrenmq/wrenmq/internal/monitor"
	"github.com/wrenmq/wrenmq/internal/store"
)

// The broker itself publishes a message again when it is dead-lettered and when its
// delay has passed. Both use the match, admit, push and commit steps of Client.Publish.
// Nobody could receive an error, so a destination that the sender may not reach is
// skipped and counted.

const delayHeader = "x-delay"

// beginRepublish prepares the batch's route for a message with annotations.
func (b *Batch) beginRepublish(v *VHost, m *message.Message, sender *auth.User, flags queue.PushFlags) *Route {
	r := b.attach(v)
	r.isPreview = false
	r.reset(v, m, sender.TopologyRights(), flags)
	metadata := r.readMetadata()
	r.readKeys(metadata.RoutingKey, metadata.Headers)
	return r
}

// DeadLetter implements queue.Host.
func (h queueHost) DeadLetter(m *message.Message, flags queue.PushFlags, atLeastOnce bool, remove func(*Tx)) (isFinished bool) {
	WithBatch(func(b *Batch) {
		r := h.queue.matchDeadLetter(b, m, flags)
		outcome := r.admitAndPush(atLeastOnce, nil)
		if atLeastOnce {
			isFinished = outcome == Routed
		} else { // the queue counts a drop unless countMessage has
			isFinished = outcome != Unroutable || len(r.cycles) > 0 || r.isForbidden || r.exceedsCopyLimit
		}
		if isFinished {
			remove(&b.tx)
		}
		b.commit(h.queue.vhost)
	})
	return isFinished
}

func (q *Queue) matchDeadLetter(b *Batch, m *message.Message, flags queue.PushFlags) *Route {
	v := q.vhost
	v.mu.RLock()
	x, policy := v.exchanges[string(m.Exchange)], q.policy
	author := q.deadLetterAuthor
	v.mu.RUnlock()

	r := b.beginRepublish(v, m, author, flags)
	if policy != nil && policy.Author != auth.Operator() && policy.setsDeadLetterTarget(q.Arguments) {
		if _, isDenied := r.findDeniedKey(policy.Author.TopologyRights()); isDenied {
			r.flags |= queue.TopicWriteDenied
			author = policy.Author
		}
	}
	if x != nil {
		r.matchFromExchange(x)
	}
	if r.isForbidden && isLogDue(q.withheldDeadLetterCount.Add(1)) {
		v.env.Monitor.ClientLog.Warn().Str("vhost", v.name).Str("queue", q.Name).Str("user", author.Name()).
			Str("routing_key", monitor.TruncateText(string(r.forbiddenKey))).
			Msg("dead letters are withheld from amq.topic: their publisher, or the user who set up dead-lettering, may not use their routing key")
	}
	return r
}

// readDelay returns the milliseconds of the message's x-delay header. They may be
// text, which is all that an MQTT user property can be.
func (r *Route) readDelay() int64 {
	value, _ := r.readHeaders().Get(delayHeader)
	delay, _ := value.Int()
	if text, ok := value.Text(); ok {
		delay, _ = strconv.ParseInt(string(text), 10, 64) // text that is not a number means no delay
	} else if number, ok := value.Float(); ok && number > 0 {
		delay = int64(min(number, message.MaxTTL))
	}
	return min(delay, message.MaxTTL)
}

// pushDelayed stores the message in the delayed exchanges that it reached, with its
// sender, whose rights apply when it is released. Its delay becomes negative, so that
// it waits only once.
func (r *Route) pushDelayed(tx *store.Tx) {
	delay, sender := r.readDelay(), r.sender
	if r.message.IsRoutedByTopic() {
		sender = auth.Operator() // the topic was checked, and r.flags has the result
	}
	delayed := *r.message
	delayed.Exchange = slices.Clone(r.readMetadata().Exchange)
	delayed.Annotations = r.message.AppendAnnotations(nil, delayHeader, message.AnnotationSender).
		Append(delayHeader, fieldtable.IntValue(-delay)).
		Append(message.AnnotationSender, fieldtable.IntValue(int64(sender.ID())))
	tx.Publish(&delayed)
	for _, x := range r.delayedExchanges {
		x.delayQueue.Put(tx, delayed.Arrived+clock.Time(delay)+1, uint32(r.flags&(queue.DeadLettered|queue.TopicWriteDenied)))
	}
}

// releaseDelayed is the queue.ReleaseFunc of a delayed exchange. The message's time to live
// starts now.
func (x *Exchange) releaseDelayed(delayed *message.Message, flags uint32, remove func(*Tx)) {
	v, m := x.vhost, *delayed
	now := v.env.Scheduler.Now()
	if m.Expires != 0 {
		m.Expires += now - m.Arrived
	}
	m.Arrived, m.Timestamp = now, time.Now().Unix()
	sender := v.takeDelayedSender(&m)
	WithBatch(func(b *Batch) {
		r := b.beginRepublish(v, &m, sender, queue.PushFlags(flags))
		r.matchFromExchange(x)
		r.entry = nil // the message was counted when it arrived
		r.admitAndPush(false, remove)
		b.commit(v)
	})
}

// takeDelayedSender returns the sender of a delayed message. Data format 1 stored
// it in Username, which is then cleared.
func (v *VHost) takeDelayedSender(m *message.Message) *auth.User {
	if value, found := m.Annotations.Get(message.AnnotationSender); found {
		id, ok := value.Int()
		if !ok {
			return v.broker.users.UserByID(auth.NobodyID)
		}
		return v.broker.users.UserByID(store.ID(id))
	}
	sender := v.decodeUser(string(m.Username))
	m.Username = nil
	return sender
}
