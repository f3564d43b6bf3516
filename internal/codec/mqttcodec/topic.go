package mqttcodec

import (
	"bytes"
	"encoding/binary"
	"unicode/utf8"
)

// isPlainASCII reports whether s is printable ASCII without '+' or '#', and therefore
// valid as any kind of string. It tests eight bytes at a time.
func isPlainASCII(s []byte) bool {
	if len(s) < 8 {
		for _, c := range s {
			if c-0x20 >= 0x5F || c|8 == '+' {
				return false
			}
		}
		return true
	}
	const ones, highs = 0x0101010101010101, 0x8080808080808080
	// Subtracting 0x20 sets the high bit of a lower byte or of 0xFF, and adding one sets
	// that of any other byte from 0x7F. '#' and '+' differ only in bit 3, so one
	// comparison turns both into zero, whose high bit subtracting one sets.
	flagBytes := func(b []byte) uint64 {
		w := binary.LittleEndian.Uint64(b)
		return (w - 0x20*ones) | (w + ones) | (((w | 8*ones) ^ '+'*ones) - ones)
	}
	flagged := flagBytes(s[len(s)-8:])
	for ; len(s) > 8; s = s[8:] {
		flagged |= flagBytes(s)
	}
	return flagged&highs == 0
}

func checkString(s []byte, field string) error {
	switch {
	case len(s) > maxStringBytes:
		return newMalformedError("%s is longer than 65,535 bytes", field)
	case isPlainASCII(s):
		return nil
	case !utf8.Valid(s):
		return newMalformedError("%s is not valid UTF-8 [MQTT-1.5.4-1]", field)
	case bytes.IndexByte(s, 0) >= 0:
		return newMalformedError("%s contains a NUL character [MQTT-1.5.4-2]", field)
	}
	return nil
}

// CheckTopicName returns an [*Error] unless topic may be published to: it is
// well formed and passes [CheckText].
func CheckTopicName(topic []byte) error {
	if len(topic) > 0 && len(topic) <= maxStringBytes && isPlainASCII(topic) {
		return nil
	}
	if err := checkTopicName(topic, "topic name"); err != nil {
		return err
	}
	return CheckText(topic, "topic name")
}

func checkTopicName(topic []byte, field string) error {
	if len(topic) == 0 {
		return newProtocolError("%s is empty [MQTT-4.7.3-1]", field)
	}
	if len(topic) <= maxStringBytes && isPlainASCII(topic) {
		return nil
	}
	if err := checkString(topic, field); err != nil {
		return err
	}
	if hasWildcard(topic) {
		return newError(TopicNameInvalid, "%s contains a wildcard [MQTT-4.7.0-1]", field)
	}
	return nil
}

func hasWildcard(s []byte) bool {
	return bytes.IndexByte(s, '+') >= 0 || bytes.IndexByte(s, '#') >= 0
}

// CheckTopicFilter returns an [*Error] unless filter is a well-formed topic
// filter that passes [CheckText]. [SplitShared] checks the further rules of
// shared subscriptions.
func CheckTopicFilter(filter []byte) error {
	if len(filter) == 0 {
		return newMalformedError("topic filter is empty [MQTT-4.7.3-1]")
	}
	for i, c := range filter {
		first, last := i == 0 || filter[i-1] == '/', i == len(filter)-1
		switch {
		case c == '#' && (!first || !last):
			return newMalformedError("'#' is not the whole last level of a topic filter [MQTT-4.7.1-1]")
		case c == '+' && (!first || !last && filter[i+1] != '/'):
			return newMalformedError("'+' is not a whole level of a topic filter [MQTT-4.7.1-2]")
		}
	}
	if err := checkString(filter, "topic filter"); err != nil {
		return err
	}
	return CheckText(filter, "topic filter")
}

const sharePrefix = "$share/"

// SplitShared takes "$share/group/filter" apart. Any filter without that
// prefix comes back whole, with a nil group. Decoding an MQTT 5 packet has
// ruled out an error; in MQTT 3 the prefix has no rules, so it has not.
func SplitShared(full []byte) (group, filter []byte, err error) {
	rest, shared := bytes.CutPrefix(full, []byte(sharePrefix))
	if !shared {
		return nil, full, nil
	}
	group, filter, _ = bytes.Cut(rest, []byte("/"))
	switch {
	case len(group) == 0:
		return nil, nil, newMalformedError("share name is empty [MQTT-4.8.2-1]")
	case hasWildcard(group):
		return nil, nil, newMalformedError("share name contains a wildcard [MQTT-4.8.2-2]")
	case len(filter) == 0:
		return nil, nil, newMalformedError("share name is not followed by a topic filter [MQTT-4.8.2-2]")
	}
	return group, filter, nil
}
