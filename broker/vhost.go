package broker

import (
	"sync"
	"sync/atomic"

	"github.com/wrenmq/wrenmq/broker/queue"
	"github.com/wrenmq/wrenmq/internal/auth"
	"github.com/wrenmq/wrenmq/internal/message"
	"github.com/wrenmq/wrenmq/internal/store"
)

// VHost is a virtual host. It is safe for concurrent use.
type VHost struct {
	broker        *Broker
	env           *queue.Env
	id            store.ID
	name          string
	topicExchange *Exchange
	attachment    any

	// generation advances with each change of topology or policies.
	generation atomic.Uint64
	// isTopicExchangeBound says that amq.topic has a binding or an alternate exchange.
	isTopicExchangeBound, topicHasAlternate atomic.Bool
	systemBindingCount                      atomic.Int64
	// policyRejectsWhenFull says that a policy sets reject-publish with a limit.
	policyRejectsWhenFull atomic.Bool

	// admissionMu is held from the admit step through the push step of a message that
	// a destination can reject.
	admissionMu sync.Mutex

	mu         sync.RWMutex
	exchanges  map[string]*Exchange
	queues     map[string]*Queue
	replySinks map[string]ReplySink
	policies   []*Policy // highest priority first
	usage      vhostUsage
	deleted    bool
}

func (b *Broker) newVHost(id store.ID, name string) *VHost {
	v := &VHost{
		broker: b, env: &b.env, id: id, name: name,
		exchanges: map[string]*Exchange{}, queues: map[string]*Queue{}, replySinks: map[string]ReplySink{},
	}
	for _, spec := range builtInExchanges {
		spec.Durable = true
		v.addExchange(0, spec, auth.Operator())
	}
	v.topicExchange, v.usage = v.exchanges[TopicExchange], vhostUsage{} // the built-in ones do not count
	return v
}

// ID is the same across restarts, and differs for a new host of the same name.
func (v *VHost) ID() store.ID { return v.id }

// Name returns the virtual host's name.
func (v *VHost) Name() string { return v.name }

// SetAttachment stores the Destination's state for this virtual host. Call it from
// Observer.Added.
func (v *VHost) SetAttachment(attachment any) { v.attachment = attachment }

// Attachment returns what SetAttachment stored, or nil.
func (v *VHost) Attachment() any { return v.attachment }

// HasSystemBinding reports whether a binding on amq.topic begins with $SYS.
func (v *VHost) HasSystemBinding() bool { return v.systemBindingCount.Load() > 0 }

// IsDeleted reports whether the virtual host has been deleted.
func (v *VHost) IsDeleted() bool {
	v.mu.RLock()
	defer v.mu.RUnlock()
	return v.deleted
}

// Exchange returns an exchange, or nil.
func (v *VHost) Exchange(name string) *Exchange {
	v.mu.RLock()
	defer v.mu.RUnlock()
	return v.exchanges[name]
}

func (v *VHost) findExchange(name []byte) *Exchange { return v.Exchange(message.UnsafeString(name)) }

// Exchanges lists the exchanges by name.
func (v *VHost) Exchanges() []*Exchange {
	v.mu.RLock()
	defer v.mu.RUnlock()
	return listSortedByName(v.exchanges)
}

// Queue returns a queue, or nil.
func (v *VHost) Queue(name string) *Queue {
	v.mu.RLock()
	defer v.mu.RUnlock()
	return v.queues[name]
}

// Queues lists the queues by name.
func (v *VHost) Queues() []*Queue {
	v.mu.RLock()
	defer v.mu.RUnlock()
	return listSortedByName(v.queues)
}

// topologyChange is a change of topology, which reaches the journal as one record.
type topologyChange struct {
	*VHost
	tx store.Tx
	// confirmsDurableState says that the reply confirms durable state, even if tx is empty.
	confirmsDurableState bool
}

// applyChange runs apply with the virtual host locked. apply must fail before it
// changes anything.
func (v *VHost) applyChange(apply func(*topologyChange) error) (store.Position, error) {
	v.mu.Lock()
	defer v.mu.Unlock()
	if v.deleted {
		return 0, errNoVHost(v.name)
	}
	change := topologyChange{VHost: v}
	if err := apply(&change); err != nil {
		return 0, err
	}
	v.publishTopology()
	position := v.env.Store.Commit(&change.tx)
	if position == 0 && change.confirmsDurableState {
		position = v.env.Store.LastDurablePosition()
	}
	return position, nil
}

// publishTopology updates what publishers read without v.mu.
func (v *VHost) publishTopology() {
	v.isTopicExchangeBound.Store(len(v.topicExchange.outboundBindings) > 0 || v.topicExchange.hasAlternate)
	v.topicHasAlternate.Store(v.topicExchange.hasAlternate)
	v.generation.Add(1)
}

func (v *VHost) deleteContents() {
	_, _ = v.applyChange(func(change *topologyChange) error { // fails only if v is already deleted
		for _, q := range v.queues {
			_, _ = change.deleteQueue(q, false, false) // cannot fail without a condition
		}
		for _, x := range v.exchanges {
			change.deleteExchange(x)
		}
		for _, p := range v.policies {
			change.tx.Delete(v.policyRecordKey(p.Name))
		}
		change.tx.Delete(v.recordKey())
		v.policies, v.deleted = nil, true
		return nil
	})
}
