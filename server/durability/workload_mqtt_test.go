package durability

import (
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"

	"github.com/wrenmq/wrenmq/internal/codec/mqttcodec"
)

// resumeSession connects to a session that must still exist.
func (r *brokerRun) resumeSession(id string) (*client, error) {
	c, err := connect(r.ctx, r.mqtt, persistentConnect(id))
	if err == nil && !c.isSessionPresent {
		err = newViolation("session %s is not present", id)
	}
	return c, err
}

// offlineStride selects the messages for an offline session, which pin their segments.
const offlineStride = 7

// publisher sends a sequence at one QoS, with a few messages in flight.
type publisher struct {
	sequence
	qos byte
	// received is the last number with a PUBREC.
	received int64
}

func (p *publisher) makeTopic(n int64) string {
	return fmt.Sprintf("%s/%t", p.name, n%offlineStride == 0)
}

// publish finishes what is in flight, and sends count more.
func (p *publisher) publish(r *brokerRun, random *rand.Rand, count int64) error {
	c, err := r.resumeSession(p.name)
	if err != nil {
		return err
	}
	next, last := p.acknowledged+1, p.sent.Load()+count
	for p.acknowledged < last {
		for window := 1 + random.Int64N(8); next <= last && (next <= p.acknowledged+window || next <= p.sent.Load()); next++ {
			if next <= p.received {
				c.send(&mqttcodec.Ack{Type: mqttcodec.PUBREL, PacketID: makePacketID(next)})
				continue
			}
			isResend := next <= p.sent.Load()
			m := newPublish(p.makeTopic(next), p.recordSend(next, 0), p.qos)
			m.PacketID, m.Dup = makePacketID(next), isResend
			c.send(m)
		}
		h, err := c.read()
		if err != nil {
			return err
		}
		ack, err := c.decodeAck(h)
		counter := &p.acknowledged
		if h.Type == mqttcodec.PUBREC {
			counter = &p.received
			c.send(&mqttcodec.Ack{Type: mqttcodec.PUBREL, PacketID: ack.PacketID})
		}
		if err != nil || ack.PacketID != makePacketID(*counter+1) || ack.Code.Failed() && h.Type != mqttcodec.PUBCOMP {
			return newViolation("%s: unexpected %+v after %d: %v", p.name, ack, *counter, err)
		}
		*counter++
	}
	return c.disconnect()
}

// makePacketID wraps early, so that a stale QoS 2 record would suppress a message.
func makePacketID(n int64) uint16 { return uint16(n%16) + 1 }

// subscriber has a session that receives a sequence at each QoS.
type subscriber struct {
	id       string
	checkers map[byte]*sequenceChecker
	received map[uint16]bool // QoS 2 packet ids that await their PUBREL
}

func (s *subscriber) isCaughtUp() bool {
	return s.checkers[1].isCaughtUp() && s.checkers[2].isCaughtUp()
}

func (s *subscriber) consume(r *brokerRun, done func() bool) error {
	c, err := r.resumeSession(s.id)
	for err == nil && !done() {
		err = s.handlePacket(c)
	}
	if err != nil {
		return fmt.Errorf("%s, at %d and %d: %w", s.id, s.checkers[1].highest, s.checkers[2].highest, err)
	}
	return c.disconnect()
}

func (s *subscriber) handlePacket(c *client) error {
	h, err := c.read()
	if err != nil {
		return err
	}
	if h.Type == mqttcodec.PUBREL {
		release, err := c.decodeAck(h)
		delete(s.received, release.PacketID)
		c.send(&mqttcodec.Ack{Type: mqttcodec.PUBCOMP, PacketID: release.PacketID})
		return err
	}
	p, err := c.decodePublish(h)
	if err != nil || p.QoS == 0 {
		return newViolation("unexpected %v: %v", h.Type, err)
	}
	reply := mqttcodec.Ack{Type: mqttcodec.PUBACK, PacketID: p.PacketID}
	if p.QoS == 1 || !s.received[p.PacketID] {
		_, err = s.checkers[p.QoS].checkPayload(p.Payload)
	}
	if p.QoS == 2 {
		reply.Type, s.received[p.PacketID] = mqttcodec.PUBREC, true
	}
	c.send(&reply)
	return err
}

// keyedState is keyed state that is changed one step at a time. A change that a cut
// interrupted may or may not have happened.
type keyedState struct{ confirmed, pending map[string]string }

// applyChange sets key to value by calling do. The empty value deletes.
func (v *keyedState) applyChange(key, value string, do func() error) error {
	v.pending = map[string]string{}
	maps.Copy(v.pending, v.confirmed)
	v.pending[key] = value
	if value == "" {
		delete(v.pending, key)
	}
	err := do()
	if err == nil {
		v.confirmed = v.pending
	}
	return err
}

func (v *keyedState) verify(description string, found map[string]string) error {
	if !maps.Equal(found, v.confirmed) && !maps.Equal(found, v.pending) {
		return newViolation("%s are %v, expected %v or %v", description, found, v.confirmed, v.pending)
	}
	v.confirmed, v.pending = found, found
	return nil
}

var keys = []string{"a", "b", "c", "d", "e"}

// editState changes retained values and its own subscriptions.
func (w *workload) editState(r *brokerRun, random *rand.Rand, count int64) error {
	c, err := r.resumeSession("editor")
	for ; err == nil && count > 0; count-- {
		key, value := keys[random.IntN(len(keys))], []string{"", fmt.Sprint(random.Int())}[random.IntN(2)]
		switch filter := "filter/" + key; {
		case random.IntN(2) == 0:
			err = w.retained.applyChange("retained/"+key, value, func() error { return c.publishRetained("retained/"+key, value) })
		case value != "":
			err = w.filters.applyChange(filter, "on", func() error { return c.subscribe(filter, 0) })
		default:
			err = w.filters.applyChange(filter, "", func() error {
				return c.sendAndExpect(&mqttcodec.Unsubscribe{PacketID: 1, Filters: [][]byte{[]byte(filter)}}, mqttcodec.UNSUBACK)
			})
		}
	}
	if err != nil {
		return err
	}
	return c.disconnect()
}

// collectMessages returns the messages before the one to the topic end.
func collectMessages(c *client, end string) (map[string]string, error) {
	found := map[string]string{}
	for {
		p, err := c.receive()
		if err != nil || string(p.Topic) == end {
			return found, errors.Join(err, c.disconnect())
		}
		found[string(p.Topic)] = string(p.Payload)
	}
}

func (w *workload) verifyEdits(r *brokerRun) error {
	c, err := r.resumeSession("editor")
	if err != nil {
		return err
	}
	if err := c.subscribe("end", 0); err != nil {
		return err
	}
	for _, key := range keys {
		c.send(newPublish("filter/"+key, "on", 0))
	}
	c.send(newPublish("end", "", 0))
	filters, err := collectMessages(c, "end")
	if err != nil {
		return err
	}
	if c, err = connect(r.ctx, r.mqtt, transientConnect("inspector")); err != nil {
		return err
	}
	if err := c.publishRetained("last", "of the retained values"); err != nil {
		return err
	}
	both := []mqttcodec.Subscription{{Filter: []byte("retained/#")}, {Filter: []byte("last")}}
	if err := c.sendAndExpect(&mqttcodec.Subscribe{PacketID: 1, Subscriptions: both}, mqttcodec.SUBACK); err != nil {
		return err
	}
	retained, err := collectMessages(c, "last")
	return errors.Join(err, w.filters.verify("subscriptions", filters), w.retained.verify("retained values", retained))
}
