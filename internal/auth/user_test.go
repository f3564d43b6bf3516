package auth

import (
	"strings"
	"testing"
)

// expectAccess checks names, each of which is marked ! if it must be refused.
func expectAccess(t *testing.T, may func(name string) bool, names ...string) {
	t.Helper()
	for _, name := range names {
		if name, refused := strings.CutPrefix(name, "!"); may(name) == refused {
			t.Errorf("%q: permitted is %v", name, refused)
		}
	}
}

// testClient has a user's checks in the default virtual host.
type testClient struct {
	*User
	id string
}

func (c testClient) mayPublish(s string) bool       { return c.MayAccessTopic(Write, "/", c.id, s) }
func (c testClient) mayBridge(s string) bool        { return c.CanBridgeTopic(Write, "/", c.id, s) }
func (c testClient) maySubscribe(s string) bool     { return c.MaySubscribe("/", c.id, s) }
func (c testClient) mayRoute(s string) bool         { return c.MayRoute(Write, "/", TopicExchange, s) }
func (c testClient) mayBind(s string) bool          { return c.MayBind("/", TopicExchange, s) }
func (c testClient) mayWriteResource(s string) bool { return c.MayAccessResource(Write, "/", s) }

func TestNewUserAndBuiltInRoles(t *testing.T) {
	c := testClient{newUserWithGrants("u", grants{}), "id"}
	for _, may := range []func(string) bool{c.mayPublish, c.mayBridge, c.maySubscribe, c.mayRoute, c.mayBind, c.mayWriteResource, c.MayAccessVHost, c.HasTag} {
		expectAccess(t, may, "!/", "!a", "!#", "!", "!"+TagManagement)
	}
	if c.MayRoute(Write, "/", "other", "a") || c.MayBind("/", "other", "a") {
		t.Error("another exchange is open")
	}
	device := testClient{newUserWithGrants("u", grants{Roles: []string{RoleDevice}}), "v"}
	expectAccess(t, device.mayBridge, "devices/u", "devices/u/a.b", "!devices/v/a", "!devices/uu", "!devices/u.x/a", "!devices")
	expectAccess(t, device.MayAccessVHost, "/", "!other")
	expectAccess(t, device.mayWriteResource, "!q", "!"+TopicExchange)
	backend := testClient{newUserWithGrants("u", grants{Roles: []string{RoleBackend}, VHostsWithRules: []string{"/"}}), ""}
	expectAccess(t, backend.mayRoute, "a.b", "$SYS.x", "")
	expectAccess(t, backend.mayWriteResource, "q", "")
}

func TestInvalidPlaceholderValueFailsClosed(t *testing.T) {
	for _, value := range []string{"#", "+", "*", "a/b", "", "a\x00"} {
		for _, placeholder := range []string{"%u", "%c"} {
			own := "d/" + value + "/x"
			c := testClient{newUserWithRules(value, newAllowRule("d/"+placeholder+"/#")), value}
			for _, may := range []func(string) bool{c.mayPublish, c.mayBridge, c.maySubscribe, c.mayRoute, c.mayBind} {
				expectAccess(t, may, "!"+own, "!d/a/x", "!d/a/b/x", "!d.a.b.x", "!#")
			}
			c = testClient{newUserWithRules(value, newAllowRule("#"), newDenyRule("d/"+placeholder+"/x")), value}
			for _, may := range []func(string) bool{c.mayPublish, c.mayBridge, c.mayRoute} {
				expectAccess(t, may, "!"+own, "!d/other/x", "d/other/y")
			}
		}
	}
}

func TestDotsDoNotBypassRules(t *testing.T) {
	c := testClient{newUserWithRules("u", newAllowRule("site/#"), newDenyRule("site/admin/reboot"), newDenyRule("site/v1.0/#"), newDenyRule("site/+/key")), "id"}
	expectAccess(t, c.mayPublish, "!site/admin/reboot", "site/admin.reboot", "!site/v1.0/x", "site/v1/0/x", "!site.x")
	expectAccess(t, c.mayBridge, "!site/admin/reboot", "!site/admin.reboot", "!site/v1/0/x", "!site.x", "!site/a.b/key", "site/a/b/key", "site/a.b")
	expectAccess(t, c.mayRoute, "!site.admin.reboot", "!site.admin/reboot", "!site.v1.0.x", "!site.a.b.key", "site.admin.status")
	c = testClient{newUserWithRules("u", newAllowRule("site/+/temp"), newAllowRule("spBv1.0/#")), "id"}
	expectAccess(t, c.mayBridge, "site/a/temp", "!site/a.b/temp", "spBv1.0/g/NDATA")
	expectAccess(t, c.mayRoute, "site.a.temp", "!site.a.b.temp", "!site.a/b.temp", "spBv1.0.g.NCMD")
}

func TestDollarTopics(t *testing.T) {
	c := testClient{newUserWithRules("u", newAllowRule("#"), newAllowRule("+/x"), newAllowRule("%c/#"), newAllowRule("$app/#")), "$SYS"}
	for _, may := range []func(string) bool{c.mayPublish, c.mayBridge, c.mayRoute, c.maySubscribe, c.mayBind} {
		expectAccess(t, may, "a/x", "!$SYS/x", "!$SYS/#", "$app/x")
	}
	c = testClient{newUserWithRules("u", newAllowRule(DollarTopics), newDenyRule("+/secret")), "id"}
	expectAccess(t, c.mayPublish, "$SYS/x", "!a", "!$SYS/secret")
	expectAccess(t, c.maySubscribe, "$SYS/#", "!#")
}

func TestBroadSubscriptionReceivesOnlyAllowedTopics(t *testing.T) {
	c := testClient{newUserWithRules("u", newAllowRule("site/#"), newDenyRule("site/admin/#"), Rule{"/", false, Write, "out"}), "id"}
	expectAccess(t, c.maySubscribe, "#", "+/+/x", "site/#", "!site/admin/#", "!site/admin/+", "!site/admin", "!other/#", "!out")
	expectAccess(t, c.mayBind, "#", "*.*.x", "#.x", "!site.admin.#", "!site.admin.*", "!other.#")
	if c.MayAccessTopic(Read, "/", "id", "site/admin/x") || c.MayRoute(Read, "/", TopicExchange, "site.admin.x") {
		t.Error("a denied message would be delivered")
	}
}

func TestRabbitMQPermissions(t *testing.T) {
	with := func(name, write string, topics ...TopicPermission) testClient {
		return testClient{newUserWithGrants(name, grants{Rights: Rights{Permissions: []Permission{{"/", "", write, ".*"}}}, TopicPermissions: topics}), "id"}
	}
	expectAccess(t, with("u", `^amq\.default$`).mayWriteResource, "", "!q")
	expectAccess(t, with("u", "^$").mayWriteResource, "!", "!q")
	expectAccess(t, with("u", "^q").mayPublish, "!a")
	expectAccess(t, with("u", "topic").mayPublish, "a", "$SYS/a")

	limits := []TopicPermission{{"/", TopicExchange, `^{username}\.`, `^c\.{client_id}\.[a-z*]$`}, {"/", "logs", "^{vhost}a", "^b"}}
	c := with("u", ".*", limits...)
	expectAccess(t, c.mayPublish, "u/x", "!v/x")
	expectAccess(t, c.mayRoute, "u.x", "!v.x")
	expectAccess(t, c.maySubscribe, "!c/id/+") // it may not configure the session's queue
	c = testClient{newUserWithGrants("u", grants{Rights: Rights{Permissions: []Permission{{"/", ".*", ".*", ".*"}}}, TopicPermissions: limits}), "id"}
	expectAccess(t, c.maySubscribe, "c/id/+", "!c/other/+", "!c/id/#")
	expectAccess(t, c.mayBind, "!c..x")
	expectAccess(t, func(key string) bool { return c.MayRoute(Write, "/", "logs", key) }, "/a", "!b")
	expectAccess(t, func(key string) bool { return c.MayBind("/", "logs", key) }, "b", "!a")
	expectAccess(t, with("u.x", ".*", limits...).mayRoute, "!u.x.y", "!"+clientIDMarker)
}

func TestTagsAndAdministrators(t *testing.T) {
	expectAccess(t, newUserWithGrants("u", grants{Tags: []string{TagMonitoring}}).HasTag, TagManagement, "!"+TagPolicymaker, "!"+TagAdministrator)
	admin := testClient{newUserWithGrants("u", grants{Tags: []string{TagAdministrator}, Rights: Rights{
		Permissions: []Permission{{"limited", "", "", ""}}, Rules: []Rule{newDenyRule("secret")},
	}}), "id"}
	expectAccess(t, admin.HasTag, TagManagement, TagMonitoring, TagPolicymaker, "!"+TagImpersonator)
	expectAccess(t, admin.mayPublish, "a", "!secret")
	expectAccess(t, func(vhost string) bool { return admin.MayAccessResource(Configure, vhost, "q") }, "/", "any", "!limited")
}

func TestChecksAllocateNothing(t *testing.T) {
	c := testClient{newUserWithGrants("u", grants{Rights: Rights{
		Permissions: []Permission{{"/", "", "^(a|b)+$", ""}}, Rules: []Rule{newAllowRule("a/%u/%c/#"), newDenyRule("a/+/x")},
	}}), "id"}
	if n := testing.AllocsPerRun(100, func() {
		if !c.mayPublish("a/u/id/b") || !c.mayBridge("a/u/id/b.c") || !c.maySubscribe("a/#") || c.mayRoute("a.u.id") || c.mayBind("a.#") || !c.mayWriteResource("abab") {
			t.Error("wrong answer")
		}
	}); n > 0 {
		t.Errorf("%v allocations", n)
	}
}

func TestSubscriptionNeedsRightsOnSessionQueue(t *testing.T) {
	const ownQueue = `^(amq\.topic|mqtt-subscription-s7qos1)$`
	for permission, expected := range map[Permission]bool{
		{"/", "", "", ".*"}:                   false,
		{"/", ".*", "", ".*"}:                 false,
		{"/", "", ".*", ".*"}:                 false,
		{"/", ".*", ".*", `^amq\.topic$`}:     false,
		{"/", ".*", ".*", ".*"}:               true,
		{"/", ownQueue, ownQueue, ownQueue}:   true,
		{"/", "-s8qos1$", ownQueue, ownQueue}: false,
	} {
		u := newUserWithGrants("u", grants{Rights: Rights{Permissions: []Permission{permission}}})
		if actual := u.MaySubscribe("/", "s7", "#"); actual != expected {
			t.Errorf("%+v: MaySubscribe is %v", permission, actual)
		}
	}
}
