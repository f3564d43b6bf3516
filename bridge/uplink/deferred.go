package uplink

import (
	"context"
	"fmt"
	"math"
	"sync"
	"time"

	"github.com/wrenmq/wrenmq/bridge/uplink/upstream"
	"github.com/wrenmq/wrenmq/internal/message"
	"github.com/wrenmq/wrenmq/internal/monitor"
	"github.com/wrenmq/wrenmq/internal/store"
)

const (
	// A deferredStore is full at maxDeferredMessages or maxDeferredBytes of payload.
	maxDeferredMessages, maxDeferredBytes = 100_000, 256 << 20
	// scanDelayFactor times the duration of an index scan passes before the next one.
	scanDelayFactor = 4
)

// deferredStore is the received messages that wait on disk for a local subscriber. They
// have been rewritten and acknowledged, so they occupy none of the upstream's window.
// Their keys increase in the order of arrival. It is safe for concurrent use.
type deferredStore struct {
	store *store.Store
	index *store.Index
	// added wakes runDeferredRetries.
	added chan struct{}
	// grace protects the messages that precede this process or were moved here, whether
	// or not the uplink connects.
	grace gracePeriod
	// scanMu serializes scans, so that each message is removed once.
	scanMu sync.Mutex

	mu            sync.Mutex // guards the fields below
	count, bytes  int64
	countsByTopic map[uint64]int32 // by topic hash; nil while the store is empty
}

// open loads the counts of the stored messages.
func (d *deferredStore) open(s *store.Store, id store.ID) error {
	index, count := s.OpenIndex(id)
	d.store, d.index = s, index
	d.added = make(chan struct{}, 1)
	if count == 0 {
		return nil
	}
	return d.scan(context.Background(), func(m *message.Message) bool {
		d.updateCounts(+1, hashTopic(m.Topic), len(m.Payload))
		return false
	})
}

func (d *deferredStore) updateCounts(sign int32, topicHash uint64, payloadSize int) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.countsByTopic == nil {
		d.countsByTopic = map[uint64]int32{}
	}
	d.count += int64(sign)
	d.bytes += int64(sign) * int64(payloadSize)
	d.countsByTopic[topicHash] += sign
	if d.count == 0 {
		d.countsByTopic = nil
	} else if d.countsByTopic[topicHash] == 0 {
		delete(d.countsByTopic, topicHash)
	}
}

func (d *deferredStore) getCount() int64 {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.count
}

func (d *deferredStore) isFull() bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.count >= maxDeferredMessages || d.bytes >= maxDeferredBytes
}

func (d *deferredStore) hasTopic(topicHash uint64) bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.countsByTopic[topicHash] > 0
}

// add stores m, and returns the journal position at which it is durable.
func (d *deferredStore) add(m *message.Message) store.Position {
	d.updateCounts(+1, hashTopic(m.Topic), len(m.Payload))
	var tx store.Tx
	tx.Publish(m)
	d.index.Put(&tx, uint64(d.store.NewIDs(1)), 0)
	position := d.store.Commit(&tx)
	trySignal(d.added)
	return position
}

// scan calls visit with each message in order, and removes those for which it returns
// true. A removal follows what visit has committed, so a crash can only repeat a message.
func (d *deferredStore) scan(ctx context.Context, visit func(*message.Message) (shouldRemove bool)) error {
	d.scanMu.Lock()
	defer d.scanMu.Unlock()
	for firstKey := uint64(0); ctx.Err() == nil; {
		entries, err := d.index.Range(firstKey, math.MaxUint64, indexBatchSize)
		if err != nil || len(entries) == 0 {
			return err
		}
		var tx store.Tx
		for _, entry := range entries {
			m := entry.Message.Message
			if visit(&m) {
				d.index.Delete(&tx, entry.Key)
				d.updateCounts(-1, hashTopic(entry.Message.Topic), len(entry.Message.Payload))
			}
			entry.Message.Release()
			firstKey = entry.Key + 1
		}
		position := d.store.Commit(&tx)
		if err := waitForSync(ctx, d.store, position); err != nil {
			return err
		}
	}
	return context.Cause(ctx)
}

// runDeferredRetries publishes the deferredStore's messages at intervals until ctx ends.
// It does not depend on a connection.
func (u *Uplink) runDeferredRetries(ctx context.Context) {
	u.deferred.grace.startIfInactive(u.settings.GracePeriod)
	for delay := deferredRetryInterval; upstream.Sleep(ctx, delay); {
		if u.deferred.getCount() == 0 {
			_ = waitForSignal(ctx, u.deferred.added) // the loop checks ctx itself
			delay = deferredRetryInterval
			continue
		}
		startedAt := time.Now()
		err := u.publishStoredDeferred(ctx)
		if err != nil && ctx.Err() == nil {
			u.reportError(fmt.Errorf("cannot read the deferred commands: %w", err))
		}
		delay = min(max(deferredRetryInterval, scanDelayFactor*time.Since(startedAt)), maxBackoff)
	}
}

// publishStoredDeferred publishes each topic's messages up to the first that must wait.
// After the grace period it drops those that still match nothing.
func (u *Uplink) publishStoredDeferred(ctx context.Context) error {
	publisher := localPublisher{localBroker: u.set.local}
	waitingTopics := map[uint64]bool{}
	return u.deferred.scan(ctx, func(m *message.Message) bool {
		topicHash := hashTopic(m.Topic)
		if m.Expired(u.set.Scheduler.Now()) {
			u.countDrops(monitor.DropExpired, 1)
			return true
		}
		if waitingTopics[topicHash] || waitForNoBackpressure(ctx, u.set.Store) != nil {
			return false
		}
		outcome, _, err := publisher.publish(u.settings.VirtualHost, m)
		switch {
		case outcome == localRouted:
			u.receivedCount.Add(1)
		case outcome == localInvalid:
			u.reportError(fmt.Errorf("dropped a deferred command: %w", err))
			u.countDrops(monitor.DropRejected, 1)
		case outcome == localUnroutable && !u.grace.isActive() && !u.deferred.grace.isActive():
			u.countDrops(monitor.DropUnroutable, 1)
		default:
			waitingTopics[topicHash] = true
			return false
		}
		return true
	})
}
