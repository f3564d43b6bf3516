package config

import (
	"fmt"
	"math"
	"reflect"
)

// Limits bound the resources that clients can use. A zero field takes its default, which
// is defined by the package that enforces it.
type Limits struct {
	MaxMessageSize   Size     `toml:"max_message_size" max:"255MiB"`
	MaxConnections   int      `toml:"max_connections"`
	HandshakeTimeout Duration `toml:"handshake_timeout"`
	StallTimeout     Duration `toml:"stall_timeout"`
	BufferBudget     Size     `toml:"buffer_budget"`

	FailedLoginsPerMinute int `toml:"failed_logins_per_minute"`
	MaxWaitingLogins      int `toml:"max_waiting_logins"`

	MQTT MQTTLimits `toml:"mqtt"`
	AMQP AMQPLimits `toml:"amqp"`
}

// MQTTLimits apply to each MQTT client.
type MQTTLimits struct {
	ConnectTimeout   Duration `toml:"connect_timeout"`
	MaxHandshakes    int      `toml:"max_handshakes"`
	MaxConnectSize   Size     `toml:"max_connect_size" max:"1MiB"`
	MaxTopicLength   int      `toml:"max_topic_length" max:"65535"`
	MaxTopicLevels   int      `toml:"max_topic_levels"`
	MaxSubscriptions int      `toml:"max_subscriptions"`
	MaxInFlight      int      `toml:"max_in_flight" max:"16384"`
	ReceiveMaximum   int      `toml:"receive_maximum" max:"65535"`
	// MaxTopicAliases is a pointer because zero is a valid value that differs from the
	// default.
	MaxTopicAliases *uint16  `toml:"max_topic_aliases"`
	MaxKeepAlive    Duration `toml:"max_keep_alive"`
	PublishRate     int      `toml:"publish_rate"`
}

// AMQPLimits apply to each AMQP connection, or virtual host.
type AMQPLimits struct {
	OpenTimeout                 Duration `toml:"open_timeout"`
	MaxHandshakes               int      `toml:"max_handshakes"`
	MaxChannels                 int      `toml:"max_channels" max:"65535"`
	MaxUnacknowledged           int      `toml:"max_unacknowledged"`
	MaxConnectionUnacknowledged int      `toml:"max_connection_unacknowledged"`
	MaxConsumers                int      `toml:"max_consumers"`
	MaxQueues                   int      `toml:"max_queues"`
	MaxExchanges                int      `toml:"max_exchanges"`
	MaxBindings                 int      `toml:"max_bindings"`
	MaxPendingBytes             Size     `toml:"max_pending_bytes" max:"511MiB"`
	MaxHeldBytes                Size     `toml:"max_held_bytes" max:"511MiB"`
	Heartbeat                   Duration `toml:"heartbeat"`
	ConsumerTimeout             Duration `toml:"consumer_timeout"`
}

func (l *Limits) check() error {
	if l.BufferBudget != 0 && l.BufferBudget < 2*l.MaxMessageSize {
		return newKeyError("limits.buffer_budget", "limits.buffer_budget must be at least twice limits.max_message_size, which is %v", l.MaxMessageSize)
	}
	return nil
}

// checkRanges verifies that each number in table is between zero and its max tag, and
// that each duration has a unit.
func checkRanges(prefix string, table reflect.Value) error {
	for field, value := range table.Fields() {
		key := prefix + field.Tag.Get("toml")
		maximum := Size(math.MaxInt64)
		if tag := field.Tag.Get("max"); tag != "" {
			_ = maximum.UnmarshalText([]byte(tag)) // a constant
		}
		switch {
		case field.Type == reflect.TypeFor[Duration]():
			if value.Field(0).Int() == unitless {
				return newKeyError(key, `%s needs a unit: write it like "30s", "1h30m" or "7d"`, key)
			}
		case value.Kind() == reflect.Struct:
			if err := checkRanges(key+".", value); err != nil {
				return err
			}
		case value.Kind() == reflect.Slice && field.Type.Elem().PkgPath() == table.Type().PkgPath(): // a repeated table
			for i := range value.Len() {
				if err := checkRanges(fmt.Sprint(key, ".", i, "."), value.Index(i)); err != nil {
					return err
				}
			}
		case !value.CanInt():
		case value.Int() < 0:
			return newKeyError(key, "%s cannot be negative, but is %d", key, value.Int())
		case value.Int() > int64(maximum):
			return newKeyError(key, "%s can be %s at most, but is %d", key, field.Tag.Get("max"), value.Int())
		}
	}
	return nil
}
