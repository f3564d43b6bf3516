package broker

import (
	"cmp"
	"maps"
	"net/netip"
	"slices"
	"sync"
	"time"

	"github.com/wrenmq/wrenmq/broker/queue"
	"github.com/wrenmq/wrenmq/internal/auth"
	"github.com/wrenmq/wrenmq/internal/fieldtable"
)

// Connection is a front end's connection as the broker uses it. Its methods are
// called on any goroutine and must not block.
type Connection interface {
	Describe() ConnectionInfo
	// RecheckPermissions says that the user's rights have changed. The connection
	// must stop deliveries until it has ended whatever is no longer allowed.
	RecheckPermissions()
	// Close closes the connection and tells the client the reason.
	Close(reason string)
}

// ChannelSink is a consumer's queue.Sink that belongs to a channel of a connection.
type ChannelSink interface {
	Channel() (Connection, uint16)
}

// ConnectionInfo is the state of a connection at one moment.
type ConnectionInfo struct {
	// Name is RabbitMQ's: the client's address, an arrow and the server's.
	Name                         string
	Remote, Local                netip.AddrPort
	TLS                          bool
	User, Mechanism, VirtualHost string
	ClientProperties             fieldtable.Table
	Opened                       time.Time
	Heartbeat                    time.Duration
	FrameMax, ChannelMax         int
	Blocked                      bool
	Channels                     []ChannelInfo
}

// ChannelInfo is the state of a channel at one moment.
type ChannelInfo struct {
	Number                                                  uint16
	Confirming, Transactional                               bool
	Prefetch, GlobalPrefetch, Consumers, Unacknowledged     int
	Published, Confirmed, Returned, Delivered, Acknowledged uint64
}

// connectionRegistry holds the clients that Connect has returned. An MQTT
// connection is not among them: its session already refers to it, and a second
// entry would add a tenth to the memory of an idle device.
type connectionRegistry struct {
	mu      sync.Mutex
	clients map[*Client]struct{}
	// lastSequence numbers the connections in the order of their opening.
	lastSequence uint64
}

// Connect checks that a login gives access to a virtual host, and registers the
// connection until Client.Close.
func (b *Broker) Connect(grant auth.Grant, vhostName string, connection Connection) (*Client, error) {
	if grant.User == nil {
		return nil, queue.Errorf(queue.Forbidden, "access to vhost '%s' refused without a login", vhostName)
	}
	// The lock is held from the checks to the registration, so a logout or the
	// deletion of the virtual host either precedes the checks or finds the client.
	registry := &b.connections
	registry.mu.Lock()
	defer registry.mu.Unlock()
	v := b.FindVHost(vhostName)
	switch {
	case !grant.Valid() || !grant.User.MayAccessVHost(vhostName):
		return nil, errVHostRefused(vhostName, grant.User)
	case v == nil:
		return nil, queue.Errorf(queue.NotFound, "vhost %s not found", vhostName)
	}
	registry.lastSequence++
	c := &Client{vhost: v, user: grant.User, connection: connection, sequence: registry.lastSequence}
	registry.clients[c] = struct{}{}
	return c, nil
}

func errVHostRefused(vhostName string, user *auth.User) error {
	return queue.Errorf(queue.Forbidden, "access to vhost '%s' refused for user '%s'", vhostName, user.Name())
}

func (registry *connectionRegistry) remove(c *Client) {
	registry.mu.Lock()
	defer registry.mu.Unlock()
	delete(registry.clients, c)
}

func (registry *connectionRegistry) listClients() []*Client {
	registry.mu.Lock()
	defer registry.mu.Unlock()
	return slices.Collect(maps.Keys(registry.clients))
}

// Connections lists the registered connections, oldest first.
func (b *Broker) Connections() []Connection {
	clients := b.connections.listClients()
	slices.SortFunc(clients, func(x, y *Client) int { return cmp.Compare(x.sequence, y.sequence) })
	connections := make([]Connection, len(clients))
	for i, c := range clients {
		connections[i] = c.connection
	}
	return connections
}

func (b *Broker) applyUserChanges(changes auth.Changes) {
	for _, c := range b.connections.listClients() {
		switch changes[c.user] {
		case auth.LoggedOut:
			c.connection.Close("the user's login has ended")
		case auth.RightsChanged:
			c.connection.RecheckPermissions()
		}
	}
}

func (b *Broker) closeConnectionsTo(v *VHost) {
	for _, c := range b.connections.listClients() {
		if c.vhost == v {
			c.connection.Close("vhost '" + v.name + "' is deleted")
		}
	}
}
