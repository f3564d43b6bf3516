package bridge

import (
	"strconv"
	"sync"
	"time"

	"github.com/wrenmq/wrenmq/internal/clock"
	"github.com/wrenmq/wrenmq/internal/message"
	"github.com/wrenmq/wrenmq/internal/monitor"
)

const (
	// statusInterval is Mosquitto's default sys_interval.
	statusInterval = 10 * time.Second
	// statusDelay lets the SUBACK be sent first, and limits the rate that subscribers can trigger.
	statusDelay = 200 * time.Millisecond
)

// statusPublisher publishes the broker's counters under Mosquitto's names.
type statusPublisher struct {
	bridge *Bridge

	mu            sync.Mutex
	timer         clock.Timer
	nextPublishAt clock.Time
}

// OnSubscribe schedules the publication of the counters, if a new filter is under $SYS.
func (b *Bridge) OnSubscribe(filter []byte) {
	if message.IsSystem(filter) {
		b.status.scheduleWithin(statusDelay)
	}
}

func (s *statusPublisher) scheduleWithin(within time.Duration) {
	scheduler := s.bridge.registry.Scheduler
	s.mu.Lock()
	defer s.mu.Unlock()
	if at := scheduler.Now().Add(within); s.nextPublishAt == 0 || at < s.nextPublishAt {
		s.nextPublishAt = at
		scheduler.Set(&s.timer, at, s)
	}
}

func (s *statusPublisher) Timeout(now clock.Time) {
	s.mu.Lock()
	s.nextPublishAt = 0
	s.mu.Unlock()
	if s.bridge.VHost.IsDeleted() {
		return
	}
	s.scheduleWithin(statusInterval)
	if s.bridge.hasSystemReceivers() {
		s.publishCounters(now)
	}
}

func (s *statusPublisher) publishCounters(now clock.Time) {
	b, r := s.bridge, s.bridge.registry
	publishText := func(name, value string) {
		b.publishSystem(&message.Message{Arrived: now, Topic: []byte("$SYS/broker/" + name), Payload: []byte(value)})
	}
	publishNumber := func(name string, n uint64) { publishText(name, strconv.FormatUint(n, 10)) }

	counts, traffic := b.Sessions.Count(), &r.Monitor.MQTT
	var dropped uint64
	for reason, n := range r.Monitor.Drops() {
		if reason != monitor.DropUnroutable { // Mosquitto does not count those as dropped
			dropped += n
		}
	}
	received, sent := traffic.Received.Load(), traffic.Sent.Load()
	receivedBytes, sentBytes := traffic.ReceivedBytes.Load(), traffic.SentBytes.Load()

	publishText("version", "WrenMQ version "+r.Version)
	publishText("uptime", strconv.Itoa(int(now.Sub(r.startTime).Seconds()))+" seconds")
	publishNumber("clients/total", uint64(counts.Sessions))
	publishNumber("clients/connected", uint64(counts.Connected))
	publishNumber("clients/disconnected", uint64(max(counts.Sessions-counts.Connected, 0)))
	publishNumber("subscriptions/count", uint64(counts.Subscriptions))
	publishNumber("retained messages/count", uint64(b.Retained.Len()))
	publishNumber("messages/received", received)
	publishNumber("messages/sent", sent)
	publishNumber("bytes/received", receivedBytes)
	publishNumber("bytes/sent", sentBytes)
	publishNumber("publish/messages/received", received)
	publishNumber("publish/messages/sent", sent)
	publishNumber("publish/messages/dropped", dropped)
	publishNumber("publish/bytes/received", receivedBytes)
	publishNumber("publish/bytes/sent", sentBytes)
}
