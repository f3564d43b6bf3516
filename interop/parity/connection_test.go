//go:build interop

package parity

import (
	"bytes"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/wrenmq/wrenmq/internal/codec/amqpcodec"
	"github.com/wrenmq/wrenmq/internal/fieldtable"
	"github.com/wrenmq/wrenmq/internal/must"
)

var connectionScenarios = []scenario{
	observeHandshake,
	observeLogins,
	observeWrongPassword,
	observeTuning,
	observeHeartbeatTimeout,
	observeFramingErrors,
	observeMessageProperties,
	observeLargeBodies,
}

func observeHandshake(c *client) {
	start := expectMethod[*amqpcodec.ConnectionStart](c.sendProtocolHeader(amqpcodec.ProtocolHeader))
	properties := start.ServerProperties.Map()
	c.record("version", start.VersionMajor, start.VersionMinor)
	c.record("properties", slices.Sorted(maps.Keys(properties)))
	c.record("product", properties["product"])
	c.record("capabilities", properties["capabilities"])
	c.record("mechanisms", slices.Sorted(strings.FieldsSeq(start.Mechanisms)))
	c.record("locales", start.Locales)
	c.record("tune", *expectMethod[*amqpcodec.ConnectionTune](c.startLogin("PLAIN", "\x00guest\x00guest")))

	reply := make([]byte, len(amqpcodec.ProtocolHeader))
	must.NoError(c.t, extractError(io.ReadFull(c.sendProtocolHeader("AMQP\x00\x00\x07\x07").conn, reply)))
	c.record("unknown version", reply)
}

func observeLogins(c *client) {
	amqplain := fieldtable.Table{}.Append("LOGIN", fieldtable.StringValue("guest")).Append("PASSWORD", fieldtable.StringValue("guest"))
	c.record("AMQPLAIN", c.startLogin("AMQPLAIN", string(amqplain)).readReply())
	c.record("ANONYMOUS", c.startLogin("ANONYMOUS", "").readReply())
	c.record("PLAIN with an identity", c.startLogin("PLAIN", "guest\x00guest\x00guest").readReply())
	c.record("unknown vhost", c.tuneAndOpen(amqpcodec.ConnectionTuneOk{ChannelMax: 1, FrameMax: 8192}, "absent").readReply())
}

func observeWrongPassword(c *client) {
	c.record("answer", c.startLogin("PLAIN", "\x00guest\x00wrong").readReply())
}

func observeTuning(c *client) {
	for _, frameMax := range []uint32{4096, 8192} {
		c.record(fmt.Sprint("frame_max ", frameMax), c.tuneAndOpen(amqpcodec.ConnectionTuneOk{ChannelMax: 1, FrameMax: frameMax}, "/").readReply())
	}
	r := c.tuneAndOpen(amqpcodec.ConnectionTuneOk{ChannelMax: 1, FrameMax: 8192}, "/")
	r.sendMethod(1, &amqpcodec.ChannelOpen{})
	r.sendMethod(2, &amqpcodec.ChannelOpen{})
	expectMethod[*amqpcodec.ConnectionOpenOk](r)
	reply := r.readReply()
	if reply == "channel.open-ok" { // The connection.close may arrive before or after channel.open-ok.
		reply = r.readReply()
	}
	c.record("more channels than channel_max", reply)
}

func observeHeartbeatTimeout(c *client) {
	r := c.tuneAndOpen(amqpcodec.ConnectionTuneOk{ChannelMax: 1, FrameMax: 8192, Heartbeat: 1}, "/")
	expectMethod[*amqpcodec.ConnectionOpenOk](r)
	startTime := time.Now()
	f, _ := r.readFrame()
	c.record("is sent heartbeats", f.Type == amqpcodec.TypeHeartbeat)
	c.record("in the end", r.readReply())
	c.record("outlives one interval", time.Since(startTime) > time.Second)
}

func observeFramingErrors(c *client) {
	encodePublish := func() []byte { return (&amqpcodec.BasicPublish{}).Append(nil, 1) }
	appendQos := func(dst []byte, channel uint16) []byte {
		return amqpcodec.AppendMethod(dst, channel, &amqpcodec.BasicQos{})
	}
	badEnd := appendQos(nil, 1)
	badEnd[len(badEnd)-1] = 0
	for label, input := range map[string][]byte{
		"channel that is not open":    appendQos(nil, 2),
		"channel opened twice":        amqpcodec.AppendMethod(nil, 1, &amqpcodec.ChannelOpen{}),
		"heartbeat on a channel":      {byte(amqpcodec.TypeHeartbeat), 0, 1, 0, 0, 0, 0, 0xce},
		"channel method on channel 0": appendQos(nil, 0),
		"unknown method":              {byte(amqpcodec.TypeMethod), 0, 1, 0, 0, 0, 4, 0, 60, 0, 99, 0xce},
		"channel above channel_max":   amqpcodec.AppendMethod(nil, 11, &amqpcodec.ChannelOpen{}),
		"content without a method":    amqpcodec.AppendContent(nil, 1, nil, []byte("x"), defaultFrameMax),
		"method in place of content":  appendQos(encodePublish(), 1),
		"bad frame end":               badEnd,
		"frame above frame_max":       amqpcodec.AppendContent(encodePublish(), 1, nil, make([]byte, defaultFrameMax+100), 2*defaultFrameMax),
	} {
		r := c.openRawConn()
		r.writeBytes(input)
		c.record(label, r.readReply())
	}
}

func observeMessageProperties(c *client) {
	for _, typeName := range []string{"classic", "quorum"} {
		q := c.declareQueue(typeName, table{"x-queue-type": typeName})
		c.publish("", q, amqp.Publishing{
			ContentType: "text/plain", ContentEncoding: "gzip", DeliveryMode: 2, Priority: 3, CorrelationId: "c",
			ReplyTo: "r", Expiration: "60000", MessageId: "m", Timestamp: time.Unix(1e9, 0), Type: "t", UserId: "guest", AppId: "a",
			Headers: table{
				"bool": true, "int8": int8(-1), "uint8": uint8(200), "int16": int16(-2), "uint16": uint16(60000),
				"int32": int32(-3), "uint32": uint32(4e9), "int64": int64(-1 << 40), "float": float32(1.5), "double": 2.5,
				"decimal": amqp.Decimal{Scale: 2, Value: 314}, "string": "é", "bytes": []byte{0, 255}, "time": time.Unix(1e9, 0),
				"void": nil, "array": []any{"a", int32(1), []any{}}, "table": table{"inner": table{"k": "v"}},
			},
		})
		c.recordMessage(typeName+" with all", c.drainQueue(q, 1)[0])
		c.publish("", q, newTextMessage(""))
		c.recordMessage(typeName+" with none", c.drainQueue(q, 1)[0])
	}
}

func observeLargeBodies(c *client) {
	q := c.declareQueue("q", nil)
	conn, err := c.openConnection(amqp.Config{FrameSize: 8192})
	must.NoError(c.t, err)
	smallFrameChannel := c.openChannelOn(conn)
	for _, size := range []int{8184, 8185, defaultFrameMax, 16 << 20} {
		body := bytes.Repeat([]byte("0123456"), size/7+1)[:size]
		acked := c.publish("", q, amqp.Publishing{Body: body, DeliveryMode: amqp.Persistent})
		d := c.getMessage(smallFrameChannel, q)
		must.NoError(c.t, d.Ack(false))
		c.record(fmt.Sprint(size, " bytes"), acked, bytes.Equal(d.Body, body))
	}
}
