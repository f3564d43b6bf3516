package management

import (
	"runtime/metrics"
	"time"

	"github.com/wrenmq/wrenmq/broker"
	"github.com/wrenmq/wrenmq/internal/monitor"
	"github.com/wrenmq/wrenmq/internal/store"
	"github.com/wrenmq/wrenmq/server/management/api"
	"github.com/wrenmq/wrenmq/session"
)

func describeDamage(stats store.Stats) []api.Damage {
	found := make([]api.Damage, len(stats.Damage))
	for i, d := range stats.Damage {
		found[i] = api.Damage(d)
	}
	return found
}

func (a *API) activeAlarms() (raised api.Names) {
	alarms := a.Store.Alarms()
	for bit, name := range api.AlarmNames {
		if alarms&(store.AlarmDisk<<bit) != 0 {
			raised = append(raised, name)
		}
	}
	return raised
}

// Summary returns the current counters. Only the session backlog may be cached; see
// backlogCacheThreshold.
func (a *API) Summary() api.Summary {
	stats := a.Store.Stats()
	s := api.Summary{
		Version: a.Version, UptimeSeconds: time.Since(a.startTime).Seconds(), SetupMode: a.Users.SetupMode(),
		CertificateExpires: a.CertificateExpiry(),
		MQTT:               describeTraffic(&a.Monitor.MQTT), AMQP: describeTraffic(&a.Monitor.AMQP), Contents: a.countContents(),
		Drops: map[string]uint64{}, Refusals: map[string]uint64{},
		Memory: a.readMemoryUsage(), Disk: a.readDiskUsage(stats), Alarms: a.activeAlarms(), Damage: describeDamage(stats),
		Uplinks:          a.Uplinks.Statuses(),
		UnroutableTopics: a.Monitor.UnroutableTopics(), HeadersDropped: a.Monitor.HeadersDropped.Load(),
	}
	for _, l := range a.Listeners() {
		s.Listeners = append(s.Listeners, api.Listener{Protocol: string(l.Protocol), Address: l.Address, TLS: l.TLS})
	}
	for reason, n := range a.Monitor.Drops() {
		s.Drops[reason.String()] = n
	}
	_, refusals := a.Monitor.Refusals()
	for _, kind := range []monitor.RefusalKind{monitor.RefusedLogin, monitor.RefusedPermission, monitor.RefusedProtocol, monitor.RefusedLimit} {
		s.Refusals[string(kind)] = refusals[kind]
	}
	return s
}

func describeTraffic(t *monitor.Traffic) api.Traffic {
	closed := t.Closed.Load() // loaded first, so that it cannot exceed opened
	opened := t.Opened.Load()
	return api.Traffic{
		Connections: opened - closed, Opened: opened, Received: t.Received.Load(),
		Sent: t.Sent.Load(), ReceivedBytes: t.ReceivedBytes.Load(), SentBytes: t.SentBytes.Load(),
	}
}

// countAMQPContents omits the MQTT fields, whose cost grows with the session count.
func countAMQPContents(vhosts []*broker.VHost) (c api.Contents) {
	for _, v := range vhosts {
		for _, x := range v.Exchanges() {
			c.Exchanges++
			c.QueueBacklog.Messages += x.Stats().Delayed
		}
		for _, q := range v.Queues() {
			stats := q.Stats()
			c.Queues++
			c.Consumers += stats.Consumers
			c.QueueBacklog.Add(stats.Ready+stats.Delayed, stats.ReadyBytes, stats.Unacknowledged)
		}
	}
	return c
}

func (a *API) countContents() api.Contents {
	vhosts := a.Broker.ListVHosts()
	c := countAMQPContents(vhosts)
	var registries []*session.Registry
	for _, v := range vhosts {
		if b := a.MQTT.Get(v.Name()); b != nil {
			counts := b.Sessions.Count()
			c.Sessions += counts.Sessions
			c.Subscriptions += counts.Subscriptions
			c.Retained += b.Retained.Len()
			registries = append(registries, b.Sessions)
		}
	}
	c.SessionBacklog = a.sessionBacklogCache.getOrCompute(c.Sessions, func() api.Backlog { return sumBacklogs(registries) })
	return c
}

func (a *API) readMemoryUsage() api.Memory {
	samples := []metrics.Sample{{Name: "/memory/classes/total:bytes"}, {Name: "/memory/classes/heap/released:bytes"}}
	metrics.Read(samples)
	return api.Memory{
		Used:  int64(samples[0].Value.Uint64() - samples[1].Value.Uint64()),
		Limit: a.MemoryLimit,
	}
}

func (a *API) readDiskUsage(stats store.Stats) api.Disk {
	usage, err := a.Store.DiskUsage()
	d := api.Disk{
		Used: usage.Used, Capacity: usage.Capacity, Spare: max(usage.BytesUntilAlarm, 0),
		Writes: stats.Writes, WriteSeconds: stats.WriteTime.Seconds(), LostMessages: stats.LostMessages,
	}
	if err != nil {
		d.Error = err.Error()
	}
	return d
}
