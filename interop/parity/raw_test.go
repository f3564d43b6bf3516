//go:build interop

package parity

import (
	"errors"
	"fmt"
	"net"
	"os"
	"time"

	"github.com/wrenmq/wrenmq/internal/codec/amqpcodec"
	"github.com/wrenmq/wrenmq/internal/fieldtable"
	"github.com/wrenmq/wrenmq/internal/must"
)

const defaultFrameMax = 131072

// rawConn is a frame-level AMQP client, for frames that a client library hides or refuses to send.
type rawConn struct {
	client *client
	conn   net.Conn
	unread []byte
}

func (c *client) sendProtocolHeader(header string) *rawConn {
	r := &rawConn{client: c, conn: c.dialSocket(c.broker.AMQP)}
	r.writeBytes([]byte(header))
	return r
}

// startLogin runs the handshake through connection.start-ok. The caller reads the reply.
func (c *client) startLogin(mechanism, response string) *rawConn {
	r := c.sendProtocolHeader(amqpcodec.ProtocolHeader)
	expectMethod[*amqpcodec.ConnectionStart](r)
	capabilities := fieldtable.Table{}.Append("authentication_failure_close", fieldtable.BoolValue(true))
	r.sendMethod(0, &amqpcodec.ConnectionStartOk{
		ClientProperties: fieldtable.Table{}.Append("capabilities", fieldtable.TableValue(capabilities)),
		Mechanism:        mechanism, Response: response, Locale: "en_US",
	})
	return r
}

// tuneAndOpen runs the handshake through connection.open. The caller reads the reply.
func (c *client) tuneAndOpen(tune amqpcodec.ConnectionTuneOk, vhost string) *rawConn {
	r := c.startLogin("PLAIN", "\x00guest\x00guest")
	expectMethod[*amqpcodec.ConnectionTune](r)
	r.writeBytes(amqpcodec.AppendMethod(amqpcodec.AppendMethod(nil, 0, &tune), 0, &amqpcodec.ConnectionOpen{VirtualHost: vhost}))
	return r
}

// openRawConn returns a connection with channel 1 open.
func (c *client) openRawConn() *rawConn {
	r := c.tuneAndOpen(amqpcodec.ConnectionTuneOk{ChannelMax: 10, FrameMax: defaultFrameMax}, "/")
	expectMethod[*amqpcodec.ConnectionOpenOk](r)
	r.sendMethod(1, &amqpcodec.ChannelOpen{})
	expectMethod[*amqpcodec.ChannelOpenOk](r)
	return r
}

func (r *rawConn) writeBytes(b []byte) { must.NoError(r.client.t, extractError(r.conn.Write(b))) }

func (r *rawConn) sendMethod(channel uint16, m amqpcodec.Method) {
	r.writeBytes(amqpcodec.AppendMethod(nil, channel, m))
}

func (r *rawConn) publish(m amqpcodec.BasicPublish, properties []byte, body string) {
	r.writeBytes(amqpcodec.AppendContent(m.Append(nil, 1), 1, properties, []byte(body), defaultFrameMax))
}

// readFrame returns false once the broker has closed the socket.
func (r *rawConn) readFrame() (amqpcodec.Frame, bool) {
	r.client.t.Helper()
	must.NoError(r.client.t, r.conn.SetReadDeadline(time.Now().Add(receiveTimeout)))
	buf := make([]byte, 4096)
	for {
		f, size, err := amqpcodec.Parse(r.unread, defaultFrameMax)
		must.NoError(r.client.t, err)
		if size > 0 && size <= len(r.unread) {
			r.unread = r.unread[size:]
			return f, true
		}
		n, err := r.conn.Read(buf)
		if errors.Is(err, os.ErrDeadlineExceeded) {
			must.NoError(r.client.t, err)
		} else if err != nil {
			return amqpcodec.Frame{}, false
		}
		r.unread = append(r.unread, buf[:n]...)
	}
}

// readMethod skips content and heartbeats. It returns nil once the broker has closed the socket.
func (r *rawConn) readMethod() amqpcodec.Method {
	r.client.t.Helper()
	for {
		f, open := r.readFrame()
		if !open {
			return nil
		}
		if f.Type == amqpcodec.TypeMethod {
			m, err := amqpcodec.DecodeMethod(f.Payload)
			must.NoError(r.client.t, err)
			return m
		}
	}
}

func expectMethod[M amqpcodec.Method](r *rawConn) M {
	r.client.t.Helper()
	actual := r.readMethod()
	m, ok := actual.(M)
	if !ok {
		r.client.t.Fatalf("received method %T %[1]v, expected %T", actual, m)
	}
	return m
}

// readReply reads the next method and formats it as an observation.
func (r *rawConn) readReply() string {
	r.client.t.Helper()
	switch m := r.readMethod().(type) {
	case nil:
		return "socket closed"
	case *amqpcodec.ConnectionClose:
		return fmt.Sprintf("connection %d", m.ReplyCode)
	case *amqpcodec.ChannelClose:
		return fmt.Sprintf("channel %d from %v", m.ReplyCode, m.Cause)
	case *amqpcodec.BasicReturn:
		return fmt.Sprintf("basic.return %d %s %s %s", m.ReplyCode, m.ReplyText, m.Exchange, m.RoutingKey)
	default:
		return amqpcodec.IDOf(m).String()
	}
}
