package mqttclient

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/wrenmq/wrenmq/bridge/uplink/upstream"
	"github.com/wrenmq/wrenmq/internal/codec/mqttcodec"
)

const (
	// requestPacketID is that of every SUBSCRIBE and UNSUBSCRIBE. One is in flight at a time.
	requestPacketID = upstream.MaxTag + 1
	// maxFiltersPerRequest is the limit of AWS IoT Core, which no CONNACK property states.
	maxFiltersPerRequest = 8
)

// splitIntoBatches splits filters so that each batch fits in one SUBSCRIBE.
func splitIntoBatches(filters []string, maxPacketSize int) (batches [][]string) {
	const headerSize, filterOverhead = 8, 3
	packetSize := 0
	for _, filter := range filters {
		packetSize += len(filter) + filterOverhead
		if len(batches) == 0 || len(batches[len(batches)-1]) == maxFiltersPerRequest || packetSize > maxPacketSize {
			batches = append(batches, nil)
			packetSize = headerSize + len(filter) + filterOverhead
		}
		batches[len(batches)-1] = append(batches[len(batches)-1], filter)
	}
	return batches
}

// renewSubscriptions removes the filters of earlier settings and subscribes to the
// current ones, since the upstream may have lost them. It returns those refused.
func (c *connection) renewSubscriptions(ctx context.Context) (refusedFilters []string, err error) {
	staleFilters := c.host.State().FindStaleFilters(c.config.Filters)
	for _, batch := range splitIntoBatches(staleFilters, c.limits.maxPacketSize) {
		unsubscribe := &mqttcodec.Unsubscribe{PacketID: requestPacketID}
		for _, filter := range batch {
			unsubscribe.Filters = append(unsubscribe.Filters, []byte(filter))
		}
		c.writePacket(unsubscribe)
		if _, err := waitForValue(ctx, c.conn, c.subscribeAcks); err != nil {
			return nil, err
		}
	}
	c.host.UpdateState(func(state *upstream.State) { state.Filters = c.config.Filters })
	return c.subscribeTo(ctx, c.config.Filters)
}

// subscribeTo subscribes to filters, and returns those that were not granted QoS 1.
func (c *connection) subscribeTo(ctx context.Context, filters []string) (refusedFilters []string, err error) {
	var supportedFilters []string
	for _, filter := range filters {
		if c.limits.hasWildcards || !strings.ContainsAny(filter, "+#") {
			supportedFilters = append(supportedFilters, filter)
			continue
		}
		// Sending it would end the connection, and with it the other direction.
		c.host.ReportError(fmt.Errorf("cannot subscribe to %q: the upstream does not support wildcards", filter))
		refusedFilters = append(refusedFilters, filter)
	}
	for _, batch := range splitIntoBatches(supportedFilters, c.limits.maxPacketSize) {
		c.writePacket(buildSubscribe(batch))
		suback, err := waitForValue(ctx, c.conn, c.subscribeAcks)
		if err != nil {
			return nil, err
		}
		for i, filter := range batch {
			code := mqttcodec.UnspecifiedError
			if i < len(suback.Codes) {
				code = suback.Codes[i]
			}
			if code != mqttcodec.GrantedQoS1 {
				c.host.ReportError(errors.New(describeReasonCode(fmt.Sprintf("did not grant QoS 1 on %q", filter), code, suback.Properties)))
				refusedFilters = append(refusedFilters, filter)
			}
		}
	}
	c.host.SetStalled(upstream.StallNotSubscribed, len(refusedFilters) > 0)
	return refusedFilters, nil
}

func buildSubscribe(filters []string) *mqttcodec.Subscribe {
	subscribe := &mqttcodec.Subscribe{PacketID: requestPacketID}
	for _, filter := range filters {
		subscribe.Subscriptions = append(subscribe.Subscriptions, mqttcodec.Subscription{
			Filter: []byte(filter), QoS: 1, NoLocal: true, RetainAsPublished: true, RetainHandling: mqttcodec.SendRetainedIfNew,
		})
	}
	return subscribe
}

// runResubscriber retries refusedFilters until all are granted or the connection ends.
func (c *connection) runResubscriber(ctx context.Context, refusedFilters []string) {
	for len(refusedFilters) > 0 && upstream.Sleep(ctx, c.limits.keepAlive/2) {
		refusedFilters, _ = c.subscribeTo(ctx, refusedFilters) // nil after an error
	}
}
