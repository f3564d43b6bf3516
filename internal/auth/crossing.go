package auth

import "strings"

// Crossing says which bindings of TopicExchange an MQTT topic may reach. A
// routing key has dots where the topic has slashes, so a dot inside a level
// makes the key look like that of a deeper topic.
type Crossing uint8

const (
	// CrossingDenied means that the topic is not allowed, or that it matches a
	// deny rule when split at its dots.
	CrossingDenied Crossing = iota
	// CrossingWholeLevels means that the topic is allowed only with its levels
	// kept whole, as sensors/10.0.0.7/temp is by sensors/+/temp. It may reach
	// only the bindings that also match it that way.
	CrossingWholeLevels
	// CrossingAnyBinding means that the topic is also allowed when split at its
	// dots, without the help of a %u or %c value that contains a dot.
	CrossingAnyBinding
)

// CheckCrossing checks Read or Write on an MQTT topic whose message goes to
// AMQP bindings.
func (u *User) CheckCrossing(access Access, vhost, clientID, topic string) Crossing {
	rights := u.findVHostRights(vhost).selectTopicRights(access)
	if rights.isUnrestricted {
		return CrossingAnyBinding
	}
	values := placeholderValues{user: u.placeholderName, client: clientID}
	if !rights.permitsTopic(topic, &values) {
		return CrossingDenied
	}
	return rights.classifyCrossing(topic, &values)
}

// CheckCrossing is User.CheckCrossing with the cache.
func (m *PermissionCache) CheckCrossing(u *User, access Access, vhost, clientID, topic string) Crossing {
	rights := u.findVHostRights(vhost).selectTopicRights(access)
	if rights.isUnrestricted {
		return CrossingAnyBinding
	}
	if !m.isCached(u, rights, clientID, topic) && !m.checkAndCache(u, rights, clientID, topic) {
		return CrossingDenied
	}
	return rights.classifyCrossing(topic, &placeholderValues{user: u.placeholderName, client: clientID})
}

// classifyCrossing takes a topic that is permitted as it is.
func (t *topicRights) classifyCrossing(topic string, values *placeholderValues) Crossing {
	switch {
	case !t.dependsOnDots(topic, values) || t.permits(topic, splitDottedTopic, values):
		return CrossingAnyBinding
	case t.denies(newMatchInput(topic), splitDottedTopic, values):
		return CrossingDenied
	}
	return CrossingWholeLevels
}

// permitsConvertedKey checks a routing key that was converted to topic for an MQTT
// subscriber. The topic must already be permitted as it is.
func (t *topicRights) permitsConvertedKey(u *User, clientID, topic string) bool {
	values := placeholderValues{user: u.placeholderName, client: clientID, allowDots: true, overlap: u.overlap.Load()}
	return values.overlap == nil && !t.dependsOnDots(topic, &values) || t.permits(topic, splitDottedTopic, &values)
}

// dependsOnDots reports whether splitting at dots can change the result for a
// topic that is permitted as it is.
func (t *topicRights) dependsOnDots(topic string, values *placeholderValues) bool {
	return t.hasDottedRule || hasDot(topic) || t.deny != nil && (hasDot(values.user) || hasDot(values.client))
}

func hasDot(text string) bool { return strings.IndexByte(text, '.') >= 0 }
