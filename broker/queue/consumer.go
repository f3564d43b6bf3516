package queue

import (
	"cmp"
	"slices"
	"sort"

	"github.com/wrenmq/wrenmq/internal/fieldtable"
	"github.com/wrenmq/wrenmq/internal/store"
)

// Sink receives a consumer's messages. Its methods are called on any goroutine with
// the container locked, and must neither block nor call the container.
type Sink interface {
	// Subscribed is called before any other method.
	Subscribed()
	// Ready reports whether the sink has capacity for a message. After it returns
	// false, delivery is only certain to continue after Consumer.Resume.
	Ready() bool
	// Offer must call d.Take, unless Ready would now return false.
	Offer(d *Delivery)
	// Cancelled is called when the container is deleted.
	Cancelled()
}

// Subscription holds the parameters of a consumer.
type Subscription struct {
	Tag              string
	NoAck, Exclusive bool
	// Prefetch limits unacknowledged messages, unless it is zero.
	Prefetch  int
	Arguments fieldtable.Table
}

// consumerSource is a Queue or a Stream as its consumers use it. Each method takes the
// container's lock.
type consumerSource interface {
	resumeConsumer(c *Consumer)
	cancelConsumer(c *Consumer, keepQueue bool)
	settle(receipts []Receipt, outcome Outcome, tx *store.Tx)
}

// Consumer is a subscription to a container, whose lock guards it.
type Consumer struct {
	Subscription
	source        consumerSource
	container     *containerBase
	reader        *streamReader // nil unless the container is a stream
	sink          Sink
	priority      int64
	timeout       int64
	unackedCount  int
	isInReadyList bool // it is in Queue.readyConsumers
	isCancelled   bool
}

// newConsumer parses the arguments that every type of container takes.
func (b *containerBase) newConsumer(source consumerSource, sub Subscription, sink Sink) (*Consumer, error) {
	sub.Arguments = slices.Clone(sub.Arguments)
	c := &Consumer{Subscription: sub, source: source, container: b, sink: sink, timeout: Unlimited}
	for name, v := range sub.Arguments.All() {
		var err error
		switch string(name) {
		case "x-priority":
			c.priority, err = parseInteger(v, -Unlimited, Unlimited)
		case "x-consumer-timeout":
			err = applyDurationLimit(&c.timeout, v, 1)
		case "x-stream-offset", "x-stream-filter", "x-stream-match-unfiltered":
			if queueType := b.Type(); queueType != TypeStream {
				err = newUnsupportedArgumentError(queueType)
			}
		}
		if err != nil {
			return nil, b.newArgumentError(string(name), err)
		}
	}
	return c, nil
}

// checkConsumer reports why c cannot be added now. b.mu is held.
func (b *containerBase) checkConsumer(c *Consumer) error {
	switch {
	case b.isDeleted:
		return Errorf(NotFound, "no %v", b)
	case len(b.consumers) > 0 && (c.Exclusive || b.consumers[0].Exclusive),
		c.Exclusive && b.Settings().SingleActiveConsumer:
		return Errorf(Forbidden, "%v in exclusive use", b)
	}
	return nil
}

// Consume implements Container.
func (q *Queue) Consume(sub Subscription, sink Sink) (*Consumer, error) {
	c, err := q.newConsumer(q, sub, sink)
	if err != nil {
		return nil, err
	}
	q.mu.Lock()
	defer q.mu.Unlock()
	if err := q.checkConsumer(c); err != nil {
		return nil, err
	}
	q.consumers = append(q.consumers, c)
	sink.Subscribed()
	q.updateActiveConsumer()
	q.addReadyConsumer(c)
	q.dispatch()
	return c, nil
}

// SetPrefetch changes the limit on unacknowledged messages.
func (c *Consumer) SetPrefetch(prefetch int) {
	c.container.mu.Lock()
	c.Prefetch = prefetch
	c.container.mu.Unlock()
	c.Resume()
}

// Timeout returns the milliseconds within which a delivery must be acknowledged, or
// Unlimited if neither the consumer nor the queue sets x-consumer-timeout.
func (c *Consumer) Timeout() int64 {
	if c.timeout != Unlimited {
		return c.timeout
	}
	return c.container.Settings().ConsumerTimeout
}

// Resume tells the container that the sink may have capacity again.
func (c *Consumer) Resume() { c.source.resumeConsumer(c) }

func (q *Queue) resumeConsumer(c *Consumer) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.addReadyConsumer(c)
	q.dispatch()
}

// Cancel stops deliveries to c. Its unacknowledged messages must still be settled. If
// c is the last consumer of an auto-delete queue, the queue is deleted unless
// keepQueue is set.
func (c *Consumer) Cancel(keepQueue bool) { c.source.cancelConsumer(c, keepQueue) }

func (q *Queue) cancelConsumer(c *Consumer, keepQueue bool) {
	q.mu.Lock()
	isLast := !c.isCancelled && len(q.consumers) == 1
	if !c.isCancelled {
		c.markCancelled()
		q.consumers = removeConsumer(q.consumers, c)
		q.removeReadyConsumer(c)
		q.updateActiveConsumer()
		if isLast {
			q.recordUse()
			q.releaseCaches()
		}
		q.dispatch()
	}
	shouldDelete := isLast && q.AutoDelete && !keepQueue
	q.isAutoDeletePending = q.isAutoDeletePending || shouldDelete
	q.mu.Unlock()
	if shouldDelete {
		q.host.TryAutoDelete()
	}
}

func (c *Consumer) markCancelled() {
	c.isCancelled = true
	if c.reader != nil {
		c.reader.cursor.ReleaseCache()
	}
}

func removeConsumer(consumers []*Consumer, c *Consumer) []*Consumer {
	i := slices.Index(consumers, c)
	return slices.Delete(consumers, i, i+1)
}

// hasCredit reports whether the prefetch limit allows another delivery.
func (c *Consumer) hasCredit() bool { return c.NoAck || c.Prefetch == 0 || c.unackedCount < c.Prefetch }

// addReadyConsumer inserts c into q.readyConsumers, after the others of its priority.
// With a single active consumer, it inserts only that one, and not while it is being
// replaced.
func (q *Queue) addReadyConsumer(c *Consumer) {
	if c.isInReadyList || c.isCancelled || q.Settings().SingleActiveConsumer && (c != q.activeConsumer || c != q.nextActiveConsumer()) {
		return
	}
	c.isInReadyList = true
	q.readyConsumers = slices.Insert(q.readyConsumers, q.findInsertIndex(c), c)
}

// findInsertIndex returns the index of the first ready consumer with a lower priority
// than c.
func (q *Queue) findInsertIndex(c *Consumer) int {
	return sort.Search(len(q.readyConsumers), func(i int) bool { return q.readyConsumers[i].priority < c.priority })
}

func (q *Queue) removeReadyConsumer(c *Consumer) {
	if c.isInReadyList {
		c.isInReadyList = false
		q.readyConsumers = removeConsumer(q.readyConsumers, c)
	}
}

// findReadyConsumer returns the first ready consumer that has capacity, or nil. It
// removes those before it from q.readyConsumers.
func (q *Queue) findReadyConsumer() *Consumer {
	for len(q.readyConsumers) > 0 {
		c := q.readyConsumers[0]
		if c.hasCredit() && c.sink.Ready() {
			return c
		}
		q.removeReadyConsumer(c)
	}
	return nil
}

// rotateReadyConsumers moves the first ready consumer after the others of its
// priority.
func (q *Queue) rotateReadyConsumers() {
	if len(q.readyConsumers) > 1 {
		c := q.readyConsumers[0]
		last := q.findInsertIndex(c) - 1
		copy(q.readyConsumers, q.readyConsumers[1:last+1])
		q.readyConsumers[last] = c
	}
}

// nextActiveConsumer returns the consumer that should be the single active one: the
// oldest, in a quorum queue the oldest of the highest priority.
func (q *Queue) nextActiveConsumer() *Consumer {
	switch {
	case len(q.consumers) == 0:
		return nil
	case q.queueType == TypeQuorum:
		return slices.MaxFunc(q.consumers, func(a, b *Consumer) int { return cmp.Compare(a.priority, b.priority) })
	}
	return q.consumers[0]
}

// updateActiveConsumer switches the single active consumer. The switch waits until the
// current one is cancelled or has settled its deliveries, so that two consumers never
// process messages concurrently.
func (q *Queue) updateActiveConsumer() {
	if !q.Settings().SingleActiveConsumer {
		return
	}
	next := q.nextActiveConsumer()
	if current := q.activeConsumer; current != nil && current != next {
		q.removeReadyConsumer(current)
		if !current.isCancelled && current.unackedCount > 0 {
			return
		}
	}
	q.activeConsumer = next
	if next != nil {
		q.addReadyConsumer(next)
	}
}

// ConsumerStats is the state of a consumer at one moment.
type ConsumerStats struct {
	Subscription
	Sink           Sink
	Active         bool
	Unacknowledged int
}

// Consumers implements Container.
func (q *Queue) Consumers() []ConsumerStats {
	q.mu.Lock()
	defer q.mu.Unlock()
	return q.describeConsumers(q.activeConsumer)
}

// describeConsumers lists all consumers as active if singleActive is nil.
func (b *containerBase) describeConsumers(singleActive *Consumer) []ConsumerStats {
	stats := make([]ConsumerStats, len(b.consumers))
	for i, c := range b.consumers {
		stats[i] = ConsumerStats{c.Subscription, c.sink, singleActive == nil || singleActive == c, c.unackedCount}
	}
	return stats
}
