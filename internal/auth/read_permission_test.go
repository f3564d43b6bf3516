package auth

import "testing"

func TestStaleReadPermissionIsNeverCurrent(t *testing.T) {
	u := newUserWithRules("u", newAllowRule("a/#"))
	var first, later CachedReadPermission
	first.Refresh(u, "/", "id", "a/+")
	if !first.IsGranted() || !first.IsCurrent(u) {
		t.Fatal("the permission is not granted or not current")
	}
	for range 4 * maxRevision {
		u.revision.Add(1)
		if first.IsCurrent(u) {
			t.Fatalf("it is current at revision %d", u.revision.Load())
		}
		later.Refresh(u, "/", "id", "a/+")
		if later.IsGranted() != later.IsCurrent(u) {
			t.Fatalf("one is granted and not current at revision %d", u.revision.Load())
		}
	}
}
