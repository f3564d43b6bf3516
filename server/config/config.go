// Package config is the broker's settings: their defaults, the TOML file, and
// the flags and environment variables for the common ones.
package config

import (
	"cmp"
	_ "embed" // for Example
	"net/netip"
	"reflect"

	"github.com/rs/zerolog"

	"github.com/wrenmq/wrenmq/internal/store"
)

// Config is every setting. Example describes each.
type Config struct {
	DataDir  string `toml:"data_dir"`
	LogLevel string `toml:"log_level"`
	// Definitions names a file to import at each start.
	Definitions string `toml:"definitions"`

	// Each is the address of one listener with default settings, Off, or empty
	// to leave it to the Listeners and the protocol's default.
	MQTT    string `toml:"mqtt"`
	MQTTS   string `toml:"mqtts"`
	WS      string `toml:"ws"`
	WSS     string `toml:"wss"`
	AMQP    string `toml:"amqp"`
	AMQPS   string `toml:"amqps"`
	HTTP    string `toml:"http"`
	Metrics string `toml:"metrics"`

	TLSCert      string        `toml:"tls_cert"`
	TLSKey       string        `toml:"tls_key"`
	TLSClientCA  string        `toml:"tls_client_ca"`
	Certificates []Certificate `toml:"certificate"`

	Listeners []Listener `toml:"listener"`
	Uplinks   []Uplink   `toml:"uplink"`
	JWT       JWT        `toml:"jwt"`
	Storage   Storage    `toml:"storage"`
	Limits    Limits     `toml:"limits"`
}

// Certificate is a further certificate to offer, such as an RSA one beside an
// ECDSA one.
type Certificate struct {
	Cert string `toml:"cert"`
	Key  string `toml:"key"`
}

// JWT configures logins with a JSON Web Token as the password.
type JWT struct {
	Algorithm string `toml:"algorithm"`
	KeyFile   string `toml:"key_file"`
	// ExtraKeyFiles are accepted beside KeyFile, for rotation.
	ExtraKeyFiles []string `toml:"extra_key_files"`
	Audience      string   `toml:"audience"`
	Issuer        string   `toml:"issuer"`
	Leeway        Duration `toml:"leeway"`
}

// AllKeyFiles returns nil if tokens are not in use.
func (j *JWT) AllKeyFiles() []string {
	if j.KeyFile == "" {
		return nil
	}
	return append([]string{j.KeyFile}, j.ExtraKeyFiles...)
}

// Storage configures the data directory and the memory limit.
type Storage struct {
	Quota        Size     `toml:"quota"`
	SyncInterval Duration `toml:"sync_interval"`
	MemoryLimit  Size     `toml:"memory_limit"`
	AbandonAfter Duration `toml:"abandon_after"`
}

// Listener is one address that the broker serves.
type Listener struct {
	Protocol Protocol `toml:"protocol"`
	Address  string   `toml:"address"`

	VirtualHost    string         `toml:"virtual_host"`
	AnonymousUser  string         `toml:"anonymous_user"`
	Proxies        []netip.Prefix `toml:"proxies"`
	AllowedOrigins []string       `toml:"allowed_origins"`

	RequireClientCert bool `toml:"require_client_cert"`
	MaxTLSRecord      Size `toml:"max_tls_record"`
	LegacyCiphers     bool `toml:"legacy_ciphers"`
	// Plaintext makes an HTTP listener take passwords without TLS off loopback.
	Plaintext bool `toml:"plaintext"`

	key string // the TOML key that defined it, for error messages
}

// Default returns the default settings.
func Default() *Config {
	return &Config{DataDir: "wrenmq-data", LogLevel: "info"}
}

// Example is a settings file with every key, described and commented out.
//
//go:embed example.toml
var Example string

// Level returns the log level of settings that passed Check.
func (c *Config) Level() zerolog.Level { return logLevels[c.LogLevel] }

var logLevels = map[string]zerolog.Level{
	"debug": zerolog.DebugLevel, "info": zerolog.InfoLevel, "warn": zerolog.WarnLevel, "error": zerolog.ErrorLevel,
}

// KeyPairs returns all certificates to offer.
func (c *Config) KeyPairs() []Certificate {
	if c.TLSCert == "" {
		return c.Certificates
	}
	return append([]Certificate{{c.TLSCert, c.TLSKey}}, c.Certificates...)
}

// Check returns an error for the first invalid or conflicting setting.
func (c *Config) Check() error {
	_, knownLevel := logLevels[c.LogLevel]
	switch {
	case !knownLevel:
		return newKeyError("log_level", "log_level is %q: choose debug, info, warn or error", c.LogLevel)
	case c.TLSCert != "" && c.TLSKey == "":
		return newKeyError("tls_cert", "tls_cert and tls_key go together: set both")
	case c.TLSCert == "" && c.TLSKey != "":
		return newKeyError("tls_key", "tls_cert and tls_key go together: set both")
	case (c.JWT.Algorithm == "") != (c.JWT.KeyFile == ""):
		return newKeyError("jwt", "jwt.algorithm and jwt.key_file go together: set both")
	case c.Storage.Quota > 0 && c.Storage.Quota < store.MinQuota:
		return newKeyError("storage.quota", "storage.quota must be at least %q, or 0 for none", Size(store.MinQuota))
	}
	listeners := c.ActiveListeners()
	for i, l := range listeners {
		if err := cmp.Or(c.checkListener(l), checkUniqueAddress(l, listeners[:i])); err != nil {
			return newKeyError(l.key, "%s listener %q: %v", l.Protocol, l.Address, err)
		}
	}
	if err := checkRanges("", reflect.ValueOf(*c)); err != nil {
		return err
	}
	return cmp.Or(c.checkDataDir(), c.checkUplinks(), c.Limits.check())
}

func (c *Config) checkDataDir() error {
	if c.DataDir == "" {
		return newKeyError("data_dir", "data_dir is empty: name a directory")
	}
	return nil
}
