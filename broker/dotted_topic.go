package broker

import (
	"bytes"
	"slices"
	"strings"

	"github.com/wrenmq/wrenmq/internal/auth"
	"github.com/wrenmq/wrenmq/internal/message"
	"github.com/wrenmq/wrenmq/topictrie"
)

// A routing key has a dot for each slash of its topic, so site/admin.reboot has the key
// of site/admin/reboot. A publisher who may use only the first must not reach a binding
// that was made for the second. Such a topic (auth.CrossingWholeLevels) may therefore
// reach only bindings that also match it with its levels kept whole. If it matches any
// other, the publish is refused, so that no success is reported with a queue left out.
// See PublishOptions.SkipForbidden for a publisher that cannot be told.

// dotPlaceholder stands for a dot inside a level. No topic contains it.
const dotPlaceholder = "\x00"

// checkWholeLevels reports whether the message may follow a binding that matches its
// routing key. If not, it marks the route as forbidden.
func (r *Route) checkWholeLevels(bindingKey string) bool {
	if r.crossing == auth.CrossingWholeLevels && !r.matchesWholeLevels(bindingKey) {
		r.Forbid()
		return false
	}
	return true
}

func (r *Route) matchesWholeLevels(bindingKey string) bool {
	topic := message.UnsafeString(r.message.Topic)
	r.wholeLevelKey = r.wholeLevelKey[:0]
	for _, c := range r.message.Topic {
		switch c {
		case '.':
			c = dotPlaceholder[0]
		case '/':
			c = '.'
		}
		r.wholeLevelKey = append(r.wholeLevelKey, c)
	}
	if topictrie.AMQP.Matches(bindingKey, r.wholeLevelKey) {
		return true
	}
	// A level that the sender's rules name, such as plc.line1 under devices/%u/#, may also
	// be spelled out whole (devices.plc.line1.#) or matched word by word (devices.*.*.#).
	levels := strings.Split(topic, "/")
	spelledKey, anonymousWords := bindingKey, strings.Split(string(r.wholeLevelKey), ".")
	for i, level := range levels {
		if dotCount := strings.Count(level, "."); dotCount > 0 && r.isNamedByRule(levels, i) {
			spelledKey = strings.ReplaceAll(spelledKey, level, anonymousWords[i])
			anonymousWords[i] = dotPlaceholder + strings.Repeat("."+dotPlaceholder, dotCount)
		}
	}
	return topictrie.AMQP.Matches(spelledKey, r.wholeLevelKey) || topictrie.AMQP.Matches(bindingKey, []byte(strings.Join(anonymousWords, ".")))
}

// isNamedByRule reports whether the operator chose levels[index], as a literal of a
// rule or as the user's name. A level that the client chose, under a wildcard or as
// its client id, is one that it could replace by any other.
func (r *Route) isNamedByRule(levels []string, index int) bool {
	other := slices.Clone(levels)
	other[index] += "-other"
	clientID := strings.ReplaceAll(string(r.message.ClientID), levels[index], other[index])
	return !r.sender.MayAccessTopic(auth.Write, r.vhost.name, clientID, strings.Join(other, "/"))
}

// Forbid records that the sender's rights keep the message from a destination.
func (r *Route) Forbid() { r.isForbidden = true }

// GetRemoteCrossing returns which bindings the message may reach on another broker. Dots
// in the sender's user name do not restrict it there, since the operator chose that name.
func (r *Route) GetRemoteCrossing() auth.Crossing {
	m := r.message
	if r.crossing != auth.CrossingWholeLevels || m.HasWholeLevels {
		return r.crossing
	}
	clientID := m.ClientID
	if bytes.IndexByte(clientID, '.') >= 0 { // the client chose it
		clientID = nil
	}
	if r.sender.CanBridgeTopic(auth.Write, r.vhost.name, message.UnsafeString(clientID), message.UnsafeString(m.Topic)) {
		return auth.CrossingAnyBinding
	}
	return auth.CrossingWholeLevels
}
