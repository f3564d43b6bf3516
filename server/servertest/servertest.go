// Package servertest runs the whole broker in a test, on free loopback ports.
package servertest

import (
	"bytes"
	"sync"
	"testing"

	"github.com/rs/zerolog"

	"github.com/wrenmq/wrenmq/internal/must"
	"github.com/wrenmq/wrenmq/internal/transport/transporttest"
	"github.com/wrenmq/wrenmq/server"
	"github.com/wrenmq/wrenmq/server/config"
)

// Broker is a server that a test can stop and start again, on the same ports.
type Broker struct {
	*server.Server
	Settings *config.Config

	t   testing.TB
	log syncBuffer
}

type syncBuffer struct {
	mu sync.Mutex
	bytes.Buffer
}

func (b *syncBuffer) Write(p []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.Buffer.Write(p)
}

func getAddressSettings(c *config.Config) map[config.Protocol]*string {
	return map[config.Protocol]*string{
		config.MQTT: &c.MQTT, config.MQTTS: &c.MQTTS, config.WS: &c.WS, config.WSS: &c.WSS,
		config.AMQP: &c.AMQP, config.AMQPS: &c.AMQPS, config.HTTP: &c.HTTP, config.Metrics: &c.Metrics,
	}
}

// Start starts a broker with the default settings, as changed by each function.
// It stops when the test ends, and shows its log if that has failed.
func Start(t testing.TB, changes ...func(*config.Config)) *Broker {
	t.Helper()
	b := &Broker{Settings: config.Default(), t: t}
	b.Settings.DataDir = t.TempDir()
	for _, change := range changes {
		change(b.Settings)
	}
	explicit := map[config.Protocol]bool{}
	for _, l := range b.Settings.Listeners {
		explicit[l.Protocol] = true
	}
	for p, address := range getAddressSettings(b.Settings) {
		if *address == "" && !explicit[p] && (!p.TLS() || len(b.Settings.KeyPairs()) > 0) {
			*address = transporttest.FreeAddress(t)
		}
	}
	t.Cleanup(func() {
		if b.Server != nil {
			b.Stop()
		}
		if t.Failed() {
			t.Logf("the broker's log:\n%s", b.Log())
		}
	})
	b.Restart()
	return b
}

// Restart starts a broker that was stopped or killed.
func (b *Broker) Restart() {
	b.t.Helper()
	must.NoError(b.t, b.Settings.Check())
	var err error
	b.Server, err = server.Start(b.Settings, server.Options{Logger: zerolog.New(&b.log).Level(b.Settings.Level()), Version: "test"})
	must.NoError(b.t, err)
}

// Stop shuts the broker down cleanly.
func (b *Broker) Stop() {
	b.t.Helper()
	s := b.Server
	b.Server = nil
	must.NoError(b.t, s.Close())
}

// Kill simulates a crash: the broker stops without further writes.
func (b *Broker) Kill() {
	b.t.Helper()
	s := b.Server
	b.Server = nil
	must.NoError(b.t, s.Abandon())
}

// URL returns where clients reach a protocol, such as mqtt://127.0.0.1:41883.
func (b *Broker) URL(p config.Protocol) string { return string(p) + "://" + b.Address(p).String() }

// Log returns all that the broker has logged, as JSON lines.
func (b *Broker) Log() string {
	b.log.mu.Lock()
	defer b.log.mu.Unlock()
	return b.log.String()
}
