// Package mqttclient connects an uplink to an MQTT 5 upstream.
//
// One connection carries both directions. It is built on the broker's own codec,
// because a client library would keep a second copy of each message in flight, and
// none has a publish window that is both ordered and acknowledged.
package mqttclient

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"sync"
	"time"

	"github.com/wrenmq/wrenmq/bridge/uplink/upstream"
	"github.com/wrenmq/wrenmq/internal/codec/mqttcodec"
	"github.com/wrenmq/wrenmq/internal/monitor"
)

// maxPacketOverhead is how much larger than max_message_size a received packet may be.
const maxPacketOverhead = 256 << 10

// client implements upstream.Client. Only the goroutine in Serve uses its mutable fields.
type client struct {
	config upstream.Config
	host   upstream.Host
	// rejectsControlCharacters is set once a message with one has been found to end
	// connections. Later ones are then parked without being sent.
	rejectsControlCharacters bool
	// publishAfter is the end of the grace period after a lost session.
	publishAfter time.Time
}

// New returns a client that serves upstream.Both.
func New(config upstream.Config, host upstream.Host) upstream.Client {
	return &client{config: config, host: host}
}

// connection is one network connection, and its upstream.Publisher. It has five
// goroutines: Serve's, which publishes, and runReader, runPinger, runResubscriber and
// Host.Receive. Each group of fields below belongs to one of them.
type connection struct {
	*client
	conn   *upstream.Conn
	limits serverLimits // constant after logIn

	results       chan upstream.Result
	subscribeAcks chan *mqttcodec.Suback // SUBACK and UNSUBACK
	pingResponses chan struct{}
	queue         *upstream.ReceiveQueue // nil without down filters

	// runReader's. Others may read readErr once results is closed.
	reader        *bufio.Reader
	readErr       error
	receivedCount uint64
	isSkipping    bool

	// Serve's.
	publishBuffer     []byte
	lastTextErr       error // of checkControlCharacters, for the last message published
	hasReportedRetain bool

	// Host.Receive's.
	acks ackSequencer
}

// serverLimits are the limits that the upstream states in CONNACK.
type serverLimits struct {
	window, maxPacketSize                    int
	keepAlive                                time.Duration
	hasRetain, hasWildcards, hasBackpressure bool
}

func (c *client) Serve(ctx context.Context, conn *upstream.Conn, _ upstream.Direction) error {
	mqttConn := &connection{client: c, conn: conn, reader: bufio.NewReader(conn)}
	if err := mqttConn.logIn(); err != nil {
		return err
	}
	return mqttConn.run(ctx)
}

func (c *connection) run(ctx context.Context) error {
	c.results = make(chan upstream.Result, c.limits.window)
	c.subscribeAcks = make(chan *mqttcodec.Suback, 1)
	c.pingResponses = make(chan struct{}, 1)

	var goroutines sync.WaitGroup
	ctx, cancel := context.WithCancelCause(ctx)
	defer func() {
		cancel(nil)
		c.conn.StartCloseTimer()
		c.writePacket(&mqttcodec.Disconnect{})
		c.conn.Close()
		goroutines.Wait()
		c.host.SetStalled(upstream.StallNotSubscribed, false)
	}()
	if len(c.config.Filters) > 0 {
		c.queue = upstream.NewReceiveQueue(c.conn, upstream.AckInArrivalOrder)
		goroutines.Go(func() { cancel(cmp.Or(c.host.Receive(ctx, c.queue, c.settleDeliveries), errDeliveriesSkipped)) })
	}
	goroutines.Go(func() { c.runReader(ctx) })
	goroutines.Go(func() { c.runPinger(ctx) })

	refusedFilters, err := c.renewSubscriptions(ctx)
	if err != nil {
		return err
	}
	if err := c.verifyConnection(ctx); err != nil {
		return err
	}
	goroutines.Go(func() { c.runResubscriber(ctx, refusedFilters) })
	c.conn.MarkReady()
	if err := c.waitForGracePeriod(ctx); err != nil {
		return err
	}
	return c.host.Send(ctx, c.conn, c)
}

// writePacket ignores a failure, which the reader gets too.
func (c *connection) writePacket(packet interface {
	Append([]byte, mqttcodec.Version) []byte
}) {
	_, _ = c.conn.Write(packet.Append(nil, mqttcodec.V5))
}

// readPacket returns the next packet. The caller owns a PUBLISH's body; any other is
// valid until the next call.
func (c *connection) readPacket() (header mqttcodec.Header, body []byte, err error) {
	for length, isComplete := 2, false; !isComplete; length++ {
		prefix, err := c.reader.Peek(length)
		if err != nil {
			return header, nil, err
		}
		header, isComplete, err = mqttcodec.ReadHeader(prefix)
		if err != nil {
			return header, nil, fmt.Errorf("%w: %w", errNotMQTT5, err)
		}
	}
	if header.Size() > c.config.MaxMessageSize+maxPacketOverhead {
		return header, nil, fmt.Errorf("the upstream sent a packet of %d bytes, but max_message_size is %d", header.Size(), c.config.MaxMessageSize)
	}
	var packet []byte
	if header.Type != mqttcodec.PUBLISH && header.Size() <= c.reader.Size() {
		packet, err = c.reader.Peek(header.Size())
		_, _ = c.reader.Discard(len(packet)) // these bytes are buffered
	} else {
		packet = make([]byte, header.Size())
		_, err = io.ReadFull(c.reader, packet)
	}
	if err != nil {
		return header, nil, err
	}
	return header, header.Body(packet), nil
}

var errNotMQTT5 = errors.New("the upstream does not speak MQTT 5")

func (c *connection) logIn() error {
	connect, err := c.buildConnect()
	if err != nil {
		return err
	}
	_, _ = c.conn.Write(connect.Append(nil)) // the read fails too
	header, body, err := c.readPacket()
	switch {
	case err != nil:
		return err
	case header.Type != mqttcodec.CONNACK:
		return fmt.Errorf("the upstream sent %v instead of CONNACK", header.Type)
	case header.Remaining == 2:
		return errNotMQTT5
	}
	var connack mqttcodec.Connack
	err = connack.Decode(mqttcodec.V5, header, body)
	switch {
	case connack.Code.Failed():
		return errors.New(describeReasonCode("refused the connection", connack.Code, connack.Properties))
	case err != nil:
		return fmt.Errorf("cannot decode the upstream's CONNACK: %w", err)
	}
	return c.applyConnack(&connack)
}

func (c *connection) buildConnect() (*mqttcodec.Connect, error) {
	username, password := c.conn.Credentials.Username, c.conn.Credentials.Password
	if length := max(len(username), len(password)); length > math.MaxUint16 {
		return nil, fmt.Errorf("the user name or password has %d bytes, but MQTT allows %d", length, math.MaxUint16)
	}
	connect := &mqttcodec.Connect{
		Version: mqttcodec.V5, ClientID: []byte(c.config.ClientID), KeepAlive: uint16(c.config.KeepAlive.Seconds()),
		Username: []byte(username), HasUsername: username != "", Password: []byte(password), HasPassword: password != "",
		CleanStart: len(c.config.Filters) == 0,
	}
	connect.Properties.AddUint(mqttcodec.ReceiveMaximum, upstream.Prefetch)
	connect.Properties.AddUint(mqttcodec.MaximumPacketSize, uint32(c.config.MaxMessageSize+maxPacketOverhead))
	connect.Properties.AddUser([]byte(mqttcodec.BackpressureProperty), nil)
	if !connect.CleanStart {
		connect.Properties.AddUint(mqttcodec.SessionExpiryInterval, math.MaxUint32)
	}
	return connect, nil
}

func (c *connection) applyConnack(connack *mqttcodec.Connack) error {
	getProperty := func(id mqttcodec.PropertyID, defaultValue uint32) uint32 {
		if value, ok := connack.Properties.Uint(id); ok {
			return value
		}
		return defaultValue
	}
	if getProperty(mqttcodec.MaximumQoS, 1) == 0 {
		return errors.New("the upstream supports only QoS 0, which could lose messages")
	}
	c.limits = serverLimits{
		window:          min(c.config.Window, int(getProperty(mqttcodec.ReceiveMaximum, math.MaxUint16))),
		maxPacketSize:   int(min(getProperty(mqttcodec.MaximumPacketSize, mqttcodec.MaxSize), mqttcodec.MaxSize)),
		keepAlive:       c.config.KeepAlive,
		hasRetain:       getProperty(mqttcodec.RetainAvailable, 1) == 1,
		hasWildcards:    getProperty(mqttcodec.WildcardSubscriptionAvailable, 1) == 1,
		hasBackpressure: connack.Properties.HasUser(mqttcodec.BackpressureProperty),
	}
	if seconds := getProperty(mqttcodec.ServerKeepAlive, 0); seconds > 0 {
		c.limits.keepAlive = min(c.limits.keepAlive, time.Duration(seconds)*time.Second)
	}
	if len(c.config.Filters) == 0 {
		c.host.UpdateState(func(state *upstream.State) { *state = upstream.State{} }) // Clean Start has discarded the session
		return nil
	}
	var expiry time.Duration
	if seconds := getProperty(mqttcodec.SessionExpiryInterval, math.MaxUint32); seconds != math.MaxUint32 {
		expiry = time.Duration(max(seconds, 1)) * time.Second
	}
	isLost := c.host.ReportSession(connack.SessionPresent, expiry)
	if isLost && c.config.FiltersOverlap {
		c.publishAfter = time.Now().Add(c.config.GracePeriod)
	}
	return nil
}

// waitForGracePeriod delays publishing until the upstream's other subscribers have had
// time to return after it lost its sessions. With overlapping filters "no matching
// subscribers" cannot tell: Mosquitto counts the uplink's own No Local subscription.
func (c *connection) waitForGracePeriod(ctx context.Context) error {
	remaining := time.Until(c.publishAfter)
	if remaining <= 0 {
		return nil
	}
	c.host.SetStalled(upstream.StallUpstreamBlocked, true)
	defer c.host.SetStalled(upstream.StallUpstreamBlocked, false)
	c.host.ReportError(fmt.Errorf("the upstream has lost its sessions, so messages wait for grace_period (%v) while its subscribers reconnect", c.config.GracePeriod))
	_, err := waitForValue(ctx, c.conn, time.After(remaining))
	return err
}

// verifyConnection completes a round trip. An upstream that closes the connection
// because of the login or a subscription has then done so, and no message is blamed.
func (c *connection) verifyConnection(ctx context.Context) error {
	c.writePacket(&mqttcodec.Ping{Type: mqttcodec.PINGREQ})
	_, err := waitForValue(ctx, c.conn, c.pingResponses)
	return err
}

// waitForValue returns the next value of channel, or an error if ctx or conn ends first.
func waitForValue[T any](ctx context.Context, conn *upstream.Conn, channel <-chan T) (value T, err error) {
	select {
	case value = <-channel:
	case <-conn.Done():
		err = conn.Err()
	case <-ctx.Done():
		err = context.Cause(ctx)
	}
	return value, err
}

func (c *connection) runPinger(ctx context.Context) {
	for upstream.Sleep(ctx, c.limits.keepAlive/2) {
		c.writePacket(&mqttcodec.Ping{Type: mqttcodec.PINGREQ})
	}
}

// runReader never blocks for long, because PUBACKs are what frees disk space.
func (c *connection) runReader(ctx context.Context) {
	defer close(c.results)
	for c.readErr == nil {
		c.readErr = c.handleNextPacket(ctx)
	}
	c.conn.Fail(c.readErr)
}

// handleNextPacket tolerates failure codes that the specification does not list for a
// packet type. Mosquitto, for one, answers a PUBLISH with "packet too large".
func (c *connection) handleNextPacket(ctx context.Context) error {
	header, body, err := c.readPacket()
	if err != nil {
		return err
	}
	switch header.Type {
	case mqttcodec.PUBACK:
		var puback mqttcodec.Ack
		if err := puback.Decode(mqttcodec.V5, header, body); err != nil && !puback.Code.Failed() {
			return fmt.Errorf("cannot decode the upstream's PUBACK: %w", err)
		}
		select {
		case c.results <- classifyPuback(&puback):
		case <-ctx.Done():
		}
	case mqttcodec.PUBLISH:
		return c.handlePublish(header, body)
	case mqttcodec.SUBACK, mqttcodec.UNSUBACK:
		suback := new(mqttcodec.Suback)
		_ = suback.Decode(mqttcodec.V5, header, append([]byte(nil), body...)) // a missing code counts as a refusal
		trySend(c.subscribeAcks, suback)
	case mqttcodec.PINGRESP:
		trySend(c.pingResponses, struct{}{})
	case mqttcodec.DISCONNECT:
		var disconnect mqttcodec.Disconnect
		_ = disconnect.Decode(mqttcodec.V5, header, body) // the connection ends either way
		return &disconnectError{disconnect.Code, describeReasonCode("disconnected", disconnect.Code, disconnect.Properties)}
	}
	return nil
}

func trySend[T any](channel chan<- T, value T) {
	select {
	case channel <- value:
	default:
	}
}

// disconnectError is a DISCONNECT from the upstream.
type disconnectError struct {
	code mqttcodec.ReasonCode
	text string
}

func (e *disconnectError) Error() string { return e.text }

// describeReasonCode returns "the upstream", action, the code and its reason string.
func describeReasonCode(action string, code mqttcodec.ReasonCode, properties mqttcodec.Properties) string {
	text := fmt.Sprintf("the upstream %s: %v", action, code)
	if reasonString, _ := properties.Bytes(mqttcodec.ReasonString); len(reasonString) > 0 {
		text += " (" + monitor.TruncateText(string(reasonString)) + ")"
	}
	return text
}
