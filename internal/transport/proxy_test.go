package transport_test

import (
	"crypto/tls"
	"net/netip"
	"testing"

	"github.com/wrenmq/wrenmq/internal/must"
)

const proxyHeader = "PROXY TCP4 127.0.0.9 192.0.2.2 1024 1883\r\n"

var loopbackProxies = []netip.Prefix{netip.MustParsePrefix("127.0.0.0/8")}

func TestTrustedProxyHeaderSetsClientAddress(t *testing.T) {
	runOnAllDrivers(t, func(t *testing.T, r *fixture) {
		r.options.Proxies = loopbackProxies
		r.start()
		conn := r.dial()
		writeBytes(t, conn, proxyHeader+"hello")
		expectBytes(t, conn, "hello")
		if p := must.Receive(t, r.accepted); p.RemoteAddr().String() != "127.0.0.9:1024" || p.LocalAddr().String() != "192.0.2.2:1883" || p.Local() {
			t.Errorf("remote %v, local %v, Local %v", p.RemoteAddr(), p.LocalAddr(), p.Local())
		}

		conn = r.dial()
		writeBytes(t, conn, "hello")
		expectEOF(t, conn)
		r.expectLogged("sent no PROXY header")
	})
}

func TestUntrustedProxyHeaderIsIgnored(t *testing.T) {
	runInMemory(t, func(t *testing.T, r *fixture) {
		r.options.Proxies = loopbackProxies
		r.start()
		from := netip.MustParseAddrPort("192.0.2.7:999")
		conn := r.memory.DialFrom(from)
		writeBytes(t, conn, proxyHeader)
		expectBytes(t, conn, proxyHeader)
		if p := must.Receive(t, r.accepted); p.RemoteAddr() != from || p.Local() {
			t.Errorf("remote %v, Local %v", p.RemoteAddr(), p.Local())
		}
	})
}

func TestProxyThenTLSByteByByte(t *testing.T) {
	runInMemory(t, func(t *testing.T, r *fixture) {
		r.options.Proxies = loopbackProxies
		config := r.useTLS()
		r.start()
		raw := byteByByteConn{r.dial()}
		writeBytes(t, raw, proxyHeader)
		conn := tls.Client(raw, config)
		writeBytes(t, conn, "hello")
		expectBytes(t, conn, "hello")
		if p := must.Receive(t, r.accepted); p.RemoteAddr().Port() != 1024 || p.Local() {
			t.Errorf("remote %v, Local %v", p.RemoteAddr(), p.Local())
		}
	})
}
