package management

import (
	"errors"
	"slices"

	"github.com/wrenmq/wrenmq/broker"
	"github.com/wrenmq/wrenmq/internal/fieldtable"
	"github.com/wrenmq/wrenmq/server/management/api"
)

func newPolicySpec(p *api.Policy) (broker.Policy, error) {
	if p.Pattern == nil {
		return broker.Policy{}, errors.New("a policy needs a pattern")
	}
	return broker.Policy{
		Name: p.Name, Pattern: *p.Pattern, ApplyTo: p.ApplyTo, Priority: int64(p.Priority), Definition: fieldtable.Table(p.Definition),
	}, nil
}

func (c *requestContext) visiblePolicies() (all []api.Policy) {
	for _, v := range c.visibleVHosts() {
		for _, p := range v.Policies() {
			all = append(all, api.Policy{
				VHost: v.Name(), Name: p.Name, Pattern: &p.Pattern,
				ApplyTo: p.ApplyTo, Definition: api.Table(p.Definition), Priority: api.Integer(p.Priority),
			})
		}
	}
	return all
}

func (c *requestContext) listPolicies() error {
	return sendList(c, c.visiblePolicies(), func(p api.Policy) string { return p.Name })
}

func (c *requestContext) findPolicy() (api.Policy, error) {
	all := c.visiblePolicies()
	if i := slices.IndexFunc(all, func(p api.Policy) bool { return p.Name == c.params["policy"] }); i >= 0 {
		return all[i], nil
	}
	return api.Policy{}, newNoSuchObjectError("policy", c.params["policy"])
}

func (c *requestContext) getPolicy() error {
	p, err := c.findPolicy()
	if err != nil {
		return err
	}
	return c.sendJSON(p)
}

func (c *requestContext) putPolicy() error {
	var p api.Policy
	if err := c.readJSON(&p); err != nil {
		return err
	}
	p.Name = c.params["policy"]
	spec, err := newPolicySpec(&p)
	if err != nil {
		return err
	}
	_, findErr := c.findPolicy()
	position, err := c.newBrokerClient().SetPolicy(spec)
	return c.respondAfterSync(findErr != nil, position, err)
}

func (c *requestContext) deletePolicy() error {
	return c.respondNoContent(c.vhost.DeletePolicy(c.params["policy"]))
}
