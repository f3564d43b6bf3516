// Package endpoint parses a broker URL and dials it over TCP, TLS or WebSocket, depending on the
// scheme.
package endpoint

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"strings"
	"time"

	mqtt3 "github.com/eclipse/paho.mqtt.golang"

	"github.com/wrenmq/wrenmq/internal/textfile"
)

// Timeout bounds a dial, and each protocol handshake on the new connection.
const Timeout = 30 * time.Second

// maxWebSocketFrameBytes is the largest write that is sent as a single frame. Some brokers do not
// accept continuation frames.
const maxWebSocketFrameBytes = 16 << 10

var defaultPorts = map[string]string{
	"mqtt": "1883", "mqtts": "8883", "ws": "15675", "wss": "15676", "amqp": "5672", "amqps": "5671",
}

// ConnectOptions holds the credentials and TLS verification settings for a broker.
type ConnectOptions struct {
	Username, Password string // defaults for a URL without credentials
	CAFile             string // PEM certificates to trust instead of the system roots
	Insecure           bool   // accept any certificate
}

// Endpoint is one listener of a broker.
type Endpoint struct {
	Username, Password string
	// Dialer, if set, replaces the network dial, for a broker in the same process.
	Dialer func() (net.Conn, error)

	url       url.URL // with a port, and without credentials
	tlsConfig *tls.Config
}

// Parse reads a URL with the scheme mqtt, mqtts, ws, wss, amqp or amqps.
// AMQP has no anonymous clients, so its credentials default to guest.
func Parse(rawURL string, access ConnectOptions) (Endpoint, error) {
	u, err := url.Parse(rawURL)
	if err != nil || defaultPorts[u.Scheme] == "" || u.Hostname() == "" {
		redactedURL := rawURL[strings.LastIndex(rawURL, "@")+1:] // Keep the password out of the error.
		return Endpoint{}, fmt.Errorf("%q is not a URL like mqtt://host:port (or mqtts, ws, wss, amqp, amqps)", redactedURL)
	}
	e := Endpoint{Username: access.Username, Password: access.Password, url: *u}
	e.url.User = nil
	e.url.Host = net.JoinHostPort(u.Hostname(), cmp.Or(u.Port(), defaultPorts[u.Scheme]))
	if u.User != nil {
		password, _ := u.User.Password()
		e.Username, e.Password = u.User.Username(), cmp.Or(password, access.Password)
	}
	if e.IsAMQP() && e.Username == "" {
		e.Username, e.Password = "guest", "guest"
	}
	e.tlsConfig = &tls.Config{ServerName: u.Hostname(), InsecureSkipVerify: access.Insecure}
	if access.CAFile != "" {
		e.tlsConfig.RootCAs, err = loadCAs(access.CAFile)
	}
	return e, err
}

func loadCAs(file string) (*x509.CertPool, error) {
	pem, err := textfile.ReadPEM(file)
	if err != nil {
		return nil, err
	}
	pool := x509.NewCertPool()
	if !pool.AppendCertsFromPEM(pem) {
		return nil, errors.New(file + " contains no PEM certificate")
	}
	return pool, nil
}

// String returns the URL without credentials.
func (e Endpoint) String() string { return e.url.String() }

// Scheme returns the URL's scheme.
func (e Endpoint) Scheme() string { return e.url.Scheme }

// IsAMQP reports whether the listener's protocol is AMQP rather than MQTT.
func (e Endpoint) IsAMQP() bool { return strings.HasPrefix(e.url.Scheme, "amqp") }

// VirtualHost returns the AMQP virtual host that the URL's path names.
func (e Endpoint) VirtualHost() string { return cmp.Or(strings.TrimPrefix(e.url.Path, "/"), "/") }

// Dial opens a byte stream to the listener.
func (e Endpoint) Dial(ctx context.Context) (net.Conn, error) {
	if e.Dialer != nil {
		return e.Dialer()
	}
	dialer := &net.Dialer{Timeout: Timeout, KeepAlive: -1}
	switch e.url.Scheme {
	case "ws", "wss":
		noProxy := func(*http.Request) (*url.URL, error) { return nil, nil }
		return mqtt3.NewWebsocket(e.String(), e.tlsConfig, Timeout, nil, &mqtt3.WebsocketOptions{Proxy: noProxy, WriteBufferSize: maxWebSocketFrameBytes})
	case "mqtts", "amqps":
		return (&tls.Dialer{NetDialer: dialer, Config: e.tlsConfig}).DialContext(ctx, "tcp", e.url.Host)
	default:
		return dialer.DialContext(ctx, "tcp", e.url.Host)
	}
}

// Reset closes a connection from [Endpoint.Dial] with SO_LINGER 0. The peer receives a TCP RST with
// no TLS or WebSocket close message, and the local port does not enter TIME_WAIT.
func Reset(conn net.Conn) {
	switch conn := conn.(type) {
	case interface{ NetConn() net.Conn }:
		Reset(conn.NetConn())
	case *net.TCPConn:
		_ = conn.SetLinger(0) // It fails only if conn is already closed.
		_ = conn.Close()
	case net.Conn:
		_ = conn.Close()
	}
}
