package amqpcodec

import (
	"encoding/binary"
	"fmt"
	"reflect"
)

// Method is a pointer to one of this package's method structs, such as [*QueueDeclare].
type Method interface{ fields(*fieldCodec) }

// MethodID is a class id in the upper half and a method id in the lower.
type MethodID uint32

const classBasic = 60

// The methods that have their own Decode and Append.
const (
	IDBasicPublish MethodID = classBasic<<16 | 40
	IDBasicDeliver MethodID = classBasic<<16 | 60
	IDBasicAck     MethodID = classBasic<<16 | 80
	IDBasicReject  MethodID = classBasic<<16 | 90
	IDBasicNack    MethodID = classBasic<<16 | 120
)

const methodIDSize = 4

// Class returns the class id, such as 10 for the methods of a connection.
func (id MethodID) Class() uint16 { return uint16(id >> 16) }

// String returns the method's name, such as queue.declare-ok.
func (id MethodID) String() string {
	if def, ok := methodsByID[id]; ok {
		return def.name
	}
	return fmt.Sprintf("method %d.%d", id.Class(), uint16(id))
}

// IDOf returns the id of m.
func IDOf(m Method) MethodID { return idsByType[reflect.TypeOf(m).Elem()] }

// MethodID returns the id that a method frame begins with, or 0 if it is too short for one.
func (f Frame) MethodID() MethodID {
	if len(f.Payload) < methodIDSize {
		return 0
	}
	return MethodID(binary.BigEndian.Uint32(f.Payload))
}

// DecodeMethod decodes the payload of a method frame and validates its tables.
// An absent or empty table is nil.
func DecodeMethod(payload []byte) (Method, error) {
	if len(payload) < methodIDSize {
		return nil, Errorf(FrameError, "method frame of %d bytes has no method id", len(payload))
	}
	id := Frame{Payload: payload}.MethodID()
	def, ok := methodsByID[id]
	if !ok {
		return nil, Errorf(NotImplemented, "unknown %v", id)
	}
	m := reflect.New(def.goType).Interface().(Method)
	c := fieldCodec{buf: payload[methodIDSize:], isDecoding: true}
	if hot, ok := m.(hotPathMethod); ok {
		c.buf, c.err = nil, hot.Decode(payload)
	}
	m.fields(&c)
	if c.isTruncated || len(c.buf) > 0 {
		return nil, newArgumentSizeError(id)
	}
	if c.err != nil {
		return nil, c.err
	}
	return m, nil
}

// AppendMethod appends m as one frame.
func AppendMethod(dst []byte, channel uint16, m Method) []byte {
	if hot, ok := m.(hotPathMethod); ok {
		return hot.Append(dst, channel)
	}
	c := fieldCodec{buf: beginMethod(dst, channel, IDOf(m))}
	m.fields(&c)
	return endFrame(c.buf, len(dst))
}

func beginMethod(dst []byte, channel uint16, id MethodID) []byte {
	return append(dst, byte(TypeMethod), byte(channel>>8), byte(channel), 0, 0, 0, 0,
		byte(id>>24), byte(id>>16), byte(id>>8), byte(id))
}

func newArgumentSizeError(id MethodID) error {
	return Errorf(FrameError, "the arguments of %v do not match the size of its frame", id)
}

type methodDefinition struct {
	id     MethodID
	name   string
	goType reflect.Type
}

func defineMethod[T any](class, method MethodID, name string) methodDefinition {
	return methodDefinition{class<<16 | method, name, reflect.TypeFor[T]()}
}

func indexMethods(defs ...methodDefinition) (map[MethodID]methodDefinition, map[reflect.Type]MethodID) {
	byID, byType := map[MethodID]methodDefinition{}, map[reflect.Type]MethodID{}
	for _, def := range defs {
		byID[def.id], byType[def.goType] = def, def.id
	}
	return byID, byType
}

var methodsByID, idsByType = indexMethods(
	defineMethod[ConnectionStart](10, 10, "connection.start"),
	defineMethod[ConnectionStartOk](10, 11, "connection.start-ok"),
	defineMethod[ConnectionSecure](10, 20, "connection.secure"),
	defineMethod[ConnectionSecureOk](10, 21, "connection.secure-ok"),
	defineMethod[ConnectionTune](10, 30, "connection.tune"),
	defineMethod[ConnectionTuneOk](10, 31, "connection.tune-ok"),
	defineMethod[ConnectionOpen](10, 40, "connection.open"),
	defineMethod[ConnectionOpenOk](10, 41, "connection.open-ok"),
	defineMethod[ConnectionClose](10, 50, "connection.close"),
	defineMethod[ConnectionCloseOk](10, 51, "connection.close-ok"),
	defineMethod[ConnectionBlocked](10, 60, "connection.blocked"),
	defineMethod[ConnectionUnblocked](10, 61, "connection.unblocked"),
	defineMethod[ConnectionUpdateSecret](10, 70, "connection.update-secret"),
	defineMethod[ConnectionUpdateSecretOk](10, 71, "connection.update-secret-ok"),
	defineMethod[ChannelOpen](20, 10, "channel.open"),
	defineMethod[ChannelOpenOk](20, 11, "channel.open-ok"),
	defineMethod[ChannelFlow](20, 20, "channel.flow"),
	defineMethod[ChannelFlowOk](20, 21, "channel.flow-ok"),
	defineMethod[ChannelClose](20, 40, "channel.close"),
	defineMethod[ChannelCloseOk](20, 41, "channel.close-ok"),
	defineMethod[ExchangeDeclare](40, 10, "exchange.declare"),
	defineMethod[ExchangeDeclareOk](40, 11, "exchange.declare-ok"),
	defineMethod[ExchangeDelete](40, 20, "exchange.delete"),
	defineMethod[ExchangeDeleteOk](40, 21, "exchange.delete-ok"),
	defineMethod[ExchangeBind](40, 30, "exchange.bind"),
	defineMethod[ExchangeBindOk](40, 31, "exchange.bind-ok"),
	defineMethod[ExchangeUnbind](40, 40, "exchange.unbind"),
	defineMethod[ExchangeUnbindOk](40, 51, "exchange.unbind-ok"),
	defineMethod[QueueDeclare](50, 10, "queue.declare"),
	defineMethod[QueueDeclareOk](50, 11, "queue.declare-ok"),
	defineMethod[QueueBind](50, 20, "queue.bind"),
	defineMethod[QueueBindOk](50, 21, "queue.bind-ok"),
	defineMethod[QueuePurge](50, 30, "queue.purge"),
	defineMethod[QueuePurgeOk](50, 31, "queue.purge-ok"),
	defineMethod[QueueDelete](50, 40, "queue.delete"),
	defineMethod[QueueDeleteOk](50, 41, "queue.delete-ok"),
	defineMethod[QueueUnbind](50, 50, "queue.unbind"),
	defineMethod[QueueUnbindOk](50, 51, "queue.unbind-ok"),
	defineMethod[BasicQos](60, 10, "basic.qos"),
	defineMethod[BasicQosOk](60, 11, "basic.qos-ok"),
	defineMethod[BasicConsume](60, 20, "basic.consume"),
	defineMethod[BasicConsumeOk](60, 21, "basic.consume-ok"),
	defineMethod[BasicCancel](60, 30, "basic.cancel"),
	defineMethod[BasicCancelOk](60, 31, "basic.cancel-ok"),
	defineMethod[BasicPublish](60, 40, "basic.publish"),
	defineMethod[BasicReturn](60, 50, "basic.return"),
	defineMethod[BasicDeliver](60, 60, "basic.deliver"),
	defineMethod[BasicGet](60, 70, "basic.get"),
	defineMethod[BasicGetOk](60, 71, "basic.get-ok"),
	defineMethod[BasicGetEmpty](60, 72, "basic.get-empty"),
	defineMethod[BasicAck](60, 80, "basic.ack"),
	defineMethod[BasicReject](60, 90, "basic.reject"),
	defineMethod[BasicRecoverAsync](60, 100, "basic.recover-async"),
	defineMethod[BasicRecover](60, 110, "basic.recover"),
	defineMethod[BasicRecoverOk](60, 111, "basic.recover-ok"),
	defineMethod[BasicNack](60, 120, "basic.nack"),
	defineMethod[ConfirmSelect](85, 10, "confirm.select"),
	defineMethod[ConfirmSelectOk](85, 11, "confirm.select-ok"),
	defineMethod[TxSelect](90, 10, "tx.select"),
	defineMethod[TxSelectOk](90, 11, "tx.select-ok"),
	defineMethod[TxCommit](90, 20, "tx.commit"),
	defineMethod[TxCommitOk](90, 21, "tx.commit-ok"),
	defineMethod[TxRollback](90, 30, "tx.rollback"),
	defineMethod[TxRollbackOk](90, 31, "tx.rollback-ok"),
)
