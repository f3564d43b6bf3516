package transporttest

import (
	"fmt"
	"math/rand/v2"
	"net"
	"sync"
	"syscall"
	"testing"
)

var usedAddresses sync.Map

// FreeAddress returns an unused loopback address. Its port is below Linux's ephemeral
// range, so it stays free while a server starts or restarts.
func FreeAddress(t testing.TB) string {
	t.Helper()
	const lowest, count = 10000, 22000
	for range 100 {
		address := fmt.Sprintf("127.0.0.1:%d", lowest+rand.IntN(count))
		if _, again := usedAddresses.LoadOrStore(address, true); !again && isFree(address) {
			return address
		}
	}
	t.Fatal("no free port on loopback")
	return ""
}

func isFree(address string) bool {
	// A child process forked now would keep the listener open until it calls exec.
	syscall.ForkLock.RLock()
	defer syscall.ForkLock.RUnlock()
	l, err := net.Listen("tcp", address)
	return err == nil && l.Close() == nil
}
