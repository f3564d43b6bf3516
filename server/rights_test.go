package server_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/eclipse/paho.golang/paho"
	amqp091 "github.com/rabbitmq/amqp091-go"

	"github.com/wrenmq/wrenmq/internal/auth"
	"github.com/wrenmq/wrenmq/internal/must"
	"github.com/wrenmq/wrenmq/server/config"
)

// startWithDenyRule starts a broker with two backend users: root, and ann, who is
// denied secret/#.
func startWithDenyRule(t *testing.T) (s fixture, root amqpClient) {
	s = newFixture(t)
	s.addUser("root", auth.RoleBackend)
	s.addUser("ann", auth.RoleBackend, newDenyRule("secret/#"))
	return s, s.connectAMQP("root")
}

func TestWildcardInNameWidensNoRule(t *testing.T) {
	s, root := startWithDenyRule(t)
	root.bindQueue("all", "#")
	byClient := auth.Rule{Access: auth.ReadWrite, Filter: "clients/%c/#"}
	s.addUser("fleet", auth.RoleDevice, byClient)
	for _, name := range []string{"#", "+", "*", "a/b"} {
		s.addUser(name, auth.RoleDevice)
		for prefix, d := range map[string]*mqttClient{"devices/": s.connectMQTT(name, "of "+name), "clients/": s.connectMQTT("fleet", name)} {
			for _, topic := range []string{"a/b/x", "a.b/x", "*/x"} {
				if d.tryPublish(prefix + topic) {
					t.Errorf("%q published to %s", name, prefix+topic)
				}
			}
			ack, _ := d.Subscribe(s.newContext(), &paho.Subscribe{Subscriptions: []paho.SubscribeOptions{{Topic: prefix + "#"}}})
			if ack == nil || ack.Reasons[0] != notAuthorized {
				t.Errorf("%q subscribed to %s#: %+v", name, prefix, ack)
			}
		}
	}
	if s.connectMQTT("fleet", "").tryPublish("clients//x") || !s.connectMQTT("fleet", "a").tryPublish("clients/a/x") {
		t.Error("an empty client id is granted, or a plain one is not")
	}
	root.expectQueueKeys("all", "clients.a.x")
	if !strings.Contains(s.Log(), "allow this client nothing") {
		t.Error("the log does not say why")
	}
}

func TestDotDoesNotBypassDenyRule(t *testing.T) {
	s, root := startWithDenyRule(t)
	root.bindQueue("all", "#")
	s.connectAMQP("ann").bindQueue("ann", "#")
	ann := s.connectMQTT("ann", "ann", "#")
	// As a topic it is not under secret/#, but the queue would get it under that key.
	must.Equal(t, ann.tryPublish("secret.a"), false)
	s.connectMQTT("root", "root").tryPublish("secret.b")
	ann.expectTopics("secret.b")
	root.tryPublish("amq.topic", "secret.c", amqp091.Table{"x-mqtt-topic": "secret.c"})
	root.publish("secret/d", "open")
	ann.expectTopics("open")
	root.expectQueueKeys("all", "secret.b", "secret.c", "secret/d", "open")
	root.expectQueueKeys("ann", "open")
}

func TestNoAMQPPathReachesForbiddenTopic(t *testing.T) {
	s, root := startWithDenyRule(t)
	watcher, ann := s.connectMQTT("root", "watcher", "#"), s.connectAMQP("ann")
	must.NoError(t, ann.ExchangeDeclare("bound", "fanout", false, false, false, false, nil))
	must.NoError(t, ann.ExchangeBind("amq.topic", "", "bound", false, nil))
	for _, c := range []struct {
		exchange, key string
		headers       amqp091.Table
	}{
		{"amq.topic", "secret.a", amqp091.Table{"x-mqtt-retain": true}},
		{"amq.topic", "secret/a", nil},
		{"amq.topic", "$SYS.broker.version", nil},
		{"amq.topic", "open", amqp091.Table{"CC": []any{"secret.a"}}},
		{"amq.topic", "open", amqp091.Table{"BCC": []any{"secret.a"}}},
		{"bound", "secret.a", nil},
	} {
		b := s.connectAMQP("ann")
		b.tryPublish(c.exchange, c.key, c.headers)
		b.expectClosed(amqp091.AccessRefused)
	}
	ann.tryPublish("amq.topic", "open.a", amqp091.Table{"x-mqtt-topic": "secret/a"})
	watcher.expectTopics("open/a")

	// Each queue dead-letters in order, so the allowed one comes last.
	for name, declarer := range map[string]amqpClient{"anns": ann, "roots": root} {
		declarer.declareQueue(name, amqp091.Table{"x-message-ttl": 0, "x-dead-letter-exchange": "amq.topic"})
		ann.tryPublish("", name, amqp091.Table{"CC": []any{"secret.a"}})
		ann.tryPublish("", name, nil)
		watcher.expectTopics(name)
	}
	root.publish("end")
	watcher.expectTopics("end")
}

func TestBroadSubscriptionReceivesNoDeniedTopic(t *testing.T) {
	s, root := startWithDenyRule(t)
	retain := amqp091.Table{"x-mqtt-retain": true}
	root.tryPublish("amq.topic", "secret.kept", retain)
	root.tryPublish("amq.topic", "open.kept", retain)
	s.connectAMQP("ann").bindQueue("ann", "#")
	plain, shared := s.connectMQTT("ann", "plain", "#"), s.connectMQTT("ann", "shared", "$share/g/#")
	s.connectMQTT("root", "root").tryPublish("secret/mqtt")
	root.publish("secret.amqp", "end")
	plain.expectTopics("open/kept", "end")
	shared.expectTopics("end")
	root.expectQueueKeys("ann", "end")
}

func TestRevocationAppliesImmediately(t *testing.T) {
	s, root := startWithDenyRule(t)
	live, ann := s.connectMQTT("ann", "live", "#"), s.connectAMQP("ann")
	ann.bindQueue("ann", "#")
	must.NoError(t, s.connectMQTT("ann", "offline", "#").Disconnect(&paho.Disconnect{}))
	root.publish("plant.before")
	live.expectTopics("plant/before")
	root.expectQueueKeys("ann", "plant.before")

	s.denyTopic("ann", "plant/#")
	root.publish("plant.after", "end")
	live.expectTopics("end")
	root.expectQueueKeys("ann", "end")
	if live.tryPublish("plant/x") || ann.tryPublish("amq.topic", "plant.x", nil) {
		t.Error("a live connection still publishes")
	}

	s.Stop()
	s.Restart()
	offline := s.connectMQTT("ann", "offline")
	offline.expectTopics("end")
	root, ann = s.connectAMQP("root"), s.connectAMQP("ann")
	must.NoError(t, s.Users.DeleteUser("ann"))
	must.Receive(s.t, offline.Done())
	ann.expectClosed(amqp091.ConnectionForced)
	s.addUser("ann", auth.RoleBackend) // another user, of the same name
	root.publish("plant.denied", "open")
	root.expectQueueKeys("ann", "open") // the binding keeps the deleted user's last rights
}

func TestOnlyAllowedWillIsPublished(t *testing.T) {
	s, root := startWithDenyRule(t)
	root.bindQueue("wills", "#")
	watcher, clients := s.connectMQTT("root", "watcher", "#"), 0
	withWill := func(password, topic string, code byte) *mqttClient {
		clients++
		connect := newConnect("ann", password, fmt.Sprint(clients))
		connect.WillMessage = &paho.WillMessage{Topic: topic, QoS: 1}
		return s.connectMQTTOver(s.dial(config.MQTT), connect, code)
	}
	withWill(getPassword("ann"), "secret/will", notAuthorized)
	withWill("wrong", "refused/will", 0x86)
	withWill(getPassword("ann"), "revoked/will", 0)
	allowed := withWill(getPassword("ann"), "open/will", 0)
	s.denyTopic("ann", "revoked/#")
	s.connectMQTT("ann", "3") // the takeover ends that connection
	must.NoError(t, allowed.conn.Close())
	watcher.expectTopics("open/will")
	s.Stop()
	s.Restart()
	s.connectAMQP("root").expectQueueKeys("wills", "open.will")
}

func TestOtherUserCannotResumeOrDeleteSession(t *testing.T) {
	s, root := startWithDenyRule(t)
	must.NoError(t, s.connectMQTT("root", "id", "secret/#").Disconnect(&paho.Disconnect{}))
	root.publish("secret.a")
	for _, clean := range []bool{false, true} {
		connect := newConnect("ann", getPassword("ann"), "id")
		connect.CleanStart = clean
		s.connectMQTTOver(s.dial(config.MQTT), connect, notAuthorized)
	}
	s.connectMQTT("root", "id").expectTopics("secret/a")
}
