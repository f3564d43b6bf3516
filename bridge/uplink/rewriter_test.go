package uplink_test

import (
	"math"
	"reflect"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/eclipse/paho.golang/paho"
	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/wrenmq/wrenmq/bridge/uplink"
	"github.com/wrenmq/wrenmq/internal/auth"
	"github.com/wrenmq/wrenmq/internal/must"
	"github.com/wrenmq/wrenmq/server/config"
)

func withTwoWayFilters(u *config.Uplink) { u.Up, u.Down = []string{"#"}, []string{"#"} }

func withPrefix(u *config.Uplink) { u.Prefix = "plant/7/" }

func TestRetainAndPropertiesSurviveBothWays(t *testing.T) {
	forEachProtocol(t, func(t *testing.T, p config.Protocol) {
		central := startNode(t)
		site := startSite(central, p, withTwoWayFilters, withPrefix)
		site.waitForState(uplink.Connected)
		checkTransfer := func(from, to *node, id, sentPrefix, receivedPrefix string) {
			subscriber := to.connectDevice(id, receivedPrefix+"v1.2/"+id)
			from.connectDevice("sender").publishPacket(&paho.Publish{Topic: sentPrefix + "v1.2/" + id, QoS: 2, Retain: true, Payload: []byte("on"), Properties: &paho.PublishProperties{
				ContentType: "text/plain", ResponseTopic: sentPrefix + "reply/1", CorrelationData: []byte{0, 1}, MessageExpiry: new(uint32(600)),
				User: paho.UserProperties{{Key: "unit", Value: "°C"}},
			}})
			live := subscriber.expectMessage(receivedPrefix+"v1.2/"+id, "on")
			for _, m := range []*paho.Publish{live, to.connectDevice("late"+id, live.Topic).expectMessage(live.Topic, "on")} {
				q := m.Properties
				must.Equal(t, m.Retain, true)
				must.Equal(t, [4]string{q.ContentType, q.ResponseTopic, string(q.CorrelationData), q.User.Get("unit")},
					[4]string{"text/plain", receivedPrefix + "reply/1", "\x00\x01", "°C"})
				if q.MessageExpiry == nil || *q.MessageExpiry > 600 || *q.MessageExpiry < 500 {
					t.Errorf("the expiry is %v", q.MessageExpiry)
				}
			}
		}
		checkTransfer(site.node, central, "up", "", "plant/7/")
		checkTransfer(central, site.node, "down", "plant/7/", "")
	})
}

func TestAMQPPropertiesSurviveBothWays(t *testing.T) {
	t.Parallel()
	central := startNode(t)
	site := startSite(central, config.AMQP, withTwoWayFilters, withPrefix)
	site.waitForState(uplink.Connected)
	local, remote := site.connectBackend(nil, "down"), central.connectBackend(nil, "plant.7.up")
	sent := amqp.Publishing{
		ContentType: "a/b", ContentEncoding: "gzip", Priority: 3, CorrelationId: "c", ReplyTo: "r", MessageId: "mine", Type: "t", AppId: "app",
		Timestamp: time.Unix(1700000000, 0), UserId: "guest", Body: []byte("x"),
		Headers: amqp.Table{
			"n": int64(-5), "f": 2.0, "at": time.Unix(5, 0), "d": amqp.Decimal{Scale: 2, Value: 314}, "none": nil,
			"widths": []any{int8(-1), uint8(200), int16(-2), uint16(60000), int32(-3), uint32(4e9), float32(1.5)},
			"nested": amqp.Table{"list": []any{true, "s", []byte{1}}},
		},
	}
	local.publish("up", sent)
	remote.publish("plant.7.down", sent)
	for _, d := range []amqp.Delivery{remote.expectMessage("plant.7.up", "x"), local.expectMessage("down", "x")} {
		delete(d.Headers, "x-wrenmq-via")
		actual := amqp.Publishing{
			ContentType: d.ContentType, ContentEncoding: d.ContentEncoding, Priority: d.Priority, CorrelationId: d.CorrelationId, ReplyTo: d.ReplyTo,
			MessageId: d.MessageId, Type: d.Type, AppId: d.AppId, Timestamp: d.Timestamp, UserId: "guest", Body: d.Body, Headers: d.Headers,
		}
		if !reflect.DeepEqual(actual, sent) || d.DeliveryMode != amqp.Persistent || d.UserId != "" {
			t.Errorf("  actual: %+v\nexpected: %+v", d, sent)
		}
	}
}

func TestTwoWayFiltersDoNotEcho(t *testing.T) {
	t.Parallel()
	central := startNode(t)
	sites := []*site{startSite(central, config.AMQP, withTwoWayFilters), startSite(central, config.MQTT, withTwoWayFilters)}
	devices := []*device{central.connectDevice("d", "#")}
	backends := []*backend{central.connectBackend(nil)}
	for _, s := range sites {
		s.waitForState(uplink.Connected)
		devices, backends = append(devices, s.connectDevice("d", "#")), append(backends, s.connectBackend(nil))
	}
	// An echo would come before the next message from where it started.
	for round := range 3 {
		for i := range devices {
			text := strconv.Itoa(10*round + i)
			devices[i].publish("by/mqtt", text)
			backends[i].publish("by.amqp", amqp.Publishing{Body: []byte(text), DeliveryMode: amqp.Persistent})
			for _, d := range devices {
				actual := map[string]string{}
				for range 2 {
					p := must.Receive(t, d.inbox)
					actual[p.Topic] = string(p.Payload)
				}
				must.Equal(t, [2]string{actual["by/mqtt"], actual["by/amqp"]}, [2]string{text, text})
			}
		}
	}
	for _, s := range sites {
		status := s.waitUntilDrained()
		must.Equal(t, [2]uint64{status.Sent, status.Received}, [2]uint64{6, 12})
	}
}

func TestReplyWithCopiedHeadersIsNotAnEcho(t *testing.T) {
	forEachProtocol(t, func(t *testing.T, p config.Protocol) {
		central := startNode(t)
		backend, site := central.connectBackend(nil, "ask"), startSite(central, p, withTwoWayFilters)
		site.waitForState(uplink.Connected)
		d := site.connectDevice("d", "answer")
		d.publish("ask", "same")
		backend.publish("answer", amqp.Publishing{Headers: backend.receiveDelivery().Headers, Body: []byte("same")})
		d.expectMessage("answer", "same")
	})
}

func TestLoopWithGrowingTopicsEndsAtMaxHops(t *testing.T) {
	t.Parallel()
	n := startNode(t)
	n.Settings.Uplinks = []config.Uplink{{Name: "self", URLs: []string{n.URL(config.MQTT)}, Up: []string{"#"}, Prefix: "again/"}}
	n.Stop()
	n.Restart()
	n.connectDevice("d").publish("a", "1")
	must.Equal(t, n.waitForStatus("parked", func(s uplink.Status) bool { return s.Parked == 1 && s.Backlog == 0 }).Sent, 16)
}

func TestOnlyImpersonatorSetsSourceFields(t *testing.T) {
	t.Parallel()
	central := startNode(t)
	central.addUser(auth.Account{Name: "trusted", Tags: []string{auth.TagImpersonator}, Rights: allRights})
	backend := central.connectBackend(nil, "#")
	forged := &paho.PublishProperties{User: paho.UserProperties{
		{Key: "x-mqtt-client-id", Value: "victim"}, {Key: "X-MQTT-Username", Value: "victim"}, {Key: "x-mqtt-message-id", Value: strings.Repeat("ab", 16)},
	}}
	for _, c := range []struct {
		protocol  config.Protocol
		user      string
		isTrusted bool
	}{{config.AMQP, "trusted", true}, {config.MQTT, "trusted", true}, {config.MQTT, "tester", false}} {
		site := startSite(central, c.protocol, func(u *config.Uplink) { u.Username, u.Password, u.ClientID = c.user, password, "gateway" })
		local := site.connectBackend(nil, "#")
		site.connectDevice("sensor").publishPacket(&paho.Publish{Topic: "up/a", QoS: 1, Properties: forged})
		original, remote := local.receiveDelivery(), backend.receiveDelivery()
		client := map[bool]string{true: "sensor", false: "gateway"}[c.isTrusted]
		must.Equal(t, remote.Headers["x-mqtt-client-id"], any(client))
		must.Equal(t, remote.Headers["X-MQTT-Username"], nil)
		must.Equal(t, remote.MessageId == original.MessageId, c.isTrusted)
		must.Equal(t, remote.MessageId == forged.User[2].Value, false)

		// A client of the central broker that knows the id cannot take it.
		central.connectDevice("other").publishPacket(&paho.Publish{Topic: "up/a", QoS: 1, Properties: &paho.PublishProperties{
			User: paho.UserProperties{{Key: "x-mqtt-message-id", Value: original.MessageId}, forged.User[0]},
		}})
		copied := backend.receiveDelivery()
		must.Equal(t, copied.MessageId == remote.MessageId, false)
		must.Equal(t, copied.Headers["x-mqtt-client-id"], "other")
		site.waitUntilDrained()
		site.Stop()
	}
}

func TestExtremeMQTTPropertiesBecomeValidAMQPProperties(t *testing.T) {
	t.Parallel()
	central := startNode(t)
	backend := central.connectBackend(nil, "up.#")
	site := startSite(central, config.AMQP, withDownFilter)
	local := site.connectBackend(nil, "cmd.#")
	site.waitForState(uplink.Connected)
	properties := &paho.PublishProperties{
		MessageExpiry: new(uint32(math.MaxUint32)), User: paho.UserProperties{{Key: "CC", Value: "a"}, {Key: "BCC", Value: "b"}},
	}
	site.connectDevice("d").publishPacket(&paho.Publish{Topic: "up/a", QoS: 1, Properties: properties})
	central.connectDevice("d").publishPacket(&paho.Publish{Topic: "cmd/a", QoS: 1, Properties: properties})
	for _, delivery := range []amqp.Delivery{backend.receiveDelivery(), local.receiveDelivery()} {
		must.Equal(t, delivery.Expiration, "315360000000")
		must.Equal(t, [2]any{delivery.Headers["CC"], delivery.Headers["BCC"]}, [2]any{})
	}
}
