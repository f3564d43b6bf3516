package auth

import (
	"testing"

	"github.com/wrenmq/wrenmq/internal/must"
)

func TestTopologyKeepsLastRightsOfDeletedUser(t *testing.T) {
	f := newFixture(t, Options{})
	f.setRole("reader", newAllowRule("site/%u/#"), newDenyRule("site/+/secret"))
	author := f.addUser("author", "reader")
	unreferenced := f.addUser("unreferenced", "reader")
	must.Equal(t, author.TopologyRights() == author, true)
	must.NoError(t, f.DeleteUser("author"))
	must.NoError(t, f.DeleteUser("unreferenced"))
	f.setRole("reader", newAllowRule("#"))
	replacement := f.addUser("author", RoleBackend)

	for range 3 {
		stored := f.UserByID(author.ID())
		rights := stored.TopologyRights()
		must.Equal(t, []any{stored.Deleted(), stored.MayAccessVHost("/"), stored.Name()}, []any{true, false, "author"})
		must.Equal(t, []any{rights.ID(), rights.Name()}, []any{author.ID(), "author"})
		expectAccess(t, testClient{rights, ""}.mayRoute, "site.author.x", "!site.author.secret", "!other")
		must.Equal(t, Grant{User: rights}.Valid(), false)
		must.Equal(t, rights.Claim(rights), ClaimRefused)
		must.Equal(t, replacement.Claim(rights), ClaimReplace)
		must.Equal(t, testing.AllocsPerRun(10, func() { stored.TopologyRights() }), 0)
		f.PruneTombstones()
		must.NoError(t, f.store.Sync(f.store.LastDurablePosition()))
		f.restart()
	}
	pruned := f.UserByID(unreferenced.ID())
	must.Equal(t, []bool{pruned.Deleted(), pruned.TopologyRights().MayAccessVHost("/")}, []bool{true, false})
	must.Equal(t, len(f.tombstones), 1)
}
