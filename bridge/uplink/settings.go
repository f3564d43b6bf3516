package uplink

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/wrenmq/wrenmq/bridge/uplink/upstream"
	"github.com/wrenmq/wrenmq/internal/codec/mqttcodec"
	"github.com/wrenmq/wrenmq/internal/fieldtable"
)

// Settings describe one uplink. A zero field takes its default.
type Settings struct {
	// Name is the key under which its messages are stored.
	Name string
	// URLs are tried in turn. All are AMQP, or all are MQTT.
	URLs []string
	// Up and Down match topics as this broker's clients spell them.
	Up, Down Filters
	// Prefix precedes each topic upstream.
	Prefix string
	Auth   upstream.AuthSettings

	// VirtualHost is the local one. The default is "/".
	VirtualHost string
	// Exchange is the topic exchange of an AMQP upstream. The default is amq.topic.
	Exchange string
	// ClientID names the session or the queue upstream.
	ClientID string
	// AllowNoSubscribers counts MQTT's "no matching subscribers" as delivered.
	AllowNoSubscribers bool
	// KeepAlive is half the idle timeout of a connection. The default is 30 s.
	KeepAlive time.Duration
	// GracePeriod is the time that subscribers get to reconnect. The default is 2 minutes.
	GracePeriod time.Duration
	// Window is the most messages in flight. The default is 4,096.
	Window int
	// DrainRate is the lowest rate limit, in messages per second, for an upstream
	// without backpressure. The default is defaultDrainRate.
	DrainRate int

	// Beyond one of these limits, the oldest messages are dropped.
	MaxAge                time.Duration
	MaxMessages, MaxBytes int64
}

const (
	maxNameLength = 64
	// maxPrefixLength leaves hashedKeyLength bytes of a routing key for the topic.
	maxPrefixLength = fieldtable.MaxShortString - hashedKeyLength
	maxWindow       = 1 << 15
	maxKeepAlive    = time.Hour
)

func (s Settings) withDefaults(identity string) Settings {
	s.VirtualHost = cmp.Or(s.VirtualHost, "/")
	s.Exchange = cmp.Or(s.Exchange, "amq.topic")
	s.ClientID = cmp.Or(s.ClientID, "wrenmq-"+s.Name+"-"+identity)
	s.KeepAlive = cmp.Or(s.KeepAlive, 30*time.Second)
	s.GracePeriod = cmp.Or(s.GracePeriod, 2*time.Minute)
	s.Window = cmp.Or(s.Window, 4096)
	s.DrainRate = cmp.Or(s.DrainRate, defaultDrainRate)
	return s
}

// Validate returns the first error in the settings. It reads no secret, and its errors show none.
func Validate(allSettings []Settings) error {
	for i, settings := range allSettings {
		err := settings.validate()
		if slices.ContainsFunc(allSettings[:i], func(other Settings) bool { return other.Name == settings.Name }) {
			err = errors.New("two uplinks have this name")
		}
		if err != nil {
			return fmt.Errorf("uplink %q: %w", settings.Name, err)
		}
	}
	return nil
}

func (s *Settings) validate() error {
	const nameCharacters = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789-_"
	switch {
	case s.Name == "" || len(s.Name) > maxNameLength || strings.Trim(s.Name, nameCharacters) != "":
		return fmt.Errorf("name takes 1 to %d letters, digits, - and _", maxNameLength)
	case len(s.Up)+len(s.Down) == 0:
		return errors.New(`it would carry nothing: set up or down to a list of filters, such as ["sensors/#"]`)
	case s.Prefix != "" && (!strings.HasSuffix(s.Prefix, "/") || mqttcodec.CheckTopicName([]byte(s.Prefix)) != nil):
		return fmt.Errorf(`prefix is %q: write whole levels without wildcards, like "plant7/"`, s.Prefix)
	case len(s.Prefix) > maxPrefixLength:
		return fmt.Errorf("prefix has %d bytes, but the limit is %d", len(s.Prefix), maxPrefixLength)
	case len(s.Exchange) > fieldtable.MaxShortString:
		return fmt.Errorf("exchange has %d bytes, but the limit is %d", len(s.Exchange), fieldtable.MaxShortString)
	case len(s.ClientID) > fieldtable.MaxShortString:
		return fmt.Errorf("client_id has %d bytes, but the limit is %d", len(s.ClientID), fieldtable.MaxShortString)
	case s.KeepAlive != 0 && (s.KeepAlive < time.Second || s.KeepAlive > maxKeepAlive):
		return fmt.Errorf(`keep_alive is %v, but must be from "1s" to "1h"`, s.KeepAlive)
	case s.Window < 0 || s.Window > maxWindow:
		return fmt.Errorf("window is %d, but must be from 1 to %d", s.Window, maxWindow)
	case s.DrainRate < 0:
		return fmt.Errorf("drain_rate is %d, but cannot be negative", s.DrainRate)
	case s.MaxMessages < 0:
		return fmt.Errorf("max_messages is %d, but cannot be negative", s.MaxMessages)
	}
	endpoints, err := s.parseEndpoints()
	if err != nil {
		return err
	}
	for _, filter := range slices.Concat(s.Up, s.Down) {
		if err := mqttcodec.CheckTopicFilter([]byte(filter)); err != nil {
			return fmt.Errorf("filter %q: %w", filter, err)
		}
	}
	maxFilterLength, filterKind := math.MaxUint16, "topic filter"
	if endpoints[0].IsAMQP() {
		maxFilterLength, filterKind = fieldtable.MaxShortString, "binding key"
	}
	for _, filter := range s.Down {
		if filter[0] == '$' {
			return fmt.Errorf("filter %q: topics that begin with $ cannot come down", filter)
		}
		if length := len(s.Prefix + filter); length > maxFilterLength {
			return fmt.Errorf("filter %q: with the prefix it has %d bytes, but the limit of a %s is %d", filter, length, filterKind, maxFilterLength)
		}
	}
	return s.Auth.Validate(endpoints)
}

// DescribeOverlap returns a warning if the up and down filters overlap, so that the
// upstream may report a message as delivered that no backend gets. Otherwise it returns "".
func (s *Settings) DescribeOverlap() string {
	const problem, remedy = "a topic can match both up and down, so ", ", and messages are not held while no backend subscribes: "
	endpoints, err := s.parseEndpoints()
	switch {
	case err != nil || !s.Up.overlaps(s.Down):
		return ""
	case endpoints[0].IsAMQP():
		return problem + "the queue of any other gateway with these filters and this prefix counts as a destination" + remedy +
			"use separate topics for up and down, or a prefix for each gateway"
	case s.AllowNoSubscribers:
		return ""
	}
	return problem + "another gateway's subscription, or with Mosquitto the uplink's own, counts as a subscriber" + remedy +
		"use separate topics for up and down"
}

func (s *Settings) parseEndpoints() ([]upstream.Endpoint, error) {
	if len(s.URLs) == 0 {
		return nil, errors.New(`urls is empty: write a list like ["amqps://mq.example.com"]`)
	}
	var endpoints []upstream.Endpoint
	for i, rawURL := range s.URLs {
		endpoint, err := upstream.ParseEndpoint(rawURL)
		if err != nil {
			return nil, fmt.Errorf("URL number %d %w", i+1, err)
		}
		endpoints = append(endpoints, endpoint)
		if endpoint.IsAMQP() != endpoints[0].IsAMQP() {
			return nil, errors.New("its URLs must all speak AMQP, or all MQTT")
		}
	}
	return endpoints, nil
}

// buildUpstreamFilters returns the down filters, each with the prefix.
func (s *Settings) buildUpstreamFilters() (filters []string) {
	for _, filter := range s.Down {
		filters = append(filters, s.Prefix+filter)
	}
	return filters
}
