package server_test

import (
	"crypto/tls"
	"errors"
	"io"
	"io/fs"
	"net"
	"net/http"
	"net/netip"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/golang-jwt/jwt/v5"
	"github.com/gorilla/websocket"
	amqp091 "github.com/rabbitmq/amqp091-go"

	"github.com/wrenmq/wrenmq/internal/auth"
	"github.com/wrenmq/wrenmq/internal/must"
	"github.com/wrenmq/wrenmq/internal/transport/transporttest"
	"github.com/wrenmq/wrenmq/server/config"
)

var clientProtocols = []config.Protocol{config.MQTT, config.MQTTS, config.WS, config.WSS, config.AMQP, config.AMQPS}

func withTLS(ca *transporttest.Authority) func(*config.Config) {
	pair, _ := ca.Issue("localhost", nil)
	return func(c *config.Config) { c.TLSCert, c.TLSKey, c.TLSClientCA = pair.CertFile, pair.KeyFile, ca.File }
}

// webSocket is a byte stream in binary messages.
type webSocket struct {
	net.Conn
	framed *websocket.Conn
	unread []byte
}

func (w *webSocket) Write(p []byte) (int, error) {
	return len(p), w.framed.WriteMessage(websocket.BinaryMessage, p)
}

func (w *webSocket) Read(p []byte) (n int, err error) {
	if len(w.unread) == 0 {
		_, w.unread, err = w.framed.ReadMessage()
	}
	n = copy(p, w.unread)
	w.unread = w.unread[n:]
	return n, err
}

// dialProtocol sends a PROXY header, if there is one, and then the protocol's handshakes.
func (s fixture) dialProtocol(p config.Protocol, header string, ca *transporttest.Authority) net.Conn {
	s.t.Helper()
	conn := s.dial(p)
	_, err := io.WriteString(conn, header)
	must.NoError(s.t, err)
	if p.TLS() {
		conn = tls.Client(conn, &tls.Config{RootCAs: ca.Pool, ServerName: "127.0.0.1"})
	}
	if !p.WebSocket() {
		return conn
	}
	dialer := websocket.Dialer{Subprotocols: []string{"mqtt"}, NetDial: func(string, string) (net.Conn, error) { return conn, nil }}
	framed, response, err := dialer.Dial("ws://"+s.Address(p).String(), nil)
	must.NoError(s.t, err)
	must.NoError(s.t, response.Body.Close())
	return &webSocket{Conn: conn, framed: framed}
}

func TestSetupModeRefusesRemoteClientOnEveryListener(t *testing.T) {
	ca := transporttest.NewAuthority(t)
	s := newFixture(t, withTLS(ca), func(c *config.Config) {
		for _, p := range clientProtocols {
			c.Listeners = append(c.Listeners, config.Listener{
				Protocol: p, Address: "127.0.0.1:0", Proxies: []netip.Prefix{netip.MustParsePrefix("127.0.0.1/32")},
			})
		}
	})
	const remote = "PROXY TCP4 203.0.113.7 127.0.0.1 40000 1883\r\n"
	for _, p := range clientProtocols {
		for _, header := range []string{remote, "PROXY TCP4 127.0.0.1 127.0.0.1 40000 1883\r\n", "PROXY UNKNOWN\r\n"} {
			for _, user := range []string{"", "guest"} {
				conn := s.dialProtocol(p, header, ca)
				if p.IsMQTT() {
					s.connectMQTTOver(conn, newConnect(user, user, "c"), notAuthorized)
				} else if _, err := openAMQP(conn, newPlainAuth(user, user)); !errors.Is(err, amqp091.ErrCredentials) {
					t.Errorf("%s, %q as %q: %v", p, header, user, err)
				}
			}
		}
	}
	s.addUser("root", auth.RoleBackend)
	for _, p := range clientProtocols {
		if conn := s.dialProtocol(p, remote, ca); p.IsMQTT() {
			s.connectMQTTOver(conn, newConnect("root", getPassword("root"), string(p)), 0)
		} else {
			s.connectAMQPOver(conn, newPlainAuth("root", getPassword("root")))
		}
	}
}

// getLoginStatus returns the status code of an API login. It also sends the given
// header, unless that is empty.
func (s fixture) getLoginStatus(user, password, header, value string) int {
	s.t.Helper()
	r, err := http.NewRequestWithContext(s.newContext(), http.MethodGet, s.URL(config.HTTP)+"/api/whoami", nil)
	must.NoError(s.t, err)
	r.SetBasicAuth(user, password)
	if header != "" {
		r.Header.Set(header, value)
	}
	response, err := http.DefaultClient.Do(r)
	must.NoError(s.t, err)
	must.NoError(s.t, response.Body.Close())
	return response.StatusCode
}

func TestFirstUserEndsSetupModeAndItsConnections(t *testing.T) {
	ca := transporttest.NewAuthority(t)
	s := newFixture(t, withTLS(ca))
	if local, relayed := s.getLoginStatus("guest", "guest", "", ""), s.getLoginStatus("guest", "guest", "X-Forwarded-For", "203.0.113.7"); local != 200 || relayed != 401 {
		t.Errorf("the API answers %d to a local client and %d to a relayed one", local, relayed)
	}
	var devices []*mqttClient
	var backends []amqpClient
	for _, p := range clientProtocols {
		if conn := s.dialProtocol(p, "", ca); p.IsMQTT() {
			devices = append(devices, s.connectMQTTOver(conn, newConnect("", "", string(p)), 0))
		} else {
			backends = append(backends, s.connectAMQPOver(conn, newPlainAuth("guest", "guest")))
		}
	}
	s.addUser("root", auth.RoleBackend)
	for _, d := range devices {
		must.Receive(s.t, d.Done())
	}
	for _, b := range backends {
		b.expectClosed(amqp091.ConnectionForced)
	}
	must.NoError(t, s.Users.DeleteUser("root"))
	s.Kill()
	s.Restart()
	s.connectMQTTOver(s.dial(config.MQTT), newConnect("", "", "c"), notAuthorized)
	if canLogIn(s.Broker, "guest:guest") || s.getLoginStatus("guest", "guest", "", "") != http.StatusUnauthorized {
		t.Error("setup mode came back")
	}
}

func TestResumedSessionKeepsCertificateIdentity(t *testing.T) {
	ca := transporttest.NewAuthority(t)
	s := newFixture(t, withTLS(ca))
	_, certificate := ca.Issue("pump", nil)
	must.NoError(t, s.Users.AddUser(auth.Account{Name: "pump", Roles: []string{auth.RoleDevice, auth.RoleBackend}, Rights: auth.Rights{Rules: []auth.Rule{newDenyRule("secret/#")}}}))
	s.addUser("root", auth.RoleBackend)
	settings := map[uint16]*tls.Config{}
	for _, version := range []uint16{tls.VersionTLS12, tls.VersionTLS13} {
		settings[version] = &tls.Config{
			RootCAs: ca.Pool, ServerName: "127.0.0.1", Certificates: []tls.Certificate{certificate},
			MaxVersion: version, ClientSessionCache: tls.NewLRUClientSessionCache(1),
		}
		s.connectMQTTOver(tls.Client(s.dial(config.MQTTS), settings[version]), newConnect("", "", "pump"), 0)
	}
	resume := func(p config.Protocol, c *tls.Config) net.Conn {
		conn := tls.Client(s.dial(p), c)
		must.NoError(t, conn.Handshake())
		if !conn.ConnectionState().DidResume {
			t.Errorf("%s, TLS %#x: not resumed", p, c.MaxVersion)
		}
		return conn
	}
	s.Stop()
	s.Restart()
	for _, c := range settings {
		d := s.connectMQTTOver(resume(config.MQTTS, c), newConnect("root", "", "pump"), 0)
		b := s.connectAMQPOver(resume(config.AMQPS, c), &amqp091.ExternalAuth{})
		b.publish("open")
		if !d.tryPublish("open") || d.tryPublish("secret/a") || b.tryPublish("amq.topic", "secret.a", nil) {
			t.Errorf("TLS %#x: the client has not the certificate's rights", c.MaxVersion)
		}
	}
	must.NoError(t, s.Users.DeleteUser("pump"))
	for _, c := range settings {
		s.connectMQTTOver(resume(config.MQTTS, c), newConnect("", "", "pump"), notAuthorized)
		if _, err := openAMQP(resume(config.AMQPS, c), &amqp091.ExternalAuth{}); err == nil {
			t.Error("a deleted user's ticket logs in")
		}
	}
}

var tokenKey = []byte(strings.Repeat("k", 32))

func withTokens(t *testing.T) func(*config.Config) {
	file := filepath.Join(t.TempDir(), "key")
	must.NoError(t, os.WriteFile(file, tokenKey, 0o600))
	return func(c *config.Config) { c.JWT = config.JWT{Algorithm: "HS256", KeyFile: file} }
}

func (s fixture) signToken(user string, lifetime time.Duration) string {
	claims := jwt.RegisteredClaims{Subject: user, ExpiresAt: jwt.NewNumericDate(time.Now().Add(lifetime))}
	token, err := jwt.NewWithClaims(jwt.SigningMethodHS256, claims).SignedString(tokenKey)
	must.NoError(s.t, err)
	return token
}

func TestConnectionClosesWhenTokenExpires(t *testing.T) {
	t.Parallel() // it waits in real time
	s := newFixture(t, withTokens(t))
	s.addUser("ann", auth.RoleBackend)
	browser, service := s.dialProtocol(config.WS, "", nil), s.dial(config.AMQP)
	token := s.signToken("ann", 3*time.Second)
	d, b := s.connectMQTTOver(browser, newConnect("", token, "browser"), 0), s.connectAMQPOver(service, newPlainAuth("", token))
	must.Receive(s.t, d.Done())
	b.expectClosed(amqp091.ConnectionForced)
	s.connectMQTTOver(s.dial(config.MQTT), newConnect("ann", token, "browser"), 0x86)
	if canLogIn(s.Broker, "ann:"+token) {
		t.Error("an expired token logs in")
	}
}

func TestSecretsAreNotLoggedOrStored(t *testing.T) {
	s := newFixture(t, withTokens(t), func(c *config.Config) { c.LogLevel = "debug" })
	secret, expired := getPassword("ann"), s.signToken("ann", -time.Hour)
	attempt := func(user, password string, code byte) {
		s.connectMQTTOver(s.dial(config.MQTT), newConnect(user, password, "c"), code)
		s.getLoginStatus(user, password, "", "")
		for _, mechanism := range []amqp091.Authentication{newPlainAuth(user, password), &amqp091.AMQPlainAuth{Username: user, Password: password}} {
			if _, err := openAMQP(s.dial(config.AMQP), mechanism); (err == nil) != (code == 0) {
				t.Errorf("%s of %s: %v", mechanism.Mechanism(), user, err)
			}
		}
	}
	attempt("ann", secret, 0x86) // in setup mode
	s.addUser("ann", auth.RoleBackend)
	attempt("ann", secret, 0)
	attempt("ann", secret+"-mistyped", 0x86)
	attempt("nobody", secret, 0x86)
	attempt("ann", expired, 0x86)
	s.Stop()
	written := s.Log()
	if !strings.Contains(written, "the password is wrong") {
		t.Error("the log lacks the refusals")
	}
	must.NoError(t, filepath.WalkDir(s.Settings.DataDir, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.Type().IsRegular() {
			var data []byte
			data, err = os.ReadFile(path)
			written += string(data)
		}
		return err
	}))
	if strings.Contains(written, secret) || strings.Contains(written, expired) {
		t.Error("a secret was written")
	}
}

func TestDataDirectoryIsPrivate(t *testing.T) {
	if runtime.GOOS == "windows" {
		t.Skip("Windows has no file modes")
	}
	existing := t.TempDir()
	must.NoError(t, os.Chmod(existing, 0o755))
	for _, dir := range []string{filepath.Join(t.TempDir(), "new"), existing} {
		s := newFixture(t, withTLS(transporttest.NewAuthority(t)), func(c *config.Config) { c.DataDir = dir })
		s.addUser("root", auth.RoleBackend)
		s.Stop()
		s.Restart()
		// Each entry is private too, for a directory that holds other things as well.
		paths, err := filepath.Glob(filepath.Join(dir, "*"))
		must.NoError(t, err)
		for _, path := range append(paths, dir) {
			info, err := os.Stat(path)
			must.NoError(t, err)
			if info.Mode().Perm()&0o077 != 0 {
				t.Errorf("%s has mode %v", path, info.Mode())
			}
		}
	}
}
