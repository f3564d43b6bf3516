package powercut

import (
	"bytes"
	"errors"
	"os"
	"testing"

	"github.com/wrenmq/wrenmq/internal/store"
)

func TestCutPreservesFsyncedDataAndMayLoseTheRest(t *testing.T) {
	synced, unsynced := bytes.Repeat([]byte("s"), 100), bytes.Repeat([]byte("u"), 1000)
	outcomes := map[string]bool{}
	for seed := range uint64(200) {
		m := New(t.TempDir(), seed)
		options, _ := m.Boot(store.Options{})
		f, _ := options.Journal.Open("old", os.O_CREATE)
		_, err := f.WriteAt(synced, 0)
		err = errors.Join(err, f.Sync(), options.Journal.Sync())
		_, _ = f.WriteAt(unsynced, int64(len(synced)))
		_, _ = options.Journal.Open("new", os.O_CREATE)
		m.CutAtOperation(0)
		if err != nil || !errors.Is(f.Sync(), ErrCut) {
			t.Fatalf("the power did not last exactly until the cut: %v", err)
		}

		options, _ = m.Boot(store.Options{})
		sizes, _ := options.Journal.List()
		data := make([]byte, sizes["old"])
		f, _ = options.Journal.Open("old", os.O_RDONLY)
		if _, err := f.ReadAt(data, 0); err != nil || !bytes.HasPrefix(data, synced) {
			t.Fatalf("synced bytes are now %q, %v", data, err)
		}
		switch rest := data[len(synced):]; {
		case bytes.Equal(rest, unsynced):
			outcomes["complete"] = true
		case bytes.HasPrefix(unsynced, rest):
			outcomes["truncated"] = true
		case bytes.HasSuffix(rest, unsynced[:8]):
			outcomes["out of order"] = true
		}
		if _, ok := sizes["new"]; !ok {
			outcomes["name lost"] = true
		}
	}
	if len(outcomes) != 4 {
		t.Errorf("the outcomes were %v, expected all four", outcomes)
	}
}
