package api

import "time"

// Message is an MQTT message. A publisher sets the fields down to UserProperties.
type Message struct {
	Topic string `json:"topic"`
	Payload
	QoS    uint8 `json:"qos"`
	Retain bool  `json:"retain"`
	// Expiry is in seconds from now.
	Expiry          *uint32     `json:"expiry,omitempty"`
	ContentType     string      `json:"content_type,omitempty"`
	ResponseTopic   string      `json:"response_topic,omitempty"`
	CorrelationData []byte      `json:"correlation_data,omitempty"`
	UserProperties  [][2]string `json:"user_properties,omitempty"`

	// PayloadBytes is the length of the payload before truncation.
	PayloadBytes int       `json:"payload_bytes"`
	Time         time.Time `json:"time,omitzero"`
	ClientID     string    `json:"client_id,omitempty"`
}

// Routed is the response to a publish.
type Routed struct {
	Routed bool `json:"routed"`
}

// FeedLine is one line of a live feed. An empty line is a heartbeat.
type FeedLine struct {
	*Message
	// Stored marks a retained message from before the feed began.
	Stored bool `json:"stored,omitempty"`
	// Shed is the number of messages that the feed dropped at this position.
	Shed uint64 `json:"shed,omitempty"`
}

// RetainedPage is one page of retained messages.
type RetainedPage struct {
	Items []*Message `json:"items"`
	// Next is the after parameter of the next page, if there is one.
	Next string `json:"next,omitempty"`
}

// Deleted is the response to a deletion of retained messages.
type Deleted struct {
	Deleted int `json:"deleted"`
}

// AffectedMessages is the response to a request that moves or deletes an uplink's messages.
type AffectedMessages struct {
	Messages int `json:"messages"`
}

// Route lists the destinations that a publish on Topic would currently reach.
type Route struct {
	Topic      string `json:"topic"`
	RoutingKey string `json:"routing_key"`
	// MayPublish is set if the request named a user, or the publish would be refused.
	MayPublish *bool `json:"may_publish,omitempty"`
	// Refusal is why the publish would be refused. It then has no destinations.
	Refusal string `json:"refusal,omitempty"`
	// Subscriptions is sorted by client ID and truncated to the request's limit.
	// SubscriptionCount is the total.
	Subscriptions     []Match `json:"subscriptions"`
	SubscriptionCount int     `json:"subscription_count"`
	Groups            Names   `json:"groups"`
	Queues            Names   `json:"queues"`
	Uplinks           Names   `json:"uplinks"`
	// DelayedExchanges would hold the message for its x-delay.
	DelayedExchanges Names `json:"delayed_exchanges,omitempty"`
}

// Match is a session's subscription that matches the topic of a Route.
type Match struct {
	ClientID  string `json:"client_id"`
	Filter    string `json:"filter"`
	Connected bool   `json:"connected"`
	// Forbidden is true if the topic rules of the session's user deny reading the topic.
	Forbidden bool `json:"forbidden"`
}
