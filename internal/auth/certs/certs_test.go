package certs

import (
	"bytes"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/wrenmq/wrenmq/internal/must"
)

func TestMutualTLS(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "new")
	ca := must.Get(CreateCA(dir, 0))
	server := must.Get(CreateServer(dir, []string{"broker.example", "192.0.2.1", "[::1]"}, 0))
	device := must.Get(CreateDevice(dir, "pump-7", 0))
	pool := x509.NewCertPool()
	pool.AppendCertsFromPEM(must.Get(os.ReadFile(ca.CertFile)))
	load := func(p Pair) []tls.Certificate {
		if mode := must.Get(os.Stat(p.KeyFile)).Mode().Perm(); mode != 0o600 && runtime.GOOS != "windows" {
			t.Errorf("%s has mode %v", p.KeyFile, mode)
		}
		return []tls.Certificate{must.Get(tls.LoadX509KeyPair(p.CertFile, p.KeyFile))}
	}
	load(ca)
	for _, host := range []string{"broker.example", "192.0.2.1", "::1"} {
		clientSocket, serverSocket := net.Pipe()
		client := tls.Client(clientSocket, &tls.Config{ServerName: host, RootCAs: pool, Certificates: load(device)})
		broker := tls.Server(serverSocket, &tls.Config{
			ClientAuth: tls.RequireAndVerifyClientCert, ClientCAs: pool, Certificates: load(server), SessionTicketsDisabled: true,
		})
		done := make(chan error)
		go func() { done <- client.Handshake() }()
		if err := errors.Join(broker.Handshake(), <-done); err != nil {
			t.Fatal(host, err)
		}
		if name := broker.ConnectionState().PeerCertificates[0].Subject.CommonName; name != "pump-7" {
			t.Errorf("the client is %q", name)
		}
	}
	if _, err := load(device)[0].Leaf.Verify(x509.VerifyOptions{Roots: pool}); err == nil {
		t.Error("a device can pose as a server")
	}
}

func TestNothingIsOverwritten(t *testing.T) {
	dir := t.TempDir()
	ca := must.Get(CreateCA(dir, 0))
	key := must.Get(os.ReadFile(ca.KeyFile))
	if _, err := CreateCA(dir, 0); !errors.Is(err, fs.ErrExist) || !bytes.Equal(key, must.Get(os.ReadFile(ca.KeyFile))) {
		t.Errorf("a second CA: %v", err)
	}
	device := must.Get(CreateDevice(dir, "d", 0))
	if err := os.Remove(device.KeyFile); err != nil {
		t.Fatal(err)
	}
	if _, err := CreateDevice(dir, "d", 0); !errors.Is(err, fs.ErrExist) {
		t.Errorf("over a certificate: %v", err)
	}
	if _, err := os.Stat(device.KeyFile); err == nil {
		t.Error("a key that fits no certificate was left")
	}
}

func TestBadInput(t *testing.T) {
	dir := t.TempDir()
	if _, err := CreateDevice(dir, "d", 0); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("without a CA: %v", err)
	}
	ca := must.Get(CreateCA(dir, time.Hour))
	if device := must.Get(CreateDevice(dir, "d", 0)); !device.Expires.Equal(ca.Expires) {
		t.Errorf("the device expires at %v, its CA at %v", device.Expires, ca.Expires)
	}
	for _, name := range []string{"", ".", "..", "../ca", "a/b", `a\b`, "a\n", "\xff", strings.Repeat("n", 65)} {
		if _, err := CreateDevice(dir, name, 0); err == nil {
			t.Errorf("device %q was accepted", name)
		}
	}
	for _, hosts := range [][]string{nil, {""}, {"host:8883"}, {"mqtts://host"}, {"a b"}, {"a,b"}} {
		if _, err := CreateServer(dir, hosts, 0); err == nil {
			t.Errorf("hosts %q were accepted", hosts)
		}
	}
}
