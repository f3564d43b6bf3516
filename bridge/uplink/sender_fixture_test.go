package uplink

import (
	"context"
	"slices"
	"sync"
	"testing"
	"testing/synctest"

	"github.com/rs/zerolog"

	"github.com/wrenmq/wrenmq/bridge/uplink/upstream"
	"github.com/wrenmq/wrenmq/internal/clock"
	"github.com/wrenmq/wrenmq/internal/message"
	"github.com/wrenmq/wrenmq/internal/monitor"
	"github.com/wrenmq/wrenmq/internal/must"
	"github.com/wrenmq/wrenmq/internal/store"
)

// newUnconnectedUplink returns an uplink with a store and no connection.
func newUnconnectedUplink(t *testing.T, settings Settings) *Uplink {
	s := must.Get(store.Open(store.Options{Dir: t.TempDir()}))
	t.Cleanup(func() { s.Close() })
	scheduler := clock.NewScheduler(s.Clock())
	t.Cleanup(scheduler.Close)
	set := &Set{Options: Options{Store: s, Scheduler: scheduler, Monitor: monitor.New(zerolog.Nop())}}
	return must.Get(set.addUplink(record{id: s.NewIDs(2)}, settings))
}

func enqueueMessages(u *Uplink, count int, topic, payload string) {
	var tx store.Tx
	for range count {
		m := &message.Message{Topic: []byte(topic), Payload: []byte(payload)}
		tx.Publish(m)
		u.enqueueLive(&tx, m)
		u.set.Store.Commit(&tx)
	}
}

// fakePublisher responds to each message at once. It refuses to send one that
// chooseOutcome rejects.
type fakePublisher struct {
	upstream.Publisher
	results         chan upstream.Result
	hasBackpressure bool

	mu               sync.Mutex
	chooseOutcome    func(topic string) upstream.Outcome
	acceptedPayloads []string
}

// startSender runs a sender in the test's synctest bubble until the test ends.
func startSender(t *testing.T, u *Uplink, hasBackpressure bool, chooseOutcome func(topic string) upstream.Outcome) *fakePublisher {
	p := &fakePublisher{results: make(chan upstream.Result, 256), hasBackpressure: hasBackpressure, chooseOutcome: chooseOutcome}
	ctx, cancel := context.WithCancel(t.Context())
	t.Cleanup(func() {
		cancel()
		synctest.Wait()
	})
	go func() { _ = newSender(u, &upstream.Conn{}, p).run(ctx) }()
	return p
}

func (p *fakePublisher) Capabilities() upstream.Capabilities {
	return upstream.Capabilities{Protocol: message.MQTT, Window: cap(p.results), HasBackpressure: p.hasBackpressure}
}

func (p *fakePublisher) Results() <-chan upstream.Result { return p.results }

func (p *fakePublisher) Publish(tag uint16, m *message.Message) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	outcome := p.chooseOutcome(string(m.Topic))
	if outcome == upstream.Rejected {
		return &upstream.Rejection{Reason: "forbidden"}
	}
	if outcome == upstream.Accepted {
		p.acceptedPayloads = append(p.acceptedPayloads, string(m.Payload))
	}
	p.results <- upstream.Result{Tag: tag, Outcome: outcome}
	return nil
}

func (p *fakePublisher) setOutcomes(chooseOutcome func(topic string) upstream.Outcome) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.chooseOutcome = chooseOutcome
}

func (p *fakePublisher) copyAcceptedPayloads() []string {
	p.mu.Lock()
	defer p.mu.Unlock()
	return slices.Clone(p.acceptedPayloads)
}

// acceptOnly accepts acceptedTopic, and gives all other topics otherOutcome.
func acceptOnly(acceptedTopic string, otherOutcome upstream.Outcome) func(string) upstream.Outcome {
	return func(topic string) upstream.Outcome {
		if topic == acceptedTopic {
			return upstream.Accepted
		}
		return otherOutcome
	}
}
