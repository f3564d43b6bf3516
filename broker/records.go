package broker

import (
	"errors"
	"fmt"

	"github.com/wrenmq/wrenmq/broker/queue"
	"github.com/wrenmq/wrenmq/internal/auth"
	"github.com/wrenmq/wrenmq/internal/store"
	"github.com/wrenmq/wrenmq/internal/varint"
)

// Each record is a number and then strings, and its owner is its virtual host.
// The number's bits are part of the stored format.
const (
	flagAutoDelete = 1 << iota
	flagInternal
	flagToExchange
)

// initializedKey marks a store that has had the default host, which may be deleted.
var initializedKey = store.Key{Kind: store.KindVirtualHost}

func encodeRecord(number uint64, fields ...string) []byte {
	record := varint.Append(nil, number)
	for _, field := range fields {
		record = varint.AppendBytes(record, field)
	}
	return record
}

// decodeRecord reads what encodeRecord wrote. The first requiredCount fields must be present. A
// later one that an older version did not write is empty, and fields that a newer
// version added are ignored.
func decodeRecord(record []byte, requiredCount int, fields ...*string) (number uint64, err error) {
	r := varint.NewReader(record)
	number = r.Uint()
	for i, field := range fields {
		if i < requiredCount || r.More() {
			*field = string(r.Bytes())
		}
	}
	if !r.Valid() {
		return 0, fmt.Errorf("cannot decode record %.64x: it is truncated or has fewer than %d fields", record, requiredCount)
	}
	return number, nil
}

// encodeUser returns the stored form of a user, which is empty for the operator.
func encodeUser(user *auth.User) string {
	if user == auth.Operator() {
		return ""
	}
	return string(encodeRecord(uint64(user.ID())))
}

// decodeUser returns a user without rights if field is malformed.
func (v *VHost) decodeUser(field string) *auth.User {
	if field == "" {
		return auth.Operator()
	}
	id, err := decodeRecord([]byte(field), 0)
	if err != nil || id == 0 {
		return v.broker.users.UserByID(auth.NobodyID)
	}
	return v.broker.users.UserByID(store.ID(id))
}

func encodeFlag(set bool, bit uint64) uint64 {
	if set {
		return bit
	}
	return 0
}

func (v *VHost) recordKey() store.Key { return store.Key{Kind: store.KindVirtualHost, Owner: v.id} }
func (v *VHost) encodeRecord() []byte { return encodeRecord(0, v.name) }

func (v *VHost) policyRecordKey(name string) store.Key {
	return store.Key{Kind: store.KindPolicy, Owner: v.id, Item: store.HashName([]byte(name))}
}

func (p *Policy) encodeRecord() []byte {
	return encodeRecord(uint64(p.Priority), p.Name, p.Pattern, p.ApplyTo, string(p.Definition), encodeUser(p.Author))
}

func (v *VHost) restorePolicy(_ store.ID, record []byte) error {
	var p Policy
	var definition, author string
	priority, err := decodeRecord(record, 4, &p.Name, &p.Pattern, &p.ApplyTo, &definition, &author)
	if err != nil {
		return err
	}
	p.Priority, p.Definition = int64(priority), []byte(definition)
	p.Author = v.decodeUser(author)
	if err := p.compile(); err != nil {
		return err
	}
	v.addPolicy(&p)
	v.applyPolicies()
	return nil
}

func (x *Exchange) recordKey() store.Key {
	return store.Key{Kind: store.KindExchange, Owner: x.vhost.id, Item: uint64(x.id)}
}

func (x *Exchange) encodeRecord() []byte {
	return encodeRecord(encodeFlag(x.AutoDelete, flagAutoDelete)|encodeFlag(x.Internal, flagInternal), x.Name, x.Type, string(x.Arguments), encodeUser(x.creator))
}

func (v *VHost) restoreExchange(id store.ID, record []byte) error {
	spec := ExchangeSpec{Durable: true}
	var arguments, creator string
	flags, err := decodeRecord(record, 3, &spec.Name, &spec.Type, &arguments, &creator)
	if err != nil {
		return err
	}
	spec.AutoDelete, spec.Internal = flags&flagAutoDelete != 0, flags&flagInternal != 0
	spec.Arguments = []byte(arguments)
	if x := v.addExchange(id, spec, v.decodeUser(creator)); x.delayQueue != nil {
		x.delayQueue.Restore()
	}
	return nil
}

func (q *Queue) recordKey() store.Key {
	return store.Key{Kind: store.KindQueue, Owner: q.vhost.id, Item: uint64(q.ID())}
}

func (q *Queue) encodeRecord() []byte {
	return encodeRecord(encodeFlag(q.AutoDelete, flagAutoDelete), q.Name, string(q.Arguments), encodeUser(q.deadLetterAuthor), encodeUser(q.creator))
}

func (v *VHost) restoreQueue(id store.ID, record []byte) error {
	spec := queue.Spec{Durable: true}
	var arguments, deadLetterAuthor, creator string
	flags, err := decodeRecord(record, 3, &spec.Name, &arguments, &deadLetterAuthor, &creator)
	if err != nil {
		return err
	}
	spec.AutoDelete, spec.Arguments = flags&flagAutoDelete != 0, []byte(arguments)
	q := v.addQueue(id, spec, v.decodeUser(creator))
	q.deadLetterAuthor = v.decodeUser(deadLetterAuthor)
	q.Restore()
	return nil
}

func (b *binding) recordKey() store.Key {
	return store.Key{Kind: store.KindBinding, Owner: b.source.vhost.id, Item: uint64(b.id)}
}

func (b *binding) encodeRecord() []byte {
	d := b.describe()
	return encodeRecord(encodeFlag(d.ToExchange, flagToExchange), d.Source, d.Destination, b.key, b.arguments, encodeUser(b.user))
}

func (v *VHost) restoreBinding(id store.ID, record []byte) error {
	b := &binding{id: id}
	var source, destination, author string
	flags, err := decodeRecord(record, 5, &source, &destination, &b.key, &b.arguments, &author)
	if err != nil {
		return err
	}
	b.source, b.user = v.exchanges[source], v.decodeUser(author)
	if flags&flagToExchange != 0 {
		b.exchange = v.exchanges[destination]
	} else {
		b.queue = v.queues[destination]
	}
	if b.source == nil || b.queue == nil && b.exchange == nil {
		return fmt.Errorf("an end of the binding from '%s' to '%s' is missing", source, destination)
	}
	return v.addBinding(b)
}

// restoreTopology loads all records. A record whose referent was lost to damage
// is logged and deleted, so that the broker still starts.
func (b *Broker) restoreTopology() (isInitialized bool, err error) {
	s, byID := b.env.Store, map[store.ID]*VHost{}
	err = s.Load(store.KindVirtualHost, func(key store.Key, record []byte) error {
		isInitialized = true
		if key == initializedKey {
			return nil
		}
		var name string
		if _, err := decodeRecord(record, 1, &name); err != nil {
			return err
		}
		v := b.newVHost(key.Owner, name)
		b.vhosts[name], byID[v.id] = v, v
		return nil
	})
	for _, family := range []struct {
		kind    store.Kind
		restore func(*VHost, store.ID, []byte) error
	}{
		{store.KindPolicy, (*VHost).restorePolicy},
		{store.KindExchange, (*VHost).restoreExchange},
		{store.KindQueue, (*VHost).restoreQueue},
		{store.KindBinding, (*VHost).restoreBinding},
	} {
		err = errors.Join(err, s.Load(family.kind, func(key store.Key, record []byte) error {
			restoreErr := errors.New("its virtual host is missing")
			if v := byID[key.Owner]; v != nil {
				restoreErr = family.restore(v, store.ID(key.Item), record)
			}
			if restoreErr != nil {
				b.env.Monitor.Log.Error().Err(restoreErr).Uint8("kind", uint8(key.Kind)).Uint64("id", key.Item).
					Msg("cannot restore a record of the AMQP topology; deleting it")
				s.Delete(key)
			}
			return nil
		}))
	}
	for _, v := range byID {
		v.publishTopology()
	}
	return isInitialized, err
}
