package queue

import (
	"cmp"
	"math"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"github.com/wrenmq/wrenmq/internal/clock"
	"github.com/wrenmq/wrenmq/internal/message"
	"github.com/wrenmq/wrenmq/internal/store"
)

// DelayQueueIDCount is the number of consecutive store ids that a DelayQueue uses, one per
// partition.
const DelayQueueIDCount = 16

const (
	// An index key is the due time, followed by a serial number of serialBits bits.
	serialBits  = 23
	serialCount = 1 << serialBits
	maxDueTime  = clock.Time(math.MaxUint64 >> serialBits)

	releaseBatchSize  = 256
	readRetryInterval = time.Second
)

// DelayQueue keeps messages on disk until their due time, and then passes them to a
// ReleaseFunc in that order. At most one store worker releases messages at a time. It
// is safe for concurrent use, and mu may be taken while a queue's lock is held.
type DelayQueue struct {
	env     *Env
	id      store.ID
	release ReleaseFunc

	mu         sync.Mutex
	partitions []*partition
	// current is the partition for new messages. Serial numbers start again after a
	// restart and when they are exhausted. Another partition then becomes current, so
	// that no key is used twice.
	current              *partition
	nextSerial           uint64
	timer                clock.Timer
	timerDeadline        clock.Time
	isRunning, isDropped bool
	isReleasing          bool
}

// partition is one store index of a DelayQueue, whose lock guards it.
type partition struct {
	delayQueue   *DelayQueue
	id           store.ID
	index        *store.Index
	messageCount int64
	// nextDue is a lower bound on the due times of the committed messages, or zero
	// if there is none.
	nextDue clock.Time
	// uncommittedDue is the earliest due time of the puts that await their commit.
	uncommittedDue   clock.Time
	uncommittedCount int
}

// ReleaseFunc receives a message that is due. It runs on a store worker with no lock
// held, and must commit one transaction that it has passed to remove.
type ReleaseFunc func(m *message.Message, mark uint32, remove func(*store.Tx))

// NewDelayQueue returns an empty delay queue that uses the store ids from id on.
func NewDelayQueue(env *Env, id store.ID, release ReleaseFunc) *DelayQueue {
	return &DelayQueue{env: env, id: id, release: release}
}

// Restore opens the partitions that have messages from before a restart.
func (d *DelayQueue) Restore() {
	d.mu.Lock()
	defer d.mu.Unlock()
	for id := d.id; id < d.id+DelayQueueIDCount; id++ {
		if d.env.Store.HasMessages(id) {
			d.openPartition(id).nextDue = 1
		}
	}
}

// Start enables the release of due messages.
func (d *DelayQueue) Start() {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.isRunning = !d.isDropped
	d.updateTimer()
}

func (d *DelayQueue) openPartition(id store.ID) *partition {
	p := &partition{delayQueue: d, id: id}
	p.index, p.messageCount = d.env.Store.OpenIndex(id)
	d.partitions = append(d.partitions, p)
	return p
}

// switchPartition makes an empty partition current. If none is empty, it uses the one
// with the fewest messages, and starts at a random serial number.
func (d *DelayQueue) switchPartition() {
	d.nextSerial = 0
	for id := d.id; id < d.id+DelayQueueIDCount; id++ {
		i := slices.IndexFunc(d.partitions, func(p *partition) bool { return p.id == id })
		if i < 0 {
			d.current = d.openPartition(id)
			return
		}
		d.current = d.partitions[i]
		if d.current.messageCount == 0 {
			return
		}
	}
	d.current = slices.MinFunc(d.partitions, func(a, b *partition) int { return cmp.Compare(a.messageCount, b.messageCount) })
	d.nextSerial = rand.Uint64N(serialCount)
}

// Put stores the current message of tx until due. tx must then be committed.
func (d *DelayQueue) Put(tx *store.Tx, due clock.Time, mark uint32) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.isDropped {
		return
	}
	if d.current == nil || d.nextSerial == serialCount {
		d.switchPartition()
	}
	p := d.current
	due = min(due, maxDueTime)
	p.index.Put(tx, uint64(due)<<serialBits|d.nextSerial, mark)
	d.nextSerial++
	p.messageCount++
	p.uncommittedCount++
	p.uncommittedDue = clock.Earlier(p.uncommittedDue, due)
	tx.Notify(p)
}

// Wake is called when the transaction of a Put commits.
func (p *partition) Wake() {
	d := p.delayQueue
	d.mu.Lock()
	defer d.mu.Unlock()
	p.nextDue = clock.Earlier(p.nextDue, p.uncommittedDue)
	p.uncommittedCount--
	if p.uncommittedCount == 0 {
		p.uncommittedDue = 0
	}
	d.updateTimer()
}

// Len returns the number of delayed messages.
func (d *DelayQueue) Len() (count int64) {
	d.mu.Lock()
	defer d.mu.Unlock()
	for _, p := range d.partitions {
		count += p.messageCount
	}
	return count
}

// purge removes all messages, and returns their number and the position to fsync.
// While a Put is uncommitted or a release is in progress, it does nothing and returns
// false.
func (d *DelayQueue) purge() (count int64, position store.Position, done bool) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.isReleasing || slices.ContainsFunc(d.partitions, func(p *partition) bool { return p.uncommittedCount > 0 }) {
		return 0, 0, false
	}
	for _, p := range d.partitions {
		if p.messageCount > 0 {
			count += p.messageCount
			position = p.index.Clear()
			p.messageCount = 0
		}
	}
	return count, position, true
}

// DropIn deletes the delay queue as part of tx, and returns its number of messages.
func (d *DelayQueue) DropIn(tx *store.Tx) (count int64) {
	d.mu.Lock()
	defer d.mu.Unlock()
	for _, p := range d.partitions {
		p.index.DropIn(tx)
		count += p.messageCount
	}
	d.partitions = nil
	d.isRunning, d.isDropped = false, true
	d.env.Scheduler.Stop(&d.timer)
	return count
}

// findEarliestPartition returns the partition with the lowest nextDue, and that time.
func (d *DelayQueue) findEarliestPartition() (earliest *partition, due clock.Time) {
	for _, p := range d.partitions {
		if clock.Earlier(due, p.nextDue) != due {
			earliest, due = p, p.nextDue
		}
	}
	return earliest, due
}

func (d *DelayQueue) updateTimer() {
	_, due := d.findEarliestPartition()
	if d.isRunning && !d.isReleasing && due != d.timerDeadline {
		d.timerDeadline = due
		d.env.Scheduler.Set(&d.timer, due, (*delayTimerTarget)(d))
	}
}

// delayTimerTarget has the callback of a DelayQueue's timer.
type delayTimerTarget DelayQueue

func (t *delayTimerTarget) Timeout(clock.Time) {
	d := (*DelayQueue)(t)
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.isRunning && !d.isReleasing {
		d.isReleasing, d.timerDeadline = true, 0
		d.env.scheduleJob(d.runRelease)
	}
}

// runRelease runs on a store worker and releases one batch of due messages. The batch
// ends at the earliest due time of the other partitions, which keeps the order across
// them.
func (d *DelayQueue) runRelease() {
	d.mu.Lock()
	defer d.mu.Unlock()
	if p, from := d.findEarliestPartition(); p != nil {
		p.nextDue = 0
		_, otherPartitionsDue := d.findEarliestPartition()
		d.mu.Unlock()
		releasedCount, next, err := d.releaseDue(p, from, clock.Earlier(d.env.Scheduler.Now(), otherPartitionsDue))
		if err != nil {
			d.env.Monitor.Log.Error().Err(err).Stringer("retry_in", readRetryInterval).Msg("cannot read delayed messages from the store")
			time.Sleep(readRetryInterval)
		}
		d.mu.Lock()
		p.messageCount -= releasedCount
		p.nextDue = clock.Earlier(p.nextDue, next)
	}
	d.isReleasing = false
	d.updateTimer()
}

// releaseDue releases up to releaseBatchSize messages of p that are due between from
// and until, inclusive. next is the due time of the first remaining message, or zero.
// d.mu is not held.
func (d *DelayQueue) releaseDue(p *partition, from, until clock.Time) (releasedCount int64, next clock.Time, err error) {
	firstKey, lastKey := uint64(from)<<serialBits, uint64(min(until, maxDueTime))<<serialBits|(serialCount-1)
	var batch []store.IndexEntry
	if firstKey <= lastKey {
		batch, err = p.index.Range(firstKey, lastKey, releaseBatchSize)
		if err != nil {
			return 0, from, err
		}
	}
	for _, entry := range batch {
		d.release(&entry.Message.Message, entry.Mark, func(tx *store.Tx) { p.index.Delete(tx, entry.Key) })
		entry.Message.Release()
		firstKey = entry.Key
	}
	remaining, err := p.index.Range(firstKey, math.MaxUint64, 1)
	if err != nil {
		return int64(len(batch)), from, err
	}
	for _, entry := range remaining {
		next = clock.Time(entry.Key >> serialBits)
		entry.Message.Release()
	}
	return int64(len(batch)), next, nil
}
