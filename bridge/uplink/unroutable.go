package uplink

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/wrenmq/wrenmq/bridge/uplink/upstream"
	"github.com/wrenmq/wrenmq/internal/message"
	"github.com/wrenmq/wrenmq/internal/store"
)

const (
	// maxUnroutableTopics bounds the memory of unroutableTopics at about two megabytes.
	maxUnroutableTopics = 4 * maxHeldMessages
	// unroutableScanDelayFactor times the duration of a periodic scan, and at least
	// maxBackoff, passes before the next one, since each reads all parked messages.
	unroutableScanDelayFactor = 100
)

// unroutableTopics tracks, by hash, the topics that have messages parked as unroutable.
// Each periodic scan rebuilds it. It is safe for concurrent use.
type unroutableTopics struct {
	// recovered wakes runUnroutableRetries.
	recovered chan struct{}
	// hasTopics saves the sender the lock for each accepted message.
	hasTopics atomic.Bool

	mu sync.Mutex
	// isRoutable has an entry for each topic, which is true once the upstream has accepted it.
	isRoutable map[uint64]bool
}

// add tracks a topic unless maxUnroutableTopics are. It reports whether the topic was untracked.
func (t *unroutableTopics) add(topicHash uint64) (wasUntracked bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	_, isTracked := t.isRoutable[topicHash]
	if !isTracked && len(t.isRoutable) < maxUnroutableTopics {
		if t.isRoutable == nil {
			t.isRoutable = map[uint64]bool{}
		}
		t.isRoutable[topicHash] = false
		t.hasTopics.Store(true)
	}
	return !isTracked
}

// markRoutable records that the upstream has accepted a message of the topic.
func (t *unroutableTopics) markRoutable(topicHash uint64) {
	if !t.hasTopics.Load() {
		return
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	if _, isTracked := t.isRoutable[topicHash]; isTracked {
		t.isRoutable[topicHash] = true
		trySignal(t.recovered)
	}
}

// takeRoutable removes and returns the routable topics. With shouldReset it removes all others too.
func (t *unroutableTopics) takeRoutable(shouldReset bool) map[uint64]bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	routable := map[uint64]bool{}
	for topicHash, isRoutable := range t.isRoutable {
		if isRoutable {
			routable[topicHash] = true
			delete(t.isRoutable, topicHash)
		}
	}
	if shouldReset {
		t.isRoutable = nil
	}
	t.hasTopics.Store(len(t.isRoutable) > 0)
	return routable
}

// runUnroutableRetries returns messages that were parked as unroutable to the backlog,
// until ctx ends. Periodically it returns the oldest of each topic, which the sender then
// holds and retries. Once the upstream accepts a topic, it returns all of that topic.
func (u *Uplink) runUnroutableRetries(ctx context.Context) {
	timer := time.NewTimer(maxBackoff)
	defer timer.Stop()
	for {
		isPeriodic := false
		select {
		case <-u.parked.unroutable.recovered:
		case <-timer.C:
			isPeriodic = true
		case <-ctx.Done():
			return
		}
		startedAt := time.Now()
		err := u.retryUnroutable(ctx, isPeriodic && u.outbox.isBeingRead())
		if err != nil && ctx.Err() == nil {
			u.reportError(fmt.Errorf("cannot retry the parked messages: %w", err))
		}
		if isPeriodic {
			timer.Reset(min(max(maxBackoff, unroutableScanDelayFactor*time.Since(startedAt)), time.Hour))
		}
		// Topics that recover one after another share a scan.
		upstream.Sleep(ctx, min(scanDelayFactor*time.Since(startedAt), maxBackoff))
	}
}

// retryUnroutable unparks the messages of routable topics and, with shouldProbe, the
// oldest of every other. They keep their arrival time, so max_age still applies.
func (u *Uplink) retryUnroutable(ctx context.Context, shouldProbe bool) error {
	p := &u.parked
	routable := p.unroutable.takeRoutable(shouldProbe)
	if p.count.Load() == 0 || len(routable) == 0 && !shouldProbe {
		return nil
	}
	ids := IDRange{Last: uint64(u.set.Store.NewIDs(1))} // excludes those that are parked again meanwhile
	for {
		if err := waitForNoBackpressure(ctx, u.set.Store); err != nil {
			return err
		}
		p.removalMu.Lock()
		visitedCount, err := u.visitParked(ids, indexBatchSize, func(tx *store.Tx, envelope store.IndexEntry, m *message.Message) {
			ids.First = envelope.Key + 1
			topicHash := hashTopic(m.Topic)
			if parkCause(envelope.Mark) == parkUnroutable && (routable[topicHash] || shouldProbe && p.unroutable.add(topicHash)) {
				p.deleteInTx(tx, envelope)
				tx.Publish(m)
				u.outbox.push(tx, m)
			}
		})
		p.removalMu.Unlock()
		if err != nil || visitedCount == 0 {
			return err
		}
	}
}
