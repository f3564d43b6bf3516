package bench

import (
	"cmp"
	"context"
	"fmt"
	"net"
	"strings"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/wrenmq/wrenmq/firmware-sim/endpoint"
)

// maxConcurrentDials limits concurrent connection attempts. It is below Mosquitto's listen backlog
// of 100.
const maxConcurrentDials = 64

// clientGroup owns a set of connections and the goroutines that use them. The first call of cancel
// sets the cause of ctx and resets all connections.
type clientGroup struct {
	*Workload
	ctx       context.Context
	cancel    context.CancelCauseFunc
	endpoints map[Protocol]endpoint.Endpoint
	tasks     sync.WaitGroup

	mu    sync.Mutex
	conns map[net.Conn]bool
}

func newClientGroup(ctx context.Context, w *Workload, endpoints map[Protocol]endpoint.Endpoint) *clientGroup {
	c := &clientGroup{Workload: w, endpoints: endpoints, conns: map[net.Conn]bool{}}
	c.ctx, c.cancel = context.WithCancelCause(ctx)
	c.tasks.Go(func() {
		<-c.ctx.Done()
		c.mu.Lock()
		defer c.mu.Unlock()
		for conn := range c.conns {
			endpoint.Reset(conn)
		}
	})
	return c
}

// close cancels the group, and waits until its connections are closed and its goroutines have
// exited.
func (c *clientGroup) close() {
	c.cancel(nil)
	c.tasks.Wait()
}

func (c *clientGroup) startReadLoop(cl client, handler receiveHandler) {
	c.tasks.Go(func() { c.cancel(cl.runReadLoop(handler)) })
}

// runConcurrently calls task for each i from 0 to n-1, at most maxConcurrentDials at a time. The
// first error cancels the group and is returned.
func (c *clientGroup) runConcurrently(n int, task func(i int) error) error {
	var group errgroup.Group
	group.SetLimit(maxConcurrentDials)
	for i := 0; i < n && c.ctx.Err() == nil; i++ {
		group.Go(func() error {
			if err := task(i); err != nil {
				c.cancel(err)
			}
			return nil
		})
	}
	_ = group.Wait() // Errors are reported through c.ctx.
	return context.Cause(c.ctx)
}

// dialAndHandshake dials the endpoint of p and runs handshake, which must finish within
// endpoint.Timeout.
func (c *clientGroup) dialAndHandshake(p Protocol, name string, s *bufferedConn, handshake func(endpoint.Endpoint) error) (err error) {
	e := c.endpoints[p]
	e.Username = strings.ReplaceAll(e.Username, "{device}", extractClientNumber(name))
	if s.conn, err = e.Dial(c.ctx); err != nil {
		return err
	}
	c.mu.Lock()
	c.conns[s.conn] = true
	c.mu.Unlock()
	timeoutTimer := time.AfterFunc(endpoint.Timeout, func() {
		c.cancel(fmt.Errorf("timeout after %v in the handshake with %v", endpoint.Timeout, e))
	})
	defer timeoutTimer.Stop()
	// If the group was cancelled, it may have reset its connections before this one was added.
	err = context.Cause(c.ctx)
	if err == nil {
		err = handshake(e)
	}
	if err != nil {
		endpoint.Reset(s.conn)
	}
	return err
}

func (c *clientGroup) connectMQTT(name string, persistent bool) (*mqttClient, error) {
	cl := &mqttClient{version: mqttVersions[c.MQTTVersion], qos: byte(c.QoS), retain: c.Retain}
	if c.Properties {
		cl.properties = makeRequestProperties()
	}
	return cl, c.dialAndHandshake(MQTT, name, &cl.bufferedConn, func(e endpoint.Endpoint) error { return cl.connect(e, name, persistent) })
}

// disconnectClient disconnects cl gracefully and removes it from the group.
func (c *clientGroup) disconnectClient(cl *mqttClient) error {
	if err := cl.disconnect(); err != nil {
		return err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	delete(c.conns, cl.conn)
	return nil
}

// connect connects a client. name is the client ID for MQTT, and the queue name for AMQP.
func (c *clientGroup) connect(p Protocol, name string, persistent bool) (client, error) {
	if p == MQTT {
		return c.connectMQTT(name, persistent)
	}
	cl := &amqpClient{queueName: name, prefetch: uint16(c.Prefetch), confirm: c.QoS > 0}
	return cl, c.dialAndHandshake(AMQP, name, &cl.bufferedConn, cl.connect)
}

func formatPublisherName(i int) string  { return fmt.Sprintf("bench-pub-%06d", i) }
func formatSubscriberName(i int) string { return fmt.Sprintf("bench-sub-%06d", i) }

// extractClientNumber returns the trailing digits of name, or "000000" if it has none.
func extractClientNumber(name string) string {
	return cmp.Or(name[len(strings.TrimRight(name, "0123456789")):], "000000")
}
