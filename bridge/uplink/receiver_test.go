package uplink_test

import (
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/eclipse/paho.golang/paho"
	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/wrenmq/wrenmq/bridge/uplink"
	"github.com/wrenmq/wrenmq/bridge/uplink/upstream"
	"github.com/wrenmq/wrenmq/internal/monitor"
	"github.com/wrenmq/wrenmq/internal/must"
	"github.com/wrenmq/wrenmq/internal/store"
	"github.com/wrenmq/wrenmq/server/config"
)

func withDownFilter(u *config.Uplink) { u.Down = []string{"cmd/+"} }

func TestCommandsWaitUpstreamAndReachTheDeviceOnAnyNode(t *testing.T) {
	forEachProtocol(t, func(t *testing.T, p config.Protocol) {
		central := startNode(t)
		a, b := startSite(central, p, withDownFilter), startSite(central, p, withDownFilter)
		first := a.connectDevice("first", "cmd/first")
		b.connectDevice("second", "cmd/second")
		a.waitForState(uplink.Connected)
		b.waitForState(uplink.Connected)
		b.Kill()
		sender := central.connectDevice("sender")
		sender.publish("cmd/first", "go")
		for i := range 300 {
			sender.publish("cmd/second", strconv.Itoa(i))
		}
		first.expectMessage("cmd/first", "go")

		// Whenever the node dies, each command is in one place or the other.
		b.Restart()
		b.waitForStatus("receiving", func(s uplink.Status) bool { return s.Received > 0 })
		b.Kill()
		b.Restart()
		second := b.connectDevice("second")
		for next := 0; next < 300; {
			n := must.Get(strconv.Atoi(string(must.Receive(t, second.inbox).Payload)))
			if n > next {
				t.Fatalf("received command %d before %d", n, next)
			}
			next = max(next, n+1)
		}
	})
}

func TestAlarmHoldsCommandsAndLetsTheBacklogDrain(t *testing.T) {
	forEachProtocol(t, func(t *testing.T, p config.Protocol) {
		central := startNode(t)
		backend, site := central.connectBackend(nil, "up.#"), startSite(central, p, withDownFilter)
		d := site.connectDevice("d", "cmd/d")
		site.cutLink()
		d.publishSequence("up/a", 0, 500)
		site.Store.SetAlarm(store.AlarmMemory, true)
		backend.publish("cmd.d", amqp.Publishing{Body: []byte("go"), DeliveryMode: amqp.Persistent})
		site.proxy.Restore()
		backend.expectSequence("up.a", 0, 500)
		site.waitForStatus("stalled", func(s uplink.Status) bool { return s.State == uplink.Stalled && s.Backlog+int64(s.Received) == 0 })
		site.Store.SetAlarm(store.AlarmMemory, false)
		d.expectMessage("cmd/d", "go")
	})
}

func TestFullQueueHoldsCommands(t *testing.T) {
	forEachProtocol(t, func(t *testing.T, p config.Protocol) {
		central := startNode(t)
		site := startSite(central, p, withDownFilter)
		local := site.connectBackend(amqp.Table{"x-max-length": 2, "x-overflow": "reject-publish"}, "cmd.#")
		site.waitForState(uplink.Connected)
		central.connectDevice("sender").publish("cmd/d", "0", "1", "2", "3")
		must.Equal(t, site.waitForState(uplink.Stalled).Received, 2)
		local.expectSequence("cmd.d", 0, 4)
	})
}

func TestSubscriptionsFollowTheSettingsAndANewUpstream(t *testing.T) {
	forEachProtocol(t, func(t *testing.T, p config.Protocol) {
		central := startNode(t)
		site := startSite(central, p, func(u *config.Uplink) { u.Down = []string{"old/#"} })
		site.waitForState(uplink.Connected)
		site.Stop()
		withDownFilter(&site.Settings.Uplinks[0])
		site.Restart()
		d := site.connectDevice("d", "#")
		for _, text := range []string{"before", "after"} {
			site.waitForState(uplink.Connected)
			sender := central.connectDevice("sender")
			sender.publish("old/d", text)
			sender.publish("cmd/d", text)
			d.expectMessage("cmd/d", text)
			must.Equal(t, site.countDrops(monitor.DropForbidden), 0)

			site.cutLink()
			central.Stop()
			central.Settings.DataDir = t.TempDir()
			central.Restart()
			site.proxy.Restore()
		}
	})
}

func TestWaitingCommandsFindTheQueuesOfTheDefinitionsFile(t *testing.T) {
	t.Parallel()
	central := startNode(t)
	site := startSite(central, config.MQTT, withDownFilter)
	site.waitForState(uplink.Connected)
	site.Stop()
	central.connectDevice("sender").publish("cmd/d", "waited")
	// Its users make the import slow, and come before its queues.
	definitions := `{"users": [{"name": "a", "password": "a"}, {"name": "tester", "password": "` + password + `", "tags": "administrator"}],
		"queues": [{"name": "q"}], "bindings": [{"source": "amq.topic", "destination": "q", "routing_key": "cmd.#"}]}`
	site.Settings.Definitions, site.user = filepath.Join(t.TempDir(), "definitions.json"), "tester"
	must.Do(os.WriteFile(site.Settings.Definitions, []byte(definitions), 0o600))
	site.Restart()
	site.connectBackend(nil).expectMessage("cmd.d", "waited")
}

func TestOversizedCommandDoesNotBlockTheRest(t *testing.T) {
	forEachProtocol(t, func(t *testing.T, p config.Protocol) {
		central := startNode(t)
		site := startSite(central, p, withDownFilter)
		site.Stop()
		site.Settings.Limits.MaxMessageSize = 4
		site.Restart()
		d := site.connectDevice("d", "cmd/d")
		site.waitForState(uplink.Connected)
		central.connectDevice("sender").publish("cmd/d", "too large", "fits")
		d.expectMessage("cmd/d", "fits")
		must.Equal(t, site.countDrops(monitor.DropTooLarge), 1)
	})
}

func withGracePeriod(period time.Duration) func(*config.Uplink) {
	return func(u *config.Uplink) { u.GracePeriod.Duration = period }
}

func TestUnmatchedCommandsWaitDuringGracePeriod(t *testing.T) {
	forEachProtocol(t, func(t *testing.T, p config.Protocol) {
		central := startNode(t)
		site := startSite(central, p, withDownFilter)
		site.connectDevice("early", "cmd/early")
		site.waitForState(uplink.Connected)
		site.Stop()
		sender := central.connectDevice("sender")
		sender.publish("cmd/late", "1", "2")
		sender.publish("cmd/early", "go")
		site.Restart()
		site.connectDevice("early").expectMessage("cmd/early", "go")
		site.waitForStatus("deferring", func(s uplink.Status) bool { return s.Deferred == 2 })

		must.Do(site.Store.Sync(site.Store.LastDurablePosition()))
		// They are upstream or on disk, so they survive a crash.
		site.Kill()
		site.Restart()
		site.waitForStatus("deferring", func(s uplink.Status) bool { return s.Deferred >= 2 })
		late := site.connectBackend(nil, "cmd.late")
		sender.publish("cmd/late", "3")
		// An acknowledgement that the crash has prevented causes a duplicate.
		for _, payload := range []string{"1", "2", "3"} {
			actual := string(late.receiveDelivery().Body)
			for actual < payload {
				actual = string(late.receiveDelivery().Body)
			}
			must.Equal(t, actual, payload)
		}
		must.Equal(t, site.countDrops(monitor.DropUnroutable), 0)
	})
}

func TestDeferredCommandsDoNotBlockOthers(t *testing.T) {
	forEachProtocol(t, func(t *testing.T, p config.Protocol) {
		const count = upstream.Prefetch + 100
		central := startNode(t)
		site := startSite(central, p, withDownFilter)
		present := site.connectDevice("present", "cmd/present")
		site.waitForState(uplink.Connected)
		backend := central.connectBackend(nil)
		for i := range count {
			must.Do(backend.Publish("amq.topic", "cmd.late", false, false, amqp.Publishing{Body: []byte(strconv.Itoa(i)), DeliveryMode: amqp.Persistent}))
		}
		backend.publish("cmd.present", amqp.Publishing{Body: []byte("go"), DeliveryMode: amqp.Persistent})
		present.expectMessage("cmd/present", "go")
		site.waitForStatus("deferring", func(s uplink.Status) bool { return s.Deferred == count })

		// The stored commands need no link, also after a restart.
		site.cutLink()
		site.Stop()
		site.Restart()
		storedCount := int(site.uplink().Status().Deferred)
		must.Equal(t, storedCount >= upstream.Prefetch/2, true)
		local := site.connectBackend(nil, "cmd.late")
		local.expectSequence("cmd.late", 0, storedCount)
		site.proxy.Restore()
		local.expectSequence("cmd.late", storedCount, count)
	})
}

func TestDeferredCommandsOfRemovedUplinkCanBeMoved(t *testing.T) {
	t.Parallel()
	central := startNode(t)
	site := startSite(central, config.MQTT, withDownFilter)
	site.waitForState(uplink.Connected)
	central.connectDevice("sender").publish("cmd/late", "go")
	site.waitForStatus("deferring", func(s uplink.Status) bool { return s.Deferred == 1 })
	site.Stop()
	site.Settings.Uplinks[0].Name = "renamed"
	site.Restart()
	must.Equal(t, must.Get(site.Uplinks.Get("central").Move(t.Context(), site.uplink())), 1)
	site.connectDevice("late", "cmd/late").expectMessage("cmd/late", "go")
}

func TestUnmatchedCommandsAreRejectedAfterGracePeriod(t *testing.T) {
	forEachProtocol(t, func(t *testing.T, p config.Protocol) {
		central := startNode(t)
		site := startSite(central, p, withDownFilter, withGracePeriod(time.Second))
		site.waitForState(uplink.Connected)
		sender := central.connectDevice("sender")
		// Together they exceed the receive buffer.
		payload := strings.Repeat("x", 1<<20)
		sender.publish("cmd/d", slices.Repeat([]string{payload}, 6)...)
		sender.publishPacket(&paho.Publish{Topic: "cmd/state", QoS: 1, Retain: true, Payload: []byte("on")})
		must.WaitUntilEqual(t, func() uint64 { return site.countDrops(monitor.DropUnroutable) }, 6)
		site.waitForStatus("retaining", func(s uplink.Status) bool { return s.Received == 1 && s.Deferred == 0 })
		site.connectDevice("d", "cmd/#").expectMessage("cmd/state", "on")
	})
}

func TestLostUpstreamSessionIsReported(t *testing.T) {
	forEachProtocol(t, func(t *testing.T, p config.Protocol) {
		central := startNode(t)
		site := startSite(central, p, withDownFilter)
		site.cutLink()
		site.proxy.Restore()
		must.Equal(t, site.waitForState(uplink.Connected).SessionsLost, 0)
		site.Stop()
		central.Stop()
		central.Settings.DataDir = t.TempDir()
		central.Restart()
		site.Restart()
		status := site.waitForState(uplink.Connected)
		must.Equal(t, status.SessionsLost, 1)
		must.Equal(t, strings.Contains(status.LastError, "has lost the session"), true)
	})
}
