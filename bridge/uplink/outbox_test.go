package uplink_test

import (
	"errors"
	"maps"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/eclipse/paho.golang/paho"
	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/wrenmq/wrenmq/bridge/uplink"
	"github.com/wrenmq/wrenmq/internal/auth"
	"github.com/wrenmq/wrenmq/internal/monitor"
	"github.com/wrenmq/wrenmq/internal/must"
	"github.com/wrenmq/wrenmq/server/config"
	"github.com/wrenmq/wrenmq/server/control"
)

// copyDataDirectory returns a copy of a stopped broker's data directory.
func (n *node) copyDataDirectory() string {
	dir := n.t.TempDir()
	must.Do(os.RemoveAll(filepath.Join(n.Settings.DataDir, control.SocketDirectory)))
	must.Do(os.CopyFS(dir, os.DirFS(n.Settings.DataDir)))
	return dir
}

func (n *node) countDrops(reason monitor.DropReason) uint64 {
	return maps.Collect(n.Monitor.Drops())[reason]
}

func TestLimitsDropTheOldestWhileTheLinkIsDown(t *testing.T) {
	t.Parallel()
	for name, limit := range map[string]func(*config.Uplink){
		"messages": func(u *config.Uplink) { u.MaxMessages = 10 },
		"bytes":    func(u *config.Uplink) { u.MaxBytes = 30 },
	} {
		t.Run(name, func(t *testing.T) {
			central := startNode(t)
			backend, site := central.connectBackend(nil, "#"), startSite(central, config.AMQP, limit)
			site.cutLink()
			site.connectDevice("d").publishSequence("up/a", 0, 500)
			site.waitForStatus("trimmed", func(s uplink.Status) bool { return s.Backlog == 10 })
			must.Equal(t, site.countDrops(monitor.DropLimit), 490)
			site.proxy.Restore()
			backend.expectSequence("up.a", 490, 500)
		})
	}
}

func TestMaxAgeEmptiesTheBacklogWhileTheLinkIsDown(t *testing.T) {
	t.Parallel()
	site := startSite(startNode(t), config.AMQP, func(u *config.Uplink) { u.MaxAge.Duration = 50 * time.Millisecond })
	site.cutLink()
	d := site.connectDevice("d")
	for round := range uint64(2) {
		d.publishSequence("up/a", 0, 100)
		site.waitUntilDrained()
		must.Equal(t, site.countDrops(monitor.DropExpired), 100*(round+1))
	}
}

func TestMessagesExpireWhileTheLinkIsDown(t *testing.T) {
	t.Parallel()
	site := startSite(startNode(t), config.AMQP)
	site.cutLink()
	local := site.connectBackend(nil)
	for range 40 {
		local.publish("up.a", amqp.Publishing{Expiration: "500"})
	}
	local.publish("up.a", amqp.Publishing{})
	site.waitForStatus("rid of the expired messages", func(s uplink.Status) bool { return s.Backlog == 1 && site.countDrops(monitor.DropExpired) == 40 })
}

func TestRenamedUplinkKeepsMessages(t *testing.T) {
	t.Parallel()
	central := startNode(t)
	backend, site := central.connectBackend(nil, "#"), startSite(central, config.MQTT)
	site.cutLink()
	site.connectDevice("d").publishSequence("up/a", 0, 1000)
	for _, name := range []string{"second", "third"} {
		site.Stop()
		site.Settings.Uplinks[0].Name = name
		site.Restart()
		site.connectDevice("d").publish("up/b", name)
	}
	if !strings.Contains(site.Log(), "not in the settings") {
		t.Error("the log has no warning")
	}
	all, old := site.Uplinks.Statuses(), site.Uplinks.Get("central")
	must.Equal(t, [3]uplink.State{all[0].State, all[1].State, all[2].State}, [3]uplink.State{uplink.Removed, uplink.Removed, uplink.Connecting})
	must.Equal(t, all[0].Backlog, 1000)

	if _, err := site.uplink().Purge(); !errors.Is(err, uplink.ErrInUse) {
		t.Fatalf("purging the uplink in use: %v", err)
	}
	if _, err := old.Move(t.Context(), old); !errors.Is(err, uplink.ErrRemoved) {
		t.Fatalf("moving to a removed uplink: %v", err)
	}
	must.Equal(t, must.Get(site.Uplinks.Get("second").Purge()), 1)
	must.Equal(t, must.Get(old.Move(t.Context(), site.uplink())), 1000)
	site.Kill()
	site.Restart()
	must.Equal(t, len(site.Uplinks.Statuses()), 1)
	site.proxy.Restore()
	backend.expectMessage("up.b", "third")
	backend.expectSequence("up.a", 0, 1000)
}

func TestMovedMessagesDrainThroughAnUplinkWithoutUpFilters(t *testing.T) {
	forEachProtocol(t, func(t *testing.T, p config.Protocol) {
		central := startNode(t)
		backend, site := central.connectBackend(nil, "#"), startSite(central, p)
		site.cutLink()
		site.connectDevice("d").publishSequence("up/a", 0, 10)
		site.Stop()
		u := &site.Settings.Uplinks[0]
		u.Name, u.Up, u.Down = "commands", nil, []string{"down/#"}
		site.proxy.Restore()
		site.Restart()
		site.waitForState(uplink.Connected)
		must.Equal(t, must.Get(site.Uplinks.Get("central").Move(t.Context(), site.uplink())), 10)
		backend.expectSequence("up.a", 0, 10)
	})
}

func TestDotsInTopicDoNotBypassRules(t *testing.T) {
	t.Parallel()
	site := startSite(startNode(t), config.AMQP)
	site.user = "device"
	site.addUser(auth.Account{Name: "device", Rights: auth.Rights{Rules: []auth.Rule{
		{VHost: "/", Access: auth.Write, Filter: "up/#"}, {VHost: "/", Deny: true, Access: auth.Write, Filter: "up/valve/open"},
	}}})
	response, _ := site.connectDevice("d").Publish(t.Context(), &paho.Publish{Topic: "up/valve.open", QoS: 1})
	must.Equal(t, response.ReasonCode, 0x87)
	must.Equal(t, site.uplink().Status().Backlog, 0)
}

func TestPresenceEventsAreForwarded(t *testing.T) {
	t.Parallel()
	central := startNode(t)
	backend := central.connectBackend(nil, "#")
	site := startSite(central, config.AMQP, func(u *config.Uplink) { u.Up, u.Prefix = []string{"$SYS/clients/#"}, "plant/" })
	site.connectDevice("d")
	must.Equal(t, backend.receiveDelivery().RoutingKey, "plant.$SYS.clients.d.connected")
}
