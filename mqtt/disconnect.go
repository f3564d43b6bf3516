package mqtt

import (
	"errors"
	"io"
	"time"

	"github.com/rs/zerolog"

	"github.com/wrenmq/wrenmq/internal/clock"
	"github.com/wrenmq/wrenmq/internal/codec/mqttcodec"
	"github.com/wrenmq/wrenmq/internal/monitor"
	"github.com/wrenmq/wrenmq/internal/transport"
	"github.com/wrenmq/wrenmq/session"
)

const (
	reasonLoggedOut = "its login was ended"
	reasonShutdown  = "the broker stopped"
)

func (c *conn) onDisconnect(b *batch, h mqttcodec.Header, body []byte) error {
	var p mqttcodec.Disconnect
	if err := p.Decode(c.version, h, body); err != nil {
		return err
	}
	if expiry, ok := p.Properties.Uint(mqttcodec.SessionExpiryInterval); ok && !c.session.SetExpiry(expiry) {
		return newProtocolError(mqttcodec.ProtocolError, "DISCONNECT sets a session expiry, but CONNECT had none")
	}
	if p.Code == mqttcodec.NormalDisconnection {
		c.closeConnection(b, mqttcodec.Success, "disconnected", session.DiscardWill)
	} else {
		c.closeConnection(b, mqttcodec.Success, "disconnected: "+p.Code.String(), session.PublishWill)
	}
	return nil
}

// Shutdown implements transport.Handler.
func (c *conn) Shutdown(now clock.Time) {
	if c.state == ended {
		return
	}
	b := c.beginBatch(now)
	defer c.finishBatch(b)
	c.closeConnection(b, mqttcodec.ServerShuttingDown, reasonShutdown, session.KeepWill)
}

// Closed implements transport.Handler.
func (c *conn) Closed(cause error, now clock.Time) {
	if c.state == ended {
		return
	}
	b := c.beginBatch(now)
	defer c.finishBatch(b)
	switch {
	case errors.Is(cause, transport.ErrServerClosed):
		c.closeConnection(b, mqttcodec.Success, reasonShutdown, session.KeepWill)
	case cause == nil || errors.Is(cause, io.EOF):
		c.closeConnection(b, mqttcodec.Success, "connection closed without DISCONNECT", session.PublishWill)
	default:
		c.closeConnection(b, mqttcodec.Success, "connection lost: "+cause.Error(), session.PublishWill)
	}
}

func (c *conn) handleEviction(b *batch, reason session.Eviction) {
	switch reason {
	case session.TakenOver: // [MQTT-3.1.4-3]
		c.closeConnection(b, mqttcodec.SessionTakenOver, "taken over by a new connection", session.PublishWill)
	case evictedBeforeLogin:
		c.closeWithError(b, errTooManyPendingConnections)
	case session.Kicked:
		c.closeConnection(b, mqttcodec.AdministrativeAction, "closed by an operator", session.PublishWill)
	case session.LoggedOut:
		c.closeConnection(b, mqttcodec.NotAuthorized, reasonLoggedOut, session.PublishWill)
	}
}

// closeWithError closes the connection for err, which is a *mqttcodec.Error or a
// *loginError [MQTT-4.13.1-1].
func (c *conn) closeWithError(b *batch, err error) {
	if login, ok := errors.AsType[*loginError](err); ok {
		c.reportRefusal(monitor.RefusedLogin, login.Error())
		c.closeConnection(b, login.code, login.code.String(), session.PublishWill)
		return
	}
	code, kind := mqttcodec.UnspecifiedError, monitor.RefusedProtocol
	if protocolErr, ok := errors.AsType[*mqttcodec.Error](err); ok {
		code = protocolErr.Code
	}
	switch code {
	case mqttcodec.NotAuthorized:
		kind = monitor.RefusedPermission
	case mqttcodec.PacketTooLarge, mqttcodec.QuotaExceeded, mqttcodec.ServerBusy, mqttcodec.ReceiveMaximumExceeded:
		kind = monitor.RefusedLimit
	}
	c.reportRefusal(kind, err.Error())
	c.closeConnection(b, code, monitor.TruncateText(err.Error()), session.PublishWill)
}

// closeConnection closes the connection. A failure code is sent to the client with
// reason, if its protocol version allows.
func (c *conn) closeConnection(b *batch, code mqttcodec.ReasonCode, reason string, willAction session.WillAction) {
	if c.state == connected {
		c.applyPubacks(b)
		c.closeDeferredPublishes(b)
	}
	if c.session != nil {
		if line := c.listener.Monitor.ClientLog.Debug(); line.Enabled() {
			c.addLogFields(line).Str("reason", reason).Msg("disconnected")
		}
		c.listener.Monitor.MQTT.Closed.Add(1)
		c.session.Disconnect(reason, willAction)
	}
	switch out := c.getReplyBuffer(b, 0); {
	case !code.Failed():
	case c.state == admitting: // [MQTT-3.14.0-1]
		*out = c.appendConnackRefusal(*out, code, reason)
	case c.state == connected && c.version == mqttcodec.V5:
		*out = c.appendWithReasonString(*out, reason, func(dst []byte, properties mqttcodec.Properties) []byte {
			return (&mqttcodec.Disconnect{Code: code, Properties: properties}).Append(dst, c.version)
		})
	}
	if c.handshake != nil {
		c.endHandshake()
	}
	c.state = ended
	c.session = nil
	c.optional = nil
	c.flushReplies(b)
	if c.replies == nil {
		c.transport.Close()
		return
	}
	// Without its pending acknowledgements, the client would send those messages again.
	c.awaitSync(b)
	c.pauseReading(pauseClosing)
	c.transport.SetDeadline(b.now.Add(closeSyncTimeout))
}

// closeSyncTimeout is how long an ended connection waits for the sync of its replies.
const closeSyncTimeout = 2 * time.Second

func (c *conn) fitsPacketSize(size int) bool { return size <= int(c.maxPacketSize) } // [MQTT-3.1.2-24]

// appendWithReasonString appends a packet with a reason string, or without if that would make
// it too large for the client [MQTT-3.2.2-19] [MQTT-3.14.2-3].
func (c *conn) appendWithReasonString(dst []byte, text string, encode func([]byte, mqttcodec.Properties) []byte) []byte {
	var properties mqttcodec.Properties
	if text != "" {
		properties.AddBytes(mqttcodec.ReasonString, []byte(monitor.TruncateText(text)))
	}
	for _, with := range [...]mqttcodec.Properties{properties, nil} {
		if out := encode(dst, with); c.fitsPacketSize(len(out) - len(dst)) {
			return out
		}
	}
	return dst
}

// getIdentity returns the client id and user name, or empty strings if they are not
// known yet.
func (c *conn) getIdentity() (clientID, user string) {
	switch {
	case c.handshake != nil:
		return c.handshake.clientID, c.handshake.user
	case c.session != nil:
		return c.session.ClientID(), c.session.User().Name()
	}
	return "", ""
}

func (c *conn) addLogFields(line *zerolog.Event) *zerolog.Event {
	clientID, user := c.getIdentity()
	return line.Str("protocol", "mqtt").Stringer("address", c.transport.RemoteAddr()).Str("client_id", monitor.TruncateText(clientID)).Str("user", user)
}

// reportRefusal logs and counts a refusal.
func (c *conn) reportRefusal(kind monitor.RefusalKind, reason string) {
	clientID, user := c.getIdentity()
	c.listener.Monitor.Refuse(monitor.Refusal{
		Kind: kind, Protocol: "mqtt", Address: c.transport.RemoteAddr(), ClientID: clientID, User: user, Reason: reason,
	})
}
