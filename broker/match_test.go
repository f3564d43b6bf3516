package broker

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/wrenmq/wrenmq/bridge/convert"
	"github.com/wrenmq/wrenmq/broker/queue"
	"github.com/wrenmq/wrenmq/internal/codec/amqpcodec"
	"github.com/wrenmq/wrenmq/internal/message"
	"github.com/wrenmq/wrenmq/internal/must"
	"github.com/wrenmq/wrenmq/internal/store"
)

func (s *fixture) newAMQPMessage(exchange, key string, headers fields) *message.Message {
	p := amqpcodec.Properties{Flags: amqpcodec.HasHeaders, Headers: newTable(headers)}
	return &message.Message{Format: message.AMQP, Exchange: []byte(exchange), Topic: []byte(key), Properties: p.Append(nil), Arrived: s.vhost.env.Scheduler.Now()}
}

func (s *fixture) publishMessage(m *message.Message) Outcome {
	defer s.batch.End()
	return must.Get(s.Publish(&s.batch, m, PublishOptions{})).Outcome
}

func (s *fixture) publish(exchange, key string, headers fields) Outcome {
	return s.publishMessage(s.newAMQPMessage(exchange, key, headers))
}

// previewQueues returns the names of the queues that m would reach.
func (s *fixture) previewQueues(m *message.Message) (names []string) {
	defer s.batch.End()
	for _, q := range must.Get(s.Preview(&s.batch, m, PublishOptions{AllowSystem: true})).Queues {
		names = append(names, q.Name)
	}
	slices.Sort(names)
	return names
}

func (s *fixture) newMQTTMessage(key string, headers fields) *message.Message {
	m := s.newAMQPMessage("", strings.ReplaceAll(key, ".", "/"), headers)
	m.Format = message.MQTT
	return m
}

func (s *fixture) previewMQTTQueues(key string, headers fields) []string {
	return s.previewQueues(s.newMQTTMessage(key, headers))
}

func TestMessagesFromMQTT(t *testing.T) {
	s := newFixture(t)
	s.attachSubscribers(func(key string) bool { return key == "subscribed" })
	v, long := s.vhost, "long."+strings.Repeat("x", 300)+".end"
	must.Equal(t, v.isTopicExchangeBound.Load(), false)
	must.Get(s.SetPolicy(Policy{Name: "p", Pattern: "topic", Definition: newTable(fields{"alternate-exchange": "amq.fanout"})}))
	must.Equal(t, v.isTopicExchangeBound.Load(), true)
	s.bindQueue("rest", "amq.fanout", "", nil)
	s.bindQueue("long", TopicExchange, "long.*.end", nil)
	s.bindQueue("urgent", "amq.headers", "", fields{"urgent": "yes"})
	s.bindExchange(TopicExchange, "amq.headers", "alarm.#")
	must.Equal(t, s.previewMQTTQueues(long, nil), []string{"long"})
	must.Equal(t, s.previewMQTTQueues("alarm.fire", fields{"urgent": "yes"}), []string{"urgent"})
	must.Equal(t, s.previewMQTTQueues("other", nil), []string{"rest"})
	must.Equal(t, s.previewMQTTQueues("subscribed", nil), nil)

	s.bindQueue("all", TopicExchange, "#", nil)
	must.Equal(t, v.HasSystemBinding(), false)
	must.Equal(t, s.previewMQTTQueues("$SYS.broker", nil), nil)
	must.Equal(t, s.previewMQTTQueues("$SYSTEM.own", nil), []string{"all"})
	s.bindQueue("system", TopicExchange, "$SYS.#", nil)
	must.Equal(t, v.HasSystemBinding(), true)
	must.Equal(t, s.previewMQTTQueues("$SYS.broker", nil), []string{"system"})
	_, _, err := s.DeleteQueue("system", false, false)
	must.Equal(t, must.Get(v.HasSystemBinding(), err), false)
	must.Equal(t, s.previewMQTTQueues("$SYS.broker", nil), nil)

	s.declareQueue("full", fields{"x-max-length": 1, "x-overflow": "reject-publish"})
	s.bindQueue("full", TopicExchange, "k", nil)
	for _, expected := range []Outcome{Routed, Rejected} {
		m := s.newMQTTMessage("k", nil)
		must.Equal(t, must.Get(s.Preview(&s.batch, m, PublishOptions{})).Outcome, expected)
		must.Equal(t, s.publishMessage(m), expected)
	}
	must.Equal(t, []int64{v.Queue("full").Stats().Ready, v.Queue("all").Stats().Ready}, []int64{1, 2})
	must.Get(0, v.Queue("full").Get(true, func(d *queue.Delivery) { must.Equal(t, string(convert.RenderDelivery(d).Exchange), TopicExchange) }))

	m := s.newMQTTMessage("k", nil)
	must.Equal(t, testing.AllocsPerRun(10, func() {
		must.Get(s.Preview(&s.batch, m, PublishOptions{}))
		s.batch.End()
	}), 0)
}

// subscribers is a Destination that has receivers for the keys that hasReceivers accepts,
// and reports the keys of each pushed message.
type subscribers struct {
	hasReceivers func(key string) bool
	pushedKeys   chan string
}

func (s *fixture) attachSubscribers(hasReceivers func(key string) bool) (pushedKeys chan string) {
	d := subscribers{hasReceivers, make(chan string, 10)}
	s.registry.SetDestination(func() Destination { return d })
	return d.pushedKeys
}

func (d subscribers) Match(r *Route) (hasReceivers, isClaimed bool) {
	hasReceivers = d.hasReceivers(string(r.Message().Topic))
	return hasReceivers, hasReceivers
}

func (d subscribers) Push(r *Route, _ *store.Tx) bool {
	d.pushedKeys <- string(bytes.Join(r.Keys(), []byte(" ")))
	return true
}

func (subscribers) IsMatchCurrent(*Route) bool { return true }
func (subscribers) HasLimits() bool            { return false }
func (subscribers) Admit(*Route) bool          { return true }
func (subscribers) EndBatch()                  {}

func TestDestinationGetsEachMessageOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newFixture(t)
		pushedKeys := s.attachSubscribers(func(key string) bool { return key != "nobody" })
		s.declareExchange("x", Fanout, nil)
		s.declareExchange("later", Delayed, fields{"x-delayed-type": Fanout})
		for _, ends := range [][2]string{{"x", TopicExchange}, {"x", "amq.fanout"}, {"amq.fanout", TopicExchange}, {"later", "x"}} {
			s.bindExchange(ends[0], ends[1], "")
		}
		s.declareQueue("dying", fields{"x-message-ttl": 5, "x-dead-letter-exchange": TopicExchange})

		must.Equal(t, s.publish(TopicExchange, "nobody", nil), Unroutable)
		must.Equal(t, s.publish("x", "a", fields{"BCC": []any{"b"}, "CC": []any{"c"}}), Routed)
		s.publish("", "dying", nil)
		s.publish("later", "delayed", fields{"x-delay": 10})
		time.Sleep(time.Second)
		must.Equal(t, len(pushedKeys), 4)
		must.Equal(t, []string{<-pushedKeys, <-pushedKeys, <-pushedKeys, <-pushedKeys}, []string{"nobody", "a b c", "dying", "delayed"})

		must.Get(s.SetPolicy(Policy{Name: "p", Pattern: "topic", Definition: newTable(fields{"alternate-exchange": "amq.direct"})}))
		s.bindQueue("rest", "amq.direct", "nobody", nil)
		s.bindQueue("rest", "amq.direct", "somebody", nil)
		s.bindQueue("both", "amq.direct", "nobody", nil)
		s.bindQueue("both", "x", "", nil)
		s.publish(TopicExchange, "somebody", nil)
		s.publish("x", "nobody", nil)
		must.Equal(t, []int64{s.vhost.Queue("rest").Stats().Ready, s.vhost.Queue("both").Stats().Ready}, []int64{1, 1})
	})
}

func TestHeadersMatchBytesWithStrings(t *testing.T) {
	s := newFixture(t)
	s.bindQueue("bytes", "amq.match", "", fields{"a": []byte("v")})
	s.bindQueue("string", "amq.match", "", fields{"a": "v"})
	for _, v := range []any{"v", []byte("v")} {
		must.Equal(t, s.previewQueues(s.newAMQPMessage("amq.match", "", fields{"a": v})), []string{"bytes", "string"})
	}
}

func TestHeadersExchangeAgainstNaiveMatcher(t *testing.T) {
	s, random := newFixture(t), rand.New(rand.NewPCG(1, 2))
	drawFields := func() fields {
		f := fields{}
		for range random.IntN(4) {
			f[[]string{"a", "b", "c", "x-d"}[random.IntN(4)]] = []any{1, 2, "1", true, 1.5, nil}[random.IntN(6)]
		}
		return f
	}
	matches := func(arguments, headers fields) bool {
		mode, met, conditions := arguments[matchArgument].(string), 0, 0
		for name, expected := range arguments {
			if name == matchArgument || name == "x-d" && !strings.HasSuffix(mode, "-x") {
				continue
			}
			conditions++
			if v, has := headers[name]; has && (expected == nil || v == expected) {
				met++
			}
		}
		return strings.HasPrefix(mode, "all") && met == conditions || strings.HasPrefix(mode, "any") && met > 0
	}
	bound := map[string]fields{}
	for range 2000 {
		name := fmt.Sprint(random.IntN(40))
		if existing := bound[name]; existing != nil {
			must.Get(s.Unbind(Binding{Source: "amq.match", Destination: name, Arguments: newTable(existing)}))
		}
		bound[name] = drawFields()
		bound[name][matchArgument] = []string{"all", "any", "all-with-x", "any-with-x"}[random.IntN(4)]
		s.bindQueue(name, "amq.match", "", bound[name])

		headers := drawFields()
		var expected []string
		for name, arguments := range bound {
			if matches(arguments, headers) {
				expected = append(expected, name)
			}
		}
		slices.Sort(expected)
		must.Equal(t, s.previewQueues(s.newAMQPMessage("amq.match", "", headers)), expected)
	}
}

// BenchmarkRouting finds the one binding that matches, among many. A fanout
// exchange has them all match.
func BenchmarkRouting(b *testing.B) {
	for _, kind := range []string{Direct, Fanout, Topic, Headers} {
		for _, bindings := range []int{10, 100_000} {
			b.Run(fmt.Sprintf("%s/%d", kind, bindings), func(b *testing.B) {
				s, start := newFixture(b), time.Now()
				must.Get(s.DeclareExchange(ExchangeSpec{Name: "x", Type: kind})) // transient, so that no checkpoint runs meanwhile
				for i := range bindings {
					key := fmt.Sprintf("site.%d.temp", i)
					if kind == Topic {
						key = fmt.Sprintf("site.%d.*", i)
					}
					s.bindQueue(fmt.Sprint(i%100), "x", key, fields{"kind": "temp", "site": i})
				}
				setUp := time.Since(start)
				// They take turns, since a run of one key would be searched for only once.
				m := s.newAMQPMessage("x", "site.7.temp", fields{"kind": "temp", "site": 7})
				other := s.newAMQPMessage("x", "site.8.temp", fields{"kind": "temp", "site": 8})
				b.ReportAllocs()
				for b.Loop() {
					must.Get(s.Preview(&s.batch, m, PublishOptions{}))
					m, other = other, m
				}
				start = time.Now()
				must.Get(s.DeleteExchange("x", false))
				b.ReportMetric(float64(setUp+time.Since(start))/float64(bindings), "ns/binding")
			})
		}
	}
}
