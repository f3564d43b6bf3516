package management

import (
	"cmp"

	"github.com/wrenmq/wrenmq/broker"
	"github.com/wrenmq/wrenmq/internal/fieldtable"
	"github.com/wrenmq/wrenmq/server/management/api"
)

// exchangeDefinition is the declaration of an exchange in requests and definitions files.
type exchangeDefinition struct {
	Name       string    `json:"name"`
	VHost      string    `json:"vhost,omitempty"`
	Type       string    `json:"type"`
	Durable    *api.Flag `json:"durable"`
	AutoDelete api.Flag  `json:"auto_delete"`
	Internal   api.Flag  `json:"internal"`
	Arguments  api.Table `json:"arguments"`
}

func newExchangeDefinition(vhostName string, x *broker.Exchange) exchangeDefinition {
	return exchangeDefinition{x.Name, vhostName, x.Type, new(api.Flag(x.Durable)), api.Flag(x.AutoDelete), api.Flag(x.Internal), api.Table(x.Arguments)}
}

// toSpec uses defaultDurable if the definition omits durable.
func (d *exchangeDefinition) toSpec(defaultDurable api.Flag) broker.ExchangeSpec {
	return broker.ExchangeSpec{
		Name: d.Name, Type: cmp.Or(d.Type, broker.Direct), Durable: bool(*cmp.Or(d.Durable, &defaultDurable)),
		AutoDelete: bool(d.AutoDelete), Internal: bool(d.Internal), Arguments: fieldtable.Table(d.Arguments),
	}
}

type vhostExchange struct {
	*broker.Exchange
	vhostName string
}

func (x vhostExchange) describe() any {
	stats := x.Stats()
	description := struct {
		exchangeDefinition
		Policy       string     `json:"policy,omitempty"`
		Delayed      int64      `json:"messages_delayed,omitempty"`
		MessageStats jsonObject `json:"message_stats"`
	}{newExchangeDefinition(x.vhostName, x.Exchange), "", stats.Delayed, jsonObject{"publish_in": stats.Received, "publish_out": stats.Routed}}
	if stats.Policy != nil {
		description.Policy = stats.Policy.Name
	}
	return description
}

func (c *requestContext) visibleExchanges(yield func(vhostExchange) bool) {
	for _, v := range c.visibleVHosts() {
		for _, x := range v.Exchanges() {
			if !yield(vhostExchange{x, v.Name()}) {
				return
			}
		}
	}
}

func (c *requestContext) listExchanges() error {
	return listSource[vhostExchange]{rows: c.visibleExchanges, getName: func(x vhostExchange) string { return x.Name }, describe: vhostExchange.describe}.send(c)
}

func (c *requestContext) findExchange(name string) (*broker.Exchange, error) {
	if x := c.vhost.Exchange(name); x != nil {
		return x, nil
	}
	return nil, newNoSuchObjectError("exchange", name)
}

func (c *requestContext) getExchange() error {
	x, err := c.findExchange(c.params["exchange"])
	if err != nil {
		return err
	}
	return c.sendJSON(c.selectColumns(vhostExchange{x, c.vhost.Name()}.describe()))
}

func (c *requestContext) putExchange() error {
	var d exchangeDefinition
	if err := c.readJSON(&d); err != nil {
		return err
	}
	d.Name = c.params["exchange"]
	created := c.vhost.Exchange(d.Name) == nil
	position, err := c.newBrokerClient().DeclareExchange(d.toSpec(false))
	return c.respondAfterSync(created, position, err)
}

func (c *requestContext) deleteExchange() error {
	x, err := c.findExchange(c.params["exchange"])
	if err != nil {
		return err
	}
	return c.respondNoContent(c.newBrokerClient().DeleteExchange(x.Name, c.getBoolParam("if-unused")))
}
