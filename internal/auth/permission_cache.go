package auth

// PermissionCache caches the last topic that was allowed and the rights that allowed it, so
// that consecutive messages on one topic skip the rules. It belongs to one
// goroutine, and its zero value is an empty cache.
type PermissionCache struct {
	user            *User
	rights          *topicRights
	topic, clientID []byte
	isForAnyClient  bool // the result did not depend on the client id
}

// MayAccessTopic is User.MayAccessTopic with the cache.
func (m *PermissionCache) MayAccessTopic(u *User, access Access, vhost, clientID, topic string) bool {
	t := u.findVHostRights(vhost).selectTopicRights(access)
	return t.isUnrestricted || m.isCached(u, t, clientID, topic) || m.checkAndCache(u, t, clientID, topic)
}

// CanBridgeTopic is User.CanBridgeTopic with the cache.
func (m *PermissionCache) CanBridgeTopic(u *User, access Access, vhost, clientID, topic string) bool {
	t := u.findVHostRights(vhost).selectTopicRights(access)
	return t.isUnrestricted || (m.isCached(u, t, clientID, topic) || m.checkAndCache(u, t, clientID, topic)) &&
		t.permitsConvertedKey(u, clientID, topic)
}

func (m *PermissionCache) isCached(u *User, t *topicRights, clientID, topic string) bool {
	return m.user == u && m.rights == t && string(m.topic) == topic && (m.isForAnyClient || string(m.clientID) == clientID)
}

func (m *PermissionCache) checkAndCache(u *User, t *topicRights, clientID, topic string) bool {
	values := placeholderValues{user: u.placeholderName, client: clientID}
	if !t.permitsTopic(topic, &values) {
		return false
	}
	m.user, m.rights = u, t
	m.topic = append(m.topic[:0], topic...)
	m.isForAnyClient = !values.usedClient && t.regexp == nil
	if !m.isForAnyClient {
		m.clientID = append(m.clientID[:0], clientID...)
	}
	return true
}
