package auth

import (
	"crypto/sha256"
	"crypto/subtle"
)

// passwordDigest is a fast hash of a user name and password, keyed by a secret
// that exists only in memory.
type passwordDigest [16]byte

func (a *Authority) digestPassword(c *Credentials) passwordDigest {
	var buffer [128]byte
	text := append(append(buffer[:0], a.secret[:]...), c.User...)
	sum := sha256.Sum256(append(append(text, 0), c.Password...))
	return passwordDigest(sum[:])
}

// passwordCache lets a user's verified password skip the slow hash. User.mu guards
// it.
type passwordCache struct {
	digest passwordDigest
	// sources is a Bloom filter of the login sources that have presented the password.
	// Only those bypass the throttle, since any other could brute-force at the speed
	// of the fast hash. It is zero if the cache is empty.
	sources uint64
}

func (s loginSource) bloomBits() uint64 { return 1<<(s&63) | 1<<(s>>6&63) | 1<<(s>>12&63) }

// compareDigest returns false twice if the cache is empty, or if the source is
// throttled and has never presented the password.
func (r *passwordCache) compareDigest(p passwordDigest, from loginSource, throttled bool) (isMatch, isMismatch bool) {
	if r.sources == 0 || throttled && r.sources&from.bloomBits() != from.bloomBits() {
		return false, false
	}
	if subtle.ConstantTimeCompare(r.digest[:], p[:]) == 0 {
		return false, true
	}
	r.sources |= from.bloomBits()
	return true, false
}

func (u *User) loadPasswordHash() (hash string, generation uint32) {
	u.mu.Lock()
	defer u.mu.Unlock()
	return u.hash, u.generation.Load()
}

// cachePassword stores a verified digest. It returns false if the user has been
// logged out since generation was read.
func (u *User) cachePassword(generation uint32, p passwordDigest, from loginSource) bool {
	u.mu.Lock()
	defer u.mu.Unlock()
	if u.generation.Load() != generation {
		return false
	}
	u.passwordCache = passwordCache{p, u.passwordCache.sources | from.bloomBits()}
	return true
}

// logOut invalidates the user's grants, and sets the password hash for later
// logins.
func (u *User) logOut(hash string) {
	u.mu.Lock()
	defer u.mu.Unlock()
	u.hash, u.passwordCache = hash, passwordCache{}
	u.generation.Add(1)
}
