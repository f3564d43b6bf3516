package amqp

import (
	"errors"
	"io"
	"net"
	"reflect"
	"slices"
	"time"

	"github.com/wrenmq/wrenmq/internal/codec/amqpcodec"
	"github.com/wrenmq/wrenmq/internal/fieldtable"
	"github.com/wrenmq/wrenmq/internal/must"
)

// rawClient sends and receives individual frames.
type rawClient struct {
	*fixture
	conn       net.Conn
	in, buffer []byte
}

func (b *fixture) newRawClient() *rawClient {
	r := &rawClient{fixture: b, conn: must.Get(b.connect()), buffer: make([]byte, 2*maxFrameMax)}
	b.t.Cleanup(func() { r.conn.Close() })
	return r
}

func newGuestLogin(properties fieldtable.Table) *amqpcodec.ConnectionStartOk {
	return &amqpcodec.ConnectionStartOk{ClientProperties: properties, Mechanism: "PLAIN", Response: "\x00guest\x00guest", Locale: "en_US"}
}

func encodeMethods(channel uint16, list ...amqpcodec.Method) (out []byte) {
	for _, m := range list {
		out = amqpcodec.AppendMethod(out, channel, m)
	}
	return out
}

func encodeHandshake(properties fieldtable.Table, tune amqpcodec.ConnectionTuneOk) []byte {
	return slices.Concat([]byte(amqpcodec.ProtocolHeader),
		encodeMethods(0, newGuestLogin(properties), &tune, &amqpcodec.ConnectionOpen{VirtualHost: "/"}), encodeMethods(1, &amqpcodec.ChannelOpen{}))
}

// openRawClient returns a rawClient with channel 1 open.
func (b *fixture) openRawClient(properties fieldtable.Table, tune amqpcodec.ConnectionTuneOk) *rawClient {
	r := b.newRawClient()
	r.writeBytes(encodeHandshake(properties, tune))
	readUntil[*amqpcodec.ChannelOpenOk](r)
	return r
}

func (r *rawClient) writeBytes(parts ...[]byte) { must.Get(r.conn.Write(slices.Concat(parts...))) }

func encodePublish(channel uint16, key string, p amqpcodec.Properties, body string, frameMax int) []byte {
	out := (&amqpcodec.BasicPublish{RoutingKey: []byte(key)}).Append(nil, channel)
	return amqpcodec.AppendContent(out, channel, p.Append(nil), []byte(body), frameMax)
}

var durableProperties = amqpcodec.Properties{Flags: amqpcodec.HasDeliveryMode, DeliveryMode: amqpcodec.Persistent}

func (r *rawClient) readFrame() (amqpcodec.Frame, error) {
	for {
		f, size, err := amqpcodec.Parse(r.in, maxFrameMax)
		must.Do(err)
		if size <= len(r.in) {
			r.in = r.in[size:]
			return f, nil
		}
		must.Do(r.conn.SetReadDeadline(time.Now().Add(ioTimeout)))
		retained := copy(r.buffer, r.in)
		n, err := r.conn.Read(r.buffer[retained:])
		r.in = r.buffer[:retained+n]
		if err != nil {
			return f, err
		}
	}
}

// readMethod returns the next method, skipping content and heartbeat frames.
func (r *rawClient) readMethod() amqpcodec.Method {
	for {
		if f := must.Get(r.readFrame()); f.Type == amqpcodec.TypeMethod {
			return must.Get(amqpcodec.DecodeMethod(f.Payload))
		}
	}
}

func (r *rawClient) expectMethods(list ...amqpcodec.Method) {
	r.t.Helper()
	for _, m := range list {
		if actual := r.readMethod(); !reflect.DeepEqual(actual, m) {
			r.t.Fatalf("actual %T%+v, expected %T%+v", actual, actual, m, m)
		}
	}
}

// readUntil discards methods until it reads one of type M.
func readUntil[M amqpcodec.Method](r *rawClient) M {
	for {
		if m, ok := r.readMethod().(M); ok {
			return m
		}
	}
}

func (r *rawClient) expectEOF() {
	r.t.Helper()
	for {
		if _, err := r.readFrame(); errors.Is(err, io.EOF) {
			return
		} else if err != nil {
			r.t.Fatal(err)
		}
	}
}
