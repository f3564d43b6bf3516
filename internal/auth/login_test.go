package auth

import (
	"crypto/x509"
	"crypto/x509/pkix"
	"errors"
	"fmt"
	"strings"
	"sync"
	"testing"

	"github.com/wrenmq/wrenmq/internal/must"
)

func TestLoginMethods(t *testing.T) {
	f := newFixture(t, Options{})
	f.addUser("u")
	must.NoError(t, f.AddUser(Account{Name: "keyless"}))
	certificate := func(name string) *x509.Certificate { return &x509.Certificate{Subject: pkix.Name{CommonName: name}} }
	for _, c := range []struct {
		Credentials
		user string
		err  error
	}{
		{newCredentials("u", password, firstAddress), "u", nil},
		{newCredentials("u", "wrong", firstAddress), "", ErrBadCredentials},
		{newCredentials("u", "", firstAddress), "", ErrBadCredentials},
		{newCredentials("u", strings.Repeat("p", maxPasswordBytes+1), firstAddress), "", ErrBadCredentials},
		{newCredentials("nobody", password, firstAddress), "", ErrBadCredentials}, // although it matches the dummy hash
		{newCredentials("keyless", password, firstAddress), "", ErrBadCredentials},
		{newCredentials("", password, firstAddress), "", ErrBadCredentials},
		{Credentials{}, "", ErrNotAuthorized},
		{Credentials{Anonymous: "keyless"}, "keyless", nil},
		{Credentials{Anonymous: "nobody"}, "", ErrNotAuthorized},
		{Credentials{Anonymous: "keyless", User: "u"}, "", ErrBadCredentials},
		{Credentials{Certificate: certificate("keyless"), User: "u"}, "keyless", nil},
		{Credentials{Certificate: certificate("keyless"), User: "u", Password: []byte(password)}, "u", nil},
		{Credentials{Certificate: certificate("nobody"), Anonymous: "u"}, "", ErrNotAuthorized},
	} {
		if grant := f.expectLogin(c.Credentials, c.err); grant.User != f.User(c.user) {
			t.Errorf("%+v logged in as %v", c, grant.User)
		}
	}
}

// pauseWorkers keeps slow attempts waiting until release is called.
func (f *fixture) pauseWorkers() (release func()) {
	f.loginQueue.running.Wait()
	f.loginQueue.maxWorkers = 0
	return func() {
		f.loginQueue.maxWorkers, f.loginQueue.workerCount = 1, 1
		f.loginQueue.runWorker()
	}
}

type wakeCounter int

func (w *wakeCounter) Wake() { *w++ }

func TestVerifiedPasswordIsCachedUntilItChanges(t *testing.T) {
	f := newFixture(t, Options{})
	f.addUser("u")
	f.expectLogin(newCredentials("u", password, firstAddress), nil)
	if _, err := f.Login(newCredentials("u", password, secondAddress), nil).Result(); err != nil {
		t.Errorf("the second login was not immediate: %v", err)
	}
	f.updateUser("u", func(c *Account) { c.PasswordHash = must.Get(HashPassword("new")) })
	f.expectLogin(newCredentials("u", password, firstAddress), ErrBadCredentials)
	f.expectLogin(newCredentials("u", "new", firstAddress), nil)
}

func TestLoginQueueLimitAndCancellation(t *testing.T) {
	f := newFixture(t, Options{MaxWaiting: 2})
	f.addUser("u")
	release := f.pauseWorkers()
	var woken wakeCounter
	c := newCredentials("u", password, firstAddress)
	kept, abandoned := f.Login(c, &woken), f.Login(c, &woken)
	f.expectLogin(c, ErrOverloaded)
	abandoned.Cancel()
	late := f.Login(c, &woken)
	clear(c.Password) // as the loop reuses its buffer
	if kept.Done() || late.Done() {
		t.Fatal("a hash was computed on the caller's goroutine")
	}
	release()
	_, keptErr := kept.Result()
	_, lateErr := late.Result()
	if keptErr != nil || lateErr != nil || abandoned.Done() || woken != 2 {
		t.Errorf("%v, %v, %d woken", keptErr, lateErr, woken)
	}
	f.Close()
	f.expectLogin(newCredentials("u", "other", firstAddress), ErrOverloaded)
}

func TestWaitingLoginSeesRevocation(t *testing.T) {
	f := newFixture(t, Options{})
	f.addUser("u")
	release := f.pauseWorkers()
	attempt := f.Login(newCredentials("u", password, firstAddress), new(wakeCounter))
	must.NoError(t, f.DeleteUser("u"))
	release()
	if _, err := attempt.Result(); !errors.Is(err, ErrBadCredentials) {
		t.Error(err)
	}
}

func TestConcurrentLoginsFromOneAddress(t *testing.T) {
	const devices = 1000
	f := newFixture(t, Options{})
	f.addDevices(devices, fastHash)
	var all sync.WaitGroup
	for i := range devices {
		all.Go(func() {
			given, expected := password, error(nil)
			if i%20 == 0 {
				given, expected = "wrong", ErrBadCredentials
			}
			for range 3 {
				if _, err := f.LoginAndWait(t.Context(), newCredentials(formatDeviceName(i), given, firstAddress)); !errors.Is(err, expected) {
					t.Errorf("device %d: %v", i, err)
				}
			}
		})
	}
	f.setRole(RoleDevice, newAllowRule("other/%u"))
	all.Wait()
}

func TestLogSaysWhyPlaceholderGrantsNothing(t *testing.T) {
	f := newFixture(t, Options{})
	f.setRole("r", newAllowRule("a/%u"), newAllowRule("b/%c"))
	f.addUser("plain", "r")
	f.addUser("a+b", "r")
	f.addUser("a.b", "r")
	for _, c := range []struct{ user, clientID, expected string }{
		{"plain", "id", ""}, {"plain", "#", "%c"}, {"plain", "", "%c"}, {"a+b", "id", "%u"}, {"a.b", "c.d", ""},
	} {
		f.log.Reset()
		f.expectLogin(Credentials{User: c.user, Password: []byte(password), ClientID: c.clientID}, nil)
		if log := f.log.String(); !strings.Contains(log, c.expected) || strings.Count(log, "\n") != len(c.expected)/2 || strings.Contains(log, password) {
			t.Errorf("%+v logged %q", c, log)
		}
	}
}

func formatDeviceName(i int) string { return fmt.Sprintf("device-%05d", i) }

func (f *fixture) addDevices(n int, hash string) {
	must.NoError(f.t, f.Edit(func(e *Edit) error {
		for i := range n {
			account := must.Get(e.Add(formatDeviceName(i)))
			account.PasswordHash, account.Roles = hash, []string{RoleDevice}
		}
		return nil
	}))
}
