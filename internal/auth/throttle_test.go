package auth

import (
	"net/netip"
	"testing"
	"testing/synctest"
	"time"
)

func TestGuessingIsThrottledPerAddressAndName(t *testing.T) {
	f := newFixture(t, Options{FailuresPerMinute: 2})
	f.addUser("u")
	f.addUser("neighbor")
	exhaust := func(user string, from netip.Addr) {
		t.Helper()
		f.expectLogin(newCredentials(user, "1", from), ErrBadCredentials)
		f.expectLogin(newCredentials(user, "2", from), ErrBadCredentials)
		f.expectLogin(newCredentials(user, "3", from), ErrThrottled)
	}
	exhaust("nobody", firstAddress)
	exhaust("u", secondAddress)
	f.expectLogin(newCredentials("u", password, secondAddress), ErrThrottled)
	f.expectLogin(newCredentials("neighbor", password, secondAddress), nil)
	f.expectLogin(newCredentials("u", password, firstAddress), nil)
	exhaust("u", firstAddress)
	f.expectLogin(newCredentials("u", password, firstAddress), nil)

	exhaust("nobody", netip.MustParseAddr("2001:db8::1"))
	f.expectLogin(newCredentials("nobody", "4", netip.MustParseAddr("2001:db8::2")), ErrThrottled)
}

func TestCancelledFailuresCount(t *testing.T) {
	f := newFixture(t, Options{FailuresPerMinute: 2})
	f.addUser("u")
	f.expectLogin(newCredentials("u", password, firstAddress), nil)
	f.pauseWorkers()
	f.Login(newCredentials("u", "1", secondAddress), nil).Cancel()
	f.Login(newCredentials("u", "2", secondAddress), nil).Cancel()
	f.expectLogin(newCredentials("u", "3", secondAddress), ErrThrottled)
}

func TestPasswordCacheIgnoresUnknownThrottledSource(t *testing.T) {
	const knownSource, unknownSource loginSource = 0o010203, 0o040506
	r := passwordCache{passwordDigest{1}, knownSource.bloomBits()}
	if right, wrong := r.compareDigest(passwordDigest{1}, unknownSource, true); right || wrong {
		t.Error("the cache answered an unknown throttled source")
	}
	if right, _ := r.compareDigest(passwordDigest{1}, knownSource, true); !right {
		t.Error("the device is locked out")
	}
}

func TestThrottleIsBoundedAndExpires(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var th throttle
		th.init(10)
		for range 10 {
			th.recordFailure(0)
		}
		for s := range loginSource(3 * maxSources) {
			th.recordFailure(s + 1)
		}
		if !th.isExceeded(0) || len(th.emptyAt) > maxSources {
			t.Errorf("failures under other names evicted the throttled source, or the table has %d entries", len(th.emptyAt))
		}
		time.Sleep(6 * time.Second)
		if th.isExceeded(0) {
			t.Error("no guess is allowed after six seconds")
		}
		time.Sleep(time.Minute)
		if th.isExceeded(0) || th.emptyAt != nil {
			t.Error("the table was not released")
		}
	})
}
