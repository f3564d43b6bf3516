package amqpclient

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/wrenmq/wrenmq/bridge/uplink/upstream"
	"github.com/wrenmq/wrenmq/internal/fieldtable"
	"github.com/wrenmq/wrenmq/topictrie"
)

var errNoEchoFilter = errors.New("up and down overlap, and the uplink cannot keep its own messages out of its queue to detect unroutable ones")

// fanoutSuffix follows the client id in the name of the fanout exchange. The filter
// exchange has the client id as its name.
const fanoutSuffix = ".down"

func (c *client) declareEchoFilter(channel *amqp.Channel, keys, staleKeys []string) error {
	filter, fanout := c.config.ClientID, c.config.ClientID+fanoutSuffix
	if len(fanout) > fieldtable.MaxShortString {
		return fmt.Errorf("the name %q has %d bytes, but AMQP allows %d", fanout, len(fanout), fieldtable.MaxShortString)
	}
	// After a failure the channel is closed, and the remaining calls do nothing.
	err := cmp.Or(
		channel.ExchangeDeclare(fanout, amqp.ExchangeFanout, true, false, true, false, nil),
		channel.QueueBind(c.config.ClientID, "", fanout, false, nil),
		channel.ExchangeDeclare(filter, amqp.ExchangeTopic, true, false, true, false, amqp.Table{"alternate-exchange": fanout}),
		channel.ExchangeBind(filter, "#."+getMarkerWord(c.config), filter, false, nil),
	)
	for _, key := range keys {
		err = cmp.Or(err, channel.ExchangeBind(filter, key, c.config.Exchange, false, nil))
	}
	for _, key := range staleKeys {
		err = cmp.Or(err, channel.ExchangeUnbind(filter, key, c.config.Exchange, false, nil))
	}
	return err
}

func (c *client) deleteEchoFilter(channel *amqp.Channel) error {
	return cmp.Or(
		channel.ExchangeDelete(c.config.ClientID, false, false),
		channel.ExchangeDelete(c.config.ClientID+fanoutSuffix, false, false),
	)
}

// getMarkerWord returns the last word of the uplink's marker keys. Its plus sign makes
// the key invalid as a topic, so a WrenMQ upstream does not route it to MQTT.
func getMarkerWord(config upstream.Config) string { return "+" + config.Identity }

// echoMarker builds marker keys. The zero value builds none.
type echoMarker struct {
	downKeys        []string
	keyPrefix, word string
}

func newEchoMarker(config upstream.Config) echoMarker {
	if !config.FiltersOverlap {
		return echoMarker{}
	}
	return echoMarker{
		downKeys:  convertToBindingKeys(config.Filters),
		keyPrefix: strings.ReplaceAll(config.Prefix, "/", "."),
		word:      getMarkerWord(config),
	}
}

// buildKey returns the marker key for routingKey, or "" if the message needs none.
//
// The key has the uplink's prefix, so that a permission for the prefix covers it, and as
// many words as routingKey, so that any binding whose wildcards match it also matches
// routingKey. It therefore takes the message to no further queue.
func (e *echoMarker) buildKey(routingKey []byte) string {
	if !slices.ContainsFunc(e.downKeys, func(key string) bool { return topictrie.AMQP.Matches(key, routingKey) }) {
		return ""
	}
	wordCount := strings.Count(string(routingKey[len(e.keyPrefix):]), ".") + 1
	key := e.keyPrefix + strings.Repeat("+.", wordCount-1) + e.word
	if len(key) > fieldtable.MaxShortString {
		return ""
	}
	return key
}

// isRefusedBy reports whether err is the upstream's refusal of a marker key.
func (e *echoMarker) isRefusedBy(err error) bool {
	return e.word != "" && hasReplyCode(err, amqp.AccessRefused) && strings.Contains(err.Error(), e.word)
}
