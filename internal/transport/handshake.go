package transport

import (
	"container/list"
	"crypto/tls"
	"encoding/binary"
	"iter"
	"slices"

	"github.com/rs/zerolog"

	"github.com/wrenmq/wrenmq/internal/clock"
)

// handshake is a TLS handshake in progress. crypto/tls has only a blocking handshake, so
// it runs as a coroutine, which a worker goroutine advances by one step for each batch
// of records.
type handshake struct {
	layer *tlsLayer

	// These belong to the loop.
	element        *list.Element // in handshakeQueue.waiting, and later in handshakeQueue.admitted
	isAdmitted     bool
	firstReplyTime clock.Time // when the first step ended
	offer          *clientOffer
	isRemoved      bool

	// These belong to the worker during a step, and otherwise to the loop.
	resume      func() (struct{}, bool)
	stop        func()
	awaitRecord func(struct{}) bool
	hello       *clientOffer
	output      Buffer
	encrypting  bool
	finished    bool
	err         error
}

// handshakeConfig delegates to the listener's current configuration.
var handshakeConfig = &tls.Config{
	SessionTicketsDisabled: true,
	GetConfigForClient: func(hello *tls.ClientHelloInfo) (*tls.Config, error) {
		socket := hello.Conn.(*tlsSocket)
		socket.handshake.hello = (*clientOffer)(hello)
		return socket.listener.Certificates.selectConfig(socket.listener.LegacyCiphers), nil
	},
}

// runStep passes the complete records of in to the handshake until that finishes.
func (h *handshake) runStep(in []byte) (consumed int) {
	t := h.layer
	if h.resume == nil {
		t.session = tls.Server((*tlsSocket)(t), handshakeConfig)
		h.resume, h.stop = iter.Pull(func(yield func(struct{}) bool) {
			h.awaitRecord = yield
			h.err = t.session.Handshake()
			h.finished = true
		})
	}
	for size := recordSize(in); size > 0 && !h.finished; size = recordSize(in[consumed:]) {
		t.record = in[consumed:][:size]
		consumed += size
		h.resume()
	}
	t.record = nil
	return consumed
}

// addOutput appends complete records. It fragments unencrypted ones that exceed
// MaxRecordSize, such as the certificate chain of TLS 1.2.
func (h *handshake) addOutput(records []byte) {
	for size := recordSize(records); size > 0; size = recordSize(records) {
		record := records[:size]
		records = records[size:]
		h.encrypting = h.encrypting || record[0] == recordChangeCipherSpec
		if h.encrypting || record[0] != recordHandshake {
			h.output.write(record)
			continue
		}
		header := [recordHeaderSize]byte(record)
		for fragment := range slices.Chunk(record[recordHeaderSize:], h.layer.recordLimit()) {
			binary.BigEndian.PutUint16(header[3:], uint16(len(fragment)))
			h.output.write(header[:])
			h.output.write(fragment)
		}
	}
}

// release ends the coroutine. No step may be running.
func (h *handshake) release() {
	if h.stop != nil {
		h.stop()
	}
	h.output.reset()
}

// clientOffer is a ClientHello in a form for the log.
type clientOffer tls.ClientHelloInfo

// MarshalZerologObject implements zerolog.LogObjectMarshaler.
func (o *clientOffer) MarshalZerologObject(e *zerolog.Event) {
	e.Str("server_name", o.ServerName[:min(len(o.ServerName), 255)]).
		Strs("versions", formatNames(o.SupportedVersions, tls.VersionName)).
		Strs("cipher_suites", formatNames(o.CipherSuites, tls.CipherSuiteName)).
		Strs("curves", formatNames(o.SupportedCurves, tls.CurveID.String)).
		Strs("signatures", formatNames(o.SignatureSchemes, tls.SignatureScheme.String))
}

// formatNames returns the names of the first 128 ids, which is more than any real client
// sends.
func formatNames[T any](ids []T, name func(T) string) (all []string) {
	for _, id := range ids[:min(len(ids), 128)] {
		all = append(all, name(id))
	}
	return all
}
