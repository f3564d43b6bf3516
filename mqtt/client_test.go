package mqtt

import (
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/wrenmq/wrenmq/internal/codec/mqttcodec"
	"github.com/wrenmq/wrenmq/internal/must"
	"github.com/wrenmq/wrenmq/internal/transport/transporttest"
)

// client runs a packet script. It formats each received packet as one line.
type client struct {
	t       testing.TB
	conn    *transporttest.Conn
	version mqttcodec.Version
	input   []byte
	lastID  uint16
	closed  bool

	connack              mqttcodec.Connack
	publishes            []mqttcodec.Publish
	reason               string               // the last reason string
	disconnectProperties mqttcodec.Properties // of a DISCONNECT
	lastSubackID         uint16               // the packet id of the last SUBACK or UNSUBACK
	largestPacketSize    int                  // packet
}

type connectOption func(*mqttcodec.Connect)

func version(v mqttcodec.Version) connectOption { return func(c *mqttcodec.Connect) { c.Version = v } }
func keepAlive(s uint16) connectOption          { return func(c *mqttcodec.Connect) { c.KeepAlive = s } }

func withProperty(id mqttcodec.PropertyID, n uint32) connectOption {
	return func(c *mqttcodec.Connect) { c.Properties.AddUint(id, n) }
}

func resume(c *mqttcodec.Connect) { c.CleanStart = false }

// persistent resumes a session that lasts an hour, or permanently in MQTT 3.
func persistent(c *mqttcodec.Connect) {
	resume(c)
	withProperty(mqttcodec.SessionExpiryInterval, 3600)(c)
}

func login(user, password string) connectOption {
	return func(c *mqttcodec.Connect) {
		c.HasUsername, c.Username, c.HasPassword, c.Password = true, []byte(user), true, []byte(password)
	}
}

func asUser(user string) connectOption { return login(user, user) }

func will(topic, payload string, delay uint32) connectOption {
	return func(c *mqttcodec.Connect) {
		c.HasWill, c.Will = true, mqttcodec.Will{Topic: []byte(topic), Payload: []byte(payload), QoS: 1, Delay: delay}
	}
}

func (b *fixture) dial() *client { return &client{t: b.t, conn: b.mqtt.Dial(), version: mqttcodec.V5} }

func connectPacket(id string, options ...connectOption) *mqttcodec.Connect {
	p := &mqttcodec.Connect{Version: mqttcodec.V5, CleanStart: true, ClientID: []byte(id)}
	for _, o := range options {
		o(p)
	}
	return p
}

// sendConnect sends a CONNECT.
func (b *fixture) sendConnect(id string, options ...connectOption) *client {
	c, p := b.dial(), connectPacket(id, options...)
	c.version = p.Version
	return c.write(p.Append(nil))
}

func (b *fixture) connect(id string, options ...connectOption) *client {
	b.t.Helper()
	return b.sendConnect(id, options...).expect("CONNACK")
}

func (c *client) write(data []byte) *client {
	_, _ = c.conn.Write(data) // a close shows in what is read
	return c
}

type appender interface {
	Append([]byte, mqttcodec.Version) []byte
}

func (c *client) send(packets ...appender) *client {
	var data []byte
	for _, p := range packets {
		data = p.Append(data, c.version)
	}
	return c.write(data)
}

func newPublish(topic, payload string, qos byte, id uint16) *mqttcodec.Publish {
	return &mqttcodec.Publish{Topic: []byte(topic), Payload: []byte(payload), QoS: qos, PacketID: id}
}

func retain(p *mqttcodec.Publish) *mqttcodec.Publish {
	p.Retain = true
	return p
}

func withExpiry(p *mqttcodec.Publish, seconds uint32) *mqttcodec.Publish {
	p.MessageExpiry, p.HasMessageExpiry = seconds, true
	return p
}

func puback(id uint16) *mqttcodec.Ack  { return &mqttcodec.Ack{Type: mqttcodec.PUBACK, PacketID: id} }
func pubrec(id uint16) *mqttcodec.Ack  { return &mqttcodec.Ack{Type: mqttcodec.PUBREC, PacketID: id} }
func pubrel(id uint16) *mqttcodec.Ack  { return &mqttcodec.Ack{Type: mqttcodec.PUBREL, PacketID: id} }
func pubcomp(id uint16) *mqttcodec.Ack { return &mqttcodec.Ack{Type: mqttcodec.PUBCOMP, PacketID: id} }

var ping = &mqttcodec.Ping{Type: mqttcodec.PINGREQ}

func filter(text string, qos byte) mqttcodec.Subscription {
	return mqttcodec.Subscription{Filter: []byte(text), QoS: qos}
}

func newSubscribe(id uint32, subs ...mqttcodec.Subscription) *mqttcodec.Subscribe {
	p := &mqttcodec.Subscribe{PacketID: 1, Subscriptions: subs}
	p.Properties.AddUint(mqttcodec.SubscriptionIdentifier, id) // none if zero
	return p
}

func newUnsubscribe(filter string) *mqttcodec.Unsubscribe {
	return &mqttcodec.Unsubscribe{PacketID: 1, Filters: [][]byte{[]byte(filter)}}
}

// subscribe expects the SUBACK, and then these retained messages.
func (c *client) subscribe(text string, qos byte, retained ...string) *client {
	c.t.Helper()
	return c.send(newSubscribe(0, filter(text, qos))).expect(append([]string{fmt.Sprintf("SUBACK [%d]", qos)}, retained...)...)
}

// publish completes the exchange for a message.
func (c *client) publish(topic, payload string, qos byte) *client {
	c.t.Helper()
	return c.publishPacket(newPublish(topic, payload, qos, 0))
}

func (c *client) publishPacket(p *mqttcodec.Publish) *client {
	c.t.Helper()
	c.lastID++
	p.PacketID = c.lastID
	expected := [][]string{nil, {"PUBACK"}, {"PUBREC"}}[p.QoS]
	actual := c.send(p).read()
	for i := range actual {
		actual[i] = strings.TrimSuffix(strings.Replace(actual[i], fmt.Sprint(" #", c.lastID), "", 1), " no matching subscribers")
	}
	must.Equal(c.t, actual, expected)
	if p.QoS == 2 {
		c.send(pubrel(c.lastID)).expect(fmt.Sprint("PUBCOMP #", c.lastID))
	}
	return c
}

func (c *client) disconnect() {
	c.t.Helper()
	c.send(&mqttcodec.Disconnect{}).expect("closed")
}

// dropConnection closes without a DISCONNECT.
func (c *client) dropConnection() {
	must.Do(c.conn.Close())
	synctest.Wait()
}

// expect checks the packets that arrive until the broker is idle.
func (c *client) expect(expected ...string) *client {
	c.t.Helper()
	if actual := c.read(); !slices.Equal(actual, expected) {
		c.t.Fatalf("actual %q, expected %q", actual, expected)
	}
	return c
}

func (c *client) read() (lines []string) {
	for c.readAvailable() {
		lines = append(lines, c.parsePackets()...)
	}
	if !c.closed && c.isAtEOF() {
		c.closed, lines = true, append(lines, "closed")
	}
	return lines
}

func (c *client) parsePackets() (lines []string) {
	for {
		h, ok, err := mqttcodec.ReadHeader(c.input)
		must.Do(err)
		if !ok || h.Size() > len(c.input) {
			return lines
		}
		lines = append(lines, c.formatPacket(h, h.Body(c.input)))
		c.input = c.input[h.Size():]
	}
}

// isAtEOF tells a connection that is closed from one with nothing to read.
func (c *client) isAtEOF() bool {
	defer func() { must.Do(c.conn.SetReadDeadline(time.Time{})) }()
	result := make(chan error, 1)
	go func() {
		_, err := c.conn.Read(make([]byte, 1))
		result <- err
	}()
	synctest.Wait()
	must.Do(c.conn.SetReadDeadline(time.Now()))
	return errors.Is(<-result, io.EOF)
}

func (c *client) readAvailable() bool {
	synctest.Wait()
	data := make([]byte, c.conn.Buffered())
	if len(data) > 0 {
		must.Get(io.ReadFull(c.conn, data))
		c.input = append(c.input, data...)
	}
	return len(data) > 0
}

func (c *client) formatPacket(h mqttcodec.Header, body []byte) string {
	c.largestPacketSize = max(c.largestPacketSize, h.Size())
	words := []string{h.Type.String()}
	add := func(when bool, word ...any) {
		if when {
			words = append(words, fmt.Sprint(word...))
		}
	}
	outcome := func(code mqttcodec.ReasonCode, properties mqttcodec.Properties) {
		add(code != mqttcodec.Success, code)
		reason, _ := properties.Bytes(mqttcodec.ReasonString)
		c.reason = string(reason)
	}
	switch h.Type {
	case mqttcodec.CONNACK:
		must.Do(c.connack.Decode(c.version, h, body))
		add(c.connack.SessionPresent, "present")
		outcome(c.connack.Code, c.connack.Properties)
	case mqttcodec.PUBLISH:
		var p mqttcodec.Publish
		must.Do(p.Decode(c.version, h, body, nil))
		c.publishes = append(c.publishes, p)
		words = []string{fmt.Sprintf("%s=%.20s", p.Topic, p.Payload)}
		add(p.QoS > 0, "q", p.QoS, " #", p.PacketID)
		add(p.Dup, "dup")
		add(p.Retain, "retain")
		add(p.HasMessageExpiry, "expiry=", p.MessageExpiry)
		add(p.TopicAlias != 0, "alias=", p.TopicAlias)
		add(len(p.SubscriptionIDs) > 0, "ids=", slices.Sorted(slices.Values(p.SubscriptionIDs)))
	case mqttcodec.SUBACK, mqttcodec.UNSUBACK:
		var p mqttcodec.Suback
		must.Do(p.Decode(c.version, h, body))
		c.lastSubackID = p.PacketID
		add(len(p.Codes) > 0, fmt.Sprintf("%d", p.Codes))
	case mqttcodec.DISCONNECT:
		var p mqttcodec.Disconnect
		must.Do(p.Decode(c.version, h, body))
		c.disconnectProperties = p.Properties
		outcome(p.Code, p.Properties)
	case mqttcodec.PINGRESP:
	default:
		var p mqttcodec.Ack
		must.Do(p.Decode(c.version, h, body))
		add(true, "#", p.PacketID)
		outcome(p.Code, p.Properties)
	}
	return strings.Join(words, " ")
}

// consume reads and acknowledges QoS 0 and 1 until no more comes.
func (c *client) consume() (all []mqttcodec.Publish) {
	for c.publishes = nil; len(c.read()) > 0; c.publishes = nil {
		var acks []appender
		for _, p := range c.publishes {
			if p.QoS == 1 {
				acks = append(acks, puback(p.PacketID))
			}
		}
		all = append(all, c.publishes...)
		c.send(acks...)
	}
	return all
}

// publishMany publishes numbered messages of a size, and reads the acknowledgements.
func (c *client) publishMany(n, size int, build func(i int, payload string) *mqttcodec.Publish) {
	var batch []appender
	for i := range n {
		p := build(i, fmt.Sprintf("%0*d", size, i))
		p.PacketID = uint16(i%1000 + 1)
		batch = append(batch, p)
		if len(batch) == 500 || i == n-1 {
			// A busy store needs time, and the Receive Maximum must be kept to.
			for acks := len(c.send(batch...).read()); p.QoS > 0 && acks < len(batch) && !c.closed; acks += len(c.read()) {
				advanceTime(100 * time.Millisecond)
			}
			batch = nil
		}
	}
}

var versions = []mqttcodec.Version{mqttcodec.V31, mqttcodec.V311, mqttcodec.V5}
