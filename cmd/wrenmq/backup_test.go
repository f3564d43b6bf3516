package main

import (
	"bytes"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/wrenmq/wrenmq/internal/must"
	"github.com/wrenmq/wrenmq/server/config"
	"github.com/wrenmq/wrenmq/server/servertest"
)

func TestBackupRestoreAndCheck(t *testing.T) {
	// runCommand fails the test unless the output or the error of a command contains text.
	runCommand := func(text string, args ...string) error {
		t.Helper()
		var out bytes.Buffer
		root := newRoot()
		root.SetArgs(args)
		root.SetOut(&out)
		root.SetErr(&out)
		err := root.ExecuteContext(t.Context())
		if err != nil {
			out.WriteString(err.Error())
		}
		if !strings.Contains(out.String(), text) {
			t.Fatalf("%q printed %q, expected %q", args, &out, text)
		}
		return err
	}
	openChannel := func(b *servertest.Broker) *amqp.Channel {
		conn, err := amqp.Dial(b.URL(config.AMQP))
		must.NoError(t, err)
		t.Cleanup(func() { _ = conn.Close() })
		ch, err := conn.Channel()
		must.NoError(t, err)
		return ch
	}

	original := servertest.Start(t)
	ch := openChannel(original)
	_, err := ch.QueueDeclare("orders", true, false, false, false, nil)
	must.NoError(t, errors.Join(err, ch.Tx(), ch.Publish("", "orders", false, false, amqp.Publishing{DeliveryMode: amqp.Persistent, Body: []byte("an order")}), ch.TxCommit()))
	from := "--data-dir=" + original.Settings.DataDir
	to, file := filepath.Join(t.TempDir(), "data"), filepath.Join(t.TempDir(), "backup.tar")
	must.NoError(t, runCommand("Backed up", "backup", file, from))
	_ = runCommand("--force", "backup", file, from)
	_ = runCommand("no broker is running", "backup", file, "--force", "--data-dir", to)
	_ = runCommand("in use", "store", "check", from)
	_ = runCommand("in use", "restore", file, from)
	must.NoError(t, os.WriteFile(file+".gz", bytes.Repeat([]byte("\x1f\x8b"), 512), 0o600))
	_ = runCommand("gunzip", "restore", file+".gz", "--data-dir", to)
	must.NoError(t, runCommand("1 (8 B of payload)", "restore", file, "--data-dir", to))

	restored := servertest.Start(t, func(c *config.Config) { c.DataDir = to })
	if d, _, err := openChannel(restored).Get("orders", false); err != nil || string(d.Body) != "an order" {
		t.Fatalf("received %q, %v, expected the order", d.Body, err)
	}
	restored.Stop()
	must.NoError(t, runCommand("No damage found", "store", "check", "--data-dir", to))
	segments, err := filepath.Glob(filepath.Join(to, "journal", "*.seg"))
	must.NoError(t, errors.Join(err, os.Truncate(segments[0], 0)))
	if err := runCommand("lost messages  1", "store", "check", "--data-dir", to); !errors.Is(err, errDamaged) {
		t.Errorf("a damaged store returns %v, expected errDamaged", err)
	}
}
