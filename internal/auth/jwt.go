package auth

import (
	"bytes"
	"cmp"
	"encoding/pem"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/golang-jwt/jwt/v5"

	"github.com/wrenmq/wrenmq/internal/monitor"
	"github.com/wrenmq/wrenmq/internal/textfile"
)

const (
	maxTokenBytes = 16 << 10
	// defaultAudience is what the claim aud must name if no audience is set.
	defaultAudience = "wrenmq"
	// minNotBeforeLeeway lets a new token log in although the issuer's clock is
	// slightly ahead of ours.
	minNotBeforeLeeway = time.Minute
)

// JWTOptions configure a JWT.
type JWTOptions struct {
	// Algorithm is the only one accepted, such as HS256, RS256, ES256 or EdDSA.
	Algorithm string
	// Keys holds the contents of the key files: one shared secret each for an HS
	// algorithm, and otherwise any number of public keys or certificates in PEM.
	Keys [][]byte
	// Audience must be in each token's aud. If it is empty, a token either has no
	// aud or names "wrenmq" there.
	Audience string
	// Issuer, if not empty, must equal each token's iss.
	Issuer string
	// Leeway is how long a token stays valid after its exp, and before its nbf.
	Leeway time.Duration
}

// JWT verifies tokens that are given as passwords. A token needs an expiry, and
// its subject is the user, whatever user name comes with it. A JWT is safe for
// concurrent use.
type JWT struct {
	options JWTOptions
	parser  *jwt.Parser
	keys    jwt.VerificationKeySet

	// issuerClock serves only tokens whose iat shows that this machine's clock is
	// behind, so one wrong iat cannot expire the tokens from this machine's past.
	issuerClock issuerClock
}

// NewJWTWithOptions returns a verifier that accepts a signature by any of the keys.
func NewJWTWithOptions(options JWTOptions) (*JWT, error) {
	verifier := &JWT{
		options: options,
		parser:  jwt.NewParser(jwt.WithValidMethods([]string{options.Algorithm}), jwt.WithoutClaimsValidation()),
	}
	for i, content := range options.Keys {
		keys, err := parseKeyFile(jwt.GetSigningMethod(options.Algorithm), content)
		if err != nil {
			return nil, fmt.Errorf("JWT algorithm %q, key file %d of %d: %w", options.Algorithm, i+1, len(options.Keys), err)
		}
		verifier.keys.Keys = append(verifier.keys.Keys, keys...)
	}
	return verifier, nil
}

func parseKeyFile(method jwt.SigningMethod, content []byte) ([]jwt.VerificationKey, error) {
	switch method := method.(type) {
	case *jwt.SigningMethodHMAC:
		return parseSecret(content, method.Hash.Size())
	case *jwt.SigningMethodRSA, *jwt.SigningMethodRSAPSS:
		return parsePublicKeys(content, jwt.ParseRSAPublicKeyFromPEM)
	case *jwt.SigningMethodECDSA:
		return parsePublicKeys(content, jwt.ParseECPublicKeyFromPEM)
	case *jwt.SigningMethodEd25519:
		return parsePublicKeys(content, jwt.ParseEdPublicKeyFromPEM)
	}
	return nil, errors.New("use HS, RS, PS or ES with 256, 384 or 512, or EdDSA")
}

// parseSecret returns the secret with and without its final line ending, which
// may be part of it or may have been added by an editor.
func parseSecret(content []byte, minBytes int) ([]jwt.VerificationKey, error) {
	if bytes.Contains(content, []byte("-----BEGIN")) {
		return nil, errors.New("the algorithm takes a shared secret, not a PEM key")
	}
	if len(content) < minBytes { // RFC 7518, section 3.2
		return nil, fmt.Errorf("the secret has %d bytes and needs at least %d", len(content), minBytes)
	}
	keys := []jwt.VerificationKey{bytes.Clone(content)}
	if line := bytes.TrimRight(content, "\r\n"); len(line) < len(content) && len(line) >= minBytes {
		keys = append(keys, bytes.Clone(line))
	}
	return keys, nil
}

func parsePublicKeys[Key any](content []byte, parse func([]byte) (Key, error)) ([]jwt.VerificationKey, error) {
	var keys []jwt.VerificationKey
	text := bytes.ReplaceAll(textfile.Decode(content), []byte("\uFEFF"), nil)
	for block, rest := pem.Decode(text); block != nil; block, rest = pem.Decode(rest) {
		key, err := parse(pem.EncodeToMemory(block))
		if err != nil {
			return nil, fmt.Errorf("PEM block %d (%s): %w", len(keys)+1, block.Type, err)
		}
		keys = append(keys, key)
	}
	if keys == nil {
		return nil, errors.New("the file holds no public key in PEM")
	}
	return keys, nil
}

// SetJWT replaces the verifier for later logins. Nil turns tokens off.
func (a *Authority) SetJWT(verifier *JWT) { a.jwt.Store(verifier) }

// isToken reports whether password is to be treated as a token: it has three
// parts, and the first starts with {" in base64. j may be nil.
func (j *JWT) isToken(password []byte) bool {
	return j != nil && len(password) <= maxTokenBytes &&
		bytes.HasPrefix(password, []byte("eyJ")) && bytes.Count(password, []byte(".")) == 2
}

// verify returns the token's claims, and its expiry by this machine's clock.
func (j *JWT) verify(text []byte) (claims jwt.RegisteredClaims, expires time.Time, err error) {
	token, err := j.parser.ParseWithClaims(string(text), &claims, func(*jwt.Token) (any, error) { return j.keys, nil })
	if err != nil {
		return claims, time.Time{}, err
	}
	if extensions, ok := token.Header["crit"]; ok { // RFC 7515, section 4.1.11
		return claims, time.Time{}, fmt.Errorf("the token needs the unsupported extensions %q in crit", monitor.TruncateText(fmt.Sprint(extensions)))
	}
	if err := j.checkAudienceAndIssuer(&claims); err != nil {
		return claims, time.Time{}, err
	}
	expires, err = j.checkValidityPeriod(&claims)
	return claims, expires, err
}

func (j *JWT) checkAudienceAndIssuer(claims *jwt.RegisteredClaims) error {
	audience := cmp.Or(j.options.Audience, defaultAudience)
	mayOmitAudience := j.options.Audience == "" && len(claims.Audience) == 0
	if !mayOmitAudience && !slices.Contains(claims.Audience, audience) { // RFC 7519, section 4.1.3
		return fmt.Errorf("the token's audience %q does not include %q", monitor.TruncateText(fmt.Sprint(claims.Audience)), audience)
	}
	if j.options.Issuer != "" && claims.Issuer != j.options.Issuer {
		return fmt.Errorf("the token's issuer is %q, not %q", monitor.TruncateText(claims.Issuer), j.options.Issuer)
	}
	return nil
}

func (j *JWT) checkValidityPeriod(claims *jwt.RegisteredClaims) (expires time.Time, err error) {
	if claims.ExpiresAt == nil {
		return time.Time{}, errors.New("the token has no exp claim")
	}
	localNow := time.Now()
	issuerNow := localNow
	notBeforeLeeway := max(j.options.Leeway, minNotBeforeLeeway)
	if issuedAt := claims.IssuedAt; issuedAt != nil && issuedAt.After(localNow.Add(notBeforeLeeway)) {
		if issuedAt.After(claims.ExpiresAt.Time) {
			return time.Time{}, fmt.Errorf("the token's iat %d is after its exp %d", issuedAt.Unix(), claims.ExpiresAt.Unix())
		}
		j.issuerClock.observe(issuedAt.Time, localNow)
		issuerNow = j.issuerClock.estimateAt(localNow)
	}
	if claims.NotBefore != nil && claims.NotBefore.After(issuerNow.Add(notBeforeLeeway)) {
		return time.Time{}, fmt.Errorf("the token is not valid before %s, and it is %s", formatTime(claims.NotBefore.Time), formatTime(issuerNow))
	}
	remaining := claims.ExpiresAt.Add(j.options.Leeway).Sub(issuerNow)
	if remaining <= 0 {
		return time.Time{}, fmt.Errorf("the token expired at %s, and it is %s", formatTime(claims.ExpiresAt.Time), formatTime(issuerNow))
	}
	return localNow.Add(remaining), nil
}

func formatTime(t time.Time) string { return t.UTC().Format(time.RFC3339) }
