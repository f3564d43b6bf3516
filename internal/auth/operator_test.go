package auth

import (
	"testing"

	"github.com/wrenmq/wrenmq/internal/must"
)

func TestOperatorHasEveryRight(t *testing.T) {
	u := newFixture(t, Options{}).UserByID(0)
	must.Equal(t, u == Operator() && u.TopologyRights() == u, true)
	must.Equal(t, []any{u.Name(), u.Deleted()}, []any{"", false})
	expectAccess(t, u.HasTag, TagAdministrator, TagImpersonator, TagManagement, TagMonitoring, TagPolicymaker)
	must.Equal(t, u.MayAccessResource(Configure, "any", "q") && u.MayRoute(Write, "any", "x", "k") && u.MayAccessTopic(Read, "any", "", "$SYS/x"), true)
}

func TestMayRelayIdentity(t *testing.T) {
	permissions := Rights{Permissions: []Permission{{"/", ".*", ".*", ".*"}, {"other", ".*", ".*", ".*"}}}
	expectAccess(t, Operator().MayRelayIdentity, "/", "other")
	expectAccess(t, newFixture(t, Options{}).UserByID(SetupID).MayRelayIdentity, "/")
	expectAccess(t, newUserWithGrants("u", grants{Tags: []string{TagAdministrator}, Rights: permissions}).MayRelayIdentity, "/", "other")
	expectAccess(t, newUserWithGrants("u", grants{Tags: []string{TagImpersonator}, Rights: permissions}).MayRelayIdentity, "/")
	expectAccess(t, newUserWithGrants("u", grants{Roles: []string{RoleBackend}, Rights: permissions}).MayRelayIdentity, "/", "!other")
	expectAccess(t, newUserWithGrants("u", grants{Tags: []string{TagMonitoring}, Rights: permissions}).MayRelayIdentity, "!/", "!other")
}
