package upstream

import (
	"cmp"
	"errors"
	"net"
	"net/url"
	"strings"
)

// Endpoint is one of an uplink's URLs.
type Endpoint struct {
	url  url.URL // with a port, and without credentials
	user *url.Userinfo
}

var defaultPorts = map[string]string{"amqp": "5672", "amqps": "5671", "mqtt": "1883", "mqtts": "8883", "ws": "80", "wss": "443"}

// ParseEndpoint parses a URL. Its errors do not quote rawURL, which may hold a password.
func ParseEndpoint(rawURL string) (Endpoint, error) {
	parsed, err := url.Parse(rawURL)
	switch {
	case err != nil || parsed.Hostname() == "" || strings.Contains(parsed.EscapedPath()+parsed.RawQuery+parsed.EscapedFragment(), "@"):
		return Endpoint{}, errors.New("is not like amqps://user:password@host:port/vhost, with %-escapes for any of / ? # @ % in the password")
	case defaultPorts[parsed.Scheme] == "":
		return Endpoint{}, errors.New("must begin with amqp, amqps, mqtt, mqtts, ws or wss")
	}
	e := Endpoint{url: *parsed, user: parsed.User}
	if parsed.RawQuery != "" && !e.isWebSocket() {
		return Endpoint{}, errors.New("has a query, which would be ignored: use the uplink's own keys")
	}
	e.url.User = nil
	e.url.Host = net.JoinHostPort(parsed.Hostname(), cmp.Or(parsed.Port(), defaultPorts[parsed.Scheme]))
	return e, nil
}

// IsAMQP reports whether the endpoint speaks AMQP. Otherwise it speaks MQTT.
func (e *Endpoint) IsAMQP() bool { return strings.HasPrefix(e.url.Scheme, "amqp") }

// VirtualHost returns the virtual host that the path of an AMQP URL names.
func (e *Endpoint) VirtualHost() string { return cmp.Or(strings.TrimPrefix(e.url.Path, "/"), "/") }

func (e *Endpoint) isWebSocket() bool { return strings.HasPrefix(e.url.Scheme, "ws") }

func (e *Endpoint) isTLS() bool { return e.url.Scheme != "ws" && strings.HasSuffix(e.url.Scheme, "s") }

// String returns the URL without its credentials and its query, which may hold a token.
func (e *Endpoint) String() string { return e.url.Scheme + "://" + e.url.Host + e.url.EscapedPath() }
