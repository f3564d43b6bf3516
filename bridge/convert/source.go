package convert

import (
	"bytes"
	"encoding/hex"
	"slices"
	"strconv"

	"github.com/wrenmq/wrenmq/internal/codec/mqttcodec"
	"github.com/wrenmq/wrenmq/internal/message"
)

// An uplink sends a message's Source to its MQTT upstream in these user properties,
// and in HeaderClientID and HeaderUsername.
const (
	PropertyMessageID = "x-mqtt-message-id"
	PropertyTimestamp = "x-mqtt-timestamp"
)

// Source identifies the original publish of a message: its id, time and publisher.
type Source struct {
	ID                 message.ID
	Timestamp          int64
	ClientID, Username []byte
}

// GetSource returns the source of the MQTT message m. It uses the source properties
// only if m.Relayed says that they are trusted.
func GetSource(m *message.Message) Source {
	clientID, username := getPublisher(m)
	return Source{m.ID, m.Timestamp, clientID, username}
}

func getPublisher(m *message.Message) (clientID, username []byte) {
	if m.Relayed {
		claim, _ := ParseSource(m.Properties)
		return claim.ClientID, claim.Username
	}
	return m.ClientID, m.Username
}

// ParseSource returns the source that properties claim, and whether they contain a
// valid message id. The result is untrusted: any client can set these properties.
func ParseSource(properties mqttcodec.Properties) (s Source, ok bool) {
	if !bytes.Contains(properties, []byte(PropertyMessageID)) {
		return Source{}, false
	}
	for p := range properties.All() {
		switch string(p.Name) {
		case PropertyMessageID:
			if len(p.Value) == hex.EncodedLen(len(s.ID)) {
				_, err := hex.Decode(s.ID[:], p.Value)
				ok = err == nil && s.ID != message.ID{}
			}
		case PropertyTimestamp:
			s.Timestamp, _ = strconv.ParseInt(string(p.Value), 10, 64)
		case HeaderClientID:
			s.ClientID = p.Value
		case HeaderUsername:
			s.Username = p.Value
		}
	}
	return s, ok
}

// AppendTo appends the user properties that ParseSource reads.
func (s *Source) AppendTo(properties *mqttcodec.Properties) {
	var text [2 * len(s.ID)]byte
	properties.AddUser([]byte(PropertyMessageID), s.ID.AppendHex(text[:0]))
	properties.AddUser([]byte(PropertyTimestamp), strconv.AppendInt(text[:0], s.Timestamp, 10))
	if len(s.ClientID) > 0 {
		properties.AddUser([]byte(HeaderClientID), s.ClientID)
	}
	if len(s.Username) > 0 {
		properties.AddUser([]byte(HeaderUsername), s.Username)
	}
}

// IsSourceField reports whether a receiver could mistake a header or user property
// with this name for a field of a Source.
func IsSourceField(name []byte) bool {
	switch string(name) {
	case HeaderTopic, HeaderRetain, HeaderQoS, PropertyWholeLevels:
		return false
	}
	return hasReservedPrefix(name)
}

// PropertyWholeLevels is the user property that sets Message.HasWholeLevels. It only
// restricts a message, so any publisher may send it.
const PropertyWholeLevels = "x-mqtt-whole-levels"

// WithWholeLevels returns an MQTT message with PropertyWholeLevels.
func WithWholeLevels(m *message.Message) *message.Message {
	if m.HasWholeLevels {
		return m
	}
	properties := mqttcodec.Properties(slices.Clone(m.Properties))
	properties.AddUser([]byte(PropertyWholeLevels), []byte("true"))
	marked := *m
	marked.Properties, marked.HasWholeLevels = properties, true
	return &marked
}
