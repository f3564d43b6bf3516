package bench

import (
	"cmp"
	"errors"
	"fmt"

	"github.com/wrenmq/wrenmq/firmware-sim/endpoint"
	"github.com/wrenmq/wrenmq/internal/codec/amqpcodec"
	"github.com/wrenmq/wrenmq/internal/fieldtable"
)

const (
	exchange    = "amq.topic"
	channelID   = 1
	maxFrameMax = 128 << 10
)

// amqpClient is a minimal AMQP client with one channel.
type amqpClient struct {
	bufferedConn
	queueName     string
	exclusive     bool // the queue is exclusive and not durable
	declared      bool
	prefetch      uint16
	confirm       bool // publish persistent messages, with confirms
	frameMax      int
	pendingAckTag uint64 // tag of the latest unacknowledged delivery, or 0
	confirms      ackSequencer

	// These are copied from the current delivery, because reading its later frames may overwrite
	// the earlier ones in the buffer.
	routingKey    []byte
	payloadPrefix [sequenceSize]byte
}

func (c *amqpClient) connect(e endpoint.Endpoint) error {
	c.frameMax = maxFrameMax
	c.out = append(c.out, amqpcodec.ProtocolHeader...)
	if _, err := expectMethod[*amqpcodec.ConnectionStart](c); err != nil {
		return err
	}
	capabilities := fieldtable.Table{}.Append("authentication_failure_close", fieldtable.BoolValue(true))
	tune, err := callMethod[*amqpcodec.ConnectionTune](c, 0, &amqpcodec.ConnectionStartOk{
		ClientProperties: fieldtable.Table{}.Append("product", fieldtable.StringValue("firmware-sim")).
			Append("capabilities", fieldtable.TableValue(capabilities)),
		Mechanism: "PLAIN", Response: "\x00" + e.Username + "\x00" + e.Password, Locale: "en_US",
	})
	if err != nil {
		return err
	}
	c.frameMax = max(int(min(cmp.Or(tune.FrameMax, maxFrameMax), maxFrameMax)), amqpcodec.MinFrameMax)
	c.out = amqpcodec.AppendMethod(c.out, 0, &amqpcodec.ConnectionTuneOk{ChannelMax: channelID, FrameMax: uint32(c.frameMax)})
	if _, err := callMethod[*amqpcodec.ConnectionOpenOk](c, 0, &amqpcodec.ConnectionOpen{VirtualHost: e.VirtualHost()}); err != nil {
		return err
	}
	_, err = callMethod[*amqpcodec.ChannelOpenOk](c, channelID, &amqpcodec.ChannelOpen{})
	return err
}

// readFrame returns the next frame other than a heartbeat. The frame is valid until the next call.
// Before blocking on a read, readFrame acknowledges all deliveries so far.
func (c *amqpClient) readFrame() (amqpcodec.Frame, error) {
	for {
		buf := c.unread()
		f, size, err := amqpcodec.Parse(buf, c.frameMax)
		if err != nil {
			return f, err
		}
		if size <= len(buf) {
			c.start += size
			if f.Type == amqpcodec.TypeHeartbeat {
				continue
			}
			return f, nil
		}
		if c.pendingAckTag != 0 {
			ack := amqpcodec.BasicAck{DeliveryTag: c.pendingAckTag, Multiple: true}
			c.out = ack.Append(c.out, channelID)
			c.pendingAckTag = 0
		}
		if err := c.readMore(size); err != nil {
			return f, err
		}
	}
}

func callMethod[Reply amqpcodec.Method](c *amqpClient, channel uint16, request amqpcodec.Method) (Reply, error) {
	c.out = amqpcodec.AppendMethod(c.out, channel, request)
	return expectMethod[Reply](c)
}

func expectMethod[M amqpcodec.Method](c *amqpClient) (expected M, err error) {
	f, err := c.readFrame()
	if err != nil {
		return expected, err
	}
	m, _ := amqpcodec.DecodeMethod(f.Payload)
	expected, ok := m.(M)
	if !ok {
		return expected, newUnexpectedFrameError(f)
	}
	return expected, nil
}

func newUnexpectedFrameError(f amqpcodec.Frame) error {
	m, err := amqpcodec.DecodeMethod(f.Payload)
	switch m := m.(type) {
	case nil:
		return err
	case *amqpcodec.ConnectionClose:
		return fmt.Errorf("the broker closed the connection: %q", m.ReplyText)
	case *amqpcodec.ChannelClose:
		return fmt.Errorf("the broker closed the channel: %q", m.ReplyText)
	case *amqpcodec.BasicNack:
		return errors.New("the broker rejected a message with basic.nack")
	}
	return fmt.Errorf("the broker sent an unexpected %v", f.MethodID())
}

func (c *amqpClient) subscribe(filter string) error {
	if !c.declared {
		declare := amqpcodec.QueueDeclare{Queue: c.queueName, Durable: !c.exclusive, Exclusive: c.exclusive}
		if _, err := callMethod[*amqpcodec.QueueDeclareOk](c, channelID, &declare); err != nil {
			return err
		}
		c.declared = true
	}
	_, err := callMethod[*amqpcodec.QueueBindOk](c, channelID, &amqpcodec.QueueBind{Queue: c.queueName, Exchange: exchange, RoutingKey: topicToRoutingKey.Replace(filter)})
	return err
}

func (c *amqpClient) unsubscribe(filter string) error {
	_, err := callMethod[*amqpcodec.QueueUnbindOk](c, channelID, &amqpcodec.QueueUnbind{Queue: c.queueName, Exchange: exchange, RoutingKey: topicToRoutingKey.Replace(filter)})
	return err
}

func (c *amqpClient) startConsuming() error {
	if _, err := callMethod[*amqpcodec.BasicQosOk](c, channelID, &amqpcodec.BasicQos{PrefetchCount: c.prefetch}); err != nil {
		return err
	}
	_, err := callMethod[*amqpcodec.BasicConsumeOk](c, channelID, &amqpcodec.BasicConsume{Queue: c.queueName, ConsumerTag: "bench"})
	return err
}

func (c *amqpClient) deleteBrokerState() error {
	_, err := callMethod[*amqpcodec.QueueDeleteOk](c, channelID, &amqpcodec.QueueDelete{Queue: c.queueName})
	endpoint.Reset(c.conn)
	return err
}

func (c *amqpClient) preparePublisher(int) (err error) {
	if c.confirm {
		_, err = callMethod[*amqpcodec.ConfirmSelectOk](c, channelID, &amqpcodec.ConfirmSelect{})
	}
	return err
}

func (c *amqpClient) appendPublish(dst []byte, topic string, _ uint16, payload []byte) ([]byte, int) {
	properties := amqpcodec.Properties{Flags: amqpcodec.HasDeliveryMode, DeliveryMode: amqpcodec.Transient}
	if c.confirm {
		properties.DeliveryMode = amqpcodec.Persistent
	}
	encodedProperties := properties.Append(nil)
	publish := amqpcodec.BasicPublish{Exchange: []byte(exchange), RoutingKey: []byte(topicToRoutingKey.Replace(topic))}
	dst = publish.Append(dst, channelID)
	payloadOffset := len(dst) + amqpcodec.ContentSize(len(encodedProperties), 0, c.frameMax) + amqpcodec.HeaderSize
	return amqpcodec.AppendContent(dst, channelID, encodedProperties, payload, c.frameMax), payloadOffset
}

func (c *amqpClient) runReadLoop(handler receiveHandler) error {
	for {
		f, err := c.readFrame()
		if err != nil {
			return err
		}
		switch f.MethodID() {
		case amqpcodec.IDBasicDeliver:
			err = c.handleDeliver(f, handler)
		case amqpcodec.IDBasicAck:
			var ack amqpcodec.BasicAck
			if err = ack.Decode(f.Payload); err == nil {
				err = handler.handleAcks(c.confirms.add(ack.DeliveryTag, ack.Multiple))
			}
		default:
			err = newUnexpectedFrameError(f)
		}
		if err != nil {
			return err
		}
	}
}

func (c *amqpClient) handleDeliver(f amqpcodec.Frame, handler receiveHandler) error {
	var deliver amqpcodec.BasicDeliver
	if err := deliver.Decode(f.Payload); err != nil {
		return err
	}
	c.routingKey = append(c.routingKey[:0], deliver.RoutingKey...)
	f, err := c.readFrame()
	if err != nil {
		return err
	}
	size, _, err := amqpcodec.DecodeContentHeader(f.Payload)
	if err != nil {
		return err
	}
	clear(c.payloadPrefix[:])
	for received := uint64(0); received < size; received += uint64(len(f.Payload)) {
		if f, err = c.readFrame(); err != nil {
			return err
		}
		if f.Type != amqpcodec.TypeBody {
			return fmt.Errorf("the broker sent %d body bytes, but the content header declared %d", received, size)
		}
		copy(c.payloadPrefix[min(received, sequenceSize):], f.Payload)
	}
	c.pendingAckTag = deliver.DeliveryTag
	return handler.handleMessage(c.routingKey, c.payloadPrefix[:], int(size), c.lastReadTime)
}
