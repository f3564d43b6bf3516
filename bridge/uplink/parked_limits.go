package uplink

import (
	"cmp"
	"fmt"
	"math"

	"github.com/wrenmq/wrenmq/internal/message"
	"github.com/wrenmq/wrenmq/internal/monitor"
	"github.com/wrenmq/wrenmq/internal/store"
)

func (p *parkedStore) getTotalSize() parkedSize { return parkedSize{p.count.Load(), p.bytes.Load()} }

func (p *parkedStore) getRejectedSize() parkedSize {
	return parkedSize{p.rejectedCount.Load(), p.rejectedBytes.Load()}
}

// enforceParkedLimits drops the oldest parked messages beyond the limits. Only the sender calls it.
func (u *Uplink) enforceParkedLimits() {
	p := &u.parked
	// While another goroutine removes messages, the check is left to a later call.
	if !p.isCheckDue || !p.removalMu.TryLock() {
		return
	}
	defer p.removalMu.Unlock()
	err := cmp.Or(u.enforceConfiguredLimit(), u.enforceDefaultLimit())
	if err != nil {
		u.reportError(fmt.Errorf("cannot read the parked messages to enforce their limit: %w", err))
	}
	p.isCheckDue, p.uncheckedRejected = false, parkedSize{}
}

// enforceConfiguredLimit applies max_messages and max_bytes to all parked messages.
func (u *Uplink) enforceConfiguredLimit() error {
	limit := parkedSize{cmp.Or(u.settings.MaxMessages, math.MaxInt64), cmp.Or(u.settings.MaxBytes, math.MaxInt64)}
	_, err := u.evictParked(AllIDs, limit, u.parked.getTotalSize, func(parkCause) bool { return true })
	return err
}

// enforceDefaultLimit keeps a steady source of rejected messages from filling the disk,
// where max_messages or max_bytes is not set. It counts and evicts only parkRejected.
//
// It must not turn a wrong permission upstream into the loss of a whole backlog. So it
// evicts only messages after which the upstream has accepted another, and only to make
// space for newly parked ones.
func (u *Uplink) enforceDefaultLimit() (err error) {
	p := &u.parked
	if p.uncheckedRejected.count == 0 || p.firstProtectedID == 0 || !p.getTotalSize().exceeds(p.defaultLimit) {
		return nil
	}
	if !p.isRejectedSizeKnown {
		if err := u.measureRejectedSize(); err != nil {
			return err
		}
	}
	size := p.getRejectedSize()
	limit := parkedSize{
		count: cmp.Or(u.settings.MaxMessages, max(p.defaultLimit.count, size.count-p.uncheckedRejected.count)),
		bytes: cmp.Or(u.settings.MaxBytes, max(p.defaultLimit.bytes, size.bytes-p.uncheckedRejected.bytes)),
	}
	ids := IDRange{p.firstRejectedID, p.firstProtectedID - 1}
	p.firstRejectedID, err = u.evictParked(ids, limit, p.getRejectedSize, func(cause parkCause) bool { return cause == parkRejected })
	return err
}

// measureRejectedSize reads all parked messages, at most once in a process.
func (u *Uplink) measureRejectedSize() error {
	var size parkedSize
	_, err := u.visitParked(AllIDs, math.MaxInt, func(_ *store.Tx, envelope store.IndexEntry, _ *message.Message) {
		if parkCause(envelope.Mark) == parkRejected {
			size.count++
			size.bytes += int64(len(envelope.Message.Payload))
		}
	})
	u.parked.rejectedCount.Store(size.count)
	u.parked.rejectedBytes.Store(size.bytes)
	u.parked.isRejectedSizeKnown = err == nil
	return err
}

// evictParked drops the oldest evictable messages in ids while getSize exceeds limit. It
// returns the id that follows the last message that it has read.
func (u *Uplink) evictParked(ids IDRange, limit parkedSize, getSize func() parkedSize, isEvictable func(parkCause) bool) (nextID uint64, err error) {
	p := &u.parked
	for ids.First <= ids.Last && getSize().exceeds(limit) {
		batchSize := min(max(getSize().count-limit.count, 1), indexBatchSize)
		envelopes, err := p.index.Range(ids.First, ids.Last, int(batchSize))
		if err != nil || len(envelopes) == 0 {
			return ids.First, err
		}
		var tx store.Tx
		for _, envelope := range envelopes {
			if isEvictable(parkCause(envelope.Mark)) {
				p.deleteInTx(&tx, envelope)
				u.countDrops(monitor.DropLimit, 1)
			}
			envelope.Message.Release()
			ids.First = envelope.Key + 1
		}
		u.set.Store.Commit(&tx)
	}
	return ids.First, nil
}
