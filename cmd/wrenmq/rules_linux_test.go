package main

import (
	"cmp"
	"crypto/sha256"
	"encoding/base64"
	"encoding/json"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/wrenmq/wrenmq/firmware-sim/bench"
	"github.com/wrenmq/wrenmq/firmware-sim/endpoint"
	"github.com/wrenmq/wrenmq/internal/auth"
	"github.com/wrenmq/wrenmq/internal/must"
	"github.com/wrenmq/wrenmq/internal/transport/transporttest"
	"github.com/wrenmq/wrenmq/server/management/api"
)

// BenchmarkRules and BenchmarkStorm run once, with the load on a core of its own:
//
//	go test -c ./cmd/wrenmq
//	taskset -c 1 ./wrenmq.test -test.run - -test.bench 'Rules|Storm' -program 'taskset -c 0 dist/linux-amd64/wrenmq'
var measuredProgram = flag.String("program", "", "the command that benchmarks run as wrenmq, in place of the test binary")

const devicePassword = "device password"

func deviceName(i int) string { return fmt.Sprintf("%06d", i) }

// newMeasuredBroker describes a broker that each run starts anew.
func newMeasuredBroker(b *testing.B, name, urls, flags string, access endpoint.ConnectOptions) bench.Broker {
	b.Setenv(asProgram, "1")
	command := cmp.Or(*measuredProgram, os.Args[0]) + " serve --data-dir {dir} --ws off --http off --metrics off " + flags
	return must.Get(bench.ParseBroker(name+","+urls+",start="+command, access))
}

// writeDeviceDefinitions writes a file of users in a role of four rules. The first
// readers of them may also use AMQP and read every site, though the deny rule still holds.
func writeDeviceDefinitions(b *testing.B, users, readers int, password api.UserChange) string {
	rule := func(access auth.Access, filter string, deny bool) auth.Rule {
		return auth.Rule{VHost: auth.DefaultVHost, Access: access, Filter: filter, Deny: deny}
	}
	roles := []auth.Role{{Name: "meter", Rights: auth.Rights{Rules: []auth.Rule{
		rule(auth.ReadWrite, "clients/%c/#", false), rule(auth.ReadWrite, "users/%u/#", false),
		rule(auth.ReadWrite, "site/+/dev/%u/#", false), rule(auth.ReadWrite, "site/+/dev/+/secret", true),
	}}}, {Name: "reader", Rights: auth.Rights{
		Rules:       []auth.Rule{rule(auth.Read, "site/#", false)},
		Permissions: []auth.Permission{{VHost: auth.DefaultVHost, Configure: ".*", Write: ".*", Read: ".*"}},
	}}}
	type user struct {
		Name string `json:"name"`
		api.UserChange
	}
	accounts := make([]user, users)
	for i := range accounts {
		accounts[i] = user{deviceName(i), password}
		accounts[i].Roles = (&api.Names{"meter"})
		if i < readers {
			accounts[i].Roles = &api.Names{"meter", "reader"}
		}
	}
	file := filepath.Join(b.TempDir(), "definitions.json")
	must.Do(os.WriteFile(file, must.Get(json.Marshal(map[string]any{"roles": roles, "users": accounts})), 0o600))
	return file
}

// BenchmarkRules compares a broker without users with one where each client is a
// user of its own under topic rules. The two take turns, and each figure is a median.
func BenchmarkRules(b *testing.B) {
	sum := sha256.Sum256([]byte("salt" + devicePassword)) // a quick hash, since logins are not measured here
	password := api.UserChange{PasswordHash: new(base64.StdEncoding.EncodeToString(append([]byte("salt"), sum[:]...)))}
	mqtt, amqp := transporttest.FreeAddress(b), transporttest.FreeAddress(b)
	urls, flags := "mqtt://"+mqtt+",amqp://"+amqp, "--mqtt "+mqtt+" --amqp "+amqp
	var workloads []bench.Workload
	for _, name := range []string{"fanin-q0", "new-topics", "fanout-q0", "fanin-q1", "bridge-q0", "bridge-q1", "command-q1", "idle"} {
		workloads = append(workloads, must.Get(bench.FindWorkload(name)))
	}
	varied := must.Get(bench.FindWorkload("bridge-q1"))
	varied.Name, varied.Topics = "bridge-new-topics", must.Get(bench.FindWorkload("new-topics")).Topics
	for _, w := range append(workloads, varied) {
		b.Run(w.Name, func(b *testing.B) {
			metric, runs, readers := bench.BytesPerClient, 1, 0
			w.ExtraSettleTime = 12 * time.Second // or the garbage of importing the users would hide the clients
			if w.Engine == bench.Flow {
				w.Duration, metric, runs, readers = time.Second, bench.Rate, 5, w.Subscribers
			}
			if w.From == bench.AMQP { // they need the permission
				readers = max(readers, w.Publishers)
			}
			definitions := writeDeviceDefinitions(b, max(10_000, w.Subscribers), readers, password)
			results := must.Get(bench.Plan{Workloads: []bench.Workload{w}, Runs: runs, Brokers: []bench.Broker{
				newMeasuredBroker(b, "open", urls, flags, endpoint.ConnectOptions{}),
				newMeasuredBroker(b, "ruled", urls, flags+" --definitions "+definitions, endpoint.ConnectOptions{Username: "{device}", Password: devicePassword}),
			}}.Run(b.Context()))
			for _, r := range results {
				b.ReportMetric(r.Summary[metric].Median, r.Broker+"-"+string(metric))
				if w.Engine == bench.Flow {
					b.ReportMetric(1000*r.Summary[bench.CPUPerMessage].Median, r.Broker+"-cpu_ns_per_message")
				}
			}
			b.ReportMetric(0, "ns/op")
		})
	}
}
