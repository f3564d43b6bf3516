//go:build unix

package main

import (
	"context"
	"net"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/wrenmq/wrenmq/firmware-sim/endpoint"
	"github.com/wrenmq/wrenmq/firmware-sim/sim"
	"github.com/wrenmq/wrenmq/internal/must"
	"github.com/wrenmq/wrenmq/internal/transport/transporttest"
)

func TestSignalsStopTheBrokerCleanly(t *testing.T) {
	for _, signal := range []os.Signal{syscall.SIGTERM, os.Interrupt} {
		p := startProcess(t, t.TempDir())
		must.NoError(t, p.Process.Signal(signal))
		p.waitForLogLine("stopping")
		if err := p.Wait(); err != nil {
			t.Errorf("after %v: %v", signal, err)
		}
	}
}

func TestBlockedShutdownTimesOut(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		err := closeWithTimeout(func() error {
			<-t.Context().Done()
			return nil
		})
		must.ErrorContains(t, err, "shutdown timeout of 30s exceeded")
	})
}

func TestStartupErrorIsOneLine(t *testing.T) {
	inUse := t.TempDir()
	usedAddress := startProcess(t, inUse).addresses["mqtt"]
	file := filepath.Join(t.TempDir(), "file")
	must.NoError(t, os.WriteFile(file, nil, 0o600))
	for substring, args := range map[string][]string{
		usedAddress:                   serveArgs(t.TempDir(), "--amqp", usedAddress),
		"in use by another wrenmq":    serveArgs(inUse),
		"not a directory":             serveArgs(filepath.Join(file, "data")),
		"host:port":                   serveArgs(t.TempDir(), "--mqtt", "1883"),
		"set tls_cert and tls_key":    serveArgs(t.TempDir(), "--mqtts", "127.0.0.1:0"),
		"missing.pem: no such file o": serveArgs(t.TempDir(), "--mqtts", "127.0.0.1:0", "--wss", "off", "--amqps", "off", "--tls-cert", "missing.pem", "--tls-key", "missing.pem"),
	} {
		output, err := program(t, args...).CombinedOutput()
		if err == nil || strings.Count(string(output), "\n") != 1 || !strings.Contains(string(output), substring) {
			t.Errorf("expected a failure and one line with %q, actual %v and:\n%s", substring, err, output)
		}
	}
}

func TestReloadRejectsInvalidFileAndAppliesValidFile(t *testing.T) {
	file := filepath.Join(t.TempDir(), "wrenmq.toml")
	reload := func(p *brokerProcess, text string) {
		must.NoError(t, os.WriteFile(file, []byte(text), 0o600))
		if p != nil {
			_ = p.Process.Signal(syscall.SIGHUP) // expect notices if it has ended
		}
	}
	reload(nil, "")
	p := startProcess(t, t.TempDir(), "--config", file)
	reload(p, "\nlog_volume = 'debug'\n")
	if line := p.waitForLogLine("not reloaded"); !strings.Contains(line, "wrenmq.toml:2") {
		t.Errorf("the line is not named: %s", line)
	}
	reload(p, "[limits]\nstall_timeout = '1s'\nmax_message_size = '200MiB'\n[limits.mqtt]\nconnect_timeout = '1ms'\n")
	if line := p.waitForLogLine("these settings have changed"); !strings.Contains(line, `["limits.stall_timeout","limits.buffer_budget"]`) {
		t.Errorf("the wrong keys are named: %s", line)
	}
	silent, err := net.Dial("tcp", p.addresses["mqtt"])
	must.NoError(t, err)
	defer silent.Close()
	if line := p.waitForLogLine("refused"); !strings.Contains(line, "1ms") {
		t.Errorf("the new limit is not applied: %s", line)
	}
}

// The main job: devices publish MQTT, a backend consumes AMQP, and the broker
// is killed again and again.
func TestNoMessageIsLostWhenBrokerIsKilled(t *testing.T) {
	dir := t.TempDir()
	flags := []string{"--mqtt", transporttest.FreeAddress(t), "--amqp", transporttest.FreeAddress(t)}
	p := startProcess(t, dir, flags...)
	fleet, backend := sim.DefaultFleet(), sim.DefaultBackend()
	fleet.DeviceCount, fleet.Interval, fleet.Sleep = 100, 20*time.Millisecond, 50*time.Millisecond
	for protocol, broker := range map[string]*endpoint.Endpoint{"mqtt": &fleet.Broker, "amqp": &backend.Broker} {
		var err error
		if *broker, err = endpoint.Parse(protocol+"://"+p.addresses[protocol], endpoint.ConnectOptions{}); err != nil {
			t.Fatal(err)
		}
	}
	var tracker sim.DeliveryTracker
	ctx, stop := context.WithCancel(t.Context())
	defer stop()
	result := make(chan error, 1)
	go func() { result <- sim.Demo(ctx, fleet, backend, &tracker) }()

	waitForMessages := func() {
		target := tracker.Counts().Received + 500
		must.WaitUntil(t, "500 more messages are received", func() bool { return tracker.Counts().Received >= target })
	}
	for range 3 {
		waitForMessages()
		p.kill()
		p = startProcess(t, dir, flags...)
	}
	waitForMessages()
	stop()
	if err := <-result; err != nil || tracker.Counts().SessionsLost > 0 {
		t.Errorf("%v: %+v", err, tracker.Counts())
	}
}
