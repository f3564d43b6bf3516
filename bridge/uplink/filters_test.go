package uplink

import (
	"strings"
	"testing"
)

func TestFiltersOverlap(t *testing.T) {
	for pair, expected := range map[string]bool{
		"# a": true, "a/# a": true, "a/+ +/b": true, "a/b a/b": true, "a.b a/b": true, "a/* a/b": true, "+/+/# a/#": true,
		"a/# b/#": false, "a/+ a": false, "dev/+/reading dev/+/cmd": false, "a/b/# a": false,
	} {
		first, second, _ := strings.Cut(pair, " ")
		a, b := Filters{"unrelated/x/y/z", first}, Filters{second}
		if a.overlaps(b) != expected || b.overlaps(a) != expected {
			t.Errorf("overlap of %q and %q: expected %v", first, second, expected)
		}
	}
}
