package config

import (
	"os"
	"strings"

	"github.com/spf13/pflag"
)

// flagSetting is a setting that also has a flag and an environment variable.
type flagSetting struct {
	flag         string
	value        *string
	defaultValue string
	usage        string
}

func (c *Config) listFlagSettings() []flagSetting {
	settings := []flagSetting{
		{"data-dir", &c.DataDir, c.DataDir, "`directory` that holds the broker's data"},
		{"log-level", &c.LogLevel, c.LogLevel, "`level`: debug, info, warn or error"},
		{"definitions", &c.Definitions, "", "JSON `file` of queues, bindings, policies and users to import at each start"},
		{"tls-cert", &c.TLSCert, "", "PEM `file` with the certificate chain; opens the TLS listeners"},
		{"tls-key", &c.TLSKey, "", "PEM `file` with its private key"},
		{"tls-client-ca", &c.TLSClientCA, "", "PEM `file` of the authorities that sign client certificates"},
	}
	for _, p := range c.listProtocolSettings() {
		settings = append(settings, flagSetting{string(p.protocol), p.address, p.defaultAddress, "`host:port` for " + p.description + ", or off"})
	}
	return settings
}

const configFlag = "config"

// AddLocationFlags adds the flags that every command needs to find the broker.
func AddLocationFlags(flags *pflag.FlagSet) {
	flags.String(configFlag, "", "TOML `file` with the settings")
	dataDir := Default().listFlagSettings()[0]
	flags.String(dataDir.flag, dataDir.defaultValue, dataDir.usage)
}

// AddFlags adds the flags of all other common settings.
func AddFlags(flags *pflag.FlagSet) {
	for _, s := range Default().listFlagSettings()[1:] {
		flags.String(s.flag, s.defaultValue, s.usage)
	}
}

// Load returns the validated settings. A flag overrides its WRENMQ_ environment
// variable, which overrides the file.
func Load(flags *pflag.FlagSet) (*Config, error) {
	c, source, err := mergeSources(flags)
	if err != nil {
		return nil, err
	}
	return c, source.addLineNumber(c.Check())
}

// FindDataDir is Load for a command that only has to locate the broker. It does not
// validate the other settings, since the broker's own flags may complete them.
func FindDataDir(flags *pflag.FlagSet) (string, error) {
	c, source, err := mergeSources(flags)
	if err != nil {
		return "", err
	}
	return c.DataDir, source.addLineNumber(c.checkDataDir())
}

func mergeSources(flags *pflag.FlagSet) (*Config, *configFile, error) {
	getOverride := func(name string) string {
		if flags.Changed(name) {
			return flags.Lookup(name).Value.String()
		}
		return os.Getenv("WRENMQ_" + strings.ToUpper(strings.ReplaceAll(name, "-", "_")))
	}
	c := Default()
	var source configFile
	source.path = getOverride(configFlag)
	if source.path != "" {
		if err := source.read(c); err != nil {
			return nil, nil, err
		}
	}
	for _, s := range c.listFlagSettings() {
		if value := getOverride(s.flag); value != "" {
			*s.value = value
			delete(source.lines, strings.ReplaceAll(s.flag, "-", "_"))
		}
	}
	return c, &source, nil
}
