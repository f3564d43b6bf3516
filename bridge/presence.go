package bridge

import (
	"encoding/json"
	"net/url"
	"strings"

	"github.com/wrenmq/wrenmq/internal/auth"
	"github.com/wrenmq/wrenmq/internal/codec/mqttcodec"
	"github.com/wrenmq/wrenmq/internal/message"
	"github.com/wrenmq/wrenmq/session"
)

// presenceEvent is the payload of a client's connected or disconnected event.
type presenceEvent struct {
	ClientID  string `json:"client_id"`
	User      string `json:"user"`
	Address   string `json:"address"`
	Protocol  string `json:"protocol"`
	KeepAlive int    `json:"keep_alive"`
	Reason    string `json:"reason,omitempty"`
}

// levelEscaper makes one topic level, and one word of a key, of a client id.
var levelEscaper = strings.NewReplacer("%", "%25", "/", "%2F", ".", "%2E", "+", "%2B", "#", "%23", "*", "%2A")

// escapeTopicLevel applies levelEscaper, and also percent-encodes the characters
// that a client id may contain but a topic may not.
func escapeTopicLevel(clientID string) string {
	var level strings.Builder
	for _, r := range levelEscaper.Replace(clientID) {
		if mqttcodec.IsDisallowedRune(r) {
			level.WriteString(url.PathEscape(string(r)))
		} else {
			level.WriteRune(r)
		}
	}
	return level.String()
}

// OnConnect publishes the connected event of a client that has acquired its session.
func (b *Bridge) OnConnect(clientID string, user *auth.User, peer session.Peer) {
	b.publishPresence("/connected", clientID, user, peer, "")
}

func (h *sessionHost) OnDisconnect(clientID string, user *auth.User, peer session.Peer, reason string) {
	(*Bridge)(h).publishPresence("/disconnected", clientID, user, peer, reason)
}

func (b *Bridge) publishPresence(event, clientID string, user *auth.User, peer session.Peer, reason string) {
	if !b.hasSystemReceivers() {
		return
	}
	payload, _ := json.Marshal(presenceEvent{ // strings and numbers cannot fail
		clientID, user.Name(), peer.Address.String(), peer.Version, int(peer.KeepAlive.Seconds()), reason,
	})
	var properties mqttcodec.Properties
	properties.AddBytes(mqttcodec.ContentType, []byte("application/json"))
	b.publishSystem(&message.Message{
		QoS: 1, Arrived: b.registry.Scheduler.Now(),
		Topic: []byte("$SYS/clients/" + escapeTopicLevel(clientID) + event), Properties: properties, Payload: payload,
	})
}

// hasSystemReceivers reports whether a subscription, a binding, a tap or an uplink may get
// $SYS topics.
func (b *Bridge) hasSystemReceivers() bool {
	return b.Sessions.HasSystemSubscriptions() || b.VHost.HasSystemBinding() || b.taps.hasSystemFilter() ||
		b.forwarder != nil && b.forwarder.HasSystemFilter()
}
