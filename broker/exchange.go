package broker

import (
	"fmt"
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

// TopicExchange is the exchange that MQTT topics are mapped onto.
const TopicExchange = auth.TopicExchange

// The exchange types.
const (
	Direct  = "direct"
	Fanout  = "fanout"
	Topic   = "topic"
	Headers = "headers"
	Delayed = "x-delayed-message"
)

const (
	reservedPrefix      = "amq."
	alternateArgument   = "alternate-exchange"
	delayedTypeArgument = "x-delayed-type"
)

var builtInExchanges = []ExchangeSpec{
	{Name: "", Type: Direct},
	{Name: "amq.direct", Type: Direct},
	{Name: "amq.fanout", Type: Fanout},
	{Name: TopicExchange, Type: Topic},
	{Name: "amq.headers", Type: Headers},
	{Name: "amq.match", Type: Headers},
	{Name: "amq.rabbitmq.log", Type: Topic, Internal: true},
	{Name: "amq.rabbitmq.trace", Type: Topic, Internal: true},
}

// ExchangeSpec is what an exchange was declared with.
type ExchangeSpec struct {
	Name, Type                    string
	Durable, AutoDelete, Internal bool
	Arguments                     fieldtable.Table
}

// getRoutingType returns the type that the exchange routes by.
func (s *ExchangeSpec) getRoutingType() string {
	if s.Type != Delayed {
		return s.Type
	}
	kind, _ := getText(s.Arguments, delayedTypeArgument)
	return kind
}

func getText(t fieldtable.Table, key string) (string, bool) {
	v, _ := t.Get(key)
	b, ok := v.Text()
	return string(b), ok
}

// Exchange routes messages. Its virtual host's lock guards what can change.
type Exchange struct {
	ExchangeSpec
	vhost *VHost
	id    store.ID // zero for a built-in one
	// creator is the user who first declared the exchange.
	creator    *auth.User
	matcher    matcher
	delayQueue *queue.DelayQueue

	outboundBindings  map[bindingID]*binding
	inboundBindings   bindingSet
	policy            *Policy
	alternateExchange string
	hasAlternate      bool

	routedCount, unroutableCount atomic.Uint64
}

// String names the exchange as RabbitMQ's errors do.
func (x *Exchange) String() string { return x.vhost.formatResource("exchange", x.Name) }

// mayPublish checks a routing key on a topic exchange.
func (x *Exchange) mayPublish(user *auth.User, key []byte) bool {
	return user.MayRoute(auth.Write, x.vhost.name, x.Name, message.UnsafeString(key))
}

func (v *VHost) formatResource(kind, name string) string {
	return fmt.Sprintf("%s '%s' in vhost '%s'", kind, name, v.name)
}

// ExchangeStats is the state of an exchange at one moment.
type ExchangeStats struct {
	// Received counts the messages that were published to it, and Routed those of
	// them that had a destination.
	Received, Routed uint64
	Delayed          int64
	Policy           *Policy
}

// Stats returns the exchange's counters.
func (x *Exchange) Stats() ExchangeStats {
	x.vhost.mu.RLock()
	defer x.vhost.mu.RUnlock()
	s := ExchangeStats{Routed: x.routedCount.Load(), Policy: x.policy}
	s.Received = s.Routed + x.unroutableCount.Load()
	if x.delayQueue != nil {
		s.Delayed = x.delayQueue.Len()
	}
	return s
}

func (v *VHost) addExchange(id store.ID, spec ExchangeSpec, creator *auth.User) *Exchange {
	spec.Arguments = slices.Clone(spec.Arguments)
	x := &Exchange{ExchangeSpec: spec, vhost: v, id: id, creator: creator, matcher: newMatcher(spec.getRoutingType())}
	if spec.Type == Delayed {
		x.delayQueue = queue.NewDelayQueue(v.env, id, x.releaseDelayed)
	}
	x.applyPolicy()
	v.exchanges[spec.Name] = x
	v.usage.exchanges.weight += ComputeWeight(len(spec.Arguments))
	return x
}

func (x *Exchange) applyPolicy() {
	x.policy = x.vhost.findPolicy(x.Name, applyToExchanges)
	x.alternateExchange, x.hasAlternate = getText(x.Arguments, alternateArgument)
	if !x.hasAlternate && x.Name != "" {
		x.alternateExchange, x.hasAlternate = getText(x.policy.getDefinition(), alternateArgument)
	}
}

var errDefaultExchange = queue.Errorf(queue.Forbidden, "operation not permitted on the default exchange")

func (v *VHost) getNamedExchange(name string) (*Exchange, error) {
	if name == "" {
		return nil, errDefaultExchange
	}
	if x := v.exchanges[name]; x != nil {
		return x, nil
	}
	return nil, v.errNoExchange(name)
}

func (v *VHost) errNoExchange(name string) error {
	return queue.Errorf(queue.NotFound, "no %s", v.formatResource("exchange", name))
}

func checkNewName(kind, name string) error {
	switch {
	case strings.HasPrefix(name, reservedPrefix):
		return queue.Errorf(queue.Forbidden, "%s name '%s' contains reserved prefix 'amq.*'", kind, name)
	case len(name) > fieldtable.MaxShortString:
		return queue.Errorf(queue.Invalid, "%s name of %d bytes is longer than %d bytes", kind, len(name), fieldtable.MaxShortString)
	}
	return nil
}

func (c *Client) checkExchange(spec *ExchangeSpec) error {
	switch {
	case spec.Name == "":
		return errDefaultExchange
	case newMatcher(spec.getRoutingType()) != nil:
	case spec.Type == Delayed:
		return queue.Errorf(queue.Invalid, "Invalid argument, '%s' must be an existing exchange type", delayedTypeArgument)
	default:
		return queue.Errorf(queue.Invalid, "unknown exchange type '%s'", spec.Type)
	}
	if err := c.checkPermission(auth.Configure, "exchange", spec.Name); err != nil {
		return err
	}
	if _, given := spec.Arguments.Get(alternateArgument); !given {
		return nil
	}
	alternate, ok := getText(spec.Arguments, alternateArgument)
	if !ok {
		return queue.Errorf(queue.Invalid, "invalid arg '%s' for %s: it must be a string",
			alternateArgument, c.vhost.formatResource("exchange", spec.Name))
	}
	return c.checkLinkPermission("exchange", spec.Name, "exchange", alternate)
}

func (x *Exchange) checkEquivalent(redeclared *ExchangeSpec) error {
	switch {
	case x.Type != redeclared.Type:
		return queue.NewInequivalentError("type", x, redeclared.Type, x.Type)
	case x.Durable != redeclared.Durable:
		return queue.NewInequivalentError("durable", x, redeclared.Durable, x.Durable)
	case x.AutoDelete != redeclared.AutoDelete:
		return queue.NewInequivalentError("auto_delete", x, redeclared.AutoDelete, x.AutoDelete)
	case x.Internal != redeclared.Internal:
		return queue.NewInequivalentError("internal", x, redeclared.Internal, x.Internal)
	case x.getRoutingType() != redeclared.getRoutingType():
		return queue.NewInequivalentError(delayedTypeArgument, x, redeclared.getRoutingType(), x.getRoutingType())
	}
	return queue.CheckEquivalentArgument(alternateArgument, x, redeclared.Arguments, x.Arguments)
}

// DeclareExchange creates an exchange, or checks that it is as declared.
func (c *Client) DeclareExchange(spec ExchangeSpec) (store.Position, error) {
	if err := c.checkExchange(&spec); err != nil {
		return 0, err
	}
	return c.vhost.applyChange(func(change *topologyChange) error {
		if x := change.exchanges[spec.Name]; x != nil {
			change.confirmsDurableState = x.Durable && x.id != 0
			return x.checkEquivalent(&spec)
		}
		if err := checkNewName("exchange", spec.Name); err != nil {
			return err
		}
		if err := change.checkCapacity("exchange", &change.usage.exchanges, change.broker.limits.Load().MaxExchanges, len(spec.Arguments)); err != nil {
			return err
		}
		x := change.addExchange(change.env.Store.NewIDs(queue.DelayQueueIDCount), spec, c.user)
		if x.delayQueue != nil {
			x.delayQueue.Start()
		}
		if x.Durable {
			change.tx.Set(x.recordKey(), x.encodeRecord())
		}
		return nil
	})
}

// FindExchange is a passive declare.
func (c *Client) FindExchange(name string) error {
	if err := c.checkAnyPermission("exchange", name); err != nil {
		return err
	}
	c.vhost.mu.RLock()
	defer c.vhost.mu.RUnlock()
	_, err := c.vhost.getNamedExchange(name)
	return err
}

// DeleteExchange deletes an exchange with its bindings, if it exists.
func (c *Client) DeleteExchange(name string, ifUnused bool) (store.Position, error) {
	switch {
	case name == "":
		return 0, errDefaultExchange
	case strings.HasPrefix(name, reservedPrefix):
		return 0, queue.Errorf(queue.Forbidden, "deletion of system %s not allowed", c.vhost.formatResource("exchange", name))
	}
	if err := c.checkPermission(auth.Configure, "exchange", name); err != nil {
		return 0, err
	}
	return c.vhost.applyChange(func(change *topologyChange) error {
		switch x := change.exchanges[name]; {
		case x == nil:
			change.confirmsDurableState = true
		case ifUnused && len(x.outboundBindings) > 0:
			return queue.Errorf(queue.Invalid, "%v in use", x)
		default:
			change.deleteExchange(x)
		}
		return nil
	})
}

func (change *topologyChange) deleteExchange(x *Exchange) {
	if change.exchanges[x.Name] != x {
		return
	}
	delete(change.exchanges, x.Name)
	change.usage.exchanges.weight -= ComputeWeight(len(x.Arguments))
	for _, b := range x.outboundBindings {
		change.removeBinding(b)
	}
	for b := range x.inboundBindings {
		change.removeBinding(b)
	}
	if x.delayQueue != nil {
		change.env.Monitor.Drop(monitor.DropPurged, x.Name, x.delayQueue.DropIn(&change.tx))
	}
	if x.Durable && x.id != 0 {
		change.tx.Delete(x.recordKey())
	}
}
