// Package queue implements the two containers that exchanges route to: [Queue],
// whose messages are removed when they are consumed, and [TypeStream], whose messages
// stay until a retention limit. It knows no connection, exchange or wire format.
// The messages are in the store's backlogs, so memory does not grow with their
// number.
//
// A container's lock is held while it calls a [Sink] or a request's callback, and
// never while it calls its [Host].
package queue

import (
	"fmt"
	"sync"
	"sync/atomic"

	"github.com/wrenmq/wrenmq/internal/clock"
	"github.com/wrenmq/wrenmq/internal/fieldtable"
	"github.com/wrenmq/wrenmq/internal/message"
	"github.com/wrenmq/wrenmq/internal/monitor"
	"github.com/wrenmq/wrenmq/internal/store"
)

// Env is what all containers share.
type Env struct {
	Store     *store.Store
	Scheduler *clock.Scheduler
	Monitor   *monitor.Monitor
	// ReadMetadata returns the headers and routing key of a message in any format.
	ReadMetadata func(*message.Buffer, *message.Message) message.Metadata
}

// Host is the virtual host as a queue uses it.
type Host interface {
	// DeadLetter publishes m, and reports whether the queue is finished with it. If
	// so, it has called remove with the transaction and committed that. With
	// atLeastOnce, m reaches all of its destinations or none.
	DeadLetter(m *message.Message, flags PushFlags, atLeastOnce bool, remove func(*store.Tx)) bool
	// TryAutoDelete deletes the queue if ShouldAutoDelete still returns true.
	TryAutoDelete()
}

// Spec is what a queue was declared with.
type Spec struct {
	VirtualHost, Name              string
	Durable, Exclusive, AutoDelete bool
	Arguments                      fieldtable.Table
}

// String names the queue as RabbitMQ's errors do.
func (s *Spec) String() string { return fmt.Sprintf("queue '%s' in vhost '%s'", s.Name, s.VirtualHost) }

// IsPersistent reports whether the queue survives a restart.
func (s *Spec) IsPersistent() bool { return s.Durable && !s.Exclusive }

// Container is a Queue or a Stream. It is safe for concurrent use. A callback
// passed to Get, Count or Purge is called once with the container locked, either
// at once or later on another goroutine.
type Container interface {
	// ID is the same across restarts, and differs for a new container of the same name.
	ID() store.ID
	// Settings returns the arguments merged with the policy. Do not modify it.
	Settings() *Settings
	// SetPolicy applies a policy's definition, also to the stored messages.
	SetPolicy(definition fieldtable.Table)
	// Restore finds the messages from before a restart. It precedes Start.
	Restore()
	// Start enables expiry, dead-lettering and delivery.
	Start()
	// Delete cancels the consumers and drops the messages as part of tx. It
	// returns the number of ready messages.
	Delete(tx *store.Tx, ifUnused, ifEmpty bool) (int64, error)
	// Touch counts as a use, which restarts x-expires.
	Touch()
	// ShouldAutoDelete reports whether x-expires has passed, or an auto-delete queue has
	// lost its last consumer.
	ShouldAutoDelete() bool

	// Admit reports whether Push would accept m now.
	Admit(m *message.Message) bool
	// Push adds m, the current message of tx, which must then be committed. It
	// returns false if a limit rejects m.
	Push(tx *store.Tx, m *message.Message, flags PushFlags) bool

	// Consume adds a consumer.
	Consume(Subscription, Sink) (*Consumer, error)
	// Get offers the next message to reply, or nil if there is none.
	Get(noAck bool, reply func(*Delivery)) error
	// Count reports the numbers of ready messages and of consumers, after expired
	// and excess messages have been removed.
	Count(reply func(messages int64, consumers int))
	// Purge drops the messages that are ready or wait for a retry. It reports their
	// number and the position to fsync before confirming the purge.
	Purge(reply func(messages int64, position store.Position)) error

	// Stats does not wait for the disk, so Ready may include messages that are
	// about to be dropped.
	Stats() Stats
	// Consumers lists the consumers, oldest first.
	Consumers() []ConsumerStats
}

// NewID reserves the store ids for a new container.
func NewID(s *store.Store) store.ID { return s.NewIDs(idsPerQueue) }

// New returns the container of the spec's type. The spec must have passed Validate,
// and must not change afterwards.
func New(env *Env, host Host, id store.ID, spec *Spec, policy fieldtable.Table) Container {
	queueType := spec.Type()
	if queueType == TypeStream {
		s := new(Stream)
		s.init(env, id, spec, policy)
		s.log = env.Store.OpenBacklog(id+firstRank, (*streamOwner)(s))
		return s
	}
	q := &Queue{host: host, queueType: queueType}
	q.init(env, id, spec, policy)
	if queueType == TypeQuorum {
		q.retries = NewDelayQueue(env, id+rankCount, q.requeueDelayed)
	}
	return q
}

// PushFlags qualify a push. A delayed exchange stores them, so the bits are part of
// the data format.
type PushFlags uint8

const (
	// DeadLettered says that the broker wrote the message's x-death header.
	DeadLettered PushFlags = 1 << iota
	// HasBCC says that the message has a BCC header, which is kept for
	// dead-lettering and left out of deliveries.
	HasBCC
	// SkipLimitCheck says that Admit has accepted the message, so Push must too.
	SkipLimitCheck
	// TopicWriteDenied says that the publisher may not use the message's routing
	// keys on amq.topic. Its dead letters inherit the flag until a queue gives them
	// a routing key of its own.
	TopicWriteDenied
)

// Counters count a queue's messages since start-up.
type Counters struct{ Published, Delivered, Redelivered, Acknowledged uint64 }

// Stats is the state of a queue at one moment.
type Stats struct {
	Counters
	// Delayed messages wait for a retry.
	Ready, ReadyBytes, Unacknowledged, Delayed int64
	Consumers                                  int
}

// containerBase is the state that Queue and Stream have in common.
type containerBase struct {
	*Spec
	env      *Env
	id       store.ID
	settings atomic.Pointer[Settings]

	// mu guards the rest, the embedding type's fields, its backlogs and its consumers.
	mu           sync.Mutex
	consumers    []*Consumer // oldest first
	requests     []request
	scratch      *workspace // taken from workspacePool during a dispatch
	counters     Counters
	unackedCount int64

	timer         clock.Timer
	timerDeadline clock.Time // zero while the timer is not set

	isStarted, isDeleted bool
}

func (b *containerBase) init(env *Env, id store.ID, spec *Spec, policy fieldtable.Table) {
	b.Spec, b.env = spec, env
	b.id = id
	b.settings.Store(spec.mergeSettings(policy))
}

// ID implements Container.
func (b *containerBase) ID() store.ID { return b.id }

// Settings implements Container.
func (b *containerBase) Settings() *Settings { return b.settings.Load() }

// markDeleted checks the conditions of a deletion and cancels the consumers.
func (b *containerBase) markDeleted(readyCount int64, ifUnused, ifEmpty bool) error {
	switch {
	case ifUnused && len(b.consumers) > 0:
		return Errorf(Invalid, "%v in use", b)
	case ifEmpty && readyCount > 0:
		return Errorf(Invalid, "%v not empty", b)
	}
	b.isDeleted = true
	for _, c := range b.consumers {
		c.markCancelled()
		c.sink.Cancelled()
	}
	b.consumers = nil
	b.env.Scheduler.Stop(&b.timer)
	b.env.Monitor.Drop(monitor.DropPurged, b.Name, readyCount)
	return nil
}

// setTimerNoLaterThan moves the timer forward to deadline, unless that is zero.
func (b *containerBase) setTimerNoLaterThan(deadline clock.Time, target clock.Target) {
	deadline = clock.Earlier(deadline, b.timerDeadline)
	if deadline != b.timerDeadline {
		b.timerDeadline = deadline
		b.env.Scheduler.Set(&b.timer, deadline, target)
	}
}
