package message

import (
	"bytes"
	"encoding/binary"
	"unsafe"
)

// SystemPrefix begins the topics and routing keys that only the broker publishes to.
const SystemPrefix = "$SYS"

// IsSystem reports whether a topic, a routing key or a filter is under $SYS. It
// takes either protocol's separator, since a name may cross to the other.
func IsSystem(name []byte) bool {
	rest, ok := bytes.CutPrefix(name, []byte(SystemPrefix))
	return ok && len(rest) > 0 && (rest[0] == '/' || rest[0] == '.')
}

// UnsafeString returns a part of a message as a string without copying it, for a callee
// that does not keep it.
func UnsafeString(b []byte) string { return unsafe.String(unsafe.SliceData(b), len(b)) }

// DirectReplyTo is the pseudo-queue from which a client consumes direct replies.
const DirectReplyTo = "amq.rabbitmq.reply-to"

// AppendRoutingKey appends the routing key of a topic: each slash becomes a dot.
func AppendRoutingKey(dst, topic []byte) []byte { return appendReplaced(dst, topic, '/', '.') }

// AppendTopic appends a routing key, or a topic, split at its dots.
func AppendTopic(dst, key []byte) []byte { return appendReplaced(dst, key, '.', '/') }

// appendReplaced processes eight bytes at a time, because each MQTT message for a queue needs it twice.
func appendReplaced(dst, s []byte, from, to byte) []byte {
	const ones, lows = 0x0101010101010101, 0x7f7f7f7f7f7f7f7f
	for ; len(s) >= 8; s = s[8:] {
		word := binary.LittleEndian.Uint64(s)
		x := word ^ uint64(from)*ones
		matches := ^(x&lows + lows | x) >> 7 & ones // 1 in each byte that is zero in x
		dst = binary.LittleEndian.AppendUint64(dst, word^matches*uint64(from^to))
	}
	for _, c := range s {
		if c == from {
			c = to
		}
		dst = append(dst, c)
	}
	return dst
}
