package broker

import (
	"testing"

	"github.com/rs/zerolog"

	"github.com/wrenmq/wrenmq/bridge/convert"
	"github.com/wrenmq/wrenmq/broker/queue"
	"github.com/wrenmq/wrenmq/internal/auth"
	"github.com/wrenmq/wrenmq/internal/clock"
	"github.com/wrenmq/wrenmq/internal/fieldtable"
	"github.com/wrenmq/wrenmq/internal/message"
	"github.com/wrenmq/wrenmq/internal/monitor"
	"github.com/wrenmq/wrenmq/internal/must"
	"github.com/wrenmq/wrenmq/internal/store"
)

type fields = map[string]any

func newTable(f fields) fieldtable.Table { return must.Get(fieldtable.TableFromMap(f)) }

// fixture is a registry over a real store, and the operator in its default host.
type fixture struct {
	*Client
	registry *Broker
	dir      string
	batch    Batch
}

// testFormats treats the properties of the tests' MQTT messages as AMQP's, so that the
// tests can give headers to either format.
type testFormats struct{ convert.Formats }

func (f testFormats) ReadMetadata(buffer *message.Buffer, m *message.Message) message.Metadata {
	asAMQP := *m
	asAMQP.Format = message.AMQP
	return f.Formats.ReadMetadata(buffer, &asAMQP)
}

func newFixture(t testing.TB) *fixture {
	s := &fixture{dir: t.TempDir()}
	s.openBroker()
	t.Cleanup(s.closeBroker)
	return s
}

func (s *fixture) openBroker() {
	st := must.Get(store.Open(store.Options{Dir: s.dir}))
	reporter := monitor.New(zerolog.Nop())
	s.registry = must.Get(Open(Options{
		Store: st, Scheduler: clock.NewScheduler(st.Clock()), Monitor: reporter, Formats: testFormats{},
		Users: must.Get(auth.Open(auth.Options{Store: st, Dir: s.dir, Monitor: reporter})),
	}))
	s.registry.Start()
	if v := s.registry.FindVHost(DefaultVHost); v != nil {
		s.Client = v.Client(auth.Operator())
	}
}

func (s *fixture) closeBroker() {
	s.registry.env.Scheduler.Close()
	s.registry.users.Close()
	must.Get(0, s.registry.env.Store.Close())
}

func (s *fixture) declareQueue(name string, arguments fields) *Queue {
	q, _, err := s.DeclareQueue(queue.Spec{Name: name, Durable: true, Arguments: newTable(arguments)})
	return must.Get(q, err)
}

func (s *fixture) bindQueue(name, exchange, key string, arguments fields) {
	if s.vhost.Queue(name) == nil {
		s.declareQueue(name, nil)
	}
	must.Get(s.Bind(Binding{Source: exchange, Destination: name, Key: key, Arguments: newTable(arguments)}))
}

func (s *fixture) declareExchange(name, kind string, arguments fields) {
	must.Get(s.DeclareExchange(ExchangeSpec{Name: name, Type: kind, Durable: true, Arguments: newTable(arguments)}))
}

func (s *fixture) bindExchange(source, destination, key string) {
	must.Get(s.Bind(Binding{Source: source, Destination: destination, ToExchange: true, Key: key}))
}

type eventRecorder []string

func (change *eventRecorder) Added(v *VHost)   { *change = append(*change, "added "+v.Name()) }
func (change *eventRecorder) Deleted(v *VHost) { *change = append(*change, "deleted "+v.Name()) }
func (change *eventRecorder) PoliciesChanged(v *VHost) {
	*change = append(*change, "policies "+v.Name())
}

func TestAddAndDeleteVirtualHosts(t *testing.T) {
	s := newFixture(t)
	var seen eventRecorder
	s.registry.Observe(&seen)
	other, _, err := s.registry.AddVHost("other")
	must.Get(0, err)
	s.declareExchange("x", Fanout, nil)
	s.bindQueue("q", "x", "", nil)
	must.Get(s.SetPolicy(Policy{Name: "p", Definition: newTable(fields{"max-length": 1})}))
	must.Get(s.registry.DeleteVHost(DefaultVHost))
	must.Equal(t, seen, eventRecorder{"added /", "added other", "policies /", "deleted /"})
	_, _, err = s.DeclareQueue(queue.Spec{Name: "late"})
	must.Equal(t, queue.HasKind(err, queue.NotFound), true)

	s.closeBroker()
	s.openBroker()
	must.Equal(t, len(s.registry.ListVHosts()), 1)
	must.Equal(t, s.registry.FindVHost("other").ID(), other.ID())
	for _, kind := range []store.Kind{store.KindExchange, store.KindQueue, store.KindBinding, store.KindPolicy} {
		must.Get(0, s.registry.env.Store.Load(kind, func(key store.Key, _ []byte) error {
			t.Errorf("%+v is left", key)
			return nil
		}))
	}
}

func TestRestoreSkipsBindingWithMissingQueue(t *testing.T) {
	s := newFixture(t)
	s.bindQueue("lost", TopicExchange, "a", nil)
	s.bindQueue("kept", TopicExchange, "$SYS.#", fields{"b": 1, "a": "x"})
	expected := s.vhost.Queue("kept").Bindings()
	s.registry.env.Store.Delete(s.vhost.Queue("lost").recordKey())
	s.closeBroker()
	s.openBroker()
	must.Equal(t, s.vhost.Exchange(TopicExchange).Bindings(), expected)
	must.Equal(t, s.vhost.isTopicExchangeBound.Load() && s.vhost.HasSystemBinding(), true)
}

func TestPolicies(t *testing.T) {
	s := newFixture(t)
	v, limit := s.vhost, newTable(fields{"max-length": 7})
	for _, bad := range []Policy{
		{Definition: limit}, {Name: "p"}, {Name: "p", Pattern: "(", Definition: limit}, {Name: "p", ApplyTo: "some", Definition: limit},
		{Name: "p", Definition: newTable(fields{"federation-upstream": "a"})}, {Name: "p", Definition: newTable(fields{"message-ttl": "1"})},
	} {
		if _, err := s.SetPolicy(bad); err == nil {
			t.Errorf("%+v is accepted", bad)
		}
	}
	must.Equal(t, v.SessionSettings("sensor"), nil)
	must.Get(s.SetPolicy(Policy{Name: "devices", Pattern: "^mqtt-subscription-sensor.*qos1$", ApplyTo: "queues", Definition: limit}))
	must.Get(s.SetPolicy(Policy{Name: "quorum", ApplyTo: "quorum_queues", Priority: 1, Definition: limit}))
	must.Get(s.SetPolicy(Policy{Name: "exchanges", ApplyTo: "exchanges", Priority: -1, Definition: limit}))
	must.Equal(t, v.SessionSettings("sensor-1").MaxLength, 7)
	must.Equal(t, v.SessionSettings("other"), nil)
	must.Equal(t, s.declareQueue("classic", nil).Policy(), nil)
	must.Equal(t, s.declareQueue("quorum", fields{"x-queue-type": "quorum"}).Policy().Name, "quorum")
	must.Equal(t, v.Exchange(TopicExchange).Stats().Policy.Name, "exchanges")
	s.closeBroker()
	s.openBroker()
	must.Equal(t, s.vhost.Policies()[2].Priority, -1)
}
