package amqpcodec

import "github.com/wrenmq/wrenmq/internal/fieldtable"

// ConnectionStart opens the handshake. Mechanisms and Locales are separated by spaces.
type ConnectionStart struct {
	VersionMajor     uint8
	VersionMinor     uint8
	ServerProperties fieldtable.Table
	Mechanisms       string
	Locales          string
}

func (m *ConnectionStart) fields(c *fieldCodec) {
	c.octet(&m.VersionMajor)
	c.octet(&m.VersionMinor)
	c.table(&m.ServerProperties)
	c.longString(&m.Mechanisms)
	c.longString(&m.Locales)
}

// ConnectionStartOk picks a SASL mechanism and gives its first response.
type ConnectionStartOk struct {
	ClientProperties fieldtable.Table
	Mechanism        string
	Response         string
	Locale           string
}

func (m *ConnectionStartOk) fields(c *fieldCodec) {
	c.table(&m.ClientProperties)
	c.shortStrings(&m.Mechanism)
	c.longString(&m.Response)
	c.shortStrings(&m.Locale)
}

// ConnectionSecure is a SASL challenge.
type ConnectionSecure struct{ Challenge string }

func (m *ConnectionSecure) fields(c *fieldCodec) { c.longString(&m.Challenge) }

// ConnectionSecureOk answers a SASL challenge.
type ConnectionSecureOk struct{ Response string }

func (m *ConnectionSecureOk) fields(c *fieldCodec) { c.longString(&m.Response) }

// ConnectionTune proposes the connection's limits. Heartbeat is in seconds.
type ConnectionTune struct {
	ChannelMax uint16
	FrameMax   uint32
	Heartbeat  uint16
}

func (m *ConnectionTune) fields(c *fieldCodec) {
	c.uint16(&m.ChannelMax)
	c.uint32(&m.FrameMax)
	c.uint16(&m.Heartbeat)
}

// ConnectionTuneOk sets the connection's limits.
type ConnectionTuneOk ConnectionTune

func (m *ConnectionTuneOk) fields(c *fieldCodec) { (*ConnectionTune)(m).fields(c) }

// ConnectionOpen picks a virtual host.
type ConnectionOpen struct{ VirtualHost string }

func (m *ConnectionOpen) fields(c *fieldCodec) {
	c.shortStrings(&m.VirtualHost)
	c.reservedString()
	c.bits(new(bool))
}

// ConnectionOpenOk ends the handshake.
type ConnectionOpenOk struct{}

func (*ConnectionOpenOk) fields(c *fieldCodec) { c.reservedString() }

// ConnectionClose ends the connection. Cause is the method that failed, or 0.
type ConnectionClose struct {
	ReplyCode ReplyCode
	ReplyText string
	Cause     MethodID
}

func (m *ConnectionClose) fields(c *fieldCodec) {
	c.replyCodeAndText(&m.ReplyCode, &m.ReplyText)
	c.methodID(&m.Cause)
}

// ConnectionCloseOk allows the socket to be closed.
type ConnectionCloseOk struct{}

func (*ConnectionCloseOk) fields(*fieldCodec) {}

// ConnectionBlocked says that the server has stopped taking publishes.
type ConnectionBlocked struct{ Reason string }

func (m *ConnectionBlocked) fields(c *fieldCodec) { c.shortStrings(&m.Reason) }

// ConnectionUnblocked says that the server takes publishes again.
type ConnectionUnblocked struct{}

func (*ConnectionUnblocked) fields(*fieldCodec) {}

// ConnectionUpdateSecret renews a credential that expires.
type ConnectionUpdateSecret struct {
	NewSecret string
	Reason    string
}

func (m *ConnectionUpdateSecret) fields(c *fieldCodec) {
	c.longString(&m.NewSecret)
	c.shortStrings(&m.Reason)
}

// ConnectionUpdateSecretOk accepts the new credential.
type ConnectionUpdateSecretOk struct{}

func (*ConnectionUpdateSecretOk) fields(*fieldCodec) {}

// ChannelOpen opens the channel that it is sent on.
type ChannelOpen struct{}

func (*ChannelOpen) fields(c *fieldCodec) { c.reservedString() }

// ChannelOpenOk says that the channel is ready.
type ChannelOpenOk struct{}

func (*ChannelOpenOk) fields(c *fieldCodec) { c.longString(new(string)) }

// ChannelFlow asks the peer to pause or resume content.
type ChannelFlow struct{ Active bool }

func (m *ChannelFlow) fields(c *fieldCodec) { c.bits(&m.Active) }

// ChannelFlowOk confirms the state of the flow.
type ChannelFlowOk ChannelFlow

func (m *ChannelFlowOk) fields(c *fieldCodec) { (*ChannelFlow)(m).fields(c) }

// ChannelClose ends the channel.
type ChannelClose ConnectionClose

func (m *ChannelClose) fields(c *fieldCodec) { (*ConnectionClose)(m).fields(c) }

// ChannelCloseOk frees the channel number.
type ChannelCloseOk struct{}

func (*ChannelCloseOk) fields(*fieldCodec) {}
