package mqtt

import (
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/wrenmq/wrenmq/internal/codec/mqttcodec"
	"github.com/wrenmq/wrenmq/internal/monitor"
	"github.com/wrenmq/wrenmq/internal/must"
	"github.com/wrenmq/wrenmq/internal/store"
)

func TestAlarmDefersOnlyPublishes(t *testing.T) {
	runWithBroker(t, func(t *testing.T, b *fixture) {
		c := b.connect("c", persistent, withProperty(mqttcodec.ReceiveMaximum, 1)).subscribe("in", 1)
		s := b.connect("s").subscribe("out", 0)
		b.connect("p").publish("in", "a", 1).publish("in", "b", 1)
		c.expect("in=a q1 #1")

		b.Store.SetAlarm(store.AlarmMemory, true)
		c.send(newPublish("out", "1", 1, 1), newPublish("out", "2", 0, 0), newPublish("out", "3", 2, 2), puback(1), ping).expect("in=b q1 #2", "PINGRESP")
		big := strings.Repeat("x", alarmLimitBytes*2/3)
		c.send(newPublish("out", big, 0, 0), ping).expect("PINGRESP")
		must.Equal(t, b.countDrops(monitor.DropOverload), 1)
		b.connect("greedy").send(newPublish("out", big, 1, 1), newPublish("out", big, 1, 2)).expect("DISCONNECT quota exceeded", "closed")
		s.expect()
		must.Equal(t, b.server.gate.WaiterCount(), 1)

		b.Store.SetAlarm(store.AlarmMemory, false)
		c.expect("PUBACK #1", "PUBREC #2")
		s.expect("out=1", "out=2", "out=3")
		must.Equal(t, b.server.deferredBytes.Load(), 0)
	})
}

func TestDeferredPublishesExpire(t *testing.T) { // [MQTT-3.3.2-5] [MQTT-3.3.2-6]
	runWithBroker(t, func(_ *testing.T, b *fixture) {
		s, p := b.connect("s").subscribe("t", 0), b.connect("p")
		b.Store.SetAlarm(store.AlarmMemory, true)
		p.send(withExpiry(newPublish("t", "short", 0, 0), 1), withExpiry(newPublish("t", "long", 0, 0), 10)).expect()
		advanceTime(3 * time.Second)
		b.Store.SetAlarm(store.AlarmMemory, false)
		s.expect("t=long expiry=7")
	})
}

func TestSlowDiskPausesOnlyHeavySenders(t *testing.T) {
	runWithBroker(t, func(t *testing.T, b *fixture) {
		const n = 400
		b.connect("away", persistent).subscribe("stored", 1).disconnect()
		s, device, heavy := b.connect("s").subscribe("live", 0), b.connect("device"), b.connect("heavy", keepAlive(1))
		b.disk.stall()
		go func() {
			for i := range uint16(n) {
				heavy.send(newPublish("stored", strings.Repeat("x", 64<<10), 1, i+1))
			}
		}()
		synctest.Wait()
		must.Equal(t, b.Store.Backpressure(), store.BackpressureTransient)
		must.Equal(t, b.getSessionInfo("away").Queued < n, true)
		device.send(newPublish("live", "a", 0, 0), newPublish("stored", "b", 1, 1), ping).expect("PINGRESP")
		s.expect("live=a")

		advanceTime(3 * time.Second) // past the keep-alive of the paused sender
		b.disk.unstall()
		device.expect("PUBACK #1")
		must.Equal(t, len(heavy.read()), n)
		must.Equal(t, b.getSessionInfo("away").Queued, n+1)
	})
}

func TestUnreadRepliesPauseReading(t *testing.T) {
	runWithBroker(t, func(t *testing.T, b *fixture) {
		const n = 500_000
		c, written := b.connect("c"), make(chan struct{})
		go func() {
			defer close(written)
			c.write([]byte(strings.Repeat("\xC0\x00", n)))
		}()
		synctest.Wait()
		select {
		case <-written:
			t.Fatal("the broker read it all")
		default:
		}
		must.Equal(t, len(c.read()), n)
	})
}

func TestResendDuringAlarmIsDeduplicated(t *testing.T) {
	runWithBroker(t, func(_ *testing.T, b *fixture) {
		s, p := b.connect("s").subscribe("t", 0), b.connect("p", version(mqttcodec.V311))
		p.send(newPublish("t", "first", 2, 1)).expect("PUBREC #1")
		b.Store.SetAlarm(store.AlarmMemory, true)
		p.send(withDup(newPublish("t", "first", 2, 1)), pubrel(1)).expect("PUBREC #1", "PUBCOMP #1")
		p.send(newPublish("t", "second", 2, 1), withDup(newPublish("t", "second", 2, 1))).expect()
		b.Store.SetAlarm(store.AlarmMemory, false)
		p.expect("PUBREC #1", "PUBREC #1")
		s.expect("t=first", "t=second")
	})
}
