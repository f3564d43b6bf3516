package mqtt

import (
	"bytes"
	"testing"

	"github.com/wrenmq/wrenmq/internal/must"
	"github.com/wrenmq/wrenmq/internal/store"
)

var mqttRecordKinds = []store.Kind{
	store.KindSession, store.KindWill, store.KindSharedGroup, store.KindSubscription, store.KindInboundQoS2, store.KindOutboundQoS2, store.KindRetained,
}

// storeEveryRecordKind creates records of each of mqttRecordKinds. It leaves one
// message each in the session "c", a shared group and the retained table.
func (b *fixture) storeEveryRecordKind(user connectOption) {
	c := b.connect("c", persistent, user, will("w", "offline", 600)).subscribe("t", 2).subscribe("$share/g/s", 1)
	p := b.connect("p", user).publish("t", "a", 2)
	c.expect("t=a q2 #1").send(pubrec(1)).expect("PUBREL #1")
	c.send(newPublish("u", "x", 2, 9)).expect("PUBREC #9 no matching subscribers").dropConnection()
	p.publishPacket(retain(newPublish("t", "b", 1, 0))).publish("s", "c", 1).disconnect()
}

// loadRecords restarts the broker and returns the records of the given kinds.
func (b *fixture) loadRecords(kinds ...store.Kind) map[store.Key][]byte {
	b.restart()
	records := map[store.Key][]byte{}
	for _, kind := range kinds {
		must.NoError(b.t, b.Store.Load(kind, func(key store.Key, value []byte) error {
			records[key] = bytes.Clone(value)
			return nil
		}))
	}
	return records
}

func TestStartupDeletesRecordsOfDeletedVirtualHost(t *testing.T) {
	runWithBroker(t, func(t *testing.T, b *fixture) {
		b.addUser("u")
		b.storeEveryRecordKind(asUser("u"))
		expected := b.loadRecords(mqttRecordKinds...)
		_, _, err := b.vhosts.AddVHost("other")
		must.NoError(t, err)
		b.storeEveryRecordKind(login("other:u", "u"))
		must.Equal(t, len(b.loadRecords(mqttRecordKinds...)), 2*len(expected))

		// This is the state after a crash that follows the first record of a deletion.
		for key, value := range b.loadRecords(store.KindVirtualHost) {
			if bytes.Contains(value, []byte("other")) {
				must.NoError(t, b.Store.Sync(b.Store.Delete(key)))
			}
		}
		b.expectedOrphanCount = 3
		b.crash()
		b.expectedOrphanCount = 0
		must.Equal(t, b.loadRecords(mqttRecordKinds...), expected)
	})
}

func TestRecordsWithAppendedFieldsLoad(t *testing.T) {
	runWithBroker(t, func(t *testing.T, b *fixture) {
		b.addUser("u")
		b.storeEveryRecordKind(asUser("u"))
		for key, value := range b.loadRecords(mqttRecordKinds...) {
			b.Store.Set(key, append(value, 3, 'n', 'e', 'w'))
		}
		b.restart()
		must.Equal(t, b.getSessionInfo("c").HasWill, true)
		must.Equal(t, b.bridge().Retained.Len(), 1)
		c := b.sendConnect("c", persistent, asUser("u"))
		must.Equal(t, c.read()[:2], []string{"CONNACK present", "PUBREL #1"})
		must.Equal(t, len(c.publishes), 2)
		c.send(pubrel(9)).expect("PUBCOMP #9")
	})
}

func TestEndingSessionAndGroupIsOneJournalRecord(t *testing.T) {
	runWithBroker(t, func(t *testing.T, b *fixture) {
		b.connect("c", persistent).subscribe("t", 1).subscribe("$share/g/t", 1).disconnect()
		b.connect("p").publish("t", "x", 1).disconnect()
		advanceTime(backgroundSyncDelay)
		position, _ := b.bridge().Sessions.Delete("c")
		must.Equal(t, position, b.Store.LastDurablePosition()) // no record follows the one that deletes the session
		must.NoError(t, b.Store.Sync(position))
		b.crash() // fails if a message is left without an owner
		must.Equal(t, b.clientIDs(), []string{})
	})
}
