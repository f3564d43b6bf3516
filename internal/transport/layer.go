package transport

import (
	"errors"
	"io"
	"slices"

	"github.com/wrenmq/wrenmq/internal/monitor"
)

const maxLayers = 2 // TLS, and the listener's own

// Layer is an encoding between the socket and the protocol, such as TLS or
// WebSocket. Its methods run on the connection's loop and must not block.
type Layer interface {
	// Decode consumes a prefix of in and appends its payload to out. The remainder is passed
	// again when more bytes arrive. An error ends the input after the payload decoded so
	// far. io.EOF means that the peer closed normally.
	Decode(in []byte, out *Buffer) (consumed int, err error)
	// Established reports whether the layer's handshake is complete.
	Established() bool
	// Local returns false if the handshake shows that the client acts for another host.
	Local() bool
	// Write encodes one round's output, which consists of whole packets. Close sends the
	// layer's close message. Both are called only once the layer is established.
	io.WriteCloser
}

// Upgrader puts a [Layer] on each connection of a listener.
type Upgrader interface {
	// NewLayer returns a layer that sends to below, which never blocks.
	NewLayer(below io.Writer) Layer
}

// layerStack is the layers between a socket and its handler.
type layerStack struct {
	listener          *listener
	tls               *tlsLayer // also in layers
	layers            []Layer   // from the socket upwards
	awaitsProxyHeader bool      // the PROXY header has not been read yet
}

// newLayerStack returns nil for a connection that needs no handshake.
func newLayerStack(c *Conn, from *listener) *layerStack {
	s := layerStack{listener: from, awaitsProxyHeader: from.isProxy(c.RemoteAddr().Addr())}
	var below io.Writer = (*socketWriter)(c)
	if from.Certificates != nil {
		s.tls = newTLSLayer(c, from)
		s.layers, below = append(s.layers, s.tls), s.tls
	}
	if from.Upgrader != nil {
		s.layers = append(s.layers, from.Upgrader.NewLayer(below))
	}
	if len(s.layers) == 0 && !s.awaitsProxyHeader {
		return nil
	}
	return new(s)
}

func (s *layerStack) topLayer() Layer { return s.layers[len(s.layers)-1] }

// socketWriter is the writer under the lowest layer.
type socketWriter Conn

func (w *socketWriter) Write(p []byte) (int, error) {
	if c := (*Conn)(w); !c.isWriteFailed {
		c.acquireBuffers().unsent.write(p)
	}
	return len(p), nil
}

// decodeInput passes buffered input through the layers, and returns the handler's input
// buffer.
func (l *loop) decodeInput(c *Conn) *Buffer {
	s, h := c.stack, c.buffers
	payload := &h.input[len(s.layers)]
	if s.awaitsProxyHeader && !l.readProxyHeader(c) {
		h.input[0].discard(0)
		return payload
	}
	for i, layer := range s.layers {
		in, out := &h.input[i], &h.input[i+1]
		consumed, err := layer.Decode(in.Bytes(), out)
		if err != nil {
			consumed, h.inputErr = in.size(), err
		}
		in.discard(consumed)
	}
	if h.unsent.size() > 0 {
		c.queueFlush()
	}
	if c.phase == phaseOpening && (len(s.layers) == 0 || s.topLayer().Established()) {
		if slices.ContainsFunc(s.layers, func(layer Layer) bool { return !layer.Local() }) {
			c.isLocal = false
		}
		if len(s.layers) == 0 {
			c.stack = nil
		}
		l.attachHandler(c, s.listener.protocol)
	}
	return payload
}

// closeStack sends each layer's close message, and logs a failed handshake.
func (l *loop) closeStack(c *Conn, cause error) {
	for _, layer := range slices.Backward(c.stack.layers) {
		if layer.Established() {
			_ = layer.Close() // fails only if the layer has ended already
		}
	}
	var pendingHandshake *handshake
	if c.stack.tls != nil {
		pendingHandshake = c.stack.tls.handshake
	}
	if pendingHandshake != nil {
		l.removeHandshake(pendingHandshake)
	}
	// A port probe that closes without sending anything is not logged.
	probe := errors.Is(cause, io.EOF) && c.buffers.inputSize() == 0 && pendingHandshake == nil
	if c.phase != phaseOpening || probe || errors.Is(cause, ErrServerClosed) {
		return
	}
	event := l.server.rateLimitedLog.Warn().Stringer("remote", c.RemoteAddr()).Stringer("local", c.LocalAddr())
	if pendingHandshake != nil && pendingHandshake.offer != nil {
		event.Object("offered", pendingHandshake.offer)
	}
	event.Err(cause).Msg("handshake failed")
	l.server.recordRefusal(c, monitor.RefusedProtocol, "handshake failed: "+cause.Error())
}
