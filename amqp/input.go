package amqp

import (
	"errors"

	"github.com/wrenmq/wrenmq/internal/codec/amqpcodec"
)

// maxUnreadReplyBytes bounds the replies written to a congested socket. Beyond it, reading
// pauses until the client has drained the output.
const maxUnreadReplyBytes = 256 << 10

// These errors leave the current frame unconsumed in the input.
var (
	// errRetryAfterWake pauses reading. The frame is retried after the next wake-up.
	errRetryAfterWake = errors.New("frame must be retried after a wake-up")
	// errNeedMoreInput retries the frame once the content frames after it have arrived.
	errNeedMoreInput = errors.New("more input is needed")
)

// processInput handles the frames of in. isReplay is true if they were deferred earlier.
// isStalled is true if progress depends on a wake-up and not on more input.
func (c *Connection) processInput(in []byte, isReplay bool) (consumed int, isStalled bool) {
	if c.state == stateAwaitingHeader {
		consumed = c.handleProtocolHeader(in)
		if consumed == 0 {
			return 0, false
		}
	}
	for c.state != stateClosed {
		rest := in[consumed:]
		f, size, err := c.parseFrame(rest)
		if err != nil {
			if c.state != stateAwaitingCloseOk {
				c.closeWithError(err, 0)
			}
			c.closeSocket() // framing is lost, so close-ok cannot be parsed
			break
		}
		if size > len(rest) {
			return consumed, false
		}
		extraBytes, err := c.handleFrame(f, rest[:size], rest[size:], isReplay)
		switch {
		case err == nil:
		case errors.Is(err, errRetryAfterWake):
			return consumed, true
		case errors.Is(err, errNeedMoreInput):
			return consumed, false
		default:
			c.handleFrameError(f, err)
		}
		consumed += size + extraBytes
	}
	return len(in), false
}

// parseFrame parses the first frame of in. Like RabbitMQ, it lets a frame exceed frame_max
// by the frame overhead, which some clients do not count.
func (c *Connection) parseFrame(in []byte) (amqpcodec.Frame, int, error) {
	return amqpcodec.Parse(in, c.frameMax+amqpcodec.Overhead)
}

// handleFrameError closes the channel of f, or the connection if err is a hard error.
func (c *Connection) handleFrameError(f amqpcodec.Frame, err error) {
	cause := amqpcodec.IDBasicPublish
	if f.Type == amqpcodec.TypeMethod {
		cause = f.MethodID()
	}
	if ch := c.findChannel(f.Channel); ch != nil && !toProtocolError(err).Code.ClosesConnection() {
		ch.closeWithError(err, cause)
	} else {
		c.closeWithError(err, cause)
	}
}

// handleFrame dispatches f, whose encoding is frameBytes. extraBytes is the number of
// bytes of remainingInput that it also consumed.
func (c *Connection) handleFrame(f amqpcodec.Frame, frameBytes, remainingInput []byte, isReplay bool) (extraBytes int, err error) {
	switch {
	case c.state == stateAwaitingCloseOk:
		c.handleFrameWhileClosing(f)
		return 0, nil
	case c.unreadReplyBytes > maxUnreadReplyBytes && c.sock.Congested(), c.loginAttempt != nil:
		return 0, errRetryAfterWake
	case f.Type == amqpcodec.TypeHeartbeat && f.Channel == 0:
		return 0, nil
	case f.Channel == 0:
		return 0, c.handleConnectionFrame(f)
	case c.state != stateOpen:
		return 0, amqpcodec.Errorf(amqpcodec.ChannelError, "frame on channel %d before connection.open", f.Channel)
	}
	if deferred, err := c.applyBackpressure(f, frameBytes, isReplay); deferred || err != nil {
		return 0, err
	}
	ch := c.findChannel(f.Channel)
	if ch != nil && ch.hasUnansweredMethod && !isSettlement(f) {
		c.flushReplies()
		if ch.hasUnansweredMethod {
			return 0, errRetryAfterWake
		}
		ch = c.findChannel(f.Channel) // the flush may have removed the channel
	}
	if ch == nil {
		return 0, c.openChannel(f)
	}
	if isReplay {
		remainingInput = nil // deferred frames cannot wait for more input
	}
	return ch.handleFrame(f, remainingInput)
}

func isMethod(f amqpcodec.Frame, id amqpcodec.MethodID) bool {
	return f.Type == amqpcodec.TypeMethod && f.MethodID() == id
}

// isSettlement reports whether f is basic.ack, basic.nack or basic.reject.
func isSettlement(f amqpcodec.Frame) bool {
	return isMethod(f, amqpcodec.IDBasicAck) || isMethod(f, amqpcodec.IDBasicNack) || isMethod(f, amqpcodec.IDBasicReject)
}

func decodeMethod(f amqpcodec.Frame) (amqpcodec.Method, error) {
	if f.Type != amqpcodec.TypeMethod {
		return nil, amqpcodec.Errorf(amqpcodec.UnexpectedFrame, "expected a method on channel %d, got a frame of type %d", f.Channel, f.Type)
	}
	return amqpcodec.DecodeMethod(f.Payload)
}

// handleConnectionFrame handles a frame on channel 0.
func (c *Connection) handleConnectionFrame(f amqpcodec.Frame) error {
	m, err := decodeMethod(f)
	if err != nil {
		return err
	}
	if len(c.deferredFrames) > 0 {
		return errRetryAfterWake
	}
	c.batch.flushSettlements()
	if _, ok := m.(*amqpcodec.ConnectionClose); !ok {
		return c.handleConnectionMethod(m)
	}
	c.flushReplies()
	c.releaseResources(stateClosed)
	c.sendMethod(0, &amqpcodec.ConnectionCloseOk{})
	c.closeSocket()
	return nil
}

func (c *Connection) handleFrameWhileClosing(f amqpcodec.Frame) {
	if f.Channel != 0 {
		return
	}
	switch m, _ := decodeMethod(f); m.(type) {
	case *amqpcodec.ConnectionClose:
		c.sendMethod(0, &amqpcodec.ConnectionCloseOk{})
		c.closeSocket()
	case *amqpcodec.ConnectionCloseOk:
		c.closeSocket()
	}
}
