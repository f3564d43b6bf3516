package amqp

import (
	"bytes"
	"errors"
	"io"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/wrenmq/wrenmq/internal/auth"
	"github.com/wrenmq/wrenmq/internal/codec/amqpcodec"
	"github.com/wrenmq/wrenmq/internal/fieldtable"
	"github.com/wrenmq/wrenmq/internal/monitor"
	"github.com/wrenmq/wrenmq/internal/must"
	"github.com/wrenmq/wrenmq/internal/store"
)

func TestHardErrors(t *testing.T) {
	b := startLoopbackBroker(t, Limits{})
	publish := (&amqpcodec.BasicPublish{}).Append(nil, 1)
	content := amqpcodec.AppendContent(nil, 1, nil, []byte("ab"), maxFrameMax)
	header, body := content[:len(content)-10], content[len(content)-10:]
	shortHeader := amqpcodec.AppendContent(nil, 1, nil, []byte("a"), maxFrameMax)[:len(header)]
	var nested fieldtable.Table
	for range fieldtable.MaxNesting {
		nested = fieldtable.Table(nil).Append("t", fieldtable.TableValue(nested))
	}
	consume := &amqpcodec.BasicConsume{Queue: "q", ConsumerTag: "tag"}
	cases := map[string]struct {
		frames []byte
		code   amqpcodec.ReplyCode
	}{
		"bad frame end":        {append(slices.Clone(publish[:len(publish)-1]), 0), amqpcodec.FrameError},
		"frame too large":      {[]byte{3, 0, 1, 0, 16, 0, 0}, amqpcodec.FrameError},
		"content from nowhere": {content, amqpcodec.UnexpectedFrame},
		"no header":            {slices.Concat(publish, body), amqpcodec.UnexpectedFrame},
		"no body":              {slices.Concat(publish, header, publish), amqpcodec.UnexpectedFrame},
		"too much body":        {slices.Concat(publish, shortHeader, body), amqpcodec.FrameError},
		"nesting":              {encodePublish(1, "", amqpcodec.Properties{Flags: amqpcodec.HasHeaders, Headers: nested}, "", maxFrameMax), amqpcodec.SyntaxError},
		"closed channel":       {encodeMethods(2, &amqpcodec.BasicQos{}), amqpcodec.ChannelError},
		"channel opened twice": {encodeMethods(1, &amqpcodec.ChannelOpen{}), amqpcodec.ChannelError},
		"beyond channel_max":   {slices.Concat(encodeMethods(11, &amqpcodec.ChannelOpen{}), encodeMethods(2, &amqpcodec.ChannelOpen{})), amqpcodec.NotAllowed},
		"channel 0":            {encodeMethods(0, &amqpcodec.BasicQos{}), amqpcodec.ChannelError},
		"a server's method":    {encodeMethods(1, &amqpcodec.QueueBindOk{}), amqpcodec.CommandInvalid},
		"immediate":            {(&amqpcodec.BasicPublish{Immediate: true}).Append(nil, 1), amqpcodec.NotImplemented},
		"prefetch size":        {encodeMethods(1, &amqpcodec.BasicQos{PrefetchSize: 1}), amqpcodec.NotImplemented},
		"recover in place":     {encodeMethods(1, &amqpcodec.BasicRecover{}), amqpcodec.NotImplemented},
		"flow off":             {encodeMethods(1, &amqpcodec.ChannelFlow{}), amqpcodec.NotImplemented},
		"reused tag":           {encodeMethods(1, &amqpcodec.QueueDeclare{Queue: "q"}, consume, consume), amqpcodec.NotAllowed},
	}
	for name, c := range cases {
		r := b.openRawClient(nil, amqpcodec.ConnectionTuneOk{ChannelMax: 2})
		r.writeBytes(c.frames)
		if actual := readUntil[*amqpcodec.ConnectionClose](r); actual.ReplyCode != c.code {
			t.Errorf("%s: actual %+v, expected %v", name, actual, c.code)
		}
	}
	must.Equal(t, b.CountRefusals(monitor.RefusedProtocol)+b.CountRefusals(monitor.RefusedLimit), uint64(len(cases)))
}

func TestChannelErrorSkipsToCloseOk(t *testing.T) {
	r := startLoopbackBroker(t, Limits{MaxMessageSize: 1000}).openRawClient(nil, amqpcodec.ConnectionTuneOk{})
	large := encodePublish(1, "q", amqpcodec.Properties{}, strings.Repeat("x", 1001), maxFrameMax)
	r.writeBytes(large[:len(large)-1000]) // the header is enough
	must.Equal(t, readUntil[*amqpcodec.ChannelClose](r).ReplyCode, amqpcodec.PreconditionFailed)
	r.writeBytes(large[len(large)-1000:], encodeMethods(1, &amqpcodec.QueueDeclare{Queue: "q"}, &amqpcodec.ChannelClose{}, &amqpcodec.ChannelCloseOk{},
		&amqpcodec.ChannelOpen{}, &amqpcodec.QueueDeclare{Queue: "q", Passive: true}))
	r.expectMethods(&amqpcodec.ChannelCloseOk{}, &amqpcodec.ChannelOpenOk{})
	must.Equal(t, readUntil[*amqpcodec.ChannelClose](r).ReplyCode, amqpcodec.NotFound)
}

// encodePipelinedRequests returns requests whose replies wait for an fsync or a disk read,
// and content frames that interleave across channels.
func encodePipelinedRequests() []byte {
	first := encodePublish(1, "q", durableProperties, strings.Repeat("a", 5000), amqpcodec.MinFrameMax)
	return slices.Concat(
		encodeMethods(2, &amqpcodec.ChannelOpen{}),
		encodeMethods(1, &amqpcodec.QueueDeclare{Queue: "q", Durable: true}, &amqpcodec.QueueBind{Exchange: "amq.topic"}, &amqpcodec.ConfirmSelect{}),
		first[:18], encodePublish(2, "q", amqpcodec.Properties{}, "", amqpcodec.MinFrameMax), first[18:],
		encodeMethods(1, &amqpcodec.QueueDeclare{Passive: true}, &amqpcodec.BasicGet{NoAck: true}, &amqpcodec.QueuePurge{}, &amqpcodec.BasicGet{}, &amqpcodec.QueueDelete{}),
	)
}

func TestPipelinedInputWithAnyChunkSize(t *testing.T) {
	runWithFakeTime(t, Limits{}, func(_ *testing.T, b *fixture) {
		for _, size := range []int{1, 7, 100, 1 << 16} {
			r := b.openRawClient(nil, amqpcodec.ConnectionTuneOk{FrameMax: amqpcodec.MinFrameMax})
			for chunk := range slices.Chunk(encodePipelinedRequests(), size) {
				r.writeBytes(chunk)
				advanceTime(0)
			}
			r.expectMethods(&amqpcodec.ChannelOpenOk{}, &amqpcodec.QueueDeclareOk{Queue: "q"}, &amqpcodec.QueueBindOk{}, &amqpcodec.ConfirmSelectOk{},
				&amqpcodec.BasicAck{DeliveryTag: 1}, &amqpcodec.QueueDeclareOk{Queue: "q", MessageCount: 2},
				&amqpcodec.BasicGetOk{DeliveryTag: 1, RoutingKey: "q", MessageCount: 1}, &amqpcodec.QueuePurgeOk{MessageCount: 1},
				&amqpcodec.BasicGetEmpty{}, &amqpcodec.QueueDeleteOk{})
		}
	})
}

func TestUnreadRepliesPauseReading(t *testing.T) {
	runWithFakeTime(t, Limits{}, func(t *testing.T, b *fixture) {
		r := b.openRawClient(nil, amqpcodec.ConnectionTuneOk{})
		returned := (&amqpcodec.BasicPublish{Mandatory: true}).Append(nil, 1)
		returned = amqpcodec.AppendContent(returned, 1, nil, make([]byte, 1000), maxFrameMax)
		must.Do(r.conn.SetWriteDeadline(time.Now().Add(time.Second)))
		n, err := r.conn.Write(bytes.Repeat(returned, 10_000))
		if !errors.Is(err, os.ErrDeadlineExceeded) || n > 2<<20 {
			t.Fatalf("wrote %d bytes: %v", n, err)
		}
		for range n / len(returned) {
			must.Equal(t, readUntil[*amqpcodec.BasicReturn](r).ReplyCode, amqpcodec.NoRoute)
		}
	})
}

func TestPendingBytesAreBounded(t *testing.T) {
	runWithFakeTime(t, Limits{MaxPendingBytes: 100_000}, func(t *testing.T, b *fixture) {
		r := b.openRawClient(nil, amqpcodec.ConnectionTuneOk{})
		r.writeBytes(encodeMethods(2, &amqpcodec.ChannelOpen{}))
		for channel := range uint16(2) {
			frames := encodePublish(channel+1, "", amqpcodec.Properties{}, strings.Repeat("x", 140_000), 70_000+amqpcodec.Overhead)
			r.writeBytes(frames[:len(frames)-70_000-amqpcodec.Overhead])
		}
		start := time.Now()
		must.Equal(t, strings.Contains(readUntil[*amqpcodec.ChannelClose](r).ReplyText, "exceed 100000 bytes"), true)
		must.Equal(t, time.Since(start), 0)
		advanceTime(contentTimeout + maxTimeoutCheckInterval)
		must.Equal(t, strings.Contains(readUntil[*amqpcodec.ChannelClose](r).ReplyText, "content frame timeout"), true)

		c := b.newClient()
		must.Do(c.Tx())
		c.publishToQueue("q", strings.Repeat("x", 60_000), strings.Repeat("x", 60_000))
		c.expectClosed(amqpcodec.PreconditionFailed)
		must.Equal(t, b.server.pendingBytes.Load(), 0)
	})
}

func TestPendingBytesOfAllConnectionsAreBounded(t *testing.T) {
	runWithFakeTime(t, Limits{MaxTotalPendingBytes: 100_000}, func(t *testing.T, b *fixture) {
		small, large := b.newClient(), b.newClient()
		must.Do(small.Tx())
		must.Do(large.Tx())
		small.publishToQueue("q", strings.Repeat("x", 200_000))
		large.publishToQueue("q", strings.Repeat("x", guaranteedPendingBytes))
		large.expectClosed(amqpcodec.PreconditionFailed)

		// The alarm defers only publishes that have not started.
		r := b.openRawClient(nil, amqpcodec.ConnectionTuneOk{})
		frames := encodePublish(1, "", amqpcodec.Properties{}, strings.Repeat("x", 140_000), 70_000+amqpcodec.Overhead)
		half := len(frames) - 70_000 - amqpcodec.Overhead
		r.writeBytes(frames[:half])
		advanceTime(time.Second)
		b.Store.SetAlarm(store.AlarmMemory, true)
		r.writeBytes(frames[half:])
		must.Equal(t, strings.Contains(readUntil[*amqpcodec.ChannelClose](r).ReplyText, "broker-wide limit of 100000"), true)
		must.Do(small.TxCommit())
	})
}

// FuzzConnection sends arbitrary bytes after a login. The connection must close at the end
// of its input and leak no state.
func FuzzConnection(f *testing.F) {
	quorum := fieldtable.Table(nil).Append("x-queue-type", fieldtable.StringValue("quorum")).Append("x-dead-letter-exchange", fieldtable.StringValue("amq.fanout"))
	publish := encodePublish(1, "f", durableProperties, "body", maxFrameMax)
	f.Add(encodePipelinedRequests())
	f.Add(slices.Concat(
		encodeMethods(1, &amqpcodec.QueueDeclare{Queue: "f", Durable: true, Arguments: quorum}, &amqpcodec.BasicQos{PrefetchCount: 2}, &amqpcodec.BasicConsume{}),
		publish, publish, publish,
		encodeMethods(1, &amqpcodec.BasicNack{DeliveryTag: 1, Requeue: true}, &amqpcodec.TxSelect{}, &amqpcodec.BasicReject{DeliveryTag: 2}),
		publish, encodeMethods(1, &amqpcodec.TxCommit{}, &amqpcodec.BasicAck{Multiple: true}, &amqpcodec.TxRollback{}, &amqpcodec.BasicRecover{Requeue: true}, &amqpcodec.ChannelClose{}),
	))
	f.Add(encodeMethods(1, &amqpcodec.ExchangeDeclare{Exchange: "x", Type: "headers", AutoDelete: true}, &amqpcodec.ExchangeBind{Source: "x", Destination: "amq.topic"},
		&amqpcodec.BasicConsume{Queue: "amq.rabbitmq.reply-to", NoAck: true}, &amqpcodec.QueueDeclare{Exclusive: true}, &amqpcodec.ExchangeDelete{Exchange: "x"}))
	b := startLoopbackBroker(f, Limits{})
	f.Fuzz(func(t *testing.T, input []byte) {
		conn := must.Get(b.connect())
		defer conn.Close()
		must.Do(conn.SetDeadline(time.Now().Add(ioTimeout)))
		go func() { // a write error only means that the server closed the connection
			_, _ = conn.Write(append(encodeHandshake(nil, amqpcodec.ConnectionTuneOk{}), input...))
			_ = conn.(interface{ CloseWrite() error }).CloseWrite()
		}()
		out, err := io.ReadAll(conn)
		if errors.Is(err, os.ErrDeadlineExceeded) {
			t.Fatal("the connection is stuck")
		}
		for err == nil && len(out) > 0 {
			_, size, err := amqpcodec.Parse(out, maxFrameMax)
			if err != nil || size > len(out) {
				t.Fatalf("malformed output: %v", err)
			}
			out = out[size:]
		}
		must.Equal(t, len(b.vhosts.Connections()), 0)
		must.Equal(t, b.server.pendingBytes.Load(), 0)
		for _, q := range b.vhost().Queues() {
			if stats := q.Stats(); q.Exclusive || stats.Consumers != 0 || stats.Unacknowledged != 0 {
				t.Fatalf("%v still has %+v", q, stats)
			}
			_, _, err := b.vhost().Client(auth.Operator()).DeleteQueue(q.Name, false, false)
			must.Do(err)
		}
	})
}

func TestChannelMaxDoesNotLimitChannelNumber(t *testing.T) {
	r := startLoopbackBroker(t, Limits{}).openRawClient(nil, amqpcodec.ConnectionTuneOk{ChannelMax: 2})
	r.writeBytes(encodeMethods(65535, &amqpcodec.ChannelOpen{}))
	r.expectMethods(&amqpcodec.ChannelOpenOk{})
}
