package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/wrenmq/wrenmq/firmware-sim/endpoint"
	"github.com/wrenmq/wrenmq/internal/auth"
	"github.com/wrenmq/wrenmq/internal/auth/certs"
	"github.com/wrenmq/wrenmq/internal/codec/mqttcodec"
	"github.com/wrenmq/wrenmq/internal/must"
	"github.com/wrenmq/wrenmq/internal/transport/transporttest"
	"github.com/wrenmq/wrenmq/server/management/api"
)

const (
	stormDevices          = 5000
	wrongPasswordInterval = 20 // one device in so many has a wrong password
	retryDelay            = 10 * time.Second
	stormTimeout          = 2 * time.Minute
)

// BenchmarkStorm connects many clients at once, with full TLS handshakes: first to a new
// process, and then again with its password cache filled.
func BenchmarkStorm(b *testing.B) {
	dir, address := b.TempDir(), transporttest.FreeAddress(b)
	ca, pair := must.Get(certs.CreateCA(dir, 0)), must.Get(certs.CreateServer(dir, []string{"127.0.0.1"}, 0))
	// One hash serves all, to spare the set-up. The broker still computes it for each.
	algorithm, hash := auth.HashToRabbitMQ(must.Get(auth.HashPassword(devicePassword)))
	definitions := writeDeviceDefinitions(b, stormDevices+1, 0, api.UserChange{HashingAlgorithm: algorithm, PasswordHash: &hash})
	flags := fmt.Sprintf("--mqtt off --amqp off --wss off --amqps off --mqtts %s --tls-cert %s --tls-key %s --definitions %s",
		address, pair.CertFile, pair.KeyFile, definitions)
	broker := newMeasuredBroker(b, "wrenmq", "mqtts://"+address, flags, endpoint.ConnectOptions{CAFile: ca.CertFile})
	process, e := must.Get(broker.Start(b.TempDir())), broker.Endpoints[0]
	defer process.Kill()

	backgroundClient, _, err := logIn(b.Context(), e, stormDevices, devicePassword)
	for ; err != nil; backgroundClient, _, err = logIn(b.Context(), e, stormDevices, devicePassword) {
		select {
		case err := <-process.Exited:
			b.Fatal(err)
		case <-time.After(10 * time.Millisecond):
		}
	}
	for _, round := range []string{"first", "remembered"} {
		ctx, cancel := context.WithTimeout(b.Context(), stormTimeout)
		slowest := make(chan time.Duration)
		go func() { slowest <- measureSlowestPing(ctx, b, backgroundClient) }()
		elapsed, retries := runConnectionStorm(ctx, cancel, b, e)
		b.ReportMetric(elapsed.Seconds(), round+"-s")
		b.ReportMetric(float64(retries), round+"-valid-retries")
		b.ReportMetric((<-slowest).Seconds(), round+"-slowest-ping-s")
	}
	var peak float64
	_, rest, _ := strings.Cut(string(must.Get(os.ReadFile(fmt.Sprintf("/proc/%d/status", process.PID)))), "VmHWM:")
	must.Get(fmt.Sscan(rest, &peak))
	b.ReportMetric(peak*1024/1e6, "peak-MB")
	b.ReportMetric(0, "ns/op")
}

// runConnectionStorm cancels ctx once all devices with a valid password are connected.
// It returns the elapsed time and their retry count.
func runConnectionStorm(ctx context.Context, end func(), b *testing.B, e endpoint.Endpoint) (time.Duration, int64) {
	var valid, wrong sync.WaitGroup
	var retries atomic.Int64
	start := time.Now()
	for i := range stormDevices {
		group, password := &valid, devicePassword
		if i%wrongPasswordInterval == 0 {
			group, password = &wrong, "wrong"
		}
		group.Go(func() {
			for {
				_, code, err := logIn(ctx, e, i, password)
				switch {
				case group == &wrong && err == nil:
					b.Errorf("device %d was accepted with a wrong password", i)
				case err == nil:
					return
				case group == &wrong:
				case code == mqttcodec.BadUserNameOrPassword || code == mqttcodec.NotAuthorized:
					b.Errorf("device %d was told %v", i, code)
				default:
					retries.Add(1)
				}
				select {
				case <-ctx.Done():
					return
				case <-time.After(retryDelay):
				}
			}
		})
	}
	valid.Wait()
	elapsed := time.Since(start)
	if ctx.Err() != nil {
		b.Errorf("not all devices connected within %v", stormTimeout)
	}
	end()
	wrong.Wait()
	return elapsed, retries.Load()
}

// logIn connects a device until ctx ends.
func logIn(ctx context.Context, e endpoint.Endpoint, device int, password string) (net.Conn, mqttcodec.ReasonCode, error) {
	conn, err := e.Dial(ctx)
	if err != nil {
		return nil, 0, err
	}
	context.AfterFunc(ctx, func() { endpoint.Reset(conn) })
	name := []byte(deviceName(device))
	connect := mqttcodec.Connect{Version: mqttcodec.V311, ClientID: name, CleanStart: true, KeepAlive: 60,
		Username: name, HasUsername: true, Password: []byte(password), HasPassword: true}
	var ack mqttcodec.Connack
	reply := make([]byte, 4)
	if err = exchangeBytes(conn, connect.Append(nil), reply); err == nil {
		h, _, _ := mqttcodec.ReadHeader(reply) // Decode rejects a bad one
		err = ack.Decode(mqttcodec.V311, h, reply[2:])
	}
	if err == nil && ack.Code.Failed() {
		err = errors.New(ack.Code.String())
	}
	if err != nil {
		endpoint.Reset(conn)
	}
	return conn, ack.Code, err
}

func exchangeBytes(conn net.Conn, request, reply []byte) error {
	if _, err := conn.Write(request); err != nil {
		return err
	}
	_, err := io.ReadFull(conn, reply)
	return err
}

// measureSlowestPing pings until ctx ends. The figure includes the load's own delays.
func measureSlowestPing(ctx context.Context, b *testing.B, conn net.Conn) (slowest time.Duration) {
	ping := (&mqttcodec.Ping{Type: mqttcodec.PINGREQ}).Append(nil, mqttcodec.V311)
	for ; ctx.Err() == nil; time.Sleep(50 * time.Millisecond) {
		sent := time.Now()
		if err := exchangeBytes(conn, ping, make([]byte, len(ping))); err != nil {
			b.Errorf("a connected client was dropped: %v", err)
			break
		}
		slowest = max(slowest, time.Since(sent))
	}
	return slowest
}
