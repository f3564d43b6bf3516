package server_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	amqp091 "github.com/rabbitmq/amqp091-go"

	"github.com/wrenmq/wrenmq/internal/must"
	"github.com/wrenmq/wrenmq/server"
	"github.com/wrenmq/wrenmq/server/config"
	"github.com/wrenmq/wrenmq/server/servertest"
)

func canLogIn(b *servertest.Broker, userAndPassword string) bool {
	conn, err := amqp091.Dial("amqp://" + userAndPassword + "@" + b.Address(config.AMQP).String())
	return err == nil && conn.Close() == nil
}

func TestFirstUserIsAddedOnce(t *testing.T) {
	t.Setenv("WRENMQ_FIRST_USER", "admin")
	t.Setenv("WRENMQ_FIRST_PASSWORD", "first")
	b := servertest.Start(t)
	b.Stop()
	t.Setenv("WRENMQ_FIRST_PASSWORD", "second")
	b.Restart()
	for login, expected := range map[string]bool{"admin:first": true, "admin:second": false, "guest:guest": false} {
		if canLogIn(b, login) != expected {
			t.Errorf("%s admitted: %v", login, !expected)
		}
	}
}

func TestFirstPasswordFileIsNeededOnlyOnce(t *testing.T) {
	secret := filepath.Join(t.TempDir(), "secret")
	must.NoError(t, os.WriteFile(secret, []byte("\xFF\xFEp\x00w\x00\r\x00\n\x00"), 0o600))
	t.Setenv("WRENMQ_FIRST_USER", "admin")
	t.Setenv("WRENMQ_FIRST_PASSWORD_FILE", secret)
	b := servertest.Start(t)
	b.Stop()
	must.NoError(t, os.Remove(secret))
	b.Restart()
	if !canLogIn(b, "admin:pw") {
		t.Error("the user cannot log in")
	}
}

func TestIncompleteFirstUserFailsStartup(t *testing.T) {
	for _, c := range []struct{ user, password, file, expected string }{
		{"admin", "", "", "either"},
		{"", "secret", "", "set WRENMQ_FIRST_USER"},
		{"admin", "secret", os.DevNull, "either"},
		{"admin", "", os.DevNull, "a password has"},
		{"admin", "", "absent", "WRENMQ_FIRST_PASSWORD_FILE: open absent"},
	} {
		t.Setenv("WRENMQ_FIRST_USER", c.user)
		t.Setenv("WRENMQ_FIRST_PASSWORD", c.password)
		t.Setenv("WRENMQ_FIRST_PASSWORD_FILE", c.file)
		off := config.Off
		settings := &config.Config{DataDir: t.TempDir(), MQTT: off, WS: off, AMQP: off, HTTP: off, Metrics: off}
		if _, err := server.Start(settings, server.Options{}); err == nil || !strings.Contains(err.Error(), c.expected) {
			t.Errorf("%+v: actual %v", c, err)
		}
	}
}
