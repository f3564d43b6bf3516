package broker

import "github.com/wrenmq/wrenmq/broker/queue"

// OpenQueue returns a queue or stream that the client may consume from, get from or
// purge.
func (c *Client) OpenQueue(name string) (*Queue, error) {
	if err := c.CheckRead(name); err != nil {
		return nil, err
	}
	c.vhost.mu.RLock()
	defer c.vhost.mu.RUnlock()
	return c.findUsableQueue(name)
}

// Settle ends deliveries, which may be of different queues, and reorders receipts.
// Removals are synced with the next fsync, which Settle does not request.
func (*Client) Settle(receipts []queue.Receipt, outcome queue.Outcome) {
	queue.Settle(receipts, outcome, nil)
}
