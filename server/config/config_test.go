package config

import (
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/pelletier/go-toml/v2"
	"github.com/spf13/pflag"

	"github.com/wrenmq/wrenmq/internal/must"
)

func loadConfig(t *testing.T, file string, args ...string) (*Config, error) {
	t.Helper()
	path := filepath.Join(t.TempDir(), "wrenmq.toml")
	flags := pflag.NewFlagSet("", pflag.ContinueOnError)
	AddLocationFlags(flags)
	AddFlags(flags)
	must.NoError(t, os.WriteFile(path, []byte(file), 0o600))
	must.NoError(t, flags.Parse(append(args, "--config", path)))
	return Load(flags)
}

func TestFlagOverridesEnvironmentOverridesFile(t *testing.T) {
	t.Setenv("WRENMQ_MQTT", ":2")
	t.Setenv("WRENMQ_DATA_DIR", "from-environment")
	c, err := loadConfig(t, "mqtt = ':1'\ndata_dir = 'from-file'\namqp = ':1'", "--mqtt", ":3")
	if err != nil || c.MQTT != ":3" || c.DataDir != "from-environment" || c.AMQP != ":1" {
		t.Errorf("actual %+v, %v", c, err)
	}
}

func TestActiveListeners(t *testing.T) {
	const rest = "ws = 'off'\nhttp = 'off'\nmetrics = 'off'\n"
	const own = "[[listener]]\nprotocol = 'mqtt'\naddress = ':1'\n"
	for file, expected := range map[string]string{
		"":                              "mqtt :1883, amqp :5672",
		"tls_cert = 'c'\ntls_key = 'k'": "mqtt :1883, mqtts :8883, wss :15676, amqp :5672, amqps :5671",
		own:                             "mqtt :1, amqp :5672",
		"mqtt = ':2'\n" + own:           "mqtt :1, mqtt :2, amqp :5672",
		"mqtt = 'off'\n" + own:          "amqp :5672",
	} {
		c, err := loadConfig(t, rest+file)
		must.NoError(t, err)
		var actual []string
		for _, l := range c.ActiveListeners() {
			actual = append(actual, fmt.Sprint(l.Protocol, " ", l.Address))
		}
		if strings.Join(actual, ", ") != expected {
			t.Errorf("%q opens %v, expected %s", file, actual, expected)
		}
	}
}

func TestFileWithByteOrderMarkCRLFAndUnits(t *testing.T) {
	c, err := loadConfig(t, "\uFEFF\r\n[storage]\r\nquota = '1.5 GB'\r\nabandon_after = '2d'\r\n\r\n[limits]\r\nmax_message_size = 1024")
	if err != nil || c.Storage.Quota != 1_500_000_000 || c.Storage.AbandonAfter.Duration != 48*time.Hour || c.Limits.MaxMessageSize != 1024 {
		t.Errorf("actual %+v, %v", c, err)
	}
}

func TestUTF16File(t *testing.T) {
	c, err := loadConfig(t, "\xFF\xFEw\x00s\x00=\x00'\x00:\x001\x00'\x00")
	if err != nil || c.WS != ":1" {
		t.Errorf("actual %+v, %v", c, err)
	}
}

func TestErrorsNameTheLineAndTheFix(t *testing.T) {
	const uplink = "[[uplink]]\nname = 'a'\nurls = ['amqp://127.0.0.1']\nup = ['#']\n"
	for file, expected := range map[string]string{
		uplink + "max_age = 3600":                 "wrenmq.toml:5: uplink.0.max_age needs a unit",
		uplink + "require_subscriber = 1":         "require_subscriber takes true or false",
		uplink + uplink:                           `wrenmq.toml:5: uplink "a": two uplinks have this name`,
		"[storage]\nquota = '1MB'":                `wrenmq.toml:2: storage.quota must be at least "64MiB"`,
		"[limits]\nmemory = '1GB'":                "wrenmq.toml:2: unknown key limits.memory",
		"mqtt = ':1'\namqp = ':1'":                `wrenmq.toml:2: amqp listener ":1": a listener for mqtt has this address too`,
		"\ndata_dir = “x”":                        "wrenmq.toml:2: U+201C '“' cannot stand here",
		"data_dir\u00a0= 'x'":                     "wrenmq.toml:1: U+00A0 cannot stand here",
		`data_dir = "C:\Users"`:                   "put text with backslashes in 'single quotes'",
		"data_dir = ''":                           "wrenmq.toml:1: data_dir is empty",
		"\ndata-dir = 'x'":                        "wrenmq.toml:2: unknown key data-dir: did you mean data_dir?",
		"[limits]\ndata_dir = 'x'":                "wrenmq.toml:2: unknown key limits.data_dir: did you mean data_dir?",
		"[storage]\nqota = 1":                     "wrenmq.toml:2: unknown key storage.qota: the keys here are abandon_after, memory_limit, quota",
		"\n\nmqtt = 1883":                         "wrenmq.toml:3: mqtt takes text in quotes",
		"[limits]\nmax_connections = 'many'":      "wrenmq.toml:2: limits.max_connections takes a whole number",
		"[storage]\nquota = '1,5GB'":              `wrenmq.toml:2: "1,5GB" is not a size`,
		"[storage]\nsync_interval = 5":            "wrenmq.toml:2: storage.sync_interval needs a unit",
		"[storage]\nsync_interval = 'soon'":       `wrenmq.toml:2: "soon" is not a duration`,
		"\nmqtt = :1883":                          "wrenmq.toml:2: ",
		"\nlog_level = 'loud'":                    `wrenmq.toml:2: log_level is "loud": choose debug`,
		"[limits]\nmax_connections = -1":          "wrenmq.toml:2: limits.max_connections cannot be negative",
		"[limits.amqp]\nmax_channels = 70000":     "wrenmq.toml:2: limits.amqp.max_channels can be 65535 at most",
		"\nmqtt = '1883'":                         `wrenmq.toml:2: mqtt listener "1883": write the address as host:port`,
		"\n[[listener]]\nprotocol = 'stomp'":      `wrenmq.toml:2: stomp listener "": protocol must be mqtt`,
		"\ntls_cert = 'c'":                        "wrenmq.toml:2: tls_cert and tls_key go together",
		"[[listener]]\nproxies = ['10.0.0.1/33']": "wrenmq.toml:2: ",
	} {
		if _, err := loadConfig(t, file); err == nil || !strings.Contains(err.Error(), expected) {
			t.Errorf("%q:\n actual %v\nwant %s", file, err, expected)
		}
	}
}

func TestExampleHasEveryKey(t *testing.T) {
	text := regexp.MustCompile(`(?m)^# `).ReplaceAllString(Example, "")
	c, err := loadConfig(t, text)
	must.NoError(t, err)
	var document map[string]any
	must.NoError(t, toml.Unmarshal([]byte(text), &document))
	for key := range listKeyTypes() {
		var value any = document
		for name := range strings.SplitSeq(key, ".") {
			if tables, ok := value.([]any); ok {
				value = tables[0]
			}
			table, _ := value.(map[string]any)
			value = table[name]
		}
		if value == nil {
			t.Errorf("the example lacks %s", key)
		}
	}
	defaults := Default()
	for _, p := range c.listProtocolSettings() {
		if *p.address != p.defaultAddress {
			t.Errorf("the example has %s = %q, the default is %q", p.protocol, *p.address, p.defaultAddress)
		}
	}
	if c.DataDir != defaults.DataDir || c.LogLevel != defaults.LogLevel || !reflect.DeepEqual(c.Storage, defaults.Storage) {
		t.Errorf("the example has %+v, the defaults are %+v", c, defaults)
	}
}
