package mqtt

import (
	"fmt"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/wrenmq/wrenmq/broker"
	"github.com/wrenmq/wrenmq/internal/auth"
	"github.com/wrenmq/wrenmq/internal/codec/mqttcodec"
	"github.com/wrenmq/wrenmq/internal/fieldtable"
	"github.com/wrenmq/wrenmq/internal/monitor"
	"github.com/wrenmq/wrenmq/internal/must"
	"github.com/wrenmq/wrenmq/internal/store"
)

func TestOfflineSessionKeepsQoS1And2(t *testing.T) { // [MQTT-3.1.2-23] [MQTT-4.5.0-1]
	runWithEachRestart(t, func(t *testing.T, b *fixture, restart func()) {
		b.connect("s", persistent).send(newSubscribe(7, filter("t/#", 2))).expect("SUBACK [2]").disconnect()
		b.connect("p").publish("t/0", "a", 0).publish("t/1", "b", 1).publish("t/2", "c", 2)
		restart()
		actual := b.sendConnect("s", persistent).read()
		// After a crash it is not known whether QoS 1 was sent.
		must.Equal(t, strings.Replace(fmt.Sprint(actual), "#1 dup", "#1", 1), "[CONNACK present t/1=b q1 #1 ids=[7] t/2=c q2 #2 ids=[7]]")
	})
}

func TestResending(t *testing.T) { // [MQTT-4.4.0-1] [MQTT-3.3.1-1] [MQTT-4.3.3-6]
	scenario := func(_ *testing.T, b *fixture, interrupt func()) {
		s, p := b.connect("s", persistent).subscribe("t", 2), b.connect("p")
		p.publish("t", "a", 1).publish("t", "b", 1).publish("t", "c", 2).publish("t", "d", 2)
		s.expect("t=a q1 #1", "t=b q1 #2", "t=c q2 #3", "t=d q2 #4").send(puback(1), pubrec(3)).expect("PUBREL #3")
		interrupt()
		b.connect("p").publish("t", "e", 2)
		s = b.sendConnect("s", persistent, withProperty(mqttcodec.ReceiveMaximum, 2)).expect("CONNACK present", "PUBREL #3", "t=b q1 #2 dup")
		s.send(pubrec(4)).expect() // before its PUBLISH is resent
		s.send(pubcomp(3)).expect("t=d q2 #4 dup").send(pubrec(4)).expect("PUBREL #4")
		s.send(puback(2)).read()
		must.Equal(s.t, string(s.publishes[2].Payload), "e")
		id := s.publishes[2].PacketID
		s.send(pubcomp(4), pubrec(id)).expect(fmt.Sprint("PUBREL #", id)).send(pubcomp(id)).expect()
		advanceTime(backgroundSyncDelay)
		interrupt()
		b.sendConnect("s", persistent).expect("CONNACK present")
	}
	runWithEachRestart(t, scenario)
	runWithBroker(t, func(t *testing.T, b *fixture) { scenario(t, b, func() {}) })
}

func TestEarlyPubrecIsIgnoredAtAnyBacklogLength(t *testing.T) { // [MQTT-4.3.3-6]
	for _, queued := range []int{1, 1100} { // the long backlog is not unloaded
		runWithEachRestart(t, func(_ *testing.T, b *fixture, restart func()) {
			s, p := b.connect("s", persistent).subscribe("t", 2), b.connect("p")
			p.publish("t", "a", 2).publish("t", "b", 2)
			s.expect("t=a q2 #1", "t=b q2 #2")
			restart()
			p = b.connect("p")
			for range queued {
				p.publish("t", "later", 1)
			}
			restart()
			s = b.sendConnect("s", persistent, withProperty(mqttcodec.ReceiveMaximum, 1)).expect("CONNACK present", "t=a q2 #1 dup")
			s.send(pubrec(2)).expect()
			s.send(pubrec(1)).expect("PUBREL #1").send(pubcomp(1)).expect("t=b q2 #2 dup")
		})
	}
}

func TestInboundQoS2IsExactlyOnce(t *testing.T) { // [MQTT-4.3.3-10] [MQTT-4.3.3-12]
	runWithEachRestart(t, func(t *testing.T, b *fixture, restart func()) {
		b.connect("s", persistent).subscribe("t", 1).disconnect()
		first := newPublish("t", "a", 2, 9)
		b.connect("p", persistent).send(first, first).expect("PUBREC #9", "PUBREC #9")
		restart()
		p := b.sendConnect("p", persistent).send(first).expect("CONNACK present", "PUBREC #9")
		p.send(pubrel(9), pubrel(9)).expect("PUBCOMP #9", "PUBCOMP #9 packet identifier not found")
		must.Equal(t, b.getSessionInfo("s").Queued, 1)
		restart()
		b.sendConnect("p", persistent).send(first).expect("CONNACK present", "PUBREC #9")
		must.Equal(t, b.getSessionInfo("s").Queued, 2)
	})
}

func TestRepliesWaitForTheirSync(t *testing.T) {
	runWithBroker(t, func(_ *testing.T, b *fixture) {
		s, live := b.connect("s", persistent).subscribe("t", 2), b.connect("live").subscribe("t", 2)
		p := b.connect("p", persistent)
		b.connect("wiped", persistent).disconnect()

		b.disk.stall()
		p.send(newPublish("nobody", "", 1, 1), newPublish("t", "a", 1, 2), newPublish("nobody", "", 1, 3), newPublish("t", "b", 2, 4), newPublish("t", "b", 2, 4), ping)
		p.expect("PUBACK #1 no matching subscribers", "PINGRESP")
		s.expect("t=a q1 #1")
		live.expect("t=a q1 #1")
		s.send(newSubscribe(0, filter("u", 0)), newUnsubscribe("u")).expect()
		cleaned := b.sendConnect("wiped").expect()
		b.connect("quick", persistent, will("w", "", 0))
		b.disk.unstall()
		p.expect("PUBACK #2", "PUBACK #3 no matching subscribers", "PUBREC #4", "PUBREC #4")
		live.expect("t=b q2 #2")
		cleaned.expect("CONNACK")
		must.Equal(s.t, len(s.read()), 3)

		b.disk.stall()
		s.send(pubrec(2)).expect()
		p.send(pubrel(4)).expect()
		b.disk.unstall()
		s.expect("PUBREL #2")
		p.expect("PUBCOMP #4")
	})
}

func TestQoS2WaitsForItsPacketID(t *testing.T) {
	runWithBroker(t, func(_ *testing.T, b *fixture) {
		b.connect("s", persistent).subscribe("t", 2).disconnect()
		b.connect("p").publish("t", "a", 2).publish("t", "b", 1)
		b.disk.stall()
		b.sendConnect("s", persistent).expect("CONNACK present").dropConnection()
		s := b.sendConnect("s", persistent).expect("CONNACK present")
		b.disk.unstall()
		s.expect("t=a q2 #1 dup", "t=b q1 #2")
	})
}

func TestPendingRepliesAreSentBeforeClose(t *testing.T) {
	runWithBroker(t, func(_ *testing.T, b *fixture) {
		b.connect("s", persistent).subscribe("t", 1)
		p := b.connect("p", version(mqttcodec.V311))
		b.disk.stall()
		p.send(newPublish("t", "a", 1, 1), newPublish("invalid/#", "", 1, 2)).expect()
		b.disk.unstall()
		p.expect("PUBACK #1", "closed")
	})
}

func TestFlowControl(t *testing.T) {
	runWithOptions(t, Options{ReceiveMaximum: 2}, func(_ *testing.T, b *fixture) {
		s, p := b.connect("s", withProperty(mqttcodec.ReceiveMaximum, 2)).subscribe("t", 2), b.connect("p")
		p.publish("t", "a", 1).publish("t", "b", 2).publish("t", "c", 1).publish("t", "d", 0).publish("t", "e", 1)
		s.expect("t=a q1 #1", "t=b q2 #2").send(ping, puback(2), puback(77)).expect("PINGRESP") // [MQTT-3.3.4-9] [MQTT-4.9.0-3]
		s.send(puback(1)).expect("t=c q1 #3", "t=d")
		s.send(&mqttcodec.Ack{Type: mqttcodec.PUBREC, PacketID: 2, Code: mqttcodec.UnspecifiedError}).expect("t=e q1 #4") // [MQTT-4.4.0-2]
		s.send(pubrec(77)).expect("PUBREL #77 packet identifier not found").disconnect()

		p.send(newPublish("t", "", 2, 1), newPublish("t", "", 2, 2)).read()
		p.send(newPublish("t", "", 2, 3)).expect("DISCONNECT receive maximum exceeded", "closed")
	})
}

func TestPropertiesPassByteForByte(t *testing.T) { // [MQTT-3.3.2-4] [MQTT-3.3.2-15] to [MQTT-3.3.2-20]
	runWithBroker(t, func(t *testing.T, b *fixture) {
		m := retain(newPublish("a.b/é", "\x00\xff", 1, 0))
		m.Properties.AddUser([]byte("k"), []byte("2"))
		m.Properties.AddUint(mqttcodec.PayloadFormatIndicator, 0)
		m.Properties.AddBytes(mqttcodec.ResponseTopic, []byte("r.s/t"))
		m.Properties.AddBytes(mqttcodec.CorrelationData, []byte{0, 1})
		m.Properties.AddUser([]byte("k"), []byte("1"))
		live := b.connect("live").subscribe("#", 1)
		b.connect("away", persistent).subscribe("#", 1).disconnect()
		b.connect("p").publishPacket(m)
		for _, c := range []*client{live, b.sendConnect("away", persistent), b.connect("late").send(newSubscribe(0, filter("#", 1)))} {
			actual := c.consume()[0]
			must.Equal(t, []string{string(actual.Topic), string(actual.Payload), string(actual.Properties)}, []string{"a.b/é", "\x00\xff", string(m.Properties)})
		}
	})
}

func TestMessageExpiry(t *testing.T) { // [MQTT-3.3.2-5] [MQTT-3.3.2-6] [MQTT-4.3.3-7]
	runWithBroker(t, func(t *testing.T, b *fixture) {
		s, p := b.connect("s", persistent).subscribe("t", 2), b.connect("p")
		p.publishPacket(withExpiry(newPublish("t", "begun", 2, 0), 1))
		s.expect("t=begun q2 #1 expiry=1").dropConnection()
		p.publishPacket(withExpiry(newPublish("t", "short", 1, 0), 1)).publishPacket(withExpiry(newPublish("t", "long", 1, 0), 10))
		advanceTime(3 * time.Second)
		b.sendConnect("s", persistent).expect("CONNACK present", "t=begun q2 #1 dup expiry=0", "t=long q1 #2 expiry=7")
		must.Equal(t, b.countDrops(monitor.DropExpired), 1)

		// The disk space is freed while the client is offline.
		b.connect("away", persistent).subscribe("u", 1).disconnect()
		p.publishPacket(withExpiry(newPublish("u", "", 1, 0), 8)).publishPacket(withExpiry(newPublish("u", "", 1, 0), 20))
		advanceTime(15 * time.Second)
		must.Equal(t, b.getSessionInfo("away").Queued, 1)
		advanceTime(10 * time.Second)
		must.Equal(t, b.getSessionInfo("away").Queued, 0)
		must.Equal(t, b.getSessionInfo("away").Drops, 2)
	})
}

func TestClientMaximumPacketSize(t *testing.T) { // [MQTT-3.1.2-24] [MQTT-3.1.2-25] [MQTT-3.14.2-3]
	runWithBroker(t, func(t *testing.T, b *fixture) {
		small := []connectOption{withProperty(mqttcodec.MaximumPacketSize, 30), withProperty(mqttcodec.ReceiveMaximum, 1)}
		clean, kept := b.connect("clean", small...).subscribe("t", 1), b.connect("kept", append(small, persistent)...).subscribe("t", 2)
		b.connect("p").publish("t", strings.Repeat("x", 23), 2).publish("t", strings.Repeat("y", 22), 1)
		for _, c := range []*client{clean, kept} {
			c.expect("t=" + strings.Repeat("y", 20) + " q1 #2")
		}
		must.Equal(t, b.countDrops(monitor.DropTooLarge), 2)
		must.Equal(t, clean.send(&mqttcodec.Connack{}).expect("DISCONNECT protocol error", "closed").reason, "")
	})
}

func TestTopicAliases(t *testing.T) {
	runWithBroker(t, func(_ *testing.T, b *fixture) {
		aliased := func(topic string, alias uint16) *mqttcodec.Publish {
			return &mqttcodec.Publish{Topic: []byte(topic), Payload: []byte("x"), TopicAlias: alias}
		}
		s, plain := b.connect("s", withProperty(mqttcodec.TopicAliasMaximum, 1)).subscribe("#", 0), b.connect("plain").subscribe("#", 0)
		p := b.connect("p").send(aliased("first", 64), aliased("", 64), aliased("second", 64), aliased("", 64)) // [MQTT-3.3.2-12]
		s.expect("first=x alias=1", "=x alias=1", "second=x", "second=x")                                       // [MQTT-3.1.2-26]
		plain.expect("first=x", "first=x", "second=x", "second=x")                                              // [MQTT-3.1.2-27]
		p.send(aliased("t", 65)).expect("DISCONNECT topic alias invalid", "closed")
		b.connect("p").send(aliased("", 64)).expect("DISCONNECT protocol error", "closed")                                                      // [MQTT-3.3.2-7]
		b.connect("p").send(&mqttcodec.Publish{Topic: []byte("t"), SubscriptionIDs: []uint32{1}}).expect("DISCONNECT protocol error", "closed") // [MQTT-3.3.4-6]
	})
}

func TestLimits(t *testing.T) {
	runWithOptions(t, Options{MaxMessageSize: 100, MaxTopicLength: 20, MaxTopicLevels: 3, MaxSubscriptions: 1}, func(_ *testing.T, b *fixture) {
		c := b.connect("c").publish("a/b/c", strings.Repeat("x", 100), 1)
		c.send(newSubscribe(0, filter("a/b/c/d", 0), filter("a", 0), filter("b", 0), filter("a", 1))).expect("SUBACK [143 0 151 1]")
		c.send(newPublish("t", strings.Repeat("x", 101), 0, 0)).expect("DISCONNECT packet too large", "closed")
		b.connect("c").write([]byte{0x30, 0xFF, 0xFF, 0x7F}).expect("DISCONNECT packet too large", "closed")
		b.connect("c").send(newPublish("a/b/c/d", "", 0, 0)).expect("DISCONNECT topic name invalid", "closed")
		b.connect("c").send(newPublish(strings.Repeat("x", 21), "", 0, 0)).expect("DISCONNECT topic name invalid", "closed")
	})
}

func TestLargestMessage(t *testing.T) {
	runWithBroker(t, func(t *testing.T, b *fixture) {
		s := b.connect("s", persistent).subscribe("t", 1)
		b.connect("p").publish("t", strings.Repeat("x", 16<<20), 1)
		must.Equal(t, len(s.consume()[0].Payload), 16<<20)
	})
}

func TestPublishRate(t *testing.T) {
	runWithOptions(t, Options{PublishRate: 10}, func(t *testing.T, b *fixture) {
		s, p := b.connect("s").subscribe("t", 0), b.connect("p", keepAlive(1))
		p.publishMany(50, 1, func(_ int, payload string) *mqttcodec.Publish { return newPublish("t", payload, 0, 0) })
		must.Equal(t, len(s.read()), 11)
		advanceTime(3 * time.Second)
		must.Equal(t, len(s.read()), 30)
		advanceTime(time.Second)
		must.Equal(t, len(s.read()), 9)
		p.expect()
	})
}

func expectInOrder(t *testing.T, actual []mqttcodec.Publish, n int) {
	t.Helper()
	must.Equal(t, len(actual), n)
	for i, p := range actual {
		must.Equal(t, must.Get(strconv.Atoi(string(p.Payload))), i)
	}
}

func TestStalledSubscriberDoesNotBlockOthers(t *testing.T) { // [MQTT-4.6.0-5]
	runWithBroker(t, func(t *testing.T, b *fixture) {
		const n, size = 3000, 4 << 10
		droppedCount, kept := b.connect("shed").subscribe("t", 0), b.connect("kept").subscribe("t", 1)
		b.connect("p").publishMany(n, size, func(_ int, payload string) *mqttcodec.Publish { return newPublish("t", payload, 1, 0) })
		b.connect("other").subscribe("u", 0).send(newPublish("u", "x", 0, 0)).expect("u=x")
		expectInOrder(t, kept.consume(), n)
		dropped := int(b.countDrops(monitor.DropOverload))
		must.Equal(t, dropped > 0, true)
		expectInOrder(t, droppedCount.consume(), n-dropped)
	})
}

func TestPacketIDWraparoundSkipsInflightID(t *testing.T) { // [MQTT-4.3.2-1]
	runWithBroker(t, func(t *testing.T, b *fixture) {
		const n = 70_000
		s, p := b.connect("s", persistent).subscribe("t", 1), b.connect("p")
		p.publish("t", "stuck", 1)
		s.expect("t=stuck q1 #1")
		p.publishMany(n, 1, func(_ int, payload string) *mqttcodec.Publish { return newPublish("t", payload, 1, 0) })
		expectInOrder(t, s.consume(), n)
		b.sendConnect("s", persistent).expect("CONNACK present", "t=stuck q1 #1 dup")
	})
}

func TestPolicies(t *testing.T) {
	runWithBroker(t, func(t *testing.T, b *fixture) {
		b.connect("s", persistent).subscribe("t", 1).disconnect()
		live, p := b.connect("live").subscribe("t", 0), b.connect("p").publish("t", "a", 1).publish("t", "b", 1)
		b.setPolicy(map[string]any{"max-length": 1})
		must.Equal(t, b.getSessionInfo("s").Queued, 1)
		p.publish("t", "c", 1)
		must.Equal(t, b.countDrops(monitor.DropLimit), 2)
		live.read()

		b.setPolicy(map[string]any{"max-length": 1, "overflow": "reject-publish"})
		p.send(newPublish("t", "d", 1, 9)).expect("PUBACK #9 quota exceeded")
		live.expect()
		b.sendConnect("s", persistent).expect("CONNACK present", "t=c q1 #1").dropConnection()

		b.setPolicy(map[string]any{"message-ttl": 8000})
		advanceTime(14 * time.Second)
		must.Equal(t, b.getSessionInfo("s").Queued, 0)
	})
}

func TestPoliciesBoundASharedGroup(t *testing.T) {
	runWithBroker(t, func(t *testing.T, b *fixture) {
		policy := func(definition map[string]any) {
			must.Get(b.vhosts.FindVHost("/").Client(auth.Operator()).SetPolicy(broker.Policy{
				Name: "p", Pattern: `^mqtt-subscription-\$share/`, Definition: must.Get(fieldtable.TableFromMap(definition)),
			}))
		}
		b.connect("s", persistent).subscribe("$share/g/t", 1).disconnect()
		b.connect("p").publish("t", "a", 1).publish("t", "b", 1)
		policy(map[string]any{"max-length": 1})
		advanceTime(time.Second)
		must.Equal(t, b.countDrops(monitor.DropLimit), 1)
		b.restart()
		p := b.connect("p").publish("t", "c", 1)

		policy(map[string]any{"max-length": 1, "overflow": "reject-publish"})
		p.send(newPublish("t", "d", 1, 9)).expect("PUBACK #9 quota exceeded")
		b.sendConnect("s", persistent).expect("CONNACK present", "t=c q1 #1").dropConnection()

		policy(map[string]any{"message-ttl": 8000})
		advanceTime(14 * time.Second)
		must.Equal(t, b.countDrops(monitor.DropExpired), 1)
		b.sendConnect("s", persistent).expect("CONNACK present")
	})
}

func TestPolicyExpiresOfflineSessions(t *testing.T) {
	runWithBroker(t, func(t *testing.T, b *fixture) {
		b.connect("old", persistent, version(mqttcodec.V311)).disconnect()
		b.connect("brief", withProperty(mqttcodec.SessionExpiryInterval, 2)).disconnect()
		here := b.connect("here", persistent)
		b.setPolicy(map[string]any{"expires": 10_000})
		advanceTime(9 * time.Second)
		must.Equal(t, b.clientIDs(), []string{"here", "old"})
		advanceTime(2 * time.Second)
		must.Equal(t, b.clientIDs(), []string{"here"})
		here.disconnect()
		b.restart()
		advanceTime(11 * time.Second)
		must.Equal(t, b.clientIDs(), []string{})
	})
}

func TestReceiveMaximumCountsAllThatIsUnacknowledged(t *testing.T) { // [MQTT-3.3.4-7]
	runWithOptions(t, Options{ReceiveMaximum: 2}, func(_ *testing.T, b *fixture) {
		b.connect("s", persistent).subscribe("t", 1).disconnect()
		p, old := b.connect("p"), b.connect("old", version(mqttcodec.V311))
		for range 3 {
			p.send(newPublish("t", "", 1, 1), newPublish("t", "", 1, 2)).expect("PUBACK #1", "PUBACK #2")
		}
		three := []appender{newPublish("t", "", 1, 1), newPublish("t", "", 2, 2), newPublish("t", "", 1, 3)}
		b.disk.stall()
		p.send(three...).expect()
		old.send(three...).expect()
		b.disk.unstall()
		p.expect("PUBACK #1", "PUBREC #2", "DISCONNECT receive maximum exceeded", "closed")
		old.expect("PUBACK #1", "PUBREC #2", "PUBACK #3")

		b.Store.SetAlarm(store.AlarmMemory, true)
		b.connect("p").send(three...).expect("DISCONNECT receive maximum exceeded", "closed")
	})
}

func TestMQTT3ResendOnOpenConnection(t *testing.T) {
	runWithBroker(t, func(_ *testing.T, b *fixture) {
		p := b.connect("p", version(mqttcodec.V31), persistent)
		b.disk.stall()
		p.send(retain(newPublish("t", "1", 1, 1)), retain(newPublish("t", "2", 1, 2)), withDup(retain(newPublish("t", "1", 1, 1))), withDup(retain(newPublish("t", "2", 1, 2)))).expect()
		b.disk.unstall()
		p.expect("PUBACK #1", "PUBACK #2", "PUBACK #1", "PUBACK #2")

		// MQTT 3.1 sets DUP on a SUBSCRIBE or PUBREL that it sends again.
		again := func(p appender) []byte {
			data := p.Append(nil, mqttcodec.V31)
			data[0] |= 0x08
			return data
		}
		s := b.connect("s", version(mqttcodec.V31), persistent).subscribe("t", 1, "t=2 q1 #1 retain")
		s.write(again(newSubscribe(0, filter("t", 1)))).expect("SUBACK [1]", "t=2 q1 #2 retain")
		s.send(puback(1), puback(1)).write(again(pubrel(5))).expect("PUBCOMP #5").dropConnection()
		b.sendConnect("s", version(mqttcodec.V31), persistent).expect("CONNACK", "t=2 q1 #2 dup retain")
	})
}
