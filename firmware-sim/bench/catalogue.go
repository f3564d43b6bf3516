package bench

import (
	"fmt"
	"slices"
	"time"
)

func newHoldWorkload(name string, subscribers int, transport Transport) Workload {
	return Workload{Name: name, Engine: Hold, From: MQTT, To: MQTT, Transport: transport, MQTTVersion: "3.1.1",
		Subscribers: subscribers, Routing: Broadcast, QoS: 1, Duration: 12 * time.Second}
}

func newFlowWorkload(name string, from, to Protocol, publishers, window, qos int, options ...workloadOption) Workload {
	return Workload{Name: name, Engine: Flow, From: from, To: to, Transport: TCP, MQTTVersion: "3.1.1",
		Publishers: publishers, Subscribers: 1, Routing: Broadcast, QoS: qos, Payload: 64, Prefetch: 1000,
		Window: window, Depth: 2, Duration: 5 * time.Second}.applyOptions(options...)
}

type workloadOption func(*Workload)

func (w Workload) applyOptions(options ...workloadOption) Workload {
	for _, option := range options {
		option(&w)
	}
	return w
}

func withPersistentSessions(w *Workload)      { w.Persistent = true }
func withPayloadSize(size int) workloadOption { return func(w *Workload) { w.Payload = size } }
func withSubscribers(n int) workloadOption    { return func(w *Workload) { w.Subscribers = n } }
func withRate(rate int) workloadOption {
	return func(w *Workload) { w.Rate, w.Duration = rate, 10*time.Second }
}

// Workloads returns the standard workloads.
func Workloads() []Workload {
	return []Workload{
		newHoldWorkload("idle", 15_000, TCP),
		newHoldWorkload("idle-tls", 5_000, TLS),
		newHoldWorkload("idle-ws", 5_000, WebSocket),
		newHoldWorkload("asleep", 20_000, TCP).applyOptions(withPersistentSessions),
		newFlowWorkload("fanin-q0", MQTT, MQTT, 16, 64, 0),
		newFlowWorkload("fanout-q0", MQTT, MQTT, 1, 16, 0, withSubscribers(200)),
		newFlowWorkload("fanin-q1", MQTT, MQTT, 16, 16, 1),
		newFlowWorkload("session-q1", MQTT, MQTT, 64, 16, 1, withPersistentSessions),
		newFlowWorkload("fanin-16k", MQTT, MQTT, 4, 4, 0, withPayloadSize(16<<10)),
		newFlowWorkload("fleet", MQTT, MQTT, 5_000, 1, 1, withRate(5_000)),
		newFlowWorkload("bridge-q1", MQTT, AMQP, 64, 16, 1),
		newFlowWorkload("bridge-q0", MQTT, AMQP, 16, 64, 0),
		newFlowWorkload("bridge-fleet", MQTT, AMQP, 5_000, 1, 1, withRate(2_000)),
		newFlowWorkload("command-q1", AMQP, MQTT, 4, 128, 1),
		newFlowWorkload("amqp", AMQP, AMQP, 4, 256, 0),
		newFlowWorkload("amqp-confirm", AMQP, AMQP, 4, 256, 1),
		newFlowWorkload("backlog", MQTT, AMQP, 64, 16, 1, withPersistentSessions, withPayloadSize(256), func(w *Workload) { w.Engine, w.Count = Backlog, 1_000_000 }),
	}
}

// WideWorkloads returns the workloads that detect performance drops outside the standard set. Each
// enables one feature or sets one parameter to an extreme value.
func WideWorkloads() []Workload {
	var (
		properties   = func(w *Workload) { w.MQTTVersion, w.Properties = "5", true }
		overTLS      = func(w *Workload) { w.Transport = TLS }
		shared       = func(w *Workload) { w.Routing, w.Subscribers = Shared, 8 }
		pairs        = func(w *Workload) { w.Routing, w.Subscribers = Pairs, w.Publishers }
		retained     = func(w *Workload) { w.Retain, w.Topics = true, 1_000 }
		newTopics    = func(w *Workload) { w.Topics = maxTopics }
		wildcards    = func(w *Workload) { w.Wildcards = 100_000 }
		churn        = func(w *Workload) { w.Churn = 2_000 }
		login        = func(w *Workload) { w.Login = true }
		stopAndWait  = func(w *Workload) { w.Depth = 1 }
		reconnecting = func(w *Workload) { w.Depth, w.Reconnect = 1, true }
	)
	return []Workload{
		newFlowWorkload("properties", MQTT, MQTT, 16, 64, 0, properties),
		newFlowWorkload("qos2", MQTT, MQTT, 16, 16, 2),
		newFlowWorkload("qos2-session", MQTT, MQTT, 64, 16, 2, withPersistentSessions),
		newFlowWorkload("tls", MQTT, MQTT, 16, 64, 0, overTLS),
		newFlowWorkload("websocket", MQTT, MQTT, 16, 64, 0, func(w *Workload) { w.Transport = WebSocket }),
		newFlowWorkload("shared", MQTT, MQTT, 16, 16, 1, shared),
		newFlowWorkload("retained-q0", MQTT, MQTT, 16, 64, 0, retained),
		newFlowWorkload("retained-q1", MQTT, MQTT, 64, 16, 1, retained),
		newFlowWorkload("payload-0", MQTT, MQTT, 16, 64, 0, withPayloadSize(0)),
		newFlowWorkload("payload-1k", MQTT, MQTT, 16, 16, 0, withPayloadSize(1<<10)),
		newFlowWorkload("payload-64k", MQTT, MQTT, 4, 4, 1, withPayloadSize(64<<10)),
		newFlowWorkload("payload-1m", MQTT, MQTT, 4, 1, 1, withPayloadSize(1<<20)),
		newFlowWorkload("payload-16m", MQTT, MQTT, 1, 1, 1, withPayloadSize(16<<20), stopAndWait),
		newFlowWorkload("new-topics", MQTT, MQTT, 16, 64, 0, newTopics),
		newFlowWorkload("wildcards", MQTT, MQTT, 16, 64, 0, newTopics, wildcards),
		newFlowWorkload("churn", MQTT, MQTT, 16, 64, 0, churn),
		newFlowWorkload("rules", MQTT, MQTT, 16, 64, 0, newTopics, login),
		newFlowWorkload("pairs", MQTT, MQTT, 1_000, 4, 1, pairs),
		newFlowWorkload("fanout-10k", MQTT, MQTT, 1, 4, 0, withSubscribers(10_000)),
		newFlowWorkload("fanout-sessions", MQTT, MQTT, 1, 4, 1, withSubscribers(10_000), withPersistentSessions),
		newFlowWorkload("one-by-one", MQTT, MQTT, 1, 1, 1, stopAndWait),
		newFlowWorkload("one-by-one-session", MQTT, MQTT, 1, 1, 1, stopAndWait, withPersistentSessions),
		newFlowWorkload("wake", MQTT, MQTT, 64, 1, 1, reconnecting),
		newFlowWorkload("wake-login", MQTT, MQTT, 64, 1, 1, reconnecting, login),
		newFlowWorkload("wake-session", MQTT, MQTT, 64, 1, 1, reconnecting, withPersistentSessions),

		newFlowWorkload("bridge-properties", MQTT, AMQP, 64, 16, 1, properties),
		newFlowWorkload("bridge-wake", MQTT, AMQP, 64, 1, 1, reconnecting, withPersistentSessions),
		newFlowWorkload("amqp-tls", AMQP, AMQP, 4, 256, 0, overTLS),
		newFlowWorkload("amqp-shared", AMQP, AMQP, 4, 256, 1, shared),
		newFlowWorkload("amqp-0", AMQP, AMQP, 4, 256, 0, withPayloadSize(0)),
		newFlowWorkload("amqp-1k", AMQP, AMQP, 4, 64, 1, withPayloadSize(1<<10)),
		newFlowWorkload("amqp-64k", AMQP, AMQP, 4, 4, 1, withPayloadSize(64<<10)),
		newFlowWorkload("amqp-1m", AMQP, AMQP, 4, 1, 1, withPayloadSize(1<<20)),
		newFlowWorkload("amqp-16m", AMQP, AMQP, 1, 1, 1, withPayloadSize(16<<20), stopAndWait),
		newFlowWorkload("amqp-churn", AMQP, AMQP, 4, 256, 0, churn),
		newFlowWorkload("queues", AMQP, AMQP, 1_000, 4, 1, pairs),
		newFlowWorkload("queues-fanout", AMQP, AMQP, 1, 4, 1, withSubscribers(1_000)),
		newFlowWorkload("prefetch-1", AMQP, AMQP, 4, 16, 1, func(w *Workload) { w.Prefetch = 1 }),
		newFlowWorkload("amqp-one-by-one", AMQP, AMQP, 1, 1, 1, stopAndWait),
		newFlowWorkload("bindings", AMQP, AMQP, 4, 256, 0, newTopics, wildcards),
	}
}

// Groups returns the workload names of each group. The group wide is split into wide-mqtt and
// wide-amqp because they are compared with different brokers.
func Groups() map[string][]string {
	groups := map[string][]string{}
	for _, w := range Workloads() {
		groups["all"] = append(groups["all"], w.Name)
	}
	for _, w := range WideWorkloads() {
		for _, group := range []string{"wide", "wide-" + string(w.To)} {
			groups[group] = append(groups[group], w.Name)
		}
	}
	return groups
}

// FindWorkload returns a standard or a wide workload.
func FindWorkload(name string) (Workload, error) {
	all := append(Workloads(), WideWorkloads()...)
	i := slices.IndexFunc(all, func(w Workload) bool { return w.Name == name })
	if i < 0 {
		return Workload{}, fmt.Errorf("no workload is named %q", name)
	}
	return all[i], nil
}
