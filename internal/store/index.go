package store

import "github.com/wrenmq/wrenmq/internal/message"

// Index is durable messages under keys of the owner's choice, such as the slot of a
// retained topic or a due time. It keeps nothing in memory per message, and is safe
// for concurrent use.
type Index struct {
	store       *Store
	list        *list
	bytesAtOpen int64
}

// IndexEntry is a message that was read from an Index. The caller releases Message.
type IndexEntry struct {
	Key     uint64
	Mark    uint32
	Message *message.Shared
}

// OpenIndex returns the index with id, and the number of messages that start-up found in it.
func (s *Store) OpenIndex(id ID) (*Index, int64) {
	s.memtable.Lock()
	defer s.memtable.Unlock()
	l, counts := s.memtable.openList(id)
	return &Index{store: s, list: l, bytesAtOpen: counts.bytes}, counts.count
}

// BytesAtOpen returns the payload size of the messages that OpenIndex counted.
func (x *Index) BytesAtOpen() int64 { return x.bytesAtOpen }

// Put stores the current message of tx under key, and replaces any message there.
func (x *Index) Put(tx *Tx, key uint64, mark uint32) {
	tx.addPut(x.list, entry{key: key, mark: mark}, nil)
}

// Delete removes key as part of tx.
func (x *Index) Delete(tx *Tx, key uint64) {
	tx.addChange(true, change{operation{kind: opRemove, listID: x.list.id, entry: entry{key: key}}, x.list})
}

// Clear removes every key.
func (x *Index) Clear() Position {
	x.store.memtable.Lock()
	defer x.store.memtable.Unlock()
	return x.store.commitChange(newClearChange(x.list, keyRange{0, maxListKey}))
}

// Drop permanently deletes the index and its id.
func (x *Index) Drop() Position { return x.store.dropList(x.list) }

// DropIn is Drop as part of tx.
func (x *Index) DropIn(tx *Tx) { tx.DropList(x.list.id) }

// Range returns the first messages with keys from first through last: at most maxCount,
// fewer if they are large, and none only if there are none. It blocks on the disk, so
// call it under Store.Go, with no backlog's Owner locked.
func (x *Index) Range(first, last uint64, maxCount int) ([]IndexEntry, error) {
	for {
		batch, lastRead, err := x.store.readBatch(x.list, keyRange{first, last}, maxCount, maxReadBytes)
		found := x.filterIntact(batch)
		if len(found) > 0 || err != nil || lastRead == last {
			return found, err
		}
		first = lastRead + 1
	}
}

// Get returns the messages of keys[:doneCount], in that order, and omits the keys that
// have none. It stops early if the messages are large, and blocks as Range does.
func (x *Index) Get(keys []uint64) (found []IndexEntry, doneCount int, err error) {
	s := x.store
	s.checkpointer.viewLock.RLock()
	defer s.checkpointer.viewLock.RUnlock()
	var selected, nearby []entry
	var nearbyKeys keyRange
	for totalBytes := 0; doneCount < len(keys) && totalBytes < maxReadBytes; doneCount++ {
		key := keys[doneCount]
		if doneCount == 0 || !nearbyKeys.contains(key) {
			requested := keyRange{key, key}
			if doneCount+1 < len(keys) && keys[doneCount+1]-key < entriesPerPage {
				requested.last = maxListKey
			}
			if nearby, nearbyKeys, err = s.readEntries(x.list, requested); err != nil {
				return nil, 0, err
			}
		}
		if i := searchKey(nearby, key); i < len(nearby) && nearby[i].key == key {
			selected = append(selected, nearby[i])
			totalBytes += int(nearby[i].frameLength)
		}
	}
	batch, err := s.readMessages(selected)
	if err != nil {
		return nil, 0, err
	}
	return x.filterIntact(batch), doneCount, nil
}

// filterIntact reports and omits the damaged messages. Their keys are not deleted,
// since the owner may have put a new message there during the read.
func (x *Index) filterIntact(batch []loadedEntry) []IndexEntry {
	found := make([]IndexEntry, 0, len(batch))
	for _, loaded := range batch {
		if loaded.message == nil {
			x.store.reportLostMessage(loaded.position)
		} else {
			found = append(found, IndexEntry{loaded.key, loaded.mark, loaded.message})
		}
	}
	return found
}
