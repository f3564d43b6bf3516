package broker

import (
	"cmp"
	"strings"

	"github.com/wrenmq/wrenmq/broker/queue"
	"github.com/wrenmq/wrenmq/internal/auth"
)

// Client is one user's access to one virtual host: a connection, a management
// request or an uplink. Each method checks the user's current rights. It is safe for
// concurrent use.
type Client struct {
	vhost *VHost
	user  *auth.User

	// The rest is zero unless the client comes from Connect.
	connection      Connection
	sequence        uint64
	exclusiveQueues map[*Queue]struct{} // guarded by the virtual host's lock
}

// Client returns a client without a registered connection. Pass auth.Operator() to
// act as the broker itself.
func (v *VHost) Client(user *auth.User) *Client { return &Client{vhost: v, user: user} }

// VHost returns the client's virtual host.
func (c *Client) VHost() *VHost { return c.vhost }

// Close deletes the client's exclusive queues and unregisters its connection.
func (c *Client) Close() {
	_, _ = c.vhost.applyChange(func(change *topologyChange) error { // fails only if the virtual host is deleted
		for q := range c.exclusiveQueues {
			_, _ = change.deleteQueue(q, false, false) // cannot fail without a condition
		}
		return nil
	})
	c.vhost.broker.connections.remove(c)
}

// CheckAccess returns an error if the user may no longer use the virtual host.
func (c *Client) CheckAccess() error {
	if !c.user.MayAccessVHost(c.vhost.name) {
		return errVHostRefused(c.vhost.name, c.user)
	}
	return nil
}

// CheckRead returns an error if the user may no longer consume from a queue.
func (c *Client) CheckRead(queueName string) error {
	return c.checkPermission(auth.Read, "queue", queueName)
}

func (c *Client) hasPermission(access auth.Access, name string) bool {
	return c.user.MayAccessResource(access, c.vhost.name, name)
}

// checkPermission checks access to a resource, whose kind is "queue" or "exchange".
func (c *Client) checkPermission(access auth.Access, kind, name string) error {
	if c.hasPermission(access, name) {
		return nil
	}
	return errAccessRefused(c.user, access, c.vhost.formatResource(kind, strings.Clone(cmp.Or(name, "amq.default"))))
}

// checkAnyPermission guards a passive declare.
func (c *Client) checkAnyPermission(kind, name string) error {
	if c.hasPermission(auth.Read, name) || c.hasPermission(auth.Write, name) {
		return nil
	}
	return c.checkPermission(auth.Configure, kind, name)
}

// checkLinkPermission guards a binding, an alternate exchange or a dead-letter
// exchange, which all read from a source and write to a destination.
func (c *Client) checkLinkPermission(sourceKind, source, destinationKind, destination string) error {
	return cmp.Or(c.checkPermission(auth.Write, destinationKind, destination), c.checkPermission(auth.Read, sourceKind, source))
}

func errAccessRefused(user *auth.User, access auth.Access, resource string) error {
	return queue.Errorf(queue.Forbidden, "%v access to %s refused for user '%s'", access, resource, user.Name())
}

func errKeyRefused(user *auth.User, access auth.Access, key string, x *Exchange) error {
	return errAccessRefused(user, access, "topic '"+key+"' in "+x.String())
}
