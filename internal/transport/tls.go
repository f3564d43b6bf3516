package transport

import (
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"encoding/binary"
	"errors"
	"fmt"
	"net"
	"os"
	"slices"
	"time"
)

// The TLS record layer, RFC 8446 section 5.
const (
	recordHeaderSize = 5
	maxRecordPayload = 1 << 14
	maxRecordBody    = maxRecordPayload + 2048

	recordChangeCipherSpec = 20
	recordHandshake        = 22

	keyUpdateSize = 5
)

// errWouldBlock is a temporary error, so crypto/tls resumes at its next call.
var errWouldBlock = os.ErrDeadlineExceeded

// recordSize returns the size of the first record of in, or zero while that is
// incomplete. For an oversized record it returns the header size, which is enough for
// crypto/tls to reject it.
func recordSize(in []byte) int {
	if len(in) < recordHeaderSize {
		return 0
	}
	switch body := int(binary.BigEndian.Uint16(in[3:])); {
	case body > maxRecordBody:
		return recordHeaderSize
	case len(in) < recordHeaderSize+body:
		return 0
	default:
		return recordHeaderSize + body
	}
}

// TLS returns the state of the connection's TLS, or nil if it has none.
func (c *Conn) TLS() *tls.ConnectionState {
	if c.stack == nil || c.stack.tls == nil {
		return nil
	}
	state := c.stack.tls.session.ConnectionState()
	if len(state.PeerCertificates) > 0 { // clientVerifier has verified them, not crypto/tls
		state.VerifiedChains = [][]*x509.Certificate{state.PeerCertificates}
	}
	return &state
}

// ErrUnexpectedTLS is the error for a client on a plaintext listener whose input
// satisfies BeginsTLS.
var ErrUnexpectedTLS = errors.New("this port has no TLS, but the client began a TLS handshake")

// BeginsTLS reports whether a client's first bytes are those of a TLS handshake,
// which neither MQTT, AMQP nor HTTP can begin with.
func BeginsTLS(in []byte) bool { return len(in) > 0 && in[0] == recordHandshake }

// tlsLayer drives crypto/tls without a goroutine once the handshake is complete. It
// passes one complete record at a time, so that partial records stay in pooled buffers
// and count against the memory budget.
type tlsLayer struct {
	conn        *Conn
	listener    *listener
	session     *tls.Conn  // nil until the handshake starts
	handshake   *handshake // nil before and after it
	record      []byte     // what the session reads next
	established bool
}

func newTLSLayer(c *Conn, from *listener) *tlsLayer { return &tlsLayer{conn: c, listener: from} }

func (t *tlsLayer) Established() bool { return t.established }
func (t *tlsLayer) Local() bool       { return true }
func (t *tlsLayer) Close() error      { return t.session.CloseWrite() }

func (t *tlsLayer) Decode(in []byte, out *Buffer) (consumed int, err error) {
	if !t.established {
		if t.handshake == nil && len(in) > 0 && !BeginsTLS(in) {
			return 0, fmt.Errorf("this port needs TLS, but the client began with %q", in[:min(len(in), 16)])
		}
		if recordSize(in) > 0 {
			t.conn.loop.queueHandshake(t)
		}
		return 0, nil
	}
	if recordSize(in) == 0 {
		return 0, nil
	}
	defer reclaimRecordBuffer(t.session, lendRecordBuffer(t.session))
	defer out.discard(0) // releases the buffer if the records had no payload
	out.Reserve(len(in))
	for size := recordSize(in); size > 0; size = recordSize(in[consumed:]) {
		t.record = in[consumed:][:size]
		consumed += size
		for err = nil; err == nil; {
			var n int
			n, err = t.session.Read(out.Reserve(1))
			out.Commit(n)
		}
		t.record = nil
		if !errors.Is(err, errWouldBlock) {
			return consumed, err
		}
		// Only a KeyUpdate may follow the handshake, but crypto/tls would buffer up to 64 KiB of
		// any handshake message, outside the memory budget.
		if handshakeBuffer(t.session).Len() >= keyUpdateSize {
			return consumed, errors.New("tls: unexpected handshake message")
		}
	}
	return consumed, nil
}

func (t *tlsLayer) recordLimit() int {
	return cmp.Or(max(t.listener.MaxRecordSize, 0), maxRecordPayload)
}

func (t *tlsLayer) Write(p []byte) (int, error) {
	t.conn.acquireBuffers().unsent.Reserve(len(p) + len(p)/64 + 64) // saves growing it record by record
	for payload := range slices.Chunk(p, t.recordLimit()) {
		if _, err := t.session.Write(payload); err != nil {
			t.conn.buffers.unsent.discard(0)
			return 0, err
		}
	}
	return len(p), nil
}

// tlsSocket is the net.Conn that crypto/tls reads from and writes to.
type tlsSocket tlsLayer

func (s *tlsSocket) Read(p []byte) (int, error) {
	if len(s.record) == 0 {
		if s.established {
			return 0, errWouldBlock
		}
		if !s.handshake.awaitRecord(struct{}{}) {
			return 0, net.ErrClosed
		}
	}
	n := copy(p, s.record)
	s.record = s.record[n:]
	return n, nil
}

func (s *tlsSocket) Write(p []byte) (int, error) {
	if !s.established {
		s.handshake.addOutput(p)
		return len(p), nil
	}
	return (*socketWriter)(s.conn).Write(p)
}

func (s *tlsSocket) LocalAddr() net.Addr  { return net.TCPAddrFromAddrPort(s.conn.LocalAddr()) }
func (s *tlsSocket) RemoteAddr() net.Addr { return net.TCPAddrFromAddrPort(s.conn.RemoteAddr()) }

// The loop owns the socket and its deadlines.

func (*tlsSocket) Close() error                     { return nil }
func (*tlsSocket) SetDeadline(time.Time) error      { return nil }
func (*tlsSocket) SetReadDeadline(time.Time) error  { return nil }
func (*tlsSocket) SetWriteDeadline(time.Time) error { return nil }
