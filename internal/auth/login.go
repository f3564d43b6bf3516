package auth

import (
	"bytes"
	"container/list"
	"context"
	"crypto/x509"
	"errors"
	"fmt"
	"hash/maphash"
	"net/netip"
	"strings"
	"sync/atomic"
	"time"

	"github.com/wrenmq/wrenmq/internal/monitor"
	"github.com/wrenmq/wrenmq/internal/store"
)

// Errors of a login, for errors.Is. The full error text is for the log only,
// because it may reveal whether a user exists.
var (
	ErrBadCredentials = errors.New("bad user name or password")
	ErrNotAuthorized  = errors.New("not authorized")
	ErrThrottled      = errors.New("too many failed logins")
	ErrOverloaded     = errors.New("too many logins at once")
)

func newLoginError(kind error, reason string) error { return fmt.Errorf("%w: %s", kind, reason) }

// Credentials are what a client presents. Login copies what it keeps.
type Credentials struct {
	User     string
	Password []byte
	// Certificate is the client's, if TLS has verified it. Its common name is
	// the user unless a password is given.
	Certificate *x509.Certificate
	// Anonymous is the name of the listener's user for clients without credentials.
	Anonymous string

	// Local is set if the client is known to be on this machine.
	Local   bool
	Address netip.Addr
	// ClientID is used only to log an id that cannot fill %c. It is empty for
	// protocols other than MQTT.
	ClientID string
}

func (c *Credentials) isAnonymous() bool { return c.User == "" && len(c.Password) == 0 }

// Grant is the result of a successful login. A connection needs to keep only User.
type Grant struct {
	User *User
	// Expires is when the connection must be closed, if it is not zero.
	Expires time.Time

	generation uint32
}

// Valid reports whether the user has not been logged out since the login. Call it
// after registering the connection where a watcher finds it, so that no logout is
// missed.
func (g Grant) Valid() bool { return g.User.generation.Load() == g.generation && !g.User.Deleted() }

// Waker is notified, on a worker goroutine, when an attempt is done. Wake must not
// block.
type Waker interface{ Wake() }

// Attempt is a login that is complete or in progress.
type Attempt struct {
	done  atomic.Bool
	grant Grant
	err   error

	// The following fields serve an attempt that is queued for a worker.
	authority        *Authority
	credentials      Credentials
	waker            Waker
	isFailureCounted bool          // the throttle has recorded this attempt
	queueElement     *list.Element // guarded by loginQueue.mu
}

// Done reports whether the result is available.
func (t *Attempt) Done() bool { return t.done.Load() }

// Result returns the outcome of an attempt that is Done.
func (t *Attempt) Result() (Grant, error) {
	if !t.Done() {
		return Grant{}, ErrOverloaded
	}
	return t.grant, t.err
}

// Cancel dequeues an attempt whose connection has closed. If a worker is already
// processing it, the waker is still called.
func (t *Attempt) Cancel() { t.authority.loginQueue.remove(t) }

func (t *Attempt) setResult(grant Grant, err error) {
	if err == nil {
		t.authority.warnOfInvalidPlaceholders(grant.User, t.credentials.ClientID)
	}
	t.grant, t.err = grant, err
	t.credentials = Credentials{}
	t.done.Store(true)
}

// Login starts an attempt and never blocks. Most attempts are Done when it
// returns. For the others a worker calls w.Wake on completion, possibly before
// Login returns, so w must tolerate a spurious call.
func (a *Authority) Login(c Credentials, w Waker) *Attempt {
	t := &Attempt{authority: a, credentials: c, waker: w}
	grant, err := t.tryFastPath()
	if errors.Is(err, errNeedsWorker) {
		t.credentials.User, t.credentials.ClientID = strings.Clone(c.User), strings.Clone(monitor.TruncateText(c.ClientID))
		t.credentials.Password, t.credentials.Certificate = bytes.Clone(c.Password), nil
		if a.loginQueue.add(t) {
			return t
		}
		err = ErrOverloaded
	}
	t.setResult(grant, err)
	return t
}

// LoginAndWait is the blocking form of Login.
func (a *Authority) LoginAndWait(ctx context.Context, c Credentials) (Grant, error) {
	woken := make(store.Signal)
	t := a.Login(c, woken)
	if !t.Done() {
		select {
		case <-woken:
		case <-ctx.Done():
			t.Cancel()
			return Grant{}, fmt.Errorf("%w: %w", ErrOverloaded, ctx.Err())
		}
	}
	return t.Result()
}

var errNeedsWorker = errors.New("the login needs a worker")

func (t *Attempt) tryFastPath() (Grant, error) {
	a, c := t.authority, &t.credentials
	switch {
	case a.SetupMode():
		return a.loginInSetupMode(c)
	case c.Certificate != nil && len(c.Password) == 0:
		return a.loginByCertificate(c.Certificate)
	case c.isAnonymous() && c.Anonymous != "":
		return a.loginByName(c.Anonymous, "the listener's anonymous user")
	case c.isAnonymous():
		return Grant{}, newLoginError(ErrNotAuthorized, "this listener admits no anonymous clients")
	case len(c.Password) == 0:
		return Grant{}, newLoginError(ErrBadCredentials, "no password was given")
	case len(c.User) > maxNameBytes:
		return Grant{}, newLoginError(ErrBadCredentials, fmt.Sprintf("the user name has %d bytes, and the limit is %d", len(c.User), maxNameBytes))
	case a.jwt.Load().isToken(c.Password):
		return Grant{}, errNeedsWorker
	}
	return t.checkPasswordCache()
}

func (t *Attempt) runSlowPath() (Grant, error) {
	a, c := t.authority, &t.credentials
	if verifier := a.jwt.Load(); verifier.isToken(c.Password) {
		claims, expires, err := verifier.verify(c.Password)
		if err != nil {
			return Grant{}, newLoginError(ErrBadCredentials, err.Error())
		}
		return a.loginByToken(&claims, expires)
	}
	if !t.isFailureCounted { // other attempts may have filled the cache or the throttle meanwhile
		if grant, err := t.checkPasswordCache(); !errors.Is(err, errNeedsWorker) {
			return grant, err
		}
	}
	return t.verifyPasswordHash()
}

// loginByName logs in a user who was authenticated without a password. source says
// where name came from, for the error.
func (a *Authority) loginByName(name, source string) (Grant, error) {
	u := a.User(name)
	if u == nil {
		return Grant{}, newLoginError(ErrNotAuthorized, fmt.Sprintf("%s, %q, is not a user", source, monitor.TruncateText(name)))
	}
	return Grant{User: u, generation: u.generation.Load()}, nil
}

// checkPasswordCache decides a password login from the cache and the throttle. It
// returns errNeedsWorker if the slow hash is needed.
func (t *Attempt) checkPasswordCache() (Grant, error) {
	a, c := t.authority, &t.credentials
	if len(c.Password) > maxPasswordBytes {
		return Grant{}, newLoginError(ErrBadCredentials, fmt.Sprintf("the password is longer than the limit of %d bytes", maxPasswordBytes))
	}
	source, digest := a.hashSource(c), a.digestPassword(c)
	throttled := a.throttle.isExceeded(source)
	if u := a.User(c.User); u != nil {
		u.mu.Lock()
		grant := Grant{User: u, generation: u.generation.Load()}
		isMatch, isMismatch := u.passwordCache.compareDigest(digest, source, throttled)
		u.mu.Unlock()
		if isMatch {
			return grant, nil
		}
		// A client that is not admitted at once learns that the password is wrong, so the
		// failure counts even if the attempt is cancelled.
		t.isFailureCounted = isMismatch && !throttled
		if t.isFailureCounted {
			a.throttle.recordFailure(source)
		}
	}
	if throttled {
		return Grant{}, newLoginError(ErrThrottled, "for this user name from this address")
	}
	return Grant{}, errNeedsWorker
}

func (t *Attempt) verifyPasswordHash() (Grant, error) {
	a, c := t.authority, &t.credentials
	grant := Grant{User: a.User(c.User)}
	hash, reason := "", "there is no such user"
	if grant.User != nil {
		hash, grant.generation = grant.User.loadPasswordHash()
		reason = "the user has no password"
	}
	switch {
	case hash == "":
		verifyPassword(a.selectDummyHash(c.User), c.Password)
	case !verifyPassword(hash, c.Password):
		reason = "the password is wrong"
	case grant.User.cachePassword(grant.generation, a.digestPassword(c), a.hashSource(c)):
		return grant, nil
	default: // the password changed during the hash
		return t.verifyPasswordHash()
	}
	if !t.isFailureCounted {
		a.throttle.recordFailure(a.hashSource(c))
	}
	return Grant{}, newLoginError(ErrBadCredentials, reason)
}

// selectDummyHash returns the hash to compute for a name without one, so that
// timing does not reveal which users exist. It is an existing user's hash, since
// imported hashes differ in cost. It is never an Argon2 hash, with which any
// client could make the broker allocate up to 64 MiB per attempt.
func (a *Authority) selectDummyHash(name string) string {
	a.mu.RLock()
	defer a.mu.RUnlock()
	if n := uint64(len(a.byID)); n > 0 {
		if hash, _ := a.byID[maphash.String(a.seed, name)%n].loadPasswordHash(); hash != "" && !strings.HasPrefix(hash, "$"+schemeArgon2id+"$") {
			return hash
		}
	}
	return defaultDummyHash
}

func (a *Authority) warnOfInvalidPlaceholders(u *User, clientID string) {
	warn := func(what, placeholder string) {
		a.monitor.ClientLog.Warn().Str("user", u.name).Str("client_id", monitor.TruncateText(clientID)).Msgf(
			"the %s holds one of # + * / or NUL, so rules with %s allow this client nothing, and deny rules treat it as a wildcard", what, placeholder)
	}
	p := u.profile.Load()
	if p.usesUserName && u.placeholderName == "" {
		warn("user name", "%u")
	}
	if p.usesClientID && !IsValidPlaceholderValue(clientID) {
		warn("client id is empty or", "%c")
	}
}
