package uplink

import (
	"bytes"
	"context"
	"fmt"
	"time"

	"github.com/wrenmq/wrenmq/bridge/uplink/upstream"
	"github.com/wrenmq/wrenmq/internal/monitor"
)

// clientHost is an uplink as its protocol client sees it. It implements upstream.Host.
type clientHost struct{ uplink *Uplink }

func (h clientHost) Send(ctx context.Context, conn *upstream.Conn, publisher upstream.Publisher) error {
	return newSender(h.uplink, conn, publisher).run(ctx)
}

func (h clientHost) Receive(ctx context.Context, queue *upstream.ReceiveQueue, settle func([]*upstream.Delivery)) error {
	return newReceiver(h.uplink, queue).run(ctx, settle)
}

func (h clientHost) IsReceiveStalled() bool {
	return isAlarmRaised(h.uplink.set.Store) || h.uplink.health.isStalledBy(upstream.StallLocalBackpressure)
}

func (h clientHost) State() upstream.State {
	h.uplink.recordMu.Lock()
	defer h.uplink.recordMu.Unlock()
	return h.uplink.record.upstreamState
}

func (h clientHost) UpdateState(update func(*upstream.State)) {
	u := h.uplink
	u.recordMu.Lock()
	defer u.recordMu.Unlock()
	previous := u.record.encode()
	update(&u.record.upstreamState)
	if !bytes.Equal(u.record.encode(), previous) {
		u.record.save(u.set.Store)
	}
}

func (h clientHost) ReportError(err error) { h.uplink.reportError(err) }

func (h clientHost) ReportSession(isPresent bool, expiry time.Duration) (isLost bool) {
	u, clientID := h.uplink, h.uplink.settings.ClientID
	h.UpdateState(func(state *upstream.State) {
		isLost = !isPresent && state.SessionClientID == clientID
		state.SessionClientID = clientID
	})
	if hasChanged := u.health.setSessionExpiry(expiry); hasChanged && expiry > 0 {
		u.reportError(fmt.Errorf("the upstream limits the session expiry to %v: it discards waiting commands after a longer outage", expiry))
	}
	if isLost {
		u.lostSessionCount.Add(1)
		u.reportError(fmt.Errorf("the upstream has lost the session or queue %q, and any commands that waited in it", clientID))
	}
	return isLost
}

func (h clientHost) SetStalled(reason upstream.StallReason, isStalled bool) {
	h.uplink.health.setStalled(reason, isStalled)
}

func (h clientHost) CountDrops(reason monitor.DropReason, count int64) {
	h.uplink.countDrops(reason, count)
}
