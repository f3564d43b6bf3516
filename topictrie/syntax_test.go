package topictrie

import (
	"math/rand/v2"
	"runtime"
	"strings"
	"testing"
)

var syntaxes = map[string]Syntax{"MQTT": MQTT, "AMQP": AMQP}

// naiveMatches is the unoptimized reference implementation of Matches.
func naiveMatches(s Syntax, filter, topic string) bool {
	splitLevels := func(text string) []string {
		if text == "" && s.EmptyHasNoLevels {
			return nil
		}
		return strings.Split(text, string(s.Separator))
	}
	single, multi := string(s.Single), string(s.Multi)
	var match func(filterLevels, topicLevels []string) bool
	match = func(filterLevels, topicLevels []string) bool {
		switch {
		case len(filterLevels) == 0:
			return len(topicLevels) == 0
		case filterLevels[0] == multi:
			return match(filterLevels[1:], topicLevels) || len(topicLevels) > 0 && match(filterLevels, topicLevels[1:])
		}
		return len(topicLevels) > 0 && (filterLevels[0] == single || filterLevels[0] == topicLevels[0]) && match(filterLevels[1:], topicLevels[1:])
	}
	filterLevels := splitLevels(filter)
	if s.Reserved != 0 && strings.HasPrefix(topic, string(s.Reserved)) && (filterLevels[0] == single || filterLevels[0] == multi) {
		return false
	}
	return match(filterLevels, splitLevels(topic))
}

// makeRandomTopic joins up to six levels from an alphabet small enough to make matches likely. The
// result also serves as a filter: in a topic, a wildcard is an ordinary byte.
func makeRandomTopic(r *rand.Rand, s Syntax) string {
	common := []string{"a", "a", "b", string(s.Single), string(s.Multi)}
	rare := []string{"", "", "ab", "a!", "a\x00", "$", "$a", "%", "c", "d", "e", "a#", "#a", strings.Repeat("x", 300)}
	levels := make([]string, 1+r.IntN(6))
	for i := range levels {
		alphabet := common
		if r.IntN(4) == 0 {
			alphabet = rare
		}
		levels[i] = alphabet[r.IntN(len(alphabet))]
	}
	return strings.Join(levels, string(s.Separator))
}

// measureHeapGrowth returns the change in live heap bytes that build causes.
func measureHeapGrowth(build func()) int {
	readLiveBytes := func() int {
		var m runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&m)
		return int(m.HeapAlloc)
	}
	before := readLiveBytes()
	build()
	return readLiveBytes() - before
}

func TestMatchesExamples(t *testing.T) {
	for _, c := range []struct {
		syntax        Syntax
		filter, topic string
		expected      bool
	}{
		{MQTT, "sport/#", "sport", true},
		{MQTT, "sport/+", "sport", false},
		{MQTT, "sport/+", "sport/", true},
		{MQTT, "+/+", "/finance", true},
		{MQTT, "+", "/finance", false},
		{MQTT, "#", "$SYS/a", false}, // [MQTT-4.7.2-1]
		{MQTT, "+/a", "$SYS/a", false},
		{MQTT, "$SYS/#", "$SYS/a", true},
		{AMQP, "#", "$SYS.a", true},
		{AMQP, "#", "", true},
		{AMQP, "", "", true},
		{AMQP, "*", "", false},
		{AMQP, "*.*", ".", true},
		{AMQP, "a.#.b", "a.b", true},
		{AMQP, "#.b.*", "b.b.b.c", true},
	} {
		if actual := c.syntax.Matches(c.filter, []byte(c.topic)); actual != c.expected {
			t.Errorf("Matches(%q, %q) = %v, expected %v", c.filter, c.topic, actual, c.expected)
		}
	}
}

func TestMatchesAgreesWithNaive(t *testing.T) {
	r := rand.New(rand.NewPCG(1, 1))
	for name, s := range syntaxes {
		for range 30_000 {
			filter, topic := makeRandomTopic(r, s), makeRandomTopic(r, s)
			if actual := s.Matches(filter, []byte(topic)); actual != naiveMatches(s, filter, topic) {
				t.Fatalf("%s: Matches(%q, %q) = %v, expected %v", name, filter, topic, actual, !actual)
			}
		}
	}
}
