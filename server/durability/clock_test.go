package durability

import (
	"sync/atomic"
	"testing"
	"time"

	"github.com/wrenmq/wrenmq/internal/codec/mqttcodec"
	"github.com/wrenmq/wrenmq/internal/must"
	"github.com/wrenmq/wrenmq/internal/store"
	"github.com/wrenmq/wrenmq/server"
)

// wallClock can be set, and advances from there.
type wallClock struct{ offset atomic.Int64 }

func (c *wallClock) Now() time.Time      { return time.Now().Add(time.Duration(c.offset.Load())) }
func (c *wallClock) setTime(t time.Time) { c.offset.Store(int64(time.Until(t))) }

func TestWallClockJumpsExpireNothing(t *testing.T) {
	var wall wallClock
	today, epoch := time.Date(2027, 1, 1, 0, 0, 0, 0, time.UTC), time.Unix(0, 0)
	wall.setTime(epoch)
	settings, o := newLoopbackConfig(t.TempDir()), store.Options{WallClock: wall.Now}
	s, err := server.Start(settings, server.Options{Store: o})
	must.NoError(t, err)
	r := newBrokerRun(t.Context(), s)
	offline := r.connectClient(t, expiringConnect("sleeper", 600))
	must.NoError(t, offline.subscribe("news", 1))
	must.NoError(t, offline.disconnect())

	request := transientConnect("device")
	request.KeepAlive, request.HasWill = 60, true
	request.Will = mqttcodec.Will{Topic: []byte("news"), Payload: []byte("will"), QoS: 1}
	device := r.connectClient(t, request)
	publish := func(payload string, seconds uint32) {
		m := newPublish("news", payload, 1)
		m.MessageExpiry, m.HasMessageExpiry = seconds, true
		must.NoError(t, device.sendAndExpect(m, mqttcodec.PUBACK))
	}
	publish("brief", 1)
	for _, now := range []time.Time{epoch, today, today.Add(-time.Hour)} {
		wall.setTime(now)
		publish("lasting", 600)
	}
	briefExpiry := s.Store.Clock().Now().Add(time.Second)
	must.NoError(t, device.disconnect())
	must.NoError(t, s.Abandon())

	wall.setTime(epoch)
	s, r = startServer(t, settings, o)
	<-time.After(s.Store.Clock().Until(briefExpiry + 1))
	offline = r.connectClient(t, expiringConnect("sleeper", 600))
	must.NoError(t, r.connectClient(t, transientConnect("device")).sendAndExpect(newPublish("news", "end", 1), mqttcodec.PUBACK))
	for _, expected := range []string{"lasting", "lasting", "lasting", "end"} {
		if m, err := offline.receive(); err != nil || string(m.Payload) != expected {
			t.Fatalf("received %q, %v, expected %q", m.Payload, err, expected)
		}
	}
}
