package broker

import "github.com/wrenmq/wrenmq/topictrie"

// matcher indexes the bindings of one exchange.
type matcher interface {
	add(b *binding) error
	remove(b *binding)
	// match appends the bindings that match a routing key of r's message to r.bindings.
	match(r *Route, key []byte)
}

// newMatcher returns nil for an unknown type.
func newMatcher(kind string) matcher {
	switch kind {
	case Direct:
		return directMatcher{bindingBuckets{}}
	case Fanout:
		return fanoutMatcher{bindingBuckets{}}
	case Topic:
		return &topicMatcher{trie: topictrie.New[*binding](topictrie.AMQP)}
	case Headers:
		return headersMatcher{bindingBuckets{}}
	}
	return nil
}

// bindingBuckets indexes bindings by bucket name. Adding and removing take constant time.
type bindingBuckets map[string][]*bucketEntry

// bucketEntry is a binding's entry in a bucket.
type bucketEntry struct {
	binding *binding
	name    string
	index   int
	rule    *headerRule
}

func (m bindingBuckets) addToBucket(b *binding, name string, rule *headerRule) {
	s := &bucketEntry{b, name, len(m[name]), rule}
	m[name], b.bucketEntries = append(m[name], s), append(b.bucketEntries, s)
}

func (m bindingBuckets) remove(b *binding) {
	for _, s := range b.bucketEntries {
		bucket := m[s.name]
		last := len(bucket) - 1
		bucket[s.index], bucket[last].index = bucket[last], s.index
		bucket[last] = nil
		m[s.name] = bucket[:last]
		if last == 0 {
			delete(m, s.name)
		}
	}
}

func (m bindingBuckets) collectMatches(r *Route, name []byte) {
	for _, s := range m[string(name)] {
		if s.rule == nil || s.rule.matches(r.readHeaders()) {
			r.bindings = append(r.bindings, s.binding)
		}
	}
}

type directMatcher struct{ bindingBuckets }

func (m directMatcher) add(b *binding) error {
	m.addToBucket(b, b.key, nil)
	return nil
}

func (m directMatcher) match(r *Route, key []byte) { m.collectMatches(r, key) }

type fanoutMatcher struct{ bindingBuckets }

func (m fanoutMatcher) add(b *binding) error {
	m.addToBucket(b, "", nil)
	return nil
}

func (m fanoutMatcher) match(r *Route, _ []byte) { m.collectMatches(r, nil) }

type topicMatcher struct{ trie *topictrie.Trie[*binding] }

func (m *topicMatcher) add(b *binding) error {
	m.trie.Insert(b.key, b)
	return nil
}

func (m *topicMatcher) remove(b *binding) { m.trie.Remove(b.key, b) }

func (m *topicMatcher) match(r *Route, key []byte) { r.bindings = m.trie.Match(key, r.bindings) }
