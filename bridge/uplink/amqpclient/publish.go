package amqpclient

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/cespare/xxhash/v2"
	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/wrenmq/wrenmq/bridge/uplink/upstream"
	"github.com/wrenmq/wrenmq/internal/fieldtable"
	"github.com/wrenmq/wrenmq/internal/message"
)

func (c *client) servePublisher(ctx context.Context, conn *upstream.Conn) error {
	amqpConn, err := c.logIn(conn, conn, upstream.Up)
	if err != nil {
		return err
	}
	watcherDone := make(chan struct{})
	go c.watchBlocking(amqpConn.NotifyBlocked(make(chan amqp.Blocking, 1)), watcherDone)
	defer func() { <-watcherDone }()
	defer closeConnection(conn, amqpConn)
	if c.config.FiltersOverlap && !c.host.State().HasEchoFilter {
		// Direct bindings from earlier settings must be gone before the first publish.
		_ = c.declareTopology(amqpConn) // the consumer's connection reports a failure
	}
	for isFirst := true; ; isFirst = false {
		p, err := c.openPublisher(conn, amqpConn)
		if err != nil {
			return err
		}
		if isFirst {
			conn.MarkReady()
		}
		err = c.host.Send(ctx, conn, p)
		close(p.pendingConfirms)
		if _, isRejection := upstream.AsRejection(err); !isRejection || amqpConn.IsClosed() {
			return err
		}
	}
}

func (c *client) watchBlocking(notifications <-chan amqp.Blocking, done chan<- struct{}) {
	defer close(done)
	defer c.host.SetStalled(upstream.StallUpstreamBlocked, false)
	for notification := range notifications {
		c.host.SetStalled(upstream.StallUpstreamBlocked, notification.Active)
		if notification.Active {
			c.host.ReportError(errors.New("the upstream blocks publishers: " + notification.Reason))
		}
	}
}

// publisher is a channel in confirm mode. It implements upstream.Publisher.
type publisher struct {
	*client
	channel  *amqp.Channel
	frameMax int

	pendingConfirms chan pendingConfirm
	results         chan upstream.Result
	closeErr        error // valid once results is closed
}

// pendingConfirm is a message that awaits its confirm. NotifyPublish would be cheaper,
// but it reports a nack as an ack if an out-of-order multiple ack follows.
type pendingConfirm struct {
	*amqp.DeferredConfirmation
	tag         uint16
	fingerprint uint64
}

// computeFingerprint identifies the message of a basic.return, which has no tag. The
// message id alone does not, since a publisher's own ids may repeat.
func computeFingerprint(messageID, routingKey string, body []byte) uint64 {
	return xxhash.Sum64String(messageID) ^ 3*xxhash.Sum64String(routingKey) ^ 5*xxhash.Sum64(body)
}

func (c *client) openPublisher(conn *upstream.Conn, amqpConn *amqp.Connection) (*publisher, error) {
	channel, err := amqpConn.Channel()
	if err != nil {
		return nil, err
	}
	closeErrors := channel.NotifyClose(make(chan *amqp.Error, 1))
	returns := channel.NotifyReturn(make(chan amqp.Return, 64))
	if err := channel.Confirm(false); err != nil {
		return nil, err
	}
	p := &publisher{
		client: c, channel: channel, frameMax: amqpConn.Config.FrameSize,
		pendingConfirms: make(chan pendingConfirm, c.config.Window), results: make(chan upstream.Result, c.config.Window),
	}
	go func() {
		defer close(p.results)
		p.collectResults(returns)
		p.closeErr = waitForClose(conn, closeErrors)
	}()
	return p, nil
}

// collectResults turns confirms and returns into results, until the channel closes.
func (p *publisher) collectResults(returns <-chan amqp.Return) {
	returnCounts := map[uint64]int{} // by fingerprint
	countReturn := func(r amqp.Return) { returnCounts[computeFingerprint(r.MessageId, r.RoutingKey, r.Body)]++ }
	var oldest pendingConfirm
	for {
		pendingConfirms, confirmed := p.pendingConfirms, (<-chan struct{})(nil)
		if oldest.DeferredConfirmation != nil {
			pendingConfirms, confirmed = nil, oldest.Done()
		}
		var isOpen bool
		select {
		case oldest, isOpen = <-pendingConfirms:
			if !isOpen {
				return
			}
			continue
		case returned, isOpen := <-returns:
			if isOpen {
				countReturn(returned)
				continue
			}
			if confirmed == nil {
				if len(p.pendingConfirms) == 0 {
					return
				}
				continue
			}
			<-confirmed // closing the channel completes every confirmation
		case <-confirmed:
		}
		for range len(returns) { // a return precedes its ack
			countReturn(<-returns)
		}
		result := upstream.Result{Tag: oldest.tag, Outcome: upstream.Accepted}
		switch {
		case !oldest.Acked() && p.channel.IsClosed():
			return
		case !oldest.Acked():
			result.Outcome = upstream.Busy
			result.Reason = "the upstream answered with a nack: a queue there is full or unavailable"
		case returnCounts[oldest.fingerprint] > 0:
			result.Outcome = upstream.Unroutable
			result.Reason = "the upstream returned a message as unroutable: no queue is bound to its key"
			returnCounts[oldest.fingerprint]--
			if returnCounts[oldest.fingerprint] == 0 {
				delete(returnCounts, oldest.fingerprint)
			}
		}
		p.results <- result
		oldest = pendingConfirm{}
	}
}

func (p *publisher) Capabilities() upstream.Capabilities {
	return upstream.Capabilities{Protocol: message.AMQP, Window: p.config.Window, HasBackpressure: true}
}

func (p *publisher) Results() <-chan upstream.Result { return p.results }

// Err tells the fault of a message from that of the link, such as a missing exchange
// or a missing permission for it.
func (p *publisher) Err() error {
	amqpErr, isAMQPError := errors.AsType[*amqp.Error](p.closeErr)
	switch {
	case errors.Is(p.closeErr, upstream.ErrClosedByUpstream):
		return &upstream.Rejection{Reason: p.closeErr.Error(), IsAmbiguous: true}
	case !isAMQPError:
		return p.closeErr
	case p.echoMarker.isRefusedBy(amqpErr):
		p.echoMarker = echoMarker{}
		return fmt.Errorf("%w: the upstream refuses the BCC key for that: %w", errNoEchoFilter, amqpErr)
	}
	switch amqpErr.Code {
	case amqp.PreconditionFailed, amqp.ContentTooLarge:
		return &upstream.Rejection{Reason: amqpErr.Reason}
	case amqp.AccessRefused:
		if strings.Contains(amqpErr.Reason, "access to topic '") {
			return &upstream.Rejection{Reason: amqpErr.Reason, AppliesToTopic: true}
		}
	case amqp.FrameError, amqp.SyntaxError, amqp.UnexpectedFrame, amqp.NotImplemented, amqp.InternalError:
		return &upstream.Rejection{Reason: amqpErr.Reason, IsAmbiguous: true}
	}
	return amqpErr
}

func (p *publisher) Publish(tag uint16, m *message.Message) error {
	if len(m.Topic) > fieldtable.MaxShortString {
		return &upstream.Rejection{Reason: fmt.Sprintf("with the prefix its routing key has %d bytes, but AMQP allows %d", len(m.Topic), fieldtable.MaxShortString)}
	}
	publishing, headerFrameSize := convertToPublishing(m, p.echoMarker.buildKey(m.Topic))
	if p.frameMax > 0 && headerFrameSize > p.frameMax {
		return &upstream.Rejection{Reason: fmt.Sprintf("its properties need a frame of %d bytes, but the upstream's frame_max is %d", headerFrameSize, p.frameMax)}
	}
	routingKey := string(m.Topic)
	confirmation, err := p.channel.PublishWithDeferredConfirm(p.config.Exchange, routingKey, true, false, publishing)
	if err == nil {
		p.pendingConfirms <- pendingConfirm{confirmation, tag, computeFingerprint(publishing.MessageId, routingKey, publishing.Body)}
	}
	return err
}
