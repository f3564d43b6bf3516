package server_test

import (
	"context"
	"crypto/sha256"
	"encoding/base64"
	"net"
	"slices"
	"testing"

	"github.com/eclipse/paho.golang/packets"
	"github.com/eclipse/paho.golang/paho"
	amqp091 "github.com/rabbitmq/amqp091-go"

	"github.com/wrenmq/wrenmq/internal/auth"
	"github.com/wrenmq/wrenmq/internal/must"
	"github.com/wrenmq/wrenmq/server/config"
	"github.com/wrenmq/wrenmq/server/servertest"
)

const notAuthorized = 0x87

// fixture is a running broker, with client helpers that fail the test on error.
type fixture struct {
	*servertest.Broker
	t *testing.T
}

func newFixture(t *testing.T, changes ...func(*config.Config)) fixture {
	return fixture{servertest.Start(t, changes...), t}
}

func (s fixture) newContext() context.Context {
	ctx, cancel := context.WithTimeout(s.t.Context(), must.Timeout)
	s.t.Cleanup(cancel)
	return ctx
}

func getPassword(user string) string { return "hunter2-" + user }

// addUser gives the user a hash that is quick to check.
func (s fixture) addUser(name, role string, rules ...auth.Rule) {
	s.t.Helper()
	sum := sha256.Sum256([]byte("salt" + getPassword(name)))
	hash, err := auth.HashFromRabbitMQ("rabbit_password_hashing_sha256", base64.StdEncoding.EncodeToString(append([]byte("salt"), sum[:]...)))
	must.NoError(s.t, err)
	must.NoError(s.t, s.Users.AddUser(auth.Account{Name: name, PasswordHash: hash, Roles: []string{role}, Rights: auth.Rights{Rules: rules}}))
}

func newDenyRule(filter string) auth.Rule {
	return auth.Rule{Deny: true, Access: auth.ReadWrite, Filter: filter}
}

func (s fixture) denyTopic(user, filter string) {
	must.NoError(s.t, s.Users.UpdateUser(user, func(a *auth.Account) error {
		a.Rules = append(a.Rules, newDenyRule(filter))
		return nil
	}))
}

func (s fixture) dial(p config.Protocol) net.Conn {
	s.t.Helper()
	conn, err := net.Dial("tcp", s.Address(p).String())
	must.NoError(s.t, err)
	s.t.Cleanup(func() { _ = conn.Close() })
	return conn
}

// mqttClient is an MQTT client.
type mqttClient struct {
	*paho.Client
	fixture
	conn    net.Conn
	connack *paho.Connack
	topics  chan string
}

func newConnect(user, password, clientID string) *paho.Connect {
	expiry := uint32(3600)
	return &paho.Connect{
		ClientID: clientID, Username: user, UsernameFlag: user != "", Password: []byte(password), PasswordFlag: password != "",
		Properties: &paho.ConnectProperties{SessionExpiryInterval: &expiry, RequestProblemInfo: true},
	}
}

// connectMQTTOver fails the test unless the CONNACK has the reason code.
func (s fixture) connectMQTTOver(conn net.Conn, connect *paho.Connect, code byte) *mqttClient {
	s.t.Helper()
	d := &mqttClient{fixture: s, conn: conn, topics: make(chan string, 64)}
	d.Client = paho.NewClient(paho.ClientConfig{
		Conn: packets.NewThreadSafeConn(conn), PacketTimeout: must.Timeout,
		OnPublishReceived: []func(paho.PublishReceived) (bool, error){func(p paho.PublishReceived) (bool, error) {
			d.topics <- p.Packet.Topic
			return true, nil
		}},
	})
	var err error
	d.connack, err = d.Connect(s.newContext(), connect)
	if d.connack == nil || d.connack.ReasonCode != code {
		s.t.Fatalf("%q actual %+v, expected code %#x: %v", connect.Username, d.connack, code, err)
	}
	return d
}

func (s fixture) connectMQTT(user, clientID string, filters ...string) *mqttClient {
	s.t.Helper()
	d := s.connectMQTTOver(s.dial(config.MQTT), newConnect(user, getPassword(user), clientID), 0)
	for _, filter := range filters {
		_, err := d.Subscribe(s.newContext(), &paho.Subscribe{Subscriptions: []paho.SubscribeOptions{{Topic: filter, QoS: 1}}})
		must.NoError(s.t, err)
	}
	return d
}

// tryPublish reports whether the broker authorised the publish.
func (d *mqttClient) tryPublish(topic string) bool {
	d.t.Helper()
	ack, err := d.Publish(d.newContext(), &paho.Publish{Topic: topic, QoS: 1})
	if ack == nil {
		d.t.Fatal(err)
	}
	return ack.ReasonCode != notAuthorized
}

func (d *mqttClient) expectTopics(topics ...string) {
	d.t.Helper()
	for _, expected := range topics {
		if actual := must.Receive(d.t, d.topics); actual != expected {
			d.t.Fatalf("actual %q, expected %q", actual, expected)
		}
	}
}

// amqpClient is an AMQP channel in confirm mode.
type amqpClient struct {
	*amqp091.Channel
	fixture
	closed chan *amqp091.Error
}

func newPlainAuth(user, password string) amqp091.Authentication {
	return &amqp091.PlainAuth{Username: user, Password: password}
}

func openAMQP(conn net.Conn, login amqp091.Authentication) (*amqp091.Connection, error) {
	return amqp091.Open(conn, amqp091.Config{SASL: []amqp091.Authentication{login}, Vhost: "/"})
}

func (s fixture) connectAMQPOver(conn net.Conn, login amqp091.Authentication) amqpClient {
	s.t.Helper()
	c, err := openAMQP(conn, login)
	must.NoError(s.t, err)
	ch, err := c.Channel()
	must.NoError(s.t, err)
	must.NoError(s.t, ch.Confirm(false))
	return amqpClient{ch, s, ch.NotifyClose(make(chan *amqp091.Error, 1))}
}

func (s fixture) connectAMQP(user string) amqpClient {
	s.t.Helper()
	return s.connectAMQPOver(s.dial(config.AMQP), newPlainAuth(user, getPassword(user)))
}

func (b amqpClient) declareQueue(queue string, arguments amqp091.Table) {
	b.t.Helper()
	_, err := b.QueueDeclare(queue, true, false, false, false, arguments)
	must.NoError(b.t, err)
}

func (b amqpClient) bindQueue(queue, key string) {
	b.t.Helper()
	b.declareQueue(queue, nil)
	must.NoError(b.t, b.QueueBind(queue, key, "amq.topic", false, nil))
}

// tryPublish reports whether the broker confirmed the message.
func (b amqpClient) tryPublish(exchange, key string, headers amqp091.Table) bool {
	b.t.Helper()
	confirm, err := b.PublishWithDeferredConfirm(exchange, key, false, false, amqp091.Publishing{
		Headers: headers, Body: []byte(key), DeliveryMode: amqp091.Persistent,
	})
	must.NoError(b.t, err)
	return confirm.Wait()
}

func (b amqpClient) publish(keys ...string) {
	b.t.Helper()
	for _, key := range keys {
		if !b.tryPublish("amq.topic", key, nil) {
			b.t.Fatalf("%s was refused", key)
		}
	}
}

// expectQueueKeys drains queue and compares the routing keys of its messages.
func (b amqpClient) expectQueueKeys(queue string, expected ...string) {
	b.t.Helper()
	var actual []string
	for {
		d, ok, err := b.Get(queue, true)
		must.NoError(b.t, err)
		if !ok {
			break
		}
		actual = append(actual, d.RoutingKey)
	}
	if !slices.Equal(actual, expected) {
		b.t.Fatalf("%s holds %q, expected %q", queue, actual, expected)
	}
}

func (b amqpClient) expectClosed(code int) {
	b.t.Helper()
	if err := must.Receive(b.t, b.closed); err == nil || err.Code != code {
		b.t.Fatalf("closed with %v, expected code %d", err, code)
	}
}
