package broker

import (
	"crypto/rand"
	"slices"
	"sync/atomic"

	"github.com/wrenmq/wrenmq/broker/queue"
	"github.com/wrenmq/wrenmq/internal/auth"
	"github.com/wrenmq/wrenmq/internal/store"
)

const (
	deadLetterArgument    = "x-dead-letter-exchange"
	deadLetterKeyArgument = "x-dead-letter-routing-key"
	// generatedNameLength makes a server-named queue's name as long as RabbitMQ's. It holds 110 random bits.
	generatedNameLength = 22
)

// Queue is a queue or a stream in its virtual host, whose lock guards what can change.
type Queue struct {
	queue.Spec
	queue.Container
	id    store.ID
	vhost *VHost
	// creator is the user who first declared the queue.
	creator *auth.User
	// exclusiveClient is the only client that may use an exclusive queue.
	exclusiveClient *Client
	// deadLetterAuthor chose the dead-letter exchange. Its rights apply to the dead
	// letters. It is the operator if the arguments name no such exchange.
	deadLetterAuthor        *auth.User
	withheldDeadLetterCount atomic.Uint64
	inboundBindings         bindingSet
	policy                  *Policy
}

// Policy returns the policy that applies to the queue, or nil.
func (q *Queue) Policy() *Policy {
	q.vhost.mu.RLock()
	defer q.vhost.mu.RUnlock()
	return q.policy
}

func (v *VHost) addQueue(id store.ID, spec queue.Spec, creator *auth.User) *Queue {
	spec.VirtualHost, spec.Arguments = v.name, slices.Clone(spec.Arguments)
	q := &Queue{Spec: spec, id: id, vhost: v, creator: creator, deadLetterAuthor: auth.Operator(), policy: v.findPolicy(spec.Name, applyToByQueueType[spec.Type()])}
	if _, chosen := spec.Arguments.Get(deadLetterArgument); chosen {
		q.deadLetterAuthor = creator
	}
	q.Container = queue.New(v.env, queueHost{q}, id, &q.Spec, q.policy.getDefinition())
	v.queues[spec.Name] = q
	v.usage.queues.weight += ComputeWeight(len(spec.Arguments))
	return q
}

// queueHost is a queue's view of its virtual host.
type queueHost struct{ queue *Queue }

func (h queueHost) TryAutoDelete() {
	// The change fails only if the queue has a consumer again, or is already deleted.
	_, _ = h.queue.vhost.applyChange(func(change *topologyChange) (err error) {
		if h.queue.ShouldAutoDelete() {
			_, err = change.deleteQueue(h.queue, true, false)
		}
		return err
	})
}

func errLocked(q *Queue) error {
	return queue.Errorf(queue.Locked, "cannot obtain exclusive access to locked %v. It could be originally "+
		"declared on another connection or the exclusive property value does not match that of the original declaration.", q)
}

// findUsableQueue returns a queue unless it is exclusive to another client.
func (c *Client) findUsableQueue(name string) (*Queue, error) {
	switch q := c.vhost.queues[name]; {
	case q == nil:
		return nil, queue.Errorf(queue.NotFound, "no %s", c.vhost.formatResource("queue", name))
	case q.exclusiveClient != nil && q.exclusiveClient != c:
		return nil, errLocked(q)
	default:
		return q, nil
	}
}

// DeclareQueue creates a queue, or checks that it is as declared. It generates a
// name if there is none.
func (c *Client) DeclareQueue(spec queue.Spec) (q *Queue, position store.Position, err error) {
	named := spec.Name != ""
	if !named && spec.Type() != queue.TypeClassic {
		return nil, 0, queue.Errorf(queue.Invalid, "Cannot declare a server-named queue for type %s", spec.Type())
	}
	if !named {
		spec.Name = reservedPrefix + "gen-" + rand.Text()[:generatedNameLength]
	} else if err := checkNewName("queue", spec.Name); err != nil {
		return nil, 0, err
	}
	spec.VirtualHost = c.vhost.name
	if err := c.checkQueue(&spec); err != nil {
		return nil, 0, err
	}
	position, err = c.vhost.applyChange(func(change *topologyChange) error {
		q = change.queues[spec.Name]
		if q != nil {
			return c.redeclareQueue(change, q, &spec)
		}
		if err := change.checkCapacity("queue", &change.usage.queues, change.broker.limits.Load().MaxQueues, len(spec.Arguments)); err != nil {
			return err
		}
		q = change.addQueue(queue.NewID(change.env.Store), spec, c.user)
		if spec.Exclusive {
			q.exclusiveClient = c
			addToSet(&c.exclusiveQueues, q)
		}
		if q.IsPersistent() {
			change.tx.Set(q.recordKey(), q.encodeRecord())
		}
		q.Start()
		return nil
	})
	return q, position, err
}

func (c *Client) checkQueue(spec *queue.Spec) error {
	if err := c.checkPermission(auth.Configure, "queue", spec.Name); err != nil {
		return err
	}
	if err := spec.Validate(); err != nil {
		return err
	}
	if exchange, ok := getText(spec.Arguments, deadLetterArgument); ok {
		return c.checkLinkPermission("queue", spec.Name, "exchange", exchange)
	}
	return nil
}

func (c *Client) redeclareQueue(change *topologyChange, q *Queue, spec *queue.Spec) error {
	if q.Exclusive != spec.Exclusive || q.Exclusive && q.exclusiveClient != c {
		return errLocked(q)
	}
	if err := q.CheckEquivalent(spec); err != nil {
		return err
	}
	q.Touch()
	change.confirmsDurableState = q.IsPersistent()
	// The latest declarer becomes the author, so a backend can move to another user.
	if _, chosen := q.Arguments.Get(deadLetterArgument); chosen && q.deadLetterAuthor != c.user {
		q.deadLetterAuthor = c.user
		if q.IsPersistent() {
			change.tx.Set(q.recordKey(), q.encodeRecord())
		}
	}
	return nil
}

// FindQueue is a passive declare.
func (c *Client) FindQueue(name string) (*Queue, error) {
	if err := c.checkAnyPermission("queue", name); err != nil {
		return nil, err
	}
	c.vhost.mu.RLock()
	defer c.vhost.mu.RUnlock()
	q, err := c.findUsableQueue(name)
	if err == nil {
		q.Touch()
	}
	return q, err
}

// DeleteQueue deletes a queue if it exists, and returns how many messages were
// ready in it.
func (c *Client) DeleteQueue(name string, ifUnused, ifEmpty bool) (count int64, position store.Position, err error) {
	if err := c.checkPermission(auth.Configure, "queue", name); err != nil {
		return 0, 0, err
	}
	position, err = c.vhost.applyChange(func(change *topologyChange) error {
		change.confirmsDurableState = change.queues[name] == nil
		if change.confirmsDurableState {
			return nil
		}
		q, err := c.findUsableQueue(name)
		if err == nil {
			count, err = change.deleteQueue(q, ifUnused, ifEmpty)
		}
		return err
	})
	return count, position, err
}

func (change *topologyChange) deleteQueue(q *Queue, ifUnused, ifEmpty bool) (int64, error) {
	count, err := q.Delete(&change.tx, ifUnused, ifEmpty)
	if err != nil {
		return 0, err
	}
	delete(change.queues, q.Name)
	change.usage.queues.weight -= ComputeWeight(len(q.Arguments))
	if q.exclusiveClient != nil {
		delete(q.exclusiveClient.exclusiveQueues, q)
	}
	for b := range q.inboundBindings {
		change.removeBinding(b)
	}
	if q.IsPersistent() {
		change.tx.Delete(q.recordKey())
	}
	return count, nil
}
