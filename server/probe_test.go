package server_test

import (
	"context"
	"errors"
	"net"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/wrenmq/wrenmq/internal/clock"
	"github.com/wrenmq/wrenmq/internal/must"
	"github.com/wrenmq/wrenmq/internal/store"
	"github.com/wrenmq/wrenmq/internal/transport"
	"github.com/wrenmq/wrenmq/server/servertest"
)

func TestProbeCausesNoLogLineOrRefusal(t *testing.T) {
	b := servertest.Start(t)
	before := b.Log()
	must.NoError(t, b.Probe(t.Context()))
	if _, refusals := b.Monitor.Refusals(); len(refusals) > 0 || b.Log() != before {
		t.Errorf("refusals %v, and in the log: %s", refusals, strings.TrimPrefix(b.Log(), before))
	}
}

func TestProbeWaitsForJournalSync(t *testing.T) {
	b := servertest.Start(t)
	at := b.Store.Set(store.Key{Kind: store.KindSetting}, []byte{1})
	if err := b.Probe(t.Context()); err != nil || !b.Store.Synced(at) {
		t.Errorf("error %v, synced %v", err, b.Store.Synced(at))
	}
}

// blockingProtocol blocks the event loop that accepts a connection.
type blockingProtocol struct {
	transport.Protocol
	entered, release chan struct{}
}

func (s blockingProtocol) Accept(c *transport.Conn, now clock.Time) transport.Handler {
	close(s.entered)
	<-s.release
	return s.Protocol.Accept(c, now)
}

func TestProbeDetectsBlockedEventLoop(t *testing.T) {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(3))
	b := servertest.Start(t)
	protocol := blockingProtocol{b.AMQP, make(chan struct{}), make(chan struct{})}
	defer close(protocol.release)
	address, err := b.Transport.Listen("127.0.0.1:0", protocol, transport.Options{})
	must.NoError(t, err)
	conn, err := net.Dial("tcp", address.String())
	must.NoError(t, err)
	defer conn.Close()
	<-protocol.entered

	ctx, cancel := context.WithTimeout(t.Context(), 300*time.Millisecond)
	defer cancel()
	if err := b.Probe(ctx); !errors.Is(err, context.DeadlineExceeded) {
		t.Errorf("actual %v, expected a timeout", err)
	}
}
