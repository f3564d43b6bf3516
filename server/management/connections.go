package management

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/wrenmq/wrenmq/broker"
	"github.com/wrenmq/wrenmq/internal/auth"
	"github.com/wrenmq/wrenmq/server/management/api"
)

// connectionSnapshot is an AMQP connection with its state at the time of the request.
type connectionSnapshot struct {
	broker.ConnectionInfo
	handle broker.Connection
}

// findConnections returns the connections that the caller may view and that match the
// path parameters.
func (c *requestContext) findConnections() (found []connectionSnapshot) {
	matchesParam := func(param, value string) bool {
		expected, hasParam := c.params[param]
		return !hasParam || expected == value
	}
	for _, live := range c.Broker.Connections() {
		info := live.Describe()
		if c.hasTagOrIsUser(info.User, auth.TagMonitoring) && matchesParam("vhost", info.VirtualHost) && matchesParam("user", info.User) && matchesParam("connection", info.Name) {
			found = append(found, connectionSnapshot{info, live})
		}
	}
	return found
}

func (conn connectionSnapshot) state() string {
	if conn.Blocked {
		return "blocked"
	}
	return "running"
}

func (c *requestContext) describeConnection(conn connectionSnapshot) any {
	properties := conn.ClientProperties.Map()
	description := jsonObject{
		"name": conn.Name, "node": c.nodeName, "type": "network", "protocol": "AMQP 0-9-1", "state": conn.state(),
		"host": conn.Local.Addr(), "port": conn.Local.Port(), "peer_host": conn.Remote.Addr(), "peer_port": conn.Remote.Port(),
		"ssl": conn.TLS, "user": conn.User, "vhost": conn.VirtualHost, "auth_mechanism": conn.Mechanism,
		"client_properties": properties, "connected_at": conn.Opened.UnixMilli(), "timeout": int(conn.Heartbeat.Seconds()),
		"frame_max": conn.FrameMax, "channel_max": conn.ChannelMax, "channels": len(conn.Channels),
	}
	if name, ok := properties["connection_name"].(string); ok {
		description["user_provided_name"] = name
	}
	return description
}

func (c *requestContext) listConnections() error {
	name := func(conn connectionSnapshot) string { return conn.Name }
	return listSource[connectionSnapshot]{rows: slices.Values(c.findConnections()), getName: name, describe: c.describeConnection}.send(c)
}

func (c *requestContext) findConnection() (connectionSnapshot, error) {
	if found := c.findConnections(); found != nil {
		return found[0], nil
	}
	return connectionSnapshot{}, newNoSuchObjectError("connection", c.params["connection"])
}

func (c *requestContext) getConnection() error {
	conn, err := c.findConnection()
	if err != nil {
		return err
	}
	return c.sendJSON(c.selectColumns(c.describeConnection(conn)))
}

var errNotOwner = newNotAuthorisedError("User not authorised to access object")

func (c *requestContext) getCloseReason() string {
	return cmp.Or(c.r.Header.Get("X-Reason"), "Closed via management plugin")
}

func (c *requestContext) closeConnection() error {
	conn, err := c.findConnection()
	if err != nil {
		return err
	}
	if !c.hasTagOrIsUser(conn.User, auth.TagAdministrator) {
		return errNotOwner
	}
	conn.handle.Close(c.getCloseReason())
	return c.respondNoContent(0, nil)
}

// closeUserConnections closes a user's AMQP and MQTT connections.
func (c *requestContext) closeUserConnections() error {
	name := c.params["user"]
	if !c.hasTagOrIsUser(name, auth.TagAdministrator) {
		return errNotOwner
	}
	for _, conn := range c.findConnections() {
		conn.handle.Close(c.getCloseReason())
	}
	for s := range c.visibleSessions {
		if s.Connected && s.User.Name() == name {
			s.bridge.Sessions.Kick(s.ClientID)
		}
	}
	return c.respondNoContent(0, nil)
}

type channelSnapshot struct {
	broker.ChannelInfo
	conn *connectionSnapshot
}

func formatChannelName(connection string, number uint16) string {
	return fmt.Sprintf("%s (%d)", connection, number)
}

func (ch channelSnapshot) name() string { return formatChannelName(ch.conn.Name, ch.Number) }

func (c *requestContext) visibleChannels(yield func(channelSnapshot) bool) {
	for _, conn := range c.findConnections() {
		for _, stats := range conn.Channels {
			if !yield(channelSnapshot{stats, &conn}) {
				return
			}
		}
	}
}

func (c *requestContext) describeChannel(ch channelSnapshot) any {
	conn := ch.conn
	return jsonObject{
		"name": ch.name(), "number": ch.Number, "node": c.nodeName, "user": conn.User, "vhost": conn.VirtualHost, "state": conn.state(),
		"confirm": ch.Confirming, "transactional": ch.Transactional, "prefetch_count": ch.Prefetch, "global_prefetch_count": ch.GlobalPrefetch,
		"consumer_count": ch.Consumers, "messages_unacknowledged": ch.Unacknowledged,
		"connection_details": jsonObject{"name": conn.Name, "peer_host": conn.Remote.Addr(), "peer_port": conn.Remote.Port()},
		"message_stats": jsonObject{
			"publish": ch.Published, "confirm": ch.Confirmed, "return_unroutable": ch.Returned, "deliver_get": ch.Delivered, "ack": ch.Acknowledged,
		},
	}
}

func (c *requestContext) listChannels() error {
	if _, hasParam := c.params["connection"]; hasParam {
		if _, err := c.findConnection(); err != nil {
			return err
		}
	}
	return listSource[channelSnapshot]{rows: c.visibleChannels, getName: channelSnapshot.name, describe: c.describeChannel}.send(c)
}

func (c *requestContext) getChannel() error {
	for ch := range c.visibleChannels {
		if ch.name() == c.params["channel"] {
			return c.sendJSON(c.selectColumns(c.describeChannel(ch)))
		}
	}
	return newNoSuchObjectError("channel", c.params["channel"])
}

// describeConsumers returns the consumers of q. infoCache avoids describing a
// connection more than once per request.
func (c *requestContext) describeConsumers(q *broker.Queue, infoCache map[broker.Connection]broker.ConnectionInfo) []jsonObject {
	consumers := []jsonObject{}
	for _, consumer := range q.Consumers() {
		details := jsonObject{}
		if sink, ok := consumer.Sink.(broker.ChannelSink); ok {
			live, number := sink.Channel()
			conn, ok := infoCache[live]
			if !ok {
				conn = live.Describe()
				infoCache[live] = conn
			}
			details = jsonObject{
				"name": formatChannelName(conn.Name, number), "number": number, "connection_name": conn.Name,
				"node": c.nodeName, "user": conn.User, "peer_host": conn.Remote.Addr(), "peer_port": conn.Remote.Port(),
			}
		}
		status := "up"
		if !consumer.Active {
			status = "waiting"
		} else if q.Settings().SingleActiveConsumer {
			status = "single_active"
		}
		consumers = append(consumers, jsonObject{
			"consumer_tag": consumer.Tag, "ack_required": !consumer.NoAck, "exclusive": consumer.Exclusive, "prefetch_count": consumer.Prefetch,
			"active": consumer.Active, "activity_status": status, "arguments": api.Table(consumer.Arguments), "messages_unacknowledged": consumer.Unacknowledged,
			"queue": jsonObject{"name": q.Name, "vhost": q.VirtualHost}, "channel_details": details,
		})
	}
	return consumers
}

func (c *requestContext) listConsumers() error {
	var consumers []jsonObject
	seen := map[broker.Connection]broker.ConnectionInfo{}
	for q := range c.visibleQueues {
		consumers = append(consumers, c.describeConsumers(q, seen)...)
	}
	return sendList(c, consumers, func(consumer jsonObject) string { return consumer["consumer_tag"].(string) })
}
