package auth

import (
	"crypto/sha512"
	"encoding/base64"
	"strings"
	"testing"

	"github.com/wrenmq/wrenmq/internal/must"
)

// From the test vectors of Argon2's reference implementation.
const argon2Hash = "$argon2id$v=19$m=256,t=2,p=1$c29tZXNhbHQ$nf65EOgLrQMR/uIPnA4rEsF5h7TKyQwu9U1bMCHGi/4"

func TestHashesVerifyAndSurviveExport(t *testing.T) {
	sum := sha512.Sum512([]byte("salt" + password))
	rabbit512 := must.Get(HashFromRabbitMQ(schemeRabbitSHA512, base64.StdEncoding.EncodeToString(append([]byte("salt"), sum[:]...))))
	for hash, right := range map[string]string{
		fastHash: password, rabbit512: password, argon2Hash: "password", must.Get(HashPassword("é")): "é",
	} {
		if !verifyPassword(hash, []byte(right)) || verifyPassword(hash, []byte(right+"x")) || verifyPassword(hash, nil) {
			t.Errorf("%s verifies wrongly", hash)
		}
		if back, err := HashFromRabbitMQ(HashToRabbitMQ(hash)); back != hash {
			t.Errorf("%s came back as %s, %v", hash, back, err)
		}
	}
	if first := must.Get(HashPassword("a")); first == must.Get(HashPassword("a")) {
		t.Error("hashes have no salt")
	}
}

func TestUnusableHashesAreRefused(t *testing.T) {
	for _, hash := range []string{
		"plain", "$", "$6$$", "$7$", fastHash[:len(fastHash)-4], "$rabbit_password_hashing_md5$AAAA",
		strings.Replace(defaultDummyHash, "10000", "0", 1), strings.Replace(defaultDummyHash, "10000", "2000000000", 1),
		strings.Replace(argon2Hash, "m=256", "m=4000000", 1), strings.Replace(argon2Hash, "p=1", "p=0", 1),
	} {
		if _, err := parseHash(hash); err == nil {
			t.Errorf("%q was accepted", hash)
		}
	}
}

func TestDummyHashIsNeverArgon2(t *testing.T) {
	f := newFixture(t, Options{})
	f.addUser("u")
	must.Equal(t, f.selectDummyHash("nobody"), fastHash)
	f.updateUser("u", func(account *Account) { account.PasswordHash = argon2Hash })
	must.Equal(t, f.selectDummyHash("nobody"), defaultDummyHash)
}

func FuzzParseHash(f *testing.F) {
	for _, seed := range []string{fastHash, argon2Hash, defaultDummyHash, "$6$a$b"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, hash string) {
		if h, err := parseHash(hash); err == nil && len(h.sum) < 16 {
			t.Errorf("%q has a sum that can be guessed", hash)
		}
	})
}
