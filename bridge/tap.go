package bridge

import (
	"slices"
	"sync"
	"sync/atomic"

	"github.com/wrenmq/wrenmq/bridge/convert"
	"github.com/wrenmq/wrenmq/internal/auth"
	"github.com/wrenmq/wrenmq/internal/message"
	"github.com/wrenmq/wrenmq/topictrie"
)

// TapOptions select the messages that a tap copies, and bound its buffer.
type TapOptions struct {
	// Filters are well formed, and not shared.
	Filters []string
	// User's read rights apply to each message.
	User *auth.User
	// The tap buffers up to MaxMessages, each with at most MaxPayload bytes of payload.
	MaxMessages, MaxPayload int
}

// maxTapBytes bounds the memory of a tap's buffered messages.
const maxTapBytes = 4 << 20

// Tap copies messages for the live feed. Unlike a subscriber it is not a destination,
// so it has no effect on any publisher. Messages that exceed its buffer are only
// counted.
type Tap struct {
	// Ready receives a value when Take may return messages.
	Ready chan struct{}

	options      TapOptions
	bridge       *Bridge
	isFull       atomic.Bool
	skippedCount atomic.Uint64

	mu            sync.Mutex
	buffered      []TappedMessage
	bufferedBytes int
}

// TappedMessage is a message in MQTT format. The caller of Take releases it.
type TappedMessage struct {
	*message.Shared
	// PayloadBytes is the length of the payload before truncation.
	PayloadBytes int
}

// tapSet holds a bridge's open taps. Publishers read the list without a lock.
type tapSet struct {
	mu   sync.Mutex
	list atomic.Pointer[[]*Tap] // nil while there are none
}

func (ts *tapSet) listTaps() []*Tap {
	if list := ts.list.Load(); list != nil {
		return *list
	}
	return nil
}

func (ts *tapSet) update(edit func([]*Tap) []*Tap) {
	ts.mu.Lock()
	defer ts.mu.Unlock()
	ts.list.Store(new(edit(slices.Clone(ts.listTaps()))))
}

// hasSystemFilter reports whether a tap has a filter under $SYS.
func (ts *tapSet) hasSystemFilter() bool {
	return slices.ContainsFunc(ts.listTaps(), func(t *Tap) bool {
		return slices.ContainsFunc(t.options.Filters, func(filter string) bool { return message.IsSystem([]byte(filter)) })
	})
}

// OpenTap starts copying messages, until the tap is closed.
func (b *Bridge) OpenTap(o TapOptions) *Tap {
	t := &Tap{Ready: make(chan struct{}, 1), options: o, bridge: b}
	b.taps.update(func(list []*Tap) []*Tap { return append(list, t) })
	for _, filter := range o.Filters {
		b.OnSubscribe([]byte(filter))
	}
	return t
}

// Close ends the tap.
func (t *Tap) Close() {
	t.bridge.taps.update(func(list []*Tap) []*Tap {
		return slices.DeleteFunc(list, func(other *Tap) bool { return other == t })
	})
}

// Take returns the buffered messages, and the number of later ones that were skipped
// because the buffer was full.
func (t *Tap) Take() (messages []TappedMessage, skippedCount uint64) {
	t.mu.Lock()
	defer t.mu.Unlock()
	messages = t.buffered
	t.buffered, t.bufferedBytes = nil, 0
	t.isFull.Store(false)
	return messages, t.skippedCount.Swap(0)
}

// copyToTaps offers m to each tap. A nil topic means that m has only a routing key.
func (d *destination) copyToTaps(taps []*Tap, m *message.Message, topic []byte) {
	for _, t := range taps {
		for _, filter := range t.options.Filters {
			var matches bool
			matchedTopic := topic
			if topic == nil {
				d.tapTopic, matches = topictrie.MQTT.AppendKeyTopic(d.tapTopic[:0], filter, m.Topic)
				matchedTopic = d.tapTopic
			} else {
				matches = topictrie.MQTT.Matches(filter, topic)
			}
			if matches {
				t.addMessage(m, matchedTopic)
				break
			}
		}
	}
}

func (t *Tap) mayRead(m *message.Message, topic []byte) bool {
	user, vhost := t.options.User, t.bridge.VHost.Name()
	if m.Format == message.AMQP {
		return user.CanBridgeTopic(auth.Read, vhost, "", message.UnsafeString(topic))
	}
	return user.MayAccessTopic(auth.Read, vhost, "", message.UnsafeString(topic))
}

func (t *Tap) addMessage(m *message.Message, topic []byte) {
	if !t.mayRead(m, topic) {
		return
	}
	if t.isFull.Load() {
		t.skippedCount.Add(1)
		return
	}
	truncated := *m
	if m.Format == message.AMQP {
		convert.ToMQTT(&truncated, m, topic, convert.ReadMQTTOptions(m, m.Topic), nil)
	}
	truncated.Payload = truncated.Payload[:min(len(truncated.Payload), t.options.MaxPayload)]
	copied := truncated.Share()

	t.mu.Lock()
	defer t.mu.Unlock()
	t.buffered, t.bufferedBytes = append(t.buffered, TappedMessage{copied, len(m.Payload)}), t.bufferedBytes+copied.MemoryBytes()
	t.isFull.Store(len(t.buffered) >= t.options.MaxMessages || t.bufferedBytes >= maxTapBytes)
	select {
	case t.Ready <- struct{}{}:
	default:
	}
}
