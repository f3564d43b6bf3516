package auth

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/golang-jwt/jwt/v5"

	"github.com/wrenmq/wrenmq/internal/must"
)

func newTokenFixture(t *testing.T) *fixture {
	return newFixture(t, Options{JWT: must.Get(newTestJWT("HS256", testSecret, ""))})
}

// issueToken returns a token from an issuer whose clock is ahead by clockOffset.
func issueToken(subject string, clockOffset time.Duration) Credentials {
	now := time.Now().Add(clockOffset)
	return Credentials{Password: signToken(jwt.MapClaims{"sub": subject, "iat": now.Unix(), "exp": now.Add(time.Hour).Unix()}, nil)}
}

func TestTokenOfDeletedUserStaysRevoked(t *testing.T) {
	for _, clockOffset := range []time.Duration{0, 30 * time.Second, 10 * time.Minute, 20 * 365 * 24 * time.Hour} {
		synctest.Test(t, func(t *testing.T) {
			f := newTokenFixture(t)
			f.addUser("u")
			oldToken := issueToken("u", clockOffset)
			undatedToken := Credentials{Password: signToken(jwt.MapClaims{"sub": "u", "exp": time.Now().Add(clockOffset + time.Hour).Unix()}, nil)}
			f.expectLogin(oldToken, nil)
			f.expectLogin(undatedToken, nil)
			f.SetJWT(must.Get(newTestJWT("HS256", testSecret, "")))
			must.NoError(t, f.DeleteUser("u"))
			f.addUser("u", RoleBackend)
			newToken := issueToken("u", clockOffset)
			for range 2 {
				f.expectLogin(oldToken, ErrBadCredentials)
				f.expectLogin(undatedToken, ErrBadCredentials)
				f.expectLogin(newToken, nil)
				f.restart()
			}
		})
	}
}

func TestLaterTokenCorrectsTimeOfDeletion(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const clockOffset = 1000 * time.Hour
		f := newTokenFixture(t)
		f.addUser("u")
		unusedToken := issueToken("u", clockOffset)
		must.NoError(t, f.DeleteUser("u"))
		f.addUser("u")
		f.expectLogin(issueToken("u", clockOffset), nil)
		f.expectLogin(unusedToken, ErrBadCredentials)
		f.restart()
		f.expectLogin(unusedToken, ErrBadCredentials)
	})
}

func TestWrongIssueTimeDoesNotLockOutReplacement(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newTokenFixture(t)
		f.addUser("u")
		oldToken := issueToken("u", 0)
		f.expectLogin(issueToken("u", 1000*time.Hour), nil)
		must.NoError(t, f.DeleteUser("u"))
		f.addUser("u")
		f.expectLogin(oldToken, ErrBadCredentials)
		f.expectLogin(issueToken("u", 0), nil)
	})
}
