package management

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/wrenmq/wrenmq/bridge"
	"github.com/wrenmq/wrenmq/internal/auth"
	"github.com/wrenmq/wrenmq/internal/message"
	"github.com/wrenmq/wrenmq/server/management/api"
	"github.com/wrenmq/wrenmq/session"
)

// readRouteQuery returns the publish that the query describes.
func (c *requestContext) readRouteQuery() (*message.Message, *auth.User, error) {
	publisher := auth.Operator()
	if name := c.query.Get("user"); name != "" {
		publisher = c.Users.User(name)
		if publisher == nil {
			return nil, nil, newNoSuchObjectError("user", name)
		}
	}
	qos, qosErr := c.parseIntParam("qos", 1, 0, 2)
	size, sizeErr := c.parseIntParam("size", 1, 0, c.MQTT.MaxMessageSize())
	if err := cmp.Or(qosErr, sizeErr); err != nil {
		return nil, nil, err
	}
	request := api.Message{Topic: c.query.Get("topic"), QoS: uint8(qos)}
	for _, property := range c.query["property"] {
		name, value, found := strings.Cut(property, "=")
		if !found {
			return nil, nil, fmt.Errorf("property %.80q must be NAME=VALUE", property)
		}
		request.UserProperties = append(request.UserProperties, [2]string{name, value})
	}
	m, err := c.newMQTTMessage(&request, make([]byte, size), publisher)
	if err == nil {
		m.ClientID = []byte(c.query.Get("client_id"))
	}
	return m, publisher, err
}

func (c *requestContext) explainRoute() error {
	b, bridgeErr := c.findBridge()
	limit, limitErr := c.parseIntParam("limit", math.MaxInt32, 0, math.MaxInt32)
	m, publisher, err := c.readRouteQuery()
	if err := cmp.Or(bridgeErr, limitErr, err); err != nil {
		return err
	}
	route := api.Route{Topic: string(m.Topic), RoutingKey: string(message.AppendRoutingKey(nil, m.Topic)), Subscriptions: []api.Match{}}
	explanation, err := b.Explain(m, publisher)
	if err == nil && explanation.IsRejected && m.QoS > 0 {
		err = errDestinationFull
	}
	if err != nil {
		route.MayPublish, route.Refusal = new(false), err.Error()
		return c.sendJSON(route)
	}
	if publisher != auth.Operator() {
		route.MayPublish = new(true)
	}
	addRouteSubscriptions(&route, b, explanation.Subscriptions, limit)
	route.Queues = slices.Sorted(slices.Values(explanation.Queues))
	route.DelayedExchanges = explanation.DelayedExchanges
	route.Uplinks = c.Uplinks.MatchingUplinks(c.vhost.Name(), m.Topic)
	return c.sendJSON(route)
}

func addRouteSubscriptions(route *api.Route, b *bridge.Bridge, matches []session.Match, limit int) {
	slices.SortFunc(matches, func(a, b session.Match) int {
		return cmp.Or(strings.Compare(a.ClientID, b.ClientID), strings.Compare(a.Filter, b.Filter))
	})
	for _, m := range matches {
		if m.ClientID == "" {
			route.Groups = append(route.Groups, m.Filter)
			continue
		}
		route.SubscriptionCount++
		if route.SubscriptionCount > limit {
			continue
		}
		if s, ok := b.Sessions.GetSummary(m.ClientID); ok {
			forbidden := !s.User.MayAccessTopic(auth.Read, b.VHost.Name(), m.ClientID, route.Topic)
			route.Subscriptions = append(route.Subscriptions, api.Match{ClientID: m.ClientID, Filter: m.Filter, Connected: s.Connected, Forbidden: forbidden})
		}
	}
}
