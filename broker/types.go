package broker

import (
	"github.com/wrenmq/wrenmq/broker/queue"
	"github.com/wrenmq/wrenmq/internal/store"
)

// Types of the packages below, so that a front end needs to import only this one.
type (
	// Position is a position in the journal. Zero needs no fsync.
	Position = store.Position
	// Tx collects the changes of one journal record.
	Tx = store.Tx
	// Error is a refused operation.
	Error = queue.Error
)
