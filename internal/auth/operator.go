package auth

import (
	"math"

	"github.com/wrenmq/wrenmq/internal/store"
)

const (
	// OperatorID is the ID of Operator. No stored user has it.
	OperatorID store.ID = 0
	// NobodyID is the ID to use for an owner that cannot be decoded. UserByID
	// returns a deleted user without rights for it.
	NobodyID store.ID = math.MaxUint64
)

var operator = newBuiltInUser(OperatorID, "", TagAdministrator, TagImpersonator)

// Operator returns the broker's own identity, which the command line and the
// uplinks also use. It has every right in every virtual host and every tag. Its
// name is empty, it is never deleted, and no client can log in as it.
func Operator() *User { return operator }

// newBuiltInUser returns a user that has every right and is not stored.
func newBuiltInUser(id store.ID, name string, tags ...string) *User {
	u := newUser(id, name)
	u.profile.Store(&profile{grants: grants{Tags: tags}, defaultRights: allRights, relaysIdentity: true})
	u.revision.Store(setupRevision)
	return u
}
