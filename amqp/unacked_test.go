package amqp

import (
	"slices"
	"testing"

	"pgregory.net/rapid"

	"github.com/wrenmq/wrenmq/broker/queue"
	"github.com/wrenmq/wrenmq/internal/must"
)

func TestUnackedListMatchesModel(t *testing.T) {
	b := startLoopbackBroker(t, Limits{})
	c := b.newClient()
	c.declareQueue("q", nil)
	c.publishToQueue("q", "m")
	c.countMessages("q")
	receipts := make(chan queue.Receipt, 1)
	must.Do(b.vhost().Queue("q").Get(false, func(d *queue.Delivery) {
		var r queue.Receipt
		d.Take(&r)
		receipts <- r
	}))
	receipt := receiveEvent(t, receipts)

	rapid.Check(t, func(t *rapid.T) {
		var u unackedList
		var tags []uint64
		var last uint64
		var staged []unackedDelivery // by a transaction
		t.Repeat(map[string]func(*rapid.T){
			"deliver": func(t *rapid.T) {
				last += rapid.Uint64Range(1, 2).Draw(t, "step")
				*u.add(last) = receipt
				tags = append(tags, last)
			},
			"settle": func(t *rapid.T) {
				tag, multiple := rapid.Uint64Range(0, last+1).Draw(t, "tag"), rapid.Bool().Draw(t, "multiple")
				deliveries, found := u.remove(nil, tag, multiple)
				if found != (slices.Contains(tags, tag) || tag == 0 && multiple) {
					t.Fatalf("found is %v", found)
				}
				if rapid.Bool().Draw(t, "stage") {
					staged = append(staged, deliveries...)
				}
				if found {
					tags = slices.DeleteFunc(tags, func(existing uint64) bool { return existing == tag || multiple && (existing < tag || tag == 0) })
				}
			},
			"rollback": func(*rapid.T) {
				u.restore(staged)
				for _, d := range staged {
					tags = append(tags, d.tag)
				}
				slices.Sort(tags)
				staged = nil
			},
			"": func(t *rapid.T) {
				var actual []uint64
				for d := range u.all() {
					actual = append(actual, d.tag)
				}
				if !slices.Equal(actual, tags) || u.count != len(tags) {
					t.Fatalf("actual %v (%d), expected %v", actual, u.count, tags)
				}
			},
		})
	})
}
