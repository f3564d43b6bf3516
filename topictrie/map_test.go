package topictrie

import (
	"maps"
	"math/rand/v2"
	"slices"
	"testing"
)

func TestMapAgreesWithBuiltin(t *testing.T) {
	r := rand.New(rand.NewPCG(4, 4))
	m, model := NewMap[int](MQTT), map[string]int{}
	applyOperation := func(op int, topic string, v int) {
		t.Helper()
		expected, present := model[topic]
		var actual int
		var ok bool
		switch op {
		case 0:
			actual, ok = m.Delete([]byte(topic))
			delete(model, topic)
		case 1:
			actual, ok = m.Get([]byte(topic))
		default:
			actual, ok = m.Set([]byte(topic), v)
			model[topic] = v
		}
		if actual != expected || ok != present || m.Len() != len(model) {
			t.Fatalf("operation %d on %q returned %d, %v; expected %d, %v", op, topic, actual, ok, expected, present)
		}
	}
	for step := range 20_000 {
		applyOperation(r.IntN(4), makeRandomTopic(r, MQTT), step)
	}
	topics := slices.Sorted(maps.Keys(model))
	for _, i := range r.Perm(len(topics)) {
		applyOperation(0, topics[i], 0)
		applyOperation(1, topics[r.IntN(len(topics))], 0)
	}
	if len(m.pages) != 0 {
		t.Errorf("the empty map has %d pages, expected 0", len(m.pages))
	}
}

func newDeviceMap(n int) *Map[uint64] {
	m := NewMap[uint64](MQTT)
	for i := range n {
		m.Set([]byte(formatDeviceTopic(i, "temp")), uint64(i))
	}
	return m
}

func TestMapMemory(t *testing.T) {
	const n = 50_000
	var m *Map[uint64]
	fullBytes := measureHeapGrowth(func() { m = newDeviceMap(n) })
	remainingBytes := fullBytes + measureHeapGrowth(func() {
		for i := range n {
			if i%101 != 0 {
				m.Delete([]byte(formatDeviceTopic(i, "temp")))
			}
		}
	})
	t.Logf("%d bytes per topic with its 8-byte value", fullBytes/n)
	if fullBytes > 24*n || remainingBytes > fullBytes/10 {
		t.Errorf("the full map uses %d bytes (limit %d), and %d with 1%% of the topics (limit %d)", fullBytes, 24*n, remainingBytes, fullBytes/10)
	}
	topic := []byte(formatDeviceTopic(101, "temp"))
	if allocs := testing.AllocsPerRun(10, func() { m.Get(topic); m.Set(topic, 1) }); allocs != 0 {
		t.Errorf("%v allocations to replace a value, expected 0", allocs)
	}
}

func BenchmarkMap(b *testing.B) {
	m := newDeviceMap(1_000_000)
	present, absent := []byte(formatDeviceTopic(123_456, "temp")), []byte(formatDeviceTopic(123_456, "new"))
	b.Run("Get", func(b *testing.B) {
		for b.Loop() {
			m.Get(present)
		}
	})
	b.Run("SetDelete", func(b *testing.B) {
		b.ReportAllocs()
		for b.Loop() {
			m.Set(absent, 1)
			m.Delete(absent)
		}
	})
	for name, filter := range map[string]string{"WalkAll": "site/+/dev/+/temp", "WalkOne": "site/+/dev/000123/#"} {
		b.Run(name, func(b *testing.B) {
			for b.Loop() {
				var last []byte
				for more := true; more; {
					last = m.Walk(filter, last, 100, func([]byte, uint64) {})
					more = last != nil
				}
			}
		})
	}
}
