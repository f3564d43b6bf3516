package uplink_test

import (
	"cmp"
	"net"
	"strconv"
	"testing"
	"time"

	"github.com/eclipse/paho.golang/packets"
	"github.com/eclipse/paho.golang/paho"
	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/wrenmq/wrenmq/bridge/uplink"
	"github.com/wrenmq/wrenmq/bridge/uplink/uplinktest"
	"github.com/wrenmq/wrenmq/internal/auth"
	"github.com/wrenmq/wrenmq/internal/must"
	"github.com/wrenmq/wrenmq/server/config"
	"github.com/wrenmq/wrenmq/server/servertest"
)

// forEachProtocol runs a test against both kinds of upstream.
func forEachProtocol(t *testing.T, test func(*testing.T, config.Protocol)) {
	t.Parallel()
	for _, p := range []config.Protocol{config.AMQP, config.MQTT} {
		t.Run(string(p), func(t *testing.T) {
			t.Parallel()
			test(t, p)
		})
	}
}

// node is a broker, and how the test's clients log in to it.
type node struct {
	*servertest.Broker
	t    testing.TB
	user string
}

func startNode(t testing.TB, changes ...func(*config.Config)) *node {
	return &node{Broker: servertest.Start(t, changes...), t: t}
}

const password = "s3cret/p@ss"

var allRights = auth.Rights{Permissions: []auth.Permission{{VHost: "/", Configure: ".*", Write: ".*", Read: ".*"}}}

// addUser ends setup mode, so it also adds a user for the test's clients.
func (n *node) addUser(account auth.Account) {
	account.PasswordHash = must.Get(auth.HashPassword(password))
	must.Do(n.Users.AddUser(account))
	if n.user == "" {
		n.user = "tester"
		must.Do(n.Users.AddUser(auth.Account{Name: n.user, PasswordHash: account.PasswordHash, Rights: allRights}))
	}
}

// site is a broker with the uplink "central", which leads through a proxy.
type site struct {
	*node
	proxy *uplinktest.Proxy
}

func startSite(central *node, p config.Protocol, changes ...func(*config.Uplink)) *site {
	return startSiteForAddress(central.t, central.Address(p).String(), p, changes...)
}

func startSiteForAddress(t testing.TB, address string, p config.Protocol, changes ...func(*config.Uplink)) *site {
	proxy := uplinktest.NewProxy(t, address, 0)
	u := config.Uplink{Name: "central", URLs: []string{string(p) + "://" + proxy.Address()}, Up: []string{"up/#"}}
	for _, change := range changes {
		change(&u)
	}
	return &site{startNode(t, func(c *config.Config) { c.Uplinks = []config.Uplink{u} }), proxy}
}

func (n *node) uplink() *uplink.Uplink { return n.Uplinks.Get(n.Settings.Uplinks[0].Name) }

// waitForStatus returns the first status of the uplink that satisfies condition.
func (n *node) waitForStatus(description string, condition func(uplink.Status) bool) (status uplink.Status) {
	n.t.Helper()
	isSatisfied := must.Poll(must.Timeout, 2*time.Millisecond, func() bool {
		status = n.uplink().Status()
		return condition(status)
	})
	if !isSatisfied {
		n.t.Fatalf("timeout waiting until the uplink is %s; its status is %+v", description, status)
	}
	return status
}

func (n *node) waitForState(state uplink.State) uplink.Status {
	n.t.Helper()
	return n.waitForStatus(string(state), func(s uplink.Status) bool { return s.State == state })
}

func (n *node) waitUntilDrained() uplink.Status {
	n.t.Helper()
	return n.waitForStatus("drained", func(s uplink.Status) bool { return s.Backlog == 0 })
}

func (s *site) cutLink() {
	s.t.Helper()
	s.waitForState(uplink.Connected)
	s.proxy.Cut()
	s.waitForState(uplink.Connecting)
}

// device is an MQTT 5 client.
type device struct {
	*paho.Client
	t     testing.TB
	inbox chan *paho.Publish
}

// connectDevice connects with a persistent session, and subscribes to the filters.
func (n *node) connectDevice(id string, filters ...string) *device {
	n.t.Helper()
	conn := must.Get(net.Dial("tcp", n.Address(config.MQTT).String()))
	n.t.Cleanup(func() { conn.Close() })
	d := &device{t: n.t, inbox: make(chan *paho.Publish, 1000)}
	d.Client = paho.NewClient(paho.ClientConfig{
		Conn: packets.NewThreadSafeConn(conn),
		OnPublishReceived: []func(paho.PublishReceived) (bool, error){func(r paho.PublishReceived) (bool, error) {
			d.inbox <- r.Packet
			return true, nil
		}},
	})
	must.Get(d.Connect(n.t.Context(), &paho.Connect{
		ClientID: id, Username: n.user, UsernameFlag: n.user != "", Password: []byte(password), PasswordFlag: n.user != "",
		Properties: &paho.ConnectProperties{SessionExpiryInterval: new(uint32(3600)), ReceiveMaximum: new(uint16(100))},
	}))
	for _, filter := range filters {
		options := []paho.SubscribeOptions{{Topic: filter, QoS: 1, RetainAsPublished: true}}
		must.Get(d.Subscribe(n.t.Context(), &paho.Subscribe{Subscriptions: options}))
	}
	return d
}

func (d *device) publishPacket(p *paho.Publish) {
	d.t.Helper()
	must.Get(d.Publish(d.t.Context(), p))
}

func (d *device) publish(topic string, payloads ...string) {
	d.t.Helper()
	for _, payload := range payloads {
		d.publishPacket(&paho.Publish{Topic: topic, QoS: 1, Payload: []byte(payload)})
	}
}

// publishSequence publishes the numbers in [first, end), and returns once they are stored.
func (d *device) publishSequence(topic string, first, end int) {
	d.t.Helper()
	for i := first; i < end-1; i++ {
		d.publishPacket(&paho.Publish{Topic: topic, Payload: []byte(strconv.Itoa(i))})
	}
	d.publish(topic, strconv.Itoa(end-1))
}

func (d *device) expectMessage(topic, payload string) *paho.Publish {
	d.t.Helper()
	p := must.Receive(d.t, d.inbox)
	must.Equal(d.t, p.Topic+" "+string(p.Payload), topic+" "+payload)
	return p
}

// backend is an AMQP client with one durable queue.
type backend struct {
	*amqp.Channel
	t testing.TB

	deliveries <-chan amqp.Delivery
	ids        map[string]string // by key and body
}

func (n *node) connectBackend(arguments amqp.Table, keys ...string) *backend {
	n.t.Helper()
	login := &amqp.PlainAuth{Username: cmp.Or(n.user, "guest"), Password: password}
	if n.user == "" {
		login.Password = "guest"
	}
	conn := must.Get(amqp.DialConfig(n.URL(config.AMQP), amqp.Config{SASL: []amqp.Authentication{login}}))
	n.t.Cleanup(func() { conn.Close() })
	b := &backend{Channel: must.Get(conn.Channel()), t: n.t, ids: map[string]string{}}
	must.Do(b.Confirm(false))
	must.Get(b.QueueDeclare("q", true, false, false, false, arguments))
	b.bindKeys(keys...)
	return b
}

func (b *backend) bindKeys(keys ...string) {
	for _, key := range keys {
		must.Do(b.QueueBind("q", key, "amq.topic", false, nil))
	}
}

func (b *backend) publish(key string, p amqp.Publishing) {
	b.t.Helper()
	confirm := must.Get(b.PublishWithDeferredConfirm("amq.topic", key, false, false, p))
	must.Equal(b.t, confirm.Wait(), true)
}

func (b *backend) receiveDelivery() amqp.Delivery {
	b.t.Helper()
	if b.deliveries == nil {
		b.deliveries = must.Get(b.Consume("q", "", true, false, false, false, nil))
	}
	return must.Receive(b.t, b.deliveries)
}

// receiveUnique skips duplicates, each of which must have the id of its first delivery.
func (b *backend) receiveUnique() amqp.Delivery {
	b.t.Helper()
	for {
		d := b.receiveDelivery()
		identity := d.RoutingKey + " " + string(d.Body)
		id, seen := b.ids[identity]
		b.ids[identity] = d.MessageId
		if !seen {
			return d
		}
		must.Equal(b.t, d.MessageId, id)
	}
}

func (b *backend) expectMessage(key, body string) amqp.Delivery {
	b.t.Helper()
	d := b.receiveUnique()
	must.Equal(b.t, d.RoutingKey+" "+string(d.Body), key+" "+body)
	return d
}

func (b *backend) expectSequence(key string, first, end int) {
	b.t.Helper()
	for i := first; i < end; i++ {
		b.expectMessage(key, strconv.Itoa(i))
	}
}
