package server_test

import (
	"context"
	"crypto/tls"
	"fmt"
	"net"
	"testing"

	"github.com/eclipse/paho.golang/packets"
	"github.com/eclipse/paho.golang/paho"
	paho3 "github.com/eclipse/paho.mqtt.golang"

	"github.com/wrenmq/wrenmq/internal/must"
	"github.com/wrenmq/wrenmq/internal/transport/transporttest"
	"github.com/wrenmq/wrenmq/server/config"
	"github.com/wrenmq/wrenmq/server/servertest"
)

// pahoFixture is one listener of a broker, as Paho's clients reach it.
type pahoFixture struct {
	*testing.T
	broker    *servertest.Broker
	protocol  config.Protocol
	tlsConfig *tls.Config
}

// runOnEachTransport gives each run a broker of its own. Between them they show
// 5.0 [MQTT-4.2-1] and 3.1.1 [MQTT-7.1.1-1] [MQTT-7.0.0-2].
func runOnEachTransport(t *testing.T, test func(s pahoFixture)) {
	authority := transporttest.NewAuthority(t)
	pair, _ := authority.Issue("localhost", nil)
	for _, p := range []config.Protocol{config.MQTT, config.MQTTS, config.WS, config.WSS} {
		t.Run(string(p), func(t *testing.T) {
			t.Parallel()
			b := servertest.Start(t, func(c *config.Config) { c.TLSCert, c.TLSKey = pair.CertFile, pair.KeyFile })
			test(pahoFixture{t, b, p, &tls.Config{RootCAs: authority.Pool}})
		})
	}
}

func (s pahoFixture) dial() (conn net.Conn) {
	var err error
	switch address := s.broker.Address(s.protocol).String(); {
	case s.protocol.WebSocket():
		conn, err = paho3.NewWebsocket(s.broker.URL(s.protocol)+"/any/path", s.tlsConfig, must.Timeout, nil, &paho3.WebsocketOptions{})
	case s.protocol.TLS():
		conn, err = tls.Dial("tcp", address, s.tlsConfig)
	default:
		conn, err = net.Dial("tcp", address)
	}
	must.NoError(s, err)
	s.Cleanup(func() { _ = conn.Close() })
	return conn
}

// paho5 is a client of paho.golang.
type paho5 struct {
	*paho.Client
	fixture         pahoFixture
	conn            net.Conn
	connack         *paho.Connack
	messages        chan *paho.Publish
	disconnectCodes chan byte
}

func (s pahoFixture) connect5(p *paho.Connect) *paho5 {
	c := &paho5{fixture: s, conn: s.dial(), messages: make(chan *paho.Publish, 100), disconnectCodes: make(chan byte, 1)}
	c.Client = paho.NewClient(paho.ClientConfig{
		Conn: packets.NewThreadSafeConn(c.conn), PacketTimeout: must.Timeout,
		OnServerDisconnect: func(d *paho.Disconnect) { c.disconnectCodes <- d.ReasonCode },
		OnPublishReceived: []func(paho.PublishReceived) (bool, error){func(r paho.PublishReceived) (bool, error) {
			c.messages <- r.Packet
			return true, nil
		}},
	})
	var err error
	c.connack, err = c.Connect(context.Background(), p)
	must.NoError(s, err)
	return c
}

func (c *paho5) subscribe(id int, o paho.SubscribeOptions) {
	_, err := c.Subscribe(context.Background(), &paho.Subscribe{
		Properties: &paho.SubscribeProperties{SubscriptionIdentifier: &id}, Subscriptions: []paho.SubscribeOptions{o},
	})
	must.NoError(c.fixture, err)
}

func (c *paho5) publish(p *paho.Publish) {
	_, err := c.Publish(context.Background(), p)
	must.NoError(c.fixture, err)
}

func describeMessage(topic string, payload []byte, qos byte, retained bool) string {
	return fmt.Sprintf("%s=%s q%d retained=%v", topic, payload, qos, retained)
}

func (c *paho5) expect(expected string) *paho.Publish {
	c.fixture.Helper()
	p := must.Receive(c.fixture, c.messages)
	must.Equal(c.fixture, describeMessage(p.Topic, p.Payload, p.QoS, p.Retain), expected)
	return p
}

func TestPahoMQTT5Messages(t *testing.T) {
	runOnEachTransport(t, func(s pahoFixture) {
		device, backend := s.connect5(&paho.Connect{CleanStart: true}), s.connect5(&paho.Connect{ClientID: "backend"})
		must.Equal(s, device.connack.Properties.AssignedClientID != "", true)
		device.publish(&paho.Publish{Topic: "site/state", Payload: []byte("on"), QoS: 1, Retain: true})
		backend.subscribe(7, paho.SubscribeOptions{Topic: "site/#", QoS: 2, NoLocal: true})
		must.Equal(s, *backend.expect("site/state=on q1 retained=true").Properties.SubscriptionIdentifier, 7)

		device.subscribe(1, paho.SubscribeOptions{Topic: "$share/g/site/cmd", QoS: 2})
		sent := &paho.PublishProperties{
			ResponseTopic: "site/reply", CorrelationData: []byte{0, 1}, ContentType: "text/plain", MessageExpiry: new(uint32(3600)),
			User: paho.UserProperties{{Key: "b", Value: "1"}, {Key: "a", Value: "2"}},
		}
		backend.publish(&paho.Publish{Topic: "site/cmd", Payload: []byte("status?"), QoS: 2, Properties: sent})
		actual := device.expect("site/cmd=status? q2 retained=false").Properties
		must.Equal(s, []any{actual.User, actual.ContentType, *actual.MessageExpiry > 3000}, []any{sent.User, sent.ContentType, true})
		for qos, topic := range []string{actual.ResponseTopic, "", ""} { // the first sets the alias
			reply := &paho.PublishProperties{CorrelationData: actual.CorrelationData, TopicAlias: new(uint16(1))}
			device.publish(&paho.Publish{Topic: topic, Payload: []byte("ok"), QoS: byte(qos), Properties: reply})
			must.Equal(s, backend.expect(fmt.Sprintf("site/reply=ok q%d retained=false", qos)).Properties.CorrelationData, sent.CorrelationData)
		}
	})
}

func TestPahoMQTT5Sessions(t *testing.T) {
	runOnEachTransport(t, func(s pahoFixture) {
		persistentClient := &paho.Connect{
			ClientID: "sleeper", Properties: &paho.ConnectProperties{SessionExpiryInterval: new(uint32(3600))},
			WillMessage: &paho.WillMessage{Topic: "status", Payload: []byte("offline"), QoS: 1},
		}
		backend, old := s.connect5(&paho.Connect{ClientID: "backend"}), s.connect5(persistentClient)
		backend.subscribe(1, paho.SubscribeOptions{Topic: "status", QoS: 1})
		old.subscribe(1, paho.SubscribeOptions{Topic: "cmd", QoS: 2})
		next := s.connect5(persistentClient)
		next.publish(&paho.Publish{Topic: "status", Payload: []byte("online"), QoS: 1})
		must.Equal(s, must.Receive(s, old.disconnectCodes), byte(packets.DisconnectSessionTakenOver))
		backend.expect("status=offline q1 retained=false")
		backend.expect("status=online q1 retained=false")
		_ = next.conn.Close()
		backend.expect("status=offline q1 retained=false")

		backend.publish(&paho.Publish{Topic: "cmd", Payload: []byte("wake"), QoS: 2})
		s.broker.Kill()
		s.broker.Restart()
		back := s.connect5(persistentClient)
		must.Equal(s, back.connack.SessionPresent, true)
		back.expect("cmd=wake q2 retained=false")
		idle := s.connect5(&paho.Connect{ClientID: "idle"})
		s.broker.Stop()
		must.Equal(s, must.Receive(s, idle.disconnectCodes), byte(packets.DisconnectServerShuttingDown))
	})
}

func (s pahoFixture) waitForToken(t paho3.Token) {
	s.Helper()
	must.Receive(s, t.Done())
	must.NoError(s, t.Error())
}

// connect3 resumes a session with paho.mqtt.golang. Its will is status=offline.
func (s pahoFixture) connect3(level uint, id string) (paho3.Client, <-chan string) {
	messages := make(chan string, 100)
	c := paho3.NewClient(paho3.NewClientOptions().AddBroker(s.broker.URL(s.protocol)).SetTLSConfig(s.tlsConfig).
		SetProtocolVersion(level).SetClientID(id).SetCleanSession(false).SetAutoReconnect(false).SetWill("status", "offline", 1, false).
		SetDefaultPublishHandler(func(_ paho3.Client, m paho3.Message) {
			messages <- describeMessage(m.Topic(), m.Payload(), m.Qos(), m.Retained())
		}))
	s.waitForToken(c.Connect())
	s.Cleanup(func() { c.Disconnect(0) })
	return c, messages
}

func TestPahoMQTT3(t *testing.T) {
	const level31, level311 = 3, 4
	runOnEachTransport(t, func(s pahoFixture) {
		old, _ := s.connect3(level31, "a client id of more than twenty-three bytes")
		s.waitForToken(old.Publish("site/state", 1, true, "on"))
		backend, messages := s.connect3(level311, "backend")
		s.waitForToken(backend.SubscribeMultiple(map[string]byte{"site/+": 2, "status": 1}, nil))
		must.Equal(s, must.Receive(s, messages), "site/state=on q1 retained=true")
		for qos := range byte(3) {
			s.waitForToken(old.Publish("site/t", qos, false, "x"))
			must.Equal(s, must.Receive(s, messages), fmt.Sprintf("site/t=x q%d retained=false", qos))
		}

		persistentClient, _ := s.connect3(level311, "sleeper")
		s.waitForToken(persistentClient.Subscribe("cmd", 2, nil))
		_ = s.connect5(&paho.Connect{ClientID: "sleeper", Properties: &paho.ConnectProperties{SessionExpiryInterval: new(uint32(3600))}}).Disconnect(&paho.Disconnect{})
		must.Equal(s, must.Receive(s, messages), "status=offline q1 retained=false")
		s.waitForToken(backend.Publish("cmd", 2, false, "wake"))
		_, messages = s.connect3(level31, "sleeper")
		must.Equal(s, must.Receive(s, messages), "cmd=wake q2 retained=false")
	})
}
