package management

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/wrenmq/wrenmq/broker"
	"github.com/wrenmq/wrenmq/broker/queue"
	"github.com/wrenmq/wrenmq/internal/fieldtable"
	"github.com/wrenmq/wrenmq/internal/store"
	"github.com/wrenmq/wrenmq/server/management/api"
)

const queueTypeArgument = "x-queue-type"

// withQueueType appends x-queue-type to arguments, unless they contain it.
func withQueueType(arguments fieldtable.Table, queueType queue.Type) fieldtable.Table {
	if _, exists := arguments.Get(queueTypeArgument); exists {
		return arguments
	}
	return slices.Clip(arguments).Append(queueTypeArgument, fieldtable.StringValue(string(queueType)))
}

func newQueueDefinition(q *broker.Queue) api.QueueDefinition {
	return api.QueueDefinition{
		Name: q.Name, VHost: q.VirtualHost, Type: string(q.Type()),
		Durable: new(api.Flag(q.Durable)), AutoDelete: api.Flag(q.AutoDelete), Arguments: api.Table(withQueueType(q.Arguments, q.Type())),
	}
}

// newQueueSpec uses defaultDurable if d omits durable.
func newQueueSpec(d *api.QueueDefinition, defaultDurable api.Flag) (queue.Spec, error) {
	if d.Name == "" {
		return queue.Spec{}, errors.New("a queue needs a name")
	}
	return queue.Spec{
		Name: d.Name, Durable: bool(*cmp.Or(d.Durable, &defaultDurable)), AutoDelete: bool(d.AutoDelete),
		Arguments: withQueueType(fieldtable.Table(d.Arguments), cmp.Or(queue.Type(d.Type), queue.TypeClassic)),
	}, nil
}

func (c *requestContext) describeQueue(q *broker.Queue) api.Queue {
	s := q.Stats()
	description := api.Queue{
		QueueDefinition: newQueueDefinition(q), Exclusive: q.Exclusive, Node: c.nodeName, State: "running",
		Messages: s.Ready + s.Unacknowledged + s.Delayed, Ready: s.Ready, Unacknowledged: s.Unacknowledged, Delayed: s.Delayed,
		ReadyBytes: s.ReadyBytes, Consumers: s.Consumers, Stats: api.QueueStats(s.Counters),
	}
	if p := q.Policy(); p != nil {
		description.Policy, description.PolicyDefinition = p.Name, api.Table(p.Definition)
	}
	return description
}

func (c *requestContext) visibleQueues(yield func(*broker.Queue) bool) {
	for _, v := range c.visibleVHosts() {
		for _, q := range v.Queues() {
			if !yield(q) {
				return
			}
		}
	}
}

func (c *requestContext) listQueues() error {
	return listSource[*broker.Queue]{
		rows: c.visibleQueues, getName: func(q *broker.Queue) string { return q.Name }, describe: func(q *broker.Queue) any { return c.describeQueue(q) },
	}.send(c)
}

func (c *requestContext) findQueue() (*broker.Queue, error) {
	if q := c.vhost.Queue(c.params["queue"]); q != nil {
		return q, nil
	}
	return nil, newNoSuchObjectError("queue", c.params["queue"])
}

func (c *requestContext) getQueue() error {
	q, err := c.findQueue()
	if err != nil {
		return err
	}
	description := c.describeQueue(q)
	description.ConsumerDetails = c.describeConsumers(q, map[broker.Connection]broker.ConnectionInfo{})
	return c.sendJSON(c.selectColumns(description))
}

func (c *requestContext) putQueue() error {
	var d api.QueueDefinition
	if err := c.readJSON(&d); err != nil {
		return err
	}
	d.Name = c.params["queue"]
	spec, err := newQueueSpec(&d, false)
	if err != nil {
		return err
	}
	created := c.vhost.Queue(d.Name) == nil
	_, position, err := c.newBrokerClient().DeclareQueue(spec)
	return c.respondAfterSync(created, position, err)
}

func (c *requestContext) deleteQueue() error {
	q, err := c.findQueue()
	if err != nil {
		return err
	}
	// AMQP's own check counts only the messages that are ready.
	if s := q.Stats(); c.getBoolParam("if-empty") && s.Delayed+s.Unacknowledged > 0 {
		return fmt.Errorf("queue %q is not empty: it has messages that are delayed or not yet acknowledged", q.Name)
	}
	_, position, err := c.newBrokerClient().DeleteQueue(q.Name, c.getBoolParam("if-unused"), c.getBoolParam("if-empty"))
	return c.respondNoContent(position, err)
}

func (c *requestContext) purgeQueue() error {
	q, err := c.newBrokerClient().OpenQueue(c.params["queue"])
	if err != nil {
		return err
	}
	purged := make(chan store.Position, 1)
	if err := q.Purge(func(_ int64, position store.Position) { purged <- position }); err != nil {
		return err
	}
	select {
	case position := <-purged:
		return c.respondNoContent(position, nil)
	case <-c.r.Context().Done():
		return errStopping
	}
}
