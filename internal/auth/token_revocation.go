package auth

import (
	"fmt"
	"time"

	"github.com/golang-jwt/jwt/v5"
)

// A token names its user only by sub, so only its iat can tell a deleted user's
// token from that of a later user of the same name.

// maxCutoffAfterExpiry bounds the effect of one wrong iat, such as one in
// milliseconds. An issuerCutoff that is later than a token's exp by more than this
// does not apply to a token that is current by this machine's clock.
const maxCutoffAfterExpiry = 24 * time.Hour

// loginByToken logs in the subject of a verified token.
func (a *Authority) loginByToken(claims *jwt.RegisteredClaims, expires time.Time) (Grant, error) {
	if claims.IssuedAt != nil {
		a.issuerClock.observe(claims.IssuedAt.Time, time.Now())
	}
	grant, err := a.loginByName(claims.Subject, "the token's subject")
	if err != nil {
		return Grant{}, err
	}
	// The user was read first, so the deletion of any predecessor is visible here.
	if retired, isRetired := a.lookUpRetiredName(claims.Subject); isRetired {
		if retired.advanceCutoffs(&a.issuerClock) {
			retired = a.saveAdvancedCutoffs(grant.User.name)
			_ = a.store.Sync(a.store.LastDurablePosition()) // after an error, the record is written when the disk recovers
		}
		if err := retired.checkToken(claims); err != nil {
			return Grant{}, newLoginError(ErrBadCredentials, err.Error())
		}
	}
	grant.Expires = expires
	return grant, nil
}

func (r *retiredName) checkToken(claims *jwt.RegisteredClaims) error {
	if claims.IssuedAt == nil {
		return fmt.Errorf("the token has no iat claim, which is required because an earlier user %q was deleted", claims.Subject)
	}
	cutoff := time.Unix(max(r.localCutoff, r.issuerCutoff), 0)
	isCurrent := !claims.IssuedAt.After(time.Now().Add(minNotBeforeLeeway))
	if isCurrent && cutoff.Sub(claims.ExpiresAt.Time) > maxCutoffAfterExpiry {
		cutoff = time.Unix(r.localCutoff, 0)
	}
	if !claims.IssuedAt.After(cutoff) {
		return fmt.Errorf("the token's iat %s is not after %s, when an earlier user %q was deleted", formatTime(claims.IssuedAt.Time), formatTime(cutoff), claims.Subject)
	}
	return nil
}

// advanceCutoffs dates the deletion by what is known of both clocks now, and
// reports whether a cutoff has increased. That happens when this machine's clock
// was set forward, or a token has shown that it is behind.
func (r *retiredName) advanceCutoffs(clock *issuerClock) bool {
	if r.deletedAt.IsZero() {
		return false
	}
	now := time.Now()
	localCutoff := max(r.localCutoff, now.Add(-now.Sub(r.deletedAt)).Unix())
	issuerCutoff := max(r.issuerCutoff, clock.estimateAt(r.deletedAt).Unix())
	hasIncreased := localCutoff > r.localCutoff || issuerCutoff > r.issuerCutoff
	r.localCutoff, r.issuerCutoff = localCutoff, issuerCutoff
	return hasIncreased
}

// saveAdvancedCutoffs applies advanceCutoffs to the stored entry, and returns it.
func (a *Authority) saveAdvancedCutoffs(name string) retiredName {
	a.editMu.Lock()
	defer a.editMu.Unlock()
	retired := a.retiredNames[name]
	retired.advanceCutoffs(&a.issuerClock)
	a.store.Set(encodeRetiredName(name, retired))
	a.mu.Lock()
	defer a.mu.Unlock()
	a.retiredNames[name] = retired
	return retired
}

// waitForTokenCutoffs returns once a second has passed since the deletion of each
// name that e added again. An iat has whole seconds, so a token issued earlier for
// the new user could be refused.
func (a *Authority) waitForTokenCutoffs(e *Edit) {
	if a.jwt.Load() == nil {
		return
	}
	for name, d := range e.drafts {
		if retired, isRetired := a.lookUpRetiredName(name); isRetired && d != nil && d.user == nil {
			time.Sleep(time.Until(retired.deletedAt.Add(time.Second)))
		}
	}
}
