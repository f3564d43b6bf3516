package amqp

import (
	"crypto/x509"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/wrenmq/wrenmq/broker/queue"
	"github.com/wrenmq/wrenmq/internal/auth"
	"github.com/wrenmq/wrenmq/internal/codec/amqpcodec"
	"github.com/wrenmq/wrenmq/internal/fieldtable"
	"github.com/wrenmq/wrenmq/internal/frontend"
	"github.com/wrenmq/wrenmq/internal/monitor"
	"github.com/wrenmq/wrenmq/internal/transport"
)

const (
	maxFrameMax = 128 << 10
	// handshakeFrameMax is the frame limit before tuning. It fits a JWT as the password.
	handshakeFrameMax = 16 << 10
)

// peerInfo is the client's identity and properties from connection.start-ok.
type peerInfo struct {
	properties          fieldtable.Table
	userName, mechanism string
	// supportsCancelNotify is true if the client accepts basic.cancel from the server.
	supportsCancelNotify bool
}

func (p *peerInfo) hasCapability(capability string) bool {
	v, _ := p.properties.Get("capabilities")
	capabilities, _ := v.Table()
	v, _ = capabilities.Get(capability)
	can, _ := v.Bool()
	return can
}

type loginState struct {
	loginAttempt *auth.Attempt // nil unless a login is in progress
	grant        auth.Grant
	pendingSlot  frontend.PendingSlot
}

// handleProtocolHeader responds to the protocol header and returns the number of bytes
// consumed, or 0 if the header is incomplete.
func (c *Connection) handleProtocolHeader(in []byte) int {
	actual := string(in[:min(len(in), len(amqpcodec.ProtocolHeader))])
	switch {
	case !strings.HasPrefix(amqpcodec.ProtocolHeader, actual):
		reason := "the client does not speak AMQP 0-9-1"
		if transport.BeginsTLS(in) {
			reason = transport.ErrUnexpectedTLS.Error()
		}
		c.recordRefusal(monitor.RefusedProtocol, reason)
		c.sock.EndWrite(append(c.sock.BeginWrite(), amqpcodec.ProtocolHeader...))
		c.closeSocket()
	case actual != amqpcodec.ProtocolHeader:
		return 0
	default:
		mechanisms := "PLAIN AMQPLAIN"
		if c.getVerifiedCertificate() != nil {
			mechanisms += " EXTERNAL"
		}
		c.state = stateAwaitingStartOk
		c.sendMethod(0, &amqpcodec.ConnectionStart{VersionMinor: 9, ServerProperties: c.server.properties, Mechanisms: mechanisms, Locales: "en_US"})
	}
	return len(actual)
}

// getVerifiedCertificate returns the client certificate if TLS has verified one, or nil.
func (c *Connection) getVerifiedCertificate() *x509.Certificate {
	if state := c.sock.TLS(); state != nil && len(state.VerifiedChains) > 0 {
		return state.PeerCertificates[0]
	}
	return nil
}

func (c *Connection) handleConnectionMethod(method amqpcodec.Method) error {
	switch m := method.(type) {
	case *amqpcodec.ConnectionStartOk:
		if c.state == stateAwaitingStartOk {
			return c.handleStartOk(m)
		}
	case *amqpcodec.ConnectionTuneOk:
		if c.state == stateAwaitingTuneOk {
			return c.handleTuneOk(m)
		}
	case *amqpcodec.ConnectionOpen:
		if c.state == stateAwaitingOpen {
			return c.handleOpen(m.VirtualHost)
		}
	case *amqpcodec.ConnectionUpdateSecret:
		if c.state == stateOpen {
			c.beginLogin(auth.Credentials{User: c.userName, Password: []byte(m.NewSecret)})
			return nil
		}
	}
	id, code := amqpcodec.IDOf(method), amqpcodec.CommandInvalid
	if id.Class() != amqpcodec.IDOf(&amqpcodec.ConnectionOpen{}).Class() {
		code = amqpcodec.ChannelError
	}
	return amqpcodec.Errorf(code, "unexpected %v on channel 0", id)
}

func (c *Connection) handleStartOk(m *amqpcodec.ConnectionStartOk) error {
	if !c.server.pendingConnections.BeginLogin(&c.pendingSlot, len(m.ClientProperties)+len(m.Response), c.limits.MaxHandshakes) {
		c.rejectPendingConnection()
		return nil
	}
	c.properties, c.mechanism = slices.Clone(m.ClientProperties), m.Mechanism
	c.supportsCancelNotify = c.hasCapability("consumer_cancel_notify")
	var credentials auth.Credentials
	var hasCredentials bool
	switch m.Mechanism {
	case "PLAIN":
		parts := strings.SplitN(m.Response, "\x00", 3)
		hasCredentials = len(parts) == 3
		if hasCredentials {
			credentials.User, credentials.Password = parts[1], []byte(parts[2])
		}
	case "AMQPLAIN":
		v, _ := fieldtable.Table(m.Response).Get("LOGIN")
		user, _ := v.Text()
		v, _ = fieldtable.Table(m.Response).Get("PASSWORD")
		credentials.User = string(user)
		credentials.Password, hasCredentials = v.Text()
	case "EXTERNAL":
		credentials.Certificate = c.getVerifiedCertificate()
		hasCredentials = credentials.Certificate != nil
	default:
		return amqpcodec.Errorf(amqpcodec.CommandInvalid, "unknown authentication mechanism '%s'", m.Mechanism)
	}
	if !hasCredentials {
		return refusalError{amqpcodec.Errorf(amqpcodec.AccessRefused, "the %s login has no credentials", m.Mechanism), monitor.RefusedLogin}
	}
	c.userName = strings.Clone(credentials.User) // do not retain the buffer that holds the password
	c.beginLogin(credentials)
	return nil
}

func (c *Connection) beginLogin(credentials auth.Credentials) {
	credentials.Local, credentials.Address = c.sock.Local(), c.sock.RemoteAddr().Addr()
	c.loginAttempt = c.server.broker.Users().Login(credentials, c.sock)
	c.finishLogin()
}

// finishLogin continues the handshake or the secret update if loginAttempt has completed.
func (c *Connection) finishLogin() {
	if c.loginAttempt == nil || !c.loginAttempt.Done() {
		return
	}
	grant, err := c.loginAttempt.Result()
	c.loginAttempt = nil
	if err == nil && c.state == stateOpen && grant.User != c.user {
		err = fmt.Errorf("the new secret authenticates user %q, expected %q", grant.User.Name(), c.userName)
	}
	if err != nil {
		c.refuseLogin(err)
		return
	}
	c.grant, c.credentialsExpireAt = grant, 0
	if !grant.Expires.IsZero() {
		c.credentialsExpireAt = c.now.Add(max(time.Until(grant.Expires), 0))
	}
	if c.state == stateOpen {
		c.scheduleNoLaterThan(c.credentialsExpireAt)
		c.sendMethod(0, &amqpcodec.ConnectionUpdateSecretOk{})
		return
	}
	c.state = stateAwaitingTuneOk
	c.user = grant.User
	c.userName = grant.User.Name()
	c.sendMethod(0, &amqpcodec.ConnectionTune{
		ChannelMax: c.limits.MaxChannels, FrameMax: maxFrameMax,
		Heartbeat: uint16(min(c.limits.Heartbeat/time.Second, math.MaxUint16)),
	})
}

// refuseLogin logs cause and closes the connection without disclosing cause to the client.
func (c *Connection) refuseLogin(cause error) {
	kind := monitor.RefusedLogin
	e := amqpcodec.Errorf(amqpcodec.AccessRefused, "Login was refused using authentication mechanism %s. For details see the broker logfile.", c.mechanism)
	if errors.Is(cause, auth.ErrOverloaded) {
		kind, e = monitor.RefusedLimit, amqpcodec.Errorf(amqpcodec.ResourceError, "%v; try again later", auth.ErrOverloaded)
	}
	c.recordRefusal(kind, cause.Error())
	if c.state == stateOpen || c.hasCapability("authentication_failure_close") {
		c.sendClose(e, 0)
	} else {
		c.closeSocket()
	}
}

func (c *Connection) handleTuneOk(m *amqpcodec.ConnectionTuneOk) error {
	switch {
	case m.FrameMax > maxFrameMax || m.FrameMax != 0 && m.FrameMax < amqpcodec.MinFrameMax:
		return amqpcodec.Errorf(amqpcodec.NotAllowed, "frame_max %d is outside the range %d to %d", m.FrameMax, amqpcodec.MinFrameMax, maxFrameMax)
	case m.ChannelMax > c.limits.MaxChannels:
		return newLimitError(amqpcodec.NotAllowed, "channel_max %d exceeds the limit of %d", m.ChannelMax, c.limits.MaxChannels)
	}
	c.frameMax = int(m.FrameMax)
	if c.frameMax == 0 {
		c.frameMax = maxFrameMax
	}
	c.channelMax = m.ChannelMax
	if c.channelMax == 0 {
		c.channelMax = c.limits.MaxChannels
	}
	c.state, c.heartbeat = stateAwaitingOpen, time.Duration(m.Heartbeat)*time.Second
	if c.heartbeat == 0 {
		c.sock.EnableKeepAliveProbes()
	}
	return nil
}

func (c *Connection) handleOpen(vhostName string) error {
	// Describe may read these as soon as the connection is registered.
	c.vhostName, c.openedAt = strings.Clone(vhostName), time.Now()
	c.channels = map[uint16]*channel{}
	client, err := c.server.broker.Connect(c.grant, c.vhostName, c)
	if err != nil {
		return toOpenError(err)
	}
	c.endHandshake()
	c.state, c.client = stateOpen, client
	c.server.monitor.AMQP.Opened.Add(1)
	c.sendMethod(0, &amqpcodec.ConnectionOpenOk{})
	c.deadline, c.lastHeartbeatAt = 0, c.now
	c.scheduleTimers()
	return nil
}

// toOpenError converts a virtual host access error to a hard NOT_ALLOWED error.
func toOpenError(err error) error {
	kind := monitor.RefusedPermission
	if queue.HasKind(err, queue.NotFound) {
		kind = monitor.RefusedLogin
	}
	return refusalError{amqpcodec.Errorf(amqpcodec.NotAllowed, "%v", err), kind}
}

func (c *Connection) endHandshake() { c.server.pendingConnections.Remove(&c.pendingSlot) }

func (c *Connection) rejectPendingConnection() {
	c.recordRefusal(monitor.RefusedLimit, "too many connections have yet to log in")
	c.closeSocket()
}
