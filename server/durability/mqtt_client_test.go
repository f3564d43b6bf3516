package durability

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"slices"
	"time"

	"github.com/wrenmq/wrenmq/internal/codec/mqttcodec"
)

// receiveTimeout bounds the wait for a packet or delivery that must arrive.
const receiveTimeout = 60 * time.Second

// violation is a guarantee that the broker did not meet. Any other error only means
// that the broker has stopped.
type violation string

func (b violation) Error() string { return string(b) }

func newViolation(format string, args ...any) error { return violation(fmt.Sprintf(format, args...)) }

// dial opens a connection that ends with ctx.
func dial(ctx context.Context, address string) (net.Conn, error) {
	conn, err := new(net.Dialer).DialContext(ctx, "tcp", address)
	if err != nil {
		return nil, err
	}
	_ = conn.(*net.TCPConn).SetLinger(0) // thousands of runs would use up the ports
	context.AfterFunc(ctx, func() { _ = conn.Close() })
	return conn, nil
}

// client speaks MQTT 5 packet by packet. Libraries do not let a test keep the
// state of each QoS 2 exchange across connections.
type client struct {
	conn             net.Conn
	in               *bufio.Reader
	out              []byte
	body             []byte
	isSessionPresent bool
}

type encodable interface {
	Append(dst []byte, v mqttcodec.Version) []byte
}

// persistentConnect returns a CONNECT whose session never expires.
func persistentConnect(id string) *mqttcodec.Connect { return expiringConnect(id, 1<<32-1) }

func expiringConnect(id string, seconds uint32) *mqttcodec.Connect {
	c := &mqttcodec.Connect{Version: mqttcodec.V5, ClientID: []byte(id)}
	c.Properties.AddUint(mqttcodec.SessionExpiryInterval, seconds)
	return c
}

func transientConnect(id string) *mqttcodec.Connect { return expiringConnect(id, 0) }

func connect(ctx context.Context, address string, request *mqttcodec.Connect) (*client, error) {
	conn, err := dial(ctx, address)
	if err != nil {
		return nil, err
	}
	c := &client{conn: conn, in: bufio.NewReader(conn), out: request.Append(nil)}
	h, err := c.expect(mqttcodec.CONNACK)
	if err != nil {
		return nil, err
	}
	var ack mqttcodec.Connack
	if err := ack.Decode(mqttcodec.V5, h, c.body); err != nil || ack.Code.Failed() {
		return nil, fmt.Errorf("refused with %v: %w", ack.Code, err)
	}
	c.isSessionPresent = ack.SessionPresent
	return c, nil
}

// send queues a packet, which is written when the client next reads.
func (c *client) send(p encodable) { c.out = p.Append(c.out, mqttcodec.V5) }

func (c *client) flush() error {
	_, err := c.conn.Write(c.out)
	c.out = c.out[:0]
	return err
}

func (c *client) read() (h mqttcodec.Header, err error) {
	defer func() {
		if errors.Is(err, os.ErrDeadlineExceeded) {
			err = violation(fmt.Sprintf("no packet arrived within %v", receiveTimeout))
		}
	}()
	if c.in.Buffered() == 0 {
		if err := errors.Join(c.conn.SetDeadline(time.Now().Add(receiveTimeout)), c.flush()); err != nil {
			return h, err
		}
	}
	for n, isComplete := 2, false; !isComplete; n++ {
		start, err := c.in.Peek(n)
		if err != nil {
			return h, err
		}
		if h, isComplete, err = mqttcodec.ReadHeader(start); err != nil {
			return h, newViolation("bad header: %v", err)
		}
	}
	_, _ = c.in.Discard(int(h.Len)) // it is buffered
	c.body = slices.Grow(c.body[:0], h.Remaining)[:h.Remaining]
	if _, err = io.ReadFull(c.in, c.body); err == nil && h.Type == mqttcodec.DISCONNECT {
		err = fmt.Errorf("disconnected with % x", c.body)
	}
	return h, err
}

func (c *client) expect(expected mqttcodec.Type) (mqttcodec.Header, error) {
	h, err := c.read()
	if err == nil && h.Type != expected {
		err = newViolation("received %v, expected %v", h.Type, expected)
	}
	return h, err
}

func (c *client) decodeAck(h mqttcodec.Header) (a mqttcodec.Ack, err error) {
	if err := a.Decode(mqttcodec.V5, h, c.body); err != nil {
		return a, newViolation("bad %v: %v", h.Type, err)
	}
	return a, nil
}

func (c *client) decodePublish(h mqttcodec.Header) (p mqttcodec.Publish, err error) {
	if err := p.Decode(mqttcodec.V5, h, c.body, new([]byte)); err != nil {
		return p, newViolation("bad PUBLISH: %v", err)
	}
	return p, nil
}

// receive returns the next message, and acknowledges it at QoS 1.
func (c *client) receive() (mqttcodec.Publish, error) {
	h, err := c.expect(mqttcodec.PUBLISH)
	if err != nil {
		return mqttcodec.Publish{}, err
	}
	p, err := c.decodePublish(h)
	if p.QoS == 1 {
		c.send(&mqttcodec.Ack{Type: mqttcodec.PUBACK, PacketID: p.PacketID})
	}
	return p, err
}

func (c *client) sendAndExpect(request encodable, reply mqttcodec.Type) error {
	c.send(request)
	_, err := c.expect(reply)
	return err
}

func (c *client) subscribe(filter string, qos byte) error {
	return c.sendAndExpect(&mqttcodec.Subscribe{PacketID: 1, Subscriptions: []mqttcodec.Subscription{{Filter: []byte(filter), QoS: qos}}}, mqttcodec.SUBACK)
}

func newPublish(topic, payload string, qos byte) *mqttcodec.Publish {
	return &mqttcodec.Publish{Topic: []byte(topic), Payload: []byte(payload), QoS: qos, PacketID: uint16(min(qos, 1))}
}

func (c *client) publishRetained(topic, payload string) error {
	p := newPublish(topic, payload, 1)
	p.Retain = true
	return c.sendAndExpect(p, mqttcodec.PUBACK)
}

func (c *client) ping() error {
	return c.sendAndExpect(&mqttcodec.Ping{Type: mqttcodec.PINGREQ}, mqttcodec.PINGRESP)
}

// disconnect returns once the broker has closed the connection.
func (c *client) disconnect() error {
	c.send(&mqttcodec.Disconnect{})
	err := c.flush()
	_, _ = io.Copy(io.Discard, c.in) // a reset counts as a close too
	return errors.Join(err, c.conn.Close())
}

// publishWindowed publishes n messages at QoS 1, a window at a time.
func publishWindowed(c *client, n, window int, next func(int) mqttcodec.Publish) error {
	for sent := 0; sent < n; {
		batch := min(window, n-sent)
		for i := range batch {
			m := next(sent + i)
			m.QoS, m.PacketID = 1, uint16(i+1)
			c.send(&m)
		}
		for range batch {
			h, err := c.expect(mqttcodec.PUBACK)
			if err != nil {
				return err
			}
			if ack, err := c.decodeAck(h); err != nil || ack.Code.Failed() {
				return newViolation("refused with %v: %v", ack.Code, err)
			}
			sent++
		}
	}
	return nil
}
