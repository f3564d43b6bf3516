package auth

import (
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/wrenmq/wrenmq/internal/must"
)

func TestSetupModeAdmitsOnlyLocalGuests(t *testing.T) {
	f := newFixture(t, Options{})
	f.restart()
	f.expectLogin(Credentials{User: guestName, Password: []byte(guestName), Local: true}, nil)
	f.expectLogin(Credentials{User: guestName, Password: []byte("other"), Local: true}, ErrBadCredentials)
	f.expectLogin(Credentials{User: "other", Local: true}, ErrBadCredentials)
	f.expectLogin(newCredentials(guestName, guestName, firstAddress), ErrNotAuthorized)
	if _, err := f.Login(Credentials{Anonymous: guestName}, nil).Result(); err == nil || !strings.Contains(err.Error(), "wrenmq user add") {
		t.Errorf("a remote client: %v", err)
	}
	grant := f.expectLogin(Credentials{Local: true}, nil)
	if u := grant.User; !grant.Valid() || !u.HasTag(TagAdministrator) || !u.MayAccessResource(Configure, "any", "q") || !u.CanBridgeTopic(Read, "/", "", "$SYS/x") {
		t.Error("setup mode lacks a right")
	}

	var change Change
	f.Watch(func(c Changes) { change = c[grant.User] })
	f.addUser("first")
	if change != LoggedOut || grant.Valid() || !strings.Contains(f.log.String(), "setup mode is over") {
		t.Error("the first user did not end setup mode's logins, or did not say so")
	}
	f.expectLogin(Credentials{Local: true}, ErrNotAuthorized)
	f.expectLogin(Credentials{User: guestName, Password: []byte(guestName), Local: true}, ErrBadCredentials)
	if !f.UserByID(SetupID).MayRoute(Read, "/", TopicExchange, "a") {
		t.Error("bindings from setup mode have stopped collecting")
	}
}

func TestSetupModeNeverReturns(t *testing.T) {
	f := newFixture(t, Options{})
	f.addUser("u")
	must.NoError(t, f.DeleteUser("u"))
	// The marker file and the record restore each other, so either may be lost in turn.
	for _, loseMarker := range []bool{true, false, true} {
		must.NoError(t, f.store.Sync(f.store.LastDurablePosition()))
		f.stop()
		for _, entry := range must.Get(os.ReadDir(f.dataDir)) {
			if (entry.Name() == setupMarkerFile) == loseMarker {
				must.NoError(t, os.RemoveAll(filepath.Join(f.dataDir, entry.Name())))
			}
		}
		f.start()
		f.expectLogin(Credentials{Local: true}, ErrNotAuthorized)
	}
}

func TestSetupModeRefusesLoopbackAliases(t *testing.T) {
	f := newFixture(t, Options{})
	for address, expected := range map[string]error{
		"127.0.0.1": nil, "::1": nil, "::ffff:127.0.0.1": nil,
		"127.0.0.6": ErrNotAuthorized, "::ffff:127.0.0.6": ErrNotAuthorized, "127.1.0.1": ErrNotAuthorized,
	} {
		f.expectLogin(Credentials{Local: true, Address: netip.MustParseAddr(address)}, expected)
	}
}
