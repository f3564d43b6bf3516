package amqp

import (
	"github.com/wrenmq/wrenmq/bridge/convert"
	"github.com/wrenmq/wrenmq/internal/codec/amqpcodec"
	"github.com/wrenmq/wrenmq/internal/fieldtable"
	"github.com/wrenmq/wrenmq/internal/message"
)

// startReplyConsumer starts a direct reply-to consumer, which has no queue.
func (ch *channel) startReplyConsumer(m *amqpcodec.BasicConsume, tag string) error {
	switch {
	case !m.NoAck:
		return amqpcodec.Errorf(amqpcodec.PreconditionFailed, "reply consumer cannot acknowledge")
	case ch.replyConsumerTag != nil:
		return amqpcodec.Errorf(amqpcodec.PreconditionFailed, "reply consumer already set")
	}
	if !m.NoWait {
		ch.conn.sendMethod(ch.number, &amqpcodec.BasicConsumeOk{ConsumerTag: tag})
	}
	ch.withLock(func() { ch.replyConsumerTag = []byte(tag) })
	ch.replyAddress = ch.conn.client.VHost().OpenReplyAddress(ch)
	return nil
}

func (ch *channel) cancelReplyConsumer() {
	if ch.replyConsumerTag != nil {
		ch.conn.client.VHost().CloseReplyAddress(ch.replyAddress)
		ch.withLock(func() { ch.replyConsumerTag, ch.replyAddress = nil, "" })
	}
}

var bccRemovalOverride = fieldtable.Table(nil).Append("BCC", fieldtable.VoidValue())

// Reply delivers a direct reply. No queue can buffer it, so it is written even to a
// congested socket, within the transport's memory budget.
func (ch *channel) Reply(m *message.Message) {
	ch.mu.Lock()
	defer ch.mu.Unlock()
	if ch.replyConsumerTag != nil {
		ch.sendDeliveryLocked(ch.replyConsumerTag, convert.RenderAMQP(new(message.Buffer), m, bccRemovalOverride), nil, false)
	}
}
