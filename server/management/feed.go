package management

import (
	"cmp"
	"encoding/json"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/wrenmq/wrenmq/bridge"
	"github.com/wrenmq/wrenmq/internal/auth"
	"github.com/wrenmq/wrenmq/internal/message"
	"github.com/wrenmq/wrenmq/server/management/api"
	"github.com/wrenmq/wrenmq/topictrie"
)

const (
	maxFeeds, maxFeedFilters = 16, 16
	// defaultFeedRate is in messages per second. The rate bounds a feed's CPU time.
	defaultFeedRate = 1000
	// minFeedBatchInterval lets messages accumulate, so that one write carries many.
	minFeedBatchInterval = 20 * time.Millisecond
	// feedHeartbeatInterval is how often an idle feed writes an empty line and rechecks
	// the caller's authorization.
	feedHeartbeatInterval = 5 * time.Second
)

// streamFeed writes messages as JSON lines until the caller disconnects or loses its authorization.
func (c *requestContext) streamFeed() error {
	filters := c.query["filter"]
	if len(filters) == 0 || len(filters) > maxFeedFilters {
		return fmt.Errorf("a feed requires 1 to %d ?filter= parameters, not %d", maxFeedFilters, len(filters))
	}
	b, bridgeErr := c.findBridge()
	rate, rateErr := c.parseIntParam("rate", defaultFeedRate, 1, api.MaxFeedRate)
	truncate, err := c.parseIntParam("truncate", math.MaxInt32, 0, math.MaxInt32)
	for _, filter := range filters {
		err = cmp.Or(err, c.checkReadableFilter(filter))
	}
	if err := cmp.Or(bridgeErr, rateErr, err); err != nil {
		return err
	}
	openFeedCount := &c.userFeedCount
	if c.isOperator() {
		openFeedCount = &c.operatorFeedCount
	}
	defer openFeedCount.Add(-1)
	if openFeedCount.Add(1) > maxFeeds {
		return newUnavailableError(fmt.Sprintf("the limit of %d open live feeds is reached: close one", maxFeeds))
	}
	tap := b.OpenTap(bridge.TapOptions{Filters: filters, User: c.user, MaxMessages: rate, MaxPayload: truncate})
	defer tap.Close()

	c.w.Header().Set("Content-Type", "application/x-ndjson")
	encoder := json.NewEncoder(c)
	err = encoder.Encode(api.FeedLine{})
	for i, filter := range filters {
		if err == nil && c.getBoolParam("retained") {
			err = c.sendRetainedToFeed(encoder, b, filter, filters[:i], truncate)
		}
	}
	heartbeat := time.NewTicker(feedHeartbeatInterval)
	defer heartbeat.Stop()
	for err == nil && c.flush() == nil {
		var batch []bridge.TappedMessage
		var droppedCount uint64
		select {
		case <-tap.Ready:
		case <-heartbeat.C:
			err = encoder.Encode(api.FeedLine{})
		case <-c.r.Context().Done():
			return nil
		}
		if !c.isStillAuthorized() {
			return nil
		}
		batch, droppedCount = tap.Take()
		for _, m := range batch {
			if err == nil {
				err = encoder.Encode(api.FeedLine{Message: c.describeMessage(&m.Message, m.PayloadBytes, truncate)})
			}
			m.Release()
		}
		if err == nil && droppedCount > 0 {
			err = encoder.Encode(api.FeedLine{Shed: droppedCount})
		}
		if err = cmp.Or(err, c.flush()); err == nil {
			select {
			case <-time.After(max(minFeedBatchInterval, time.Duration(len(batch))*time.Second/time.Duration(rate))):
			case <-c.r.Context().Done():
			}
		}
	}
	return err
}

// sendRetainedToFeed writes the retained messages that match filter and none of earlierFilters.
func (c *requestContext) sendRetainedToFeed(encoder *json.Encoder, b *bridge.Bridge, filter string, earlierFilters []string, truncate int) (err error) {
	readErr := c.forEachRetained(b, filter, nil, func(m *message.Message) bool {
		alreadySent := slices.ContainsFunc(earlierFilters, func(filter string) bool { return topictrie.MQTT.Matches(filter, m.Topic) })
		if !alreadySent && c.mayAccessTopic(auth.Read, m.Topic) {
			err = encoder.Encode(api.FeedLine{Message: c.describeMessage(m, len(m.Payload), truncate), Stored: true})
		}
		return err == nil
	})
	return cmp.Or(err, readErr)
}

// isStillAuthorized reports whether the virtual host and the caller's login are still
// valid during a long-running request.
func (c *requestContext) isStillAuthorized() bool {
	expired := !c.grant.Expires.IsZero() && time.Now().After(c.grant.Expires)
	return !c.vhost.IsDeleted() && (c.isOperator() || c.grant.Valid() && !expired && c.hasTag(auth.TagManagement))
}
