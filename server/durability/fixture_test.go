package durability

import (
	"errors"
	"flag"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/wrenmq/wrenmq/internal/auth"
	"github.com/wrenmq/wrenmq/internal/codec/mqttcodec"
	"github.com/wrenmq/wrenmq/internal/must"
	"github.com/wrenmq/wrenmq/internal/store"
	"github.com/wrenmq/wrenmq/server"
)

var writeFixture = flag.Bool("write-fixture", false, "add the data directory of the current format to testdata; never replace a released one")

// TestEveryFormatOpens opens the data directory of each format so far, as
// it is and again from its snapshot.
func TestEveryFormatOpens(t *testing.T) {
	fixture := func(version int) string { return filepath.Join("testdata", fmt.Sprint("format-", version)) }
	if *writeFixture {
		saveFixture(t, fillFixture(t), fixture(store.FormatVersion))
	}
	for version := 1; version <= store.FormatVersion; version++ {
		for _, rebuilt := range []bool{false, true} {
			dir := t.TempDir()
			must.NoError(t, os.CopyFS(dir, os.DirFS(fixture(version))))
			if rebuilt {
				must.NoError(t, os.RemoveAll(filepath.Join(dir, "state")))
			}
			s, r := startServer(t, newLoopbackConfig(dir), store.Options{})
			verifyFixture(t, r)
			if damage := s.Store.Stats().Damage; s.Users.SetupMode() || (len(damage) > 0) != rebuilt {
				t.Errorf("format %d: setup mode is %t, and the damage is %v", version, s.Users.SetupMode(), damage)
			}
		}
	}
}

// fillFixture returns a data directory with a checkpoint, a snapshot and a journal tail.
func fillFixture(t *testing.T) string {
	settings := newLoopbackConfig(t.TempDir())
	start := func() (*server.Server, *brokerRun) {
		s, err := server.Start(settings, server.Options{Store: store.Options{SegmentSize: 1 << 10}})
		must.NoError(t, err)
		return s, newBrokerRun(t.Context(), s)
	}
	s, r := start()
	offline, source := r.connectClient(t, persistentConnect("sleeper")), r.connectClient(t, persistentConnect("source"))
	must.NoError(t, errors.Join(offline.subscribe("site/#", 2), offline.disconnect(), source.publishRetained("site/state", "retained")))
	must.NoError(t, source.sendAndExpect(newPublish("site/alarm", "once", 2), mqttcodec.PUBREC))
	ch, err := openChannel(r.ctx, r.amqp)
	must.NoError(t, err)
	_, err = ch.QueueDeclare("orders", true, false, false, false, amqp.Table{"x-max-length": 100})
	must.NoError(t, errors.Join(err, ch.ExchangeDeclare("shop", "topic", true, false, false, false, nil), ch.QueueBind("orders", "order.*", "shop", false, nil)))
	order := newPersistentMessage("order")
	order.Headers = amqp.Table{"customer": "7"}
	must.NoError(t, errors.Join(ch.Tx(), ch.Publish("shop", "order.new", false, false, order), ch.TxCommit()))
	for _, value := range []string{strings.Repeat("x", 1<<10), strings.Repeat("y", 1<<10), "", ""} {
		must.NoError(t, source.publishRetained("garbage", value))
	}
	must.NoError(t, errors.Join(s.Store.RunMaintenance(), s.Close()))

	s, r = start()
	must.NoError(t, r.connectClient(t, transientConnect("late")).sendAndExpect(newPublish("site/late", "in the tail", 1), mqttcodec.PUBACK))
	hash, err := auth.HashPassword("fixture-password")
	must.NoError(t, errors.Join(err, s.Users.AddUser(auth.Account{Name: "operator", PasswordHash: hash, Tags: []string{auth.TagAdministrator}})))
	must.NoError(t, s.Abandon())
	return settings.DataDir
}

// saveFixture omits the files that a start creates again.
func saveFixture(t *testing.T, from, to string) {
	must.NoError(t, os.RemoveAll(to))
	must.NoError(t, fs.WalkDir(os.DirFS(from), ".", func(name string, e fs.DirEntry, err error) error {
		if err != nil || !e.Type().IsRegular() || e.Name() == "lock" || strings.HasPrefix(name, "reserve") {
			return err
		}
		data, err := os.ReadFile(filepath.Join(from, name))
		path := filepath.Join(to, name)
		return errors.Join(err, os.MkdirAll(filepath.Dir(path), 0o755), os.WriteFile(path, data, 0o644))
	}))
}

func verifyFixture(t *testing.T, r *brokerRun) {
	login := func(id string) *client {
		request := persistentConnect(id)
		request.Username, request.Password = []byte("operator"), []byte("fixture-password")
		request.HasUsername, request.HasPassword = true, true
		return r.connectClient(t, request)
	}
	// The QoS 2 message still awaits its PUBREL, so this is a duplicate.
	source := login("source")
	must.NoError(t, source.sendAndExpect(newPublish("site/alarm", "once", 2), mqttcodec.PUBREC))
	source.send(&mqttcodec.Ack{Type: mqttcodec.PUBREL, PacketID: 1})
	_, err := source.expect(mqttcodec.PUBCOMP)
	must.NoError(t, errors.Join(err, source.sendAndExpect(newPublish("site/end", "end", 1), mqttcodec.PUBACK)))
	expect := func(c *client, payloads ...string) {
		for _, expected := range payloads {
			if m, err := c.receive(); err != nil || string(m.Payload) != expected {
				t.Fatalf("received %q, %v, expected %q", m.Payload, err, expected)
			}
		}
	}
	expect(login("sleeper"), "retained", "once", "in the tail", "end")
	must.NoError(t, source.subscribe("site/state", 0))
	expect(source, "retained")

	conn, err := amqp.Dial("amqp://operator:fixture-password@" + r.amqp)
	must.NoError(t, err)
	defer conn.Close()
	ch, err := conn.Channel()
	must.NoError(t, err)
	_, err = ch.QueueDeclare("orders", true, false, false, false, amqp.Table{"x-max-length": 100})
	must.NoError(t, errors.Join(err, ch.Publish("shop", "order.next", false, false, newPersistentMessage("next"))))
	first, _, err := ch.Get("orders", true)
	must.NoError(t, err)
	next, _, err := ch.Get("orders", true)
	if err != nil || string(first.Body) != "order" || first.Headers["customer"] != "7" || string(next.Body) != "next" {
		t.Fatalf("received %+v and %q, %v", first, next.Body, err)
	}
}
