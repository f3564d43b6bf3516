// Package convert translates between MQTT and AMQP: topics and routing keys,
// and the properties of a message. A conversion never fails; fields that the
// target protocol cannot represent are omitted.
package convert

import (
	"bytes"
	"unicode/utf8"

	"github.com/wrenmq/wrenmq/internal/codec/mqttcodec"
	"github.com/wrenmq/wrenmq/internal/fieldtable"
)

// IsValidTopic reports whether a routing key is a valid topic name. A key that is empty,
// has a wildcard or a control character, or is not UTF-8 is not routed to MQTT.
func IsValidTopic(key []byte) bool { return mqttcodec.CheckTopicName(key) == nil }

// isRecoverableFromKey reports whether converting topic to a routing key is
// reversible. It is not if topic contains a dot or is longer than
// fieldtable.MaxShortString.
func isRecoverableFromKey(topic []byte) bool {
	return len(topic) <= fieldtable.MaxShortString && bytes.IndexByte(topic, '.') < 0
}

// keyMatchesTopic reports whether key is the routing key of topic.
func keyMatchesTopic(key, topic []byte) bool {
	if len(key) != len(topic) {
		return false
	}
	for i, c := range topic {
		if c == '/' {
			c = '.'
		}
		if key[i] != c {
			return false
		}
	}
	return true
}

// truncateKey shortens key to at most fieldtable.MaxShortString bytes, at a UTF-8
// character boundary.
func truncateKey(key []byte) []byte {
	if len(key) <= fieldtable.MaxShortString {
		return key
	}
	n := fieldtable.MaxShortString
	for n > 0 && !utf8.RuneStart(key[n]) {
		n--
	}
	return key[:n]
}
