package amqp

import (
	"slices"

	"github.com/wrenmq/wrenmq/broker"
	"github.com/wrenmq/wrenmq/internal/clock"
	"github.com/wrenmq/wrenmq/internal/codec/amqpcodec"
	"github.com/wrenmq/wrenmq/internal/message"
	"github.com/wrenmq/wrenmq/internal/pool"
)

// publishRequest is a basic.publish with its content. Unless cloned, it aliases the input
// buffer.
type publishRequest struct {
	amqpcodec.BasicPublish
	properties, body []byte
}

func (p *publishRequest) size() int {
	return len(p.Exchange) + len(p.RoutingKey) + len(p.properties) + len(p.body)
}

func (p *publishRequest) clone() publishRequest {
	q := *p
	for _, field := range [...]*[]byte{&q.Exchange, &q.RoutingKey, &q.properties, &q.body} {
		*field = slices.Clone(*field)
	}
	return q
}

// partialPublish is a publishRequest whose content frames have not all arrived.
type partialPublish struct {
	publishRequest
	remainingBodyBytes int
	lastFrameAt        clock.Time
}

// beginPublish publishes without copying if remainingInput starts with the content header
// and at most one body frame. Otherwise handleContentFrame assembles the content.
// remainingInput is nil if the caller cannot wait for more input.
func (ch *channel) beginPublish(f amqpcodec.Frame, remainingInput []byte) (extraBytes int, err error) {
	var p publishRequest
	if err := p.Decode(f.Payload); err != nil {
		return 0, err
	}
	if p.Immediate {
		return 0, amqpcodec.Errorf(amqpcodec.NotImplemented, "immediate=true")
	}
	if remainingInput != nil {
		extraBytes, err = ch.readContent(&p, remainingInput)
		switch {
		case err != nil:
			return 0, err
		case extraBytes > 0:
			return extraBytes, ch.publishMessage(&p)
		}
	}
	p.properties = nil
	ch.partialPublish = &partialPublish{publishRequest: p.clone(), lastFrameAt: ch.conn.now}
	ch.conn.addPendingBytes(p.size())
	ch.conn.scheduleTimeoutCheck(contentTimeout)
	return 0, nil
}

// readContent completes p from the start of in and returns the number of bytes consumed,
// or 0 if the content is not contiguous.
func (ch *channel) readContent(p *publishRequest, in []byte) (int, error) {
	header, headerSize, err := ch.peekContentFrame(in, amqpcodec.TypeHeader)
	if headerSize == 0 {
		return 0, err
	}
	size, err := ch.readContentHeader(p, header)
	if err != nil || size == 0 {
		return headerSize, err
	}
	if size > ch.conn.frameMax {
		return 0, nil
	}
	body, bodySize, err := ch.peekContentFrame(in[headerSize:], amqpcodec.TypeBody)
	if len(body) != size {
		return 0, err
	}
	p.body = body
	return headerSize + bodySize, nil
}

// peekContentFrame returns the payload and encoded size of the first frame of in. size is
// 0 unless the frame has type kind and belongs to this channel.
func (ch *channel) peekContentFrame(in []byte, kind amqpcodec.Type) (payload []byte, size int, err error) {
	f, size, err := ch.conn.parseFrame(in)
	switch {
	case err == nil && size > len(in):
		return nil, 0, errNeedMoreInput
	case err != nil || f.Type != kind || f.Channel != ch.number:
		return nil, 0, nil
	}
	return f.Payload, size, nil
}

func (ch *channel) readContentHeader(p *publishRequest, payload []byte) (bodySize int, err error) {
	size, properties, err := amqpcodec.DecodeContentHeader(payload)
	if limit := ch.conn.limits.MaxMessageSize; err == nil && size > uint64(limit) {
		return 0, newLimitError(amqpcodec.PreconditionFailed, "message size %d is larger than configured max size %d", size, limit)
	}
	p.properties = properties
	return int(size), err
}

func (ch *channel) handleContentFrame(f amqpcodec.Frame) error {
	p, c := ch.partialPublish, ch.conn
	p.lastFrameAt = c.now
	switch {
	case p.properties == nil && f.Type == amqpcodec.TypeHeader:
		var header publishRequest
		size, err := ch.readContentHeader(&header, f.Payload)
		if err == nil {
			err = c.reservePendingBytes(len(header.properties))
		}
		if err != nil {
			return err
		}
		p.properties, p.remainingBodyBytes = slices.Clone(header.properties), size
	case p.properties == nil:
		return amqpcodec.Errorf(amqpcodec.UnexpectedFrame, "expected content header for class 60, got non content header frame instead")
	case f.Type != amqpcodec.TypeBody:
		return amqpcodec.Errorf(amqpcodec.UnexpectedFrame, "expected content body, got non content body frame instead")
	case len(f.Payload) > p.remainingBodyBytes:
		return amqpcodec.Errorf(amqpcodec.FrameError, "content body frame of %d bytes exceeds the %d bytes that remain of the declared body size", len(f.Payload), p.remainingBodyBytes)
	default:
		if err := c.reservePendingBytes(len(f.Payload)); err != nil {
			return err
		}
		// The buffer grows with the bytes received, not with the declared body size.
		if cap(p.body)-len(p.body) < len(f.Payload) {
			p.body = pool.Move(p.body, pool.NextCapacity(len(p.body)+len(f.Payload), len(p.body)+p.remainingBodyBytes, 4))
		}
		p.body, p.remainingBodyBytes = append(p.body, f.Payload...), p.remainingBodyBytes-len(f.Payload)
	}
	if p.remainingBodyBytes > 0 {
		return nil
	}
	ch.discardPartialPublish()
	defer pool.Recycle(p.body)
	return ch.publishMessage(&p.publishRequest)
}

func (ch *channel) discardPartialPublish() {
	if p := ch.partialPublish; p != nil {
		ch.conn.addPendingBytes(-p.size())
		ch.partialPublish = nil
	}
}

// fillMessage sets the fields of m from p, and returns the publish options.
func (ch *channel) fillMessage(m *message.Message, p *publishRequest) broker.PublishOptions {
	m.Format, m.Arrived = message.AMQP, ch.conn.now
	m.Exchange, m.Topic = p.Exchange, p.RoutingKey
	m.Properties, m.Payload = p.properties, p.body
	return broker.PublishOptions{ReplyAddress: ch.replyAddress}
}

func (ch *channel) publishMessage(p *publishRequest) error {
	if ch.transaction != nil {
		return ch.stagePublish(p)
	}
	b := ch.conn.batch
	options := ch.fillMessage(&b.message, p)
	result, err := ch.conn.client.Publish(&b.publishes, &b.message, options)
	if err != nil {
		return err
	}
	ch.finishPublish(&b.message, result.Outcome, p.Mandatory)
	if ch.isConfirmMode {
		ch.enqueueConfirm(result.Position, result.Outcome == broker.Rejected)
	}
	return nil
}

// finishPublish counts a published message, and returns it to the client if it is
// mandatory and unroutable.
func (ch *channel) finishPublish(m *message.Message, outcome broker.Outcome, mandatory bool) {
	c := ch.conn
	c.batch.receivedCount++
	c.batch.receivedBytes += uint64(len(m.Payload))
	ch.publishedCount.Add(1)
	if outcome == broker.Unroutable && mandatory {
		ch.returnedCount.Add(1)
		out := c.sock.BeginWrite()
		start := len(out)
		out = amqpcodec.AppendMethod(out, ch.number, &amqpcodec.BasicReturn{
			ReplyCode: amqpcodec.NoRoute, ReplyText: amqpcodec.NoRoute.String(), Exchange: string(m.Exchange), RoutingKey: string(m.Topic),
		})
		c.endReplyWrite(start, ch.appendContent(out, m))
	}
}

func (ch *channel) handleConfirmSelect(noWait bool) error {
	if ch.transaction != nil {
		return amqpcodec.Errorf(amqpcodec.PreconditionFailed, "cannot switch from tx to confirm mode")
	}
	ch.withLock(func() { ch.isConfirmMode = true })
	ch.replyInOrder(noWait, &amqpcodec.ConfirmSelectOk{})
	return nil
}
