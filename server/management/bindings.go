package management

import (
	"cmp"
	"crypto/sha256"
	"encoding/base64"
	"encoding/json"
	"net/url"
	"slices"
	"strings"

	"github.com/wrenmq/wrenmq/broker"
	"github.com/wrenmq/wrenmq/internal/fieldtable"
	"github.com/wrenmq/wrenmq/server/management/api"
)

// bindingDefinition is the declaration of a binding in requests and definitions files.
type bindingDefinition struct {
	Source          string    `json:"source"`
	VHost           string    `json:"vhost,omitempty"`
	Destination     string    `json:"destination"`
	DestinationType string    `json:"destination_type"`
	RoutingKey      *string   `json:"routing_key"`
	Arguments       api.Table `json:"arguments"`
}

type vhostBinding struct {
	broker.Binding
	vhostName string
}

func (b vhostBinding) toDefinition() bindingDefinition {
	d := bindingDefinition{b.Source, b.vhostName, b.Destination, "queue", &b.Key, api.Table(b.Arguments)}
	if b.ToExchange {
		d.DestinationType = "exchange"
	}
	return d
}

func (b vhostBinding) describe() any {
	return struct {
		bindingDefinition
		PropertiesKey string `json:"properties_key"`
		User          string `json:"user,omitempty"`
		WithheldCount uint64 `json:"withheld,omitempty"`
	}{b.toDefinition(), formatPropertiesKey(b.Binding), b.User, b.WithheldCount}
}

// formatPropertiesKey returns the properties_key of b, which identifies it among the
// bindings with the same source and destination.
func formatPropertiesKey(b broker.Binding) string {
	key := strings.ReplaceAll(url.QueryEscape(b.Key), "~", "%7E")
	if len(b.Arguments) == 0 {
		return cmp.Or(key, "~")
	}
	arguments, _ := json.Marshal(api.Table(b.Arguments)) // it cannot fail, and sorts the fields
	sum := sha256.Sum256(arguments)
	return key + "~" + base64.RawURLEncoding.EncodeToString(sum[:9])
}

// listSourceBindings returns the bindings whose source is x. The default exchange has
// an implicit binding to every queue.
func listSourceBindings(v *broker.VHost, x *broker.Exchange) []broker.Binding {
	if x.Name != "" {
		return x.Bindings()
	}
	var implicit []broker.Binding
	for _, q := range v.Queues() {
		implicit = append(implicit, broker.Binding{Destination: q.Name, Key: q.Name})
	}
	return implicit
}

// findBindings returns the bindings that match the source and destination in the path.
func (c *requestContext) findBindings() (found []vhostBinding, err error) {
	source, hasSource := c.params["exchange"]
	destination, toExchange := c.params["destination"]
	for _, param := range []string{"exchange", "destination"} {
		if name, hasParam := c.params[param]; hasParam {
			if _, err := c.findExchange(name); err != nil {
				return nil, err
			}
		}
	}
	if _, toQueue := c.params["queue"]; toQueue {
		q, err := c.findQueue()
		if err != nil {
			return nil, err
		}
		for _, b := range append([]broker.Binding{{Destination: q.Name, Key: q.Name}}, q.Bindings()...) {
			if !hasSource || b.Source == source {
				found = append(found, vhostBinding{b, q.VirtualHost})
			}
		}
		return found, nil
	}
	for _, v := range c.visibleVHosts() {
		for _, x := range v.Exchanges() {
			if hasSource && x.Name != source {
				continue
			}
			for _, b := range listSourceBindings(v, x) {
				if !toExchange || b.ToExchange && b.Destination == destination {
					found = append(found, vhostBinding{b, v.Name()})
				}
			}
		}
	}
	return found, nil
}

func (c *requestContext) listBindings() error {
	found, err := c.findBindings()
	if err != nil {
		return err
	}
	return listSource[vhostBinding]{rows: slices.Values(found), getName: func(b vhostBinding) string { return b.Key }, describe: vhostBinding.describe}.send(c)
}

// findBinding looks up the path's key as a properties key, and then as a plain routing
// key, for clients that do not escape the key twice.
func (c *requestContext) findBinding() (vhostBinding, error) {
	found, err := c.findBindings()
	key := c.params["key"]
	i := slices.IndexFunc(found, func(b vhostBinding) bool { return formatPropertiesKey(b.Binding) == key })
	if i < 0 {
		i = slices.IndexFunc(found, func(b vhostBinding) bool { return b.Key == key && len(b.Arguments) == 0 })
	}
	if i < 0 {
		return vhostBinding{}, cmp.Or[error](err, newNoSuchObjectError("binding", key))
	}
	return found[i], nil
}

func (c *requestContext) getBinding() error {
	b, err := c.findBinding()
	if err != nil {
		return err
	}
	return c.sendJSON(b.describe())
}

func (c *requestContext) createBinding() error {
	var d bindingDefinition
	if err := c.readJSON(&d); err != nil {
		return err
	}
	b := broker.Binding{Source: c.params["exchange"], Key: *cmp.Or(d.RoutingKey, new(string)), Arguments: fieldtable.Table(d.Arguments)}
	b.Destination, b.ToExchange = c.params["destination"]
	if !b.ToExchange {
		b.Destination = c.params["queue"]
	}
	position, err := c.newBrokerClient().Bind(b)
	if err == nil {
		// The location is relative, and clients read the key from its second segment.
		c.w.Header().Set("Location", strings.ReplaceAll(url.QueryEscape(b.Destination), "+", "%20")+"/"+url.QueryEscape(formatPropertiesKey(b)))
	}
	return c.respondAfterSync(true, position, err)
}

func (c *requestContext) deleteBinding() error {
	b, err := c.findBinding()
	if err != nil {
		return err
	}
	return c.respondNoContent(c.newBrokerClient().Unbind(b.Binding))
}
