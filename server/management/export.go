package management

import (
	"strings"

	"github.com/wrenmq/wrenmq/broker"
	"github.com/wrenmq/wrenmq/internal/auth"
	"github.com/wrenmq/wrenmq/server/management/api"
)

// exportDefinitions sends the definitions of all virtual hosts with the users, or of
// c.vhost without users. It omits exclusive queues, which belong to their connections.
func (c *requestContext) exportDefinitions() error {
	policies := emptyIfNil(c.visiblePolicies())
	queues := []api.QueueDefinition{}
	exchanges := []exchangeDefinition{}
	bindings := []bindingDefinition{}
	vhosts := []vhostDefinition{}
	for _, v := range c.visibleVHosts() {
		settings := vhostSettings{vhostMetadata: c.vhostMetadata.get(v)}
		vhosts = append(vhosts, vhostDefinition{v.Name(), settings, &settings})
		vhostName := v.Name()
		if c.vhost != nil { // a file without names can be imported into any virtual host
			vhostName = ""
		}
		isExported := map[string]bool{}
		for _, q := range v.Queues() {
			isExported[q.Name] = !q.Exclusive
			if !q.Exclusive {
				d := newQueueDefinition(q)
				d.VHost = vhostName
				queues = append(queues, d)
			}
		}
		for _, x := range v.Exchanges() {
			if !isBuiltIn(x) {
				exchanges = append(exchanges, newExchangeDefinition(vhostName, x))
			}
			for _, b := range x.Bindings() {
				if b.ToExchange || isExported[b.Destination] {
					bindings = append(bindings, vhostBinding{b, vhostName}.toDefinition())
				}
			}
		}
	}
	file := jsonObject{
		"rabbit_version": rabbitMQVersion, "rabbitmq_version": rabbitMQVersion, "product_name": productName, "product_version": c.Version,
		"parameters": []any{}, "policies": policies, "queues": queues, "exchanges": exchanges, "bindings": bindings,
	}
	if c.vhost != nil {
		for i := range policies {
			policies[i].VHost = ""
		}
		file["original_vhost_name"] = c.vhost.Name()
		return c.sendJSON(file)
	}
	users := []api.User{}
	for _, u := range c.Users.Users() {
		users = append(users, describeUser(u))
	}
	permissions, topicPermissions, err := c.findPermissions()
	if err != nil {
		return err
	}
	file["vhosts"] = vhosts
	file["users"] = users
	file["roles"] = emptyIfNil[auth.Role](c.Users.Roles())
	file["global_parameters"] = []any{}
	file["permissions"], file["topic_permissions"] = emptyIfNil(permissions), emptyIfNil(topicPermissions)
	return c.sendJSON(file)
}

func isBuiltIn(x *broker.Exchange) bool { return x.Name == "" || strings.HasPrefix(x.Name, "amq.") }
