package mqtt

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/wrenmq/wrenmq/internal/auth"
	"github.com/wrenmq/wrenmq/internal/codec/mqttcodec"
	"github.com/wrenmq/wrenmq/internal/message"
	"github.com/wrenmq/wrenmq/internal/monitor"
	"github.com/wrenmq/wrenmq/internal/must"
)

func TestDeliveryBetweenAllVersions(t *testing.T) {
	runWithBroker(t, func(_ *testing.T, b *fixture) {
		for _, from := range versions {
			for _, to := range versions {
				sub := b.connect(strings.Repeat("a long id ", 10), version(to)).subscribe("a/+", 2)
				p := b.connect("p", version(from)).publish("a/0", "x", 0).publish("a/1", "y", 1).publish("a/2", "z", 2)
				sub.expect("a/0=x", "a/1=y q1 #1", "a/2=z q2 #2").send(puback(1), pubrec(2)).expect("PUBREL #2")
				sub.send(pubcomp(2), ping).expect("PINGRESP").disconnect()
				p.disconnect()
			}
		}
	})
}

func TestInvalidFirstPackets(t *testing.T) {
	runWithBroker(t, func(t *testing.T, b *fixture) {
		b.dial().send(ping).expect("closed")                                                                       // [MQTT-3.1.0-1]
		b.dial().write([]byte{0x10, 0xFF, 0xFF, 0x7F}).expect("closed")                                            // too large, before its body
		b.sendConnect("", version(mqttcodec.V311), resume).expect("CONNACK client identifier not valid", "closed") // 3.1.1 [MQTT-3.1.3-8]
		b.sendConnect(strings.Repeat("x", maxClientIDBytes+1)).expect("CONNACK client identifier not valid", "closed")
		b.sendConnect("a", version(6)).expect("CONNACK unsupported protocol version", "closed") // [MQTT-3.1.2-2]
		b.sendConnect("a", func(c *mqttcodec.Connect) { c.Properties.AddBytes(mqttcodec.AuthenticationMethod, []byte("SCRAM")) }).
			expect("CONNACK bad authentication method", "closed") // [MQTT-4.12.0-1]
		b.connect("a").write(connectPacket("a").Append(nil)).expect("DISCONNECT protocol error", "closed") // [MQTT-3.1.0-2]
		b.connect("a").send(&mqttcodec.Connack{}).expect("DISCONNECT protocol error", "closed")
		b.connect("a").write([]byte{0x36, 0}).expect("DISCONNECT malformed packet", "closed")
		b.connect("a", version(mqttcodec.V311)).write([]byte{0x36, 0}).expect("closed")
		must.Equal(t, b.CountRefusals(monitor.RefusedProtocol), 9)
		must.Equal(t, b.CountRefusals(monitor.RefusedLimit), 1)

		idle := b.dial()
		advanceTime(29 * time.Second)
		idle.expect()
		advanceTime(2 * time.Second)
		idle.expect("closed")
	})
}

func TestPacketsPipelinedAfterConnect(t *testing.T) {
	runWithBroker(t, func(_ *testing.T, b *fixture) {
		b.addUser("u")
		b.addUser("v")
		sub := b.connect("sub", asUser("u")).subscribe("t", 0)
		opening := func(o connectOption) []byte {
			return newPublish("t", "x", 1, 1).Append(connectPacket("a", o).Append(nil), mqttcodec.V5)
		}
		b.dial().write(opening(login("v", "wrong"))).expect("CONNACK bad user name or password", "closed")
		sub.expect() // [MQTT-3.1.4-6]
		c := b.dial()
		for _, one := range opening(asUser("v")) {
			c.write([]byte{one}).readAvailable()
		}
		c.send(ping).expect("CONNACK", "PUBACK #1", "PINGRESP")
		sub.expect("t=x")
	})
}

func TestAssignedClientID(t *testing.T) { // [MQTT-3.1.3-7] [MQTT-3.2.2-16]
	runWithBroker(t, func(t *testing.T, b *fixture) {
		first := b.connect("", persistent)
		b.connect("", version(mqttcodec.V311))
		id, _ := first.connack.Properties.Bytes(mqttcodec.AssignedClientIdentifier)
		must.Equal(t, len(b.clientIDs()), 2)
		b.sendConnect(string(id), persistent).expect("CONNACK present")
	})
}

func TestKeepAlive(t *testing.T) { // [MQTT-3.1.2-22]
	runWithOptions(t, Options{MaxKeepAlive: 20 * time.Second}, func(t *testing.T, b *fixture) {
		observer := b.connect("watcher", version(mqttcodec.V311)).subscribe("gone", 0)
		c, capped := b.connect("c", keepAlive(10), will("gone", "c", 0)), b.connect("capped")
		imposed, _ := capped.connack.Properties.Uint(mqttcodec.ServerKeepAlive)
		must.Equal(t, imposed, 20)
		advanceTime(14 * time.Second)
		c.send(ping).expect("PINGRESP")
		advanceTime(14900 * time.Millisecond)
		c.expect()
		capped.expect()
		advanceTime(1200 * time.Millisecond)
		c.expect("DISCONNECT keep alive timeout", "closed")
		capped.expect("DISCONNECT keep alive timeout", "closed")
		observer.expect("gone=c") // with no keep-alive, it stays
	})
}

func TestSessionLifetime(t *testing.T) {
	runWithBroker(t, func(t *testing.T, b *fixture) {
		brief := withProperty(mqttcodec.SessionExpiryInterval, 10)
		leave := func(c *client, expiry uint32) *client {
			var p mqttcodec.Disconnect
			p.Properties.AddUint(mqttcodec.SessionExpiryInterval, expiry)
			return c.send(&p)
		}
		b.connect("a", resume, brief).disconnect() // [MQTT-3.1.2-6]
		advanceTime(9 * time.Second)
		b.sendConnect("a", resume, brief).expect("CONNACK present").disconnect() // [MQTT-3.2.2-3]
		advanceTime(10 * time.Second)
		must.Equal(t, b.clientIDs(), []string{}) // [MQTT-4.1.0-2]

		b.connect("a", persistent).subscribe("t", 1).disconnect()
		b.connect("a").publish("t", "x", 1).disconnect() // [MQTT-3.1.2-4] [MQTT-3.2.2-2]
		leave(b.connect("a", persistent), 0).expect("closed")
		must.Equal(t, b.clientIDs(), []string{})
		leave(b.connect("a"), 5).expect("DISCONNECT protocol error", "closed")

		// A session that is resumed without an expiry ends with that connection.
		b.connect("a", persistent).subscribe("t", 1).disconnect()
		b.connect("p").publish("t", "x", 1)
		b.sendConnect("a", resume).expect("CONNACK present", "t=x q1 #1")
		b.crash()
		must.Equal(t, b.clientIDs(), []string{})
	})
}

func TestSessionExpiryContinuesAcrossRestarts(t *testing.T) {
	runWithEachRestart(t, func(t *testing.T, b *fixture, restart func()) {
		b.connect("a", withProperty(mqttcodec.SessionExpiryInterval, 10)).disconnect()
		advanceTime(6 * time.Second)
		restart()
		must.Equal(t, b.getSessionInfo("a").DisconnectReason, "disconnected")
		advanceTime(5 * time.Second)
		must.Equal(t, b.clientIDs(), []string{})
	})
}

func TestTakeoverOrdering(t *testing.T) { // [MQTT-3.1.4-3]
	runWithBroker(t, func(t *testing.T, b *fixture) {
		observer := b.connect("watcher").subscribe("status", 0)
		opening := retain(newPublish("status", "online", 0, 0)).Append(connectPacket("d", will("status", "offline", 0)).Append(nil), mqttcodec.V5)
		old := b.dial().write(opening).expect("CONNACK")
		observer.expect("status=online")
		for range 20 {
			next := b.dial().write(opening).expect("CONNACK")
			old.expect("DISCONNECT session taken over", "closed").send(newPublish("status", "stale", 0, 0))
			observer.expect("status=offline", "status=online")
			old = next
		}

		var competitors []*client
		for range 10 {
			competitors = append(competitors, b.sendConnect("contested", persistent))
		}
		open := 0
		for _, c := range competitors {
			c.read()
			if !c.closed {
				open++
			}
		}
		must.Equal(t, open, 1)
	})
}

func TestShutdownSendsDisconnect(t *testing.T) {
	runWithBroker(t, func(_ *testing.T, b *fixture) {
		v5Client, old := b.connect("a"), b.connect("b", version(mqttcodec.V311))
		b.restart()
		v5Client.expect("DISCONNECT server shutting down", "closed")
		old.expect("closed")
	})
}

func TestWills(t *testing.T) {
	runWithBroker(t, func(t *testing.T, b *fixture) {
		observer := b.connect("watcher").subscribe("w", 0)
		b.connect("a", will("w", "normal", 0)).disconnect() // [MQTT-3.14.4-3]
		b.connect("a", will("w", "asked", 0)).send(&mqttcodec.Disconnect{Code: mqttcodec.DisconnectWithWill}).expect("closed")
		b.connect("a", will("w", "no session", 30)).dropConnection()
		observer.expect("w=asked", "w=no session") // [MQTT-3.1.2-8]

		b.connect("a", persistent, will("w", "came back", 5)).dropConnection()
		advanceTime(4 * time.Second)
		b.sendConnect("a", persistent, will("w", "delayed", 5)).expect("CONNACK present").dropConnection() // [MQTT-3.1.3-9]
		advanceTime(4 * time.Second)
		observer.expect()
		advanceTime(time.Second)
		observer.expect("w=delayed")

		b.connect("a", withProperty(mqttcodec.SessionExpiryInterval, 2), will("w", "expired", 30)).dropConnection()
		advanceTime(2 * time.Second)
		observer.expect("w=expired")
		b.connect("a", persistent, will("w", "wiped", 30)).dropConnection()
		b.connect("a", will("w", "kept", 0), func(c *mqttcodec.Connect) {
			c.Will.Retain, c.Will.HasMessageExpiry, c.Will.MessageExpiry = true, true, 7
			c.Will.Properties.AddBytes(mqttcodec.ContentType, []byte("text"))
		})
		observer.expect("w=wiped")
		advanceTime(10 * time.Second)
		b.connect("a")
		observer.expect("w=kept expiry=7")
		kind, _ := observer.publishes[len(observer.publishes)-1].Properties.Bytes(mqttcodec.ContentType)
		must.Equal(t, string(kind), "text")
		b.connect("late").subscribe("w", 1, "w=kept q1 #1 retain expiry=7") // [MQTT-3.1.2-15]
	})
}

func TestWillsSurviveRestart(t *testing.T) {
	runWithEachRestart(t, func(t *testing.T, b *fixture, restart func()) {
		b.connect("minute", will("w", "minute", 0))
		b.connect("keeper", keepAlive(44), will("w", "keep-alive", 0))
		b.connect("delay", persistent, will("w", "delay", 70))
		b.connect("back", will("w", "back", 0))
		b.connect("left", will("w", "left", 0)).disconnect()
		advanceTime(backgroundSyncDelay)
		restart()
		observer := b.connect("watcher").subscribe("w", 0)
		b.connect("back")
		advanceTime(59 * time.Second)
		observer.expect()
		for _, next := range []string{"minute", "keep-alive", "delay"} {
			advanceTime(4500 * time.Millisecond)
			observer.expect("w=" + next)
		}
		advanceTime(backgroundSyncDelay)
		restart()
		must.Equal(t, b.clientIDs(), []string{"delay"})
		must.Equal(t, b.getSessionInfo("delay").HasWill, false) // [MQTT-3.1.2-10]
	})
}

func TestManagement(t *testing.T) {
	runWithBroker(t, func(t *testing.T, b *fixture) {
		sessions := b.bridge().Sessions
		c := b.connect("a", persistent).subscribe("t/#", 1).subscribe("$share/g/t/+", 0)
		must.Equal(t, b.getSessionInfo("a").Peer.Version, "5.0")
		b.dialAMQP("guest").bind("q", "t.*", nil)
		explanation := must.Get(b.bridge().Explain(&message.Message{Topic: []byte("t/1")}, auth.Operator()))
		must.Equal(t, fmt.Sprint(explanation.Subscriptions, explanation.Queues[0]), "[{a t/#} { $share/g/t/+}]q")

		must.Equal(t, sessions.Kick("a"), true)
		c.expect("DISCONNECT administrative action", "closed")
		p := b.connect("p").publish("t", "abc", 1)
		info := b.getSessionInfo("a")
		must.Equal(t, fmt.Sprint(info.Queued, info.QueuedBytes, len(info.Subscriptions), info.LastAddress), "1 3 2 127.0.0.1:50000")
		must.Equal(t, info.DisconnectReason, "closed by an operator")
		must.Equal(t, len(sessions.Groups()), 1)

		must.Equal(t, sessions.DiscardAbandonedBacklog("a", info.OfflineSince), false)
		must.Equal(t, sessions.DiscardAbandonedBacklog("p", info.OfflineSince+1), false)
		must.Equal(t, sessions.DiscardAbandonedBacklog("a", info.OfflineSince+1), true)
		must.Equal(t, b.countDrops(monitor.DropAbandoned), 1)
		must.Equal(t, len(b.getSessionInfo("a").Subscriptions), 2)
		sessions.Delete("a")
		_, existed := sessions.Delete("p")
		must.Equal(t, existed, true)
		p.expect("DISCONNECT administrative action", "closed")
		b.restart()
		must.Equal(t, b.clientIDs(), []string{})
		must.Equal(t, len(b.bridge().Sessions.Groups()), 0)
	})
}

func TestDiscardedBacklogKeepsSessionAndReleasesPacketIDs(t *testing.T) {
	runWithEachRestart(t, func(t *testing.T, b *fixture, restart func()) {
		c := b.connect("c", persistent).subscribe("t", 2)
		p := b.connect("p").publish("t", "sent", 2)
		c.expect("t=sent q2 #1").dropConnection()
		p.publish("t", "queued", 1).publish("t", "queued", 2)
		must.Equal(t, b.bridge().Sessions.DiscardAbandonedBacklog("c", b.getSessionInfo("c").OfflineSince+1), true)
		must.Equal(t, b.countDrops(monitor.DropAbandoned), 3)
		p.publish("t", "later", 1)
		restart()
		c = b.sendConnect("c", persistent)
		must.Equal(t, c.read()[:2], []string{"CONNACK present", "PUBREL #1"})
		must.Equal(t, len(c.publishes), 1)
		must.Equal(t, string(c.publishes[0].Payload), "later")
	})
}
