package auth

import (
	"errors"
	"fmt"
	"io/fs"
	"net/netip"
	"os"
	"path/filepath"
	"runtime"

	"github.com/wrenmq/wrenmq/internal/store"
)

// SetupID is the ID of the user that setup mode gives its clients. That user keeps
// every right after setup mode ends, although nobody can log in as it, so the
// bindings and sessions from setup mode keep receiving messages.
const SetupID store.ID = 1

const (
	guestName = "guest"

	// The end of setup mode is recorded both in a file and in the store, and either is
	// sufficient.
	setupMarkerFile = "setup-done"
	setupMarkerText = "This broker has had a user, so it admits nobody without credentials.\n"

	addUserHint = "add a user with: wrenmq user add NAME --password-stdin"
)

var setupKey = store.Key{Kind: store.KindSetting, Item: store.HashName([]byte(setupMarkerFile))}

// SetupMode reports whether there has never been a user.
func (a *Authority) SetupMode() bool { return !a.isSetupOver.Load() }

// loginInSetupMode refuses credentials other than guest/guest even from a local
// client, since accepting any password would suggest a check that does not happen.
func (a *Authority) loginInSetupMode(c *Credentials) (Grant, error) {
	switch {
	case !c.Local:
		return Grant{}, newLoginError(ErrNotAuthorized, "setup mode admits only clients on this machine; "+addUserHint)
	case isLoopbackAlias(c.Address):
		return Grant{}, newLoginError(ErrNotAuthorized, fmt.Sprintf("setup mode admits only 127.0.0.1 and ::1, not %v, from which a proxy may relay remote clients; %s", c.Address, addUserHint))
	case c.isAnonymous(), c.User == guestName && string(c.Password) == guestName:
		return Grant{User: a.setupUser}, nil // of generation 0, which ends with setup mode
	default:
		return Grant{}, newLoginError(ErrBadCredentials, "setup mode admits only guest/guest or no user name; "+addUserHint)
	}
}

// isLoopbackAlias reports whether address is on loopback but is not the source
// address of an ordinary local client. Istio's sidecar connects from 127.0.0.6.
func isLoopbackAlias(address netip.Addr) bool {
	address = address.Unmap()
	return address.Is4() && address.IsLoopback() && address != netip.AddrFrom4([4]byte{127, 0, 0, 1})
}

// loadSetup determines whether setup mode has ended, and restores the marker file
// or the record if one is missing.
func (a *Authority) loadSetup(hadUsers bool) error {
	recorded := false
	err := a.store.Load(store.KindSetting, func(key store.Key, _ []byte) error {
		recorded = recorded || key == setupKey
		return nil
	})
	if err != nil {
		return err
	}
	_, err = os.Lstat(filepath.Join(a.dataDir, setupMarkerFile))
	marked := !errors.Is(err, fs.ErrNotExist)
	if !marked && !recorded && !hadUsers {
		return nil
	}
	a.isSetupOver.Store(true)
	if !recorded {
		a.store.Set(setupKey, []byte{1})
	}
	if !marked {
		if err := a.writeSetupMarker(); err != nil { // a full disk must not stop the start
			a.monitor.Log.Error().Err(err).Send()
		}
	}
	if len(a.byID) == 0 {
		a.monitor.Log.Warn().Msg("there are no users and setup mode is over, so nobody can log in; " + addUserHint)
	}
	return nil
}

func (a *Authority) writeSetupMarker() error {
	path := filepath.Join(a.dataDir, setupMarkerFile)
	err := os.WriteFile(path, []byte(setupMarkerText), 0o600)
	// Only the file's existence matters, so the directory needs the fsync. Windows
	// cannot fsync a directory.
	if err == nil && runtime.GOOS != "windows" {
		var dir *os.File
		if dir, err = os.Open(a.dataDir); err == nil {
			err = errors.Join(dir.Sync(), dir.Close())
		}
	}
	if err != nil {
		return fmt.Errorf("record the end of setup mode: %w", err)
	}
	return nil
}
