// Package broker is the core under every protocol: virtual hosts with their
// exchanges, queues, bindings and policies, the registry of connections, and the
// one pipeline that every message is published through. It knows no wire format and
// no reply codes.
//
// A front end works through a [Client], which checks the user's rights on each
// call. Start reading at [Client.Publish].
//
// A refusal is an [*Error]. A method that changes durable state returns the journal
// [Position] that must be synced before the change is confirmed, or zero.
//
// docs/architecture.md has the order of all locks.
package broker

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/wrenmq/wrenmq/broker/queue"
	"github.com/wrenmq/wrenmq/internal/auth"
	"github.com/wrenmq/wrenmq/internal/clock"
	"github.com/wrenmq/wrenmq/internal/fieldtable"
	"github.com/wrenmq/wrenmq/internal/frontend"
	"github.com/wrenmq/wrenmq/internal/message"
	"github.com/wrenmq/wrenmq/internal/monitor"
	"github.com/wrenmq/wrenmq/internal/store"
)

// DefaultVHost is the virtual host that a new data directory has.
const DefaultVHost = auth.DefaultVHost

// Options are what a broker is built from. All are required.
type Options struct {
	Store     *store.Store
	Scheduler *clock.Scheduler
	Monitor   *monitor.Monitor
	Users     *auth.Authority
	Formats   Formats
}

// Formats reads the properties of messages, which are opaque to the broker.
type Formats interface {
	// Accept validates a newly published message and sets the fields that follow
	// from its properties. It removes, or returns an error for, what the publisher
	// may not claim. It returns the headers of a message that is routed by key. It is not
	// called for an MQTT message without properties.
	Accept(m *message.Message, publisher *auth.User, vhost, replyAddress string) (fieldtable.Table, error)
	// ReadMetadata returns the metadata of an accepted message.
	ReadMetadata(*message.Buffer, *message.Message) message.Metadata
}

// Observer is notified of changes to virtual hosts, one at a time. It may use the
// virtual host, but not add or delete one, or change a policy.
type Observer interface {
	// Added is called before any client can reach v.
	Added(v *VHost)
	// Deleted is called after v's queues are deleted and it accepts no new client.
	Deleted(v *VHost)
	PoliciesChanged(v *VHost)
}

// Broker is the broker: its virtual hosts and its connections. It is safe for
// concurrent use.
type Broker struct {
	env     queue.Env
	users   *auth.Authority
	formats Formats
	gate    *frontend.Gate
	limits  atomic.Pointer[Limits]
	// newDestination is nil if no other protocol is attached to amq.topic.
	newDestination func() Destination

	connections connectionRegistry

	observerMu sync.Mutex // held while observers are called
	observers  []Observer

	mu     sync.RWMutex
	vhosts map[string]*VHost
}

// Open restores the virtual hosts from the store. Call SetDestination and
// Observe as needed, and then Start.
func Open(o Options) (*Broker, error) {
	b := &Broker{
		env:   queue.Env{Store: o.Store, Scheduler: o.Scheduler, Monitor: o.Monitor, ReadMetadata: o.Formats.ReadMetadata},
		users: o.Users, formats: o.Formats, gate: frontend.NewGate(o.Store), vhosts: map[string]*VHost{},
	}
	b.connections.clients = map[*Client]struct{}{}
	o.Users.Watch(b.applyUserChanges)
	b.SetLimits(Limits{})
	isInitialized, err := b.restoreTopology()
	if err != nil {
		return nil, fmt.Errorf("cannot restore the virtual hosts: %w", err)
	}
	if !isInitialized {
		_, _, err = b.AddVHost(DefaultVHost)
	}
	return b, err
}

// Start enables expiry, dead-lettering and the release of delayed messages.
func (b *Broker) Start() {
	for _, v := range b.ListVHosts() {
		for _, q := range v.Queues() {
			q.Start()
		}
		for _, x := range v.Exchanges() {
			if x.delayQueue != nil {
				x.delayQueue.Start()
			}
		}
	}
}

// Gate returns what tells front ends when replies may leave and publishes may enter.
func (b *Broker) Gate() *frontend.Gate { return b.gate }

// Users returns the authority with which front ends log clients in.
func (b *Broker) Users() *auth.Authority { return b.users }

// Monitor returns where front ends report traffic and refusals.
func (b *Broker) Monitor() *monitor.Monitor { return b.env.Monitor }

// SetDestination attaches another protocol to amq.topic. newDestination is called
// once for each Batch.
func (b *Broker) SetDestination(newDestination func() Destination) {
	b.newDestination = newDestination
}

// Observe adds an observer, and notifies it of each existing virtual host.
func (b *Broker) Observe(o Observer) {
	b.observerMu.Lock()
	defer b.observerMu.Unlock()
	b.observers = append(b.observers, o)
	for _, v := range b.ListVHosts() {
		o.Added(v)
	}
}

// FindVHost returns a virtual host, or nil.
func (b *Broker) FindVHost(name string) *VHost {
	b.mu.RLock()
	defer b.mu.RUnlock()
	return b.vhosts[name]
}

// ListVHosts lists the virtual hosts by name.
func (b *Broker) ListVHosts() []*VHost {
	b.mu.RLock()
	defer b.mu.RUnlock()
	return listSortedByName(b.vhosts)
}

func listSortedByName[V any](m map[string]V) []V {
	values := make([]V, 0, len(m))
	for _, name := range slices.Sorted(maps.Keys(m)) {
		values = append(values, m[name])
	}
	return values
}

// AddVHost returns a virtual host, which it creates if needed.
func (b *Broker) AddVHost(name string) (*VHost, store.Position, error) {
	if name == "" || len(name) > fieldtable.MaxShortString {
		return nil, 0, queue.Errorf(queue.Invalid, "a virtual host's name has 1 to %d bytes, not %d", fieldtable.MaxShortString, len(name))
	}
	b.observerMu.Lock()
	defer b.observerMu.Unlock()
	if v := b.FindVHost(name); v != nil {
		return v, b.env.Store.LastDurablePosition(), nil
	}
	v := b.newVHost(b.env.Store.NewIDs(1), strings.Clone(name))
	var tx store.Tx
	tx.Set(initializedKey, []byte{1})
	tx.Set(v.recordKey(), v.encodeRecord())
	position := b.env.Store.Commit(&tx)
	for _, o := range b.observers {
		o.Added(v)
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	b.vhosts[name] = v
	return v, position, nil
}

// DeleteVHost deletes a virtual host and its topology in one journal record.
func (b *Broker) DeleteVHost(name string) (store.Position, error) {
	b.observerMu.Lock()
	defer b.observerMu.Unlock()
	v := b.FindVHost(name)
	if v == nil {
		return 0, errNoVHost(name)
	}
	b.mu.Lock()
	delete(b.vhosts, name)
	b.mu.Unlock()
	v.deleteContents()
	b.closeConnectionsTo(v)
	for _, o := range b.observers {
		o.Deleted(v)
	}
	return b.env.Store.LastDurablePosition(), nil
}

func errNoVHost(name string) error {
	return queue.Errorf(queue.NotFound, "no vhost '%s'", name)
}
