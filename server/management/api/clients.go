package api

import (
	"net/netip"
	"time"
)

// Client is an MQTT session, and its connection if it has one.
type Client struct {
	// Name is the client id.
	Name      string `json:"name"`
	VHost     string `json:"vhost"`
	User      string `json:"user"`
	Connected bool   `json:"connected"`
	// Since is the time of the last connect or disconnect. Address is the last remote address.
	Since            time.Time      `json:"since"`
	Address          netip.AddrPort `json:"address"`
	Protocol         string         `json:"protocol,omitempty"`
	KeepAlive        int            `json:"keep_alive"`
	DisconnectReason string         `json:"disconnect_reason,omitempty"`
	// SessionExpiry is in seconds, like KeepAlive.
	SessionExpiry     uint32 `json:"session_expiry"`
	HasWill           bool   `json:"has_will"`
	Queued            int64  `json:"queued"`
	QueuedBytes       int64  `json:"queued_bytes"`
	InFlight          int    `json:"in_flight"`
	Drops             uint32 `json:"drops"`
	SubscriptionCount int    `json:"subscription_count"`
	// Subscriptions is omitted in list responses.
	Subscriptions []Subscription `json:"subscriptions,omitzero"`
}

// Subscription is a topic filter of a Client, with its options.
type Subscription struct {
	Filter            string `json:"filter"`
	ID                uint32 `json:"id,omitempty"`
	QoS               uint8  `json:"qos"`
	NoLocal           bool   `json:"no_local"`
	RetainAsPublished bool   `json:"retain_as_published"`
}

// Group is a shared subscription.
type Group struct {
	// Name is the complete filter, including the $share/NAME/ prefix.
	Name        string `json:"name"`
	VHost       string `json:"vhost"`
	Members     int    `json:"members"`
	Queued      int64  `json:"queued"`
	QueuedBytes int64  `json:"queued_bytes"`
}

// Refusal records a rejected login or request of any protocol.
type Refusal struct {
	Time     time.Time      `json:"time"`
	Kind     string         `json:"kind"`
	Protocol string         `json:"protocol"`
	Address  netip.AddrPort `json:"address"`
	ClientID string         `json:"client_id"`
	User     string         `json:"user"`
	Reason   string         `json:"reason"`
}
