package mqtt

import (
	"fmt"
	"strings"
	"testing"

	"github.com/wrenmq/wrenmq/internal/frontend"
	"github.com/wrenmq/wrenmq/internal/monitor"
	"github.com/wrenmq/wrenmq/internal/must"
)

func TestPendingConnectionLimitEvictsOldestIdle(t *testing.T) {
	runWithOptions(t, Options{MaxHandshakes: 3}, func(t *testing.T, b *fixture) {
		idle := []*client{b.dial().expect(), b.dial().expect(), b.dial().expect()}
		for i := range 5 {
			b.connect(fmt.Sprint(i))
		}
		idle[0].expect("closed")
		idle[1].expect()
		b.connect("large", will("w", strings.Repeat("x", frontend.BytesPerSlot), 0))
		idle[1].expect("closed")
		idle[2].expect().dropConnection()
		must.Equal(t, b.CountRefusals(monitor.RefusedLimit), 2)
		must.Equal(t, b.server.pending.SlotCount(), 0)
	})
}

func TestPendingConnectionLimitRejectsNewConnection(t *testing.T) {
	runWithOptions(t, Options{MaxHandshakes: 2}, func(t *testing.T, b *fixture) {
		b.connect("a", persistent).disconnect()
		b.connect("b", persistent).disconnect()
		b.disk.stall() // wiping a session waits for the disk
		first := b.sendConnect("a").expect()
		b.sendConnect("large", will("w", strings.Repeat("x", frontend.BytesPerSlot), 0)).expect("CONNACK server busy", "closed")
		second := b.sendConnect("b").expect()
		b.dial().expect("closed")
		b.disk.unstall()
		first.expect("CONNACK")
		second.expect("CONNACK")
		must.Equal(t, b.server.pending.SlotCount(), 0)
	})
}
