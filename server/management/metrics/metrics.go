// Package metrics serves the broker's counters to Prometheus, and answers
// liveness and readiness probes. It keeps no counter of its own: each scrape
// reads the management API's summary.
package metrics

import (
	"fmt"
	"net/http"
	"slices"
	"sync"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/wrenmq/wrenmq/server/management"
	"github.com/wrenmq/wrenmq/server/management/api"
)

// Handler serves /metrics, /healthz and /readyz.
func Handler(source *management.API) http.Handler {
	getScrapeHandler := sync.OnceValue(func() http.Handler {
		registry := prometheus.NewRegistry()
		registry.MustRegister(collector{source})
		// The default registry has the Go runtime's and the process's metrics. A
		// compressor would take more memory than all the rest of a scrape.
		return promhttp.HandlerFor(prometheus.Gatherers{registry, prometheus.DefaultGatherer},
			promhttp.HandlerOpts{DisableCompression: true, MaxRequestsInFlight: 4})
	})
	mux := http.NewServeMux()
	mux.HandleFunc("GET /metrics", func(w http.ResponseWriter, r *http.Request) { getScrapeHandler().ServeHTTP(w, r) })
	mux.HandleFunc("GET /healthz", func(w http.ResponseWriter, _ *http.Request) { fmt.Fprintln(w, "ok") })
	mux.HandleFunc("GET /readyz", func(w http.ResponseWriter, _ *http.Request) {
		if err := source.Ready(); err != nil {
			http.Error(w, err.Error(), http.StatusServiceUnavailable)
			return
		}
		fmt.Fprintln(w, "ok")
	})
	return mux
}

type collector struct{ source *management.API }

// Describe sends nothing, which makes the collector unchecked. Each metric is then
// declared only in Collect.
func (collector) Describe(chan<- *prometheus.Desc) {}

// metricWriter receives the metrics of one scrape. A labels argument alternates names and values.
type metricWriter chan<- prometheus.Metric

func newDesc(name, help string, labels ...string) *prometheus.Desc {
	constLabels := prometheus.Labels{}
	for pair := range slices.Chunk(labels, 2) {
		constLabels[pair[0]] = pair[1]
	}
	return prometheus.NewDesc("wrenmq_"+name, help, nil, constLabels)
}

func (s metricWriter) writeGauge(name, help string, value int64, labels ...string) {
	s <- prometheus.MustNewConstMetric(newDesc(name, help, labels...), prometheus.GaugeValue, float64(value))
}

func (s metricWriter) writeBoolGauge(name, help string, set bool, labels ...string) {
	s.writeGauge(name, help, map[bool]int64{true: 1}[set], labels...)
}

func (s metricWriter) writeCounter(name, help string, value uint64, labels ...string) {
	s <- prometheus.MustNewConstMetric(newDesc(name, help, labels...), prometheus.CounterValue, float64(value))
}

func (c collector) Collect(ch chan<- prometheus.Metric) {
	summary, out := c.source.Summary(), metricWriter(ch)
	out.writeGauge("build_info", "Always 1, with the broker's version.", 1, "version", summary.Version)
	out.writeBoolGauge("setup_mode", "Whether the broker is in setup mode, which ends with the first user.", summary.SetupMode)
	if !summary.CertificateExpires.IsZero() {
		out.writeGauge("certificate_expiry_timestamp_seconds", "When the first of the server's certificates expires.", summary.CertificateExpires.Unix())
	}

	for protocol, t := range map[string]api.Traffic{"mqtt": summary.MQTT, "amqp": summary.AMQP} {
		out.writeGauge("connections", "Clients that are logged in.", int64(t.Connections), "protocol", protocol)
		out.writeCounter("connections_opened_total", "Successful logins.", t.Opened, "protocol", protocol)
		out.writeCounter("messages_received_total", "Messages from publishers.", t.Received, "protocol", protocol)
		out.writeCounter("messages_sent_total", "Messages to subscribers and consumers.", t.Sent, "protocol", protocol)
		out.writeCounter("payload_received_bytes_total", "Payload bytes from publishers.", t.ReceivedBytes, "protocol", protocol)
		out.writeCounter("payload_sent_bytes_total", "Payload bytes to subscribers and consumers.", t.SentBytes, "protocol", protocol)
	}
	for reason, n := range summary.Drops {
		out.writeCounter("messages_dropped_total", "Messages that were dropped, by reason.", n, "reason", reason)
	}
	out.writeCounter("headers_dropped_total", "AMQP deliveries whose headers were truncated to fit frame_max.", summary.HeadersDropped)
	for kind, n := range summary.Refusals {
		out.writeCounter("refusals_total", "Logins and requests that were refused.", n, "kind", kind)
	}

	out.writeGauge("sessions", "MQTT sessions, connected or not.", int64(summary.Sessions))
	out.writeGauge("subscriptions", "MQTT subscriptions, with each shared one counted once.", int64(summary.Subscriptions))
	out.writeGauge("retained_messages", "Topics with a retained message.", int64(summary.Retained))
	out.writeGauge("queues", "AMQP queues.", int64(summary.Queues))
	out.writeGauge("consumers", "AMQP consumers.", int64(summary.Consumers))
	for protocol, b := range map[string]api.Backlog{"mqtt": summary.SessionBacklog, "amqp": summary.QueueBacklog} {
		out.writeGauge("backlog_messages", "Queued messages.", b.Messages, "protocol", protocol)
		out.writeGauge("backlog_bytes", "Payload bytes of queued messages.", b.Bytes, "protocol", protocol)
		out.writeGauge("unacknowledged_messages", "Delivered messages that are not yet acknowledged.", b.Unacknowledged, "protocol", protocol)
	}

	for _, u := range summary.Uplinks {
		out.writeUplink(u)
	}

	for _, name := range api.AlarmNames {
		out.writeBoolGauge("alarm", "Whether this alarm is active and blocks publishers.", slices.Contains(summary.Alarms, name), "alarm", name)
	}
	out.writeGauge("memory_limit_bytes", "The memory that the process may use, or 0 for no limit.", summary.Memory.Limit)
	if summary.Disk.Error == "" {
		out.writeGauge("disk_used_bytes", "The size of the data directory.", summary.Disk.Used)
		out.writeGauge("disk_spare_bytes", "Bytes that can be written before the disk alarm blocks publishers.", summary.Disk.Spare)
	}
	out.writeGauge("store_damage", "Cases of corruption detected in the data directory.", int64(len(summary.Damage)))
	out.writeCounter("store_lost_messages_total", "Stored messages that could not be read back.", summary.Disk.LostMessages)
	out <- prometheus.MustNewConstSummary(
		newDesc("journal_sync_duration_seconds", "The time to write and fsync one group commit."), summary.Disk.Writes, summary.Disk.WriteSeconds, nil)
}
