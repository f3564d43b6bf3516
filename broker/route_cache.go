package broker

import (
	"bytes"

	"github.com/wrenmq/wrenmq/internal/auth"
	"github.com/wrenmq/wrenmq/internal/fieldtable"
	"github.com/wrenmq/wrenmq/internal/message"
)

// routeCache lets a run of messages with one publisher and one topic or routing key
// share the authorise and match steps of the first. It holds the inputs of the match
// that the Route contains.
//
// It is valid only within a batch. A batch's messages have all arrived before it
// began, so a change of rights by another client need not apply to them. Changes that
// the publisher itself makes between two messages advance a generation.
type routeCache struct {
	isValid    bool
	generation uint64 // of the virtual host, from before the match
	publisher  *auth.User
	format     message.Format
	// name is the topic or the routing key. scope is the client id, which rules may
	// refer to, or the exchange.
	name, scope []byte
}

func (c *routeCache) begin(v *VHost) {
	c.isValid = false
	c.generation = v.generation.Load()
}

func getCacheScope(m *message.Message) []byte {
	if m.Format == message.MQTT {
		return m.ClientID
	}
	return m.Exchange
}

// cacheMatch keeps the match for the next message, unless it depends on more than the
// cache compares.
func (r *Route) cacheMatch(publisher *auth.User) {
	m, c := r.message, &r.cache
	if r.dependsOnHeaders || r.isDirectReply || r.isForbidden || m.HasWholeLevels || message.IsSystem(m.Topic) {
		return
	}
	c.isValid = true
	c.publisher, c.format = publisher, m.Format
	c.name = append(c.name[:0], m.Topic...)
	c.scope = append(c.scope[:0], getCacheScope(m)...)
}

// reuseMatch makes m the route's message if the cached match holds for it.
func (r *Route) reuseMatch(v *VHost, m *message.Message, publisher *auth.User, headers fieldtable.Table) bool {
	c := &r.cache
	if !c.isValid || m.HasWholeLevels || !bytes.Equal(c.name, m.Topic) || !bytes.Equal(c.scope, getCacheScope(m)) ||
		r.vhost != v || c.publisher != publisher || c.format != m.Format || c.generation != v.generation.Load() {
		return false
	}
	if len(headers) > 0 && hasCopyHeader(headers) {
		return false
	}
	r.message, r.hasMetadata = m, false
	if m.Format != message.MQTT {
		r.keys[0] = m.Topic
	}
	destination := r.batch.destination
	return !r.reachesTopicExchange || destination == nil || destination.IsMatchCurrent(r)
}

func hasCopyHeader(headers fieldtable.Table) bool {
	for name := range headers.All() {
		if message.IsCopyHeader(name) {
			return true
		}
	}
	return false
}
