package auth

import "math"

// CachedReadPermission caches whether a user may read every topic that a subscription's
// filter matches, so that its deliveries need no check. It holds the user's
// revision, with the result in bit 0, and fits in a subscription's padding. The
// zero value is never current.
type CachedReadPermission uint16

const (
	// setupRevision is the revision of the built-in users only, so a session that is
	// adopted from setup mode is checked again.
	setupRevision = 1
	// Above maxRevision nothing is cached, since a truncated revision could match a
	// stale entry.
	maxRevision = math.MaxUint16 >> 1
)

// IsCurrent reports whether the user's rights are unchanged since Refresh.
func (c CachedReadPermission) IsCurrent(u *User) bool { return uint64(c>>1) == u.revision.Load() }

// IsGranted returns the cached result.
func (c CachedReadPermission) IsGranted() bool { return c&1 != 0 }

// Refresh computes the result for filter, which has no $share/name/ prefix. If it is
// granted, MayAccessTopic allows reading each topic that filter matches.
func (c *CachedReadPermission) Refresh(u *User, vhost, clientID, filter string) {
	revision := u.revision.Load() // an edit stores the profile first, so load the revision first
	if revision > maxRevision {
		*c = 0
		return
	}
	*c = CachedReadPermission(revision << 1)
	t := u.findVHostRights(vhost).selectTopicRights(Read)
	if t.isUnrestricted || t.permitsAll(filter, &placeholderValues{user: u.placeholderName, client: clientID}) {
		*c |= 1
	}
}
