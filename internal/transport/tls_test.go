package transport_test

import (
	"bytes"
	"crypto/tls"
	"encoding/binary"
	"errors"
	"io"
	"net"
	"testing"
	"testing/synctest"

	"github.com/rs/zerolog"

	"github.com/wrenmq/wrenmq/internal/must"
	"github.com/wrenmq/wrenmq/internal/transport"
	"github.com/wrenmq/wrenmq/internal/transport/transporttest"
)

var tlsVersions = []uint16{tls.VersionTLS12, tls.VersionTLS13}

// useTLS gives the fixture a certificate, and returns a client's configuration.
func (r *fixture) useTLS() *tls.Config {
	authority := transporttest.NewAuthority(r.t)
	pair, _ := authority.Issue("broker", nil)
	return r.useCertificates(authority, transport.CertificateOptions{Pairs: []transport.KeyPair{pair}})
}

func (r *fixture) useCertificates(authority *transporttest.Authority, options transport.CertificateOptions) *tls.Config {
	var err error
	r.options.Certificates, err = transport.LoadCertificates(options, zerolog.New(&r.log))
	must.NoError(r.t, err)
	return &tls.Config{RootCAs: authority.Pool, ServerName: "localhost"}
}

// connectTLS connects over TLS and has two bytes echoed.
func (r *fixture) connectTLS(config *tls.Config) (*tls.Conn, error) {
	conn := tls.Client(r.dial(), config)
	if _, err := conn.Write([]byte("hi")); err != nil {
		return nil, err
	}
	_, err := io.ReadFull(conn, make([]byte, 2))
	return conn, err
}

func TestTLSTransfersDataAndClosesCleanly(t *testing.T) {
	data := randomBytes(3 << 20)
	runOnAllDrivers(t, func(t *testing.T, r *fixture) {
		config := r.useTLS()
		r.start()
		for _, config.MaxVersion = range tlsVersions {
			conn, err := r.connectTLS(config)
			must.NoError(t, err)
			p := must.Receive(t, r.accepted)
			if state := p.TLS(); state.Version != config.MaxVersion || !p.Local() {
				t.Errorf("version %x, Local %v", state.Version, p.Local())
			}
			writeBytes(t, conn, data)
			must.NoError(t, conn.CloseWrite())
			expectBytes(t, conn, data)
			expectEOF(t, conn)
			p.expectClosed(t, io.EOF)
		}
	})
}

func TestTLSInputBeforeHalfCloseIsProcessed(t *testing.T) {
	runOnAllDrivers(t, func(t *testing.T, r *fixture) {
		config := r.useTLS()
		r.start()
		raw := r.dial()
		conn := tls.Client(raw, config)
		writeBytes(t, conn, "last words")
		must.NoError(t, raw.(interface{ CloseWrite() error }).CloseWrite())
		expectBytes(t, conn, "last words")
	})
}

// recordingConn records what a client reads.
type recordingConn struct {
	net.Conn
	seen bytes.Buffer
}

func (c *recordingConn) Read(p []byte) (int, error) { return io.TeeReader(c.Conn, &c.seen).Read(p) }

func TestRecordSizeCap(t *testing.T) {
	const limit, overhead = 200, 24 // of AES-GCM
	runInMemory(t, func(t *testing.T, r *fixture) {
		config := r.useTLS()
		r.options.MaxRecordSize = limit
		r.start()
		for _, config.MaxVersion = range tlsVersions {
			raw := &recordingConn{Conn: r.dial()}
			conn := tls.Client(raw, config)
			must.NoError(t, conn.Handshake())
			if config.MaxVersion == tls.VersionTLS13 {
				synctest.Wait()
				raw.seen.Reset()
			}
			writeBytes(t, conn, randomBytes(20_000))
			expectBytes(t, conn, randomBytes(20_000))
			for raw.seen.Len() > 0 {
				size := int(binary.BigEndian.Uint16(raw.seen.Next(5)[3:]))
				raw.seen.Next(size)
				if size > limit+overhead {
					t.Fatalf("%s sent a record of %d bytes", tls.VersionName(config.MaxVersion), size)
				}
			}
		}
	})
}

func TestInvalidTLSRecordClosesConnection(t *testing.T) {
	runInMemory(t, func(t *testing.T, r *fixture) {
		config := r.useTLS()
		r.start()
		for _, record := range []string{"\x17\x03\x03\x00\x04junk", "\x17\x03\x03\xff\xff"} {
			conn, err := r.connectTLS(config)
			must.NoError(t, err)
			writeBytes(t, conn.NetConn(), record)
			if _, err := conn.Read(make([]byte, 1)); err == nil || errors.Is(err, io.EOF) {
				t.Errorf("read %v, expected an alert", err)
			}
			if must.Receive(t, must.Receive(t, r.accepted).closed) == nil {
				t.Error("closed without a cause")
			}
		}
	})
}

func FuzzTLSListener(f *testing.F) {
	f.Add([]byte("\x16\x03\x01\x00\x00\x16\x03\x01\xff\xff"))
	f.Add(clientHello(f))
	shared := &fixture{t: f}
	shared.useTLS()
	f.Fuzz(func(t *testing.T, in []byte) {
		runInMemory(t, func(t *testing.T, r *fixture) {
			r.options = shared.options
			r.start()
			conn := r.memory.Dial()
			writeBytes(t, conn, in)
			must.NoError(t, conn.CloseWrite())
			_, err := io.Copy(io.Discard, conn)
			must.NoError(t, err)
			synctest.Wait()
			if r.server.Connections() > 0 || len(r.accepted) > 0 {
				t.Error("the connection was accepted, or is still open")
			}
		})
	})
}
