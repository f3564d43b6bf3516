package queue

import "github.com/wrenmq/wrenmq/internal/monitor"

// itemMark is the per-message state that a queue keeps in store.Item.Mark. Its
// layout is part of the data format:
//
//	bits 0-2   markDelivered, markDeadLettered, markHasBCC
//	bits 3-5   removal reason
//	bits 6-30  delivery count
//	bit  31    markTopicWriteDenied
type itemMark uint32

const (
	markDelivered itemMark = 1 << iota
	markDeadLettered
	markHasBCC

	reasonShift                 = 3
	reasonMask         itemMark = 7 << reasonShift
	deliveryCountShift          = 6

	markTopicWriteDenied itemMark = 1 << 31
)

func (m itemMark) removalReason() removalReason { return removalReason(m & reasonMask >> reasonShift) }

func (m itemMark) withRemovalReason(reason removalReason) itemMark {
	return m&^reasonMask | itemMark(reason)<<reasonShift
}

// deliveryCount returns how often the message was returned to a quorum queue.
func (m itemMark) deliveryCount() int64 {
	return int64(m &^ markTopicWriteDenied >> deliveryCountShift)
}

// incrementDeliveryCount returns m with its delivery count raised by one. The count
// saturates, so that it cannot overflow into markTopicWriteDenied.
func (m itemMark) incrementDeliveryCount() itemMark {
	if next := m + 1<<deliveryCountShift; next&markTopicWriteDenied == m&markTopicWriteDenied {
		return next
	}
	return m
}

// removalReason says why a message is removed from its level without having been
// acknowledged. The values are part of the data format.
type removalReason uint8

const (
	reasonNone removalReason = iota
	reasonRejected
	reasonExpired
	reasonMaxLength
	reasonDeliveryLimit
	reasonDelayedRetry
)

// reasonLabels has the name of each reason in the x-death header and in the drop metrics.
var reasonLabels = [...]struct {
	deathReason string
	dropReason  monitor.DropReason
}{
	reasonRejected:      {"rejected", monitor.DropRejected},
	reasonExpired:       {"expired", monitor.DropExpired},
	reasonMaxLength:     {"maxlen", monitor.DropLimit},
	reasonDeliveryLimit: {"delivery_limit", monitor.DropDeliveryLimit},
}
