package uplink

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/wrenmq/wrenmq/bridge/uplink/upstream"
	"github.com/wrenmq/wrenmq/internal/message"
	"github.com/wrenmq/wrenmq/internal/monitor"
	"github.com/wrenmq/wrenmq/internal/store"
)

const (
	// maxReceiveBatch deliveries share one fsync.
	maxReceiveBatch = 128
	// deferredRetryInterval is how often deferred deliveries are published again.
	deferredRetryInterval = 250 * time.Millisecond
)

// gracePeriod is the time that local clients get to reconnect and subscribe after a
// restart or an outage. It starts with a connection, unless one is still running.
type gracePeriod struct {
	mu     sync.Mutex
	endsAt time.Time
}

func (g *gracePeriod) isActive() bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	return time.Now().Before(g.endsAt)
}

func (g *gracePeriod) startIfInactive(duration time.Duration) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if now := time.Now(); !now.Before(g.endsAt) {
		g.endsAt = now.Add(duration)
	}
}

// receiver publishes the deliveries of one connection in the local broker, and settles
// each batch once it is durable. It runs on one goroutine.
//
// During the grace period a delivery that matches nothing is deferred: it stays
// unacknowledged, so the upstream keeps it, and is published again at intervals. Later
// deliveries of its topic are deferred behind it. Afterwards it is rejected and counted.
//
// As soon as the deferred deliveries would delay others, they all move to the
// deferredStore and are acknowledged. With MQTT that is at once.
type receiver struct {
	uplink    *Uplink
	queue     *upstream.ReceiveQueue
	rewriter  messageRewriter
	publisher localPublisher

	deferred       []*upstream.Delivery
	deferredTopics map[uint64]bool // by topic hash

	// completed may be settled once the journal is durable through position.
	completed []*upstream.Delivery
	position  store.Position

	message message.Message // scratch memory
}

func newReceiver(u *Uplink, queue *upstream.ReceiveQueue) *receiver {
	return &receiver{
		uplink: u, queue: queue, deferredTopics: map[uint64]bool{},
		rewriter: messageRewriter{uplink: u, isInbound: true}, publisher: localPublisher{localBroker: u.set.local},
	}
}

// run implements upstream.Host.Receive.
func (r *receiver) run(ctx context.Context, settle func([]*upstream.Delivery)) (err error) {
	u := r.uplink
	u.grace.startIfInactive(u.settings.GracePeriod)
	defer u.health.setStalled(upstream.StallLocalBackpressure, false)
	defer u.deferredCount.Store(0)

	var retryTimer <-chan time.Time
	for deliveries := r.queue.Deliveries(); deliveries != nil || len(r.deferred) > 0; {
		if retryTimer == nil && len(r.deferred) > 0 {
			retryTimer = time.After(deferredRetryInterval)
		}
		select {
		case delivery, isOpen := <-deliveries:
			if !isOpen {
				deliveries = nil
				continue
			}
			err = r.handleDelivery(ctx, delivery)
			for count := 1; err == nil && count < maxReceiveBatch && len(deliveries) > 0; count++ {
				err = r.handleDelivery(ctx, <-deliveries)
			}
		case <-retryTimer:
			retryTimer = nil
			err = r.retryDeferred(ctx)
		case <-ctx.Done():
			err = context.Cause(ctx)
		}
		if err == nil && r.queue.IsBlockedByDeferred(len(r.deferred)) {
			err = r.storeDeferred(ctx)
		}
		if err == nil {
			err = waitForSync(ctx, u.set.Store, r.position)
		}
		if err != nil {
			return err
		}
		u.deferredCount.Store(int64(len(r.deferred)))
		settle(r.completed)
		clear(r.completed)
		r.completed = r.completed[:0]
	}
	return nil
}

func (r *receiver) retryDeferred(ctx context.Context) error {
	deliveries := r.deferred
	r.deferred = nil
	clear(r.deferredTopics)
	for _, delivery := range deliveries {
		if err := r.handleDelivery(ctx, delivery); err != nil {
			return err
		}
	}
	return nil
}

// storeDeferred moves r.deferred to the deferredStore. A delivery that does not fit stays
// deferred, or is rejected if it would block the acknowledgements of all later ones.
func (r *receiver) storeDeferred(ctx context.Context) error {
	u := r.uplink
	if err := r.waitForStore(ctx); err != nil {
		return err
	}
	u.health.setStalled(upstream.StallLocalBackpressure, false)
	for len(r.deferred) > 0 && !u.deferred.isFull() {
		delivery := r.deferred[0]
		m := delivery.Message
		r.rewriter.rewriteInbound(&m)
		r.position = max(r.position, u.deferred.add(&m))
		r.completeDelivery(delivery)
		r.deferred = r.deferred[1:]
	}
	if len(r.deferred) > 0 {
		u.reportError(fmt.Errorf("cannot store more commands without a subscriber: the limit is %d commands or %d MiB", maxDeferredMessages, maxDeferredBytes>>20))
		if r.queue.AckOrder == upstream.AckInAnyOrder {
			return nil
		}
	}
	for _, delivery := range r.deferred {
		r.rejectDelivery(delivery, monitor.DropLimit)
	}
	r.deferred = nil
	clear(r.deferredTopics)
	return nil
}

// handleDelivery appends delivery to either r.completed or r.deferred.
func (r *receiver) handleDelivery(ctx context.Context, delivery *upstream.Delivery) error {
	u, m := r.uplink, &r.message
	*m = delivery.Message
	defer func() { *m = message.Message{} }()
	switch {
	case delivery.Err != nil:
		r.rejectInvalid(delivery, monitor.DropRejected, delivery.Err)
		return nil
	case len(m.Payload) > u.set.MaxMessageSize:
		r.rejectInvalid(delivery, monitor.DropTooLarge, fmt.Errorf("its payload has %d bytes, but max_message_size is %d", len(m.Payload), u.set.MaxMessageSize))
		return nil
	}
	switch r.rewriter.rewriteInbound(m) {
	case inboundUnrequested:
		u.countDrops(monitor.DropForbidden, 1)
		fallthrough
	case inboundEcho:
		r.completeDelivery(delivery)
		return nil
	}
	topicHash, isKeptUpstream := hashTopic(m.Topic), delivery.Tag != 0
	// With a full store, a delivery overtakes its topic's stored messages instead of being rejected.
	if isKeptUpstream && (r.deferredTopics[topicHash] || u.deferred.hasTopic(topicHash) && !u.deferred.isFull()) {
		r.deferDelivery(delivery, topicHash)
		return nil
	}
	outcome, err := r.publishLocally(ctx, m)
	switch {
	case outcome == localInvalid:
		r.rejectInvalid(delivery, monitor.DropRejected, err)
	case err != nil:
		return err
	case outcome == localRouted:
		u.receivedCount.Add(1)
		r.completeDelivery(delivery)
	case isKeptUpstream && u.grace.isActive():
		r.deferDelivery(delivery, topicHash)
	default:
		r.rejectDelivery(delivery, monitor.DropUnroutable)
	}
	return nil
}

func (r *receiver) completeDelivery(delivery *upstream.Delivery) {
	r.queue.Release(delivery)
	r.completed = append(r.completed, delivery)
}

func (r *receiver) deferDelivery(delivery *upstream.Delivery, topicHash uint64) {
	r.queue.Defer(delivery)
	r.deferred = append(r.deferred, delivery)
	r.deferredTopics[topicHash] = true
}

func (r *receiver) rejectDelivery(delivery *upstream.Delivery, reason monitor.DropReason) {
	r.uplink.countDrops(reason, 1)
	delivery.IsRejected = true
	r.completeDelivery(delivery)
}

func (r *receiver) rejectInvalid(delivery *upstream.Delivery, reason monitor.DropReason, cause error) {
	r.uplink.reportError(fmt.Errorf("rejected a message from the upstream: %w", cause))
	r.rejectDelivery(delivery, reason)
}

// waitForStore blocks until the store accepts messages. It sets a stall during an alarm,
// which the caller clears.
func (r *receiver) waitForStore(ctx context.Context) error {
	u := r.uplink
	if isAlarmRaised(u.set.Store) {
		u.health.setStalled(upstream.StallLocalBackpressure, true)
		u.reportError(errors.New("commands wait upstream, because this broker is low on disk space or memory"))
	}
	return waitForNoBackpressure(ctx, u.set.Store)
}

// publishLocally retries while the local broker applies backpressure. Meanwhile further
// messages wait upstream. It returns localFull only with the cause of the end of ctx.
func (r *receiver) publishLocally(ctx context.Context, m *message.Message) (localOutcome, error) {
	u := r.uplink
	var retryBackoff backoff
	for {
		if err := r.waitForStore(ctx); err != nil {
			return localFull, err
		}
		outcome, position, err := r.publisher.publish(u.settings.VirtualHost, m)
		u.health.setStalled(upstream.StallLocalBackpressure, outcome == localFull)
		if outcome != localFull {
			r.position = max(r.position, position)
			return outcome, err
		}
		u.reportError(fmt.Errorf("commands wait upstream, because a queue for %q is full here", m.Topic))
		if !upstream.Sleep(ctx, retryBackoff.nextDelay()) {
			return localFull, context.Cause(ctx)
		}
	}
}
