package mqtt

import (
	"fmt"
	"strings"
	"testing"

	"github.com/wrenmq/wrenmq/internal/codec/mqttcodec"
	"github.com/wrenmq/wrenmq/internal/store"
	"github.com/wrenmq/wrenmq/internal/watchdog"
)

func TestLongFiltersHaveHigherWeight(t *testing.T) {
	runWithOptions(t, Options{MaxSubscriptions: 30}, func(_ *testing.T, b *fixture) {
		c, long := b.connect("c"), strings.Repeat("x", 256*13)
		for i := range 16 {
			c.subscribe(fmt.Sprint(i), 0)
		}
		c.subscribe(long, 0).send(newSubscribe(0, filter("more", 0))).expect("SUBACK [151]")
		c.send(&mqttcodec.Unsubscribe{PacketID: 1, Filters: [][]byte{[]byte(long)}}).read()
		c.subscribe("more", 0).subscribe("and more", 0)
	})
}

func TestMemoryAlarmLimitsNewState(t *testing.T) {
	runWithBroker(t, func(_ *testing.T, b *fixture) {
		b.connect("old", persistent).disconnect()
		b.Store.SetAlarm(store.AlarmMemory, true)
		b.sendConnect("new", persistent).expect("CONNACK server busy", "closed")
		b.sendConnect("new", will("w", strings.Repeat("x", 4096), 0)).expect("CONNACK server busy", "closed")
		aliased := mqttcodec.Publish{Topic: []byte(strings.Repeat("x", maxAliasedTopicBytes+1)), TopicAlias: 1}
		b.connect("new", will("w", "small", 0)).send(&aliased).expect("DISCONNECT quota exceeded", "closed")
		b.sendConnect("old", persistent).expect("CONNACK present")

		b.Store.SetAlarm(store.AlarmMemory, false)
		b.connect("new", persistent)
	})
}

func TestMemoryAlarmAllowsSessionReplacement(t *testing.T) {
	runWithBroker(t, func(_ *testing.T, b *fixture) {
		b.connect("c", persistent).disconnect()
		b.Store.SetAlarm(store.AlarmMemory, true)
		b.connect("c", persistent, func(p *mqttcodec.Connect) { p.CleanStart = true }).disconnect()
		b.sendConnect("c", persistent).expect("CONNACK present")
	})
}

// A refusal in the SUBACK would leave the client without its subscription long
// after the alarm.
func TestMemoryAlarmAllowsSubscriptionHeadroom(t *testing.T) {
	runWithBroker(t, func(_ *testing.T, b *fixture) {
		c := b.connect("c", persistent)
		subscribe := func(from, to int) {
			for i := from; i < to; i++ {
				c.subscribe(fmt.Sprint(i), 0)
			}
		}
		const had = 2 * watchdog.MaxGrowthDuringAlarm
		subscribe(0, had)
		b.Store.SetAlarm(store.AlarmMemory, true)
		subscribe(0, had+watchdog.MaxGrowthDuringAlarm)
		c.send(newSubscribe(0, filter("more", 0))).expect("DISCONNECT server busy", "closed")
		b.sendConnect("c", persistent).expect("CONNACK present").send(newSubscribe(0, filter("more", 0))).expect("DISCONNECT server busy", "closed")

		b.Store.SetAlarm(store.AlarmMemory, false)
		b.sendConnect("c", persistent).expect("CONNACK present").subscribe("more", 0)
	})
}
