package amqpcodec

import (
	"bytes"
	"math/rand/v2"
	"reflect"
	"strings"
	"testing"

	"github.com/wrenmq/wrenmq/internal/fieldtable"
)

type methodCase struct {
	name          string
	class, method byte
	arguments     string
	value         Method
}

func (c methodCase) payload() string { return string([]byte{0, c.class, 0, c.method}) + c.arguments }

const (
	encodedTicket    = "\x00\x00"
	encodedTag       = "\x01\x00\x00\x00\x00\x00\x00\x07"
	testTag          = 1<<56 | 7
	testArguments    = "\x01kt\x01"
	encodedArguments = "\x00\x00\x00\x04" + testArguments
)

var methodCases = []methodCase{
	{"connection.start", 10, 10, "\x00\x09" + encodedArguments + encodeLongString("PLAIN") + encodeLongString("en_US"), &ConnectionStart{0, 9, fieldtable.Table(testArguments), "PLAIN", "en_US"}},
	{"connection.start-ok", 10, 11, encodedArguments + "\x05PLAIN" + encodeLongString("\x00u\x00p") + "\x02en", &ConnectionStartOk{fieldtable.Table(testArguments), "PLAIN", "\x00u\x00p", "en"}},
	{"connection.secure", 10, 20, encodeLongString("c"), &ConnectionSecure{"c"}},
	{"connection.secure-ok", 10, 21, encodeLongString("r"), &ConnectionSecureOk{"r"}},
	{"connection.tune", 10, 30, "\x07\xFF\x00\x02\x00\x00\x00\x3C", &ConnectionTune{2047, 131072, 60}},
	{"connection.tune-ok", 10, 31, "\x00\x01\x00\x00\x10\x00\x00\x00", &ConnectionTuneOk{1, 4096, 0}},
	{"connection.open", 10, 40, "\x01/\x00\x00", &ConnectionOpen{"/"}},
	{"connection.open-ok", 10, 41, "\x00", &ConnectionOpenOk{}},
	{"connection.close", 10, 50, "\x02\x1C\x02no\x00\x3C\x00\x28", &ConnectionClose{NotImplemented, "no", IDBasicPublish}},
	{"connection.close-ok", 10, 51, "", &ConnectionCloseOk{}},
	{"connection.blocked", 10, 60, "\x04disk", &ConnectionBlocked{"disk"}},
	{"connection.unblocked", 10, 61, "", &ConnectionUnblocked{}},
	{"connection.update-secret", 10, 70, encodeLongString("s") + "\x01r", &ConnectionUpdateSecret{"s", "r"}},
	{"connection.update-secret-ok", 10, 71, "", &ConnectionUpdateSecretOk{}},
	{"channel.open", 20, 10, "\x00", &ChannelOpen{}},
	{"channel.open-ok", 20, 11, encodeLongString(""), &ChannelOpenOk{}},
	{"channel.flow", 20, 20, "\x01", &ChannelFlow{true}},
	{"channel.flow-ok", 20, 21, "\x00", &ChannelFlowOk{}},
	{"channel.close", 20, 40, "\x01\x96\x03tag\x00\x3C\x00\x50", &ChannelClose{PreconditionFailed, "tag", IDBasicAck}},
	{"channel.close-ok", 20, 41, "", &ChannelCloseOk{}},
	{"exchange.declare", 40, 10, encodedTicket + "\x01x\x05topic\x0A" + encodedArguments, &ExchangeDeclare{Exchange: "x", Type: "topic", Durable: true, Internal: true, Arguments: fieldtable.Table(testArguments)}},
	{"exchange.declare", 40, 10, encodedTicket + "\x00\x00\x13" + encodeLongString(""), &ExchangeDeclare{Passive: true, Durable: true, NoWait: true}},
	{"exchange.declare-ok", 40, 11, "", &ExchangeDeclareOk{}},
	{"exchange.delete", 40, 20, encodedTicket + "\x01x\x01", &ExchangeDelete{Exchange: "x", IfUnused: true}},
	{"exchange.delete-ok", 40, 21, "", &ExchangeDeleteOk{}},
	{"exchange.bind", 40, 30, encodedTicket + "\x01d\x01s\x01k\x01" + encodedArguments, &ExchangeBind{Destination: "d", Source: "s", RoutingKey: "k", NoWait: true, Arguments: fieldtable.Table(testArguments)}},
	{"exchange.bind-ok", 40, 31, "", &ExchangeBindOk{}},
	{"exchange.unbind", 40, 40, encodedTicket + "\x01d\x01s\x01k\x00" + encodeLongString(""), &ExchangeUnbind{Destination: "d", Source: "s", RoutingKey: "k"}},
	{"exchange.unbind-ok", 40, 51, "", &ExchangeUnbindOk{}},
	{"queue.declare", 50, 10, encodedTicket + "\x01q\x06" + encodedArguments, &QueueDeclare{Queue: "q", Durable: true, Exclusive: true, Arguments: fieldtable.Table(testArguments)}},
	{"queue.declare", 50, 10, encodedTicket + "\x00\x0B" + encodeLongString(""), &QueueDeclare{Passive: true, Durable: true, AutoDelete: true}},
	{"queue.declare-ok", 50, 11, "\x01q\x00\x00\x01\x00\x00\x00\x00\x02", &QueueDeclareOk{Queue: "q", MessageCount: 256, ConsumerCount: 2}},
	{"queue.bind", 50, 20, encodedTicket + "\x01q\x01x\x01k\x00" + encodedArguments, &QueueBind{Queue: "q", Exchange: "x", RoutingKey: "k", Arguments: fieldtable.Table(testArguments)}},
	{"queue.bind-ok", 50, 21, "", &QueueBindOk{}},
	{"queue.purge", 50, 30, encodedTicket + "\x01q\x01", &QueuePurge{"q", true}},
	{"queue.purge-ok", 50, 31, "\x00\x00\x00\x03", &QueuePurgeOk{3}},
	{"queue.delete", 50, 40, encodedTicket + "\x01q\x02", &QueueDelete{Queue: "q", IfEmpty: true}},
	{"queue.delete", 50, 40, encodedTicket + "\x01q\x04", &QueueDelete{Queue: "q", NoWait: true}},
	{"queue.delete-ok", 50, 41, "\x00\x00\x00\x04", &QueueDeleteOk{4}},
	{"queue.unbind", 50, 50, encodedTicket + "\x01q\x01x\x01k" + encodedArguments, &QueueUnbind{Queue: "q", Exchange: "x", RoutingKey: "k", Arguments: fieldtable.Table(testArguments)}},
	{"queue.unbind-ok", 50, 51, "", &QueueUnbindOk{}},
	{"basic.qos", 60, 10, "\x00\x00\x00\x01\x03\xE8\x01", &BasicQos{1, 1000, true}},
	{"basic.qos-ok", 60, 11, "", &BasicQosOk{}},
	{"basic.consume", 60, 20, encodedTicket + "\x01q\x01c\x06" + encodedArguments, &BasicConsume{Queue: "q", ConsumerTag: "c", NoAck: true, Exclusive: true, Arguments: fieldtable.Table(testArguments)}},
	{"basic.consume", 60, 20, encodedTicket + "\x00\x00\x03" + encodeLongString(""), &BasicConsume{NoLocal: true, NoAck: true}},
	{"basic.consume-ok", 60, 21, "\x01c", &BasicConsumeOk{"c"}},
	{"basic.cancel", 60, 30, "\x01c\x01", &BasicCancel{"c", true}},
	{"basic.cancel-ok", 60, 31, "\x01c", &BasicCancelOk{"c"}},
	{"basic.publish", 60, 40, encodedTicket + "\x01x\x01k\x01", &BasicPublish{Exchange: []byte("x"), RoutingKey: []byte("k"), Mandatory: true}},
	{"basic.return", 60, 50, "\x01\x38\x08NO_ROUTE\x01x\x01k", &BasicReturn{ReplyCode: NoRoute, ReplyText: "NO_ROUTE", Exchange: "x", RoutingKey: "k"}},
	{"basic.deliver", 60, 60, "\x01c" + encodedTag + "\x01\x01x\x01k", &BasicDeliver{[]byte("c"), testTag, true, []byte("x"), []byte("k")}},
	{"basic.get", 60, 70, encodedTicket + "\x01q\x01", &BasicGet{"q", true}},
	{"basic.get-ok", 60, 71, encodedTag + "\x01\x01x\x01k\x00\x00\x00\x09", &BasicGetOk{testTag, true, "x", "k", 9}},
	{"basic.get-empty", 60, 72, "\x00", &BasicGetEmpty{}},
	{"basic.ack", 60, 80, encodedTag + "\x01", &BasicAck{testTag, true}},
	{"basic.reject", 60, 90, encodedTag + "\x01", &BasicReject{testTag, true}},
	{"basic.recover-async", 60, 100, "\x01", &BasicRecoverAsync{true}},
	{"basic.recover", 60, 110, "\x01", &BasicRecover{true}},
	{"basic.recover-ok", 60, 111, "", &BasicRecoverOk{}},
	{"basic.nack", 60, 120, encodedTag + "\x02", &BasicNack{DeliveryTag: testTag, Requeue: true}},
	{"confirm.select", 85, 10, "\x01", &ConfirmSelect{true}},
	{"confirm.select-ok", 85, 11, "", &ConfirmSelectOk{}},
	{"tx.select", 90, 10, "", &TxSelect{}},
	{"tx.select-ok", 90, 11, "", &TxSelectOk{}},
	{"tx.commit", 90, 20, "", &TxCommit{}},
	{"tx.commit-ok", 90, 21, "", &TxCommitOk{}},
	{"tx.rollback", 90, 30, "", &TxRollback{}},
	{"tx.rollback-ok", 90, 31, "", &TxRollbackOk{}},
}

func TestMethodsEncodeAndDecode(t *testing.T) {
	covered := map[MethodID]bool{}
	for _, c := range methodCases {
		t.Run(c.name, func(t *testing.T) {
			payload := []byte(c.payload())
			id := IDOf(c.value)
			covered[id] = true
			if id.String() != c.name || id.Class() != uint16(c.class) {
				t.Errorf("id is %v of class %d", id, id.Class())
			}
			expected := append([]byte("before"), encodeFrame(TypeMethod, c.payload())...)
			if actual := AppendMethod([]byte("before"), testChannel, c.value); !bytes.Equal(actual, expected) {
				t.Errorf("encodes as %q, expected %q", actual, expected)
			}
			if actual, err := DecodeMethod(payload); err != nil || !reflect.DeepEqual(actual, c.value) {
				t.Errorf("decodes as %+v, %v", actual, err)
			}
			for length := range payload {
				_, err := DecodeMethod(payload[:length])
				expectError(t, err, FrameError, "frame")
			}
			_, err := DecodeMethod(append(payload, 0))
			expectError(t, err, FrameError, c.name)
		})
	}
	if len(covered) != len(methodsByID) {
		t.Errorf("the table covers %d of %d methods", len(covered), len(methodsByID))
	}
}

func TestDecodeMethodRejectsMalformedInput(t *testing.T) {
	_, err := DecodeMethod([]byte{0, 30, 0, 10})
	expectError(t, err, NotImplemented, "method 30.10")
	_, err = DecodeMethod([]byte("\x00\x32\x00\x0A" + encodedTicket + "\x01q\x00" + encodeLongString("\x03ttl?")))
	expectError(t, err, SyntaxError, `"ttl"`)
}

func TestReservedFieldsAreIgnored(t *testing.T) {
	actual, err := DecodeMethod([]byte("\x00\x0A\x00\x28\x01/\x04caps\x01")) // pika sets the last bit
	if err != nil || !reflect.DeepEqual(actual, &ConnectionOpen{"/"}) {
		t.Errorf("actual %+v, %v", actual, err)
	}
}

func TestShortStringIsTruncatedAtRuneBoundary(t *testing.T) {
	for text, expected := range map[string]int{
		strings.Repeat("a", 255):    255,
		strings.Repeat("a", 256):    255,
		strings.Repeat("é", 200):    254,
		strings.Repeat("🐦", 100):    252,
		strings.Repeat("\x80", 300): 252,
	} {
		encoded := AppendMethod(nil, 0, &ConnectionBlocked{text})
		actual, err := DecodeMethod(encoded[HeaderSize : len(encoded)-1])
		if err != nil || actual.(*ConnectionBlocked).Reason != text[:expected] {
			t.Errorf("%.8q: actual %+v, %v, expected %d bytes", text, actual, err, expected)
		}
	}
}

func expectRoundTrip(t *testing.T, m Method) {
	t.Helper()
	encoded := AppendMethod(nil, 1, m)
	f, size, err := Parse(encoded, len(encoded))
	if err != nil || size != len(encoded) {
		t.Fatalf("%+v: frame of %d bytes parses as %d, %v", m, len(encoded), size, err)
	}
	if actual, err := DecodeMethod(f.Payload); err != nil || !reflect.DeepEqual(actual, m) {
		t.Fatalf("%+v round-tripped as %+v, %v", m, actual, err)
	}
}

// randomizeFields fills every field of the struct that target points to.
func randomizeFields(rng *rand.Rand, target any) {
	for _, field := range reflect.ValueOf(target).Elem().Fields() {
		switch field.Interface().(type) {
		case bool:
			field.SetBool(rng.IntN(2) == 0)
		case string:
			field.SetString(string(randomBytes(rng)))
		case []byte:
			field.SetBytes(randomBytes(rng))
		case fieldtable.Table:
			table, _ := fieldtable.TableFromMap(map[string]any{
				string(randomBytes(rng)): []any{rng.Int64(), randomBytes(rng)}, "nested": map[string]any{"key": string(randomBytes(rng))},
			})
			field.SetBytes(table)
		default:
			field.SetUint(rng.Uint64())
		}
	}
}

func randomBytes(rng *rand.Rand) []byte {
	b := make([]byte, rng.IntN(fieldtable.MaxShortString+1))
	for i := range b {
		b[i] = byte(rng.Uint32())
	}
	return b
}

func TestRandomMethodsRoundTrip(t *testing.T) {
	rng := rand.New(rand.NewPCG(1, 1))
	for _, c := range methodCases {
		for range 50 {
			m := reflect.New(reflect.TypeOf(c.value).Elem()).Interface().(Method)
			randomizeFields(rng, m)
			expectRoundTrip(t, m)
		}
	}
}
