package durability

import (
	"sync/atomic"
	"testing"
	"time"

	"github.com/wrenmq/wrenmq/internal/codec/mqttcodec"
	"github.com/wrenmq/wrenmq/internal/must"
	"github.com/wrenmq/wrenmq/internal/store"
)

// backlogBytes fill several segments, so that draining them frees disk space.
const backlogBytes = 4 << 20

// startWithDiskAlarm returns a broker whose disk alarm only the backlog of the session
// "offline" can clear.
func startWithDiskAlarm(t *testing.T, abandonAfter time.Duration) *brokerRun {
	var open atomic.Pointer[store.Store]
	settings := newLoopbackConfig(t.TempDir())
	settings.Storage.AbandonAfter.Duration = abandonAfter
	s, r := startServer(t, settings, store.Options{SegmentSize: 256 << 10, DiskSpace: func() (store.Space, error) {
		space := store.Space{Total: 64 << 20, Free: 16<<20 + backlogBytes, FreeInodes: 1000} // the margin is a quarter
		if s := open.Load(); s != nil {
			space.Free -= s.Stats().JournalBytes
		}
		return space, nil
	}})
	open.Store(s.Store)
	offline := r.connectClient(t, persistentConnect("offline"))
	must.NoError(t, offline.subscribe("data", 1))
	must.NoError(t, offline.disconnect())
	for source := r.connectClient(t, transientConnect("source")); s.Store.Backpressure() != store.BackpressureAlarm; {
		must.NoError(t, source.sendAndExpect(newPublish("data", string(make([]byte, 256<<10)), 1), mqttcodec.PUBACK))
	}
	return r
}

func TestBlockedPublisherCanDrainBacklogDuringDiskAlarm(t *testing.T) {
	t.Parallel()
	c := startWithDiskAlarm(t, 0).connectClient(t, persistentConnect("offline"))
	c.send(newPublish("data", "deferred", 1))
	c.send(&mqttcodec.Ping{Type: mqttcodec.PINGREQ})
	for drained, pinged := 0, false; ; {
		h, err := c.read()
		must.NoError(t, err)
		switch h.Type {
		case mqttcodec.PINGRESP:
			pinged = true
		case mqttcodec.PUBLISH:
			m, err := c.decodePublish(h)
			must.NoError(t, err)
			drained += len(m.Payload)
			c.send(&mqttcodec.Ack{Type: mqttcodec.PUBACK, PacketID: m.PacketID})
		default:
			if h.Type != mqttcodec.PUBACK || !pinged || drained < backlogBytes/4 {
				t.Fatalf("received %v after %d bytes, expected a PUBACK after the PINGRESP (received: %t)", h.Type, drained, pinged)
			}
			return
		}
	}
}

func TestAbandonedBacklogIsDiscardedDuringDiskAlarm(t *testing.T) {
	t.Parallel()
	r := startWithDiskAlarm(t, time.Second)
	must.NoError(t, r.connectClient(t, transientConnect("device")).publishRetained("state", "deferred until space is free"))
	if !r.connectClient(t, persistentConnect("offline")).isSessionPresent {
		t.Error("the abandoned session was ended, expected only its backlog to be discarded")
	}
}
