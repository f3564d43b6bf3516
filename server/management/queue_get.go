package management

import (
	"cmp"
	"fmt"
	"math"
	"sync"

	"github.com/wrenmq/wrenmq/bridge/convert"
	"github.com/wrenmq/wrenmq/broker"
	"github.com/wrenmq/wrenmq/broker/queue"
	"github.com/wrenmq/wrenmq/internal/message"
	"github.com/wrenmq/wrenmq/internal/store"
	"github.com/wrenmq/wrenmq/server/management/api"
)

// maxGetCount bounds the messages that one request holds unacknowledged.
const maxGetCount = 10_000

type getRequest struct {
	Count    api.Integer `json:"count"`
	AckMode  string      `json:"ackmode"`
	Encoding string      `json:"encoding"`
	Truncate api.Integer `json:"truncate"`
}

// getMessages removes messages from the queue only after it has flushed them to the caller.
func (c *requestContext) getMessages() error {
	request := getRequest{Count: 1, Encoding: "auto", Truncate: math.MaxInt32}
	if err := c.readJSON(&request); err != nil {
		return err
	}
	// A requeue uses queue.Release, which does not count towards the delivery limit.
	outcome, isValidAckMode := map[string]queue.Outcome{
		"ack_requeue_true": queue.Release, "reject_requeue_true": queue.Release,
		"ack_requeue_false": queue.Acknowledge, "reject_requeue_false": queue.Reject,
	}[request.AckMode]
	switch {
	case !isValidAckMode:
		return fmt.Errorf("ackmode must be ack_requeue_true, ack_requeue_false, reject_requeue_true or reject_requeue_false, not %.40q", request.AckMode)
	case request.Count < 0 || request.Count > maxGetCount:
		return fmt.Errorf("count must be from 0 to %d, not %d", maxGetCount, request.Count)
	case request.Truncate < 0:
		return fmt.Errorf("truncate must be at least 0, not %d", request.Truncate)
	case request.Encoding != "auto" && request.Encoding != "base64":
		return fmt.Errorf("encoding must be auto or base64, not %.40q", request.Encoding)
	}
	client := c.newBrokerClient()
	q, err := client.OpenQueue(c.params["queue"])
	if err != nil {
		return err
	}

	out := jsonArrayWriter{requestContext: c}
	var receipts []queue.Receipt
	for err == nil && len(receipts) < int(request.Count) {
		var fetched *fetchedMessage
		fetched, err = c.fetchMessage(q)
		if fetched == nil {
			break
		}
		receipts = append(receipts, fetched.receipt)
		err = out.writeItem(fetched.describe(&request))
		fetched.Release()
	}
	if err == nil && receipts != nil {
		err = cmp.Or(c.flush(), c.r.Context().Err())
	}
	if err != nil {
		client.Settle(receipts, queue.Release)
		return err
	}
	tx := client.Begin(new(broker.Batch))
	tx.Settle(receipts, outcome)
	if err := c.waitForSync(tx.Commit()); err != nil {
		return err
	}
	return out.close()
}

// fetchedMessage is a copy of an unacknowledged message from a queue.
type fetchedMessage struct {
	*message.Shared
	receipt        queue.Receipt
	redelivered    bool
	remainingCount int64
}

// fetchMessage returns the next message of q, or nil if q is empty.
func (c *requestContext) fetchMessage(q *broker.Queue) (fetched *fetchedMessage, err error) {
	var once sync.Once // runs either the queue's callback or the cancellation
	completed := make(store.Signal)
	err = q.Get(false, func(d *queue.Delivery) {
		once.Do(func() {
			if d != nil {
				fetched = &fetchedMessage{Shared: convert.RenderDelivery(d).Share(), redelivered: d.Redelivered, remainingCount: d.RemainingCount()}
				d.Take(&fetched.receipt)
			}
		})
		completed.Wake()
	})
	if err != nil {
		return nil, err
	}
	select {
	case <-completed:
	case <-c.r.Context().Done():
		once.Do(func() { err = errStopping })
	}
	return fetched, err
}

func (g *fetchedMessage) describe(request *getRequest) jsonObject {
	body := g.Payload[:min(int64(len(g.Payload)), int64(request.Truncate))]
	payload := api.TruncatedPayload(body, len(g.Payload))
	if request.Encoding == "base64" {
		payload = api.BinaryPayload(body)
	}
	return jsonObject{
		"exchange": string(g.Exchange), "routing_key": string(g.Topic), "redelivered": g.redelivered, "message_count": g.remainingCount,
		"properties": describeProperties(convert.DecodeProperties(&g.Message)),
		"payload":    payload.Text, "payload_encoding": payload.Encoding, "payload_bytes": len(g.Payload),
	}
}
