package broker

import (
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"slices"

	"github.com/wrenmq/wrenmq/broker/queue"
	"github.com/wrenmq/wrenmq/internal/auth"
	"github.com/wrenmq/wrenmq/internal/fieldtable"
	"github.com/wrenmq/wrenmq/internal/store"
)

const (
	applyToAll       = "all"
	applyToQueues    = "queues"
	applyToExchanges = "exchanges"
	applyToClassic   = "classic_queues"
	applyToQuorum    = "quorum_queues"
	applyToStreams   = "streams"
)

var (
	applyToValues      = []string{applyToAll, applyToQueues, applyToExchanges, applyToClassic, applyToQuorum, applyToStreams}
	applyToByQueueType = map[queue.Type]string{queue.TypeClassic: applyToClassic, queue.TypeQuorum: applyToQuorum, queue.TypeStream: applyToStreams}
)

// Policy gives settings to the queues or exchanges whose names match. Of several,
// only the one with the highest priority applies.
type Policy struct {
	Name    string
	Pattern string
	// ApplyTo is all (also if empty), queues, exchanges, classic_queues,
	// quorum_queues or streams.
	ApplyTo    string
	Priority   int64
	Definition fieldtable.Table
	// Author set the policy. Its rights apply to the dead letters that the policy directs.
	Author *auth.User

	pattern *regexp.Regexp
}

func (p *Policy) getDefinition() fieldtable.Table {
	if p == nil {
		return nil
	}
	return p.Definition
}

// setsDeadLetterTarget reports whether the policy sets the dead-letter exchange or key of
// a queue with these arguments.
func (p *Policy) setsDeadLetterTarget(arguments fieldtable.Table) bool {
	return slices.ContainsFunc([]string{deadLetterArgument, deadLetterKeyArgument}, func(name string) bool {
		_, set := p.Definition.Get(name[len("x-"):])
		_, overridden := arguments.Get(name)
		return set && !overridden
	})
}

func (p *Policy) compile() (err error) {
	p.ApplyTo, p.Definition = cmp.Or(p.ApplyTo, applyToAll), slices.Clone(p.Definition)
	switch {
	case p.Name == "":
		return errors.New("it has no name")
	case len(p.Definition) == 0:
		return errors.New("its definition is empty")
	case !slices.Contains(applyToValues, p.ApplyTo):
		return fmt.Errorf("apply-to is %q, but must be one of %v", p.ApplyTo, applyToValues)
	}
	for key, v := range p.Definition.All() {
		if string(key) != alternateArgument {
			err = queue.ValidatePolicyKey(string(key), v)
		} else if _, ok := v.Text(); !ok {
			err = fmt.Errorf("value must be a string, not %v", v.Any())
		}
		if err != nil {
			return fmt.Errorf("%s: %w", key, err)
		}
	}
	p.pattern, err = regexp.Compile(p.Pattern)
	return err
}

// findPolicy returns the policy that applies to a resource of the given kind, or nil.
func (v *VHost) findPolicy(name, kind string) *Policy {
	for _, p := range v.policies {
		applies := p.ApplyTo == applyToAll || p.ApplyTo == kind || p.ApplyTo == applyToQueues && kind != applyToExchanges
		if applies && p.pattern.MatchString(name) {
			return p
		}
	}
	return nil
}

// SessionSettings returns what the policies give the backlog of an MQTT session,
// or nil if none applies. They see it as the classic queue that RabbitMQ keeps
// for that client.
func (v *VHost) SessionSettings(clientID string) *queue.Settings {
	v.mu.RLock()
	defer v.mu.RUnlock()
	if len(v.policies) > 0 {
		if p := v.findPolicy("mqtt-subscription-"+clientID+"qos1", applyToClassic); p != nil {
			return queue.NewPolicySettings(p.Definition)
		}
	}
	return nil
}

// MayRejectSessionMessages reports whether SessionSettings can return settings that
// reject a publish.
func (v *VHost) MayRejectSessionMessages() bool { return v.policyRejectsWhenFull.Load() }

// Policies lists the policies, highest priority first. Do not change them.
func (v *VHost) Policies() []*Policy {
	v.mu.RLock()
	defer v.mu.RUnlock()
	return slices.Clone(v.policies)
}

// SetPolicy adds a policy or replaces the one of its name. The client's user becomes
// its author. The caller checks that the user is a policymaker.
func (c *Client) SetPolicy(p Policy) (store.Position, error) {
	v := c.vhost
	p.Author = c.user
	if err := p.compile(); err != nil {
		return 0, queue.Errorf(queue.Invalid, "invalid policy '%s': %v", p.Name, err)
	}
	// An administrator can grant itself any right, so its rules need no check.
	if p.Author.HasTag(auth.TagAdministrator) || !p.setsDeadLetterTarget(nil) {
		p.Author = auth.Operator()
	}
	return v.changePolicies(func(change *topologyChange) error {
		v.removePolicy(p.Name)
		v.addPolicy(&p)
		change.tx.Set(v.policyRecordKey(p.Name), p.encodeRecord())
		return nil
	})
}

// DeletePolicy deletes a policy.
func (v *VHost) DeletePolicy(name string) (store.Position, error) {
	return v.changePolicies(func(change *topologyChange) error {
		if !v.removePolicy(name) {
			return queue.Errorf(queue.NotFound, "no %s", v.formatResource("policy", name))
		}
		change.tx.Delete(v.policyRecordKey(name))
		return nil
	})
}

func (v *VHost) addPolicy(p *Policy) {
	i, _ := slices.BinarySearchFunc(v.policies, p, func(a, b *Policy) int {
		return cmp.Or(cmp.Compare(b.Priority, a.Priority), cmp.Compare(a.Name, b.Name))
	})
	v.policies = slices.Insert(v.policies, i, p)
}

func (v *VHost) removePolicy(name string) bool {
	before := len(v.policies)
	v.policies = slices.DeleteFunc(v.policies, func(p *Policy) bool { return p.Name == name })
	return len(v.policies) < before
}

func (v *VHost) changePolicies(apply func(*topologyChange) error) (store.Position, error) {
	r := v.broker
	r.observerMu.Lock()
	defer r.observerMu.Unlock()
	position, err := v.applyChange(func(change *topologyChange) error {
		if err := apply(change); err != nil {
			return err
		}
		v.applyPolicies()
		return nil
	})
	if err == nil {
		for _, o := range r.observers {
			o.PoliciesChanged(v)
		}
	}
	return position, err
}

func (v *VHost) applyPolicies() {
	v.policyRejectsWhenFull.Store(slices.ContainsFunc(v.policies, func(p *Policy) bool {
		return queue.NewPolicySettings(p.Definition).RejectsWhenFull()
	}))
	for _, x := range v.exchanges {
		x.applyPolicy()
	}
	for _, q := range v.queues {
		if p := v.findPolicy(q.Name, applyToByQueueType[q.Type()]); p != q.policy {
			q.policy = p
			q.SetPolicy(p.getDefinition())
		}
	}
}
