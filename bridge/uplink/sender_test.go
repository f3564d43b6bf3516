package uplink_test

import (
	"strings"
	"testing"
	"time"

	"github.com/eclipse/paho.golang/paho"
	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/wrenmq/wrenmq/bridge/uplink"
	"github.com/wrenmq/wrenmq/internal/auth"
	"github.com/wrenmq/wrenmq/internal/must"
	"github.com/wrenmq/wrenmq/server/config"
)

func TestBacklogSurvivesACrashAndDrainsInOrder(t *testing.T) {
	forEachProtocol(t, func(t *testing.T, p config.Protocol) {
		central := startNode(t)
		backend, site := central.connectBackend(nil, "#"), startSite(central, p)
		site.cutLink()
		site.connectDevice("d").publishSequence("up/a", 0, 3000)
		site.Kill()
		site.Restart()
		s := site.waitForStatus("reporting an age", func(s uplink.Status) bool { return s.OldestSeconds > 0 && s.LastError != "" })
		must.Equal(t, s.Backlog, 3000)
		site.proxy.Restore()
		backend.expectSequence("up.a", 0, 3000)
		s = site.waitUntilDrained()
		must.Equal(t, [3]float64{float64(s.BacklogBytes), s.OldestSeconds, float64(s.Sent)}, [3]float64{0, 0, 3000})
	})
}

func TestBrokenLinksLoseNothingAndDuplicatesKeepMessageID(t *testing.T) {
	forEachProtocol(t, func(t *testing.T, p config.Protocol) {
		central := startNode(t)
		backend := central.connectBackend(nil, "#")
		site := startSite(central, p, func(u *config.Uplink) { u.Window, u.KeepAlive.Duration = 64, time.Second })
		site.cutLink()
		site.connectDevice("d").publishSequence("up/a", 0, 6000)
		site.proxy.Restore()
		backend.expectSequence("up.a", 0, 500)
		site.proxy.Cut()
		site.proxy.Restore()
		backend.expectSequence("up.a", 500, 1500)
		site.Kill()
		site.Restart()
		backend.expectSequence("up.a", 1500, 2500)
		site.waitForState(uplink.Connected)
		site.proxy.BlackHole()
		site.proxy.Restore()
		site.connectDevice("d").publishSequence("up/a", 6000, 6100)
		backend.expectSequence("up.a", 2500, 6100)
		if s := site.waitUntilDrained(); !strings.Contains(s.LastError, "silent") {
			t.Errorf("the last error is %q", s.LastError)
		}
	})
}

func TestAMQPMessagesGetAStableID(t *testing.T) {
	forEachProtocol(t, func(t *testing.T, p config.Protocol) {
		central := startNode(t)
		backend, site := central.connectBackend(nil, "#"), startSite(central, p)
		site.cutLink()
		local := site.connectBackend(nil)
		local.publish("up.a", amqp.Publishing{Body: []byte("1")})
		local.publish("up.a", amqp.Publishing{Body: []byte("2")})
		// The upstream takes them twice, from two copies of the data directory.
		site.Stop()
		copiedDirectory := site.copyDataDirectory()
		site.proxy.Restore()
		site.Restart()
		first, second := backend.receiveDelivery(), backend.receiveDelivery()
		if first.MessageId == "" || first.MessageId == second.MessageId {
			t.Fatalf("the ids are %q and %q", first.MessageId, second.MessageId)
		}
		site.Stop()
		site.Settings.DataDir = copiedDirectory
		site.Restart()
		must.Equal(t, backend.receiveDelivery().MessageId+backend.receiveDelivery().MessageId, first.MessageId+second.MessageId)
	})
}

func TestFailsOverToTheNextURL(t *testing.T) {
	forEachProtocol(t, func(t *testing.T, p config.Protocol) {
		central := startNode(t)
		backend := central.connectBackend(nil, "#")
		site := startSite(central, p, func(u *config.Uplink) { u.URLs = append(u.URLs, central.URL(p)) })
		must.Equal(t, site.waitForState(uplink.Connected).URL, site.Settings.Uplinks[0].URLs[0])
		site.proxy.Cut()
		site.connectDevice("d").publish("up/a", "1")
		backend.expectMessage("up.a", "1")
		must.Equal(t, site.waitUntilDrained().URL, central.URL(p))
	})
}

func TestFullUpstreamLosesNothing(t *testing.T) {
	forEachProtocol(t, func(t *testing.T, p config.Protocol) {
		central := startNode(t)
		backend := central.connectBackend(amqp.Table{"x-max-length": 50, "x-overflow": "reject-publish"}, "#")
		site := startSite(central, p)
		site.connectDevice("d").publishSequence("up/a", 0, 80)
		s := site.waitForStatus("stalled", func(s uplink.Status) bool { return s.State == uplink.Stalled && s.Sent == 50 && s.Backlog == 30 })
		if !strings.Contains(s.LastError, "full") {
			t.Errorf("the last error is %q", s.LastError)
		}
		// Capacity freed while the rest of the window is in flight would reorder it. A retry
		// comes only after all of it was answered.
		site.waitForStatus("retrying", func(now uplink.Status) bool { return now.LastErrorAt.Sub(s.LastErrorAt) > 250*time.Millisecond })
		backend.expectSequence("up.a", 0, 80)
		site.waitForState(uplink.Connected)
	})
}

func TestUnroutableTopicWaitsWhileOthersFlow(t *testing.T) {
	forEachProtocol(t, func(t *testing.T, p config.Protocol) {
		central := startNode(t)
		backend, site := central.connectBackend(nil, "up.b"), startSite(central, p)
		d := site.connectDevice("d")
		d.publishSequence("up/a", 0, 300)
		d.publish("up/b", "1")
		backend.expectMessage("up.b", "1")
		site.waitForStatus("stalled", func(s uplink.Status) bool {
			return s.State == uplink.Stalled && s.Backlog == 300 && strings.Contains(s.LastError, `"up/a"`)
		})
		backend.bindKeys("up.a")
		d.publishSequence("up/a", 300, 400)
		backend.expectSequence("up.a", 0, 400)
		site.waitForStatus("connected and empty", func(s uplink.Status) bool { return s.State == uplink.Connected && s.Backlog+s.Parked == 0 })
	})
}

// unroutableCount exceeds the capacity of the retry buffer.
const unroutableCount = 17000

func TestFullRetryBufferIsParkedOnlyIfOtherTopicsAreRoutable(t *testing.T) {
	t.Parallel()
	central := startNode(t)
	backend, site := central.connectBackend(nil), startSite(central, config.AMQP)
	d := site.connectDevice("d")
	d.publishSequence("up/a", 0, unroutableCount)
	site.waitForState(uplink.Stalled)
	backend.bindKeys("up.a")
	backend.expectSequence("up.a", 0, unroutableCount)

	d.publish("up/nowhere", "first")
	site.waitForStatus("stalled", func(s uplink.Status) bool { return s.State == uplink.Stalled && s.Backlog == 1 })
	d.publish("up/a", "passes")
	d.publishSequence("up/nowhere", 0, unroutableCount)
	d.publish("up/a", "last")
	backend.expectMessage("up.a", "passes")
	backend.expectMessage("up.a", "last")
	site.waitForStatus("parking", func(s uplink.Status) bool { return s.Parked > 0 && s.Parked+s.Backlog == unroutableCount+1 })
}

func TestRoutableTopicIsDeliveredBehindFullRetryBuffer(t *testing.T) {
	forEachProtocol(t, func(t *testing.T, p config.Protocol) {
		central := startNode(t, func(c *config.Config) { c.Limits.MaxMessageSize = 1000 })
		backend, site := central.connectBackend(nil, "up.b"), startSite(central, p)
		site.cutLink()
		d := site.connectDevice("d")
		d.publishSequence("up/nowhere", 0, unroutableCount)
		d.publish("up/elsewhere", "1")
		d.publish("up/large", strings.Repeat("x", 2000))
		d.publish("up/else", "1")
		d.publishSequence("up/b", 0, 3)
		site.proxy.Restore()
		for _, body := range []string{"0", "1", "2"} {
			must.Equal(t, string(backend.receiveDelivery().Body), body)
		}
		site.waitForStatus("past the held messages", func(s uplink.Status) bool { return s.Sent == 3 && s.Parked+s.Backlog == unroutableCount+3 })
	})
}

func TestMessageThatClosesChannelIsIsolatedBehindUnroutableMessages(t *testing.T) {
	t.Parallel()
	central := startNode(t, func(c *config.Config) { c.Limits.MaxMessageSize = 1000 })
	backend, site := central.connectBackend(nil, "up.b"), startSite(central, config.AMQP)
	site.cutLink()
	d := site.connectDevice("d")
	d.publish("up/nowhere", "1")
	d.publish("up/b", strings.Repeat("x", 2000), "last")
	site.proxy.Restore()
	backend.expectMessage("up.b", "last")
	site.waitForStatus("past the rejected message", func(s uplink.Status) bool { return s.Parked == 1 && s.Backlog == 1 })
}

func TestRejectedMessagesAreParked(t *testing.T) {
	forEachProtocol(t, func(t *testing.T, p config.Protocol) {
		central := startNode(t, func(c *config.Config) { c.Limits.MaxMessageSize = 1000 })
		deny := auth.Rule{VHost: "/", Deny: true, Access: auth.Write, Filter: "up/secret"}
		central.addUser(auth.Account{Name: "site", Rights: auth.Rights{Permissions: allRights.Permissions, Rules: []auth.Rule{deny}}})
		backend := central.connectBackend(nil, "#")
		site := startSite(central, p, func(u *config.Uplink) { u.Username, u.Password = "site", password })
		site.cutLink()
		d := site.connectDevice("d")
		d.publishSequence("up/a", 0, 200)
		d.publish("up/large", strings.Repeat("x", 2000))
		d.publishSequence("up/a", 200, 300)
		d.publish("up/secret", "1", "2")
		d.publish("up/huge", strings.Repeat("x", 1<<20))
		d.publishSequence("up/a", 300, 400)
		site.proxy.Restore()
		backend.expectSequence("up.a", 0, 400)
		site.waitForStatus("drained", func(s uplink.Status) bool { return s.Backlog == 0 && s.Parked == 4 })

		site.Stop()
		site.Restart()
		parked := map[string]uplink.ParkedMessage{}
		for _, m := range must.Get(site.uplink().ListParked(uplink.AllIDs, 10)) {
			parked[m.Topic] = m
			if m.Reason == "" {
				t.Errorf("%+v has no reason", m)
			}
		}
		must.Equal(t, [3]int{parked["up/large"].Bytes, parked["up/secret"].Bytes, parked["up/huge"].Bytes}, [3]int{2000, 1, 1 << 20})

		huge := parked["up/huge"].ID
		must.Equal(t, must.Get(site.uplink().Discard(uplink.IDRange{First: huge, Last: huge})), 1)
		must.Do(central.Users.UpdateUser("site", func(a *auth.Account) error {
			a.Rules = nil
			return nil
		}))
		must.Equal(t, must.Get(site.uplink().Retry(uplink.AllIDs)), 3)
		backend.expectMessage("up.secret", "1")
		backend.expectMessage("up.secret", "2")
		site.waitForStatus("parked again", func(s uplink.Status) bool { return s.Backlog == 0 && s.Parked == 1 })
	})
}

func TestMissingExchangeParksNothing(t *testing.T) {
	t.Parallel()
	central := startNode(t)
	site := startSite(central, config.AMQP, func(u *config.Uplink) { u.Exchange = "sites" })
	site.connectDevice("d").publishSequence("up/a", 0, 10)
	site.waitForStatus("failing", func(s uplink.Status) bool { return strings.Contains(s.LastError, "no exchange 'sites'") })
	backend := central.connectBackend(nil)
	must.Do(backend.ExchangeDeclare("sites", "topic", true, false, false, false, nil))
	must.Do(backend.QueueBind("q", "#", "sites", false, nil))
	backend.expectSequence("up.a", 0, 10)
}

func TestMessagesWithoutSubscribersAreHeldUnlessRetained(t *testing.T) {
	t.Parallel()
	central := startNode(t)
	site := startSite(central, config.MQTT)
	d := site.connectDevice("d")
	d.publishSequence("up/a", 0, 50)
	d.publishPacket(&paho.Publish{Topic: "up/state", QoS: 1, Retain: true, Payload: []byte("on")})
	site.waitForStatus("holding", func(s uplink.Status) bool { return s.State == uplink.Stalled && s.Sent == 1 && s.Backlog == 50 })
	central.connectDevice("late", "up/state").expectMessage("up/state", "on")
	central.connectBackend(nil, "up.a").expectSequence("up.a", 0, 50)
}

func TestRequireSubscriberCanBeTurnedOff(t *testing.T) {
	t.Parallel()
	site := startSite(startNode(t), config.MQTT, func(u *config.Uplink) { u.RequireSubscriber = new(false) })
	site.connectDevice("d").publishSequence("up/a", 0, 50)
	must.Equal(t, site.waitUntilDrained().Sent, 50)
}

func TestOwnQueueDoesNotMakeMessagesRoutable(t *testing.T) {
	t.Parallel()
	central := startNode(t)
	// The site starts without overlap, so its queue is bound directly at first.
	site := startSite(central, config.AMQP, withPrefix, func(u *config.Uplink) { u.Up, u.Down = []string{"other"}, []string{"dev/#"} })
	restartWithFilters := func(up, down string) {
		site.Stop()
		site.Settings.Uplinks[0].Up, site.Settings.Uplinks[0].Down = []string{up}, []string{down}
		site.Restart()
		site.waitForState(uplink.Connected)
	}
	site.waitForState(uplink.Connected)
	restartWithFilters("dev/#", "dev/#")
	// None of these bindings matches the readings, so none may match their marker key.
	backend := central.connectBackend(nil, "*", "plant.7.*", "plant.7.*.*.*.#", "")
	d := site.connectDevice("d", "dev/cmd")
	d.publishSequence("dev/a", 0, 50)
	site.waitForStatus("holding", func(s uplink.Status) bool { return s.State == uplink.Stalled && s.Backlog == 50 })
	backend.publish("plant.7.dev.cmd", amqp.Publishing{Body: []byte("filtered")})
	d.expectMessage("dev/cmd", "filtered")
	backend.bindKeys("plant.7.dev.a")
	backend.expectSequence("plant.7.dev.a", 0, 50)
	site.waitUntilDrained()

	restartWithFilters("other", "dev/#")
	d = site.connectDevice("second", "dev/second")
	backend.publish("plant.7.dev.second", amqp.Publishing{Body: []byte("direct")})
	d.expectMessage("dev/second", "direct")
	must.ErrorContains(t, backend.ExchangeDeclarePassive(site.uplink().Status().ClientID, "topic", true, false, true, false, nil), "no exchange")
}

func TestOverlappingFiltersWorkWithoutPermissionForEchoFilter(t *testing.T) {
	t.Parallel()
	for name, account := range map[string]auth.Account{
		"exchanges": {Name: "site", Rights: auth.Rights{Permissions: []auth.Permission{{VHost: "/", Configure: "^gateway$", Write: ".*", Read: ".*"}}}},
		"marker key": {Name: "site", Rights: allRights, TopicPermissions: []auth.TopicPermission{
			{VHost: "/", Exchange: "amq.topic", Write: `^dev\.`, Read: ".*"},
		}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			central := startNode(t)
			central.addUser(account)
			backend := central.connectBackend(nil, "dev.a")
			site := startSite(central, config.AMQP, withTwoWayFilters, func(u *config.Uplink) {
				u.Username, u.Password = "site", password
				u.ClientID = "gateway"
			})
			site.waitForState(uplink.Connected)
			d := site.connectDevice("d", "dev/cmd")
			d.publish("dev/a", "up")
			backend.expectMessage("dev.a", "up")
			backend.publish("dev.cmd", amqp.Publishing{Body: []byte("down")})
			d.expectMessage("dev/cmd", "down")
			must.WaitUntil(t, "the log has the warning", func() bool { return strings.Contains(site.Log(), "up and down overlap") })
			site.waitUntilDrainedWithParked(0)
		})
	}
}

func TestOwnSubscriptionIsNoSubscriberAtWrenMQ(t *testing.T) {
	t.Parallel()
	central := startNode(t)
	site := startSite(central, config.MQTT, withTwoWayFilters)
	site.waitForState(uplink.Connected)
	site.connectDevice("d").publishSequence("dev/a", 0, 10)
	site.waitForStatus("holding", func(s uplink.Status) bool { return s.State == uplink.Stalled && s.Backlog == 10 })
	central.connectBackend(nil, "dev.a").expectSequence("dev.a", 0, 10)
	must.Equal(t, strings.Contains(site.Log(), "a topic can match both up and down"), true)
}
