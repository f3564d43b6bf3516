package config

import (
	"errors"
	"fmt"
	"net"
	"slices"
	"strconv"
	"strings"
)

// Protocol is the protocol of a listener.
type Protocol string

// The protocols. Each is also the name of a key and a flag.
const (
	MQTT    Protocol = "mqtt"
	MQTTS   Protocol = "mqtts"
	WS      Protocol = "ws"
	WSS     Protocol = "wss"
	AMQP    Protocol = "amqp"
	AMQPS   Protocol = "amqps"
	HTTP    Protocol = "http"
	Metrics Protocol = "metrics"
)

// Off as an address disables a protocol's listeners.
const Off = "off"

// TLS reports whether the protocol needs a certificate.
func (p Protocol) TLS() bool { return p == MQTTS || p == WSS || p == AMQPS }

// WebSocket reports whether the protocol is MQTT over WebSocket.
func (p Protocol) WebSocket() bool { return p == WS || p == WSS }

// IsMQTT reports whether the protocol is MQTT over anything.
func (p Protocol) IsMQTT() bool { return p == MQTT || p == MQTTS || p.WebSocket() }

// IsAMQP reports whether the protocol is AMQP over anything.
func (p Protocol) IsAMQP() bool { return p == AMQP || p == AMQPS }

// protocolSetting is the top-level address setting of one protocol.
type protocolSetting struct {
	protocol       Protocol
	address        *string
	defaultAddress string
	description    string
}

func (c *Config) listProtocolSettings() []protocolSetting {
	return []protocolSetting{
		{MQTT, &c.MQTT, ":1883", "MQTT"},
		{MQTTS, &c.MQTTS, ":8883", "MQTT over TLS"},
		{WS, &c.WS, ":15675", "MQTT over WebSocket"},
		{WSS, &c.WSS, ":15676", "MQTT over WebSocket and TLS"},
		{AMQP, &c.AMQP, ":5672", "AMQP"},
		{AMQPS, &c.AMQPS, ":5671", "AMQP over TLS"},
		{HTTP, &c.HTTP, "127.0.0.1:15672", "the management API and console"},
		{Metrics, &c.Metrics, "127.0.0.1:15692", "metrics"},
	}
}

// ActiveListeners returns the listeners to open. A protocol has its default one
// unless it is given an address or a [[listener]], or lacks its certificate.
func (c *Config) ActiveListeners() []Listener {
	active := slices.Clone(c.Listeners)
	for i := range active {
		active[i].key = fmt.Sprint("listener.", i)
	}
	for _, p := range c.listProtocolSettings() {
		same := func(l Listener) bool { return l.Protocol == p.protocol }
		switch address := *p.address; {
		case address == Off:
			active = slices.DeleteFunc(active, same)
		case address != "":
			active = append(active, Listener{Protocol: p.protocol, Address: address, key: string(p.protocol)})
		case !slices.ContainsFunc(active, same) && (!p.protocol.TLS() || len(c.KeyPairs()) > 0):
			active = append(active, Listener{Protocol: p.protocol, Address: p.defaultAddress})
		}
	}
	return active
}

// A TLS record holds at most 16 KiB, and no device asks for less than 512 bytes.
const minTLSRecord, maxTLSRecord = 512, 16 << 10

func (c *Config) checkListener(l Listener) error {
	_, number, err := net.SplitHostPort(l.Address)
	if err == nil {
		_, err = strconv.ParseUint(number, 10, 16)
	}
	switch p := l.Protocol; {
	case !slices.ContainsFunc(c.listProtocolSettings(), func(known protocolSetting) bool { return known.protocol == p }):
		return errors.New("protocol must be mqtt, mqtts, ws, wss, amqp, amqps, http or metrics")
	case err != nil:
		return errors.New(`write the address as host:port, such as ":1883" or "127.0.0.1:1883"`)
	case p.TLS() && len(c.KeyPairs()) == 0:
		return errors.New("it needs a certificate: set tls_cert and tls_key")
	case l.RequireClientCert && c.TLSClientCA == "":
		return errors.New("require_client_cert needs tls_client_ca")
	case !p.TLS() && (l.RequireClientCert || l.LegacyCiphers || l.MaxTLSRecord != 0):
		return errors.New("require_client_cert, legacy_ciphers and max_tls_record are for mqtts, wss and amqps")
	case l.MaxTLSRecord != 0 && (l.MaxTLSRecord < minTLSRecord || l.MaxTLSRecord > maxTLSRecord):
		return fmt.Errorf("max_tls_record must be from %v to %v", Size(minTLSRecord), Size(maxTLSRecord))
	case !p.IsMQTT() && (l.VirtualHost != "" || l.AnonymousUser != ""):
		return errors.New("virtual_host and anonymous_user are for MQTT listeners")
	case p != HTTP && l.Plaintext:
		return errors.New("plaintext is for http listeners")
	case !p.WebSocket() && len(l.AllowedOrigins) > 0:
		return errors.New("allowed_origins is for ws and wss")
	case !p.IsMQTT() && !p.IsAMQP() && len(l.Proxies) > 0:
		return errors.New("proxies is for MQTT and AMQP listeners")
	}
	return nil
}

// checkUniqueAddress returns an error if an earlier listener has the address of l. Port
// 0 may repeat, since it selects any free port.
func checkUniqueAddress(l Listener, earlier []Listener) error {
	for _, other := range earlier {
		if other.Address == l.Address && !strings.HasSuffix(l.Address, ":0") {
			return fmt.Errorf("a listener for %s has this address too: give each its own port", other.Protocol)
		}
	}
	return nil
}
