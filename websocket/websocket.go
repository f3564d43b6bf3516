// Package websocket makes a WebSocket connection a byte stream, as a layer of
// package transport. Input is the payload of binary frames however it is framed,
// and each flush of output is one binary message.
//
// gorilla/websocket does the handshake, validates and unmasks frames, and answers
// pings and closes. It cannot resume after a read that would block, so the layer
// calls it only with input that lets the call finish. An idle connection
// therefore needs no goroutine.
package websocket

import (
	"io"
	"net/http"
	"slices"
	"sync"

	gorilla "github.com/gorilla/websocket"

	"github.com/wrenmq/wrenmq/internal/transport"
)

// Options are a listener's WebSocket settings.
type Options struct {
	// Subprotocols, if not empty, lists in order of preference the subprotocols of which a
	// client must offer one.
	Subprotocols []string
	// AllowedOrigins, if not empty, lists the origins, such as "https://example.com", that
	// may connect. A request without an Origin header is not from a browser, and is always
	// allowed.
	AllowedOrigins []string
}

// Upgrader accepts WebSocket connections on any path. Set it as a listener's
// [transport.Options.Upgrader].
type Upgrader struct {
	options Options
	gorilla gorilla.Upgrader
}

// NewUpgrader returns an upgrader that listeners may share.
func NewUpgrader(options Options) *Upgrader {
	return &Upgrader{options, gorilla.Upgrader{
		Subprotocols: slices.Clone(options.Subprotocols),
		// The smallest buffer that holds a control frame. Larger payloads bypass it.
		ReadBufferSize:  maxControlPayload,
		WriteBufferPool: new(sync.Pool),
		CheckOrigin:     func(*http.Request) bool { return true }, // validateRequest checks it, with a clearer error
		Error: func(w http.ResponseWriter, _ *http.Request, status int, _ error) {
			w.WriteHeader(status)
		},
	}}
}

// NewLayer implements [transport.Upgrader].
func (u *Upgrader) NewLayer(below io.Writer) transport.Layer {
	return &layer{upgrader: u, socket: socket{below: below}}
}
