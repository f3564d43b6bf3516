package broker

import (
	"crypto/rand"

	"github.com/wrenmq/wrenmq/internal/message"
)

const replyPrefix = message.DirectReplyTo + "."

// ReplySink takes direct replies. It is called on any goroutine with no lock
// held, also shortly after its address has closed.
type ReplySink interface {
	// Reply must not deliver the BCC header of m.
	Reply(m *message.Message)
}

// OpenReplyAddress returns a new routing key that leads from the default
// exchange to sink.
func (v *VHost) OpenReplyAddress(sink ReplySink) string {
	address := replyPrefix + rand.Text()
	v.mu.Lock()
	defer v.mu.Unlock()
	v.replySinks[address] = sink
	return address
}

// CloseReplyAddress unregisters an address.
func (v *VHost) CloseReplyAddress(address string) {
	v.mu.Lock()
	defer v.mu.Unlock()
	delete(v.replySinks, address)
}

// HasReplyAddress reports whether a requester still waits at an address.
func (v *VHost) HasReplyAddress(address string) bool {
	v.mu.RLock()
	defer v.mu.RUnlock()
	return v.replySinks[address] != nil
}
