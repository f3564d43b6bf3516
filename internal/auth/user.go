package auth

import (
	"slices"
	"sync"
	"sync/atomic"

	"github.com/wrenmq/wrenmq/internal/store"
)

const (
	// DefaultVHost is the virtual host of a rule that names none.
	DefaultVHost = "/"
	// TopicExchange connects MQTT and AMQP, so topic rules apply to it.
	TopicExchange = "amq.topic"
	// defaultExchange is the name that permissions use for the unnamed exchange.
	defaultExchange = "amq.default"
)

// RabbitMQ's user tags. An administrator also has every right in each virtual
// host for which no permission says otherwise.
const (
	TagAdministrator = "administrator"
	TagMonitoring    = "monitoring"
	TagPolicymaker   = "policymaker"
	TagManagement    = "management"
	TagImpersonator  = "impersonator"
)

// User is shared by all connections and stored state of one user, so pointers can
// be compared. The May methods take no lock and retain none of their arguments,
// and those that check a message do not allocate.
type User struct {
	profile atomic.Pointer[profile]
	// revision is incremented after each change of profile.
	revision atomic.Uint64
	id       store.ID
	name     string
	// placeholderName is name if that is a valid value for %u, and otherwise empty.
	placeholderName string
	// generation is incremented, under mu, at each logout.
	generation atomic.Uint32
	// isSnapshot is true for the TopologyRights of a deleted user.
	isSnapshot bool
	// lastRights is that snapshot. It is nil until the user is deleted.
	lastRights atomic.Pointer[User]
	// overlap is nil unless the name shares routing keys with another user's.
	overlap atomic.Pointer[nameOverlap]
	// certificateLogin is normalized and never nil.
	certificateLogin atomic.Pointer[CertificateLogin]
	// lastCertificate is the short fingerprint of the latest certificate login.
	lastCertificate atomic.Uint64

	mu            sync.Mutex
	hash          string
	passwordCache passwordCache
}

func newUser(id store.ID, name string) *User {
	u := &User{id: id, name: name}
	if IsValidPlaceholderValue(name) {
		u.placeholderName = name
	}
	u.profile.Store(deletedProfile)
	u.certificateLogin.Store(noCertificate)
	u.revision.Store(setupRevision + 1)
	return u
}

// ID returns the identifier to store. It is never reused, even for the same name.
func (u *User) ID() store.ID { return u.id }

// Name returns the user's name, which in setup mode is "guest".
func (u *User) Name() string { return u.name }

// Deleted reports whether the user has been deleted. Such a user has no rights,
// except as the result of TopologyRights.
func (u *User) Deleted() bool { return u.profile.Load() == deletedProfile || u.isSnapshot }

// HasTag reports whether the user has a tag, or one that includes it.
func (u *User) HasTag(tag string) bool {
	return slices.ContainsFunc(u.profile.Load().Tags, func(held string) bool {
		switch tag {
		case TagManagement:
			return held == tag || held == TagAdministrator || held == TagMonitoring || held == TagPolicymaker
		case TagMonitoring, TagPolicymaker:
			return held == tag || held == TagAdministrator
		}
		return held == tag
	})
}

// Claim is what a user may do with a session that exists under a client id.
type Claim uint8

// The claims.
const (
	// ClaimRefused leaves the session alone: it is another user's.
	ClaimRefused Claim = iota
	// ClaimResume treats it as the user's own. One from setup mode is adopted.
	ClaimResume
	// ClaimReplace ends it and starts a new one: its owner was deleted.
	ClaimReplace
)

// Claim says what u may do with a session of owner.
func (u *User) Claim(owner *User) Claim {
	switch {
	case u.isSnapshot:
		return ClaimRefused
	case owner.Deleted():
		return ClaimReplace
	case owner == u, owner.id == SetupID:
		return ClaimResume
	}
	return ClaimRefused
}

// MayAccessVHost reports whether the user may connect to a virtual host.
func (u *User) MayAccessVHost(vhost string) bool { return u.findVHostRights(vhost) != noRights }

// MayRelayIdentity reports whether the user, publishing over AMQP, is a trusted
// backend or uplink that may set the headers x-mqtt-username and
// x-mqtt-client-id. That takes the tag administrator or impersonator, or
// RoleBackend in a virtual host where that role has a permission.
func (u *User) MayRelayIdentity(vhost string) bool {
	return u.profile.Load().relaysIdentity || u.findVHostRights(vhost).relaysIdentity
}

// MayAccessResource checks one of Configure, Write and Read on a queue or an exchange. The
// empty name is the default exchange.
func (u *User) MayAccessResource(access Access, vhost, resource string) bool {
	if resource == "" {
		resource = defaultExchange
	}
	return u.findVHostRights(vhost).mayUse(access, resource)
}

// MayAccessTopic checks Read or Write on an MQTT topic without splitting it at dots.
// That is the whole check between MQTT clients.
func (u *User) MayAccessTopic(access Access, vhost, clientID, topic string) bool {
	t := u.findVHostRights(vhost).selectTopicRights(access)
	return t.isUnrestricted || t.permitsTopic(topic, &placeholderValues{user: u.placeholderName, client: clientID})
}

// CanBridgeTopic is MayAccessTopic for an AMQP message whose routing key was converted
// to topic for an MQTT subscriber. The topic must also pass with it, the rules and
// the values of %u and %c split at their dots. CheckCrossing is for the other
// direction.
func (u *User) CanBridgeTopic(access Access, vhost, clientID, topic string) bool {
	t := u.findVHostRights(vhost).selectTopicRights(access)
	return t.isUnrestricted || t.permitsTopic(topic, &placeholderValues{user: u.placeholderName, client: clientID}) && t.permitsConvertedKey(u, clientID, topic)
}

// MaySubscribe reports whether filter, which has no $share/name/ prefix, can match
// a topic that the user may read. Each delivery still needs MayAccessTopic.
func (u *User) MaySubscribe(vhost, clientID, filter string) bool {
	t := u.findVHostRights(vhost).selectTopicRights(Read)
	return u.mayUseSessionQueue(vhost, clientID) &&
		(t.isUnrestricted || t.permitsSome(filter, splitTopic, &placeholderValues{user: u.placeholderName, client: clientID}) && t.regexp.matchesTranslated(filter, clientID))
}

// mayUseSessionQueue is the part of MaySubscribe that does not depend on the
// filter. RabbitMQ declares, binds and consumes a queue for each MQTT subscriber,
// so a user who gets topics from a Permission and not from rules needs Configure,
// Write and Read on mqtt-subscription-<client id>qos0 or on the same with qos1.
func (u *User) mayUseSessionQueue(vhost, clientID string) bool {
	v := u.findVHostRights(vhost)
	if !v.needsSessionQueue {
		return true
	}
	return slices.ContainsFunc([]string{"qos0", "qos1"}, func(suffix string) bool {
		queue := "mqtt-subscription-" + clientID + suffix
		return v.mayUse(Configure, queue) && v.mayUse(Write, queue) && v.mayUse(Read, queue)
	})
}

// MayRoute checks a routing key on a topic exchange: Write for its publisher, Read
// for the author of a binding that it matched. It is required in addition to
// MayAccessResource. On TopicExchange a key is denied if any topic that converts
// to it is.
func (u *User) MayRoute(access Access, vhost, exchange, key string) bool {
	v := u.findVHostRights(vhost)
	if exchange != TopicExchange {
		return v.mayRoute(access, exchange, key)
	}
	t := v.selectTopicRights(access)
	if t.isUnrestricted {
		return true
	}
	values := u.makeKeyValues()
	return t.permits(key, splitRoutingKey, &values) && t.regexp.matches(key, "")
}

// MayBind is MaySubscribe for a binding key on a topic exchange. It is required in
// addition to MayAccessResource, and each message still needs MayRoute.
func (u *User) MayBind(vhost, exchange, key string) bool {
	v := u.findVHostRights(vhost)
	if exchange != TopicExchange {
		return v.mayRoute(Read, exchange, key)
	}
	t := v.selectTopicRights(Read)
	values := u.makeKeyValues()
	return t.isUnrestricted || t.permitsSome(key, splitRoutingKey, &values) && t.regexp.matches(key, "")
}

func (u *User) findVHostRights(vhost string) *vhostRights {
	p := u.profile.Load()
	for _, v := range p.vhosts {
		if v.name == vhost {
			return v
		}
	}
	return p.defaultRights
}
