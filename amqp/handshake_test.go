package amqp

import (
	"crypto/tls"
	"io"
	"maps"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/golang-jwt/jwt/v5"
	amqp091 "github.com/rabbitmq/amqp091-go"
	"github.com/rs/zerolog"

	"github.com/wrenmq/wrenmq/broker"
	"github.com/wrenmq/wrenmq/internal/auth"
	"github.com/wrenmq/wrenmq/internal/codec/amqpcodec"
	"github.com/wrenmq/wrenmq/internal/monitor"
	"github.com/wrenmq/wrenmq/internal/must"
	"github.com/wrenmq/wrenmq/internal/transport"
	"github.com/wrenmq/wrenmq/internal/transport/transporttest"
)

func TestHandshake(t *testing.T) {
	b := startLoopbackBroker(t, Limits{})
	conn := must.Get(b.dial("guest", amqp091.Config{}))
	must.Equal(t, conn.Properties["product"], "WrenMQ")
	must.Equal(t, conn.Properties["capabilities"].(table)["direct_reply_to"], true)
	must.Equal(t, slices.Sorted(maps.Keys(conn.Properties)),
		[]string{"capabilities", "cluster_name", "copyright", "information", "platform", "product", "version"})
	must.Equal(t, conn.Config.ChannelMax, 2047)
	must.Equal(t, conn.Config.FrameSize, 131072)
	must.Get(b.dial("guest", amqp091.Config{SASL: []amqp091.Authentication{&amqp091.AMQPlainAuth{Username: "guest", Password: "guest"}}}))

	_, err := b.dial("nobody", amqp091.Config{})
	must.Equal(t, getReplyCode(err), amqpcodec.AccessRefused)
	must.Equal(t, b.CountRefusals(monitor.RefusedLogin), 1)

	r := b.newRawClient()
	r.writeBytes([]byte("GET / HTTP/1.1\r\n\r\n"))
	must.Equal(t, string(must.Get(io.ReadAll(r.conn))), amqpcodec.ProtocolHeader)
}

func TestRefusedHandshakes(t *testing.T) {
	b := startLoopbackBroker(t, Limits{})
	login, tune := newGuestLogin(nil), &amqpcodec.ConnectionTuneOk{}
	for name, c := range map[string]struct {
		frames []byte
		code   amqpcodec.ReplyCode
	}{
		"unknown mechanism":            {encodeMethods(0, &amqpcodec.ConnectionStartOk{Mechanism: "OTHER"}), amqpcodec.CommandInvalid},
		"EXTERNAL with no certificate": {encodeMethods(0, &amqpcodec.ConnectionStartOk{Mechanism: "EXTERNAL"}), amqpcodec.AccessRefused},
		"open before login":            {encodeMethods(0, &amqpcodec.ConnectionOpen{VirtualHost: "/"}), amqpcodec.CommandInvalid},
		"channel before open":          {encodeMethods(1, &amqpcodec.ChannelOpen{}), amqpcodec.ChannelError},
		"small frame_max":              {encodeMethods(0, login, &amqpcodec.ConnectionTuneOk{FrameMax: 4095}), amqpcodec.NotAllowed},
		"large frame_max":              {encodeMethods(0, login, &amqpcodec.ConnectionTuneOk{FrameMax: 1 << 20}), amqpcodec.NotAllowed},
		"large channel_max":            {encodeMethods(0, login, &amqpcodec.ConnectionTuneOk{ChannelMax: 2048}), amqpcodec.NotAllowed},
		"unknown vhost":                {encodeMethods(0, login, tune, &amqpcodec.ConnectionOpen{VirtualHost: "x"}), amqpcodec.NotAllowed},
	} {
		r := b.newRawClient()
		r.writeBytes([]byte(amqpcodec.ProtocolHeader), c.frames)
		if actual := readUntil[*amqpcodec.ConnectionClose](r); actual.ReplyCode != c.code {
			t.Errorf("%s: actual %+v, expected %v", name, actual, c.code)
		}
		r.writeBytes(encodeMethods(0, &amqpcodec.ConnectionCloseOk{}))
		r.expectEOF()
	}
}

func TestSmallestFrameMax(t *testing.T) {
	b := startLoopbackBroker(t, Limits{})
	wide := b.newClient()
	narrow := (&testClient{t: t, conn: must.Get(b.dial("guest", amqp091.Config{FrameSize: amqpcodec.MinFrameMax}))}).openChannel()
	narrow.declareQueue("q", nil)
	body := strings.Repeat("0123456789", 50_000)
	narrow.publishToQueue("q", body)
	narrow.expectQueueContents("q", body)

	wide.publishMessage("", "q", publishing{Headers: table{"large": body[:5000], "small": "kept"}})
	must.Equal(t, wide.countMessages("q"), 1)
	must.Equal(t, narrow.getMessage("q").Headers, table{"small": "kept"})
}

func TestVirtualHostsAreIsolated(t *testing.T) {
	b := startLoopbackBroker(t, Limits{})
	_, _, err := b.vhosts.AddVHost("site")
	must.Do(err)
	site := (&testClient{t: t, conn: must.Get(b.dial("guest", amqp091.Config{Vhost: "site"}))}).openChannel()
	site.declareQueue("q", nil)
	must.Equal(t, b.newClient().queueExists("q"), false)
	must.Get(b.vhosts.DeleteVHost("site"))
	site.expectClosed(amqpcodec.ConnectionForced)
}

func TestUpdateSecret(t *testing.T) {
	c := startLoopbackBroker(t, Limits{}).newClient()
	must.Do(c.conn.UpdateSecret("guest", "renewed"))
	must.Equal(t, getReplyCode(c.conn.UpdateSecret("wrong", "renewed")), amqpcodec.AccessRefused)
}

func TestHandshakeLimits(t *testing.T) {
	runWithFakeTime(t, Limits{MaxHandshakes: 1}, func(t *testing.T, b *fixture) {
		slow, start := b.newRawClient(), time.Now()
		slow.writeBytes([]byte(amqpcodec.ProtocolHeader))
		readUntil[*amqpcodec.ConnectionStart](slow)
		silent := b.newRawClient()
		slow.expectEOF()
		must.Equal(t, time.Since(start), 0)
		silent.expectEOF()
		must.Equal(t, time.Since(start), 10*time.Second)
		must.Equal(t, b.CountRefusals(monitor.RefusedLimit), 2)

		silent = b.newRawClient()
		advanceTime(0)
		b.newClient() // an idle pending connection is evicted for it
		silent.expectEOF()
		b.newClient()
	})
}

func TestHeartbeats(t *testing.T) {
	runWithFakeTime(t, Limits{}, func(t *testing.T, b *fixture) {
		r := b.openRawClient(nil, amqpcodec.ConnectionTuneOk{Heartbeat: 2})
		for range 10 {
			must.Equal(t, must.Get(r.readFrame()).Type, amqpcodec.TypeHeartbeat)
			r.writeBytes(amqpcodec.AppendHeartbeat(nil))
		}
		start := time.Now()
		r.expectEOF()
		must.Equal(t, time.Since(start), 4*time.Second)

		silent := b.openRawClient(nil, amqpcodec.ConnectionTuneOk{})
		advanceTime(time.Minute)
		silent.writeBytes(encodeMethods(1, &amqpcodec.BasicQos{}))
		silent.expectMethods(&amqpcodec.BasicQosOk{})
	})
}

func TestListAndCloseConnections(t *testing.T) {
	runWithFakeTime(t, Limits{}, func(t *testing.T, b *fixture) {
		c := b.newClient()
		c.declareQueue("q", nil)
		must.Do(c.Qos(7, 0, false))
		c.publishWithConfirm("", "q", newPersistentMessage("one"))
		c.publishWithConfirm("", "q", newPersistentMessage("two"))
		f := c.startConsumer("q", "tag", nil)
		must.Do(f.expectBodies("one").Ack(false))
		f.expectBodies("two")
		advanceTime(0)

		conn := b.vhosts.Connections()[0]
		must.Equal(t, conn.Describe().User, "guest")
		must.Equal(t, conn.Describe().Channels, []broker.ChannelInfo{{
			Number: 1, Confirming: true, Prefetch: 7, Consumers: 1, Unacknowledged: 1,
			Published: 2, Confirmed: 2, Delivered: 2, Acknowledged: 1,
		}})
		origin, number := b.vhost().Queue("q").Consumers()[0].Sink.(broker.ChannelSink).Channel()
		must.Equal(t, origin == conn && number == 1, true)
		traffic := &b.Monitor.AMQP
		must.Equal(t, []uint64{traffic.Received.Load(), traffic.ReceivedBytes.Load(), traffic.Sent.Load(), traffic.SentBytes.Load()}, []uint64{2, 6, 2, 6})

		conn.Close("maintenance")
		must.Equal(t, receiveEvent(t, c.closed).Reason, "CONNECTION_FORCED - maintenance")
		must.Equal(t, slices.Contains(b.vhosts.Connections(), conn), false)
		must.Equal(t, b.newClient().countMessages("q"), 1)
	})
}

func TestSlowPasswordHashPreservesPipelinedInput(t *testing.T) {
	b := startLoopbackBroker(t, Limits{})
	must.Do(b.Users.AddUser(auth.Account{Name: "guest", PasswordHash: must.Get(auth.HashPassword("guest")), Rights: newRights(".*")}))
	r := b.openRawClient(nil, amqpcodec.ConnectionTuneOk{})
	r.writeBytes(encodeMethods(1, &amqpcodec.BasicQos{}))
	r.expectMethods(&amqpcodec.BasicQosOk{})
}

func TestCertificateLogin(t *testing.T) {
	b, authority := startLoopbackBroker(t, Limits{}), transporttest.NewAuthority(t)
	must.Do(b.Users.AddUser(auth.Account{Name: "ann", Rights: newRights(".*")}))
	pair, _ := authority.Issue("localhost", nil)
	_, certificate := authority.Issue("ann", nil)
	certificates := must.Get(transport.LoadCertificates(transport.CertificateOptions{Pairs: []transport.KeyPair{pair}, ClientCAFile: authority.File}, zerolog.Nop()))
	address := must.Get(b.Transport.Listen("127.0.0.1:0", b.server, transport.Options{Certificates: certificates}))
	conn := must.Get(amqp091.DialTLS_ExternalAuth("amqps://"+address.String(), &tls.Config{RootCAs: authority.Pool, Certificates: []tls.Certificate{certificate}}))
	defer conn.Close()
	stats := b.vhosts.Connections()[0].Describe()
	must.Equal(t, []any{stats.User, stats.Mechanism, stats.TLS}, []any{"ann", "EXTERNAL", true})
}

func TestTokenExpiresUnlessRenewed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		key := []byte(strings.Repeat("k", 32))
		token := func() string {
			claims := jwt.RegisteredClaims{Subject: "ann", ExpiresAt: jwt.NewNumericDate(time.Now().Add(10 * time.Second))}
			return must.Get(jwt.NewWithClaims(jwt.SigningMethodHS256, claims).SignedString(key))
		}
		b := (&fixture{t: t, inMemory: true, tokens: must.Get(auth.NewJWTWithOptions(auth.JWTOptions{Algorithm: "HS256", Keys: [][]byte{key}}))}).startWithCleanup()
		b.addUser("ann", newRights(".*"))
		login := &amqp091.PlainAuth{Password: token()}
		c := (&testClient{t: t, conn: must.Get(b.dial("", amqp091.Config{SASL: []amqp091.Authentication{login}}))}).openChannel()
		advanceTime(8 * time.Second)
		must.Do(c.conn.UpdateSecret(token(), "renewed"))
		advanceTime(9 * time.Second)
		expectNoEvent(t, c.closed)
		c.expectClosed(amqpcodec.ConnectionForced)
	})
}
