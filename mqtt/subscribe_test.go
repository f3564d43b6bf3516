package mqtt

import (
	"fmt"
	"testing"
	"time"

	"github.com/wrenmq/wrenmq/internal/codec/mqttcodec"
	"github.com/wrenmq/wrenmq/internal/must"
)

func TestOverlappingSubscriptionsGiveOneCopy(t *testing.T) { // [MQTT-3.3.4-2] [MQTT-3.3.4-4]
	runWithBroker(t, func(_ *testing.T, b *fixture) {
		for _, others := range []int{0, 40} { // a session indexes its filters once it has many
			s, p := b.connect("s", withProperty(mqttcodec.SessionExpiryInterval, uint32(others))), b.connect("p")
			for i := range others {
				s.subscribe(fmt.Sprint("other/", i), 0)
			}
			s.send(newSubscribe(1, filter("a/#", 0)), newSubscribe(2, filter("a/+", 1)), newSubscribe(3, filter("b", 2))).read()
			p.publish("a/b", "x", 2)
			s.expect("a/b=x q1 #1 ids=[1 2]")
			s.send(newSubscribe(4, filter("a/+", 0))).expect("SUBACK [0]") // [MQTT-3.8.4-3]
			p.publish("a/b", "x", 2)
			s.expect("a/b=x ids=[1 4]")
			s.send(newUnsubscribe("a/#"), newUnsubscribe("a/b")).expect("UNSUBACK [0]", "UNSUBACK [17]") // [MQTT-3.10.4-1] [MQTT-3.10.4-5]
			p.publish("a/b", "x", 0).publish("a/b/c", "x", 0)
			s.expect("a/b=x ids=[4]")
		}
	})
}

func TestSubscriptionOptions(t *testing.T) {
	runWithBroker(t, func(_ *testing.T, b *fixture) {
		c, p := b.connect("c"), b.connect("p")
		c.send(newSubscribe(0,
			mqttcodec.Subscription{Filter: []byte("local"), NoLocal: true},
			mqttcodec.Subscription{Filter: []byte("kept"), RetainAsPublished: true},
			filter("cleared", 0), filter("#", 0),
		), newUnsubscribe("#")).read()
		c.publish("local", "mine", 0) // [MQTT-3.8.3-3]
		p.publish("local", "theirs", 0).publishPacket(retain(newPublish("kept", "x", 0, 0))).publishPacket(retain(newPublish("cleared", "x", 0, 0)))
		c.expect("local=theirs", "kept=x retain", "cleared=x") // [MQTT-3.3.1-12] [MQTT-3.3.1-13]

		handling := func(text string, h mqttcodec.RetainHandling) *mqttcodec.Subscribe {
			return newSubscribe(0, mqttcodec.Subscription{Filter: []byte(text), RetainHandling: h})
		}
		c.send(handling("kept", mqttcodec.SendRetained)).expect("SUBACK [0]", "kept=x retain") // [MQTT-3.8.4-4]
		c.send(handling("kept", mqttcodec.SendRetainedIfNew)).expect("SUBACK [0]")             // [MQTT-3.3.1-10]
		c.send(handling("kept/#", mqttcodec.SendRetainedIfNew)).expect("SUBACK [0]", "kept=x retain")
		c.send(handling("+", mqttcodec.DoNotSendRetained)).expect("SUBACK [0]") // [MQTT-3.3.1-11]
	})
}

func TestRetainedMessages(t *testing.T) {
	runWithEachRestart(t, func(t *testing.T, b *fixture, restart func()) {
		p := b.connect("p")
		for _, m := range []*mqttcodec.Publish{
			newPublish("a/1", "old", 1, 0), newPublish("a/1", "new", 0, 0), // [MQTT-3.3.1-5]
			newPublish("a/2", "x", 1, 0), newPublish("a/2", "", 1, 0), // [MQTT-3.3.1-6]
			newPublish("$own/x", "x", 0, 0), withExpiry(newPublish("a/3", "x", 2, 0), 5),
		} {
			p.publishPacket(retain(m))
		}
		p.publish("a/1", "passing", 1) // [MQTT-3.3.1-8]
		restart()
		b.connect("s").send(newSubscribe(5, filter("#", 1))).expect("SUBACK [1]", "a/1=new retain ids=[5]", "a/3=x q1 #1 retain expiry=5 ids=[5]") // [MQTT-4.7.2-1]
		advanceTime(6 * time.Second)
		must.Equal(t, b.bridge().Retained.Len(), 2)
		b.connect("s").subscribe("$own/#", 0, "$own/x=x retain").subscribe("$share/g/#", 0)
	})
}

func retainMany(b *fixture, n int) *client {
	p := b.connect("p")
	p.publishMany(n, 8, func(i int, payload string) *mqttcodec.Publish {
		return retain(newPublish(fmt.Sprintf("r/%06d", i), payload, 1, 0))
	})
	return p
}

func TestRetainedReplayFollowsFlowControl(t *testing.T) {
	runWithBroker(t, func(t *testing.T, b *fixture) {
		const n = 100_000
		p := retainMany(b, n)
		s := b.connect("s").send(newSubscribe(0, filter("r/#", 0)))
		must.Equal(t, b.getSessionInfo("s").Queued, 0)
		must.Equal(t, b.Monitor.MQTT.Sent.Load() < n/4, true)

		// These change while the stream is stalled, well before it gets to them.
		p.publishPacket(retain(newPublish("r/099999", "newer", 1, 0))).publishPacket(retain(newPublish("r/099999", "newest", 1, 0))).publish("r/099998", "live", 0)
		actual := s.consume()
		expectInOrder(t, actual[:n-1], n-1)
		must.Equal(t, fmt.Sprintf("%s %s %s", actual[n-1].Payload, actual[n].Payload, actual[n+1].Payload), "newer newest live")
	})
}

func TestRetainedReplayKeepsBacklogOrder(t *testing.T) {
	runWithBroker(t, func(_ *testing.T, b *fixture) {
		b.connect("s", persistent).subscribe("t", 2).disconnect()
		p := b.connect("p").publishPacket(retain(newPublish("t", "1", 1, 0))).publishPacket(retain(newPublish("t", "2", 2, 0)))
		s := b.sendConnect("s", persistent, withProperty(mqttcodec.ReceiveMaximum, 1)).expect("CONNACK present", "t=1 q1 #1").subscribe("t", 2)
		p.publish("t", "3", 1)
		s.expect().dropConnection()
		b.sendConnect("s", persistent).expect("CONNACK present", "t=1 q1 #1 dup", "t=2 q2 #2", "t=2 q2 #3 retain", "t=3 q1 #4").dropConnection()
		b.sendConnect("s", persistent).expect("CONNACK present", "t=1 q1 #1 dup", "t=2 q2 #2 dup", "t=2 q2 #3 dup retain", "t=3 q1 #4 dup")
	})
}

func TestPendingRetainedReplaySurvivesRestart(t *testing.T) {
	runWithEachRestart(t, func(t *testing.T, b *fixture, restart func()) {
		retainMany(b, 10)
		b.connect("s", persistent, withProperty(mqttcodec.ReceiveMaximum, 1)).subscribe("r/+", 1, "r/000000=00000000 q1 #1 retain")
		restart()
		expectInOrder(t, b.sendConnect("s", persistent).consume(), 10)
		advanceTime(backgroundSyncDelay)
		restart()
		b.sendConnect("s", persistent).expect("CONNACK present")
	})
}

func TestSharedSubscriptionRoundRobin(t *testing.T) {
	runWithBroker(t, func(_ *testing.T, b *fixture) {
		one := b.connect("one").send(newSubscribe(3, filter("$share/g/t", 1))).expect("SUBACK [1]")
		two := b.connect("two", version(mqttcodec.V311)).subscribe("$share/g/t", 0)
		other := b.connect("other").subscribe("$share/h/t", 0).subscribe("t", 0)
		p := b.connect("p").publish("t", "a", 0).publish("t", "b", 1)
		one.expect("t=a ids=[3]")
		two.expect("t=b") // [MQTT-4.8.2-3]
		other.expect("t=a", "t=a", "t=b", "t=b")
		two.send(newSubscribe(0, filter("$share/g", 0))).expect("SUBACK [128]").send(newUnsubscribe("$share/g/t")).expect("UNSUBACK")
		p.publish("t", "c", 1).publish("t", "d", 1)
		one.expect("t=c q1 #1 ids=[3]", "t=d q1 #2 ids=[3]")
	})
}

func TestSharedMessagesGoToConnectedMembers(t *testing.T) {
	runWithBroker(t, func(_ *testing.T, b *fixture) {
		member := func(id string) *client {
			return b.connect(id, persistent, withProperty(mqttcodec.ReceiveMaximum, 2)).subscribe("$share/g/t", 1)
		}
		member("absent").disconnect()
		slow, quick, p := member("slow"), member("quick"), b.connect("p")
		p.publish("t", "a", 1)
		slow.expect("t=a q1 #1")
		for i := range uint16(3) {
			p.publish("t", "b", 1)
			quick.expect(fmt.Sprint("t=b q1 #", i+1)).send(puback(i + 1)).expect()
		}
		slow.expect().dropConnection()
		quick.expect("t=a q1 #4").send(&mqttcodec.Ack{Type: mqttcodec.PUBACK, PacketID: 4, Code: mqttcodec.UnspecifiedError}).disconnect()
		b.sendConnect("slow", persistent).expect("CONNACK present") // [MQTT-4.8.2-6]
	})
}

func TestSharedBacklogGoesToFirstReconnectedMember(t *testing.T) {
	runWithEachRestart(t, func(t *testing.T, b *fixture, restart func()) {
		b.connect("one", persistent).subscribe("$share/g/t", 1).disconnect()
		b.connect("two", persistent).subscribe("$share/g/t", 1).disconnect()
		b.connect("p").publish("t", "dropped", 0).publishMany(3000, 1, func(_ int, payload string) *mqttcodec.Publish { return newPublish("t", payload, 1, 0) })
		restart()
		expectInOrder(t, b.sendConnect("two", persistent).consume(), 3000)
		b.sendConnect("one", persistent).expect("CONNACK present")
	})
}

func TestSharedQoS2StaysWithItsMember(t *testing.T) { // [MQTT-4.8.2-4] [MQTT-4.8.2-5]
	runWithEachRestart(t, func(_ *testing.T, b *fixture, restart func()) {
		one := b.connect("one", persistent).send(newSubscribe(3, filter("$share/g/t", 2))).expect("SUBACK [2]")
		two := b.connect("two", persistent).subscribe("$share/g/t", 2)
		b.connect("p").publish("t", "a", 2)
		one.expect("t=a q2 #1 ids=[3]").dropConnection()
		two.expect()
		restart()
		b.sendConnect("two", persistent).expect("CONNACK present")
		b.sendConnect("one", persistent).expect("CONNACK present", "t=a q2 #1 dup ids=[3]")
	})
}
