//go:build interop

package parity

const (
	preconditionFailed406 = "channel 406 PRECONDITION_FAILED"
	internalError541      = "connection 541 INTERNAL_ERROR"
)

// differences lists, by scenario name and label, where WrenMQ intentionally differs from RabbitMQ:
// first RabbitMQ's observation, then WrenMQ's. Both must match, so an obsolete entry fails the
// test. An empty string means that nothing was recorded. docs/amqp.md and docs/bridge.md describe
// each difference for users.
var differences = map[string]map[string]difference{
	// WrenMQ has its own product name, does not support AMQP 1.0, and has no ANONYMOUS mechanism.
	"observeHandshake": {
		"product":         {"RabbitMQ", "WrenMQ"},
		"unknown version": {"[65 77 81 80 3 1 0 0]", "[65 77 81 80 0 0 9 1]"},
		"mechanisms":      {"[AMQPLAIN ANONYMOUS PLAIN]", "[AMQPLAIN PLAIN]"},
	},
	"observeLogins": {
		"ANONYMOUS": {"connection.tune", "connection 503"},
		// RFC 4616 allows an authorization identity.
		"PLAIN with an identity": {"socket closed", "connection.tune"},
	},
	// 4096 is the specification's minimum frame_max, and older amqplib releases request it.
	"observeTuning": {"frame_max 4096": {"socket closed", "connection.open-ok"}},
	// The specification requires transient exchanges to be deleted on restart. RabbitMQ's metadata
	// store persists every exchange.
	"restart": {"transient exchange": {"ok", "channel 404 NOT_FOUND"}},
	// RabbitMQ needs a plugin for delayed exchanges.
	"observeDelayedExchange": {"declare": {preconditionFailed406, "ok"}},

	// WrenMQ rejects invalid input with a specific error, where RabbitMQ crashes the connection or
	// ignores the input.
	"observeInvalidArguments": {
		`{x-max-age="soon" x-queue-type="stream"}`: {internalError541, preconditionFailed406},
		`{x-consumer-timeout="1"}`:                 {"ok", preconditionFailed406},
	},
	"observeFramingErrors": {"unknown method": {"socket closed", "connection 540"}},
	"observeStreamErrors":  {"bad offset": {internalError541, preconditionFailed406}},

	// A CC header that no longer routes is removed. Its keys are in x-death.
	"observeDeadLetterRouting": {"new key at new: CC": {`["cc"]`, ""}},

	// A commit is one atomic step, routing included.
	"observeTransactionalPrefetch": {"bound between publish and commit": {"[]", "[early]"}},

	// RabbitMQ has no conditional delete for quorum queues.
	"observeDeleteWithUnackedMessage": {"quorum if_empty with only a held message": {"connection 540 NOT_IMPLEMENTED", "ok"}},
	// Priorities are strict, as in RabbitMQ 4.3.
	"observeQuorumPriorities": {"order": {"[2:5 3:9 0:0 4:6 5:7 1:4 6:1]", "[3:9 5:7 4:6 2:5 0:0 1:4 6:1]"}},
	// Consumer counts and exclusive consumers work on a quorum queue as on a classic queue.
	// RabbitMQ counts a channel with an unacknowledged basic.get as a consumer, omits inactive
	// single-active consumers, and ignores the exclusive flag.
	"observeMessageCounts": {"quorum declare": {"{quorum 2 2}", "{quorum 2 1}"}},
	"observeSingleActiveConsumer": {
		"quorum at first":  {"[a b] [] 1", "[a b] [] 2"},
		"quorum exclusive": {"ok", "channel 403 ACCESS_REFUSED"},
	},

	// An MQTT client never receives an invalid topic name, and an asterisk is an ordinary
	// character.
	"observeKeysToTopics": {
		"a.#":   {"[t/a/#]", "[]"},
		"a.+.c": {"[t/a/+/c]", "[]"},
		"a.*.c": {"[t/a/+/c]", "[t/a/*/c]"},
	},
	// The added fields give an AMQP consumer the publisher, the exact topic, the publish time, and
	// an ID for deduplication.
	"observeFieldsAddedForAMQP": {
		"has a message_id":           {"false", "true"},
		"retained: Timestamp":        {"", "now"},
		"retained: x-mqtt-client-id": {"", `"device"`},
		"retained: x-mqtt-username":  {"", `"guest"`},
		"retained: x-mqtt-retain":    {"", "bool(true)"},
		"retained: x-mqtt-topic":     {"", `"t/v1.0"`},
	},
	// An MQTT subscriber receives the remaining expiry interval, and an AMQP publisher can set the
	// QoS.
	"observePropertiesToMQTT": {
		"expiration: expires":         {"false", "true"},
		"x-mqtt-qos: QoS":             {"0", "1"},
		"x-mqtt-qos: user properties": {"[{x-mqtt-qos 1}]", "[]"},

		// Without a delivery_mode, a message gets the subscription's QoS, so that a confirmed
		// command is not lost on a dead connection.
		"plain: QoS":               {"0", "1"},
		"content type: QoS":        {"0", "1"},
		"correlation_id: QoS":      {"0", "1"},
		"x-correlation-id: QoS":    {"0", "1"},
		"both correlations: QoS":   {"0", "1"},
		"x-reply-to-topic: QoS":    {"0", "1"},
		"expiration: QoS":          {"0", "1"},
		"unmapped properties: QoS": {"0", "1"},
		"string header: QoS":       {"0", "1"},
		"integer header: QoS":      {"0", "1"},
		"boolean header: QoS":      {"0", "1"},
		"timestamp header: QoS":    {"0", "1"},
		"void header: QoS":         {"0", "1"},
		"double header: QoS":       {"0", "1"},
		"compound headers: QoS":    {"0", "1"},
	},
	// The publish is rejected for all queues, with reason code 0x97 instead of 0x83, so that a
	// retry creates no duplicates.
	"observeMQTTMessageRouting": {"a full queue": {"131 [x]", "151 []"}},
}
