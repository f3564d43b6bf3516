package management_test

import (
	"cmp"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/wrenmq/wrenmq/internal/must"
	"github.com/wrenmq/wrenmq/server/management/api"
)

func TestPaginationMatchesSortedList(t *testing.T) {
	operator, random := startBroker(t), rand.New(rand.NewPCG(1, 2))
	var entries []string
	for i := range 60 {
		entries = append(entries, fmt.Sprintf(`{"name":"p%02d","pattern":"x","priority":%d,"definition":{"max-length":%d}}`, i, random.IntN(9), random.IntN(20)))
	}
	operator.expectResponse(204, `POST definitions {"policies":[`+strings.Join(entries, ",")+"]}")
	type policy struct {
		Name       string
		Definition map[string]int
	}
	expected := decodeJSON[[]policy](operator.expectResponse(200, "GET policies"))
	slices.SortFunc(expected, func(a, b policy) int {
		return cmp.Or(cmp.Compare(b.Definition["max-length"], a.Definition["max-length"]), cmp.Compare(b.Name, a.Name))
	})
	var actual []policy
	for page := 1; page <= 9; page++ {
		request := fmt.Sprint("GET policies?sort=definition.max-length&sort_reverse=true&page_size=7&page=", page)
		actual = append(actual, decodeJSON[api.Page[policy]](operator.expectResponse(200, request, `"page_count":9`)).Items...)
	}
	must.Equal(t, actual, expected)
	operator.expectResponse(200, "GET policies?page=1&name=P1", `"filtered_count":10,"total_count":60`)
	operator.expectResponse(200, "GET policies?page=1&name=7$&use_regex=true", `"filtered_count":6`)
	operator.expectResponse(200, "GET policies?page=1&name=none", `"items":[]`)
	operator.expectResponse(400, "GET policies?page=2", "page_out_of_range")
	operator.expectResponse(400, "GET policies?page=1&page_size=501", "invalid_pagination_parameters")
}
