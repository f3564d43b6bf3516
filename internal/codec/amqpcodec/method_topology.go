package amqpcodec

import "github.com/wrenmq/wrenmq/internal/fieldtable"

// ExchangeDeclare creates an exchange, or checks one.
type ExchangeDeclare struct {
	Exchange, Type                                 string
	Passive, Durable, AutoDelete, Internal, NoWait bool
	Arguments                                      fieldtable.Table
}

func (m *ExchangeDeclare) fields(c *fieldCodec) {
	c.ticket()
	c.shortStrings(&m.Exchange, &m.Type)
	c.bits(&m.Passive, &m.Durable, &m.AutoDelete, &m.Internal, &m.NoWait)
	c.table(&m.Arguments)
}

// ExchangeDeclareOk confirms that the exchange exists.
type ExchangeDeclareOk struct{}

func (*ExchangeDeclareOk) fields(*fieldCodec) {}

// ExchangeDelete deletes an exchange with its bindings.
type ExchangeDelete struct {
	Exchange         string
	IfUnused, NoWait bool
}

func (m *ExchangeDelete) fields(c *fieldCodec) {
	c.ticket()
	c.shortStrings(&m.Exchange)
	c.bits(&m.IfUnused, &m.NoWait)
}

// ExchangeDeleteOk confirms that the exchange was removed.
type ExchangeDeleteOk struct{}

func (*ExchangeDeleteOk) fields(*fieldCodec) {}

// ExchangeBind routes from one exchange to another.
type ExchangeBind struct {
	Destination, Source, RoutingKey string
	NoWait                          bool
	Arguments                       fieldtable.Table
}

func (m *ExchangeBind) fields(c *fieldCodec) {
	c.ticket()
	c.shortStrings(&m.Destination, &m.Source, &m.RoutingKey)
	c.bits(&m.NoWait)
	c.table(&m.Arguments)
}

// ExchangeBindOk confirms the binding.
type ExchangeBindOk struct{}

func (*ExchangeBindOk) fields(*fieldCodec) {}

// ExchangeUnbind removes a binding between exchanges.
type ExchangeUnbind ExchangeBind

func (m *ExchangeUnbind) fields(c *fieldCodec) { (*ExchangeBind)(m).fields(c) }

// ExchangeUnbindOk confirms that the binding was removed.
type ExchangeUnbindOk struct{}

func (*ExchangeUnbindOk) fields(*fieldCodec) {}

// QueueDeclare creates a queue, or checks one.
type QueueDeclare struct {
	Queue                                           string
	Passive, Durable, Exclusive, AutoDelete, NoWait bool
	Arguments                                       fieldtable.Table
}

func (m *QueueDeclare) fields(c *fieldCodec) {
	c.ticket()
	c.shortStrings(&m.Queue)
	c.bits(&m.Passive, &m.Durable, &m.Exclusive, &m.AutoDelete, &m.NoWait)
	c.table(&m.Arguments)
}

// QueueDeclareOk names the queue and gives its counts.
type QueueDeclareOk struct {
	Queue         string
	MessageCount  uint32
	ConsumerCount uint32
}

func (m *QueueDeclareOk) fields(c *fieldCodec) {
	c.shortStrings(&m.Queue)
	c.uint32(&m.MessageCount)
	c.uint32(&m.ConsumerCount)
}

// QueueBind routes from an exchange to a queue.
type QueueBind struct {
	Queue, Exchange, RoutingKey string
	NoWait                      bool
	Arguments                   fieldtable.Table
}

func (m *QueueBind) fields(c *fieldCodec) {
	c.ticket()
	c.shortStrings(&m.Queue, &m.Exchange, &m.RoutingKey)
	c.bits(&m.NoWait)
	c.table(&m.Arguments)
}

// QueueBindOk confirms the binding.
type QueueBindOk struct{}

func (*QueueBindOk) fields(*fieldCodec) {}

// QueuePurge drops a queue's ready messages.
type QueuePurge struct {
	Queue  string
	NoWait bool
}

func (m *QueuePurge) fields(c *fieldCodec) {
	c.ticket()
	c.shortStrings(&m.Queue)
	c.bits(&m.NoWait)
}

// QueuePurgeOk counts the messages dropped.
type QueuePurgeOk struct{ MessageCount uint32 }

func (m *QueuePurgeOk) fields(c *fieldCodec) { c.uint32(&m.MessageCount) }

// QueueDelete deletes a queue with its messages.
type QueueDelete struct {
	Queue                     string
	IfUnused, IfEmpty, NoWait bool
}

func (m *QueueDelete) fields(c *fieldCodec) {
	c.ticket()
	c.shortStrings(&m.Queue)
	c.bits(&m.IfUnused, &m.IfEmpty, &m.NoWait)
}

// QueueDeleteOk counts the messages deleted.
type QueueDeleteOk QueuePurgeOk

func (m *QueueDeleteOk) fields(c *fieldCodec) { (*QueuePurgeOk)(m).fields(c) }

// QueueUnbind removes a queue's binding. It has no no-wait form.
type QueueUnbind struct {
	Queue, Exchange, RoutingKey string
	Arguments                   fieldtable.Table
}

func (m *QueueUnbind) fields(c *fieldCodec) {
	c.ticket()
	c.shortStrings(&m.Queue, &m.Exchange, &m.RoutingKey)
	c.table(&m.Arguments)
}

// QueueUnbindOk confirms that the binding was removed.
type QueueUnbindOk struct{}

func (*QueueUnbindOk) fields(*fieldCodec) {}
