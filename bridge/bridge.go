// Package bridge puts MQTT on amq.topic. It is the broker.Destination through which
// a message from any publisher reaches sessions, retained values and uplinks. It also
// publishes wills and the broker's own topics under $SYS.
package bridge

import (
	"fmt"
	"sync"

	"github.com/wrenmq/wrenmq/bridge/convert"
	"github.com/wrenmq/wrenmq/broker"
	"github.com/wrenmq/wrenmq/broker/queue"
	"github.com/wrenmq/wrenmq/internal/auth"
	"github.com/wrenmq/wrenmq/internal/clock"
	"github.com/wrenmq/wrenmq/internal/message"
	"github.com/wrenmq/wrenmq/internal/monitor"
	"github.com/wrenmq/wrenmq/internal/store"
	"github.com/wrenmq/wrenmq/retained"
	"github.com/wrenmq/wrenmq/session"
)

// Options are the parts of the broker that the bridges use. All except Forwarders are required.
type Options struct {
	Store     *store.Store
	Scheduler *clock.Scheduler
	Monitor   *monitor.Monitor
	Users     *auth.Authority
	Broker    *broker.Broker
	// Version is published as $SYS/broker/version.
	Version string
	// Forwarders has an entry for each virtual host with uplinks, if there are any.
	Forwarders map[string]Forwarder
}

// Registry keeps one Bridge for each virtual host. It is safe for concurrent use.
type Registry struct {
	Options
	startTime clock.Time

	mu      sync.RWMutex
	bridges map[string]*Bridge
	running bool
}

// Bridge is the MQTT side of one virtual host.
type Bridge struct {
	VHost    *broker.VHost
	Sessions *session.Registry
	Retained *retained.Table

	registry  *Registry
	status    statusPublisher
	taps      tapSet
	forwarder Forwarder // nil without uplinks
}

// Open loads the sessions and retained messages of every virtual host, and
// follows the hosts and users from then on. Call it before Store.DropUnopened
// and broker.Registry.Start, and then call Start.
func Open(o Options) (*Registry, error) {
	r := &Registry{Options: o, startTime: o.Scheduler.Now(), bridges: map[string]*Bridge{}}
	o.Broker.SetDestination(newDestination)
	o.Broker.Observe((*vhostObserver)(r))
	if err := r.loadState(); err != nil {
		return nil, fmt.Errorf("cannot restore the MQTT state: %w", err)
	}
	o.Users.Watch(r.closeLoggedOutSessions)
	return r, nil
}

// Start lets sessions expire, and wills and $SYS topics be published.
func (r *Registry) Start() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.running = true
	for _, b := range r.bridges {
		b.start()
	}
}

func (b *Bridge) start() {
	b.Sessions.Start()
	b.status.scheduleWithin(statusInterval)
}

// Get returns the bridge of a virtual host, or nil.
func (r *Registry) Get(name string) *Bridge {
	r.mu.RLock()
	defer r.mu.RUnlock()
	return r.bridges[name]
}

func (r *Registry) closeLoggedOutSessions(changes auth.Changes) {
	for _, change := range changes {
		if change != auth.LoggedOut {
			continue
		}
		r.mu.RLock()
		defer r.mu.RUnlock()
		for _, b := range r.bridges {
			b.Sessions.LogOut(changes)
		}
		return
	}
}

// loadState restores the sessions and retained messages of all virtual hosts, and deletes
// those of hosts that no longer exist.
func (r *Registry) loadState() error {
	var tables []*retained.Table
	var registries []*session.Registry
	for _, b := range r.bridges {
		tables, registries = append(tables, b.Retained), append(registries, b.Sessions)
	}
	if err := retained.Load(r.Store, tables); err != nil {
		return err
	}
	return session.Load(r.Store, registries)
}

// vhostObserver implements broker.Observer.
type vhostObserver Registry

func (o *vhostObserver) Added(v *broker.VHost) {
	b := &Bridge{VHost: v, registry: (*Registry)(o), forwarder: o.Forwarders[v.Name()]}
	b.status.bridge = b
	b.Retained = retained.NewTable(o.Store, o.Scheduler, v.ID())
	b.Sessions = session.NewRegistry(session.Options{
		Store: o.Store, Scheduler: o.Scheduler, Monitor: o.Monitor, Users: o.Users,
		Retained: b.Retained, Host: (*sessionHost)(b), ID: v.ID(), Name: v.Name(),
	})
	o.mu.Lock()
	defer o.mu.Unlock()
	v.SetAttachment(b)
	o.bridges[v.Name()] = b
	if o.running {
		b.start()
	}
}

func (o *vhostObserver) Deleted(v *broker.VHost) {
	o.mu.Lock()
	b := o.bridges[v.Name()]
	delete(o.bridges, v.Name())
	o.mu.Unlock()
	if b != nil {
		b.Sessions.Drop()
		b.Retained.Drop()
	}
}

func (o *vhostObserver) PoliciesChanged(v *broker.VHost) {
	if b := (*Registry)(o).Get(v.Name()); b != nil {
		b.Sessions.ApplyLimits()
	}
}

// sessionHost implements session.Host.
type sessionHost Bridge

func (h *sessionHost) ExactTopic(m *message.Message) []byte {
	return convert.ReadMQTTOptions(m, m.Topic).Topic
}

func (h *sessionHost) Limits(clientID string) *session.Limits {
	set := h.VHost.SessionSettings(clientID)
	if set == nil {
		return nil
	}
	return &session.Limits{
		Expires: set.Expires, TTL: set.MessageTTL, MaxLength: set.MaxLength, MaxBytes: set.MaxBytes,
		RejectNew: set.Overflow != queue.DropHead,
	}
}
