package amqp

import (
	"unsafe"

	"github.com/wrenmq/wrenmq/broker"
	"github.com/wrenmq/wrenmq/broker/queue"
	"github.com/wrenmq/wrenmq/internal/codec/amqpcodec"
	"github.com/wrenmq/wrenmq/internal/message"
)

// transaction holds the publishes and settlements that are staged until tx.commit.
type transaction struct {
	publishes     []publishRequest
	reservedBytes int
	// settlements is indexed by queue.Outcome.
	settlements [queue.Fail + 1][]unackedDelivery
}

// stagedPublishOverhead is the memory of a staged publish beyond its content, including
// the message that the commit allocates.
const stagedPublishOverhead = int(unsafe.Sizeof(publishRequest{}) + unsafe.Sizeof(message.Message{}))

var errNoTransaction = amqpcodec.Errorf(amqpcodec.PreconditionFailed, "channel is not transactional")

func (ch *channel) handleTxSelect() error {
	if ch.isConfirmMode {
		return amqpcodec.Errorf(amqpcodec.PreconditionFailed, "cannot switch from confirm to tx mode")
	}
	if ch.transaction == nil {
		ch.withLock(func() { ch.transaction = new(transaction) })
	}
	ch.replyInOrder(false, &amqpcodec.TxSelectOk{})
	return nil
}

func (ch *channel) previewPublish(p *publishRequest) (broker.Preview, error) {
	b := ch.conn.batch
	options := ch.fillMessage(&b.message, p)
	return ch.conn.client.Preview(&b.publishes, &b.message, options)
}

func (ch *channel) stagePublish(p *publishRequest) error {
	preview, err := ch.previewPublish(p)
	if err != nil {
		return err
	}
	copiedBytes := min(preview.CopiedBytes, int64(ch.conn.limits.MaxPendingBytes))
	t, cost := ch.transaction, p.size()+int(copiedBytes)+stagedPublishOverhead
	if err := ch.conn.reservePendingBytes(cost); err != nil {
		return err
	}
	t.publishes, t.reservedBytes = append(t.publishes, p.clone()), t.reservedBytes+cost
	return nil
}

// takeTransaction resets the transaction and returns its previous contents.
func (ch *channel) takeTransaction() transaction {
	t := *ch.transaction
	*ch.transaction = transaction{}
	ch.conn.addPendingBytes(-t.reservedBytes)
	return t
}

// handleTxCommit writes the publishes and settlements as one journal record.
func (ch *channel) handleTxCommit() error {
	if ch.transaction == nil {
		return errNoTransaction
	}
	c := ch.conn
	// A publish that is no longer permitted fails the commit before any change is made.
	for i := range ch.transaction.publishes {
		if _, err := ch.previewPublish(&ch.transaction.publishes[i]); err != nil {
			return err
		}
	}
	tx := c.client.Begin(&c.batch.publishes)
	var failure error
	t := ch.takeTransaction()
	messages := make([]message.Message, len(t.publishes))
	for i := range t.publishes {
		p, m := &t.publishes[i], &messages[i]
		outcome, err := tx.Publish(m, ch.fillMessage(m, p))
		if err == nil {
			ch.finishPublish(m, outcome, p.Mandatory)
		}
		if err != nil || outcome == broker.Rejected {
			failure = amqpcodec.Errorf(amqpcodec.PreconditionFailed, "partial tx completion")
		}
	}
	for outcome, deliveries := range t.settlements {
		c.batch.addSettlements(ch, queue.Outcome(outcome), deliveries)
		c.batch.flushSettlementsTo(&tx)
	}
	position := tx.Commit()
	if failure != nil {
		return failure
	}
	ch.replyAfterSync(position, false, &amqpcodec.TxCommitOk{})
	return nil
}

func (ch *channel) handleTxRollback() error {
	if ch.transaction == nil {
		return errNoTransaction
	}
	ch.discardTransaction()
	ch.replyInOrder(false, &amqpcodec.TxRollbackOk{})
	return nil
}

// discardTransaction drops the staged publishes, if any, and returns the staged
// settlements to the unacknowledged list.
func (ch *channel) discardTransaction() {
	if ch.transaction != nil {
		for _, deliveries := range ch.takeTransaction().settlements {
			ch.withLock(func() { ch.unacked.restore(deliveries) })
		}
	}
}
