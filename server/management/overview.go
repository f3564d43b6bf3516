package management

import (
	"os"
	"runtime"
	"slices"
	"strconv"
	"time"

	"github.com/wrenmq/wrenmq/broker"
	"github.com/wrenmq/wrenmq/internal/auth"
	"github.com/wrenmq/wrenmq/server/config"
	"github.com/wrenmq/wrenmq/server/management/api"
)

// rabbitMQVersion is the release whose API this package implements. Tools select their
// requests by it.
const rabbitMQVersion = "4.2.5"

const productName = "WrenMQ"

// rabbitMQProtocol returns RabbitMQ's name for the listener's protocol.
func (l Listener) rabbitMQProtocol() string {
	if l.Protocol == config.HTTP && l.TLS {
		return "https"
	}
	return map[config.Protocol]string{
		config.MQTT: "mqtt", config.MQTTS: "mqtt/ssl", config.WS: "http/web-mqtt", config.WSS: "https/web-mqtt",
		config.AMQP: "amqp", config.AMQPS: "amqp/ssl", config.HTTP: "http", config.Metrics: "http/prometheus",
	}[l.Protocol]
}

func describeExchangeTypes() (types []jsonObject) {
	for _, name := range []string{broker.Direct, broker.Fanout, broker.Headers, broker.Topic, broker.Delayed} {
		types = append(types, jsonObject{"name": name, "description": name + " exchange", "enabled": true})
	}
	return types
}

func describeQueueTotals(b api.Backlog) jsonObject {
	return jsonObject{"messages": b.Messages + b.Unacknowledged, "messages_ready": b.Messages, "messages_unacknowledged": b.Unacknowledged}
}

func (c *requestContext) getOverview() error {
	contents := countAMQPContents(c.visibleVHosts())
	connections := c.findConnections()
	channelCount := 0
	for _, conn := range connections {
		channelCount += len(conn.Channels)
	}
	overview := jsonObject{
		"product_name": productName, "product_version": c.Version, "rabbitmq_version": rabbitMQVersion, "management_version": rabbitMQVersion,
		"cluster_name": c.nodeName, "node": c.nodeName, "rates_mode": "none", "default_queue_type": "classic", "exchange_types": describeExchangeTypes(),
		"queue_totals": describeQueueTotals(contents.QueueBacklog), "message_stats": jsonObject{},
		"object_totals": jsonObject{
			"connections": len(connections), "channels": channelCount,
			"exchanges": contents.Exchanges, "queues": contents.Queues, "consumers": contents.Consumers,
		},
	}
	if c.hasTag(auth.TagMonitoring) {
		mqtt, amqp := describeTraffic(&c.Monitor.MQTT), describeTraffic(&c.Monitor.AMQP)
		opened := mqtt.Opened + amqp.Opened
		overview["message_stats"] = jsonObject{"publish": mqtt.Received + amqp.Received, "deliver_get": mqtt.Sent + amqp.Sent}
		overview["churn_rates"] = jsonObject{"connection_created": opened, "connection_closed": opened - mqtt.Connections - amqp.Connections}
		listeners := []jsonObject{}
		for _, l := range c.Listeners() {
			listeners = append(listeners, jsonObject{
				"node": c.nodeName, "protocol": l.rabbitMQProtocol(), "ip_address": l.Address.Addr(), "port": l.Address.Port(), "tls": l.TLS,
			})
		}
		overview["listeners"] = listeners
	}
	return c.sendJSON(c.selectColumns(overview))
}

func (c *requestContext) getCurrentUser() error {
	if c.isOperator() {
		return c.sendJSON(jsonObject{"name": "", "tags": api.Names{auth.TagAdministrator}})
	}
	return c.sendJSON(jsonObject{"name": c.user.Name(), "tags": api.Names(c.user.Account().Tags), "is_internal_user": true})
}

func (c *requestContext) describeNode() jsonObject {
	memory := c.readMemoryUsage()
	disk := c.readDiskUsage(c.Store.Stats())
	alarms := c.activeAlarms()
	return jsonObject{
		"name": c.nodeName, "type": "disc", "running": true, "being_drained": false, "partitions": api.Names{},
		"os_pid": strconv.Itoa(os.Getpid()), "uptime": time.Since(c.startTime).Milliseconds(), "processors": runtime.GOMAXPROCS(0),
		"mem_used": memory.Used, "mem_limit": memory.Limit, "mem_alarm": slices.Contains(alarms, "memory"),
		"disk_free": disk.Spare, "disk_free_limit": 0, "disk_free_alarm": slices.Contains(alarms, "disk"),
		"exchange_types": describeExchangeTypes(), "rates_mode": "none",
	}
}

func (c *requestContext) getNode() error {
	if name := c.params["node"]; name != c.nodeName {
		return newNoSuchObjectError("node", name)
	}
	return c.sendJSON(c.selectColumns(c.describeNode()))
}
