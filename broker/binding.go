package broker

import (
	"cmp"
	"slices"
	"strings"
	"sync/atomic"

	"github.com/wrenmq/wrenmq/broker/queue"
	"github.com/wrenmq/wrenmq/internal/auth"
	"github.com/wrenmq/wrenmq/internal/fieldtable"
	"github.com/wrenmq/wrenmq/internal/message"
	"github.com/wrenmq/wrenmq/internal/monitor"
	"github.com/wrenmq/wrenmq/internal/store"
)

// Binding leads from an exchange to a queue or to another exchange.
type Binding struct {
	Source, Destination string
	ToExchange          bool
	Key                 string
	Arguments           fieldtable.Table

	// User and WithheldCount are only reported, and only on amq.topic. User made the
	// binding. WithheldCount is the number of matching messages since start-up that
	// the binding did not pass on, because that user may not read them.
	User          string
	WithheldCount uint64
}

func (b *Binding) destinationKind() string {
	if b.ToExchange {
		return "exchange"
	}
	return "queue"
}

// bindingID identifies a binding among those of one source.
type bindingID struct {
	queue          *Queue
	exchange       *Exchange
	key, arguments string
}

type binding struct {
	bindingID
	source *Exchange
	id     store.ID // zero unless it is stored
	// user made the binding. On amq.topic it passes only messages that this user may read.
	user          *auth.User
	withheldCount atomic.Uint64
	bucketEntries []*bucketEntry
}

type bindingSet map[*binding]struct{}

func (b *binding) getInboundSet() *bindingSet {
	if b.queue != nil {
		return &b.queue.inboundBindings
	}
	return &b.exchange.inboundBindings
}

func (b *binding) isDurable() bool {
	if b.queue != nil {
		return b.source.Durable && b.queue.IsPersistent()
	}
	return b.source.Durable && b.exchange.Durable
}

func (b *binding) describe() Binding {
	d := Binding{Source: b.source.Name, ToExchange: b.queue == nil, Key: b.key, Arguments: fieldtable.Table(b.arguments)}
	if b.source == b.source.vhost.topicExchange {
		d.User, d.WithheldCount = b.user.Name(), b.withheldCount.Load()
	}
	if d.ToExchange {
		d.Destination = b.exchange.Name
	} else {
		d.Destination = b.queue.Name
	}
	return d
}

// countWithheld reports a message that the binding's user may not read.
func (b *binding) countWithheld(reporter *monitor.Monitor) {
	v := b.source.vhost
	reporter.Drop(monitor.DropForbidden, TopicExchange, 1)
	if !isLogDue(b.withheldCount.Add(1)) {
		return
	}
	v.mu.RLock()
	described := b.describe()
	v.mu.RUnlock()
	reporter.ClientLog.Warn().Str("vhost", v.name).Str(described.destinationKind(), described.Destination).
		Str("binding_key", described.Key).Str("user", described.User).Uint64("withheld", described.WithheldCount).
		Msg("a binding withholds messages that its user may not read; widen the user's rules, or bind again as another user")
}

// isLogDue reports whether a recurring event is logged at its count'th occurrence: at
// the first, and then each time that the count has doubled.
func isLogDue(count uint64) bool { return count&(count-1) == 0 }

// canonicalizeArguments gives equal arguments one encoding, regardless of order and the width of
// their integers.
func canonicalizeArguments(arguments fieldtable.Table) string {
	var fields []string
	for name, v := range arguments.All() {
		fields = append(fields, string(fieldtable.AppendField(nil, name, widenInteger(v))))
	}
	slices.Sort(fields)
	return strings.Join(fields, "")
}

func widenInteger(v fieldtable.Value) fieldtable.Value {
	if n, ok := v.Int(); ok {
		return fieldtable.IntValue(n)
	}
	return v
}

// resolveBinding finds both ends of a binding.
func (c *Client) resolveBinding(spec *Binding) (b *binding, err error) {
	b = &binding{bindingID: bindingID{key: spec.Key, arguments: canonicalizeArguments(spec.Arguments)}, user: c.user}
	if b.source, err = c.vhost.getNamedExchange(spec.Source); err != nil {
		return nil, err
	}
	if spec.ToExchange {
		b.exchange, err = c.vhost.getNamedExchange(spec.Destination)
	} else {
		b.queue, err = c.findUsableQueue(spec.Destination)
	}
	return b, err
}

// Bind adds a binding. On amq.topic, an existing one is transferred to this client's user.
func (c *Client) Bind(spec Binding) (store.Position, error) {
	if err := c.checkLinkPermission("exchange", spec.Source, spec.destinationKind(), spec.Destination); err != nil {
		return 0, err
	}
	if len(spec.Key) > fieldtable.MaxShortString {
		return 0, queue.Errorf(queue.Invalid, "binding key of %d bytes is longer than %d bytes", len(spec.Key), fieldtable.MaxShortString)
	}
	return c.vhost.applyChange(func(change *topologyChange) error {
		b, err := c.resolveBinding(&spec)
		if err != nil {
			return err
		}
		if b.source.Type == Topic && !c.user.MayBind(change.name, spec.Source, spec.Key) {
			return errKeyRefused(c.user, auth.Read, spec.Key, b.source)
		}
		change.confirmsDurableState = b.isDurable()
		switch existing := b.source.outboundBindings[b.bindingID]; {
		case existing == nil:
			if err := change.checkCapacity("binding", &change.usage.bindings, change.broker.limits.Load().MaxBindings, len(b.arguments)); err != nil {
				return err
			}
			if err := change.addBinding(b); err != nil {
				return err
			}
		case b.source == change.topicExchange && existing.user != b.user:
			existing.user, b = b.user, existing
			b.withheldCount.Store(0)
		default:
			return nil
		}
		if b.isDurable() {
			if b.id == 0 {
				b.id = change.env.Store.NewIDs(1)
			}
			change.tx.Set(b.recordKey(), b.encodeRecord())
		}
		return nil
	})
}

func (v *VHost) addBinding(b *binding) error {
	x, inbound := b.source, b.getInboundSet()
	if err := x.matcher.add(b); err != nil {
		return err
	}
	if x.outboundBindings == nil {
		x.outboundBindings = map[bindingID]*binding{}
	}
	if *inbound == nil {
		*inbound = bindingSet{}
	}
	x.outboundBindings[b.bindingID], (*inbound)[b] = b, struct{}{}
	v.usage.bindings.weight += ComputeWeight(len(b.arguments))
	v.countSystemBinding(b, +1)
	return nil
}

func (v *VHost) countSystemBinding(b *binding, sign int64) {
	if b.source == v.topicExchange && strings.HasPrefix(b.key, message.SystemPrefix) {
		v.systemBindingCount.Add(sign)
	}
}

// Unbind removes a binding, if it exists.
func (c *Client) Unbind(spec Binding) (store.Position, error) {
	if err := c.checkLinkPermission("exchange", spec.Source, spec.destinationKind(), spec.Destination); err != nil {
		return 0, err
	}
	return c.vhost.applyChange(func(change *topologyChange) error {
		b, err := c.resolveBinding(&spec)
		change.confirmsDurableState = err != nil || b.isDurable()
		if err == nil {
			if existing := b.source.outboundBindings[b.bindingID]; existing != nil {
				change.removeBinding(existing)
			}
		} else if !queue.HasKind(err, queue.NotFound) {
			return err
		}
		return nil
	})
}

func (change *topologyChange) removeBinding(b *binding) {
	x := b.source
	x.matcher.remove(b)
	delete(x.outboundBindings, b.bindingID)
	delete(*b.getInboundSet(), b)
	change.usage.bindings.weight -= ComputeWeight(len(b.arguments))
	change.countSystemBinding(b, -1)
	if b.id != 0 {
		change.tx.Delete(b.recordKey())
	}
	if x.AutoDelete && len(x.outboundBindings) == 0 {
		change.deleteExchange(x)
	}
}

// Bindings lists the bindings that start at the exchange.
func (x *Exchange) Bindings() []Binding {
	x.vhost.mu.RLock()
	list := make([]Binding, 0, len(x.outboundBindings))
	for _, b := range x.outboundBindings {
		list = append(list, b.describe())
	}
	x.vhost.mu.RUnlock()
	return sortBindings(list)
}

// Bindings lists the bindings that end at the queue, except the implicit one from the default exchange.
func (q *Queue) Bindings() []Binding {
	q.vhost.mu.RLock()
	list := make([]Binding, 0, len(q.inboundBindings))
	for b := range q.inboundBindings {
		list = append(list, b.describe())
	}
	q.vhost.mu.RUnlock()
	return sortBindings(list)
}

func sortBindings(list []Binding) []Binding {
	slices.SortFunc(list, func(a, b Binding) int {
		return cmp.Or(cmp.Compare(a.Source, b.Source), cmp.Compare(a.Destination, b.Destination),
			cmp.Compare(a.Key, b.Key), slices.Compare(a.Arguments, b.Arguments))
	})
	return list
}
