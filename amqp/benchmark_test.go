//go:build !race

// The race detector makes sync.Pool drop what it is given.

package amqp

import (
	"bytes"
	"runtime"
	"strings"
	"testing"

	"github.com/wrenmq/wrenmq/internal/codec/amqpcodec"
	"github.com/wrenmq/wrenmq/internal/must"
)

const burstSize = 500

// pipeline is a publisher and an acknowledging consumer that allocate nothing
// per message.
type pipeline struct {
	publisher, consumer *rawClient
	frames, ack         []byte
	sent, received      uint64
	durable             bool
}

func newPipeline(b *fixture, durable bool) *pipeline {
	p := &pipeline{publisher: b.openRawClient(nil, amqpcodec.ConnectionTuneOk{}), consumer: b.openRawClient(nil, amqpcodec.ConnectionTuneOk{}), durable: durable}
	p.consumer.writeBytes(encodeMethods(1, &amqpcodec.QueueDeclare{Queue: "q", Durable: true}, &amqpcodec.BasicQos{PrefetchCount: 2 * burstSize}, &amqpcodec.BasicConsume{}))
	readUntil[*amqpcodec.BasicConsumeOk](p.consumer)
	var properties amqpcodec.Properties
	if durable {
		properties = durableProperties
		p.publisher.writeBytes(encodeMethods(1, &amqpcodec.ConfirmSelect{NoWait: true}))
	}
	p.frames = bytes.Repeat(encodePublish(1, "q", properties, strings.Repeat("x", 64), maxFrameMax), burstSize)
	return p
}

// sendBursts publishes and consumes the given number of bursts, with a bounded number in
// flight.
func (p *pipeline) sendBursts(bursts int) {
	const ahead = 8
	for i := range bursts + ahead {
		if i < bursts {
			must.Get(p.publisher.conn.Write(p.frames))
			p.sent += burstSize
		}
		if i < ahead {
			continue
		}
		for end := p.received + burstSize; p.received < end; {
			if must.Get(p.consumer.readFrame()).Type == amqpcodec.TypeBody {
				p.received++
			}
		}
		p.ack = (&amqpcodec.BasicAck{DeliveryTag: p.received, Multiple: true}).Append(p.ack[:0], 1)
		must.Get(p.consumer.conn.Write(p.ack))
	}
	for confirm := (amqpcodec.BasicAck{}); p.durable && confirm.DeliveryTag < p.sent; {
		must.Do(confirm.Decode(must.Get(p.publisher.readFrame()).Payload))
	}
}

func TestNoAllocationPerMessage(t *testing.T) {
	for _, durable := range []bool{false, true} {
		p := newPipeline(startLoopbackBroker(t, Limits{}), durable)
		p.sendBursts(20)
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		p.sendBursts(100)
		runtime.ReadMemStats(&after)
		if perMessage := float64(after.Mallocs-before.Mallocs) / (100 * burstSize); perMessage > 0.2 {
			t.Errorf("durable %v: %.2f allocations per message", durable, perMessage)
		}
	}
}

func BenchmarkPublisherToConsumer(b *testing.B) {
	for _, name := range []string{"transient", "durable"} {
		b.Run(name, func(b *testing.B) {
			p := newPipeline(startLoopbackBroker(b, Limits{}), name == "durable")
			b.ReportAllocs()
			b.ResetTimer()
			p.sendBursts(b.N/burstSize + 1)
		})
	}
}
