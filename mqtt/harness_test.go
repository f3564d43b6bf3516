package mqtt

import (
	"net"
	"os"
	"path/filepath"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	amqp091 "github.com/rabbitmq/amqp091-go"

	"github.com/wrenmq/wrenmq/amqp"
	"github.com/wrenmq/wrenmq/bridge"
	"github.com/wrenmq/wrenmq/bridge/convert"
	"github.com/wrenmq/wrenmq/broker"
	"github.com/wrenmq/wrenmq/internal/auth"
	"github.com/wrenmq/wrenmq/internal/fieldtable"
	"github.com/wrenmq/wrenmq/internal/monitor"
	"github.com/wrenmq/wrenmq/internal/must"
	"github.com/wrenmq/wrenmq/internal/store"
	"github.com/wrenmq/wrenmq/internal/testbed"
	"github.com/wrenmq/wrenmq/internal/transport"
	"github.com/wrenmq/wrenmq/internal/transport/transporttest"
	"github.com/wrenmq/wrenmq/session"
)

// fixture is an MQTT and AMQP broker with a real store.
type fixture struct {
	t        testing.TB
	dir      string
	options  Options
	listener ListenerOptions
	jwt      *auth.JWT
	disk     stallableDisk
	// expectedOrphanCount is the number of messages without an owner at the next start.
	expectedOrphanCount int64

	*testbed.Fixture
	vhosts *broker.Broker
	server *Server
	mqtt   *transporttest.Listener
	amqp   *transporttest.Listener
}

// runWithBroker runs a test in fake time.
func runWithBroker(t *testing.T, test func(t *testing.T, b *fixture)) {
	runWithOptions(t, Options{}, test)
}

func runWithOptions(t *testing.T, o Options, test func(t *testing.T, b *fixture)) {
	synctest.Test(t, func(t *testing.T) {
		b := newFixture(t, o)
		t.Cleanup(func() { time.Sleep(20 * time.Second) }) // for the AMQP clients' timers
		defer b.stop()
		test(t, b)
	})
}

func newFixture(t testing.TB, o Options) *fixture {
	b := &fixture{t: t, dir: t.TempDir(), options: o}
	b.disk.dir = t.TempDir()
	b.start()
	return b
}

func (b *fixture) start() {
	// Fake time starts in 2000, which the store takes for a clock that was never set.
	wall := func() time.Time { return time.Now().AddDate(30, 0, 0) }
	b.Fixture = testbed.Open(store.Options{Dir: b.dir, Journal: &b.disk, WallClock: wall}, b.jwt)
	b.vhosts = must.Get(broker.Open(broker.Options{Store: b.Store, Scheduler: b.Scheduler, Monitor: b.Monitor, Users: b.Users, Formats: convert.Formats{}}))
	bridges := must.Get(bridge.Open(bridge.Options{
		Store: b.Store, Scheduler: b.Scheduler, Monitor: b.Monitor, Users: b.Users, Broker: b.vhosts, Version: "1.2.3",
	}))
	must.Equal(b.t, b.Store.DropUnopened(), b.expectedOrphanCount)
	b.vhosts.Start()
	bridges.Start()
	b.server = NewServer(bridges, b.options)
	b.mqtt, b.amqp = transporttest.NewListener(), transporttest.NewListener()
	must.Do(b.Transport.Serve(b.mqtt, b.server.Protocol(b.listener), transport.Options{}))
	must.Do(b.Transport.Serve(b.amqp, amqp.NewServer(amqp.Options{Broker: b.vhosts}), transport.Options{}))
}

func (b *fixture) stop() {
	b.disk.unstall()
	b.Close()
}

func (b *fixture) restart() {
	b.stop()
	b.start()
}

// crash restarts with only what the journal's files hold.
func (b *fixture) crash() {
	b.Abandon()
	b.start()
}

// runWithEachRestart runs a test once with a clean restart and once with a crash.
func runWithEachRestart(t *testing.T, test func(t *testing.T, b *fixture, restart func())) {
	t.Run("stop", func(t *testing.T) { runWithBroker(t, func(t *testing.T, b *fixture) { test(t, b, b.restart) }) })
	t.Run("crash", func(t *testing.T) { runWithBroker(t, func(t *testing.T, b *fixture) { test(t, b, b.crash) }) })
}

var advanceTime = testbed.AdvanceTime

// backgroundSyncDelay is longer than the delay of the background fsync.
const backgroundSyncDelay = 1100 * time.Millisecond

func (b *fixture) bridge() *bridge.Bridge { return b.server.Get(broker.DefaultVHost) }

func (b *fixture) getSessionInfo(clientID string) session.Info {
	b.t.Helper()
	synctest.Wait()
	info, ok := b.bridge().Sessions.Info(clientID)
	if !ok {
		b.t.Fatalf("no session %q", clientID)
	}
	return info
}

func (b *fixture) clientIDs() []string {
	synctest.Wait()
	return b.bridge().Sessions.ClientIDs()
}

func (b *fixture) countDrops(reason monitor.DropReason) uint64 {
	synctest.Wait()
	return b.CountDrops(reason)
}

// addUser adds a user whose password is its name. Without rules it may do all.
func (b *fixture) addUser(name string, rules ...auth.Rule) {
	account := auth.Account{Name: name, PasswordHash: must.Get(auth.HashPassword(name)), Rights: auth.Rights{Rules: rules}}
	if len(rules) == 0 {
		account.Tags = []string{auth.TagAdministrator}
	}
	must.Do(b.Users.AddUser(account))
}

func allow(access auth.Access, filter string) auth.Rule {
	return auth.Rule{VHost: broker.DefaultVHost, Access: access, Filter: filter}
}

func deny(access auth.Access, filter string) auth.Rule {
	return auth.Rule{VHost: broker.DefaultVHost, Deny: true, Access: access, Filter: filter}
}

func (b *fixture) setPolicy(definition map[string]any) {
	must.Get(b.bridge().VHost.Client(auth.Operator()).SetPolicy(broker.Policy{Name: "p", Pattern: "^mqtt-subscription-", Definition: must.Get(fieldtable.TableFromMap(definition))}))
}

// amqpClient is an AMQP client.
type amqpClient struct{ *amqp091.Channel }

func (b *fixture) dialAMQP(user string) amqpClient {
	conn := must.Get(amqp091.DialConfig("amqp://"+user+":"+user+"@localhost/", amqp091.Config{
		Dial: func(string, string) (net.Conn, error) { return b.amqp.Dial(), nil },
	}))
	ch := must.Get(conn.Channel())
	must.Do(ch.Confirm(false))
	return amqpClient{ch}
}

func (c amqpClient) bind(name, key string, arguments amqp091.Table) {
	must.Get(c.QueueDeclare(name, true, false, false, false, arguments))
	must.Do(c.QueueBind(name, key, broker.TopicExchange, false, nil))
}

func (c amqpClient) publish(key string, p amqp091.Publishing) *amqp091.DeferredConfirmation {
	defer synctest.Wait()
	return must.Get(c.PublishWithDeferredConfirm(broker.TopicExchange, key, false, false, p))
}

func (c amqpClient) drain(name string) (all []amqp091.Delivery) {
	synctest.Wait()
	for {
		d, ok, err := c.Get(name, true)
		must.Do(err)
		if !ok {
			return all
		}
		all = append(all, d)
	}
}

// drainKeysAndBodies drains a queue and returns each routing key with its body.
func (c amqpClient) drainKeysAndBodies(name string) (all []string) {
	for _, d := range c.drain(name) {
		all = append(all, d.RoutingKey+"="+string(d.Body))
	}
	return all
}

// stallableDisk is a journal directory whose fsyncs can be stalled, and are otherwise
// instant.
type stallableDisk struct {
	dir     string
	stalled atomic.Pointer[chan struct{}]
}

func (d *stallableDisk) stall() { d.stalled.Store(new(make(chan struct{}))) }

func (d *stallableDisk) unstall() {
	if gate := d.stalled.Swap(nil); gate != nil {
		close(*gate)
	}
}

func (d *stallableDisk) path(name string) string      { return filepath.Join(d.dir, name) }
func (d *stallableDisk) Rename(from, to string) error { return os.Rename(d.path(from), d.path(to)) }
func (d *stallableDisk) Remove(name string) error     { return os.Remove(d.path(name)) }
func (d *stallableDisk) Sync() error                  { return nil }

func (d *stallableDisk) Open(name string, flag int) (store.File, error) {
	f, err := os.OpenFile(d.path(name), flag, 0o600)
	return diskFile{f, d}, err
}

func (d *stallableDisk) List() (map[string]int64, error) {
	sizes := map[string]int64{}
	for _, entry := range must.Get(os.ReadDir(d.dir)) {
		sizes[entry.Name()] = must.Get(entry.Info()).Size()
	}
	return sizes, nil
}

type diskFile struct {
	*os.File
	disk *stallableDisk
}

func (f diskFile) Sync() error {
	if gate := f.disk.stalled.Load(); gate != nil {
		<-*gate
	}
	return nil
}
