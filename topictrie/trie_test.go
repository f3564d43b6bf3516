package topictrie

import (
	"fmt"
	"math/rand/v2"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/wrenmq/wrenmq/internal/must"
)

type pair struct {
	filter string
	value  int
}

func TestTrieAgreesWithNaive(t *testing.T) {
	for name, s := range syntaxes {
		t.Run(name, func(t *testing.T) {
			r := rand.New(rand.NewPCG(2, 2))
			trie := New[int](s)
			var pairs []pair
			// Mostly insert for 1,500 steps, then remove until the trie is empty.
			for step := 0; step < 1500 || len(pairs) > 0; step++ {
				p := pair{makeRandomTopic(r, s), r.IntN(30)}
				if len(pairs) > 0 && r.IntN(3) == 0 {
					p.filter = pairs[r.IntN(min(len(pairs), 8))].filter
				}
				insert := step < 1500 && r.IntN(4) > 0
				if !insert && len(pairs) > 0 && r.IntN(3) > 0 {
					p = pairs[r.IntN(len(pairs))]
				}
				i := slices.Index(pairs, p)
				switch {
				case insert && trie.Insert(p.filter, p.value) != (i < 0), !insert && trie.Remove(p.filter, p.value) != (i >= 0):
					t.Fatalf("wrong result for %+v (insert %v, present %v)", p, insert, i >= 0)
				case insert && i < 0:
					pairs = append(pairs, p)
				case !insert && i >= 0:
					pairs = slices.Delete(pairs, i, i+1)
				}
				if step%3 == 0 {
					assertMatchAgreesWithNaive(t, trie, pairs, makeRandomTopic(r, s))
				}
			}
			if trie.Len() != 0 || !(&node[int]{branch: &trie.root}).hasNoChildren() {
				t.Errorf("the trie is %+v after all removals, expected no pairs or nodes", trie)
			}
		})
	}
}

func assertMatchAgreesWithNaive(t *testing.T, trie *Trie[int], pairs []pair, topic string) {
	t.Helper()
	var expected []int
	for _, p := range pairs {
		if naiveMatches(trie.syntax, p.filter, topic) {
			expected = append(expected, p.value)
		}
	}
	actual := trie.Match([]byte(topic), nil)
	slices.Sort(actual)
	slices.Sort(expected)
	if !slices.Equal(actual, expected) || trie.Len() != len(pairs) {
		t.Fatalf("Match(%q) = %v, expected %v; Len is %d, expected %d", topic, actual, expected, trie.Len(), len(pairs))
	}
}

// An exponential or cubic algorithm would exceed the test timeout.
func TestFilterWithManyMultiWildcardsMatchesOnce(t *testing.T) {
	trie := New[int](AMQP)
	filters := []string{"#.#.#.a.#", strings.Repeat("#.a.", 40) + "#", strings.Repeat("#.*.", 40) + "a", strings.Repeat("#.", 100) + "b"}
	for i, filter := range filters {
		trie.Insert(filter, i)
	}
	key := []byte(strings.Repeat("a.", 10_000) + "a")
	actual := trie.Match(key, nil)
	slices.Sort(actual)
	must.Equal(t, actual, []int{0, 1, 2})
	if AMQP.Matches(filters[3], key) {
		t.Error("a filter that ends in b matches a key that ends in a")
	}
}

func TestQueriesDoNotAllocate(t *testing.T) {
	trie := New[int](MQTT)
	for i := range 100 {
		trie.Insert(fmt.Sprintf("%050d/#/a/#", i), i)
		trie.Insert("+/+/#", i)
	}
	topic := fmt.Appendf(nil, "%050d/a/a/b", 7)
	dst, buf := make([]int, 0, 200), make([]byte, 0, 100)
	allocs := testing.AllocsPerRun(10, func() {
		trie.Match(topic, dst)
		trie.MatchKey(topic, dst)
		MQTT.Matches("+/a/#", topic)
		MQTT.AppendKeyTopic(buf, "+/a/#", topic)
	})
	must.Equal(t, allocs, 0)
}

func formatDeviceTopic(i int, leaf string) string {
	return fmt.Sprintf("site/%d/dev/%06d/%s", i%10, i, leaf)
}

func TestTrieMemory(t *testing.T) {
	const n = 100_000
	for name, c := range map[string]struct {
		filter  func(int) string
		matches int
	}{
		"unique filters":   {func(i int) string { return formatDeviceTopic(i, "cmd") }, 1},
		"unique wildcards": {func(i int) string { return formatDeviceTopic(i, "#") }, 1},
		"one filter":       {func(int) string { return "site/+/dev/#" }, n},
	} {
		filters := make([]string, n)
		for i := range filters {
			filters[i] = c.filter(i)
		}
		trie := New[int](MQTT)
		fullBytes := measureHeapGrowth(func() {
			for i, filter := range filters {
				trie.Insert(filter, i)
			}
		})
		if actual := len(trie.Match([]byte(formatDeviceTopic(123, "cmd")), nil)); actual != c.matches {
			t.Errorf("%s: %d matches, expected %d", name, actual, c.matches)
		}
		remainingBytes := fullBytes + measureHeapGrowth(func() {
			for i, filter := range filters[:n-n/100] {
				trie.Remove(filter, i)
			}
		})
		t.Logf("%s: %d bytes each", name, fullBytes/n)
		if fullBytes > 100*n || remainingBytes > fullBytes/10 {
			t.Errorf("%s: the full trie uses %d bytes (limit %d), and %d with 1%% of the filters (limit %d)", name, fullBytes, 100*n, remainingBytes, fullBytes/10)
		}
		runtime.KeepAlive(trie)
		runtime.KeepAlive(filters)
	}
}

func TestRemovedFiltersAreNotKeptAlive(t *testing.T) {
	trie := New[int](MQTT)
	growthBytes := measureHeapGrowth(func() {
		for i := range 100 {
			long := fmt.Sprintf("%d/%s", i, strings.Repeat("x", 60_000))
			trie.Insert(long, 0)
			trie.Insert(fmt.Sprintf("%d/a", i), 0)
			trie.Insert(fmt.Sprintf("%d/b", i), 0)
			trie.Remove(long, 0)
		}
	})
	if growthBytes > 200_000 || trie.Len() != 200 {
		t.Errorf("%d pairs use %d bytes, expected 200 pairs in at most 200,000 bytes", trie.Len(), growthBytes)
	}
}

func BenchmarkMatch(b *testing.B) {
	for _, others := range []int{0, 100_000} {
		trie := New[int](MQTT)
		trie.Insert("site/+/dev/+/temp", -1)
		for i := range others {
			trie.Insert(formatDeviceTopic(i, "cmd"), i)
		}
		topic, dst := []byte(formatDeviceTopic(123, "temp")), make([]int, 0, 8)
		b.Run(fmt.Sprintf("others=%d", others), func(b *testing.B) {
			b.ReportAllocs()
			for b.Loop() {
				trie.Match(topic, dst)
			}
		})
	}
}

func BenchmarkInsertRemove(b *testing.B) {
	trie := New[int](MQTT)
	for i := range 100_000 {
		trie.Insert(formatDeviceTopic(i, "cmd"), i)
	}
	filter := formatDeviceTopic(100_001, "cmd")
	b.ReportAllocs()
	for b.Loop() {
		trie.Insert(filter, 0)
		trie.Remove(filter, 0)
	}
}
