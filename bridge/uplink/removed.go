package uplink

import (
	"context"
	"errors"

	"github.com/wrenmq/wrenmq/internal/message"
	"github.com/wrenmq/wrenmq/internal/monitor"
	"github.com/wrenmq/wrenmq/internal/store"
)

// The errors of Move and Purge, which apply to uplinks that are no longer in the settings.
var (
	ErrInUse   = errors.New("the uplink is in the settings: only the messages of a removed one can be moved or purged")
	ErrRemoved = errors.New("the uplink that is to get the messages is not in the settings")
)

// Move appends all messages of a removed uplink to the backlog of target, or to its
// deferred commands, and returns their number.
func (u *Uplink) Move(ctx context.Context, target *Uplink) (int, error) {
	switch {
	case u.isConfigured():
		return 0, ErrInUse
	case !target.isConfigured():
		return 0, ErrRemoved
	}
	movedCount, err := u.moveBacklog(ctx, target)
	if err != nil {
		return movedCount, err
	}
	unparkedCount, err := u.unparkMessages(AllIDs, target)
	if err != nil {
		return movedCount + unparkedCount, err
	}
	target.deferred.grace.startIfInactive(target.settings.GracePeriod)
	err = u.deferred.scan(ctx, func(m *message.Message) bool {
		target.deferred.add(m)
		movedCount++
		return true
	})
	return movedCount + unparkedCount, err
}

func (u *Uplink) moveBacklog(ctx context.Context, target *Uplink) (movedCount int, err error) {
	u.parked.removalMu.Lock() // the outbox allows one reader
	defer u.parked.removalMu.Unlock()
	u.outbox.setHasReader(true)
	defer u.outbox.setHasReader(false)
	s := u.set.Store
	var tx store.Tx
	var m message.Message
	for u.Status().Backlog > 0 && err == nil {
		taken, shared := u.outbox.take(&m, noOffsetLimit)
		if shared == nil {
			if u.Status().Backlog > 0 { // the rest may have expired
				err = waitForSignal(ctx, u.outbox.wake)
			}
			continue
		}
		tx.Publish(&m)
		u.outbox.removeInTx(&tx, taken)
		target.outbox.push(&tx, &m)
		s.Commit(&tx)
		shared.Release()
		movedCount++
		err = waitForNoBackpressure(ctx, s)
	}
	return movedCount, errors.Join(err, s.Sync(s.LastDurablePosition()))
}

// Purge deletes all messages of a removed uplink, and returns their number.
func (u *Uplink) Purge() (int, error) {
	if u.isConfigured() {
		return 0, ErrInUse
	}
	u.outbox.Lock()
	purgedCount, position := u.outbox.backlog.Purge()
	u.outbox.Unlock()
	deferredErr := u.deferred.scan(context.Background(), func(*message.Message) bool {
		purgedCount++
		return true
	})
	u.countDrops(monitor.DropPurged, purgedCount)
	discardedCount, err := u.Discard(AllIDs)
	return int(purgedCount) + discardedCount, errors.Join(deferredErr, err, u.set.Store.Sync(position))
}
