package websocket

import (
	"errors"
	"io"
	"net"
	"time"

	gorilla "github.com/gorilla/websocket"

	"github.com/wrenmq/wrenmq/internal/transport"
)

var errTextFrame = errors.New("websocket: the client sent text, and only binary frames are allowed")

// layer is the WebSocket state of one connection.
//
// It presents every data frame to gorilla as a complete message, and inserts an empty
// message after every control frame, so gorilla never reads past the current frame.
type layer struct {
	upgrader     *Upgrader
	conn         *gorilla.Conn // nil until the upgrade
	socket       socket
	payload      io.Reader // of the current frame
	remaining    uint64    // unread bytes of payload
	scannedBytes int32     // length of the complete lines of the upgrade request so far
	header       [maxHeaderSize]byte
	isFragmented bool // the client's message has more frames to come
	isLocal      bool
}

func (l *layer) Established() bool { return l.conn != nil }
func (l *layer) Local() bool       { return l.isLocal }

func (l *layer) Write(p []byte) (int, error) {
	if err := l.conn.WriteMessage(gorilla.BinaryMessage, p); err != nil {
		return 0, err
	}
	return len(p), nil
}

func (l *layer) Close() error { return l.sendClose(gorilla.CloseNormalClosure) }

func (l *layer) sendClose(code int) error {
	return l.conn.WriteMessage(gorilla.CloseMessage, gorilla.FormatCloseMessage(code, ""))
}

func (l *layer) Decode(in []byte, out *transport.Buffer) (consumed int, err error) {
	for consumed < len(in) {
		var n int
		switch rest := in[consumed:]; {
		case l.conn == nil:
			n, err = l.handleUpgrade(rest)
		case l.remaining > 0:
			n, err = l.readPayload(rest, out)
		default:
			n, err = l.startFrame(rest)
		}
		consumed += n
		if n == 0 || err != nil {
			break
		}
	}
	l.socket.input, l.socket.nextInput = nil, nil
	if gorilla.IsCloseError(err, gorilla.CloseNormalClosure, gorilla.CloseGoingAway, gorilla.CloseNoStatusReceived) {
		err = io.EOF
	}
	return consumed, err
}

// startFrame consumes a data frame's header or a whole control frame, or nothing.
func (l *layer) startFrame(in []byte) (int, error) {
	size, length := parseHeader(in)
	if size == 0 {
		return 0, nil
	}
	if in[0]&controlBit != 0 {
		if length <= maxControlPayload { // otherwise gorilla refuses the header
			size += int(length)
		}
		if len(in) < size {
			return 0, nil
		}
		l.socket.input, l.socket.nextInput = in[:size], emptyMessage
		length = 0
	} else {
		l.socket.input = l.header[:copy(l.header[:], in[:size])]
		l.header[0] = rewriteAsFinalFrame(in[0], l.isFragmented)
		l.isFragmented = in[0]&finalBit == 0
	}
	kind, payload, err := l.conn.NextReader()
	if err != nil {
		return 0, err
	}
	if kind == gorilla.TextMessage {
		return 0, errors.Join(errTextFrame, l.sendClose(gorilla.CloseUnsupportedData))
	}
	l.payload, l.remaining = payload, length
	return size, nil
}

func (l *layer) readPayload(in []byte, out *transport.Buffer) (int, error) {
	size := int(min(uint64(len(in)), l.remaining))
	l.socket.input = in[:size]
	n, err := io.ReadFull(l.payload, out.Reserve(len(in))[:size])
	out.Commit(n)
	l.remaining -= uint64(n)
	return n, err
}

// socket is the net.Conn under gorilla.
type socket struct {
	below            io.Writer
	input, nextInput []byte // read in this order
}

func (s *socket) Read(p []byte) (int, error) {
	if len(s.input) == 0 {
		s.input, s.nextInput = s.nextInput, nil
	}
	if len(s.input) == 0 {
		return 0, io.ErrNoProgress
	}
	n := copy(p, s.input)
	s.input = s.input[n:]
	return n, nil
}

func (s *socket) Write(p []byte) (int, error) { return s.below.Write(p) }

// The transport owns the real socket, its addresses and its deadlines.

func (*socket) Close() error                     { return nil }
func (*socket) LocalAddr() net.Addr              { return new(net.TCPAddr) }
func (*socket) RemoteAddr() net.Addr             { return new(net.TCPAddr) }
func (*socket) SetDeadline(time.Time) error      { return nil }
func (*socket) SetReadDeadline(time.Time) error  { return nil }
func (*socket) SetWriteDeadline(time.Time) error { return nil }
