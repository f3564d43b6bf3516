package broker

import (
	"sync"
	"time"

	"github.com/wrenmq/wrenmq/internal/auth"
	"github.com/wrenmq/wrenmq/internal/message"
	"github.com/wrenmq/wrenmq/internal/store"
)

// Batch is the scratch memory for a run of publishes on one goroutine, such as those
// from one read of a socket. The zero value is ready. With a reused Batch a publish
// allocates nothing. It must not be copied after its first use.
type Batch struct {
	route Route
	tx    store.Tx
	// commitLock is held until tx is committed. See Route.LockUntilCommit.
	commitLock sync.Locker

	broker      *Broker
	destination Destination // of registry, or nil

	ids      message.IDSource
	unixTime int64 // zero until a publish needs it
}

var batches = sync.Pool{New: func() any { return new(Batch) }}

// WithBatch calls publish with a pooled Batch, which it ends afterwards.
func WithBatch(publish func(*Batch)) {
	b := batches.Get().(*Batch)
	publish(b)
	b.End()
	batches.Put(b)
}

// End flushes the deliveries that the batch's publishes have buffered. Call it
// before replying to the publisher, and before waiting for more input.
func (b *Batch) End() {
	if b.route.vhost == nil {
		return
	}
	if b.destination != nil {
		b.destination.EndBatch()
	}
	b.route.release()
	b.unixTime = 0
}

// Destination returns the batch's Destination, as the last publish or preview left it.
func (b *Batch) Destination() Destination { return b.destination }

// attach prepares the batch for a publish in v.
func (b *Batch) attach(v *VHost) *Route {
	if b.broker != v.broker {
		b.initialize(v.broker)
	}
	return &b.route
}

func (b *Batch) initialize(broker *Broker) {
	b.broker, b.destination = broker, nil
	b.route.batch = b
	if broker.newDestination != nil {
		b.destination = broker.newDestination()
	}
}

// stamp sets the fields of a new message that the broker assigns.
func (b *Batch) stamp(m *message.Message, publisher *auth.User) {
	if b.unixTime == 0 {
		b.unixTime = time.Now().Unix()
	}
	m.Timestamp, m.Owner = b.unixTime, uint64(publisher.ID())
	if m.Format == message.MQTT {
		m.ID = b.ids.Next()
		m.Relayed, m.HasWholeLevels = false, false // until Formats.Accept finds their properties
	}
}

// commit appends the batch's transaction to the journal as one record.
func (b *Batch) commit(v *VHost) Position {
	position := v.env.Store.Commit(&b.tx)
	if b.commitLock != nil {
		b.commitLock.Unlock()
		b.commitLock = nil
	}
	return position
}
