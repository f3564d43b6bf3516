package broker

import (
	"sync"

	"github.com/wrenmq/wrenmq/broker/queue"
	"github.com/wrenmq/wrenmq/internal/auth"
	"github.com/wrenmq/wrenmq/internal/fieldtable"
	"github.com/wrenmq/wrenmq/internal/message"
	"github.com/wrenmq/wrenmq/internal/store"
)

// maxCopiedBytes bounds Route.countCopiedBytes on amq.topic. All the copies are in
// memory at once, as one journal record.
const maxCopiedBytes = 64 << 20

// Destination is another protocol's side of amq.topic. It takes part in a publish by
// the same steps as the queues. An instance belongs to one Batch, and keeps its match
// from one call to the next.
type Destination interface {
	// Match finds the receivers of a message that has reached amq.topic. It reports
	// whether there are any, and whether they keep the message from the alternate
	// exchange. No lock of the virtual host is held.
	Match(*Route) (hasReceivers, isClaimed bool)
	// IsMatchCurrent reports whether the last match also holds for the route's new
	// message, which has the same publisher and the same topic or routing key.
	IsMatchCurrent(*Route) bool
	// HasLimits reports whether Admit can return false.
	HasLimits() bool
	// Admit reports whether all receivers have capacity for the message.
	Admit(*Route) bool
	// Push adds the message, the current one of tx, to the receivers, and returns false
	// if one rejects it. None may if the route IsAdmitted. Push may change the current
	// message of tx.
	Push(*Route, *store.Tx) bool
	// EndBatch flushes the deliveries since its last call, and drops the match.
	EndBatch()
}

// Route is one message on its way through the pipeline. It is part of a Batch.
type Route struct {
	batch   *Batch
	vhost   *VHost
	message *message.Message
	// sender is the user whose rights decide whether the message may enter amq.topic.
	sender *auth.User
	flags  queue.PushFlags
	// keys are the routing key and then those of CC and BCC.
	keys [][]byte

	matchResult
	cache routeCache

	isPreview, isAdmitted bool

	// Scratch memory of the match step.
	topicKey         []byte // the routing key of an MQTT topic
	pendingExchanges []*Exchange
	visitedExchanges map[*Exchange]struct{}
	bindings         []*binding
	searchedBuckets  map[*bucketEntry]struct{}
	bucketName       []byte
	wholeLevelKey    []byte

	hasMetadata bool
	metadata    message.Metadata
	buffer      message.Buffer
}

// matchResult is the result of the match step.
type matchResult struct {
	// entry is the exchange that counts the message, or nil.
	entry            *Exchange
	queues           []*Queue
	delayedExchanges []*Exchange
	replySinks       []ReplySink
	// deniedBindings are the matching bindings whose users may not read the message.
	deniedBindings []*binding
	// cycles are the queues that a dead letter would otherwise return to without end.
	cycles []*Queue

	// crossing restricts an MQTT topic with dots. It is CrossingAnyBinding for a
	// message that is routed by key.
	crossing auth.Crossing
	// isForbidden says that the sender's rights keep the message from a destination.
	// For a message that is routed by key, forbiddenKey is the cause.
	isForbidden      bool
	forbiddenKey     []byte
	exceedsCopyLimit bool

	hasLimits            bool // a destination has reject-publish
	reachesTopicExchange bool
	matchedTopicBinding  bool
	hasReceivers         bool // in the Destination
	isDirectReply        bool // which is never returned as unroutable
	dependsOnHeaders     bool
}

// VHost returns the virtual host that the message is published in.
func (r *Route) VHost() *VHost { return r.vhost }

// Message returns the message.
func (r *Route) Message() *message.Message { return r.message }

// Keys returns the routing key and those of CC and BCC, unless the message is routed
// by topic.
func (r *Route) Keys() [][]byte { return r.keys }

// IsAdmitted reports whether every destination has admitted the message.
func (r *Route) IsAdmitted() bool { return r.isAdmitted }

// LockUntilCommit locks lock, unless the transaction holds it already, and unlocks it
// after the commit. A Destination may use one such lock for each virtual host. It
// precedes all other locks of a publish.
func (r *Route) LockUntilCommit(lock sync.Locker) {
	if !r.isPreview && r.batch.commitLock == nil {
		lock.Lock()
		r.batch.commitLock = lock
	}
}

// reset starts the match step for m.
func (r *Route) reset(v *VHost, m *message.Message, sender *auth.User, flags queue.PushFlags) {
	r.vhost, r.message = v, m
	r.sender, r.flags = sender, flags
	r.keys, r.hasMetadata = r.keys[:0], false
	r.cache.begin(v)

	r.entry, r.crossing = nil, auth.CrossingAnyBinding
	r.queues, r.delayedExchanges = r.queues[:0], r.delayedExchanges[:0]
	r.replySinks, r.deniedBindings = r.replySinks[:0], r.deniedBindings[:0]
	r.cycles = r.cycles[:0]
	r.isForbidden, r.exceedsCopyLimit = false, false
	r.reachesTopicExchange, r.matchedTopicBinding = false, false
	r.hasReceivers, r.isDirectReply = false, false
	r.dependsOnHeaders, r.hasLimits = false, false
	if len(r.visitedExchanges) > 0 {
		clear(r.visitedExchanges)
	}
}

// release ends the route's batch, after which the match may be out of date.
func (r *Route) release() {
	r.vhost, r.message = nil, nil
	r.cache.isValid = false
}

// readMetadata returns the message's metadata, which it reads at most once.
func (r *Route) readMetadata() *message.Metadata {
	r.dependsOnHeaders = true
	if !r.hasMetadata {
		r.metadata = r.vhost.env.ReadMetadata(&r.buffer, r.message)
		r.hasMetadata = true
	}
	return &r.metadata
}

func (r *Route) readHeaders() fieldtable.Table { return r.readMetadata().Headers }

// readKeys collects the routing keys. It returns the name of a header that should
// be an array but is not.
func (r *Route) readKeys(routingKey []byte, headers fieldtable.Table) (malformedHeader string) {
	r.keys = append(r.keys, routingKey)
	for name, value := range headers.All() {
		if !message.IsCopyHeader(name) {
			continue
		}
		r.dependsOnHeaders = true
		keys, ok := value.Array()
		if !ok {
			malformedHeader = string(name)
			continue
		}
		for key := range keys.All() {
			if text, ok := key.Text(); ok {
				r.keys = append(r.keys, text)
			}
		}
		if string(name) == "BCC" {
			r.flags |= queue.HasBCC
		}
	}
	return malformedHeader
}

// countCopiedBytes returns the memory that the message can take beyond its own size:
// on the MQTT side each key of CC and BCC makes a copy.
func (r *Route) countCopiedBytes() int64 {
	return int64(max(len(r.keys)-1, 0)) * int64(len(r.message.Properties)+len(r.message.Payload))
}

// hasDestination reports whether the match step found any.
func (r *Route) hasDestination() bool {
	return len(r.queues)+len(r.delayedExchanges) > 0 || r.hasReceivers || r.isDirectReply
}

// isSilentLoss reports whether a message without a destination would leave no trace:
// its publisher gets an acknowledgement, and no other counter has it.
func (r *Route) isSilentLoss() bool {
	m := r.message
	return m.IsRoutedByTopic() && m.QoS > 0 && !m.Retain && len(r.deniedBindings) == 0 && !r.isForbidden && !message.IsSystem(m.Topic)
}
