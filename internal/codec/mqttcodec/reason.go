package mqttcodec

import (
	"fmt"
	"slices"
)

// ReasonCode is an MQTT 5 reason code. The codec translates to and from the
// return codes of MQTT 3.
type ReasonCode byte

// The reason codes of section 2.4.
const (
	NormalDisconnection                 ReasonCode = 0x00
	GrantedQoS0                         ReasonCode = 0x00
	Success                             ReasonCode = 0x00
	GrantedQoS1                         ReasonCode = 0x01
	GrantedQoS2                         ReasonCode = 0x02
	DisconnectWithWill                  ReasonCode = 0x04
	NoMatchingSubscribers               ReasonCode = 0x10
	NoSubscriptionExisted               ReasonCode = 0x11
	ContinueAuthentication              ReasonCode = 0x18
	ReAuthenticate                      ReasonCode = 0x19
	UnspecifiedError                    ReasonCode = 0x80
	MalformedPacket                     ReasonCode = 0x81
	ProtocolError                       ReasonCode = 0x82
	ImplementationSpecificError         ReasonCode = 0x83
	UnsupportedProtocolVersion          ReasonCode = 0x84
	ClientIdentifierNotValid            ReasonCode = 0x85
	BadUserNameOrPassword               ReasonCode = 0x86
	NotAuthorized                       ReasonCode = 0x87
	ServerUnavailable                   ReasonCode = 0x88
	ServerBusy                          ReasonCode = 0x89
	Banned                              ReasonCode = 0x8A
	ServerShuttingDown                  ReasonCode = 0x8B
	BadAuthenticationMethod             ReasonCode = 0x8C
	KeepAliveTimeout                    ReasonCode = 0x8D
	SessionTakenOver                    ReasonCode = 0x8E
	TopicFilterInvalid                  ReasonCode = 0x8F
	TopicNameInvalid                    ReasonCode = 0x90
	PacketIdentifierInUse               ReasonCode = 0x91
	PacketIdentifierNotFound            ReasonCode = 0x92
	ReceiveMaximumExceeded              ReasonCode = 0x93
	TopicAliasInvalid                   ReasonCode = 0x94
	PacketTooLarge                      ReasonCode = 0x95
	MessageRateTooHigh                  ReasonCode = 0x96
	QuotaExceeded                       ReasonCode = 0x97
	AdministrativeAction                ReasonCode = 0x98
	PayloadFormatInvalid                ReasonCode = 0x99
	RetainNotSupported                  ReasonCode = 0x9A
	QoSNotSupported                     ReasonCode = 0x9B
	UseAnotherServer                    ReasonCode = 0x9C
	ServerMoved                         ReasonCode = 0x9D
	SharedSubscriptionsNotSupported     ReasonCode = 0x9E
	ConnectionRateExceeded              ReasonCode = 0x9F
	MaximumConnectTime                  ReasonCode = 0xA0
	SubscriptionIdentifiersNotSupported ReasonCode = 0xA1
	WildcardSubscriptionsNotSupported   ReasonCode = 0xA2
)

// A typeSet has bit 1<<t set for each Type t in it.
type typeSet uint16

func (s typeSet) has(t Type) bool { return s>>t&1 != 0 }

var reasons = [...]struct {
	name string
	in   typeSet
}{
	Success:                             {"success", 1<<CONNACK | 1<<PUBACK | 1<<PUBREC | 1<<PUBREL | 1<<PUBCOMP | 1<<SUBACK | 1<<UNSUBACK | 1<<DISCONNECT | 1<<AUTH},
	GrantedQoS1:                         {"granted QoS 1", 1 << SUBACK},
	GrantedQoS2:                         {"granted QoS 2", 1 << SUBACK},
	DisconnectWithWill:                  {"disconnect with will message", 1 << DISCONNECT},
	NoMatchingSubscribers:               {"no matching subscribers", 1<<PUBACK | 1<<PUBREC},
	NoSubscriptionExisted:               {"no subscription existed", 1 << UNSUBACK},
	ContinueAuthentication:              {"continue authentication", 1 << AUTH},
	ReAuthenticate:                      {"re-authenticate", 1 << AUTH},
	UnspecifiedError:                    {"unspecified error", 1<<CONNACK | 1<<PUBACK | 1<<PUBREC | 1<<SUBACK | 1<<UNSUBACK | 1<<DISCONNECT},
	MalformedPacket:                     {"malformed packet", 1<<CONNACK | 1<<DISCONNECT},
	ProtocolError:                       {"protocol error", 1<<CONNACK | 1<<DISCONNECT},
	ImplementationSpecificError:         {"implementation specific error", 1<<CONNACK | 1<<PUBACK | 1<<PUBREC | 1<<SUBACK | 1<<UNSUBACK | 1<<DISCONNECT},
	UnsupportedProtocolVersion:          {"unsupported protocol version", 1 << CONNACK},
	ClientIdentifierNotValid:            {"client identifier not valid", 1 << CONNACK},
	BadUserNameOrPassword:               {"bad user name or password", 1 << CONNACK},
	NotAuthorized:                       {"not authorized", 1<<CONNACK | 1<<PUBACK | 1<<PUBREC | 1<<SUBACK | 1<<UNSUBACK | 1<<DISCONNECT},
	ServerUnavailable:                   {"server unavailable", 1 << CONNACK},
	ServerBusy:                          {"server busy", 1<<CONNACK | 1<<DISCONNECT},
	Banned:                              {"banned", 1 << CONNACK},
	ServerShuttingDown:                  {"server shutting down", 1 << DISCONNECT},
	BadAuthenticationMethod:             {"bad authentication method", 1<<CONNACK | 1<<DISCONNECT},
	KeepAliveTimeout:                    {"keep alive timeout", 1 << DISCONNECT},
	SessionTakenOver:                    {"session taken over", 1 << DISCONNECT},
	TopicFilterInvalid:                  {"topic filter invalid", 1<<SUBACK | 1<<UNSUBACK | 1<<DISCONNECT},
	TopicNameInvalid:                    {"topic name invalid", 1<<CONNACK | 1<<PUBACK | 1<<PUBREC | 1<<DISCONNECT},
	PacketIdentifierInUse:               {"packet identifier in use", 1<<PUBACK | 1<<PUBREC | 1<<SUBACK | 1<<UNSUBACK},
	PacketIdentifierNotFound:            {"packet identifier not found", 1<<PUBREL | 1<<PUBCOMP},
	ReceiveMaximumExceeded:              {"receive maximum exceeded", 1 << DISCONNECT},
	TopicAliasInvalid:                   {"topic alias invalid", 1 << DISCONNECT},
	PacketTooLarge:                      {"packet too large", 1<<CONNACK | 1<<DISCONNECT},
	MessageRateTooHigh:                  {"message rate too high", 1 << DISCONNECT},
	QuotaExceeded:                       {"quota exceeded", 1<<CONNACK | 1<<PUBACK | 1<<PUBREC | 1<<SUBACK | 1<<DISCONNECT},
	AdministrativeAction:                {"administrative action", 1 << DISCONNECT},
	PayloadFormatInvalid:                {"payload format invalid", 1<<CONNACK | 1<<PUBACK | 1<<PUBREC | 1<<DISCONNECT},
	RetainNotSupported:                  {"retain not supported", 1<<CONNACK | 1<<DISCONNECT},
	QoSNotSupported:                     {"QoS not supported", 1<<CONNACK | 1<<DISCONNECT},
	UseAnotherServer:                    {"use another server", 1<<CONNACK | 1<<DISCONNECT},
	ServerMoved:                         {"server moved", 1<<CONNACK | 1<<DISCONNECT},
	SharedSubscriptionsNotSupported:     {"shared subscriptions not supported", 1<<SUBACK | 1<<DISCONNECT},
	ConnectionRateExceeded:              {"connection rate exceeded", 1<<CONNACK | 1<<DISCONNECT},
	MaximumConnectTime:                  {"maximum connect time", 1 << DISCONNECT},
	SubscriptionIdentifiersNotSupported: {"subscription identifiers not supported", 1<<SUBACK | 1<<DISCONNECT},
	WildcardSubscriptionsNotSupported:   {"wildcard subscriptions not supported", 1<<SUBACK | 1<<DISCONNECT},
}

// String returns the specification's name for the code, in lower case.
func (c ReasonCode) String() string {
	if int(c) < len(reasons) && reasons[c].name != "" {
		return reasons[c].name
	}
	return fmt.Sprintf("reason code 0x%02X", byte(c))
}

// Failed reports whether the code stands for a failure.
func (c ReasonCode) Failed() bool { return c >= UnspecifiedError }

// ValidIn reports whether an MQTT 5 packet of type t may carry the code.
func (c ReasonCode) ValidIn(t Type) bool { return int(c) < len(reasons) && reasons[c].in.has(t) }

// returnCodes gives the meaning of each MQTT 3 CONNACK return code.
var returnCodes = [...]ReasonCode{
	Success, UnsupportedProtocolVersion, ClientIdentifierNotValid,
	ServerUnavailable, BadUserNameOrPassword, NotAuthorized,
}

// ReturnCode returns the nearest MQTT 3 CONNACK return code. ok is false if
// none applies, as for a malformed CONNECT: the server should then close the
// connection without a CONNACK (3.1.1 [MQTT-3.2.2-6]).
func (c ReasonCode) ReturnCode() (code byte, ok bool) {
	switch c {
	case Banned, BadAuthenticationMethod:
		c = NotAuthorized
	case UnspecifiedError, ImplementationSpecificError, ServerBusy, ServerShuttingDown,
		QuotaExceeded, UseAnotherServer, ServerMoved, ConnectionRateExceeded:
		c = ServerUnavailable
	}
	if i := slices.Index(returnCodes[:], c); i >= 0 {
		return byte(i), true
	}
	const serverUnavailable = 3
	return serverUnavailable, false
}

func (r *reader) readReasonCode(t Type) ReasonCode {
	c := ReasonCode(r.readByte("reason code"))
	if !c.ValidIn(t) {
		r.fail(newProtocolError("%v cannot carry reason code 0x%02X", t, byte(c)))
	}
	return c
}

// Error is a protocol violation by the peer.
type Error struct {
	Code ReasonCode // for the CONNACK or DISCONNECT that reports it
	Text string     // the cause; the codec never quotes the peer's text in it
}

// Error returns the name of the code and the cause.
func (e *Error) Error() string { return e.Code.String() + ": " + e.Text }

func newError(code ReasonCode, format string, args ...any) error {
	return &Error{Code: code, Text: fmt.Sprintf(format, args...)}
}

func newMalformedError(format string, args ...any) error {
	return newError(MalformedPacket, format, args...)
}
func newProtocolError(format string, args ...any) error {
	return newError(ProtocolError, format, args...)
}
