package server_test

import (
	"io"
	"net"
	"os"
	"strconv"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/wrenmq/wrenmq/internal/codec/mqttcodec"
	"github.com/wrenmq/wrenmq/internal/must"
	"github.com/wrenmq/wrenmq/server/config"
	"github.com/wrenmq/wrenmq/server/servertest"
)

// The address is reserved for documentation. It is only bound: no packet is sent to it.
func TestListenerWithUnassignedAddressStartsAndPassesProbe(t *testing.T) {
	const unassigned = "203.0.113.77:0"
	b := servertest.Start(t, func(c *config.Config) { c.MQTT, c.Metrics = unassigned, unassigned })
	must.Equal(t, strings.Count(b.Log(), "no interface has this listener's address"), 2)
	must.NoError(t, b.Probe(t.Context()))
}

// findPeerSocket returns this process's descriptor for the other end of conn.
func findPeerSocket(t *testing.T, conn net.Conn) int {
	for _, entry := range must.Get(os.ReadDir("/proc/self/fd")) {
		fd := must.Get(strconv.Atoi(entry.Name()))
		peer, _ := unix.Getpeername(fd) // nil unless it is a connected socket
		if address, ok := peer.(*unix.SockaddrInet4); ok && address.Port == conn.LocalAddr().(*net.TCPAddr).Port {
			return fd
		}
	}
	t.Fatalf("no socket is connected to %v", conn.LocalAddr())
	return -1
}

func TestOnlyClientWithoutKeepAliveGetsFrequentTCPProbes(t *testing.T) {
	b := servertest.Start(t)
	systemIdle := must.Get(strconv.Atoi(strings.TrimSpace(string(must.Get(os.ReadFile("/proc/sys/net/ipv4/tcp_keepalive_time"))))))
	for keepAlive, expectedIdle := range map[uint16]int{0: 240, 3600: systemIdle} {
		conn := must.Get(net.Dial("tcp", b.Address(config.MQTT).String()))
		defer conn.Close()
		must.Get(conn.Write((&mqttcodec.Connect{Version: mqttcodec.V311, CleanStart: true, KeepAlive: keepAlive}).Append(nil)))
		must.Get(io.ReadFull(conn, make([]byte, 4)))
		fd := findPeerSocket(t, conn)
		must.Equal(t, must.Get(unix.GetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_KEEPALIVE)), 1)
		must.Equal(t, must.Get(unix.GetsockoptInt(fd, unix.IPPROTO_TCP, unix.TCP_KEEPIDLE)), expectedIdle)
	}
}
