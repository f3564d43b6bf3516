package config

import (
	"fmt"

	"github.com/wrenmq/wrenmq/bridge/uplink"
	"github.com/wrenmq/wrenmq/bridge/uplink/upstream"
)

// Uplink is a link to a central broker. uplink.Settings describes the fields.
// RequireSubscriber is true unless it is set.
type Uplink struct {
	Name   string   `toml:"name"`
	URLs   []string `toml:"urls"`
	Up     []string `toml:"up"`
	Down   []string `toml:"down"`
	Prefix string   `toml:"prefix"`

	Username     string `toml:"username"`
	Password     string `toml:"password"`
	PasswordFile string `toml:"password_file"`
	PasswordEnv  string `toml:"password_env"`
	TLSCA        string `toml:"tls_ca"`
	TLSCert      string `toml:"tls_cert"`
	TLSKey       string `toml:"tls_key"`

	VirtualHost       string   `toml:"virtual_host"`
	Exchange          string   `toml:"exchange"`
	ClientID          string   `toml:"client_id"`
	RequireSubscriber *bool    `toml:"require_subscriber"`
	KeepAlive         Duration `toml:"keep_alive"`
	GracePeriod       Duration `toml:"grace_period"`
	Window            int      `toml:"window"`
	DrainRate         int      `toml:"drain_rate"`

	MaxAge      Duration `toml:"max_age"`
	MaxMessages int      `toml:"max_messages"`
	MaxBytes    Size     `toml:"max_bytes"`
}

// UplinkSettings returns the uplinks in the form that uplink.Open takes.
func (c *Config) UplinkSettings() (settings []uplink.Settings) {
	for _, u := range c.Uplinks {
		settings = append(settings, uplink.Settings{
			Name: u.Name, URLs: u.URLs, Up: u.Up, Down: u.Down, Prefix: u.Prefix,
			Auth: upstream.AuthSettings{
				Username: u.Username, Password: u.Password, PasswordFile: u.PasswordFile, PasswordEnv: u.PasswordEnv,
				CAFile: u.TLSCA, CertFile: u.TLSCert, KeyFile: u.TLSKey,
			},
			VirtualHost: u.VirtualHost, Exchange: u.Exchange, ClientID: u.ClientID,
			AllowNoSubscribers: u.RequireSubscriber != nil && !*u.RequireSubscriber,
			KeepAlive:          u.KeepAlive.Duration, GracePeriod: u.GracePeriod.Duration, Window: u.Window, DrainRate: u.DrainRate,
			MaxAge: u.MaxAge.Duration, MaxMessages: int64(u.MaxMessages), MaxBytes: int64(u.MaxBytes),
		})
	}
	return settings
}

// checkUplinks validates one more uplink in each step, so that an error has the line of its table.
func (c *Config) checkUplinks() error {
	settings := c.UplinkSettings()
	for i := range settings {
		if err := uplink.Validate(settings[:i+1]); err != nil {
			return newKeyError(fmt.Sprint("uplink.", i), "%v", err)
		}
	}
	return nil
}
