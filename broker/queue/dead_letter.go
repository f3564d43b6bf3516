package queue

import (
	"time"

	"github.com/wrenmq/wrenmq/internal/clock"
	"github.com/wrenmq/wrenmq/internal/fieldtable"
	"github.com/wrenmq/wrenmq/internal/message"
)

const deathHeader = "x-death"

var (
	firstDeathHeaders = [...]string{"x-first-death-reason", "x-first-death-queue", "x-first-death-exchange"}
	lastDeathHeaders  = [...]string{"x-last-death-reason", "x-last-death-queue", "x-last-death-exchange"}
)

// buildDeadLetter returns m as it is published to the dead-letter exchange: with the same
// properties and payload, and with its history in annotations.
func (q *Queue) buildDeadLetter(w *workspace, s *Settings, m *message.Message, mark itemMark, now clock.Time) *message.Message {
	metadata, reason := q.env.ReadMetadata(&w.buffer, m), reasonLabels[mark.removalReason()].deathReason
	// An x-death header that a client published is replaced, not extended.
	isFirstDeath := mark&markDeadLettered == 0
	var history fieldtable.Array
	replaced := append([]string{deathHeader}, lastDeathHeaders[:]...)
	if isFirstDeath {
		replaced = append(replaced, firstDeathHeaders[:]...)
	} else {
		history = getDeathHistory(metadata.Headers)
	}
	if s.HasDeadLetterKey {
		replaced = append(replaced, message.AnnotationRoutingKey, "CC", "BCC")
	}

	annotations := m.AppendAnnotations(w.annotations[:0], replaced...)
	annotations = annotations.Append(deathHeader, fieldtable.ArrayValue(q.recordDeath(history, &metadata, reason)))
	summary := [...]fieldtable.Value{fieldtable.StringValue(reason), fieldtable.StringValue(q.Name), fieldtable.StringValue(metadata.Exchange)}
	for i, value := range summary {
		if isFirstDeath {
			annotations = annotations.Append(firstDeathHeaders[i], value)
		}
		annotations = annotations.Append(lastDeathHeaders[i], value)
	}
	if s.HasDeadLetterKey {
		annotations = annotations.Append(message.AnnotationRoutingKey, fieldtable.StringValue(s.DeadLetterKey)).
			Append("CC", fieldtable.VoidValue()).
			Append("BCC", fieldtable.VoidValue())
	}
	w.annotations = annotations

	w.deadLetter = *m
	deadLetter := &w.deadLetter
	deadLetter.Exchange, deadLetter.Annotations = []byte(s.DeadLetterExchange), annotations
	deadLetter.Arrived, deadLetter.Timestamp = now, time.Now().Unix()
	deadLetter.Expires = 0
	return deadLetter
}

// recordDeath returns the x-death history with the entry for this queue and reason
// first. If history has that entry, its count is incremented.
func (q *Queue) recordDeath(history fieldtable.Array, metadata *message.Metadata, reason string) fieldtable.Array {
	var record fieldtable.Table
	var others fieldtable.Array
	for v := range history.All() {
		if old, _ := v.Table(); hasTextField(old, "queue", q.Name) && hasTextField(old, "reason", reason) {
			field, _ := old.Get("count")
			count, _ := field.Int()
			record = record.Append("count", fieldtable.IntValue(count+1)).AppendWithout(old, "count")
		} else {
			others = others.Append(v)
		}
	}
	if record == nil {
		cc, _ := metadata.Headers.Get("CC")
		ccKeys, _ := cc.Array()
		keys := append(fieldtable.Array(nil).Append(fieldtable.StringValue(metadata.RoutingKey)), ccKeys...)
		record = record.Append("count", fieldtable.IntValue(1)).
			Append("reason", fieldtable.StringValue(reason)).
			Append("queue", fieldtable.StringValue(q.Name)).
			Append("time", fieldtable.TimestampValue(time.Now().Unix())).
			Append("exchange", fieldtable.StringValue(metadata.Exchange)).
			Append("routing-keys", fieldtable.ArrayValue(keys))
		if metadata.Expiration != nil {
			record = record.Append("original-expiration", fieldtable.StringValue(metadata.Expiration))
		}
	}
	return append(fieldtable.Array(nil).Append(fieldtable.TableValue(record)), others...)
}

func getDeathHistory(headers fieldtable.Table) fieldtable.Array {
	v, _ := headers.Get(deathHeader)
	history, _ := v.Array()
	return history
}

func hasTextField(t fieldtable.Table, key, expected string) bool {
	v, _ := t.Get(key)
	text, ok := v.Text()
	return ok && string(text) == expected
}

// IsDeadLetterCycle reports whether a dead letter with these headers was dead-lettered by this
// queue before, with no rejection by a consumer since. Routing it here again would
// loop forever.
func (s *Spec) IsDeadLetterCycle(headers fieldtable.Table) bool {
	for v := range getDeathHistory(headers).All() {
		record, _ := v.Table()
		if hasTextField(record, "reason", reasonLabels[reasonRejected].deathReason) {
			return false
		}
		if hasTextField(record, "queue", s.Name) {
			return true
		}
	}
	return false
}
