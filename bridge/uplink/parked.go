package uplink

import (
	"errors"
	"math"
	"sync"
	"sync/atomic"
	"time"

	"github.com/wrenmq/wrenmq/bridge/uplink/upstream"
	"github.com/wrenmq/wrenmq/internal/message"
	"github.com/wrenmq/wrenmq/internal/monitor"
	"github.com/wrenmq/wrenmq/internal/store"
)

// parkedStore is the messages that the upstream cannot accept as it is configured. Each
// is stored as the payload of an envelope message whose topic is the reason. Their ids
// increase in the order of parking.
type parkedStore struct {
	index        *store.Index
	count, bytes atomic.Int64
	// removalMu serializes removals: the operator's, automatic retries, and evictions.
	removalMu sync.Mutex
	// retryCount counts the operator's retries. Each voids the rejections of topics.
	retryCount atomic.Uint64
	unroutable unroutableTopics
	// rejectedCount and rejectedBytes are the part with parkRejected, if isRejectedSizeKnown.
	rejectedCount, rejectedBytes atomic.Int64

	// Only the sender uses the fields below.
	defaultLimit        parkedSize
	isRejectedSizeKnown bool
	// isCheckDue is set if a message was parked since the last enforceParkedLimits.
	// uncheckedRejected is those of them with parkRejected.
	isCheckDue        bool
	uncheckedRejected parkedSize
	// firstRejectedID is at most the lowest id with parkRejected.
	firstRejectedID uint64
	// firstProtectedID is the first id parked since the upstream last accepted a message.
	firstProtectedID uint64
}

type parkedSize struct{ count, bytes int64 }

func (s parkedSize) exceeds(limit parkedSize) bool {
	return s.count > limit.count || s.bytes > limit.bytes
}

// parkCause is stored as the mark of a parked message.
type parkCause uint32

const (
	// parkUnconfirmed is for a message that ended connections, which a faulty link can
	// also cause, and for all messages of format 1.
	parkUnconfirmed parkCause = iota
	// parkRejected is for a message that the upstream has rejected, or that exceeds its limits.
	parkRejected
	// parkUnroutable is for a message without a destination. It is retried automatically.
	parkUnroutable
)

// parkReason says why a message is parked.
type parkReason struct {
	cause parkCause
	text  string
}

func newParkReason(rejection *upstream.Rejection) parkReason {
	if rejection.IsAmbiguous {
		return parkReason{parkUnconfirmed, rejection.Reason}
	}
	return parkReason{parkRejected, rejection.Reason}
}

func (p *parkedStore) open(s *store.Store, id store.ID) {
	index, count := s.OpenIndex(id)
	p.index = index
	p.count.Store(count)
	p.bytes.Store(index.BytesAtOpen())
	p.isRejectedSizeKnown = count == 0
	p.unroutable.recovered = make(chan struct{}, 1)
	p.defaultLimit = parkedSize{count: 100_000, bytes: 256 << 20}
}

// allowEviction records that the upstream has accepted a message.
func (p *parkedStore) allowEviction() { p.firstProtectedID = math.MaxUint64 }

func (p *parkedStore) updateSizes(sign int64, cause parkCause, size int) {
	if cause == parkRejected {
		p.rejectedCount.Add(sign)
		p.rejectedBytes.Add(sign * int64(size))
	}
	p.bytes.Add(sign * int64(size))
	p.count.Add(sign)
}

func (p *parkedStore) deleteInTx(tx *store.Tx, envelope store.IndexEntry) {
	p.index.Delete(tx, envelope.Key)
	p.updateSizes(-1, parkCause(envelope.Mark), len(envelope.Message.Payload))
}

// parkMessage moves m, the message of taken, from the backlog to the parkedStore.
func (u *Uplink) parkMessage(taken outboxItem, m *message.Message, reason parkReason) store.Position {
	p, id := &u.parked, uint64(u.set.Store.NewIDs(1))
	envelope := &message.Message{Timestamp: time.Now().Unix(), Topic: []byte(reason.text), Payload: m.Append(nil)}
	var tx store.Tx
	tx.Publish(envelope)
	p.index.Put(&tx, id, uint32(reason.cause))
	u.outbox.removeInTx(&tx, taken)
	position := u.set.Store.Commit(&tx)
	u.reportError(errors.New("parked a message: " + reason.text))
	p.firstProtectedID = min(p.firstProtectedID, id)
	p.isCheckDue = true
	switch reason.cause {
	case parkRejected:
		p.uncheckedRejected.count++
		p.uncheckedRejected.bytes += int64(len(envelope.Payload))
	case parkUnroutable:
		p.unroutable.add(hashTopic(m.Topic))
	}
	p.updateSizes(+1, reason.cause, len(envelope.Payload))
	return position
}

// ParkedMessage describes a message that is parked.
type ParkedMessage struct {
	ID          uint64    `json:"id"`
	Topic       string    `json:"topic"`
	Bytes       int       `json:"bytes"`
	PublishedAt time.Time `json:"published_at"`
	ParkedAt    time.Time `json:"parked_at"`
	Reason      string    `json:"reason"`
}

// IDRange is the ids of parked messages from First through Last.
type IDRange struct{ First, Last uint64 }

// AllIDs contains every id.
var AllIDs = IDRange{0, math.MaxUint64}

// indexBatchSize messages are read, and fsynced, at a time.
const indexBatchSize = 256

// visitParked calls visit for up to limit messages. It commits and fsyncs what visit adds to tx.
func (u *Uplink) visitParked(ids IDRange, limit int, visit func(tx *store.Tx, envelope store.IndexEntry, m *message.Message)) (visitedCount int, err error) {
	for visitedCount < limit && ids.First <= ids.Last {
		envelopes, err := u.parked.index.Range(ids.First, ids.Last, min(indexBatchSize, limit-visitedCount))
		if err != nil || len(envelopes) == 0 {
			return visitedCount, err
		}
		var tx store.Tx
		messages := make([]message.Message, len(envelopes))
		for i, envelope := range envelopes {
			err = messages[i].Decode(envelope.Message.Payload)
			if err != nil {
				break
			}
			visit(&tx, envelope, &messages[i])
			visitedCount++
			ids.First = envelope.Key + 1
		}
		position := u.set.Store.Commit(&tx)
		for _, envelope := range envelopes {
			envelope.Message.Release()
		}
		if err := errors.Join(err, u.set.Store.Sync(position)); err != nil {
			return visitedCount, err
		}
	}
	return visitedCount, nil
}

// ListParked returns the first limit parked messages in ids.
func (u *Uplink) ListParked(ids IDRange, limit int) ([]ParkedMessage, error) {
	list := []ParkedMessage{}
	_, err := u.visitParked(ids, limit, func(_ *store.Tx, envelope store.IndexEntry, m *message.Message) {
		list = append(list, ParkedMessage{
			ID: envelope.Key, Topic: string(m.Topic), Bytes: len(m.Payload), Reason: string(envelope.Message.Topic),
			PublishedAt: time.Unix(m.Timestamp, 0).UTC(), ParkedAt: time.Unix(envelope.Message.Timestamp, 0).UTC(),
		})
	})
	return list, err
}

// unparkMessages moves parked messages to the backlog of target, or drops them if that is nil.
func (u *Uplink) unparkMessages(ids IDRange, target *Uplink) (int, error) {
	u.parked.removalMu.Lock()
	defer u.parked.removalMu.Unlock()
	ids.Last = min(ids.Last, uint64(u.set.Store.NewIDs(1))) // excludes those that are parked again meanwhile
	return u.visitParked(ids, math.MaxInt, func(tx *store.Tx, envelope store.IndexEntry, m *message.Message) {
		u.parked.deleteInTx(tx, envelope)
		if target == nil {
			u.countDrops(monitor.DropPurged, 1)
			return
		}
		m.Arrived = u.set.Scheduler.Now() // max_age starts again
		tx.Publish(m)
		target.outbox.push(tx, m)
	})
}

// Retry appends parked messages to the backlog, and returns their number.
func (u *Uplink) Retry(ids IDRange) (int, error) {
	u.parked.retryCount.Add(1)
	return u.unparkMessages(ids, u)
}

// Discard deletes parked messages, and returns their number.
func (u *Uplink) Discard(ids IDRange) (int, error) { return u.unparkMessages(ids, nil) }
