package session

import (
	"cmp"
	"fmt"
	"net/netip"
	"unique"

	"github.com/wrenmq/wrenmq/internal/auth"
	"github.com/wrenmq/wrenmq/internal/clock"
	"github.com/wrenmq/wrenmq/internal/hashtable"
	"github.com/wrenmq/wrenmq/internal/store"
	"github.com/wrenmq/wrenmq/internal/transport"
	"github.com/wrenmq/wrenmq/internal/varint"
	"github.com/wrenmq/wrenmq/retained"
)

// The owner of a session, will or group record is the virtual host, and its
// item the session's or group's id. The owner of the others is the session.
// Readers ignore trailing bytes, so a later version can append fields.

func (s *Session) sessionKey() store.Key {
	return store.Key{Kind: store.KindSession, Owner: s.registry.ID, Item: uint64(s.id)}
}

func (s *Session) willKey() store.Key {
	return store.Key{Kind: store.KindWill, Owner: s.registry.ID, Item: uint64(s.id)}
}

func (g *group) recordKey() store.Key {
	return store.Key{Kind: store.KindSharedGroup, Owner: g.registry.ID, Item: uint64(g.id)}
}

func (s *Session) subscriptionKey(filter string) store.Key {
	return store.Key{Kind: store.KindSubscription, Owner: s.id, Item: store.HashName([]byte(filter))}
}

func packetKey(kind store.Kind, session store.ID, packetID uint16) store.Key {
	return store.Key{Kind: kind, Owner: session, Item: uint64(packetID)}
}

func (s *Session) appendIdentity(dst []byte) []byte {
	return varint.Append(varint.AppendBytes(dst, s.clientID), uint64(s.user.ID()))
}

func (s *Session) saveSession() store.Position {
	record := varint.Append(s.appendIdentity(nil), uint64(s.expirySeconds))
	if a := s.offline; a != nil {
		address, _ := a.lastAddress().MarshalBinary() // it cannot fail
		record = varint.AppendBytes(varint.AppendBytes(varint.Append(record, uint64(a.since)), a.reason.Value()), address)
	} else {
		// The offline fields are empty but present, so that a later version can append to them.
		record = varint.Append(record, 0, 0, 0)
	}
	return s.registry.Store.Set(s.sessionKey(), record)
}

func (s *Session) saveSubscription(sub *subscription) store.Position {
	record := varint.Append(varint.AppendBytes(nil, sub.filter), uint64(sub.id), uint64(sub.qos), uint64(sub.flags))
	return s.registry.Store.Set(s.subscriptionKey(sub.filter), record)
}

// encodeWillRecord includes the client id and user, because a will may outlive its
// session.
func (s *Session) encodeWillRecord() []byte {
	w := s.will
	return varint.AppendBytes(varint.Append(s.appendIdentity(nil), uint64(w.delay), uint64(w.keepAlive)), w.encoded)
}

// reasonCrash is the disconnect reason of a connection that was open when the broker
// crashed.
const reasonCrash = "the broker stopped"

// loader rebuilds the registries of all virtual hosts from their records.
type loader struct {
	registries      map[store.ID]*Registry
	sessionsByID    map[store.ID]*Session
	internedFilters map[string]string // interns filters, which many sessions have in common
	pendingReplays  []*subscription   // subscriptions whose retained replay is unfinished
}

// Load restores the stored sessions into registries, which must be new and cover
// every virtual host. It scans each kind of record once, whatever the number of
// hosts. It deletes the records of any other host, which a crash during the
// deletion of that host leaves behind; Store.DropUnopened then drops their messages.
func Load(st *store.Store, registries []*Registry) error {
	l := loader{registries: map[store.ID]*Registry{}, sessionsByID: map[store.ID]*Session{}, internedFilters: map[string]string{}}
	for _, r := range registries {
		l.registries[r.ID] = r
	}
	isLiveHost := func(id store.ID) bool { return l.registries[id] != nil }
	isLiveSession := func(id store.ID) bool { return l.sessionsByID[id] != nil }
	for _, step := range []struct {
		kind        store.Kind
		name        string
		isLiveOwner func(store.ID) bool
		load        func(store.Key, *varint.Reader)
	}{
		{store.KindSession, "session", isLiveHost, l.loadSession},
		{store.KindWill, "will", isLiveHost, l.loadWill},
		{store.KindSharedGroup, "shared group", isLiveHost, l.loadGroup},
		{store.KindSubscription, "subscription", isLiveSession, l.loadSubscription},
		{store.KindInboundQoS2, "inbound packet id", isLiveSession, l.loadReceipt},
		{store.KindOutboundQoS2, "outbound packet id", isLiveSession, l.loadRelease},
	} {
		err := st.Load(step.kind, func(key store.Key, value []byte) error {
			if !step.isLiveOwner(key.Owner) {
				st.Delete(key)
				return nil
			}
			record := varint.NewReader(value)
			step.load(key, &record)
			if !record.Valid() {
				return fmt.Errorf("cannot decode %s record %d of owner %d: %d bytes are truncated or invalid", step.name, key.Item, key.Owner, len(value))
			}
			return nil
		})
		if err != nil {
			return err
		}
	}
	l.finishLoad()
	return nil
}

func (l *loader) internFilter(b []byte) string {
	text, ok := l.internedFilters[string(b)]
	if !ok {
		text = string(b)
		l.internedFilters[text] = text
	}
	return text
}

// loadIdentity reads the client id and user at the start of a record, and returns
// their session, which it creates if needed.
func (l *loader) loadIdentity(key store.Key, record *varint.Reader) *Session {
	r, id := l.registries[key.Owner], store.ID(key.Item)
	clientID := string(record.Bytes())
	// A truncated record yields ID zero, which must not make the operator the owner.
	user := r.Users.UserByID(cmp.Or(store.ID(record.Uint()), auth.NobodyID))
	s := l.sessionsByID[id]
	if s == nil {
		s = &Session{registry: r, clientID: clientID, id: id, user: user, offline: &offlineState{since: r.Scheduler.Now(), reason: unique.Make(reasonCrash)}}
		l.sessionsByID[id] = s
		if earlier := r.findSession(clientID); earlier != nil {
			r.sessions.Remove(hashtable.HashOf(clientID), earlier)
		}
		r.sessions.Add(hashtable.HashOf(clientID), s)
	}
	return s
}

func (l *loader) loadSession(key store.Key, record *varint.Reader) {
	s := l.loadIdentity(key, record)
	s.stored, s.expirySeconds = true, uint32(record.Uint())
	offlineSince := clock.Time(record.OptionalUint())
	if offlineSince == 0 { // the client was connected when the broker crashed
		s.saveSession() // so that it expires even if the broker keeps restarting
		return
	}
	s.offline.since, s.offline.reason = offlineSince, unique.Make(string(record.Bytes()))
	var address netip.AddrPort
	if address.UnmarshalBinary(record.Bytes()) != nil {
		record.Fail()
	}
	s.offline.address = transport.PackAddress(address)
}

func (l *loader) loadWill(key store.Key, record *varint.Reader) {
	s := l.loadIdentity(key, record)
	s.will = &will{delay: uint32(record.Uint()), keepAlive: uint16(record.Uint()), encoded: append([]byte(nil), record.Bytes()...)}
	s.will.startGracePeriod(s.registry.Scheduler.Now())
}

func (l *loader) loadGroup(key store.Key, record *varint.Reader) {
	r, filter := l.registries[key.Owner], string(record.Bytes())
	// A group can be created again before the end of its predecessor is committed.
	if predecessor := r.groups[filter]; predecessor != nil {
		predecessor.endIfEmpty()
	}
	r.newGroup(filter, store.ID(key.Item)).stored = true
}

func (l *loader) loadSubscription(key store.Key, record *varint.Reader) {
	s := l.sessionsByID[key.Owner]
	sub := &subscription{
		session: s, filter: l.internFilter(record.Bytes()),
		id: uint32(record.Uint()), qos: uint8(min(record.Uint(), 2)), flags: subscriptionFlags(record.Uint()) & storedFlags,
	}
	s.subscriptions.add(sub)
	s.registry.countSubscription(sub, +1)
	if sub.flags&retainedPending != 0 {
		l.pendingReplays = append(l.pendingReplays, sub)
	}
}

func (l *loader) loadReceipt(key store.Key, _ *varint.Reader) {
	l.sessionsByID[key.Owner].insertReceipt(uint16(key.Item))
}

func (l *loader) loadRelease(key store.Key, _ *varint.Reader) {
	l.sessionsByID[key.Owner].allocateInflight(newDeliveryOptions(2, false).withPacketID(uint16(key.Item))).released = true
}

// finishLoad opens the backlogs and indexes the subscriptions. From here on timers and
// store workers can run concurrently, so it takes the locks.
func (l *loader) finishLoad() {
	for _, s := range l.sessionsByID {
		s.finishLoad()
	}
	for _, r := range l.registries {
		for _, g := range r.groups {
			g.endIfEmpty()
		}
	}
	for _, sub := range l.pendingReplays {
		s := sub.session
		s.registry.Retained.Subscribe(sub.filter, func(source *retained.Stream) {
			s.mu.Lock()
			defer s.mu.Unlock()
			s.addReplay(source, sub)
		})
	}
}

func (s *Session) finishLoad() {
	r := s.registry
	r.routingMu.Lock()
	defer r.routingMu.Unlock()
	s.mu.Lock()
	if s.stored && r.Store.HasMessages(s.id) {
		// Opening the backlog keeps Store.DropUnopened from dropping it.
		s.openBacklog().resending = true
		s.releaseIfIdle()
		r.startupSweep.sessions = append(r.startupSweep.sessions, s)
	}
	s.mu.Unlock()
	for _, sub := range s.subscriptions.all() {
		r.indexSubscription(sub)
	}
}

// endIfEmpty ends a loaded group that has no members.
func (g *group) endIfEmpty() {
	g.registry.routingMu.Lock()
	defer g.registry.routingMu.Unlock()
	g.Lock()
	defer g.Unlock()
	if len(g.members) == 0 {
		var tx store.Tx
		g.terminate(&tx)
		g.registry.Store.Commit(&tx)
	}
}
