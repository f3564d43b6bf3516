package broker

import (
	"cmp"

	"github.com/wrenmq/wrenmq/broker/queue"
	"github.com/wrenmq/wrenmq/internal/frontend"
)

// Limits bound what each virtual host holds, counted by ComputeWeight. They refuse only
// what is new. A zero field takes its default.
type Limits struct {
	// MaxQueues and MaxExchanges are 100,000 each, and MaxBindings a million.
	MaxQueues, MaxExchanges, MaxBindings int
}

// WithDefaults returns the limits that are in force for l.
func (l Limits) WithDefaults() Limits {
	return Limits{cmp.Or(l.MaxQueues, 100_000), cmp.Or(l.MaxExchanges, 100_000), cmp.Or(l.MaxBindings, 1_000_000)}
}

// SetLimits changes the limits.
func (b *Broker) SetLimits(l Limits) { b.limits.Store(new(l.WithDefaults())) }

// ComputeWeight is how often something counts against its limit: once, and once more for
// each 256 bytes of its arguments, so that the limit also bounds memory.
func ComputeWeight(argumentBytes int) int { return 1 + argumentBytes/256 }

// NewOutOfMemoryError refuses a new resource of the given kind during the memory alarm. Clients
// treat its code as temporary, and connect again.
func NewOutOfMemoryError(kind string) error {
	return queue.Errorf(queue.OutOfMemory, "the memory alarm is raised, so the broker accepts no further %s; try again later", kind)
}

// resourceUsage is the total ComputeWeight of a virtual host's resources of one kind.
type resourceUsage struct {
	weight   int
	headroom frontend.AlarmGrowthLimit
}

// vhostUsage is a virtual host's usage of each limited resource.
type vhostUsage struct{ queues, exchanges, bindings resourceUsage }

// checkCapacity refuses a new resource that would bring the usage of its kind above limit.
func (v *VHost) checkCapacity(kind string, l *resourceUsage, limit, argumentBytes int) error {
	switch weight := ComputeWeight(argumentBytes); {
	case l.weight+weight > limit:
		return queue.Errorf(queue.LimitExceeded, "%s limit in vhost '%s' (%d) is reached: see max_%[1]ss", kind, v.name, limit)
	case !l.headroom.AllowsGrowth(v.broker.gate, l.weight, weight):
		return NewOutOfMemoryError(kind)
	}
	return nil
}
