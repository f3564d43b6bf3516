package server_test

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"testing"
	"time"

	"github.com/wrenmq/wrenmq/firmware-sim/bench"
	"github.com/wrenmq/wrenmq/firmware-sim/endpoint"
	"github.com/wrenmq/wrenmq/internal/must"
	"github.com/wrenmq/wrenmq/internal/transport/transporttest"
	"github.com/wrenmq/wrenmq/server/config"
	"github.com/wrenmq/wrenmq/server/servertest"
)

// The benchmark fails on any gap or repeat, so a small run of each workload
// checks every path between the two protocols, on every transport.
func TestEveryWorkloadLosesNothing(t *testing.T) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	must.NoError(t, err)
	pair, _ := transporttest.NewAuthority(t).Issue("localhost", key)
	b := servertest.Start(t, func(c *config.Config) { c.TLSCert, c.TLSKey = pair.CertFile, pair.KeyFile })
	broker := bench.Broker{Name: "wrenmq"}
	for _, p := range []config.Protocol{config.MQTT, config.MQTTS, config.WS, config.WSS, config.AMQP, config.AMQPS} {
		e, err := endpoint.Parse(b.URL(p), endpoint.ConnectOptions{Insecure: true})
		must.NoError(t, err)
		broker.Endpoints = append(broker.Endpoints, e)
	}

	var workloads []bench.Workload
	for _, w := range bench.Workloads() {
		w.Publishers, w.Subscribers, w.Rate, w.Duration = min(w.Publishers, 4), min(w.Subscribers, 4), 0, time.Millisecond
		if w.Engine == bench.Hold {
			workloads = append(workloads, w)
			continue
		}
		w.Count = 1024
		workloads = append(workloads, w)
		w.MQTTVersion, w.Transport = "5", bench.WebSocketTLS
		if w.From == bench.MQTT && w.QoS == 1 {
			w.QoS = 2
		}
		workloads = append(workloads, w)
	}
	plan := bench.Plan{Brokers: []bench.Broker{broker}, Workloads: workloads, Runs: 1, StallTimeout: bench.DefaultStallTimeout}
	results, err := plan.Run(t.Context())
	if err != nil || len(results) != len(workloads) {
		t.Errorf("%d results of %d: %v", len(results), len(workloads), err)
	}
	for _, r := range results {
		if r.Failure != "" || r.Skipped != "" {
			t.Errorf("%s over %s: %s%s", r.Workload.Name, r.Workload.Transport, r.Failure, r.Skipped)
		}
	}
}
