package uplink

import (
	"context"
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/wrenmq/wrenmq/bridge/uplink/amqpclient"
	"github.com/wrenmq/wrenmq/bridge/uplink/mqttclient"
	"github.com/wrenmq/wrenmq/bridge/uplink/upstream"
)

// startConnections starts a goroutine for each connection that the uplink needs: one
// for MQTT, and one for each direction for AMQP.
func (u *Uplink) startConnections(ctx context.Context) {
	host, config := clientHost{u}, u.buildClientConfig()
	if !u.endpoints[0].IsAMQP() {
		u.startConnection(ctx, mqttclient.New(config, host), upstream.Both)
		return
	}
	client := amqpclient.New(config, host)
	if len(host.State().Filters) > 0 {
		u.startConnection(ctx, client, upstream.Down)
	}
	if len(u.settings.Up) > 0 {
		u.startConnection(ctx, client, upstream.Up)
		return
	}
	// Messages may remain from earlier settings, or be added by Move or Retry.
	u.set.goroutines.Go(func() {
		for u.Status().Backlog == 0 {
			if waitForSignal(ctx, u.outbox.wake) != nil {
				return
			}
		}
		u.startConnection(ctx, client, upstream.Up)
	})
}

func (u *Uplink) buildClientConfig() upstream.Config {
	s := &u.settings
	return upstream.Config{
		ClientID: s.ClientID, Identity: u.record.identity, Exchange: s.Exchange, Prefix: s.Prefix,
		Filters: s.buildUpstreamFilters(), FiltersOverlap: s.Up.overlaps(s.Down),
		KeepAlive: s.KeepAlive, GracePeriod: s.GracePeriod, Window: s.Window,
		MaxMessageSize: u.set.MaxMessageSize, Now: u.set.Scheduler.Now,
	}
}

func (u *Uplink) startConnection(ctx context.Context, client upstream.Client, direction upstream.Direction) {
	u.health.setURL(direction, "")
	u.set.goroutines.Go(func() { u.runReconnectLoop(ctx, client, direction) })
}

// minStableDuration is how long a connection must last to reset the backoff.
const minStableDuration = 5 * time.Second

// runReconnectLoop keeps one connection open until ctx ends. After a failure it tries
// the next URL, and it backs off each time that all URLs have failed.
func (u *Uplink) runReconnectLoop(ctx context.Context, client upstream.Client, direction upstream.Direction) {
	var retryBackoff backoff
	for endpointIndex, failureCount := 0, 0; ; {
		endpoint, sentBefore := &u.endpoints[endpointIndex], u.sentCount.Load()
		readyAt, err := u.runConnection(ctx, client, direction, endpoint)
		if ctx.Err() != nil {
			return
		}
		u.reportError(fmt.Errorf("%v: %w", endpoint, err))
		// A connection that a message has ended is not a failure of its URL.
		_, isRejection := upstream.AsRejection(err)
		wasUsable := !readyAt.IsZero() && (time.Since(readyAt) > minStableDuration || u.sentCount.Load() > sentBefore)
		if isRejection || wasUsable {
			retryBackoff, failureCount = 0, 0
		}
		if !isRejection {
			endpointIndex = (endpointIndex + 1) % len(u.endpoints)
		}
		failureCount++
		delay := addJitter(minBackoff)
		if failureCount%len(u.endpoints) == 0 {
			delay = retryBackoff.nextDelay()
		}
		if !upstream.Sleep(ctx, delay) {
			return
		}
	}
}

// runConnection returns when the connection became ready, if it did, and why it ended.
func (u *Uplink) runConnection(ctx context.Context, client upstream.Client, direction upstream.Direction, endpoint *upstream.Endpoint) (readyAt time.Time, err error) {
	credentials, err := u.settings.Auth.LoadCredentials(endpoint)
	if err != nil {
		return readyAt, err
	}
	conn, err := upstream.Dial(ctx, endpoint, credentials, 2*u.settings.KeepAlive)
	if err != nil {
		return readyAt, err
	}
	defer conn.Close()
	defer u.health.setURL(direction, "")
	conn.MarkReady = func() {
		readyAt = time.Now()
		u.health.setURL(direction, endpoint.String())
		u.set.Monitor.ClientLog.Info().Str("uplink", u.Name()).Stringer("url", endpoint).Msg("connected to the upstream")
	}
	err = client.Serve(ctx, conn, direction)
	return readyAt, err
}

const minBackoff, maxBackoff = 100 * time.Millisecond, 30 * time.Second

// backoff is an exponential delay. The zero value starts at minBackoff.
type backoff time.Duration

func (b *backoff) nextDelay() time.Duration {
	*b = backoff(min(max(2*time.Duration(*b), minBackoff), maxBackoff))
	return addJitter(time.Duration(*b))
}

// addJitter keeps the gateways that lost one upstream from reconnecting simultaneously.
func addJitter(delay time.Duration) time.Duration { return delay/2 + rand.N(delay/2) }
