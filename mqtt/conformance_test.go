package mqtt

import (
	"fmt"
	"testing"
	"time"

	"github.com/wrenmq/wrenmq/internal/codec/mqttcodec"
	"github.com/wrenmq/wrenmq/internal/must"
)

// clauses names normative statements. The two specifications number them apart.
type clauses struct{ v5, v311 string }

// runPerVersion runs a test in every version that has a statement, on a fresh broker.
func (c clauses) runPerVersion(t *testing.T, name string, test func(t *testing.T, b *fixture, v connectOption)) {
	for v, ids := range map[mqttcodec.Version]string{mqttcodec.V5: c.v5, mqttcodec.V311: c.v311} {
		if ids == "" {
			continue
		}
		t.Run(name+"/"+v.String(), func(t *testing.T) {
			t.Log(ids)
			runWithBroker(t, func(t *testing.T, b *fixture) { test(t, b, version(v)) })
		})
	}
}

type conformanceCase struct {
	name string
	clauses
	test func(t *testing.T, b *fixture, v connectOption)
}

func runConformanceCases(t *testing.T, cases []conformanceCase) {
	for _, c := range cases {
		c.runPerVersion(t, c.name, c.test)
	}
}

// expectClosed expects the close, and before it in MQTT 5 a packet that says why.
func (c *client) expectClosed(v5 string) {
	c.t.Helper()
	if c.version == mqttcodec.V5 {
		c.expect(v5, "closed")
	} else {
		c.expect("closed")
	}
}

func TestConnectionClauses(t *testing.T) {
	runConformanceCases(t, []conformanceCase{
		{"one CONNECT, and first", clauses{
			v5: "[MQTT-3.1.0-1] [MQTT-3.1.0-2] [MQTT-3.2.0-2] [MQTT-3.14.2-1] [MQTT-3.14.2-2] [MQTT-3.14.4-1] " +
				"[MQTT-3.14.4-2] [MQTT-4.13.2-1]",
			v311: "[MQTT-3.1.0-1] [MQTT-3.1.0-2]",
		}, func(t *testing.T, b *fixture, v connectOption) {
			b.dial().send(ping).expect("closed")
			c := b.connect("a", v, persistent)
			c.write(ping.Append(connectPacket("a", v).Append(nil), c.version)).expectClosed("DISCONNECT protocol error")
			_, hasExpiry := c.disconnectProperties.Uint(mqttcodec.SessionExpiryInterval)
			must.Equal(t, hasExpiry, false)
		}},
		{"unknown level", clauses{v5: "[MQTT-3.1.2-2]", v311: "[MQTT-3.1.2-2]"}, func(t *testing.T, b *fixture, _ connectOption) {
			c := b.sendConnect("a", version(6))
			c.readAvailable()
			must.Equal(t, c.input, []byte{0x20, 2, 0, 1})
			must.Equal(t, c.isAtEOF(), true)
		}},
		{"CONNACK", clauses{
			v5: "[MQTT-2.2.2-1] [MQTT-3.1.3-5] [MQTT-3.1.4-5] [MQTT-3.2.0-1] [MQTT-3.2.2-1] [MQTT-3.1.2-28] " +
				"[MQTT-4.12.0-6]",
			v311: "[MQTT-3.1.3-5] [MQTT-3.1.4-4] [MQTT-3.2.0-1]",
		}, func(t *testing.T, b *fixture, v connectOption) {
			for _, id := range []string{"0", "0123456789abcdefghijklm", "nopqrstuvwxyzABCDEFGHIJ", "KLMNOPQRSTUVWXYZ"} {
				c := b.connect(id, v, withProperty(mqttcodec.RequestResponseInformation, 0)).subscribe("t", 0)
				for _, absent := range []mqttcodec.PropertyID{mqttcodec.ResponseInformation, mqttcodec.AuthenticationMethod} {
					_, ok := c.connack.Properties.Bytes(absent)
					must.Equal(t, ok, false)
				}
			}
		}},
		{"empty client id", clauses{v5: "[MQTT-3.1.3-6] [MQTT-3.1.3-7] [MQTT-3.2.2-16]", v311: "[MQTT-3.1.3-6]"}, func(t *testing.T, b *fixture, v connectOption) {
			first := b.connect("", v)
			b.connect("", v)
			first.send(ping).expect("PINGRESP")
			must.Equal(t, len(b.clientIDs()), 2)
		}},
		{"empty client id with a session", clauses{v311: "[MQTT-3.1.3-7] [MQTT-3.1.3-8]"}, func(_ *testing.T, b *fixture, v connectOption) {
			b.sendConnect("", v, resume).expect("CONNACK client identifier not valid", "closed")
		}},
		{"refused client id", clauses{v5: "[MQTT-3.1.3-8]", v311: "[MQTT-3.1.3-9]"}, func(_ *testing.T, b *fixture, v connectOption) {
			b.sendConnect(fmt.Sprintf("%*s", maxClientIDBytes+1, "x"), v).expect("CONNACK client identifier not valid", "closed")
		}},
		{"refused login", clauses{
			v5:   "[MQTT-3.1.4-2] [MQTT-3.1.4-6] [MQTT-3.2.2-6] [MQTT-3.2.2-7] [MQTT-3.2.2-8] [MQTT-3.14.0-1]",
			v311: "[MQTT-3.1.4-5] [MQTT-3.2.2-4] [MQTT-3.2.2-5]",
		}, func(_ *testing.T, b *fixture, v connectOption) {
			b.addUser("u")
			s := b.connect("a", v, asUser("u"), persistent).subscribe("t", 0)
			opening := connectPacket("a", v, login("u", "wrong"), persistent).Append(nil)
			c := b.dial()
			c.version = s.version
			c.write(newPublish("t", "x", 0, 0).Append(opening, c.version)).expect("CONNACK bad user name or password", "closed")
			s.expect()
		}},
		{"refusal without a return code", clauses{v311: "[MQTT-3.2.2-6]"}, func(_ *testing.T, b *fixture, v connectOption) {
			b.sendConnect("a", v, will(fmt.Sprintf("%9000s", "w"), "", 0)).expect("closed")
		}},
		{"refusal within the packet size", clauses{v5: "[MQTT-3.2.2-19] [MQTT-3.2.2-20]"}, func(t *testing.T, b *fixture, v connectOption) {
			c := b.sendConnect(fmt.Sprintf("%*s", maxClientIDBytes+1, "x"), v, withProperty(mqttcodec.MaximumPacketSize, 5))
			must.Equal(t, len(c.expect("CONNACK client identifier not valid", "closed").connack.Properties), 0)
		}},
		{"takeover", clauses{v5: "[MQTT-3.1.4-3]", v311: "[MQTT-3.1.4-2]"}, func(_ *testing.T, b *fixture, v connectOption) {
			old := b.connect("a", v)
			b.connect("a", v)
			old.expectClosed("DISCONNECT session taken over")
		}},
		{"keep-alive", clauses{
			v5:   "[MQTT-3.1.2-22] [MQTT-3.2.2-22] [MQTT-3.12.4-1]",
			v311: "[MQTT-3.1.2-24] [MQTT-3.12.4-1]",
		}, func(_ *testing.T, b *fixture, v connectOption) {
			s, c := b.connect("s").subscribe("w", 0), b.connect("a", v, keepAlive(10), will("w", "gone", 0))
			advanceTime(14 * time.Second)
			c.send(ping).expect("PINGRESP")
			advanceTime(14900 * time.Millisecond)
			c.expect()
			advanceTime(1200 * time.Millisecond)
			c.expectClosed("DISCONNECT keep alive timeout")
			s.expect("w=gone")
		}},
		{"session state", clauses{
			v5: "[MQTT-3.1.2-4] [MQTT-3.1.2-5] [MQTT-3.1.2-6] [MQTT-3.1.2-23] [MQTT-3.1.3-2] [MQTT-3.1.4-4] " +
				"[MQTT-3.2.2-2] [MQTT-3.2.2-3] [MQTT-4.5.0-1]",
			v311: "[MQTT-3.1.2-4] [MQTT-3.1.2-5] [MQTT-3.1.2-6] [MQTT-3.1.2-7] [MQTT-3.1.3-2] [MQTT-3.1.4-3] " +
				"[MQTT-3.2.2-1] [MQTT-3.2.2-2] [MQTT-3.2.2-3] [MQTT-4.1.0-1] [MQTT-4.5.0-1]",
		}, func(_ *testing.T, b *fixture, v connectOption) {
			b.connect("a", v, persistent).publishPacket(retain(newPublish("r", "kept", 0, 0))).subscribe("t", 2).disconnect()
			p := b.connect("p").publish("t", "1", 1).publish("t", "2", 2)
			b.connect("b", v, persistent)
			b.sendConnect("a", v, persistent).expect("CONNACK present", "t=1 q1 #1", "t=2 q2 #2").disconnect()
			b.connect("a", v).subscribe("t", 1).disconnect()
			p.publish("t", "3", 1)
			b.connect("a", v, persistent).subscribe("r", 0, "r=kept retain")
		}},
		{"a session lasts while connected", clauses{v5: "[MQTT-4.1.0-1]", v311: "[MQTT-4.1.0-2]"}, func(_ *testing.T, b *fixture, v connectOption) {
			c := b.connect("a", v, withProperty(mqttcodec.SessionExpiryInterval, 1)).subscribe("t", 0)
			advanceTime(time.Minute)
			c.send(newPublish("t", "x", 0, 0)).expect("t=x")
		}},
		{"wills", clauses{
			v5: "[MQTT-3.1.2-7] [MQTT-3.1.2-8] [MQTT-3.1.2-10] [MQTT-3.1.2-14] [MQTT-3.1.2-15] [MQTT-3.14.4-3]",
			v311: "[MQTT-3.1.2-8] [MQTT-3.1.2-9] [MQTT-3.1.2-10] [MQTT-3.1.2-12] [MQTT-3.1.2-16] [MQTT-3.1.2-17] " +
				"[MQTT-3.14.4-3]",
		}, func(_ *testing.T, b *fixture, v connectOption) {
			s := b.connect("s").subscribe("#", 2)
			b.connect("a", v, persistent, will("w/1", "discarded", 0)).disconnect()
			b.sendConnect("a", v, persistent).expect("CONNACK present").dropConnection()
			b.sendConnect("a", v, persistent, will("w/2", "passing", 0)).expect("CONNACK present").dropConnection()
			b.sendConnect("a", v, persistent).expect("CONNACK present").dropConnection()
			b.connect("a", v, will("w/3", "kept", 0), func(c *mqttcodec.Connect) { c.Will.Retain, c.Will.QoS = true, 2 }).dropConnection()
			s.expect("w/2=passing q1 #1", "w/3=kept q2 #2")
			b.connect("late").subscribe("#", 0, "w/3=kept retain")
		}},
		{"a will's user properties", clauses{v5: "[MQTT-3.1.3-10]"}, func(t *testing.T, b *fixture, v connectOption) {
			s, properties := b.connect("s").subscribe("w", 0), userProperties()
			b.connect("a", v, will("w", "x", 0), func(c *mqttcodec.Connect) { c.Will.Properties = properties }).dropConnection()
			must.Equal(t, s.expect("w=x").publishes[0].Properties, properties)
		}},
		{"no enhanced authentication", clauses{v5: "[MQTT-4.12.0-1] [MQTT-4.12.0-4]"}, func(_ *testing.T, b *fixture, v connectOption) {
			b.sendConnect("a", v, func(c *mqttcodec.Connect) { c.Properties.AddBytes(mqttcodec.AuthenticationMethod, []byte("x")) }).
				expect("CONNACK bad authentication method", "closed")
		}},
	})
}

func userProperties() (p mqttcodec.Properties) {
	for _, name := range []string{"b", "a", "b"} {
		p.AddUser([]byte(name), []byte(fmt.Sprint(len(p))))
	}
	return p
}
