package amqp

import (
	"cmp"
	"math"
	"strings"

	"github.com/wrenmq/wrenmq/broker"
	"github.com/wrenmq/wrenmq/broker/queue"
	"github.com/wrenmq/wrenmq/internal/codec/amqpcodec"
	"github.com/wrenmq/wrenmq/internal/fieldtable"
	"github.com/wrenmq/wrenmq/internal/message"
)

// stripLineBreaks removes CR and LF from a queue or exchange name, as RabbitMQ does. A
// name that was read from a file often ends in a line break.
var stripLineBreaks = strings.NewReplacer("\r", "", "\n", "").Replace

func (ch *channel) handleExchangeDeclare(m *amqpcodec.ExchangeDeclare) error {
	var position broker.Position
	var err error
	name := stripLineBreaks(m.Exchange)
	if m.Passive {
		err = ch.conn.client.FindExchange(name)
	} else {
		position, err = ch.conn.client.DeclareExchange(broker.ExchangeSpec{
			Name: name, Type: m.Type, Durable: m.Durable, AutoDelete: m.AutoDelete, Internal: m.Internal, Arguments: m.Arguments,
		})
	}
	if err != nil {
		return err
	}
	ch.replyAfterSync(position, m.NoWait, &amqpcodec.ExchangeDeclareOk{})
	return nil
}

func newExchangeBinding(m *amqpcodec.ExchangeBind) broker.Binding {
	return broker.Binding{Source: stripLineBreaks(m.Source), Destination: stripLineBreaks(m.Destination), ToExchange: true, Key: m.RoutingKey, Arguments: m.Arguments}
}

// resolveQueueName strips line breaks from name, and maps an empty name to
// lastDeclaredQueue.
func (ch *channel) resolveQueueName(name string) string {
	return cmp.Or(stripLineBreaks(name), ch.lastDeclaredQueue)
}

func (ch *channel) newQueueBinding(name, exchange, key string, arguments fieldtable.Table) broker.Binding {
	if name == "" && key == "" {
		key = ch.lastDeclaredQueue
	}
	return broker.Binding{Source: stripLineBreaks(exchange), Destination: ch.resolveQueueName(name), Key: key, Arguments: arguments}
}

func clampToUint32(n int64) uint32 { return uint32(min(max(n, 0), math.MaxUint32)) }

func (ch *channel) handleQueueDeclare(m *amqpcodec.QueueDeclare) (err error) {
	client := ch.conn.client
	var q *broker.Queue
	var position broker.Position
	switch {
	case m.Queue == message.DirectReplyTo || client.VHost().HasReplyAddress(m.Queue):
		ch.replyInOrder(m.NoWait, &amqpcodec.QueueDeclareOk{Queue: m.Queue, ConsumerCount: 1})
		return nil
	case m.Passive:
		q, err = client.FindQueue(ch.resolveQueueName(m.Queue))
	default:
		q, position, err = client.DeclareQueue(queue.Spec{
			Name: stripLineBreaks(m.Queue), Durable: m.Durable, Exclusive: m.Exclusive, AutoDelete: m.AutoDelete, Arguments: m.Arguments,
		})
	}
	if err != nil {
		return err
	}
	ch.lastDeclaredQueue = q.Name
	if !m.NoWait {
		ch.beginQueueRequest()
		q.Count(func(messages int64, consumers int) {
			ch.completeQueueRequest(position, &amqpcodec.QueueDeclareOk{Queue: q.Name, MessageCount: clampToUint32(messages), ConsumerCount: uint32(consumers)})
		})
	}
	return nil
}

func (ch *channel) handleQueuePurge(m *amqpcodec.QueuePurge) error {
	q, err := ch.conn.client.OpenQueue(ch.resolveQueueName(m.Queue))
	if err != nil {
		return err
	}
	ch.beginQueueRequest()
	return q.Purge(func(messages int64, position broker.Position) {
		if m.NoWait {
			ch.completeQueueRequest(0, nil)
		} else {
			ch.completeQueueRequest(position, &amqpcodec.QueuePurgeOk{MessageCount: clampToUint32(messages)})
		}
	})
}

func (ch *channel) handleQueueDelete(m *amqpcodec.QueueDelete) error {
	if ch.resolveQueueName(m.Queue) == "" {
		return amqpcodec.Errorf(amqpcodec.NotFound, "no previously declared queue")
	}
	messages, position, err := ch.conn.client.DeleteQueue(ch.resolveQueueName(m.Queue), m.IfUnused, m.IfEmpty)
	if err != nil {
		return err
	}
	ch.replyAfterSync(position, m.NoWait, &amqpcodec.QueueDeleteOk{MessageCount: clampToUint32(messages)})
	return nil
}

func (ch *channel) handleExchangeDelete(m *amqpcodec.ExchangeDelete) error {
	position, err := ch.conn.client.DeleteExchange(stripLineBreaks(m.Exchange), m.IfUnused)
	if err != nil {
		return err
	}
	ch.replyAfterSync(position, m.NoWait, &amqpcodec.ExchangeDeleteOk{})
	return nil
}

func (ch *channel) handleExchangeBind(m *amqpcodec.ExchangeBind) error {
	position, err := ch.conn.client.Bind(newExchangeBinding(m))
	if err != nil {
		return err
	}
	ch.replyAfterSync(position, m.NoWait, &amqpcodec.ExchangeBindOk{})
	return nil
}

func (ch *channel) handleExchangeUnbind(m *amqpcodec.ExchangeUnbind) error {
	position, err := ch.conn.client.Unbind(newExchangeBinding((*amqpcodec.ExchangeBind)(m)))
	if err != nil {
		return err
	}
	ch.replyAfterSync(position, m.NoWait, &amqpcodec.ExchangeUnbindOk{})
	return nil
}

func (ch *channel) handleQueueBind(m *amqpcodec.QueueBind) error {
	position, err := ch.conn.client.Bind(ch.newQueueBinding(m.Queue, m.Exchange, m.RoutingKey, m.Arguments))
	if err != nil {
		return err
	}
	ch.replyAfterSync(position, m.NoWait, &amqpcodec.QueueBindOk{})
	return nil
}

func (ch *channel) handleQueueUnbind(m *amqpcodec.QueueUnbind) error {
	position, err := ch.conn.client.Unbind(ch.newQueueBinding(m.Queue, m.Exchange, m.RoutingKey, m.Arguments))
	if err != nil {
		return err
	}
	ch.replyAfterSync(position, false, &amqpcodec.QueueUnbindOk{})
	return nil
}
