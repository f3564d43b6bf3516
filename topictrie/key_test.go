package topictrie

import (
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
)

func TestAppendKeyTopic(t *testing.T) {
	for _, c := range []struct{ filter, key, expected string }{
		{"spBv1.0/g/NCMD/+", "spBv1.0.g.NCMD.n1", "spBv1.0/g/NCMD/n1"},
		{"spBv1.0/#", "spBv1.0.g.n.1", "spBv1.0/g/n/1"},
		{"#", "spBv1.0.g", "spBv1/0/g"},
		{"a/#", "a", "a"},
		{"a/b/+", "a/b.*", "a/b/*"},
		{"a.b", "a/b", ""},
		{"+", "a.b", ""},
		{"#", "$SYS.a", ""},
	} {
		actual, ok := MQTT.AppendKeyTopic([]byte(">"), c.filter, []byte(c.key))
		if string(actual) != ">"+c.expected || ok != (c.expected != "") {
			t.Errorf("AppendKeyTopic(%q, %q) = %q, %v; expected topic %q", c.filter, c.key, actual, ok, c.expected)
		}
	}
}

// naiveKeyTopic tries both interpretations of each dot from offset on, and returns the topic that
// filter matches without a wildcard matching a dot.
func naiveKeyTopic(filter, key string, offset int) (string, bool) {
	if i := strings.IndexByte(key[offset:], '.'); i >= 0 {
		i += offset
		if topic, ok := naiveKeyTopic(filter, key[:i]+"/"+key[i+1:], i+1); ok {
			return topic, true
		}
		return naiveKeyTopic(filter, key, i+1)
	}
	return key, strings.Count(key, ".") == strings.Count(filter, ".") && naiveMatches(MQTT, filter, key)
}

func TestKeysAgreeWithNaive(t *testing.T) {
	r := rand.New(rand.NewPCG(3, 3))
	joinRandomWords := func(separators string, words ...string) string {
		out := words[r.IntN(len(words))]
		for range r.IntN(4) {
			out += string(separators[r.IntN(len(separators))]) + words[r.IntN(len(words))]
		}
		return out
	}
	trie := New[int](MQTT)
	filters := []string{"#"}
	for range 300 {
		filter := joinRandomWords("/", "a", "b", "+", "+", "", "a.b", "a.a", "b.", ".", "$a", "a.b.a")
		filters = append(filters, filter+[]string{"", "/#"}[r.IntN(2)])
	}
	for i, filter := range filters {
		trie.Insert(filter, i)
	}
	for range 300 {
		key := joinRandomWords("../", "a", "a", "b", "", "$a", "a.b")
		var expected []int
		for i, filter := range filters {
			topic, matches := naiveKeyTopic(filter, key, 0)
			if actual, ok := MQTT.AppendKeyTopic(nil, filter, []byte(key)); ok != matches || ok && string(actual) != topic {
				t.Fatalf("AppendKeyTopic(%q, %q) = %q, %v; expected %q, %v", filter, key, actual, ok, topic, matches)
			}
			if matches {
				expected = append(expected, i)
			}
		}
		actual := trie.MatchKey([]byte(key), nil)
		slices.Sort(actual)
		if !slices.Equal(actual, expected) {
			t.Fatalf("MatchKey(%q) = %v, expected %v", key, actual, expected)
		}
	}
}

func BenchmarkMatchKey(b *testing.B) {
	trie := New[int](MQTT)
	for i := range 100_000 {
		trie.Insert(formatDeviceTopic(i, "cmd"), i)
	}
	key, dst := []byte("site.3.dev.000123.cmd"), make([]int, 0, 8)
	b.ReportAllocs()
	for b.Loop() {
		trie.MatchKey(key, dst)
	}
}
