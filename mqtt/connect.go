package mqtt

import (
	"cmp"
	"crypto/rand"
	"errors"
	"math"
	"strings"
	"sync"
	"time"

	"github.com/wrenmq/wrenmq/broker"
	"github.com/wrenmq/wrenmq/internal/auth"
	"github.com/wrenmq/wrenmq/internal/codec/mqttcodec"
	"github.com/wrenmq/wrenmq/internal/frontend"
	"github.com/wrenmq/wrenmq/internal/message"
	"github.com/wrenmq/wrenmq/session"
)

// admissionTimeout bounds the wait for a password hash, a takeover and a sync.
const admissionTimeout = 2 * time.Minute

// handshake is the state of a connection from accept until CONNACK.
type handshake struct {
	slot frontend.PendingSlot
	mqttcodec.Connect
	body []byte // the buffer that Connect's slices point into

	clientID, vhost, user string
	attempt               *auth.Attempt // nil once it has succeeded
	grant                 auth.Grant
	sessionPresent        bool
	syncPosition          broker.Position
}

var errTooManyPendingConnections = newProtocolError(mqttcodec.ServerBusy, "too many connections have yet to log in")

var handshakePool = sync.Pool{New: func() any { return new(handshake) }}

func (c *conn) endHandshake() {
	hs := c.handshake
	c.listener.pending.Remove(&hs.slot)
	if hs.attempt != nil && !hs.attempt.Done() {
		hs.attempt.Cancel()
	}
	clear(hs.body) // it has the password
	*hs, c.handshake = handshake{body: hs.body}, nil
	handshakePool.Put(hs)
}

func (c *conn) onConnect(b *batch, h mqttcodec.Header, body []byte) error {
	hs := c.handshake
	c.state, hs.body = admitting, append(hs.body[:0], body...)
	err := hs.Decode(h, hs.body, nil)
	c.version = hs.Version
	if err != nil {
		return err
	}
	c.connectedAt, c.keepAlive = b.now, hs.KeepAlive
	if limit := uint16(b.options.MaxKeepAlive / time.Second); c.version == mqttcodec.V5 && limit > 0 && (c.keepAlive == 0 || c.keepAlive > limit) {
		c.keepAlive = limit
	}
	if c.keepAlive == 0 {
		c.transport.EnableKeepAliveProbes()
	}
	if size, ok := hs.Properties.Uint(mqttcodec.MaximumPacketSize); ok {
		c.maxPacketSize = min(size, mqttcodec.MaxSize)
	}
	aliases, _ := hs.Properties.Uint(mqttcodec.TopicAliasMaximum)
	problemInformation, hasProblemInformation := hs.Properties.Uint(mqttcodec.RequestProblemInformation)
	c.maxAliases, c.omitReasonStrings = uint16(min(int(aliases), b.options.MaxTopicAliases)), hasProblemInformation && problemInformation == 0

	hs.vhost, hs.user = c.listener.splitUser(string(hs.Username))
	hs.clientID = string(hs.ClientID)
	if hs.clientID == "" { // [MQTT-3.1.3-6]
		hs.clientID = "auto-" + rand.Text()
	}
	if err := checkConnect(b.options, &hs.Connect); err != nil {
		return err
	}
	if !c.listener.pending.BeginLogin(&hs.slot, len(body), b.options.MaxHandshakes) {
		return errTooManyPendingConnections
	}
	credentials := auth.Credentials{
		User: hs.user, Password: hs.Password, Anonymous: c.listener.AnonymousUser,
		Local: c.transport.Local(), Address: c.transport.RemoteAddr().Addr(), ClientID: hs.clientID,
	}
	if tls := c.transport.TLS(); tls != nil && len(tls.VerifiedChains) > 0 {
		credentials.Certificate = tls.VerifiedChains[0][0]
	}
	c.hasUsername = hs.user != "" || len(hs.Password) > 0 || credentials.Certificate != nil
	hs.attempt = c.listener.Users.Login(credentials, c.transport)
	if err := c.advanceHandshake(b); err != nil || c.state != admitting {
		return err
	}
	c.pauseReading(pauseAdmission) // [MQTT-3.1.4-6]
	c.transport.SetDeadline(b.now.Add(admissionTimeout))
	return nil
}

// splitUser parses "vhost:user". A colon is part of the user name if a user has that
// whole name, or if no virtual host has the prefix, because many devices use their MAC
// address as the name.
func (l *listener) splitUser(name string) (vhost, user string) {
	if i := strings.LastIndexByte(name, ':'); i >= 0 && l.Users.User(name) == nil && l.Get(name[:i]) != nil {
		return name[:i], name[i+1:]
	}
	return l.VHost, name
}

func checkConnect(o *Options, p *mqttcodec.Connect) error {
	if _, ok := p.Properties.Bytes(mqttcodec.AuthenticationMethod); ok {
		return newProtocolError(mqttcodec.BadAuthenticationMethod, "no authentication method is offered [MQTT-4.12.0-1]")
	}
	if len(p.ClientID) > maxClientIDBytes {
		return newProtocolError(mqttcodec.ClientIdentifierNotValid, "a client id of %d bytes is longer than the limit of %d", len(p.ClientID), maxClientIDBytes)
	}
	if problem := o.describeTopicLimitViolation(p.Will.Topic); problem != "" {
		return newProtocolError(mqttcodec.TopicNameInvalid, "will: %s", problem)
	}
	return nil
}

// advanceHandshake runs the handshake until it completes or must wait for the login, a
// takeover or an fsync, each of which wakes the connection.
func (c *conn) advanceHandshake(b *batch) error {
	hs := c.handshake
	if hs.attempt != nil {
		if !hs.attempt.Done() {
			return nil
		}
		if err := c.authorize(); err != nil {
			return err
		}
	}
	if c.session == nil {
		if err := c.attachSession(b); err != nil || c.session == nil {
			return err
		}
		if !c.listener.gate.IsSynced(hs.syncPosition) {
			c.listener.gate.AwaitSync(hs.syncPosition, c.transport)
		}
	}
	if !c.listener.gate.IsSynced(hs.syncPosition) {
		return nil
	}
	return c.completeHandshake(b)
}

// loginError has a cause that is only logged, because it may reveal whether a user
// exists.
type loginError struct {
	code  mqttcodec.ReasonCode
	cause error
}

func (e *loginError) Error() string { return e.cause.Error() }

func (c *conn) authorize() (err error) {
	hs := c.handshake
	hs.grant, err = hs.attempt.Result()
	hs.attempt = nil
	switch {
	case errors.Is(err, auth.ErrBadCredentials):
		return &loginError{mqttcodec.BadUserNameOrPassword, err}
	case errors.Is(err, auth.ErrThrottled):
		return &loginError{mqttcodec.ConnectionRateExceeded, err}
	case errors.Is(err, auth.ErrOverloaded):
		return &loginError{mqttcodec.ServerBusy, err}
	case err != nil:
		return &loginError{mqttcodec.NotAuthorized, err}
	}
	user := hs.grant.User
	hs.user = user.Name()
	c.bridge = c.listener.Get(hs.vhost)
	switch {
	case c.bridge == nil || !user.MayAccessVHost(hs.vhost):
		return newProtocolError(mqttcodec.NotAuthorized, "no access to virtual host %q", hs.vhost)
	case hs.HasWill && c.bridge.VHost.Client(user).CheckTopic([]byte(hs.clientID), hs.Will.Topic) != nil:
		return newProtocolError(mqttcodec.NotAuthorized, "may not publish its will to %q", hs.Will.Topic)
	}
	return nil
}

var errLoggedOut = newProtocolError(mqttcodec.NotAuthorized, reasonLoggedOut)

// attachSession sets c.session, unless a takeover is pending.
func (c *conn) attachSession(b *batch) error {
	hs := c.handshake
	if !hs.grant.Valid() {
		return errLoggedOut
	}
	if c.listener.gate.IsJournalFull() { // sessions, wills and presence events all append to it
		return newProtocolError(mqttcodec.ServerBusy, "the journal cannot be written, and its write buffer is full")
	}
	window, limited := hs.Properties.Uint(mqttcodec.ReceiveMaximum)
	if !limited {
		window = math.MaxUint16
	}
	request := session.Request{
		Link: (*link)(c), ClientID: hs.clientID, User: hs.grant.User, CleanStart: hs.CleanStart,
		Window: uint16(min(int(window), b.options.MaxInFlight)),
	}
	request.Expiry, _ = hs.Properties.Uint(mqttcodec.SessionExpiryInterval)
	if c.version != mqttcodec.V5 && !hs.CleanStart {
		request.Expiry = session.NeverExpires
	}
	if hs.HasWill {
		request.Will = new(c.buildWill(b))
	}
	request.LowMemory = c.listener.gate.IsLowOnMemory()
	result, err := c.bridge.Sessions.Connect(&request)
	switch {
	case errors.Is(err, session.ErrTakeoverPending):
		return nil
	case errors.Is(err, session.ErrTooManyTakeovers), errors.Is(err, session.ErrLowMemory):
		return newProtocolError(mqttcodec.ServerBusy, "%v", err)
	case err != nil:
		return newProtocolError(mqttcodec.NotAuthorized, "%v", err)
	}
	c.session = result.Session
	hs.sessionPresent = result.Present
	hs.syncPosition = result.SyncPosition
	c.listener.Monitor.MQTT.Opened.Add(1)
	c.bridge.OnConnect(hs.clientID, hs.grant.User, (*link)(c).Peer())
	if !hs.grant.Valid() { // from now on a logout finds the link
		return errLoggedOut
	}
	return nil
}

func (c *conn) buildWill(b *batch) session.Will {
	hs := c.handshake
	w := &hs.Will
	m := message.Message{
		QoS: w.QoS, Retain: w.Retain, Arrived: b.now,
		Topic: w.Topic, ClientID: []byte(hs.clientID), Properties: w.Properties, Payload: w.Payload,
	}
	if c.hasUsername {
		m.Username = []byte(hs.user)
	}
	if w.HasMessageExpiry {
		m.SetTTL(time.Duration(w.MessageExpiry) * time.Second)
	}
	return session.Will{Message: m, Delay: w.Delay, KeepAlive: c.keepAlive}
}

// completeHandshake sends the CONNACK and then the session's pending messages
// [MQTT-3.2.0-1].
func (c *conn) completeHandshake(b *batch) error {
	hs, o := c.handshake, b.options
	ack := mqttcodec.Connack{SessionPresent: hs.sessionPresent, Properties: b.properties[:0]}
	if c.version == mqttcodec.V5 {
		ack.Properties.AddUint(mqttcodec.ReceiveMaximum, uint32(o.ReceiveMaximum))
		ack.Properties.AddUint(mqttcodec.MaximumPacketSize, uint32(o.maxPacketSize()))
		ack.Properties.AddUint(mqttcodec.TopicAliasMaximum, uint32(o.MaxTopicAliases))
		if len(hs.ClientID) == 0 { // [MQTT-3.2.2-16]
			ack.Properties.AddBytes(mqttcodec.AssignedClientIdentifier, []byte(hs.clientID))
		}
		if c.keepAlive != hs.KeepAlive {
			ack.Properties.AddUint(mqttcodec.ServerKeepAlive, uint32(c.keepAlive))
		}
		if hs.Properties.HasUser(mqttcodec.BackpressureProperty) {
			ack.Properties.AddUser([]byte(mqttcodec.BackpressureProperty), []byte("true"))
		}
	}
	b.out, b.properties = ack.Append(b.out, c.version), ack.Properties
	if !c.fitsPacketSize(len(b.out)) {
		size := len(b.out)
		b.out = b.out[:0]
		return newProtocolError(mqttcodec.PacketTooLarge, "a CONNACK of %d bytes exceeds the client's maximum packet size of %d", size, c.maxPacketSize)
	}
	if expires := hs.grant.Expires; !expires.IsZero() {
		c.ensureOptionalState().loginExpiresAt = b.now.Add(max(time.Until(expires), 0))
	}
	if line := c.listener.Monitor.ClientLog.Debug(); line.Enabled() {
		c.addLogFields(line).Stringer("version", c.version).Bool("session_present", hs.sessionPresent).Msg("connected")
	}
	c.endHandshake()
	c.state = connected
	c.flushReplies(b)
	c.session.Start()
	c.resumeReading(pauseAdmission, b.now)
	return nil
}

// appendConnackRefusal appends a CONNACK with a failure code, if the client's version
// can express it.
func (c *conn) appendConnackRefusal(dst []byte, code mqttcodec.ReasonCode, text string) []byte {
	if _, known := code.ReturnCode(); c.version != mqttcodec.V5 && !known {
		return dst // 3.1.1 [MQTT-3.2.2-6]
	}
	if !code.ValidIn(mqttcodec.CONNACK) {
		code = mqttcodec.ServerUnavailable
	}
	return c.appendWithReasonString(dst, text, func(dst []byte, properties mqttcodec.Properties) []byte {
		return (&mqttcodec.Connack{Code: code, Properties: properties}).Append(dst, cmp.Or(c.version, mqttcodec.V311))
	})
}
