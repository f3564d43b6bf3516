package uplink_test

import (
	"runtime"
	"strconv"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/wrenmq/wrenmq/bridge/uplink"
	"github.com/wrenmq/wrenmq/internal/must"
	"github.com/wrenmq/wrenmq/internal/store"
	"github.com/wrenmq/wrenmq/server/config"
)

func measureLiveHeap() int64 {
	var stats runtime.MemStats
	runtime.GC()
	runtime.GC() // for the pools
	runtime.ReadMemStats(&stats)
	return int64(stats.HeapAlloc)
}

// This test measures the heap of the process, so it is not parallel.
func TestLargeCommandsWaitUpstreamAndNotInMemory(t *testing.T) {
	const count, size = 96, 512 << 10
	for _, p := range []config.Protocol{config.AMQP, config.MQTT} {
		t.Run(string(p), func(t *testing.T) {
			central := startNode(t)
			backend := central.connectBackend(nil, "up.#")
			site := startSite(central, p, withDownFilter, func(u *config.Uplink) { u.URLs = []string{central.URL(p)} })
			local := site.connectBackend(nil, "cmd.#")
			site.waitForState(uplink.Connected)
			site.Store.SetAlarm(store.AlarmMemory, true)
			before, body := measureLiveHeap(), make([]byte, size)
			for i := range count {
				backend.publish("cmd."+strconv.Itoa(i), amqp.Publishing{Body: body, DeliveryMode: amqp.Persistent})
			}
			site.waitForState(uplink.Stalled)
			for range 10 {
				if grown := measureLiveHeap() - before; grown > count*size/2 {
					t.Fatalf("the heap has grown by %d MB", grown>>20)
				}
				time.Sleep(10 * time.Millisecond)
			}
			site.Store.SetAlarm(store.AlarmMemory, false)
			for i := range count {
				d := local.receiveDelivery()
				must.Equal(t, d.RoutingKey, "cmd."+strconv.Itoa(i))
				must.Equal(t, len(d.Body), size)
			}
		})
	}
}
