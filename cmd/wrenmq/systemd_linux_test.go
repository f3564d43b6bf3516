package main

import (
	"context"
	"errors"
	"net"
	"path/filepath"
	"testing"

	"github.com/rs/zerolog"

	"github.com/wrenmq/wrenmq/internal/must"
)

// startFakeSystemd listens on NOTIFY_SOCKET, and returns a function that asserts the
// next notification.
func startFakeSystemd(t *testing.T) (expect func(string)) {
	path := filepath.Join(t.TempDir(), "n")
	socket, err := net.ListenPacket("unixgram", path)
	must.NoError(t, err)
	t.Cleanup(func() { socket.Close() })
	t.Setenv("NOTIFY_SOCKET", path)
	t.Setenv("WATCHDOG_USEC", "400000")
	return func(expected string) {
		t.Helper()
		actual := make([]byte, 100)
		if n, _, err := socket.ReadFrom(actual); err != nil || string(actual[:n]) != expected {
			t.Fatalf("actual %q, %v; expected %q", actual[:n], err, expected)
		}
	}
}

func TestServeReportsToSystemd(t *testing.T) {
	expect := startFakeSystemd(t)
	dataDir := t.TempDir()
	broker := startProcess(t, dataDir)
	expect("READY=1")
	expect("WATCHDOG=1")
	if output, err := program(t, "healthcheck", "--data-dir", dataDir).CombinedOutput(); err != nil {
		t.Errorf("healthcheck: %v: %s", err, output)
	}
	broker.kill()
	if program(t, "healthcheck", "--data-dir", dataDir).Run() == nil {
		t.Error("a dead broker passed the health check")
	}
}

func TestWatchdogIsNotifiedOnlyAfterSuccessfulProbe(t *testing.T) {
	expect := startFakeSystemd(t)
	ctx, stop := context.WithCancel(t.Context())
	defer stop()
	probes := 0
	reportToSystemd(ctx, zerolog.Nop(), func(context.Context) error {
		probes++
		switch probes {
		case 2:
			return nil
		case 3:
			stop()
		}
		return errors.New("stuck")
	})
	expect("READY=1")
	expect("WATCHDOG=1")
	expect("STOPPING=1")
}
