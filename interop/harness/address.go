//go:build interop

package harness

import (
	"net"
	"strings"
	"testing"

	"github.com/wrenmq/wrenmq/internal/transport/transporttest"
)

// Address is a host:port on loopback.
type Address string

// Port returns the part after the colon.
func (a Address) Port() string { return string(a[strings.LastIndexByte(string(a), ':')+1:]) }

// Broker holds a broker's listener addresses. The address of a disabled listener is empty.
type Broker struct {
	MQTT, MQTTS, WS, WSS Address
	AMQP, AMQPS          Address
	HTTP, Metrics        Address
}

// AMQPURL returns the URL of the default virtual host, with the guest credentials.
func (b *Broker) AMQPURL() string { return "amqp://guest:guest@" + string(b.AMQP) + "/" }

// FreeAddress returns a loopback address that stays free across a restart.
func FreeAddress(t testing.TB) Address { return Address(transporttest.FreeAddress(t)) }

func (p *Process) waitForListener(t testing.TB, address Address) {
	t.Helper()
	p.waitUntil(t, "listen on "+string(address), func() bool {
		conn, err := net.Dial("tcp", string(address))
		if err == nil {
			conn.Close()
		}
		return err == nil
	})
}
