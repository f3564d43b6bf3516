package mqtt

import (
	"net/netip"
	"testing"
	"time"

	"github.com/golang-jwt/jwt/v5"
	amqp091 "github.com/rabbitmq/amqp091-go"

	"github.com/wrenmq/wrenmq/internal/auth"
	"github.com/wrenmq/wrenmq/internal/codec/mqttcodec"
	"github.com/wrenmq/wrenmq/internal/monitor"
	"github.com/wrenmq/wrenmq/internal/must"
)

func (b *fixture) setRules(user string, rules ...auth.Rule) {
	must.Do(b.Users.UpdateUser(user, func(a *auth.Account) error {
		a.Rules = rules
		return nil
	}))
}

func TestLogins(t *testing.T) {
	runWithBroker(t, func(t *testing.T, b *fixture) {
		remote := b.dial()
		remote.conn = b.mqtt.DialFrom(netip.MustParseAddrPort("192.0.2.1:1"))
		remote.write(connectPacket("r").Append(nil)).expect("CONNACK not authorized", "closed")
		setupClient := b.connect("trial", persistent).subscribe("t", 1)

		b.addUser("u")
		setupClient.expect("DISCONNECT not authorized", "closed")
		b.sendConnect("a").expect("CONNACK not authorized", "closed")
		wrong := b.sendConnect("a", login("u", "x")).expect("CONNACK bad user name or password", "closed")
		must.Equal(t, b.sendConnect("a", asUser("nobody")).expect("CONNACK bad user name or password", "closed").reason, wrong.reason)
		must.Equal(t, b.CountRefusals(monitor.RefusedLogin), 4)

		adopted := b.sendConnect("trial", persistent, asUser("u")).expect("CONNACK present")
		must.Do(b.Users.UpdateUser("u", func(a *auth.Account) (err error) {
			a.PasswordHash, err = auth.HashPassword("new")
			return err
		}))
		adopted.expect("DISCONNECT not authorized", "closed")

		b.listener.AnonymousUser = "u"
		b.restart()
		b.sendConnect("trial", persistent).expect("CONNACK present")
	})
}

func TestTokenExpiry(t *testing.T) {
	runWithBroker(t, func(_ *testing.T, b *fixture) {
		key := []byte("0123456789abcdef0123456789abcdef")
		b.jwt = must.Get(auth.NewJWTWithOptions(auth.JWTOptions{Algorithm: "HS256", Keys: [][]byte{key}}))
		b.restart()
		b.addUser("u")
		claims := jwt.RegisteredClaims{Subject: "u", ExpiresAt: jwt.NewNumericDate(time.Now().Add(10 * time.Second))}
		c := b.connect("c", login("", must.Get(jwt.NewWithClaims(jwt.SigningMethodHS256, claims).SignedString(key))))
		advanceTime(8 * time.Second)
		c.send(ping).expect("PINGRESP")
		advanceTime(3 * time.Second)
		c.expect("DISCONNECT maximum connect time", "closed")
	})
}

func TestVirtualHosts(t *testing.T) {
	runWithBroker(t, func(t *testing.T, b *fixture) {
		b.addUser("u")
		b.addUser("other:mac")
		b.addUser("local", allow(auth.ReadWrite, "#"))
		_, _, err := b.vhosts.AddVHost("other")
		must.Do(err)
		there := b.connect("c", persistent, login("other:u", "u")).subscribe("t", 1)
		here := b.connect("c", asUser("other:mac")).subscribe("t", 0)
		b.sendConnect("d", login("other:local", "local")).expect("CONNACK not authorized", "closed")
		b.connect("p", login("other:u", "u")).publishPacket(retain(newPublish("t", "x", 1, 0)))
		there.expect("t=x q1 #1")
		here.expect()

		must.Get(b.vhosts.DeleteVHost("other"))
		there.expect("DISCONNECT administrative action", "closed")
		b.restart()
		must.Equal(t, b.server.Get("other") == nil, true)
	})
}

func TestSessionRejectsOtherUser(t *testing.T) {
	runWithEachRestart(t, func(_ *testing.T, b *fixture, restart func()) {
		b.addUser("owner")
		b.addUser("thief")
		owner := b.connect("c", persistent, asUser("owner")).subscribe("t", 1)
		b.sendConnect("c", persistent, asUser("thief")).expect("CONNACK not authorized", "closed")
		b.connect("p", asUser("owner")).publish("t", "secret", 1)
		owner.expect("t=secret q1 #1")
		restart()
		b.sendConnect("c", asUser("thief")).expect("CONNACK not authorized", "closed")
		must.Do(b.Users.DeleteUser("owner"))
		b.connect("c", persistent, asUser("thief"))
	})
}

func TestWritePermission(t *testing.T) {
	runWithBroker(t, func(t *testing.T, b *fixture) {
		b.addUser("admin")
		b.addUser("d", allow(auth.Write, "site/#"), deny(auth.Write, "site/admin/#"))
		s, backend := b.connect("s", asUser("admin")).subscribe("#", 0), b.dialAMQP("admin")
		backend.bind("q", "#", nil)

		c := b.connect("c", asUser("d")).send(retain(newPublish("x", "", 0, 0)), newPublish("x", "", 1, 1), newPublish("x", "", 2, 2))
		must.Equal(t, c.expect("PUBACK #1 not authorized", "PUBREC #2 not authorized").reason, `may not publish to "x"`)
		c.send(newPublish("site/a", "1", 2, 2)).expect("PUBREC #2") // [MQTT-4.3.3-9]
		c.send(newPublish("site/admin.reboot", "2", 1, 1)).expect("PUBACK #1 not authorized")
		s.expect("site/a=1")
		must.Equal(t, backend.drainKeysAndBodies("q"), []string{"site.a=1"})

		withoutReasons := b.connect("c", asUser("d"), withProperty(mqttcodec.RequestProblemInformation, 0)).send(newPublish("x", "", 1, 1))
		must.Equal(t, withoutReasons.expect("PUBACK #1 not authorized").reason, "") // [MQTT-3.1.2-29]
		b.connect("a", asUser("admin")).send(newPublish("$SYS/x", "", 1, 1), newPublish("$SYS.x", "", 1, 2)).expect("PUBACK #1 not authorized", "PUBACK #2 not authorized")

		b.sendConnect("c", asUser("d"), will("x", "forbidden", 0)).expect("CONNACK not authorized", "closed")
		b.sendConnect("c", login("d", "x"), will("site/w", "refused", 0)).expect("CONNACK bad user name or password", "closed")
		c = b.connect("c", asUser("d"), will("site/w", "revoked", 0))
		b.setRules("d", allow(auth.Write, "elsewhere"))
		c.send(newPublish("site/a", "", 1, 1)).expect("PUBACK #1 not authorized").dropConnection()
		s.expect()
	})
}

func TestReadPermissionOnEveryPath(t *testing.T) {
	runWithBroker(t, func(t *testing.T, b *fixture) {
		b.addUser("admin")
		b.addUser("d", allow(auth.Read, "a/#"))
		b.connect("away", persistent, asUser("d")).subscribe("a/#", 1).disconnect()
		p := b.connect("p", asUser("admin")).publishPacket(retain(newPublish("a/secret/x", "1", 1, 0))).publishPacket(retain(newPublish("a/open", "2", 1, 0)))
		b.setRules("d", allow(auth.Read, "a/#"), deny(auth.Read, "a/secret/#"))
		b.sendConnect("away", persistent, asUser("d")).expect("CONNACK present", "a/open=2 q1 #2").send(puback(2)).disconnect()

		c := b.connect("c", asUser("d")).subscribe("#", 0, "a/open=2 retain").subscribe("a/secret.x", 0)
		c.send(newSubscribe(0, filter("b", 0), filter("$share/g/a/secret/+", 0))).expect("SUBACK [135 135]")
		member := b.connect("member", asUser("d")).subscribe("$share/g/a/#", 1)
		p.publish("a/secret/x", "3", 1).publish("b", "4", 0)
		b.dialAMQP("admin").publish("a.secret.x", amqp091.Publishing{})
		c.expect()
		trusted := b.connect("trusted", asUser("admin"), withProperty(mqttcodec.ReceiveMaximum, 1)).subscribe("$share/g/a/#", 1)
		p.publish("a/secret/x", "5", 1).publish("a/secret/x", "6", 1)
		trusted.expect("a/secret/x=5 q1 #1").send(puback(1)).expect("a/secret/x=6 q1 #2")
		member.expect()
		must.Equal(t, b.countDrops(monitor.DropForbidden), 9)
	})
}

func TestPermissionChangeInvalidatesCache(t *testing.T) {
	runWithBroker(t, func(_ *testing.T, b *fixture) {
		b.connect("adopted", persistent).subscribe("a/+", 0).send(newPublish("a/x", "0", 0, 0)).expect("a/x=0").disconnect()
		b.addUser("d", allow(auth.Read, "a/y"))
		b.addUser("p", allow(auth.Write, "a/#"))
		adopted, p := b.sendConnect("adopted", persistent, asUser("d")).expect("CONNACK present"), b.connect("p", asUser("p"))
		p.publish("a/x", "1", 1)
		adopted.expect()

		b.setRules("d", allow(auth.Read, "a/#"))
		broad := b.connect("broad", asUser("d")).subscribe("#", 0)
		p.publish("a/x", "2", 1)
		b.setRules("d", allow(auth.Read, "a/#"), deny(auth.Read, "+/x"))
		p.publish("a/x", "3", 1).publish("a/y", "4", 1)
		adopted.expect("a/x=2", "a/y=4")
		broad.expect("a/x=2", "a/y=4")

		b.setRules("p", allow(auth.Write, "b"))
		p.send(newPublish("a/y", "5", 1, 9)).expect("PUBACK #9 not authorized")
	})
}

func TestForbiddenMQTT3PublishIsAcknowledgedAndCounted(t *testing.T) {
	runWithBroker(t, func(t *testing.T, b *fixture) {
		b.addUser("admin")
		b.addUser("d", allow(auth.Write, "site/#"))
		subscriber := b.connect("s", asUser("admin")).subscribe("#", 0)
		c := b.connect("c", asUser("d"), persistent, version(mqttcodec.V311), will("site/status", "offline", 0))
		c.publish("x", "0", 0).publish("x", "1", 1).publish("x", "2", 2).publish("site/a", "3", 1)
		subscriber.expect("site/a=3")
		must.Equal(t, b.countDrops(monitor.DropForbidden), 3)
		must.Equal(t, b.CountRefusals(monitor.RefusedPermission), 3)
	})
}

func TestUserPreemptsClientIDThatIsItsName(t *testing.T) {
	for _, state := range []string{"connected", "offline", "restarted"} {
		t.Run(state, func(t *testing.T) {
			runWithBroker(t, func(t *testing.T, b *fixture) {
				b.addUser("s7")
				b.addUser("s8")
				willDelay := map[string]uint32{"offline": 30}[state]
				other := b.connect("s8", persistent, asUser("s7"), will("status", "offline", willDelay)).subscribe("t", 1)
				b.connect("p", asUser("s7")).publish("t", "private", 1)
				other.expect("t=private q1 #1")
				switch state {
				case "offline":
					other.dropConnection()
				case "restarted":
					b.restart()
				}
				observer := b.connect("observer", asUser("s7")).subscribe("status", 0)
				owner := b.connect("s8", persistent, asUser("s8"))
				if state == "connected" {
					other.expect("DISCONNECT session taken over", "closed")
				}
				b.sendConnect("s8", persistent, asUser("s7")).expect("CONNACK not authorized", "closed")
				observer.publish("t", "later", 1)
				advanceTime(2 * time.Minute)
				owner.expect()
				observer.expect()
				must.Equal(t, b.countDrops(monitor.DropSessionEnded), 1)
				b.crash()
				must.Equal(t, b.getSessionInfo("s8").HasWill, false)
				b.sendConnect("s8", persistent, asUser("s8")).expect("CONNACK present")
			})
		})
	}
}

func TestDeletingUserEndsItsSessions(t *testing.T) {
	runWithBroker(t, func(t *testing.T, b *fixture) {
		b.addUser("admin")
		b.addUser("u")
		b.connect("offline", persistent, asUser("u")).subscribe("t", 1).disconnect()
		b.connect("online", persistent, asUser("u")).subscribe("t", 1)
		must.NoError(t, b.Users.DeleteUser("u"))
		advanceTime(time.Second)
		must.Equal(t, b.clientIDs(), []string{})
	})
}

func TestSharedMessageThatConnectedMembersRefuseWaitsForOfflineMember(t *testing.T) {
	runWithEachRestart(t, func(t *testing.T, b *fixture, restart func()) {
		b.addUser("admin")
		b.addUser("d", allow(auth.Read, "a/public"))
		b.connect("backend", persistent, asUser("admin")).subscribe("$share/g/a/#", 1).disconnect()
		b.connect("offline", persistent, asUser("d")).subscribe("$share/g/a/#", 1).disconnect()
		online := b.connect("online", asUser("d")).subscribe("$share/g/a/#", 1)
		b.connect("p", asUser("admin")).publish("a/secret", "1", 1).publish("a/public", "2", 1)
		online.expect("a/public=2 q1 #2").send(puback(2))
		must.Equal(t, b.countDrops(monitor.DropForbidden), 0)
		advanceTime(backgroundSyncDelay)
		restart()
		backend := b.sendConnect("backend", persistent, asUser("admin"))
		backend.read()
		must.Equal(t, len(backend.publishes), 1)
		must.Equal(t, string(backend.publishes[0].Topic), "a/secret")
	})
}
