package amqpcodec

import "github.com/wrenmq/wrenmq/internal/fieldtable"

// BasicQos limits unacknowledged deliveries.
type BasicQos struct {
	PrefetchSize  uint32
	PrefetchCount uint16
	Global        bool
}

func (m *BasicQos) fields(c *fieldCodec) {
	c.uint32(&m.PrefetchSize)
	c.uint16(&m.PrefetchCount)
	c.bits(&m.Global)
}

// BasicQosOk confirms the limit.
type BasicQosOk struct{}

func (*BasicQosOk) fields(*fieldCodec) {}

// BasicConsume starts a consumer.
type BasicConsume struct {
	Queue, ConsumerTag                string
	NoLocal, NoAck, Exclusive, NoWait bool
	Arguments                         fieldtable.Table
}

func (m *BasicConsume) fields(c *fieldCodec) {
	c.ticket()
	c.shortStrings(&m.Queue, &m.ConsumerTag)
	c.bits(&m.NoLocal, &m.NoAck, &m.Exclusive, &m.NoWait)
	c.table(&m.Arguments)
}

// BasicConsumeOk gives the consumer's tag.
type BasicConsumeOk struct{ ConsumerTag string }

func (m *BasicConsumeOk) fields(c *fieldCodec) { c.shortStrings(&m.ConsumerTag) }

// BasicCancel ends a consumer. Either peer may send it.
type BasicCancel struct {
	ConsumerTag string
	NoWait      bool
}

func (m *BasicCancel) fields(c *fieldCodec) {
	c.shortStrings(&m.ConsumerTag)
	c.bits(&m.NoWait)
}

// BasicCancelOk confirms that the consumer has ended.
type BasicCancelOk BasicConsumeOk

func (m *BasicCancelOk) fields(c *fieldCodec) { (*BasicConsumeOk)(m).fields(c) }

// BasicReturn returns a mandatory message that had no route. Content follows.
type BasicReturn struct {
	ReplyCode            ReplyCode
	ReplyText            string
	Exchange, RoutingKey string
}

func (m *BasicReturn) fields(c *fieldCodec) {
	c.replyCodeAndText(&m.ReplyCode, &m.ReplyText)
	c.shortStrings(&m.Exchange, &m.RoutingKey)
}

// BasicGet asks for one message.
type BasicGet struct {
	Queue string
	NoAck bool
}

func (m *BasicGet) fields(c *fieldCodec) {
	c.ticket()
	c.shortStrings(&m.Queue)
	c.bits(&m.NoAck)
}

// BasicGetOk delivers one message. Content follows.
type BasicGetOk struct {
	DeliveryTag          uint64
	Redelivered          bool
	Exchange, RoutingKey string
	MessageCount         uint32
}

func (m *BasicGetOk) fields(c *fieldCodec) {
	c.uint64(&m.DeliveryTag)
	c.bits(&m.Redelivered)
	c.shortStrings(&m.Exchange, &m.RoutingKey)
	c.uint32(&m.MessageCount)
}

// BasicGetEmpty says that no message is ready.
type BasicGetEmpty struct{}

func (*BasicGetEmpty) fields(c *fieldCodec) { c.reservedString() }

// BasicRecoverAsync is [BasicRecover] without a reply.
type BasicRecoverAsync BasicRecover

func (m *BasicRecoverAsync) fields(c *fieldCodec) { (*BasicRecover)(m).fields(c) }

// BasicRecover asks for all unacknowledged messages again.
type BasicRecover struct{ Requeue bool }

func (m *BasicRecover) fields(c *fieldCodec) { c.bits(&m.Requeue) }

// BasicRecoverOk confirms the recovery.
type BasicRecoverOk struct{}

func (*BasicRecoverOk) fields(*fieldCodec) {}

// ConfirmSelect turns on publisher confirms.
type ConfirmSelect struct{ NoWait bool }

func (m *ConfirmSelect) fields(c *fieldCodec) { c.bits(&m.NoWait) }

// ConfirmSelectOk says that confirms are on.
type ConfirmSelectOk struct{}

func (*ConfirmSelectOk) fields(*fieldCodec) {}

// TxSelect makes the channel transactional.
type TxSelect struct{}

func (*TxSelect) fields(*fieldCodec) {}

// TxSelectOk says that the channel is transactional.
type TxSelectOk struct{}

func (*TxSelectOk) fields(*fieldCodec) {}

// TxCommit applies the transaction's publishes and acknowledgements.
type TxCommit struct{}

func (*TxCommit) fields(*fieldCodec) {}

// TxCommitOk confirms the commit.
type TxCommitOk struct{}

func (*TxCommitOk) fields(*fieldCodec) {}

// TxRollback discards the transaction's publishes and acknowledgements.
type TxRollback struct{}

func (*TxRollback) fields(*fieldCodec) {}

// TxRollbackOk confirms the rollback.
type TxRollbackOk struct{}

func (*TxRollbackOk) fields(*fieldCodec) {}
