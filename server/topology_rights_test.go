package server_test

import (
	"fmt"
	"maps"
	"net/http"
	"strings"
	"testing"

	"github.com/eclipse/paho.golang/paho"
	paho3 "github.com/eclipse/paho.mqtt.golang"
	amqp091 "github.com/rabbitmq/amqp091-go"

	"github.com/wrenmq/wrenmq/internal/auth"
	"github.com/wrenmq/wrenmq/internal/monitor"
	"github.com/wrenmq/wrenmq/internal/must"
	"github.com/wrenmq/wrenmq/server/config"
)

func allowRule(access auth.Access, filter string) auth.Rule {
	return auth.Rule{Access: access, Filter: filter}
}

func TestTopologyOutlivesItsAuthor(t *testing.T) {
	s, root := newBackendSite(t)
	s.addUser("author", auth.RoleBackend, newDenyRule("site/secret/#"))
	author := s.connectAMQP("author")
	author.bindQueue("readings", "site.#")
	author.declareQueue("expiring", amqp091.Table{"x-message-ttl": 0, "x-dead-letter-exchange": "amq.topic", "x-dead-letter-routing-key": "site.dead"})
	must.NoError(t, s.Users.DeleteUser("author"))

	for range 3 {
		sensor := s.connectMQTT("root", "sensor")
		must.Equal(t, sensor.publishForCode("site/temp"), 0)
		sensor.publishForCode("site/secret/key")
		root.expectQueueKeys("readings", "site.temp")
		must.Equal(t, root.tryPublish("", "expiring", nil), true)
		letter := root.getMessage("readings")
		must.Equal(t, letter.RoutingKey, "site.dead")
		must.NoError(t, letter.Ack(false))
		root.expectQueueKeys("readings")

		var bindings []struct {
			User     string
			Withheld int
		}
		s.callAPI(http.MethodGet, "bindings/%2F/e/amq.topic/q/readings", "", &bindings)
		must.Equal(t, fmt.Sprint(bindings), "[{author 1}]")
		s.Stop()
		s.Restart()
		root = s.connectAMQP("root")
	}
	must.Equal(t, strings.Contains(s.Log(), `"queue":"readings","binding_key":"site.#","user":"author"`), true)
}

func TestDottedTopicsReachQueuesButNoForeignBranch(t *testing.T) {
	s, root := newBackendSite(t)
	s.addUser("gateway", auth.RoleDevice, allowRule(auth.Write, "sensors/+/temp"), allowRule(auth.Write, "site/+"), allowRule(auth.Write, "clients/%c"))
	s.addUser("plc.line1", auth.RoleDevice)
	s.addUser("reader", auth.RoleDevice, allowRule(auth.Read, "sensors/+/temp"))
	must.NoError(t, s.Users.UpdateUser("reader", func(account *auth.Account) error {
		account.SetPermission(auth.Permission{VHost: "/", Configure: ".*", Write: ".*", Read: ".*"})
		return nil
	}))
	s.connectAMQP("reader").bindQueue("sensors", "sensors.#")
	root.bindQueue("devices", "devices.#")
	root.bindQueue("line1", "devices.plc.line1.#")
	root.bindQueue("admin", "*.admin.reboot")
	root.bindQueue("line1", "devices.*.*.temp")
	must.NoError(t, root.ExchangeBind("amq.direct", "site.#", "amq.topic", false, nil))
	must.NoError(t, root.QueueBind("admin", "site.admin.halt", "amq.direct", false, nil))
	subscriber, gateway := s.connectMQTT("root", "subscriber", "#"), s.connectMQTT("gateway", "gateway")
	plc := s.connectMQTT("plc.line1", "plc")

	must.Equal(t, gateway.publishForCode("sensors/10.0.0.7/temp"), 0)
	must.Equal(t, plc.publishForCode("devices/plc.line1/temp"), 0)
	must.Equal(t, gateway.publishForCode("site/admin.reboot"), notAuthorized)
	must.Equal(t, gateway.publishForCode("site/admin.halt"), notAuthorized)
	must.Equal(t, s.connectMQTT("gateway", "admin.reboot").publishForCode("clients/admin.reboot"), notAuthorized)
	root.bindQueue("plc", "devices.plc.#")
	must.Equal(t, plc.publishForCode("devices/plc.line1/temp"), notAuthorized)

	root.publish("end")
	subscriber.expectTopics("sensors/10.0.0.7/temp", "devices/plc.line1/temp", "end")
	root.expectQueueKeys("sensors", "sensors.10.0.0.7.temp")
	root.expectQueueKeys("devices", "devices.plc.line1.temp")
	root.expectQueueKeys("line1", "devices.plc.line1.temp")
	root.expectQueueKeys("admin")
	root.expectQueueKeys("plc")
}

func TestOnlyTrustedPublishersSetIdentityHeaders(t *testing.T) {
	s, root := newBackendSite(t)
	s.addUser("imported", auth.RoleDevice, allowRule(auth.Write, "#"))
	must.NoError(t, s.Users.UpdateUser("imported", func(account *auth.Account) error {
		account.SetPermission(auth.Permission{VHost: "/", Configure: ".*", Write: ".*", Read: ".*"})
		return nil
	}))
	root.bindQueue("readings", "site.#")
	claimed := amqp091.Table{"x-mqtt-username": "alice", "x-mqtt-client-id": "s7", "X-MQTT-Username": "alice", "unit": "C"}
	for user, expected := range map[string]amqp091.Table{"root": claimed, "imported": {"unit": "C"}} {
		must.Equal(t, s.connectAMQP(user).tryPublish("amq.topic", "site.temp", claimed), true)
		must.Equal(t, root.getMessage("readings").Headers, expected)
	}
}

func TestUserPropertiesCannotDisplaceIdentityHeaders(t *testing.T) {
	s, root := newBackendSite(t)
	root.bindQueue("readings", "site.#")
	var properties []paho.UserProperty
	for i := range 420 {
		properties = append(properties, paho.UserProperty{Key: fmt.Sprint(1000 + i), Value: "v"})
	}
	must.Equal(t, s.connectMQTT("root", "sensor").publishForCode("site/temp", properties...), 0)
	connection := must.Get(amqp091.Open(s.dial(config.AMQP), amqp091.Config{
		SASL: []amqp091.Authentication{newPlainAuth("root", getPassword("root"))}, Vhost: "/", FrameSize: 4096,
	}))
	headers := amqpClient{Channel: must.Get(connection.Channel()), fixture: s}.getMessage("readings").Headers
	must.Equal(t, []any{headers["x-mqtt-username"], headers["x-mqtt-client-id"]}, []any{"root", "sensor"})
	must.Equal(t, s.Monitor.HeadersDropped.Load(), 1)
}

func TestPublisherWithoutReasonCodesReachesPermittedDestinations(t *testing.T) {
	s, root := newBackendSite(t)
	s.addUser("gateway", auth.RoleDevice, allowRule(auth.Write, "site/+"))
	root.bindQueue("all", "site.#")
	root.bindQueue("admin", "site.admin.#")
	subscriber := s.connectMQTT("root", "subscriber", "#")
	client := paho3.NewClient(paho3.NewClientOptions().AddBroker(s.URL(config.MQTT)).SetUsername("gateway").SetPassword(getPassword("gateway")))
	defer client.Disconnect(0)
	must.Receive(t, client.Connect().Done())
	must.Receive(t, client.Publish("site/admin.reboot", 1, false, "x").Done())

	subscriber.expectTopics("site/admin.reboot")
	root.expectQueueKeys("all", "site.admin.reboot")
	root.expectQueueKeys("admin")
	must.Equal(t, maps.Collect(s.Monitor.Drops())[monitor.DropForbidden], 1)
	refusals, _ := s.Monitor.Refusals()
	must.Equal(t, strings.Contains(refusals[0].Reason, "split at its dots"), true)
}

func TestDottedTopicCrossesMQTTUplinkButReachesNoForeignBranch(t *testing.T) {
	central, backend := newBackendSite(t)
	backend.bindQueue("sensors", "sensors.#")
	backend.bindQueue("admin", "sensors.admin.#")
	startGateway := func(protocol config.Protocol) *mqttClient {
		gateway := newFixture(t, func(c *config.Config) {
			c.Uplinks = []config.Uplink{{
				Name: "central", URLs: []string{central.URL(protocol)}, Username: "root", Password: getPassword("root"), Up: []string{"sensors/#"},
			}}
		})
		gateway.addUser("plc", auth.RoleDevice, allowRule(auth.Write, "sensors/+/temp"))
		return gateway.connectMQTT("plc", "plc")
	}
	must.Equal(t, startGateway(config.AMQP).publishForCode("sensors/admin.reboot/temp"), notAuthorized)
	plc := startGateway(config.MQTT)
	must.Equal(t, plc.publishForCode("sensors/admin.reboot/temp"), 0)
	must.Equal(t, plc.publishForCode("sensors/10.0.0.7/temp"), 0)
	must.Equal(t, backend.getMessage("sensors").RoutingKey, "sensors.10.0.0.7.temp")
	backend.expectQueueKeys("admin")
}
