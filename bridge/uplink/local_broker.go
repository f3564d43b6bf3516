package uplink

import (
	"fmt"
	"slices"
	"strings"

	"github.com/wrenmq/wrenmq/bridge"
	"github.com/wrenmq/wrenmq/broker"
	"github.com/wrenmq/wrenmq/internal/auth"
	"github.com/wrenmq/wrenmq/internal/message"
	"github.com/wrenmq/wrenmq/internal/store"
)

// localBroker is the broker that the uplinks run in.
type localBroker struct{ bridges *bridge.Registry }

// Start connects the uplinks, and reconnects them until Close.
func (s *Set) Start(bridges *bridge.Registry) {
	s.local = localBroker{bridges}
	s.startConnections()
}

// checkVirtualHost returns an error if the virtual host does not exist.
func (l localBroker) checkVirtualHost(name string) error {
	if l.bridges.Get(name) == nil {
		return newVirtualHostError(name)
	}
	return nil
}

func newVirtualHostError(name string) error {
	return fmt.Errorf("this broker has no virtual host %q", name)
}

// localOutcome is the result of publishing a received message in the local broker.
type localOutcome uint8

const (
	localRouted        localOutcome = iota // a destination has the message, or it is retained
	localUnroutable                        // no destination matched, and nothing was stored
	localFull                              // a destination is at its limit, and nothing was stored
	localInvalid                           // no client could have published the message
	localNoVirtualHost                     // the virtual host does not exist
)

// localPublisher publishes received messages with the broker's own permissions.
// It is one goroutine's scratch memory.
type localPublisher struct {
	localBroker
	batch broker.Batch
}

// publish publishes m, which has either format, and returns the journal position
// that the acknowledgement must wait for. The error is set for localInvalid and
// localNoVirtualHost.
//
// The receiver publishes an unroutable message repeatedly during the grace period
// and counts the drop itself, once. So publish must not count it as a drop.
func (p *localPublisher) publish(virtualHost string, m *message.Message) (localOutcome, store.Position, error) {
	b := p.bridges.Get(virtualHost)
	if b == nil {
		return localNoVirtualHost, 0, newVirtualHostError(virtualHost)
	}
	if m.Format == message.AMQP {
		m.Exchange = []byte(broker.TopicExchange)
	}
	defer p.batch.End()
	result, err := b.VHost.Client(auth.Operator()).Publish(&p.batch, m, broker.PublishOptions{
		AllOrNothing: m.Format == message.AMQP || m.QoS > 0, AllowSystem: true, SkipForbidden: true, RetriesUnroutable: true,
	})
	switch {
	case err != nil:
		return localInvalid, 0, err
	case result.Outcome == broker.Rejected:
		return localFull, 0, nil
	case result.Outcome == broker.Unroutable && !m.Retain:
		return localUnroutable, 0, nil
	}
	return localRouted, result.Position, nil
}

// Forwarders returns, by virtual host, the uplinks that have up filters.
func (s *Set) Forwarders() map[string]bridge.Forwarder {
	forwarders := map[string]bridge.Forwarder{}
	for _, u := range s.uplinks {
		if virtualHost := u.settings.VirtualHost; len(u.settings.Up) > 0 {
			others, _ := forwarders[virtualHost].(forwarder)
			forwarders[virtualHost] = append(others, u)
		}
	}
	return forwarders
}

// forwarder implements bridge.Forwarder.
type forwarder []*Uplink

func (f forwarder) Matches(m *message.Message) bool {
	return slices.ContainsFunc(f, func(u *Uplink) bool { return u.shouldForward(m) })
}

func (f forwarder) MatchesAMQPUplink(m *message.Message) bool {
	return slices.ContainsFunc(f, func(u *Uplink) bool { return u.endpoints[0].IsAMQP() && u.shouldForward(m) })
}

func (f forwarder) HasSystemFilter() bool {
	return slices.ContainsFunc(f, func(u *Uplink) bool {
		return slices.ContainsFunc(u.settings.Up, func(filter string) bool { return strings.HasPrefix(filter, "$SYS/") })
	})
}

func (f forwarder) Forward(tx *store.Tx, m *message.Message) {
	for _, u := range f {
		if u.shouldForward(m) && (!m.HasWholeLevels || !u.endpoints[0].IsAMQP()) {
			u.enqueueLive(tx, m)
		}
	}
}
