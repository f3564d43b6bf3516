// Package amqpclient connects an uplink to an AMQP 0-9-1 upstream.
//
// Each direction has its own connection, because an upstream that blocks publishers
// reads nothing from their connections, not even acknowledgements.
package amqpclient

import (
	"context"
	"errors"
	"io"
	"sync"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/wrenmq/wrenmq/bridge/uplink/upstream"
)

// client implements upstream.Client.
type client struct {
	config upstream.Config
	host   upstream.Host
	// topologyMu serializes declareTopology between the two connections.
	topologyMu sync.Mutex
	// echoMarker is used by the publishing goroutine only.
	echoMarker echoMarker
}

// New returns a client that serves upstream.Up and upstream.Down.
func New(config upstream.Config, host upstream.Host) upstream.Client {
	return &client{config: config, host: host, echoMarker: newEchoMarker(config)}
}

func (c *client) Serve(ctx context.Context, conn *upstream.Conn, direction upstream.Direction) error {
	if direction == upstream.Up {
		return c.servePublisher(ctx, conn)
	}
	return c.serveConsumer(ctx, conn)
}

// logIn opens an AMQP connection on stream, which is conn or wraps it. Without any
// credentials it logs in as guest, like other AMQP clients.
func (c *client) logIn(conn *upstream.Conn, stream io.ReadWriteCloser, direction upstream.Direction) (*amqp.Connection, error) {
	var mechanism amqp.Authentication
	switch credentials := conn.Credentials; {
	case credentials.Username != "":
		mechanism = &amqp.PlainAuth{Username: credentials.Username, Password: credentials.Password}
	case len(credentials.TLS.Certificates) > 0:
		mechanism = &amqp.ExternalAuth{}
	default:
		mechanism = &amqp.PlainAuth{Username: "guest", Password: "guest"}
	}
	amqpConn, err := amqp.Open(stream, amqp.Config{
		SASL: []amqp.Authentication{mechanism}, Vhost: conn.Endpoint.VirtualHost(),
		Heartbeat: c.config.KeepAlive, FrameSize: 128 << 10, Locale: "en_US",
		Properties: amqp.Table{"product": "WrenMQ", "connection_name": c.config.ClientID + " " + string(direction)},
	})
	// The library reports any failure during the login as a refusal of the credentials.
	if err != nil && errors.Is(conn.Err(), upstream.ErrIdleTimeout) {
		err = conn.Err()
	}
	return amqpConn, err
}

func closeConnection(conn *upstream.Conn, amqpConn *amqp.Connection) {
	conn.StartCloseTimer()
	amqpConn.Close()
}

// waitForClose waits until a channel of conn is closed, and returns the cause.
func waitForClose(conn *upstream.Conn, closeErrors <-chan *amqp.Error) error {
	closeErr := <-closeErrors
	switch {
	case closeErr != nil && closeErr.Server:
		return closeErr
	case conn.Err() != nil:
		return conn.Err()
	case closeErr != nil:
		return errors.New(closeErr.Reason)
	}
	return amqp.ErrClosed
}

func hasReplyCode(err error, code int) bool {
	amqpErr, ok := errors.AsType[*amqp.Error](err)
	return ok && amqpErr.Code == code
}
