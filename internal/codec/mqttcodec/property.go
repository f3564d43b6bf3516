package mqttcodec

import (
	"fmt"
	"math"
)

// PropertyID identifies an MQTT 5 property.
type PropertyID byte

// The properties of section 2.2.2.2.
const (
	PayloadFormatIndicator          PropertyID = 0x01
	MessageExpiryInterval           PropertyID = 0x02
	ContentType                     PropertyID = 0x03
	ResponseTopic                   PropertyID = 0x08
	CorrelationData                 PropertyID = 0x09
	SubscriptionIdentifier          PropertyID = 0x0B
	SessionExpiryInterval           PropertyID = 0x11
	AssignedClientIdentifier        PropertyID = 0x12
	ServerKeepAlive                 PropertyID = 0x13
	AuthenticationMethod            PropertyID = 0x15
	AuthenticationData              PropertyID = 0x16
	RequestProblemInformation       PropertyID = 0x17
	WillDelayInterval               PropertyID = 0x18
	RequestResponseInformation      PropertyID = 0x19
	ResponseInformation             PropertyID = 0x1A
	ServerReference                 PropertyID = 0x1C
	ReasonString                    PropertyID = 0x1F
	ReceiveMaximum                  PropertyID = 0x21
	TopicAliasMaximum               PropertyID = 0x22
	TopicAlias                      PropertyID = 0x23
	MaximumQoS                      PropertyID = 0x24
	RetainAvailable                 PropertyID = 0x25
	UserProperty                    PropertyID = 0x26
	MaximumPacketSize               PropertyID = 0x27
	WildcardSubscriptionAvailable   PropertyID = 0x28
	SubscriptionIdentifierAvailable PropertyID = 0x29
	SharedSubscriptionAvailable     PropertyID = 0x2A
)

// propertyKind is the data type of a property.
type propertyKind byte

const (
	kindUnknown propertyKind = iota
	kindFlag                 // a byte that is 0 or 1
	kindUint16
	kindUint32
	kindVarint
	kindString
	kindTopic // a string that is a topic name
	kindBinary
	kindPair
)

// integerKinds describes the kinds that are numbers.
var integerKinds = [...]struct {
	size int
	max  uint32
}{kindFlag: {1, 1}, kindUint16: {2, math.MaxUint16}, kindUint32: {4, math.MaxUint32}, kindVarint: {0, maxVarint}}

func (k propertyKind) isInteger() bool { return k >= kindFlag && k <= kindVarint }

// willType stands for the will, which has properties as a packet does.
const willType Type = 0

const (
	inMessage   = 1<<PUBLISH | 1<<willType
	inHandshake = 1<<CONNECT | 1<<CONNACK
	inReply     = 1<<CONNACK | 1<<PUBACK | 1<<PUBREC | 1<<PUBREL | 1<<PUBCOMP | 1<<SUBACK | 1<<UNSUBACK | 1<<DISCONNECT | 1<<AUTH
)

var propertyRules = [...]struct {
	name string
	kind propertyKind
	in   typeSet
}{
	PayloadFormatIndicator:          {"payload format indicator", kindFlag, inMessage},
	MessageExpiryInterval:           {"message expiry interval", kindUint32, inMessage},
	ContentType:                     {"content type", kindString, inMessage},
	ResponseTopic:                   {"response topic", kindTopic, inMessage},
	CorrelationData:                 {"correlation data", kindBinary, inMessage},
	SubscriptionIdentifier:          {"subscription identifier", kindVarint, 1<<PUBLISH | 1<<SUBSCRIBE},
	SessionExpiryInterval:           {"session expiry interval", kindUint32, inHandshake | 1<<DISCONNECT},
	AssignedClientIdentifier:        {"assigned client identifier", kindString, 1 << CONNACK},
	ServerKeepAlive:                 {"server keep alive", kindUint16, 1 << CONNACK},
	AuthenticationMethod:            {"authentication method", kindString, inHandshake | 1<<AUTH},
	AuthenticationData:              {"authentication data", kindBinary, inHandshake | 1<<AUTH},
	RequestProblemInformation:       {"request problem information", kindFlag, 1 << CONNECT},
	WillDelayInterval:               {"will delay interval", kindUint32, 1 << willType},
	RequestResponseInformation:      {"request response information", kindFlag, 1 << CONNECT},
	ResponseInformation:             {"response information", kindString, 1 << CONNACK},
	ServerReference:                 {"server reference", kindString, 1<<CONNACK | 1<<DISCONNECT},
	ReasonString:                    {"reason string", kindString, inReply},
	ReceiveMaximum:                  {"receive maximum", kindUint16, inHandshake},
	TopicAliasMaximum:               {"topic alias maximum", kindUint16, inHandshake},
	TopicAlias:                      {"topic alias", kindUint16, 1 << PUBLISH},
	MaximumQoS:                      {"maximum QoS", kindFlag, 1 << CONNACK},
	RetainAvailable:                 {"retain available", kindFlag, 1 << CONNACK},
	UserProperty:                    {"user property", kindPair, inMessage | inReply | 1<<CONNECT | 1<<SUBSCRIBE | 1<<UNSUBSCRIBE},
	MaximumPacketSize:               {"maximum packet size", kindUint32, inHandshake},
	WildcardSubscriptionAvailable:   {"wildcard subscription available", kindFlag, 1 << CONNACK},
	SubscriptionIdentifierAvailable: {"subscription identifier available", kindFlag, 1 << CONNACK},
	SharedSubscriptionAvailable:     {"shared subscription available", kindFlag, 1 << CONNACK},
}

func (id PropertyID) kind() propertyKind {
	if int(id) >= len(propertyRules) {
		return kindUnknown
	}
	return propertyRules[id].kind
}

// String returns the specification's name for the property, in lower case.
func (id PropertyID) String() string {
	if id.kind() == kindUnknown {
		return fmt.Sprintf("property 0x%02X", byte(id))
	}
	return propertyRules[id].name
}

// Property is one property. Its type decides which fields are used.
type Property struct {
	ID    PropertyID
	Uint  uint32 // the value of a number
	Name  []byte // the name of a user property
	Value []byte // the value of a user property, string or binary data
}

// readProperty reads a property without checking its value. Every identifier
// defined is below 128, so its Variable Byte Integer is one byte.
func (r *reader) readProperty(p *Property) {
	*p = Property{ID: PropertyID(r.readByte("property identifier"))}
	k := p.ID.kind()
	if k == kindUnknown {
		r.fail(newMalformedError("%v is unknown", p.ID))
		return
	}
	switch name := propertyRules[p.ID].name; {
	case k == kindVarint:
		p.Uint = r.readVarint(name)
	case k.isInteger():
		p.Uint = r.readUint(integerKinds[k].size, name)
	case k == kindPair:
		p.Name, p.Value = r.readBytes(name), r.readBytes(name)
	default:
		p.Value = r.readBytes(name)
	}
}

// checkValue applies the rules for the value of a known property.
func (p *Property) checkValue() error {
	name := propertyRules[p.ID].name
	switch k := p.ID.kind(); {
	case k == kindPair:
		if err := checkString(p.Name, name); err != nil {
			return err
		}
		return checkString(p.Value, name)
	case k == kindString:
		return checkString(p.Value, name)
	case k == kindTopic:
		if hasWildcard(p.Value) {
			return newProtocolError("%s contains a wildcard [MQTT-3.3.2-14]", name)
		}
		return checkTopicName(p.Value, name)
	case k == kindBinary:
		return nil
	case p.Uint > integerKinds[k].max:
		return newProtocolError("%s is %d, above %d", name, p.Uint, integerKinds[k].max)
	case p.Uint != 0:
		return nil
	case p.ID == TopicAlias:
		return newError(TopicAliasInvalid, "topic alias is 0 [MQTT-3.3.2-8]")
	case p.ID == SubscriptionIdentifier, p.ID == ReceiveMaximum, p.ID == MaximumPacketSize:
		return newProtocolError("%s is 0", name)
	}
	return nil
}

// A propertySet has bit 1<<id set for each PropertyID in it.
type propertySet uint64

func (s propertySet) has(id PropertyID) bool { return s>>id&1 != 0 }

// readCheckedProperty reads a property of a packet of type t, applies every rule
// to it, and adds it to seen.
func (r *reader) readCheckedProperty(p *Property, t Type, seen *propertySet) {
	r.readProperty(p)
	switch {
	case r.err != nil:
	case !propertyRules[p.ID].in.has(t) && t == willType:
		r.fail(newMalformedError("%v is not allowed in a will", p.ID))
	case !propertyRules[p.ID].in.has(t):
		r.fail(newMalformedError("%v is not allowed in %v", p.ID, t))
	case seen.has(p.ID) && p.ID != UserProperty && (p.ID != SubscriptionIdentifier || t != PUBLISH):
		r.fail(newProtocolError("%v appears more than once", p.ID))
	default:
		r.fail(p.checkValue())
		*seen |= 1 << p.ID
	}
}

func appendUintProperty(dst []byte, id PropertyID, n uint32) []byte {
	dst = append(dst, byte(id))
	k := id.kind()
	if k == kindVarint {
		return appendVarint(dst, int(n))
	}
	for i := integerKinds[k].size - 1; i >= 0; i-- {
		dst = append(dst, byte(n>>(8*i)))
	}
	return dst
}
