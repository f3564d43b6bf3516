package mqtt

import (
	"strings"
	"testing"
	"time"

	amqp091 "github.com/rabbitmq/amqp091-go"

	"github.com/wrenmq/wrenmq/internal/codec/mqttcodec"
	"github.com/wrenmq/wrenmq/internal/must"
)

func withDup(p *mqttcodec.Publish) *mqttcodec.Publish {
	p.Dup = true
	return p
}

func TestPublishClauses(t *testing.T) {
	runConformanceCases(t, []conformanceCase{
		{"receiving", clauses{
			v5: "[MQTT-2.2.1-5] [MQTT-3.3.1-3] [MQTT-3.3.4-1] [MQTT-3.4.2-1] [MQTT-3.5.2-1] [MQTT-3.7.2-1] " +
				"[MQTT-4.3.2-4] [MQTT-4.3.2-5] [MQTT-4.3.3-8] [MQTT-4.3.3-10] [MQTT-4.3.3-11] [MQTT-4.3.3-12]",
			v311: "[MQTT-2.3.1-6] [MQTT-3.3.1-3] [MQTT-3.3.4-1] [MQTT-4.3.2-2] [MQTT-4.3.3-2]",
		}, func(_ *testing.T, b *fixture, v connectOption) {
			s, p := b.connect("s", v).subscribe("t", 1), b.connect("p", v)
			p.send(newPublish("t", "a", 1, 7)).expect("PUBACK #7").send(withDup(newPublish("t", "b", 1, 7))).expect("PUBACK #7")
			p.send(newPublish("t", "c", 2, 8), withDup(newPublish("t", "c", 2, 8)), pubrel(8)).expect("PUBREC #8", "PUBREC #8", "PUBCOMP #8")
			p.send(withDup(newPublish("t", "d", 2, 8))).expect("PUBREC #8")
			s.expect("t=a q1 #1", "t=b q1 #2", "t=c q1 #3", "t=d q1 #4")
		}},
		{"sending", clauses{
			v5: "[MQTT-2.2.1-2] [MQTT-2.2.1-4] [MQTT-3.3.1-1] [MQTT-3.3.1-2] [MQTT-3.6.2-1] [MQTT-4.3.1-1] " +
				"[MQTT-4.3.2-1] [MQTT-4.3.2-2] [MQTT-4.3.2-3] [MQTT-4.3.3-1] [MQTT-4.3.3-2] [MQTT-4.3.3-3] " +
				"[MQTT-4.3.3-4] [MQTT-4.3.3-5] [MQTT-4.3.3-6] [MQTT-4.4.0-1] [MQTT-4.6.0-5] [MQTT-4.6.0-6]",
			v311: "[MQTT-2.3.1-4] [MQTT-2.3.1-5] [MQTT-3.3.1-1] [MQTT-3.3.1-2] [MQTT-3.3.5-1] [MQTT-4.3.1-1] " +
				"[MQTT-4.3.2-1] [MQTT-4.3.3-1] [MQTT-4.4.0-1] [MQTT-4.6.0-1] [MQTT-4.6.0-4] [MQTT-4.6.0-5] " +
				"[MQTT-4.6.0-6]",
		}, func(_ *testing.T, b *fixture, v connectOption) {
			s := b.connect("s", v, persistent).subscribe("t", 2).subscribe("+", 0)
			b.connect("p", v).publish("t", "a", 0).publish("t", "b", 1).publish("t", "c", 2).publish("t", "d", 2).publish("t", "e", 2)
			s.expect("t=a", "t=b q1 #1", "t=c q2 #2", "t=d q2 #3", "t=e q2 #4").send(pubrec(3), pubrec(2)).expect("PUBREL #3", "PUBREL #2")
			advanceTime(time.Minute)
			s.expect().dropConnection()
			s = b.sendConnect("s", v, persistent).expect("CONNACK present", "PUBREL #3", "PUBREL #2", "t=b q1 #1 dup", "t=e q2 #4 dup")
			s.send(puback(1), pubcomp(3), pubcomp(2), pubrec(4)).expect("PUBREL #4").send(pubcomp(4)).disconnect()
			b.sendConnect("s", v, persistent).expect("CONNACK present")
		}},
		{"order of acknowledgements", clauses{v311: "[MQTT-4.6.0-2] [MQTT-4.6.0-3]"}, func(_ *testing.T, b *fixture, v connectOption) {
			b.connect("s", persistent).subscribe("stored", 1)
			b.connect("p", v).send(newPublish("stored", "", 1, 4), newPublish("t", "", 1, 3), newPublish("stored", "", 2, 2), newPublish("t", "", 2, 1)).
				expect("PUBACK #4", "PUBACK #3", "PUBREC #2", "PUBREC #1")
		}},
		{"retained", clauses{
			v5: "[MQTT-3.3.1-5] [MQTT-3.3.1-6] [MQTT-3.3.1-7] [MQTT-3.3.1-8] [MQTT-3.3.1-9] [MQTT-3.3.1-12]",
			v311: "[MQTT-3.3.1-5] [MQTT-3.3.1-6] [MQTT-3.3.1-7] [MQTT-3.3.1-8] [MQTT-3.3.1-9] [MQTT-3.3.1-10] " +
				"[MQTT-3.3.1-11] [MQTT-3.3.1-12]",
		}, func(_ *testing.T, b *fixture, v connectOption) {
			live, p := b.connect("live", v).subscribe("c", 0), b.connect("p", v)
			for _, m := range []*mqttcodec.Publish{newPublish("a", "x", 1, 0), newPublish("b", "old", 2, 0), newPublish("b", "new", 0, 0), newPublish("c", "x", 1, 0), newPublish("c", "", 1, 0)} {
				p.publishPacket(retain(m))
			}
			p.publish("a", "passing", 1).publish("d", "passing", 1)
			live.expect("c=x", "c=")
			b.connect("late", v).subscribe("+", 2, "a=x q1 #1 retain", "b=new retain")
		}},
		{"topics are taken as they are", clauses{
			v5:   "[MQTT-1.5.4-3] [MQTT-3.3.2-3] [MQTT-4.7.2-1] [MQTT-4.7.3-4]",
			v311: "[MQTT-1.5.3-3] [MQTT-3.3.2-3] [MQTT-4.7.2-1] [MQTT-4.7.3-4]",
		}, func(_ *testing.T, b *fixture, v connectOption) {
			s, p := b.connect("s", v).subscribe("\u00e9", 0).subscribe("\ufeffa", 0).subscribe("+/x", 0), b.connect("p", v)
			all := b.connect("all", v).subscribe("#", 0)
			p.publish("$own/x", "", 0)
			all.expect()
			for _, topic := range []string{"e\u0301", "\u00c9", "\u00e9/", "\u00e9 ", "a", "\u00e9", "\ufeffa", "/x"} {
				p.publish(topic, "", 0)
			}
			s.expect("\u00e9=", "\ufeffa=", "/x=")
		}},
		{"properties", clauses{
			v5: "[MQTT-3.3.2-4] [MQTT-3.3.2-15] [MQTT-3.3.2-16] [MQTT-3.3.2-17] [MQTT-3.3.2-18] [MQTT-3.3.2-20]",
		}, func(t *testing.T, b *fixture, v connectOption) {
			m := newPublish("t", "x", 0, 0)
			m.Properties = userProperties()
			m.Properties.AddUint(mqttcodec.PayloadFormatIndicator, 1)
			for _, id := range []mqttcodec.PropertyID{mqttcodec.ResponseTopic, mqttcodec.CorrelationData, mqttcodec.ContentType} {
				m.Properties.AddBytes(id, []byte("a.b/c"))
			}
			must.Equal(t, b.connect("c", v).subscribe("t", 0).send(m).expect("t=x").publishes[0].Properties, m.Properties)
		}},
		{"aliases", clauses{v5: "[MQTT-3.3.2-8] [MQTT-3.3.2-11]"}, func(_ *testing.T, b *fixture, v connectOption) {
			b.connect("c", v, withProperty(mqttcodec.TopicAliasMaximum, 1)).subscribe("#", 0).
				send(newPublish("first", "", 0, 0), newPublish("second", "", 0, 0)).expect("first= alias=1", "second=")
		}},
		{"send quota", clauses{v5: "[MQTT-3.3.4-9] [MQTT-3.3.4-10] [MQTT-4.9.0-1] [MQTT-4.9.0-2] [MQTT-4.9.0-3]"}, func(_ *testing.T, b *fixture, v connectOption) {
			s := b.connect("s", v, withProperty(mqttcodec.ReceiveMaximum, 1)).subscribe("t", 2)
			b.connect("p").publish("t", "a", 2).publish("t", "b", 1)
			s.expect("t=a q2 #1").subscribe("u", 0).publish("v", "", 1).send(pubrec(1)).expect("PUBREL #1").send(pubcomp(1)).expect("t=b q1 #2")
		}},
		{"an expired message is acknowledged to the end", clauses{v5: "[MQTT-4.3.3-13]"}, func(_ *testing.T, b *fixture, v connectOption) {
			b.connect("s", persistent).subscribe("t", 2).disconnect()
			p := b.connect("p", v).send(withExpiry(newPublish("t", "", 2, 1), 1)).expect("PUBREC #1")
			advanceTime(time.Minute)
			p.send(pubrel(1)).expect("PUBCOMP #1")
		}},
		{"replies keep to the packet size", clauses{
			v5: "[MQTT-3.4.2-2] [MQTT-3.4.2-3] [MQTT-3.5.2-2] [MQTT-3.5.2-3] [MQTT-3.6.2-2] [MQTT-3.6.2-3] " +
				"[MQTT-3.7.2-2] [MQTT-3.7.2-3] [MQTT-3.9.2-1] [MQTT-3.9.2-2] [MQTT-3.11.2-1] [MQTT-3.11.2-2] " +
				"[MQTT-3.14.2-3] [MQTT-3.14.2-4]",
		}, func(t *testing.T, b *fixture, v connectOption) {
			const limit = 16 // just enough for the CONNACK
			c := b.connect("c", v, withProperty(mqttcodec.MaximumPacketSize, limit))
			c.send(newPublish("$SYS/x", "", 1, 1), newPublish("$SYS/x", "", 2, 2), pubrec(3), pubrel(4)).
				expect("PUBACK #1 not authorized", "PUBREC #2 not authorized", "PUBREL #3 packet identifier not found", "PUBCOMP #4 packet identifier not found")
			c.send(newSubscribe(0, filter(strings.Repeat("/", 300), 0)), newUnsubscribe("x"), &mqttcodec.Connack{}).
				expect("SUBACK [143]", "UNSUBACK [17]", "DISCONNECT protocol error", "closed")
			must.Equal(t, c.largestPacketSize, limit)
		}},
		{"a forbidden publish is acknowledged and a full queue closes", clauses{v311: "[MQTT-3.3.5-2] [MQTT-4.8.0-2]"}, func(_ *testing.T, b *fixture, v connectOption) {
			b.connect("p", v).send(newPublish("$SYS/x", "", 1, 1)).expect("PUBACK #1")
			b.dialAMQP("guest").bind("q", "t", amqp091.Table{"x-max-length": 1, "x-overflow": "reject-publish"})
			b.connect("p", v).publish("t", "a", 1).send(newPublish("t", "b", 1, 9)).expect("closed")
		}},
	})
}

func TestSubscribeClauses(t *testing.T) {
	runConformanceCases(t, []conformanceCase{
		{"several filters", clauses{
			v5: "[MQTT-2.2.1-6] [MQTT-3.8.4-1] [MQTT-3.8.4-2] [MQTT-3.8.4-5] [MQTT-3.8.4-6] [MQTT-3.8.4-7] " +
				"[MQTT-3.8.4-8] [MQTT-3.9.3-1] [MQTT-3.9.3-2]",
			v311: "[MQTT-2.3.1-7] [MQTT-3.8.4-1] [MQTT-3.8.4-2] [MQTT-3.8.4-4] [MQTT-3.8.4-5] [MQTT-3.8.4-6] " +
				"[MQTT-3.9.3-1] [MQTT-3.9.3-2]",
		}, func(t *testing.T, b *fixture, v connectOption) {
			s, request := b.connect("s", v), newSubscribe(0, filter("a", 2), filter(strings.Repeat("/", 300), 1), filter("b", 2), filter("b", 1))
			request.PacketID = 513
			s.send(request).expect(s.selectByVersion("SUBACK [2 143 2 1]", "SUBACK [2 128 2 1]"))
			must.Equal(t, s.lastSubackID, 513)
			b.connect("p").publish("a", "x", 1).publish("b", "y", 2)
			s.expect("a=x q1 #1", "b=y q1 #2")
		}},
		{"replacing", clauses{v5: "[MQTT-3.8.4-3] [MQTT-3.8.4-4]", v311: "[MQTT-3.8.4-3]"}, func(_ *testing.T, b *fixture, v connectOption) {
			p := b.connect("p").publishPacket(retain(newPublish("t", "r", 1, 0)))
			s := b.connect("s", v).subscribe("t", 0, "t=r retain").subscribe("t", 1, "t=r q1 #1 retain")
			p.publish("t", "x", 1)
			s.expect("t=x q1 #2")
		}},
		{"identifiers", clauses{v5: "[MQTT-3.3.4-3] [MQTT-3.3.4-4] [MQTT-3.3.4-5]"}, func(_ *testing.T, b *fixture, v connectOption) {
			s := b.connect("s", v)
			s.send(newSubscribe(1, filter("t", 0)), newSubscribe(2, filter("+", 0)), newSubscribe(3, filter("$share/g/t", 0))).read()
			s.send(newPublish("t", "x", 0, 0)).expect("t=x ids=[1 2]", "t=x ids=[3]")
		}},
		{"unsubscribing", clauses{
			v5: "[MQTT-2.2.1-6] [MQTT-3.10.4-1] [MQTT-3.10.4-2] [MQTT-3.10.4-3] [MQTT-3.10.4-4] [MQTT-3.10.4-5] " +
				"[MQTT-3.10.4-6] [MQTT-3.11.3-1] [MQTT-3.11.3-2]",
			v311: "[MQTT-2.3.1-7] [MQTT-3.10.4-1] [MQTT-3.10.4-2] [MQTT-3.10.4-3] [MQTT-3.10.4-4] [MQTT-3.10.4-5] " +
				"[MQTT-3.10.4-6]",
		}, func(t *testing.T, b *fixture, v connectOption) {
			s, p := b.connect("s", v, persistent).subscribe("a", 2).subscribe("b/+", 0), b.connect("p").publish("a", "begun", 2)
			s.expect("a=begun q2 #1").send(&mqttcodec.Unsubscribe{PacketID: 514, Filters: [][]byte{[]byte("b/c"), []byte("a"), []byte("a")}})
			must.Equal(t, s.expect(s.selectByVersion("UNSUBACK [17 0 17]", "UNSUBACK")).lastSubackID, 514)
			s.send(newUnsubscribe("none")).expect(s.selectByVersion("UNSUBACK [17]", "UNSUBACK"))
			p.publish("a", "late", 2).publish("b/c", "x", 0)
			s.expect("b/c=x").dropConnection()
			b.sendConnect("s", v, persistent).expect("CONNACK present", "a=begun q2 #1 dup").send(pubrec(1)).expect("PUBREL #1")
		}},
	})
}

// selectByVersion picks what is expected in the client's version.
func (c *client) selectByVersion(v5, v3 string) string {
	if c.version == mqttcodec.V5 {
		return v5
	}
	return v3
}
