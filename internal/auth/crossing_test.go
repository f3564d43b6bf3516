package auth

import (
	"testing"

	"github.com/wrenmq/wrenmq/internal/must"
)

func TestCheckCrossing(t *testing.T) {
	u := newUserWithRules("plc.line1", newAllowRule("sensors/+/temp"), newAllowRule("devices/%u/#"), newAllowRule("ids/%c"), newAllowRule("site/#"), newDenyRule("site/admin/#"), newDenyRule("site/%u"))
	for topic, expected := range map[string]Crossing{
		"sensors/7/temp":        CrossingAnyBinding,
		"site/a.b":              CrossingAnyBinding,
		"sensors/10.0.0.7/temp": CrossingWholeLevels,
		"devices/plc.line1/x":   CrossingWholeLevels,
		"ids/a.b":               CrossingWholeLevels,
		"devices/plc/line1/x":   CrossingDenied,
		"site/admin.reboot":     CrossingDenied,
		"site/plc/line1":        CrossingDenied,
		"other":                 CrossingDenied,
	} {
		if actual := u.CheckCrossing(Write, "/", "a.b", topic); actual != expected {
			t.Errorf("crossing of %q is %d, expected %d", topic, actual, expected)
		}
	}
}

func TestDottedClientIDCannotAddLevelsToKey(t *testing.T) {
	u := newUserWithRules("plc.line1", newAllowRule("tree/%c/#"), newAllowRule("leaf/%c/cmd"))
	expectAccess(t, testClient{u, "a.b"}.mayPublish, "tree/a.b/x", "leaf/a.b/cmd", "!tree/a/b/x")
	expectAccess(t, testClient{u, "a.b"}.mayBridge, "tree/a.b/x", "!leaf/a.b/cmd")
	expectAccess(t, testClient{u, "plc.line1"}.mayBridge, "leaf/plc.line1/cmd")
}

func TestOverlappingNamesDoNotShareKeys(t *testing.T) {
	f := newFixture(t, Options{})
	longer := testClient{f.addUser("plc.line1", RoleDevice), "id"}
	expectAccess(t, longer.mayRoute, "devices.plc.line1.cmd", "!devices.plc.line2.cmd", "!devices.plc")
	expectAccess(t, longer.mayBind, "devices.plc.line1.#", "!devices.plc.line2.#")

	f.addUser("plc", RoleDevice)
	f.restart()
	longer = testClient{f.User("plc.line1"), "id"}
	shorter := testClient{f.User("plc"), "id"}
	expectAccess(t, longer.mayBridge, "devices/plc.line1/cmd")
	expectAccess(t, longer.mayRoute, "!devices.plc.line1.cmd")
	expectAccess(t, longer.mayBind, "!devices.plc.line1.#")
	expectAccess(t, shorter.mayPublish, "devices/plc/line1/cmd", "!devices/plc.line1/cmd")
	expectAccess(t, shorter.mayBridge, "!devices/plc/line1/cmd", "!devices/plc/line1", "devices/plc/line10/cmd")
	expectAccess(t, shorter.mayRoute, "!devices.plc.line1.cmd", "devices.plc.cmd")
	must.Equal(t, testing.AllocsPerRun(10, func() { shorter.mayRoute("devices.plc.line2.cmd") }), 0)

	must.NoError(t, f.DeleteUser("plc"))
	expectAccess(t, longer.mayRoute, "devices.plc.line1.cmd")
}
