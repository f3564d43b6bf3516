package uplink

import (
	"slices"
	"strings"

	"github.com/wrenmq/wrenmq/bridge/convert"
	"github.com/wrenmq/wrenmq/internal/fieldtable"
	"github.com/wrenmq/wrenmq/internal/message"
	"github.com/wrenmq/wrenmq/topictrie"
)

// Filters is a list of MQTT topic filters.
type Filters []string

func (f Filters) matchTopic(topic []byte) bool {
	return slices.ContainsFunc(f, func(filter string) bool { return topictrie.MQTT.Matches(filter, topic) })
}

// appendTopic appends the topic that a subscriber of the filters would see for
// routingKey, and reports whether any filter matches.
func (f Filters) appendTopic(dst, routingKey []byte) ([]byte, bool) {
	for _, filter := range f {
		if topic, ok := topictrie.MQTT.AppendKeyTopic(dst, filter, routingKey); ok {
			return topic, true
		}
	}
	return dst, false
}

func (f Filters) matchKey(routingKey []byte) bool {
	var buffer [fieldtable.MaxShortString]byte
	_, ok := f.appendTopic(buffer[:0], routingKey)
	return ok
}

// matchMessage reports whether a subscriber of the filters would get m.
func (f Filters) matchMessage(m *message.Message) bool {
	if m.Format == message.MQTT {
		return f.matchTopic(m.Topic)
	}
	if topic := convert.ReadMQTTOptions(m, m.Topic).Topic; topic != nil {
		return f.matchTopic(topic)
	}
	return f.matchKey(m.Topic)
}

// overlaps reports whether some routing key matches both one of f and one of others.
func (f Filters) overlaps(others Filters) bool {
	return slices.ContainsFunc(f, func(filter string) bool {
		return slices.ContainsFunc(others, func(other string) bool { return levelsOverlap(splitLevels(filter), splitLevels(other)) })
	})
}

// splitLevels splits a filter as an AMQP upstream does, to which a dot and a slash are the same.
func splitLevels(filter string) []string {
	return strings.Split(strings.ReplaceAll(filter, ".", "/"), "/")
}

func levelsOverlap(a, b []string) bool {
	matchesAnyLevel := func(level string) bool { return level == "+" || level == "*" }
	for ; len(a) > 0 && len(b) > 0 && a[0] != "#" && b[0] != "#"; a, b = a[1:], b[1:] {
		if a[0] != b[0] && !matchesAnyLevel(a[0]) && !matchesAnyLevel(b[0]) {
			return false
		}
	}
	return len(a) > 0 && a[0] == "#" || len(b) > 0 && b[0] == "#" || len(a)+len(b) == 0
}
