//go:build interop

package uplinks

import (
	"context"
	"encoding/json"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/eclipse/paho.golang/packets"
	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/wrenmq/wrenmq/bridge/uplink"
	"github.com/wrenmq/wrenmq/bridge/uplink/uplinktest"
	"github.com/wrenmq/wrenmq/firmware-sim/endpoint"
	"github.com/wrenmq/wrenmq/firmware-sim/sim"
	"github.com/wrenmq/wrenmq/internal/must"
	"github.com/wrenmq/wrenmq/interop/harness"
)

func TestThreeGatewaysFeedAClusterThroughFailures(t *testing.T) {
	t.Parallel()
	const settings = "up = ['site/+/dev/+/reading', 'bulk/+']\ndown = ['site/+/dev/+/cmd']\nkeep_alive = '2s'\nwindow = 128\n"
	const bulk = 3000
	cluster := harness.StartRabbitMQCluster(t, 3, "default_queue_type = quorum")
	startedAt := time.Now()
	leader, survivor := cluster[0], cluster[2]
	// The backend's tracker matches the fleets' acknowledgements; the audit is read at the end.
	backend, tracker, ch := sim.DefaultBackend(), new(sim.DeliveryTracker), dialAMQP(t, &leader.Broker)
	declareQuorumQueue(t, ch, backend.Queue, "site.*.dev.*.reading")
	declareQuorumQueue(t, ch, "audit", "site.*.dev.*.reading", "bulk.*")
	parseEndpoint := func(url string) endpoint.Endpoint {
		e, err := endpoint.Parse(url, endpoint.ConnectOptions{})
		must.NoError(t, err)
		return e
	}

	var fleets, backends sync.WaitGroup
	defer backends.Wait()
	defer fleets.Wait()
	consuming, stop := context.WithCancel(t.Context())
	defer stop()
	publishing, stopFleets := context.WithCancel(consuming)
	defer stopFleets()
	reportError := func(err error) {
		if err != nil {
			t.Error(err)
		}
	}
	backend.Broker = parseEndpoint(survivor.AMQPURL())
	backends.Go(func() { reportError(backend.Run(consuming, tracker)) })
	var gateways []*gateway
	for i := range cluster {
		g := startGateway(t, "amqp", 10*time.Millisecond, settings, cluster[i].AMQP, cluster[(i+1)%3].AMQP, cluster[(i+2)%3].AMQP)
		fleet := sim.DefaultFleet()
		fleet.Broker, fleet.DeviceCount, fleet.FirstDevice, fleet.QoS2Fraction = parseEndpoint("mqtt://"+string(g.MQTT)), 20, 100*i, 0
		fleet.Interval, fleet.Sleep = 200*time.Millisecond, 300*time.Millisecond
		fleets.Go(func() { reportError(fleet.Run(publishing, tracker)) })
		gateways = append(gateways, g)
	}
	waitForCounts := func(condition func(sim.Counts) bool) {
		t.Helper()
		waitForValue(t, tracker.Counts, condition)
	}
	waitForCounts(func(c sim.Counts) bool { return c.Received > 100 && c.CommandsReceived > 0 })

	// Each gateway accumulates a backlog, and has a different failure while it drains.
	for i, failure := range []func(*gateway){
		func(g *gateway) {
			g.forEachProxy((*uplinktest.Proxy).Cut)
			g.forEachProxy((*uplinktest.Proxy).Restore)
			g.waitForStatus(func(s uplink.Status) bool { return s.Backlog < bulk/2 })
			leader.Kill()
		},
		func(g *gateway) {
			g.forEachProxy((*uplinktest.Proxy).BlackHole)
			g.waitForStatus(func(s uplink.Status) bool { return strings.Contains(s.LastError, "silent") })
			g.forEachProxy((*uplinktest.Proxy).Restore)
		},
		func(g *gateway) { g.Restart(t) },
	} {
		g := gateways[i]
		g.forEachProxy((*uplinktest.Proxy).Cut)
		dialMQTT(t, g.MQTT, "bulk").publishSequence("bulk/"+string(rune('a'+i)), 0, bulk)
		before := g.getStatus().Sent
		g.forEachProxy((*uplinktest.Proxy).Restore)
		g.waitForStatus(func(s uplink.Status) bool { return s.Sent > before+200 })
		failure(g)
	}

	// A command reaches its device on whichever gateway that is.
	ch = dialAMQP(t, &survivor.Broker)
	for i, g := range gateways {
		name := "site/9/dev/" + string(rune('a'+i)) + "/cmd"
		device := dialMQTT(t, g.MQTT, "commanded", name)
		must.NoError(t, ch.Publish("amq.topic", strings.ReplaceAll(name, "/", "."), false, false, amqp.Publishing{Body: []byte("reboot")}))
		device.expectMessage(name, "reboot")
	}
	stopFleets()
	fleets.Wait()
	for _, g := range gateways {
		dialMQTT(t, g.MQTT, "bulk").publish(packets.Publish{Topic: "bulk/end", Payload: []byte(g.MQTT)})
	}
	waitForCounts(func(c sim.Counts) bool { return c.Missing == 0 })
	must.NoError(t, tracker.Counts().Validate())

	duplicates := verifyAuditQueue(t, startConsumer(t, ch, "audit"), len(gateways), bulk)
	if slices.ContainsFunc(gateways, func(g *gateway) bool { return g.waitForStatus(isDrained).Parked > 0 }) {
		t.Error("messages were parked")
	}
	t.Logf("%+v and %d duplicates, in %v after the cluster's start", tracker.Counts(), duplicates, time.Since(startedAt))
}

// verifyAuditQueue checks that the first deliveries of each device are in order, and that the
// bulk is complete and its duplicates keep their message ids.
func verifyAuditQueue(t *testing.T, receiveDelivery func() amqp.Delivery, gateways, bulk int) (duplicates int) {
	bodies, ends := map[string]string{}, map[string]bool{}
	lastSeq, counted, seen := map[string]uint64{}, map[string]int{}, map[string]bool{}
	for len(ends) < gateways {
		d := receiveDelivery()
		key, body := d.RoutingKey, string(d.Body)
		first, isDuplicate := bodies[d.MessageId]
		bodies[d.MessageId] = body
		switch {
		case isDuplicate && first != body:
			t.Fatalf("%q and %q have one id", first, body)
		case isDuplicate:
			duplicates++
		case key == "bulk.end":
			ends[body] = true
		case strings.HasPrefix(key, "bulk."):
			if body != formatPayload(counted[key]) {
				t.Fatalf("%s: actual %s, expected %d", key, body, counted[key])
			}
			counted[key]++
		case !seen[body]: // a device that lost its link sends a reading again
			var reading struct{ Seq uint64 }
			must.NoError(t, json.Unmarshal(d.Body, &reading))
			if reading.Seq < lastSeq[key] {
				t.Fatalf("%s: reading %d came after %d", key, reading.Seq, lastSeq[key])
			}
			lastSeq[key], seen[body] = reading.Seq, true
		}
	}
	if counted["bulk.a"]+counted["bulk.b"]+counted["bulk.c"] != gateways*bulk {
		t.Fatalf("the bulk is not complete: %v", counted)
	}
	return duplicates
}
