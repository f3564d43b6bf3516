package auth

import (
	"runtime"
	"testing"

	"github.com/wrenmq/wrenmq/internal/must"
)

const deviceCount = 10_000

// BenchmarkCheck cycles through the users, as messages from many devices do.
func BenchmarkCheck(b *testing.B) {
	f := newFixture(b, Options{})
	f.addDevices(deviceCount, fastHash)
	users, topics, keys := f.Users(), make([]string, deviceCount), make([]string, deviceCount)
	for i, u := range users {
		topics[i], keys[i] = "devices/"+u.name+"/temp", "devices."+u.name+".temp"
	}
	backend := f.addUser("backend", RoleBackend)
	limited := newUserWithGrants("u", grants{Rights: Rights{Permissions: []Permission{{"/", "", `^(amq\.topic|jobs-\d+)$`, ""}}}})
	ruledUser := newUserWithRules("000123", newAllowRule("clients/%c/#"), newAllowRule("users/%u/#"), newAllowRule("site/+/dev/%u/#"), newDenyRule("site/+/dev/+/secret"))
	var memo PermissionCache
	for _, c := range []struct {
		name string
		may  func(i int) bool
	}{
		{"device topic", func(i int) bool { return users[i].MayAccessTopic(Write, "/", "id", topics[i]) }},
		{"four rules", func(int) bool { return ruledUser.MayAccessTopic(Write, "/", "id", "site/3/dev/000123/temp") }},
		{"four rules, cached", func(int) bool { return memo.MayAccessTopic(ruledUser, Write, "/", "id", "site/3/dev/000123/temp") }},
		{"device topic, not cached", func(i int) bool { return memo.MayAccessTopic(users[i], Write, "/", "id", topics[i]) }},
		{"device cross", func(i int) bool { return users[i].CanBridgeTopic(Write, "/", "id", topics[i]) }},
		{"device key", func(i int) bool { return users[i].MayRoute(Write, "/", TopicExchange, keys[i]) }},
		{"backend topic", func(i int) bool { return backend.CanBridgeTopic(Read, "/", "id", topics[i]) }},
		{"backend resource", func(int) bool { return backend.MayAccessResource(Write, "/", "jobs-7") }},
		{"regexp resource", func(int) bool { return limited.MayAccessResource(Write, "/", "jobs-7") }},
	} {
		b.Run(c.name, func(b *testing.B) {
			b.ReportAllocs()
			for i := 0; b.Loop(); i++ {
				if !c.may(i % deviceCount) {
					b.Fatal("refused")
				}
			}
		})
	}
}

func BenchmarkFirstLogin(b *testing.B) {
	hash := must.Get(HashPassword(password))
	for b.Loop() {
		if !verifyPassword(hash, []byte(password)) {
			b.Fatal("refused")
		}
	}
}

func BenchmarkCachedLogin(b *testing.B) {
	f := newFixture(b, Options{})
	f.addUser("u", RoleDevice)
	c := newCredentials("u", password, firstAddress)
	f.expectLogin(c, nil)
	b.ReportAllocs()
	for b.Loop() {
		must.Get(f.Login(c, nil).Result())
	}
}

// BenchmarkOpen also reports the heap that each user takes.
func BenchmarkOpen(b *testing.B) {
	f := newFixture(b, Options{})
	f.addDevices(deviceCount, must.Get(HashPassword(password)))
	f.restart()
	heap := func() float64 {
		var stats runtime.MemStats
		runtime.GC()
		runtime.GC()
		runtime.ReadMemStats(&stats)
		return float64(stats.HeapAlloc)
	}
	var a *Authority
	for b.Loop() {
		a = must.Get(Open(f.options))
	}
	with := heap()
	runtime.KeepAlive(a)
	b.ReportMetric((with-heap())/deviceCount, "B/user")
}
