package topictrie

import (
	"math/rand/v2"
	"testing"
)

func TestWalkResumesAcrossChanges(t *testing.T) {
	for name, s := range syntaxes {
		t.Run(name, func(t *testing.T) {
			r := rand.New(rand.NewPCG(5, 5))
			m := NewMap[string](s)
			lastChange := map[string]int{} // for each topic in the map, the round in which it was last set
			set := func(round int) {
				topic := makeRandomTopic(r, s)
				m.Set([]byte(topic), topic)
				lastChange[topic] = round
			}
			for range 1500 {
				set(0)
			}
			for round := 1; round <= 200; round++ {
				filter := makeRandomTopic(r, s)
				limit := 1 + r.IntN(100)
				seen := map[string]bool{}
				var last, after []byte
				for more := true; more; more = after != nil {
					before := len(seen)
					after = m.Walk(filter, after, limit, func(topic []byte, v string) {
						if _, present := lastChange[v]; !present || v != string(topic) || seen[v] || !naiveMatches(s, filter, v) {
							t.Fatalf("Walk(%q) unexpectedly visited %q with value %q", filter, topic, v)
						}
						seen[v], last = true, []byte(v)
					})
					if n := len(seen) - before; n > limit {
						t.Fatalf("%d visits with limit %d", n, limit)
					}
					set(round)
					if r.IntN(2) == 0 {
						m.Delete(last)
						delete(lastChange, string(last))
					}
				}
				for topic, changed := range lastChange {
					if changed < round && !seen[topic] && naiveMatches(s, filter, topic) {
						t.Fatalf("Walk(%q) did not visit %q", filter, topic)
					}
				}
			}
		})
	}
}

func TestSkipBoundExcludesNonMatchingTopics(t *testing.T) {
	for _, c := range []struct {
		filter, topic, bound string
		ok                   bool
	}{
		{"#", "$SYS/a", "%", true},
		{"site/7/#", "site/3/dev", "site/7", true},
		{"site/+/cmd", "site/3/dev/1", "site/3\x00", true},
		{"+", "a/b", "a\x00", true},
		{"site/7/#", "site/8", "", false},
	} {
		if bound, ok := MQTT.appendSkipBound(nil, c.filter, []byte(c.topic)); string(bound) != c.bound || ok != c.ok {
			t.Errorf("skip bound for filter %q at topic %q is %q, %v; expected %q, %v", c.filter, c.topic, bound, ok, c.bound, c.ok)
		}
	}
}
