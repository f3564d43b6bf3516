package checkpoint

import (
	"reflect"
	"sync"
	"sync/atomic"

	"github.com/dgraph-io/badger/v4"
	"github.com/dgraph-io/badger/v4/table"
)

// residentTracker keeps the mapped tables of an instance out of the process's
// resident memory, where they would count as the broker's own.
type residentTracker struct {
	mappings [][]byte // valid until the instance is closed

	accessedBytes atomic.Int64 // since the last measurement
	wasAccessed   atomic.Bool  // since the last ReleaseIdleMemory

	mu            sync.Mutex
	baselineBytes int64 // the resident bytes of all mapped files after the last release
}

const (
	// The kernel maps much more than is accessed. So the resident size is measured
	// after each measureIntervalBytes, and growth beyond maxResidentBytes is released.
	measureIntervalBytes = 128 << 10
	maxResidentBytes     = 2 << 20
)

// findMappings returns the mapping of each table of db, which must be read-only.
// Badger has no accessor for its tables. If its fields change, the result is empty,
// which costs only resident memory, and a test fails.
func findMappings(db *badger.DB) (mappings [][]byte) {
	for _, level := range listField(getField(reflect.ValueOf(db), "lc"), "levels") {
		for _, t := range listField(level, "tables") {
			if t.Type() == reflect.TypeFor[*table.Table]() {
				mappings = append(mappings, (*table.Table)(t.UnsafePointer()).Data)
			}
		}
	}
	return mappings
}

// getField returns a field of the struct that pointer points to, or the zero Value.
func getField(pointer reflect.Value, name string) reflect.Value {
	if pointer.Kind() != reflect.Pointer || pointer.Elem().Kind() != reflect.Struct {
		return reflect.Value{}
	}
	return pointer.Elem().FieldByName(name)
}

// listField returns the elements of a slice field.
func listField(pointer reflect.Value, name string) (elements []reflect.Value) {
	if field := getField(pointer, name); field.Kind() == reflect.Slice {
		for i := range field.Len() {
			elements = append(elements, field.Index(i))
		}
	}
	return elements
}

// countAccess records that size bytes of the tables were read.
func (in *instance) countAccess(size int) {
	r := &in.resident
	if r.accessedBytes.Add(int64(size)) < measureIntervalBytes || !r.mu.TryLock() {
		return
	}
	r.accessedBytes.Store(0)
	r.wasAccessed.Store(true)
	residentBytes := readResidentFileBytes()
	r.baselineBytes = min(r.baselineBytes, residentBytes)
	growth := residentBytes - r.baselineBytes
	r.mu.Unlock()
	if growth >= maxResidentBytes {
		r.releasePages()
	}
}

func (r *residentTracker) releasePages() {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, mapping := range r.mappings {
		unmapPages(mapping)
	}
	r.baselineBytes = readResidentFileBytes()
}

// ReleaseIdleMemory releases the pages that recent reads have left resident.
func (db *DB) ReleaseIdleMemory() {
	if db.instance != nil && db.instance.resident.wasAccessed.Swap(false) {
		db.instance.resident.releasePages()
	}
}
