package broker

import (
	"bytes"
	"cmp"
	"slices"
	"strings"

	"github.com/wrenmq/wrenmq/broker/queue"
	"github.com/wrenmq/wrenmq/internal/fieldtable"
)

const matchArgument = "x-match"

// headersMatcher indexes a binding by the conditions that a message must meet to be
// a candidate: each of them for "any", and the least common for "all".
type headersMatcher struct{ bindingBuckets }

// headerRule is the conditions of a binding. A void value requires only that the header exists.
type headerRule struct {
	conditions fieldtable.Table
	matchesAny bool
}

func (rule *headerRule) matches(headers fieldtable.Table) bool {
	for name, expected := range rule.conditions.All() {
		if matchesHeader(headers, name, expected) == rule.matchesAny {
			return rule.matchesAny
		}
	}
	return !rule.matchesAny
}

func matchesHeader(headers fieldtable.Table, name []byte, expected fieldtable.Value) bool {
	for key, v := range headers.All() {
		if bytes.Equal(key, name) {
			return expected.Kind() == fieldtable.KindVoid || convertBytesToString(expected).Equal(convertBytesToString(v))
		}
	}
	return false
}

// convertBytesToString turns a byte array into a string, since RabbitMQ matches one with the other.
func convertBytesToString(v fieldtable.Value) fieldtable.Value {
	if v.Kind() == fieldtable.KindBytes {
		b, _ := v.Bytes()
		return fieldtable.StringValue(b)
	}
	return v
}

// appendBucketName appends the name of a field's bucket. Values that can be equal
// with different encodings share the bucket of the void value.
func appendBucketName(dst, name []byte, v fieldtable.Value) []byte {
	v = widenInteger(convertBytesToString(v))
	if v.Kind() != fieldtable.KindInt64 && v.Kind() != fieldtable.KindString {
		v = fieldtable.VoidValue()
	}
	return fieldtable.AppendField(dst, name, v)
}

func (m headersMatcher) add(b *binding) error {
	arguments, mode := fieldtable.Table(b.arguments), "all"
	if _, given := arguments.Get(matchArgument); given {
		mode, _ = getText(arguments, matchArgument)
	}
	mode, withX := strings.CutSuffix(mode, "-with-x")
	if mode != "all" && mode != "any" {
		return queue.Errorf(queue.Invalid, "Invalid x-match field value; expected all, any, all-with-x, or any-with-x")
	}
	rule := &headerRule{matchesAny: mode == "any"}
	var names []string
	for name, v := range arguments.All() {
		if string(name) != matchArgument && (withX || !bytes.HasPrefix(name, []byte("x-"))) {
			rule.conditions = fieldtable.AppendField(rule.conditions, name, v)
			names = append(names, string(appendBucketName(nil, name, v)))
		}
	}
	switch {
	case rule.matchesAny:
	case len(names) == 0:
		names = []string{""}
	default:
		names = []string{slices.MinFunc(names, func(a, b string) int { return cmp.Compare(len(m.bindingBuckets[a]), len(m.bindingBuckets[b])) })}
	}
	for _, name := range names {
		m.addToBucket(b, name, rule)
	}
	return nil
}

func (m headersMatcher) match(r *Route, _ []byte) {
	m.collectMatches(r, nil)
	// A repeated header name must not cause a second search of its bucket.
	clear(r.searchedBuckets)
	for name, v := range r.readHeaders().All() {
		for _, v := range [...]fieldtable.Value{v, fieldtable.VoidValue()} {
			r.bucketName = appendBucketName(r.bucketName[:0], name, v)
			if bucket := m.bindingBuckets[string(r.bucketName)]; len(bucket) > 0 && addToSet(&r.searchedBuckets, bucket[0]) {
				m.collectMatches(r, r.bucketName)
			}
		}
	}
}
