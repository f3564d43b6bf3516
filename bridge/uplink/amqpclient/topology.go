package amqpclient

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strings"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/wrenmq/wrenmq/bridge/uplink/upstream"
)

var filterReplacer = strings.NewReplacer("/", ".", "+", "*")

func convertToBindingKeys(filters []string) (keys []string) {
	for _, filter := range filters {
		keys = append(keys, filterReplacer.Replace(filter))
	}
	return keys
}

// runOnNewChannel calls run with a channel of its own, since an error closes it.
func runOnNewChannel(conn *amqp.Connection, run func(*amqp.Channel) error) error {
	channel, err := conn.Channel()
	if err != nil {
		return err
	}
	defer channel.Close()
	return run(channel)
}

// declareTopology creates the uplink's queue and binds it for the down filters, through
// the echo filter if they overlap the up filters. It adds a new route before it removes
// an old one, so that no message is missed between the two.
func (c *client) declareTopology(conn *amqp.Connection) error {
	c.topologyMu.Lock()
	defer c.topologyMu.Unlock()
	if err := c.declareQueue(conn); err != nil {
		return err
	}
	state := c.host.State()
	keys := convertToBindingKeys(c.config.Filters)
	staleKeys := slices.DeleteFunc(convertToBindingKeys(state.Filters), func(key string) bool { return slices.Contains(keys, key) })

	usesEchoFilter := c.config.FiltersOverlap
	if usesEchoFilter {
		err := runOnNewChannel(conn, func(channel *amqp.Channel) error { return c.declareEchoFilter(channel, keys, staleKeys) })
		if err != nil && conn.IsClosed() {
			return err
		}
		if err != nil {
			usesEchoFilter = false
			c.host.ReportError(fmt.Errorf("%w: cannot declare the exchanges for that: %w", errNoEchoFilter, err))
		}
	}
	boundKeys, unboundKeys := keys, staleKeys
	if usesEchoFilter {
		boundKeys, unboundKeys = nil, slices.Concat(keys, staleKeys)
	}
	err := runOnNewChannel(conn, func(channel *amqp.Channel) error { return c.updateQueueBindings(channel, boundKeys, unboundKeys) })
	if err != nil {
		return err
	}
	if state.HasEchoFilter && !usesEchoFilter {
		if err := runOnNewChannel(conn, c.deleteEchoFilter); err != nil {
			if !hasReplyCode(err, amqp.AccessRefused) {
				return err
			}
			c.host.ReportError(fmt.Errorf("cannot delete the unused exchange %q: %w", c.config.ClientID, err))
		}
	}
	c.host.UpdateState(func(state *upstream.State) {
		state.Filters = c.config.Filters
		state.HasEchoFilter = usesEchoFilter
	})
	return nil
}

// declareQueue creates the uplink's queue. An existing one keeps its arguments.
func (c *client) declareQueue(conn *amqp.Connection) error {
	err := runOnNewChannel(conn, func(channel *amqp.Channel) error {
		_, err := channel.QueueDeclarePassive(c.config.ClientID, true, false, false, false, nil)
		return err
	})
	isPresent := err == nil
	if hasReplyCode(err, amqp.NotFound) {
		err = runOnNewChannel(conn, func(channel *amqp.Channel) error {
			_, err := channel.QueueDeclare(c.config.ClientID, true, false, false, false, amqp.Table{
				"x-queue-type": "quorum",
				// RabbitMQ's default would drop a message after twenty reconnects.
				"x-delivery-limit": int32(math.MaxInt32),
				// A new connection must not overtake the deliveries of a half-open one.
				"x-single-active-consumer": true,
			})
			return err
		})
	}
	if err == nil {
		c.host.ReportSession(isPresent, 0)
	}
	return err
}

// updateQueueBindings changes the direct bindings from the topic exchange to the queue.
func (c *client) updateQueueBindings(channel *amqp.Channel, boundKeys, unboundKeys []string) (err error) {
	for _, key := range boundKeys {
		err = cmp.Or(err, channel.QueueBind(c.config.ClientID, key, c.config.Exchange, false, nil))
	}
	for _, key := range unboundKeys {
		err = cmp.Or(err, channel.QueueUnbind(c.config.ClientID, key, c.config.Exchange, nil))
	}
	return err
}
