// Package bench measures MQTT and AMQP brokers side by side. Its clients are
// built on WrenMQ's own codecs and allocate nothing per message, so that one
// core can saturate a broker on another.
package bench

import (
	"errors"
	"fmt"
	"time"

	"github.com/wrenmq/wrenmq/internal/codec/mqttcodec"
)

// Engine is the procedure that a workload follows.
type Engine string

// The engines.
const (
	// Hold connects subscribers, keeps them idle for Duration, and measures the broker's memory.
	Hold Engine = "hold"
	// Flow sends messages from publishers to subscribers.
	Flow Engine = "flow"
	// Backlog queues messages for offline subscribers, kills and restarts the broker, and drains
	// the backlog.
	Backlog Engine = "backlog"
)

// Protocol is the messaging protocol of a workload's publishers or subscribers.
type Protocol string

// The protocols.
const (
	MQTT Protocol = "mqtt"
	AMQP Protocol = "amqp"
)

// Transport is the transport of MQTT connections. AMQP connections use TLS if it does, and never
// use WebSocket.
type Transport string

// The transports.
const (
	TCP          Transport = "tcp"
	TLS          Transport = "tls"
	WebSocket    Transport = "ws"
	WebSocketTLS Transport = "wss"
)

// Routing is how messages are distributed among a workload's subscribers.
type Routing string

// The routing modes.
const (
	// Broadcast gives each subscriber every message.
	Broadcast Routing = "broadcast"
	// Pairs gives each subscriber the messages of one publisher.
	Pairs Routing = "pairs"
	// Shared gives each message to one subscriber, through a shared subscription or a common queue.
	Shared Routing = "shared"
)

var schemes = map[Protocol]map[Transport]string{
	MQTT: {TCP: "mqtt", TLS: "mqtts", WebSocket: "ws", WebSocketTLS: "wss"},
	AMQP: {TCP: "amqp", TLS: "amqps", WebSocket: "amqp", WebSocketTLS: "amqps"},
}

var mqttVersions = map[string]mqttcodec.Version{"3.1": mqttcodec.V31, "3.1.1": mqttcodec.V311, "5": mqttcodec.V5}

// Workload holds the parameters of one benchmark.
type Workload struct {
	Name        string    `json:"name"`
	Engine      Engine    `json:"engine"`
	From        Protocol  `json:"from"`
	To          Protocol  `json:"to"`
	Transport   Transport `json:"transport"`
	MQTTVersion string    `json:"mqtt_version"`
	Publishers  int       `json:"publishers"`
	Subscribers int       `json:"subscribers"`
	Routing     Routing   `json:"routing"`
	// Persistent gives MQTT subscribers, and publishers that reconnect, persistent sessions.
	// In [Hold] they then disconnect.
	Persistent bool `json:"persistent"`
	// QoS above 0 makes an AMQP publisher send persistent messages with confirms.
	QoS      int `json:"qos"`
	Payload  int `json:"payload_bytes"`
	Prefetch int `json:"prefetch"`
	// Window is the number of messages that a publisher sends in one write. Depth is its maximum
	// number of windows in flight, which are those not yet acknowledged and delivered to every
	// subscriber.
	Window int `json:"window"`
	Depth  int `json:"depth"`
	// Rate is the total number of messages per second from all publishers, or 0 for unlimited.
	Rate int `json:"rate"`
	// Count is how many messages to send, rounded up to a window, or 0 to send for Duration.
	Count    int           `json:"count"`
	Duration time.Duration `json:"duration_ns"`
	// ExtraSettleTime delays the baseline memory sample of [Hold], for a broker that starts slowly.
	ExtraSettleTime time.Duration `json:"rest_ns,omitempty"`

	// Properties adds a request's MQTT 5 properties to each message.
	Properties bool `json:"properties,omitempty"`
	Retain     bool `json:"retain,omitempty"`
	// Topics, if above 1, is the number of topics that each publisher cycles through.
	Topics int `json:"topics,omitempty"`
	// Reconnect makes a publisher connect for each window, and disconnect once it is acknowledged.
	Reconnect bool `json:"reconnect,omitempty"`
	// Login skips brokers whose URLs have no user. The user's topic rules must be configured on the
	// broker beforehand.
	Login bool `json:"login,omitempty"`
	// Wildcards is the number of additional subscriptions or bindings. Churn is the number that are
	// created and removed per second. None of them matches a message.
	Wildcards int `json:"wildcards,omitempty"`
	Churn     int `json:"churn,omitempty"`
}

// deliveriesPerMessage returns how many subscribers get each message.
func (w *Workload) deliveriesPerMessage() int {
	if w.Routing == Broadcast {
		return w.Subscribers
	}
	return 1
}

const (
	maxClients       = 1_000_000 // a topic has six digits for the device
	maxInFlight      = 1<<16 - 1 // the limit of packet IDs and of the prefetch count
	maxTopics        = 1 << 30   // per publisher; the topic has eight hexadecimal digits for it
	maxPayloadBytes  = 128 << 20
	maxBufferedBytes = 1 << 30   // bytes of encoded windows and of subscribers' counters
	maxDuration      = time.Hour // also the keep-alive interval, since clients send no periodic PINGREQ
)

func (w *Workload) validate() error {
	switch {
	case engines[w.Engine] == nil:
		return fmt.Errorf("no engine is named %q", w.Engine)
	case schemes[w.From] == nil || schemes[w.To] == nil:
		return fmt.Errorf("the protocols must be mqtt or amqp, not %q and %q", w.From, w.To)
	case schemes[MQTT][w.Transport] == "":
		return fmt.Errorf("the transport must be tcp, tls, ws or wss, not %q", w.Transport)
	case w.Routing != Broadcast && w.Routing != Pairs && w.Routing != Shared:
		return fmt.Errorf("the routing must be broadcast, pairs or shared, not %q", w.Routing)
	case w.Engine != Flow && (w.Routing != Broadcast || w.Reconnect || w.Wildcards != 0 || w.Churn != 0):
		return errors.New("idle clients and backlogs take no routing, reconnecting, wildcards or churn")
	case mqttVersions[w.MQTTVersion] == 0:
		return fmt.Errorf("the MQTT version must be 3.1, 3.1.1 or 5, not %q", w.MQTTVersion)
	case w.Duration <= 0 || w.Duration > maxDuration:
		return fmt.Errorf("the duration must be positive and at most %v, not %v", maxDuration, w.Duration)
	}
	err := errors.Join(checkRange("subscribers", w.Subscribers, 1, maxClients), checkRange("QoS", w.QoS, 0, 2))
	if w.Engine == Hold {
		if w.To != MQTT {
			return fmt.Errorf("idle clients must use mqtt, not %s", w.To)
		}
		return err
	}
	err = errors.Join(err,
		checkRange("publishers", w.Publishers, 1, maxClients), checkRange("payload", w.Payload, 0, maxPayloadBytes),
		checkRange("prefetch", w.Prefetch, 0, maxInFlight), checkRange("window", w.Window, 1, maxInFlight),
		checkRange("depth", w.Depth, 1, maxInFlight/max(w.Window, 1)),
		checkRange("rate", w.Rate, 0, 1e9), checkRange("count", w.Count, 0, 1e9), checkRange("topics", w.Topics, 0, maxTopics),
		checkRange("wildcards", w.Wildcards, 0, maxClients), checkRange("churn", w.Churn, 0, 1e9))
	const framingBytes = 100
	switch {
	case err != nil:
		return err
	case float64(w.Publishers)*(float64(w.Depth*w.Window)*float64(w.Payload+framingBytes)+8*float64(w.Subscribers)) > maxBufferedBytes:
		return fmt.Errorf("the generator would need over 1 GiB: lower the publishers (%d), window (%d), depth (%d) or payload (%d)", w.Publishers, w.Window, w.Depth, w.Payload)
	case w.Engine == Backlog && (w.Count == 0 || w.QoS == 0 || w.To == MQTT && !w.Persistent):
		return fmt.Errorf("a backlog needs a count, QoS 1 or 2, and persistent subscribers, not count %d, QoS %d and persistent %t", w.Count, w.QoS, w.Persistent)
	case w.Routing == Pairs && w.Publishers != w.Subscribers:
		return fmt.Errorf("pairs need as many publishers (%d) as subscribers (%d)", w.Publishers, w.Subscribers)
	case w.Routing == Shared && w.Payload < sequenceSize:
		return fmt.Errorf("shared routing needs a payload of at least %d bytes for the sequence number, not %d", sequenceSize, w.Payload)
	case w.From != MQTT && (w.Properties || w.Retain || w.Reconnect):
		return errors.New("properties, retaining and reconnecting are for MQTT publishers")
	case w.Properties && w.MQTTVersion != "5":
		return fmt.Errorf("properties need MQTT 5, not %s", w.MQTTVersion)
	case w.Reconnect && w.Depth != 1:
		return fmt.Errorf("a publisher that reconnects needs a depth of 1, not %d", w.Depth)
	case w.Retain && w.Topics > maxClients/w.Publishers:
		return fmt.Errorf("publishers (%d) times topics (%d) must be at most %d when messages are retained", w.Publishers, w.Topics, maxClients)
	}
	return nil
}

func checkRange(name string, n, low, high int) error {
	if n < low || n > high {
		return fmt.Errorf("%s must be from %d to %d, not %d", name, low, high, n)
	}
	return nil
}
