package amqpcodec

import (
	"errors"
	"maps"
	"slices"
	"testing"

	"github.com/wrenmq/wrenmq/internal/fieldtable"
)

// buildHotPathSteps returns the operations that run for every message.
func buildHotPathSteps() map[string]func() error {
	const frameMax = 131072
	var (
		buf      = make([]byte, 0, 4096)
		key      = []byte("site.3.dev.000123.temp")
		body     = make([]byte, 64)
		clientID = "a-client-id-that-is-longer-than-any-buffer-on-the-stack"
		headers  = fieldtable.Table{}.Append("x-mqtt-client-id", fieldtable.StringValue(clientID)).Append("n", fieldtable.IntValue(1))
		props    = Properties{Flags: HasDeliveryMode | HasHeaders | HasMessageID | HasTimestamp, Headers: headers, MessageID: key}
		block    = props.Append(nil)
		publish  = BasicPublish{Exchange: []byte("amq.topic"), RoutingKey: key}
		deliver  = BasicDeliver{ConsumerTag: []byte("ctag-1"), Exchange: publish.Exchange, RoutingKey: key}
	)
	published := AppendContent(publish.Append(nil, 1), 1, block, body, frameMax)
	delivered := AppendContent(deliver.Append(nil, 1), 1, block, body, frameMax)
	read := func(encoded []byte, decode func([]byte) error) error {
		method, n, _ := Parse(encoded, frameMax)
		header, m, _ := Parse(encoded[n:], frameMax)
		_, _, _ = Parse(encoded[n+m:], frameMax)
		if _, _, err := DecodeContentHeader(header.Payload); err != nil {
			return err
		}
		return decode(method.Payload)
	}
	return map[string]func() error{
		"read publish": func() error { return read(published, new(BasicPublish).Decode) },
		"read deliver": func() error { return read(delivered, new(BasicDeliver).Decode) },
		"write publish": func() error {
			buf = AppendContent(publish.Append(buf[:0], 1), 1, nil, body, frameMax)
			return nil
		},
		"write deliver": func() error {
			buf = AppendContent(deliver.Append(buf[:0], 1), 1, block, body, frameMax)
			return nil
		},
		"ack, nack and reject both ways": func() error {
			ack, nack, reject := BasicAck{}, BasicNack{}, BasicReject{}
			return errors.Join(
				ack.Decode(ack.Append(buf[:0], 1)[HeaderSize:][:settlementSize]),
				nack.Decode(nack.Append(buf[:0], 1)[HeaderSize:][:settlementSize]),
				reject.Decode(reject.Append(buf[:0], 1)[HeaderSize:][:settlementSize]))
		},
		"validate properties": func() error { return validateProperties(block) },
		"write properties": func() error {
			buf = props.Append(buf[:0])
			return nil
		},
		"write headers": func() error {
			buf = fieldtable.Table(buf[:0]).AppendWithout(headers, "n", clientID).Append("id", fieldtable.StringValue(clientID))
			return nil
		},
		"look up a header": func() error {
			if v, _ := headers.Get("n"); !v.Equal(fieldtable.IntValue(1)) {
				return errors.New("header not found")
			}
			return nil
		},
	}
}

func TestHotPathsAllocateNothing(t *testing.T) {
	for name, step := range buildHotPathSteps() {
		var err error
		if allocs := testing.AllocsPerRun(100, func() { err = step() }); allocs != 0 || err != nil {
			t.Errorf("%s: %v allocations, error %v", name, allocs, err)
		}
	}
}

func BenchmarkHotPaths(b *testing.B) {
	steps := buildHotPathSteps()
	for _, name := range slices.Sorted(maps.Keys(steps)) {
		b.Run(name, func(b *testing.B) {
			b.ReportAllocs()
			for step := steps[name]; b.Loop(); {
				_ = step()
			}
		})
	}
}
