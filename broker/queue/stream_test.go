package queue

import (
	"testing"

	"github.com/wrenmq/wrenmq/internal/must"
	"github.com/wrenmq/wrenmq/internal/store"
)

// copyingSink is a Sink that takes each delivery and sends a copy of it to a channel.
type copyingSink chan Delivery

func (copyingSink) Subscribed() {}
func (copyingSink) Cancelled()  {}
func (copyingSink) Ready() bool { return true }

func (s copyingSink) Offer(d *Delivery) {
	s <- *d
	// Leave in the pooled workspace what a quorum queue's redelivery leaves.
	d.DeliveryCount, d.HasBCC = 3, true
	d.Take(new(Receipt))
}

func TestStreamDeliveryHasNoStateFromEarlierDelivery(t *testing.T) {
	const messageCount = 10
	env := openEnv(t.TempDir())
	defer env.shutdown(t)
	stream := New(env, nil, NewID(env.Store), newDurableSpec(fields{"x-queue-type": "stream"}), nil)
	stream.Start()
	sink := make(copyingSink, messageCount)
	must.Get(stream.Consume(Subscription{Prefetch: messageCount}, sink))
	commitChanges(env.Store, func(tx *store.Tx) {
		for number := range messageCount {
			m := newNumberedMessage(number, 0)
			tx.Publish(m)
			stream.Push(tx, m, 0)
		}
	})
	for offset := range int64(messageCount) {
		delivery := must.Receive(t, sink)
		must.Equal(t, delivery.StreamOffset, offset)
		must.Equal(t, delivery.DeliveryCount, 0)
		must.Equal(t, delivery.HasBCC, false)
	}
}
