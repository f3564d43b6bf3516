package auth

import (
	"regexp"
	"strings"
	"testing"
	"unicode/utf8"
)

// FuzzPattern checks that the fast paths agree with the regexp package.
func FuzzPattern(f *testing.F) {
	for _, source := range []string{
		".*", "^$", "^", "$", "^.*$", "a", "^a", "^a$", `^a\..*`, "^ab*", "^a|b", "^(a|b)$", "(?i)^A", `^a\b`, "^a^b", "(?m)^a$", "^a(?m:^)b", "^a.+", "b*",
	} {
		for _, name := range []string{"", "a", "ab", "a.b", "ba", "b\na"} {
			f.Add(source, name)
		}
	}
	f.Fuzz(func(t *testing.T, source, name string) {
		p, err := compilePattern(source)
		if err != nil || source == "" || strings.Contains(name, clientIDMarker) || !utf8.ValidString(name) {
			return
		}
		expected := regexp.MustCompile(source).MatchString(name)
		for _, answer := range []string{"computed", "cached"} {
			if p.matches(name, "") != expected {
				t.Errorf("%q on %q, %s, is not %v", source, name, answer, expected)
			}
		}
	})
}
