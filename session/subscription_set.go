package session

import (
	"slices"
	"strings"

	"github.com/wrenmq/wrenmq/internal/auth"
	"github.com/wrenmq/wrenmq/internal/watchdog"
	"github.com/wrenmq/wrenmq/topictrie"
)

// subscription is a filter of one session, whose lock guards the options.
type subscription struct {
	session        *Session
	filter         string // with its "$share/name/", if it has one
	id             uint32
	qos            uint8
	flags          subscriptionFlags
	readPermission auth.CachedReadPermission
}

type subscriptionFlags uint8

const (
	// These three bits are part of the stored record.
	noLocal subscriptionFlags = 1 << iota
	retainAsPublished
	retainedPending // until its retained messages are delivered

	removed // a publisher may still have it from an earlier match

	storedFlags = noLocal | retainAsPublished | retainedPending
)

const sharePrefix = "$share/"

func isShared(filter string) bool { return strings.HasPrefix(filter, sharePrefix) }

// topicFilter returns a filter without its "$share/name/".
func topicFilter(filter string) string {
	if rest, shared := strings.CutPrefix(filter, sharePrefix); shared {
		_, filter, _ = strings.Cut(rest, "/")
	}
	return filter
}

// subscriptionSet is the subscriptions of one session, in no order.
type subscriptionSet struct {
	single [1]*subscription // avoids an allocation for the common single subscription
	list   *subscriptionList
}

type subscriptionList struct {
	all   []*subscription
	index *subscriptionIndex // nil while a scan is quicker
}

func (set *subscriptionSet) all() []*subscription {
	switch {
	case set.list != nil:
		return set.list.all
	case set.single[0] != nil:
		return set.single[:]
	}
	return nil
}

func (set *subscriptionSet) index() *subscriptionIndex {
	if set.list == nil {
		return nil
	}
	return set.list.index
}

type subscriptionIndex struct {
	positions   map[string]int
	filters     *topictrie.Trie[*subscription]
	extraWeight int // total weight minus the number of subscriptions
	headroom    watchdog.AlarmGrowthLimit
}

// bytesPerWeightUnit bytes of a filter add one to its weight, so that the subscription
// limit also bounds memory.
const bytesPerWeightUnit = 256

// weight returns the value that is compared with the subscription limit. In an
// unindexed set every subscription has weight one.
func (set *subscriptionSet) weight() int {
	if set.index() == nil {
		return len(set.all())
	}
	return len(set.all()) + set.index().extraWeight
}

const maxUnindexedSubscriptions = 16

func (set *subscriptionSet) findPosition(filter string) (int, bool) {
	if set.index() != nil {
		i, ok := set.index().positions[filter]
		return i, ok
	}
	i := slices.IndexFunc(set.all(), func(sub *subscription) bool { return sub.filter == filter })
	return i, i >= 0
}

func (set *subscriptionSet) get(filter string) *subscription {
	if i, ok := set.findPosition(filter); ok {
		return set.all()[i]
	}
	return nil
}

func (set *subscriptionSet) add(sub *subscription) {
	switch {
	case set.list != nil:
		set.list.add(sub)
	case set.single[0] != nil:
		*set = subscriptionSet{list: &subscriptionList{all: []*subscription{set.single[0], sub}}}
	default:
		set.single[0] = sub
	}
}

func (l *subscriptionList) add(sub *subscription) {
	unindexed := len(l.all)
	l.all = append(l.all, sub)
	if l.index == nil {
		if len(l.all) <= maxUnindexedSubscriptions {
			return
		}
		l.index = &subscriptionIndex{positions: map[string]int{}, filters: topictrie.New[*subscription](topictrie.MQTT)}
		unindexed = 0
	}
	for i := unindexed; i < len(l.all); i++ {
		l.index.positions[l.all[i].filter] = i
		l.index.extraWeight += len(l.all[i].filter) / bytesPerWeightUnit
		l.index.filters.Insert(topicFilter(l.all[i].filter), l.all[i])
	}
}

func (set *subscriptionSet) remove(sub *subscription) {
	last := len(set.all()) - 1
	if last == 0 {
		*set = subscriptionSet{}
		return
	}
	l := set.list
	i, _ := set.findPosition(sub.filter)
	if x := l.index; x != nil {
		x.positions[l.all[last].filter] = i
		delete(x.positions, sub.filter)
		x.extraWeight -= len(sub.filter) / bytesPerWeightUnit
		x.filters.Remove(topicFilter(sub.filter), sub)
	}
	l.all[i], l.all[last] = l.all[last], nil
	l.all = l.all[:last]
}

// match sets c.matched to the subscriptions that match name: the shared ones if shared
// is set, and otherwise the others.
func (set *subscriptionSet) match(c *deliveryContext, name []byte, isRoutingKey, shared bool) {
	if set.index() != nil {
		c.matched = appendMatches(set.index().filters, name, isRoutingKey, c.matched[:0])
	} else {
		c.matched = c.matched[:0]
		for _, sub := range set.all() {
			var ok bool
			if isRoutingKey {
				c.topicBuffer, ok = topictrie.MQTT.AppendKeyTopic(c.topicBuffer[:0], topicFilter(sub.filter), name)
			} else {
				ok = topictrie.MQTT.Matches(topicFilter(sub.filter), name)
			}
			if ok {
				c.matched = append(c.matched, sub)
			}
		}
	}
	c.matched = slices.DeleteFunc(c.matched, func(sub *subscription) bool { return isShared(sub.filter) != shared })
}

// mayHaveIdentifiers reports whether any subscription may have an identifier.
func (set *subscriptionSet) mayHaveIdentifiers() bool {
	return set.index() != nil || slices.ContainsFunc(set.all(), func(sub *subscription) bool { return sub.id != 0 })
}

func appendMatches[V comparable](trie *topictrie.Trie[V], name []byte, isRoutingKey bool, dst []V) []V {
	switch {
	case trie.Len() == 0:
		return dst
	case isRoutingKey:
		return trie.MatchKey(name, dst)
	}
	return trie.Match(name, dst)
}
