package auth

import (
	"math/rand/v2"
	"regexp"
	"slices"
	"strings"
	"testing"
)

// compileModelRule is the reference model of a rule: a regular expression, built level by level.
func compileModelRule(r Rule, m splitMode, allowDots bool, user, clientID string) *regexp.Regexp {
	separator, level := "/", "[^/]*"
	if m != splitTopic {
		separator, level = "[/.]", "[^/.]*"
	}
	if m == splitRoutingKey && r.Deny {
		level = ".*"
	}
	dot := `\.`
	if m != splitTopic {
		dot = separator
	}
	fill := func(value string) string {
		if value != "" && !strings.ContainsAny(value, "#+*/\x00") && (allowDots || r.Deny || !hasDot(value)) {
			return strings.ReplaceAll(regexp.QuoteMeta(value), `\.`, dot)
		} else if r.Deny {
			return ".*"
		}
		return `[^\s\S]`
	}
	expression := strings.NewReplacer(
		DollarTopics, `\$.*`, "/#", "("+separator+".*)?", "#", ".*", "+", level, "/", separator, ".", dot, "$", `\$`,
		"%u", fill(user), "%c", fill(clientID),
	).Replace(r.Filter)
	return regexp.MustCompile("^" + expression + "$")
}

func compileModel(rules []Rule, m splitMode, allowDots bool, user, clientID string) func(string) bool {
	var expressions []*regexp.Regexp
	for _, r := range rules {
		expressions = append(expressions, compileModelRule(r, m, allowDots, user, clientID))
	}
	return func(name string) (allowed bool) {
		for i, r := range rules {
			if matches := expressions[i].MatchString(name); matches && r.Deny {
				return false
			} else if matches && (!hasDollarPrefix(name) || hasDollarPrefix(r.Filter)) {
				allowed = true
			}
		}
		return allowed
	}
}

func TestRulesAgreeWithModel(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	pick := func(from ...string) string { return from[random.IntN(len(from))] }
	path := func(levels ...string) string {
		parts := make([]string, 1+random.IntN(3))
		for i := range parts {
			parts[i] = pick(levels...)
		}
		return strings.Join(parts, "/")
	}
	const long = "over.eight-bytes-a"
	var memo PermissionCache
	permitted, cleared := 0, 0
	for range 3000 {
		var rules []Rule
		for range 1 + random.IntN(3) {
			filter := path("a", "b", "a.b", "$a", "+", "+", "%u", "%c", "a%c", "", long) + pick("", "/#")
			if filter == "" || random.IntN(10) == 0 {
				filter = pick("#", DollarTopics)
			}
			rules = append(rules, Rule{"/", random.IntN(3) == 0, ReadWrite, filter})
		}
		name, id := pick("a", "b", "a.b"), pick("a", "b", "$a", "", "a/b", "+")
		c := testClient{newUserWithRules(name, rules...), id}
		topic := compileModel(rules, splitTopic, true, name, id)
		split := compileModel(rules, splitDottedTopic, true, name, id)
		strictSplit := compileModel(rules, splitDottedTopic, false, name, id)
		notDenied := compileModel(append(slices.Clone(rules), newAllowRule("#"), newAllowRule(DollarTopics)), splitDottedTopic, true, name, id)
		key := compileModel(rules, splitRoutingKey, true, name, "")
		for range 40 {
			s := path("a", "a", "b", "aa", "a.b", "$a", "", long, long+"a")
			if c.mayPublish(s) != topic(s) || c.mayBridge(s) != (topic(s) && split(s)) || c.mayRoute(s) != key(s) {
				t.Fatalf("%v for %q, %q on %q: topic %v, cross %v, key %v", rules, name, id, s, c.mayPublish(s), c.mayBridge(s), c.mayRoute(s))
			}
			if memo.MayAccessTopic(c.User, Read, "/", id, s) != topic(s) || memo.CanBridgeTopic(c.User, Read, "/", id, s) != c.mayBridge(s) {
				t.Fatalf("%v for %q, %q on %q: the cached result differs", rules, name, id, s)
			}
			expected := CrossingDenied
			if topic(s) && strictSplit(s) {
				expected = CrossingAnyBinding
			} else if topic(s) && notDenied(s) {
				expected = CrossingWholeLevels
			}
			if actual := c.CheckCrossing(Read, "/", id, s); actual != expected || memo.CheckCrossing(c.User, Read, "/", id, s) != expected {
				t.Fatalf("%v for %q, %q on %q: crossing is %d, expected %d", rules, name, id, s, actual, expected)
			}
			if other := pick("a", "b", "+"); memo.MayAccessTopic(c.User, Read, "/", other, s) != c.MayAccessTopic(Read, "/", other, s) {
				t.Fatalf("%v for %q on %q: the cache gave %q the result for %q", rules, name, s, other, id)
			}
			// No filter or binding is refused that matches something permitted.
			widen := func(levels []string, one string) []string {
				if i := random.IntN(len(levels) + 1); i < len(levels) {
					levels[i] = one
				}
				if i := random.IntN(len(levels) + 2); i <= len(levels) {
					levels = append(levels[:i], "#")
				}
				return levels
			}
			f := strings.Join(widen(strings.Split(s, "/"), "+"), "/")
			if topic(s) && hasDollarPrefix(f) == hasDollarPrefix(s) && !c.maySubscribe(f) {
				t.Fatalf("%v for %q, %q: filter %q is refused, %q is not", rules, name, id, f, s)
			}
			var permission CachedReadPermission
			permission.Refresh(c.User, "/", id, f)
			if permission.IsGranted() && hasDollarPrefix(f) == hasDollarPrefix(s) {
				cleared++
				if !topic(s) {
					t.Fatalf("%v for %q, %q: filter %q is cleared, and matches %q", rules, name, id, f, s)
				}
			}
			if b := strings.Join(widen(strings.Split(strings.ReplaceAll(s, "/", "."), "."), "*"), "."); key(s) && !c.mayBind(b) {
				t.Fatalf("%v for %q: binding %q is refused, %q is not", rules, name, b, s)
			}
			if topic(s) {
				permitted++
			}
		}
	}
	if permitted < 8000 || cleared < 4000 {
		t.Errorf("only %d cases were permitted, and %d cleared", permitted, cleared)
	}
}

// FuzzRule checks that a deny rule overrides an allow rule with the same filter.
func FuzzRule(f *testing.F) {
	f.Add("a/+/%u-%c/%%/#", "u", "c", "a/b/u-c/%")
	f.Add("$#", "", "#", "$a.#")
	f.Fuzz(func(t *testing.T, filter, user, clientID, name string) {
		if newAllowRule(filter).Check() != nil {
			return
		}
		c := testClient{newUserWithRules(user, newAllowRule(filter), newDenyRule(filter)), clientID}
		if c.mayPublish(name) || c.mayBridge(name) || c.mayRoute(name) {
			t.Error("allow won")
		}
		var permission CachedReadPermission
		permission.Refresh(c.User, "/", clientID, name)
		if permission.IsGranted() {
			t.Error("a denied filter is cleared")
		}
		c = (testClient{newUserWithRules(user, newDenyRule(filter)), clientID})
		if c.maySubscribe(name) || c.mayBind(name) {
			t.Error("a deny rule allows")
		}
	})
}
