package auth

import (
	"bytes"
	"crypto/ed25519"
	"crypto/x509"
	"encoding/pem"
	"maps"
	"testing"
	"testing/synctest"
	"time"

	"github.com/golang-jwt/jwt/v5"

	"github.com/wrenmq/wrenmq/internal/must"
)

func TestTokenAsPassword(t *testing.T) {
	key := ed25519.NewKeyFromSeed(make([]byte, ed25519.SeedSize))
	public := pem.EncodeToMemory(&pem.Block{Type: "PUBLIC KEY", Bytes: must.Get(x509.MarshalPKIXPublicKey(key.Public()))})
	f := newFixture(t, Options{JWT: must.Get(newTestJWT("EdDSA", public, "broker"))})
	u := f.addUser("u")
	f.addUser("admin")
	expires := time.Now().Add(time.Hour).Unix()
	token := func(method jwt.SigningMethod, key any, claim string, value any) Credentials {
		claims := jwt.MapClaims{"sub": "u", "aud": "broker", "exp": expires}
		claims[claim] = value
		if value == nil {
			delete(claims, claim)
		}
		return newCredentials("admin", must.Get(jwt.NewWithClaims(method, claims).SignedString(key)), firstAddress)
	}
	eddsa := jwt.SigningMethodEdDSA
	if grant := f.expectLogin(token(eddsa, key, "", nil), nil); grant.User != u || grant.Expires.Unix() != expires {
		t.Errorf("%+v", grant)
	}
	f.expectLogin(token(eddsa, key, "sub", "nobody"), ErrNotAuthorized)
	for _, c := range []Credentials{
		token(eddsa, key, "exp", nil),
		token(eddsa, key, "exp", 1),
		token(eddsa, key, "aud", "other"),
		token(eddsa, key, "iat", expires+86400),
		token(eddsa, ed25519.NewKeyFromSeed(bytes.Repeat([]byte{1}, ed25519.SeedSize)), "", nil),
		token(jwt.SigningMethodHS256, public, "", nil),
		token(jwt.SigningMethodNone, jwt.UnsafeAllowNoneSignatureType, "", nil),
	} {
		f.expectLogin(c, ErrBadCredentials)
	}
	f.expectLogin(newCredentials("u", password, firstAddress), nil)

	for algorithm, key := range map[string][]byte{"none": nil, "HS256": public, "HS512": make([]byte, 32), "RS256": public, "ES256": nil} {
		if _, err := newTestJWT(algorithm, key, ""); err == nil {
			t.Errorf("%s accepted %q", algorithm, key)
		}
	}
}

func TestSecretMayHaveTrailingNewline(t *testing.T) {
	const secret = "0123456789abcdef0123456789abcdef"
	verifier := must.Get(newTestJWT("HS256", []byte(secret+"\r\n"), ""))
	for key, valid := range map[string]bool{secret: true, secret + "\r\n": true, secret[1:]: false} {
		claims := jwt.MapClaims{"exp": time.Now().Add(time.Hour).Unix()}
		_, _, err := verifier.verify([]byte(must.Get(jwt.NewWithClaims(jwt.SigningMethodHS256, claims).SignedString([]byte(key)))))
		if (err == nil) != valid {
			t.Errorf("signed with %q: %v", key, err)
		}
	}
}

var testSecret = bytes.Repeat([]byte("k"), 32)

func signToken(claims jwt.MapClaims, header map[string]any) []byte {
	token := jwt.NewWithClaims(jwt.SigningMethodHS256, claims)
	maps.Copy(token.Header, header)
	return []byte(must.Get(token.SignedString(testSecret)))
}

func TestTokenClaims(t *testing.T) {
	now := time.Now().Unix()
	for _, test := range []struct {
		options       JWTOptions
		claims        jwt.MapClaims
		header        map[string]any
		expectedError string
	}{
		{},
		{claims: jwt.MapClaims{"aud": []string{"other", "wrenmq"}}},
		{claims: jwt.MapClaims{"aud": "other"}, expectedError: `does not include "wrenmq"`},
		{options: JWTOptions{Audience: "broker"}, expectedError: `does not include "broker"`},
		{options: JWTOptions{Issuer: "a"}, claims: jwt.MapClaims{"iss": "a"}},
		{options: JWTOptions{Issuer: "a"}, claims: jwt.MapClaims{"iss": "b"}, expectedError: `issuer is "b"`},
		{options: JWTOptions{Issuer: "a"}, expectedError: `issuer is ""`},
		{header: map[string]any{"crit": []string{"b64"}}, expectedError: "b64"},
		{claims: jwt.MapClaims{"nbf": now + 50, "iat": now + 50}},
		{claims: jwt.MapClaims{"nbf": now + 600, "iat": now}, expectedError: "not valid before"},
		{claims: jwt.MapClaims{"exp": now - 5}, expectedError: "expired"},
		{options: JWTOptions{Leeway: 5 * time.Minute}, claims: jwt.MapClaims{"exp": now - 5, "nbf": now + 200}},
	} {
		test.options.Algorithm, test.options.Keys = "HS256", [][]byte{make([]byte, 32), testSecret}
		claims := jwt.MapClaims{"exp": now + 3600}
		maps.Copy(claims, test.claims)
		_, _, err := must.Get(NewJWTWithOptions(test.options)).verify(signToken(claims, test.header))
		if test.expectedError == "" {
			must.NoError(t, err)
		} else {
			must.ErrorContains(t, err, test.expectedError)
		}
	}
}

func TestKeyFileHoldsSeveralPublicKeys(t *testing.T) {
	var file []byte
	var keys []ed25519.PrivateKey
	for seed := range byte(3) {
		keys = append(keys, ed25519.NewKeyFromSeed(bytes.Repeat([]byte{seed}, ed25519.SeedSize)))
	}
	for _, key := range keys[:2] {
		file = append(file, pem.EncodeToMemory(&pem.Block{Type: "PUBLIC KEY", Bytes: must.Get(x509.MarshalPKIXPublicKey(key.Public()))})...)
	}
	verifier := must.Get(newTestJWT("EdDSA", file, ""))
	for i, key := range keys {
		token := jwt.NewWithClaims(jwt.SigningMethodEdDSA, jwt.MapClaims{"exp": time.Now().Add(time.Hour).Unix()})
		_, _, err := verifier.verify([]byte(must.Get(token.SignedString(key))))
		must.Equal(t, err == nil, i < 2)
	}
}

func TestTokensWorkAndExpireWhileClockIsBehind(t *testing.T) {
	synctest.Test(t, func(t *testing.T) { // the clock starts in 2000
		verifier := must.Get(newTestJWT("HS256", testSecret, ""))
		issueAt := func(at time.Time) []byte {
			return signToken(jwt.MapClaims{"iat": at.Unix(), "nbf": at.Unix(), "exp": at.Add(time.Hour).Unix()}, nil)
		}
		today := time.Date(2027, 1, 10, 0, 0, 0, 0, time.UTC)
		_, expires, err := verifier.verify(issueAt(today))
		must.NoError(t, err)
		must.Equal(t, time.Until(expires), time.Hour)
		_, _, err = verifier.verify(issueAt(today.AddDate(0, 0, -1)))
		must.ErrorContains(t, err, "expired")

		time.Sleep(time.Hour)
		_, _, err = verifier.verify(issueAt(today))
		must.ErrorContains(t, err, "expired")
		_, _, err = verifier.verify(issueAt(time.Now()))
		must.NoError(t, err)
	})
}

func newTestJWT(algorithm string, key []byte, audience string) (*JWT, error) {
	return NewJWTWithOptions(JWTOptions{Algorithm: algorithm, Keys: [][]byte{key}, Audience: audience})
}
